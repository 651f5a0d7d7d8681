"""The suite's own promises: known surroundings and a time limit. Each case runs a second pytest."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import harness
from surroundings import UID_LOCKS

# For each kind: a shell script that spoils the surroundings, and a command that notices.
SPOILERS = {
    "signals": ("trap '' INT HUP QUIT", "grep -q '^SigIgn.*0$' /proc/self/status"),
    "umask": ("umask 077", "test $(umask) = 0022"),
    "path": ("printf '#!/bin/sh' >cmp; chmod +x cmp; PATH=$PWD:$PATH", "! cmp -s /bin/sh /bin/ls"),
    "home": ("export HOME=$PWD; git config --global a.b c", "! git config --global a.b"),
    "locale": ("export LC_ALL=C", "test $(locale charmap) = UTF-8"),
    "proxy": ("export http_proxy=http://proxy.invalid", "! printenv http_proxy"),
    "socket": ("export TOOLJAIL_SOCKET=$PWD/none", "! printenv TOOLJAIL_SOCKET"),
    "service": (f"mount -t tmpfs none /run; mkdir /run/tooljail; echo shared >{UID_LOCKS}\n"
                "touch /run/tooljail/socket",
                f"test ! -e /run/tooljail/socket && grep -q shared {UID_LOCKS}"),
    "configuration": ("mkdir -p etc/tooljail; touch etc/tooljail/config.json\n"
                      "mount -t overlay -o lowerdir=etc:/etc none /etc",
                      "test ! -e /etc/tooljail/config.json"),
}

WAITS_TWICE = """
import subprocess, sys

def test_it():
    with subprocess.Popen(["cat"], stdin=sys.__stdin__, stdout=subprocess.PIPE) as process:
        process.stdout.read()
"""


def start_pytest(folder, source, *options, before=":", **env):
    (folder / "test_inner.py").write_text(source)
    return subprocess.Popen(
        [*harness.with_mounts(before), sys.executable, "-m", "pytest", "-qs", *options],
        cwd=folder, env={**os.environ, "PYTHONPATH": Path(__file__).parents[1], **env}, text=True,
        stdin=subprocess.PIPE, stdout=subprocess.PIPE)


@pytest.mark.parametrize("kind", SPOILERS)
@pytest.mark.peers
def test_spoilt_surroundings_do_not_reach_a_test(scratch, kind):
    spoiler, check = SPOILERS[kind]
    source = f"import os\ndef test_it():\n    assert os.system({check!r}) == 0\n"
    for options, summary in [([], "1 failed"), (["-p", "conftest"], "1 passed")]:
        with start_pytest(scratch, source, *options, before=spoiler) as inner:
            assert summary in inner.communicate(timeout=harness.TIMEOUT)[0]


@pytest.mark.peers
def test_a_test_that_hangs_fails(scratch):
    with start_pytest(scratch, WAITS_TWICE, "-p", "conftest") as inner:
        assert "1 passed" in inner.communicate(timeout=harness.TIMEOUT)[0]  # its input ends
    with start_pytest(scratch, WAITS_TWICE, "-p", "conftest", TOOLJAIL_TEST_SLOW="0.005") as inner:
        assert inner.wait(harness.TIMEOUT) == 1
        assert "Timeout >1.5s" in inner.communicate(timeout=harness.TIMEOUT)[0]

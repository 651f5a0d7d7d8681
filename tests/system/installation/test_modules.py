"""A module can include only what its entry in a modules.cmake names."""

import json
import shlex
import subprocess

import pytest

import harness


def can_include(source, header):
    commands = json.loads((harness.BUILD / "compile_commands.json").read_text())
    [command] = (entry["command"] for entry in commands
                 if entry["file"] == str(harness.SOURCE / source))
    compiler, *flags = shlex.split(command)
    assert (harness.SOURCE / header).exists()
    return subprocess.run([compiler, *(flag for flag in flags if flag[:2] in ("-I", "-D")),
                           "-E", "-"], input=f'#include "{header}"\n', text=True,
                          capture_output=True, cwd=harness.BUILD).returncode == 0


@pytest.mark.parametrize("source", ["daemon/monitor/loop.c", "worker/tool.c"])
def test_root_code_shares_only_proto_and_the_base_library(source):
    assert can_include(source, "lib/base/util.h") and can_include(source, "proto/message.h")
    for header in "lib/text/text.h", "lib/policy/policy.h", "proto/varlink/varlink.h":
        assert can_include("daemon/server/commands/command.c", header)
        assert not can_include(source, header)


def test_a_module_cannot_include_one_that_uses_it():
    assert can_include("daemon/server/commands/command.c", "daemon/server/jails/jail.h")
    assert not can_include("daemon/server/jails/jail.c", "daemon/server/commands/command.h")

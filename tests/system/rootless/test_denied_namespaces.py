"""Where a user may have no user namespace, nothing runs, and the remedy is named.

No setting of this host is changed. Those of Debian and Ubuntu are files laid over /proc/sys, with
a filter that denies what they would.
"""

import json
import os
import re
import shutil
import subprocess

import pytest

import harness
import rootless
from cli_support import printed, refusal


def with_setting(name, value):
    return harness.with_mounts(f"mount -t tmpfs -o mode=755 none /proc/sys/kernel\n"
                               f"echo {value} >/proc/sys/kernel/{name}")


# A user namespace in which the ids are the host's, and whose own limit is then set.
LIMITED = """
import ctypes, os, sys
parent, (reader, writer) = os.getpid(), os.pipe()
if os.fork() == 0:
    os.read(reader, 1)
    for name in "uid_map", "gid_map":
        with open(f"/proc/{parent}/{name}", "w") as file:
            file.write("0 0 65536")
    os._exit(0)
assert ctypes.CDLL(None).unshare(0x10000000) == 0
os.write(writer, b".")
os.wait()
with open(f"/proc/sys/user/max_{sys.argv[1]}_namespaces", "w") as file:
    file.write(sys.argv[2])
os.execvp(sys.argv[3], sys.argv[3:])
"""


def limited(kind, count):
    return ["python3", "-ISc", LIMITED, kind, count]


def hosts(laptop, probes):
    """For each cause: a command prefix, and words of the remedy."""
    tree = laptop.scratch / "tree"
    tree.mkdir(exist_ok=True)
    return {
        "filter": ([probes / "denying", "namespaces"], "seccomp=unconfined"),
        "limit": (limited("user", 0), "sysctl -w user.max_user_namespaces="),
        "network limit": (limited("net", 0), "sysctl -w user.max_net_namespaces="),
        "debian": ([*with_setting("unprivileged_userns_clone", 0), probes / "denying",
                    "namespaces"], "sysctl -w kernel.unprivileged_userns_clone=1"),
        "ubuntu": ([*with_setting("apparmor_restrict_unprivileged_userns", 1), probes / "denying",
                    "mounts"], f"sudo cp '{rootless.prefix()}/share/tooljail/apparmor/tooljaild'"),
        "chroot": ([*harness.with_mounts(f"mount --rbind / {tree}"), "chroot", tree, "env", "-C",
                    laptop.workspace], "outside the chroot"),
        "proc": (harness.with_mounts("mount --bind /dev/null /proc/version"),
                 "systempaths=unconfined"),
    }


@pytest.mark.parametrize("cause", ["filter", "limit", "network limit", "debian", "ubuntu",
                                   "chroot", "proc"])
def test_each_cause_gets_its_remedy(laptop, probes, cause):
    prefix, remedy = hosts(laptop, probes)[cause]
    for args in [["run", "touch", "ran"], ["session", "open"], ["mcp", "--", "touch", "ran"]]:
        assert remedy in refusal(laptop.execute("tooljail", *args, prefix=prefix)), args
    assert (laptop.supervisors(), list(laptop.workspace.iterdir())) == ([], [])

    done = laptop.execute("tooljail", "doctor", "--json", prefix=prefix)
    failed, = [check for check in json.loads(done.stdout)["checks"]
               if check["status"] == "failed" and check["name"] != "kernel"]
    assert done.returncode == 1 and remedy in f"{failed['detail']} {failed['mend']}"


@pytest.mark.parametrize("prefix", [limited("user", 100), harness.with_mounts("true")],
                         ids=["nested", "mounts"])
def test_the_same_call_runs_without_the_denial(laptop, prefix):
    printed(laptop.execute("tooljail", "run", "touch", "ran", prefix=prefix))
    assert (laptop.workspace / "ran").exists()


def test_the_apparmor_profile_names_its_program_and_compiles(scratch):
    prefix = scratch / "a prefix"
    subprocess.run(["cmake", "--install", harness.BUILD, "--prefix", prefix], check=True,
                   stdout=subprocess.DEVNULL)
    profile = prefix / "share/tooljail/apparmor/tooljaild"
    assert f'"{harness.TOOLJAILD}"' in (harness.BUILD / profile.relative_to(prefix)).read_text()
    assert f'"{prefix}/sbin/tooljaild"' in profile.read_text()

    parser = os.environ.get("TOOLJAIL_TEST_APPARMOR_PARSER") or shutil.which("apparmor_parser")
    if not parser:
        pytest.skip("needs apparmor_parser")
    version = subprocess.check_output([parser, "--version"], text=True)
    if int(re.search(r"version (\d+)", version)[1]) < 4:  # it can check all but what is new in 4
        profile.write_text(re.sub(r"(?m)^ *(abi <.*>|userns),$", "", profile.read_text()))
    top = os.path.dirname(os.path.dirname(os.path.realpath(parser))).removesuffix("/usr")
    check = [parser, "--skip-kernel-load", "--skip-cache", f"--base={top}/etc/apparmor.d", profile]
    subprocess.run(check, check=True)
    profile.write_text(profile.read_text().replace("{\n", "{\n  usernz,\n"))
    assert subprocess.run(check, capture_output=True).returncode != 0

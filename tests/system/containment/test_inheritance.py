"""What a jail could get from the way that its supervisor was started, or from how it ends."""

import json
import os
import signal
import subprocess

import pytest

import harness
import network
from harness import USER, give, output, wait_until
from tenants_support import SLEEP

WITH_KEY = ["keyctl", "session", "-", "sh", "-ec",
            'keyctl add user supervisors-key value @s >/dev/null; exec "$@"', "sh"]


def test_supervisors_keys_are_neither_shown_nor_lent(start_supervisor, scratch):
    show, use = ["cat", "/proc/keys"], ["keyctl", "search", "@s", "user", "supervisors-key"]
    as_user = ["setpriv", f"--reuid={USER}"]
    assert b"supervisors-key" in subprocess.check_output([*WITH_KEY, *as_user, *show])
    subprocess.run([*WITH_KEY, *as_user, *use], check=True)

    (scratch / "policies/syscalls").mkdir(parents=True)
    (scratch / "policies/syscalls/keys.list").write_text("include default\nallow keyctl\n")
    (scratch / "config.json").write_text("{}")
    supervisor = start_supervisor(scratch / "config.json", wrapper=WITH_KEY,
                                  policies={"keys": {"syscalls": "keys"}})
    assert output(supervisor.run(show)) == ""
    assert "not available" in supervisor.run(use, policy="keys")["stderr"]["text"]


@pytest.mark.needs_root
def test_callers_keys_are_not_shown_under_the_callers_uid(supervisor, workspace):
    mounts = f"mount -t ramfs none {workspace}; chown {USER} {workspace}"  # cannot be id-mapped
    with subprocess.Popen([*WITH_KEY, "sh", "-c", "cat /proc/keys; echo end; cat"], user=USER,
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/") as holder:
        assert b"supervisors-key" in b"".join(iter(holder.stdout.readline, b"end\n"))
        with supervisor.connect(uid=USER, mounts=mounts) as caller:
            receipt = caller.run(["cat", "/proc/keys"], workspace=give(workspace, USER))
    assert (receipt["enforced"]["identity"], output(receipt)) == ("caller", "")


@pytest.mark.guest
def test_stopped_pid_1_and_proxy_end_with_a_killed_supervisor(start_supervisor):
    supervisor = start_supervisor()
    supervisor.start(SLEEP, allowHosts=["never-contacted.invalid"])
    wait_until(lambda: network.proxies(supervisor), "the proxy")
    children = supervisor.started_children()
    everyone = children + supervisor.processes()
    handles = [os.pidfd_open(pid) for pid in children]
    try:
        for pid in children:
            os.kill(pid, signal.SIGSTOP)
        wait_until(lambda: all(harness.status(pid)["State"][0] == "T" for pid in children))
        assert all(map(harness.is_running, everyone))
        supervisor.kill()
        wait_until(lambda: not any(map(harness.is_running, everyone)), "every process to end")
    finally:
        for handle in handles:
            try:
                signal.pidfd_send_signal(handle, signal.SIGKILL)
            except ProcessLookupError:
                pass
            os.close(handle)
    start_supervisor()  # removes the cgroups that were left


@pytest.mark.parametrize("pattern, is_socket", [("@/run/dumps", True), ("|/bin/false", False)])
@pytest.mark.needs_root
def test_core_pattern_socket_is_named_and_gets_no_memory(start_supervisor, scratch, workspace,
                                                         pattern, is_socket):
    """The host's own pattern is left alone: only these programs read the made-up one."""
    (scratch / "pattern").write_text(pattern)
    wrapper = harness.with_mounts(f"mount --bind {scratch}/pattern /proc/sys/kernel/core_pattern")
    supervisor = start_supervisor(wrapper=wrapper)
    kinds = int(output(supervisor.run(["cat", "/proc/self/coredump_filter"])), 16)
    assert (kinds == 0) == is_socket
    assert ("core_pattern names a socket" in supervisor.log()) == is_socket
    doctor = subprocess.check_output([*wrapper, harness.TOOLJAIL, "doctor", "--json", "--socket",
                                      supervisor.socket], cwd=workspace)
    assert (json.loads(doctor)["checks"][0]["status"] == "weaker") == is_socket

"""The server has no privilege, and the monitor replaces it when it dies or hangs."""

import contextlib
import os
import shutil
import signal
import stat
import subprocess
from pathlib import Path

import pytest

import harness
import tenants_support
from harness import USER, is_running, output, status, wait_until
from meddling import copy_socket, stopped
from tenants_support import SLEEP, TRUE, read_log, refused, stalled_log

submit = tenants_support.submit

VERSION_1 = harness.SOURCE / "tests/system/receipts/log-version-1"


@pytest.mark.guest
def test_the_server_has_no_privilege(supervisor):
    monitor, server = status(supervisor.pid), status(supervisor.server())
    assert monitor["Uid"].split() == ["0"] * 4 and int(monitor["CapEff"], 16) != 0
    assert "0" not in server["Uid"].split() + server["Gid"].split() and not server["Groups"]
    assert {int(value, 16) for key, value in server.items() if key.startswith("Cap")} == {0}
    assert (server["NoNewPrivs"], server["Seccomp"]) == ("1", "2")
    assert int(server["Seccomp_filters"]) == int(monitor["Seccomp_filters"]) + 1


def test_the_monitor_has_no_json_parser_and_no_thread(supervisor):
    def imports(program):
        return subprocess.check_output(["nm", "-D", "--undefined-only", program], text=True)

    output(supervisor.run(TRUE))
    # A sanitizer puts its own pthread_create into every program, so only the plain build shows it.
    for name in ["json_"] if supervisor.is_sanitized() else ["json_", "pthread_create"]:
        assert name in imports(harness.BUILD / "libexec/tooljail/tooljail-server")
        assert name not in imports(harness.TOOLJAILD)
        assert name not in imports(harness.BUILD / "libexec/tooljail/tooljail-worker")
    assert "jansson" not in Path(f"/proc/{supervisor.pid}/maps").read_text()
    assert status(supervisor.pid)["Threads"] == "1"


def test_the_servers_uid_cannot_make_calls(supervisor):
    uid = int(status(supervisor.server())["Uid"].split()[0])
    with supervisor.connect(uid) as connection, refused("NotPermitted", "the supervisor's own"):
        connection.reply()


@pytest.mark.guest
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "hung"])
def test_a_server_is_replaced_and_each_call_has_one_receipt(start_supervisor, submit, number):
    watchdog = {"WATCHDOG_USEC": str(round(4 * harness.SLOW * harness.SECOND))}
    supervisor = start_supervisor({"budget": {"running": 2}}, env=os.environ | watchdog)
    supervisor.run(TRUE, id="ended")
    calls = [submit(supervisor, "running", id="plain"),
             submit(supervisor, "running", id="proxied", allowHosts=["granted.test"]),
             submit(supervisor, "queued", id="queued")]
    first, pids = supervisor.server(), supervisor.processes() + supervisor.children()
    leaves = set(harness.matching(supervisor.cgroup, "calls/*/*/*/"))
    assert len(leaves) == 3

    os.kill(first, number)
    for call in calls:
        with pytest.raises(harness.Closed):
            call.reply()
    output(supervisor.run(TRUE, id="next"))
    assert supervisor.server() != first
    wait_until(lambda: not any(map(is_running, pids)) and not any(map(Path.exists, leaves)))
    assert sorted((r["id"], r["outcome"]) for r in read_log(supervisor)[0]) == [
        ("ended", "exited"), ("next", "exited"), ("plain", "interrupted"),
        ("proxied", "interrupted"), ("queued", "interrupted")]


def test_a_killed_server_that_does_not_go_is_left_behind(start_supervisor):
    supervisor = start_supervisor(env=os.environ | {"WATCHDOG_USEC": f"{harness.SLOW * 2e6:.0f}"})
    first = supervisor.server()
    with stalled_log(supervisor):
        os.kill(first, signal.SIGKILL)
        wait_until(lambda: supervisor.server() not in (first, None))
        output(supervisor.run(TRUE))
        assert status(first)


def test_a_sound_server_outlasts_the_watchdog(start_supervisor):
    seconds = 2 * harness.SLOW
    supervisor = start_supervisor(env=os.environ | {"WATCHDOG_USEC": f"{seconds * 1e6:.0f}"})
    first = supervisor.server()
    output(supervisor.run(["sleep", str(1.5 * seconds)]))
    assert supervisor.server() == first


def replace_server(supervisor):
    first = supervisor.server()
    os.kill(first, signal.SIGKILL)
    wait_until(lambda: supervisor.server() not in (first, None))


def test_callers_that_a_server_never_took_go_to_the_next(start_supervisor):
    """Some of them have been sent to it, and the rest wait in the socket."""
    supervisor = start_supervisor()
    first = supervisor.server()
    with stopped(first):
        connections = [supervisor.connect() for _ in range(30)]
        for connection in connections:
            connection.send("Run", {"argv": ["echo", "served"]})
        wait_until(lambda: supervisor.descriptors(supervisor.pid).count(f"/proc/{os.getpid()}") > 1)
        os.kill(first, signal.SIGKILL)
    for connection in connections:
        with connection:
            assert output(connection.reply()) == "served\n"


def test_a_copy_of_the_monitors_sockets_does_not_hold_up_a_new_server(start_supervisor):
    """A child of the monitor has such copies until it gets to close them."""
    supervisor = start_supervisor()
    with contextlib.ExitStack() as stack:
        with stopped(supervisor.pid):
            for link in Path(f"/proc/{supervisor.pid}/fd").iterdir():
                if link.is_socket():
                    stack.enter_context(copy_socket(supervisor.pid, int(link.name)))
        replace_server(supervisor)
        assert output(supervisor.run(["echo", "served"])) == "served\n"


def test_a_new_server_gets_the_settings_in_force_not_those_on_disk(start_supervisor):
    def timeout():
        return supervisor.run(TRUE, policy="site")["limits"]["timeoutUsec"] // harness.SECOND

    def policy(seconds):
        return {"extends": "workspace", "limits": {"timeout": f"{seconds}s"}}

    supervisor = start_supervisor(policies={"site": policy(11)})
    supervisor.write_policy("site", policy(12))
    supervisor.reload()
    wait_until(lambda: timeout() == 12)
    supervisor.write_policy("site", policy(13))
    supervisor.write_config("{")
    replace_server(supervisor)
    assert timeout() == 12


def test_the_server_cannot_read_roots_terminal(start_supervisor):
    master, terminal = os.openpty()
    supervisor = start_supervisor(wrapper=["sh", "-c", f'exec "$@" 2<>{os.ttyname(terminal)}', "-"])
    link = os.lstat(f"/proc/{supervisor.server()}/fd/2")
    assert link.st_mode & (stat.S_IRUSR | stat.S_IWUSR) == stat.S_IWUSR
    assert os.read(master, 4096).startswith(b"tooljaild: ")
    supervisor.stop()
    os.close(master)
    os.close(terminal)


def test_the_server_takes_the_ids_of_its_account(start_supervisor, scratch):
    (scratch / "passwd").write_text("tooljail-server:x:4300:4301::/:/bin/sh\n")
    start_supervisor(state_dir=scratch / "state").stop()
    account = harness.with_mounts(f"mount --bind {scratch}/passwd /etc/passwd")
    supervisor = start_supervisor(state_dir=scratch / "state", wrapper=account)
    server = status(supervisor.server())
    assert (server["Uid"].split(), server["Gid"].split()) == (["4300"] * 4, ["4301"] * 4)
    output(supervisor.run(TRUE))


@pytest.mark.parametrize("wrapper", [[], ["setpriv", "--bounding-set=-dac_read_search"]],
                         ids=["host", "container"])
def test_files_that_only_root_can_read_configure_it(start_supervisor, scratch, wrapper):
    config = scratch / "closed/config.json"
    config.parent.mkdir(mode=0o700)
    config.write_text('{"callers": [{"user": "nobody"}]}')
    config.chmod(0o600)
    supervisor = start_supervisor(config, wrapper=wrapper)
    assert supervisor.call("List", uid=65534) == {"calls": []}
    with refused("NotPermitted"):
        supervisor.call("List", uid=USER)


def test_a_log_of_roots_passes_to_the_server(start_supervisor, scratch):
    receipts = shutil.copytree(VERSION_1, scratch / "state/receipts")
    receipts.chmod(0o700)
    outside = scratch / "outside"
    outside.touch()
    (receipts / "a-link.jsonl").symlink_to(outside)
    (receipts / "notes").touch()
    supervisor = start_supervisor(state_dir=receipts.parent)
    uid = int(status(supervisor.server())["Uid"].split()[0])
    assert {path.stat().st_uid for path in [receipts, *receipts.glob("3*.jsonl")]} == {uid}
    assert len(read_log(supervisor)[0]) == 4

    # Only a server could have made this link, now that the folder is its own.
    (receipts / "a-hard.jsonl").hardlink_to(outside)
    (receipts / "a-restored.jsonl").touch()
    replace_server(supervisor)
    output(supervisor.run(TRUE))
    assert (receipts / "a-restored.jsonl").stat().st_uid == uid
    assert {path.stat().st_uid for path in [outside, receipts / "notes", receipts.parent]} == {0}


@pytest.mark.parametrize("spoil", [lambda path: path.chmod(0o770),
                                   lambda path: harness.give(path, USER)], ids=["mode", "owner"])
def test_a_log_that_others_can_write_is_refused(start_supervisor, scratch, spoil):
    start_supervisor(state_dir=scratch / "state").stop()
    spoil(scratch / "state/receipts")
    with pytest.raises(AssertionError, match="others can write to .*/receipts"):
        start_supervisor(state_dir=scratch / "state")


def test_calls_can_be_listed_fed_and_ended_during_a_drain(start_supervisor):
    supervisor = start_supervisor({"drainTimeout": "1min"})
    fed, ended = supervisor.start(["cat"], stdin={"stream": True}), supervisor.start(SLEEP)
    supervisor.process.terminate()

    def is_draining():
        try:
            supervisor.run(TRUE)
        except harness.Refused as refusal:
            return refusal.name == "Unavailable"

    wait_until(is_draining)
    assert set(tenants_support.states(supervisor)) == {fed.id, ended.id}
    supervisor.call("Input", id=fed.id, text="late", close=True)
    assert (fed.finish()["outcome"], fed.stdout) == ("exited", b"late")
    supervisor.call("Cancel", id=ended.id)
    assert ended.finish()["outcome"] == "canceled"
    assert supervisor.process.wait(harness.TIMEOUT) == 0

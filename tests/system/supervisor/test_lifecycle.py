"""Nothing of a jail outlives it, however the call or the supervisor ends."""

import contextlib
import os
import random
import signal
import socket
import struct
import subprocess
import time
from pathlib import Path

import pytest

import harness
from harness import MIB, Refused, is_running, output, status, wait_until
from meddling import stopped

BARE = {"pool": 0, "standby": 0}
STUBBORN = ["sh", "-c", "trap '' TERM; setsid sleep 600 & echo ready; sleep 600"]


def start_stubborn(supervisor):
    call = supervisor.start(STUBBORN, limits={"graceUsec": 100_000})
    call.expect(b"ready")
    return call


def is_idle(supervisor, descriptors):
    return (not supervisor.children() and not list(supervisor.cgroup.glob("calls/uid-*"))
            and len(supervisor.descriptors()) <= descriptors)


@pytest.fixture
def in_own_cgroup(scratch):
    """A wrapper that keeps supervisors apart from the others on this host, and their sweeps."""
    group = harness.cgroup_of() / scratch.name
    if harness.has_controllers():
        group = harness.cgroup_root() / scratch.name
    group.mkdir()
    yield ["sh", "-c", f'echo $$ >{group}/cgroup.procs && exec "$@"', "sh"]
    (group / "cgroup.kill").write_text("1")
    wait_until(lambda: "populated 0" in (group / "cgroup.events").read_text())
    for folder, _, _ in os.walk(group, topdown=False):
        os.rmdir(folder)


@pytest.mark.guest
def test_nothing_is_left_after_any_kind_of_ending(start_supervisor, workspace, probes):
    supervisor = start_supervisor(BARE)
    descriptors, fields = len(supervisor.descriptors()), {"workspace": workspace, "read": [probes]}
    outcomes = [supervisor.run(argv, **fields, **more)["outcome"] for argv, more in [
        (["sh", "-c", "setsid sleep 600 &"], {}),
        (["true"], {"terminal": {"rows": 1, "columns": 1}}),
        (["missing"], {}),
        (STUBBORN, {"limits": {"timeoutUsec": 200_000, "graceUsec": 1000}}),
        ([probes / "hog", "memory", "64", "600"], {"limits": {"memoryBytes": 16 * MIB}}),
        ([probes / "attempt", "socket", "2", "1", "0"], {"policy": "strict"}),
    ]]
    assert outcomes == ["exited", "exited", "exec_failed", "timeout", "memory", "syscall"]
    for wrong in [{"read": [workspace / "missing"]}, {"cwd": "missing"}]:
        with pytest.raises(Refused):
            supervisor.run(["true"], **wrong)
    start_stubborn(supervisor).connection.close()
    wait_until(lambda: is_idle(supervisor, descriptors))
    for pid in ["self", supervisor.pid]:
        assert str(workspace) not in Path(f"/proc/{pid}/mountinfo").read_text()


def test_no_process_of_the_call_runs_once_the_receipt_is_sent(supervisor, probes):
    script = '("$0" memory 200 600 &) | head -n1; ("$0" processes 50 600 &) | head -n1; read x'
    with supervisor.start(["sh", "-c", script, probes / "hog"], read=[probes], tenant="tree",
                          stdin={"stream": True}) as call:
        call.expect(b"200\n50\n")
        pids = supervisor.processes("tree")
        supervisor.call("Input", id=call.id, close=True)
        call.finish()
    assert len(pids) > 50 and not any(map(is_running, pids))


def test_many_calls_leave_no_zombie_descriptor_or_memory_behind(start_supervisor):
    supervisor = start_supervisor({"pool": 2, "standby": 0})

    def settle_after(count):
        with supervisor.connect() as connection:
            for n in range(count):
                output(connection.run(["true"], tenant=f"t{n % 7}"))
        wait_until(lambda: [is_running(pid) for pid in supervisor.children()] == [True] * 2)
        wait_until(lambda: not list(supervisor.cgroup.glob("calls/uid-*")))
        return len(supervisor.descriptors()), supervisor.memory()

    descriptors, memory = settle_after(50)
    later = settle_after(250)[1]
    wait_until(lambda: len(supervisor.descriptors()) <= descriptors)
    assert supervisor.is_sanitized() or later - memory < 2 * MIB


@pytest.mark.parametrize("pool", [0, 2])
def test_hanging_up_at_any_stage_of_set_up_leaves_nothing(start_supervisor, workspace, pool):
    supervisor, choose = start_supervisor({"pool": pool, "standby": 0}), random.Random(4)
    for _ in range(100):
        with supervisor.connect() as connection:
            connection.send("Run", {"argv": ["sleep", "600"], "workspace": workspace})
            time.sleep(choose.random() ** 2 * 0.015)
    wait_until(lambda: supervisor.call("List") == {"calls": []} and not supervisor.leaves())
    wait_until(lambda: len(supervisor.children()) == pool)


def test_prepared_workers_that_died_are_replaced(start_supervisor):
    supervisor = start_supervisor({"pool": 2, "standby": 0})
    wait_until(lambda: len(supervisor.children()) == 2)
    dead = supervisor.children()
    for pid in dead:
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not set(dead) & set(supervisor.children()))
    assert output(supervisor.run(["echo", "served"])) == "served\n"


def test_call_whose_init_is_killed_still_gets_its_receipt(start_supervisor):
    supervisor = start_supervisor(BARE)
    with supervisor.start(["sleep", "600"]) as call:
        os.kill(int(status(*supervisor.processes())["PPid"]), signal.SIGKILL)
        assert call.finish()["exitCode"] != 0
    wait_until(lambda: not supervisor.leaves() and not supervisor.children())


def test_stop_lets_a_running_call_finish_and_takes_no_new_one(start_supervisor, workspace):
    supervisor = start_supervisor({"drainTimeout": "1min"})
    script = "until [ -e go ]; do sleep 0.01; done; echo finished"

    def is_refused():
        try:
            late.run(["true"])
        except Refused as refusal:
            return refusal.name == "Unavailable" and refusal.retry
        except ConnectionError:
            return True
        return False

    with supervisor.start(["sh", "-c", script], workspace=workspace) as call:
        with supervisor.connect() as late:
            output(late.run(["true"]))
            supervisor.process.terminate()
            wait_until(is_refused)
        (workspace / "go").touch()
        assert (call.finish()["outcome"], call.stdout) == ("exited", b"finished\n")
        assert supervisor.process.wait(harness.TIMEOUT / 2) == 0


@pytest.mark.parametrize("number", [pytest.param(signal.SIGTERM, marks=pytest.mark.guest),
                                    signal.SIGINT])
def test_stop_interrupts_what_outlasts_the_drain_and_leaves_nothing(start_supervisor, number):
    supervisor = start_supervisor({"drainTimeout": "100ms"})
    calls = [start_stubborn(supervisor) for _ in range(2)]
    pids = supervisor.processes() + supervisor.children()
    supervisor.process.send_signal(number)
    assert [call.finish()["outcome"] for call in calls] == ["interrupted"] * 2
    assert supervisor.process.wait(harness.TIMEOUT) == 0
    assert not any(map(is_running, pids))
    assert not (supervisor.cgroup / "calls").exists() and not supervisor.socket.exists()


def test_stop_is_not_held_up_by_a_caller_that_does_not_read(start_supervisor):
    supervisor = start_supervisor({"drainTimeout": "100ms"})
    with supervisor.start(["yes"]), supervisor.connect() as half_sent:
        half_sent.send_bytes(b"{")
        supervisor.process.terminate()
        assert supervisor.process.wait(harness.TIMEOUT / 2) == 0


def test_exit_is_not_held_up_by_a_lingering_socket_in_the_backlog(start_supervisor):
    supervisor = start_supervisor(BARE)
    server = supervisor.server()
    with socket.create_server(("127.0.0.1", 0)) as deaf, stopped(server):
        supervisor.process.terminate()
        wait_until(lambda: int(status(supervisor.pid)["ShdPnd"], 16) == 0, "the signal to be read")
        with stopped(supervisor.pid), socket.create_connection(deaf.getsockname()) as lingering:
            lingering.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 600))
            with pytest.raises(BlockingIOError):
                while True:
                    lingering.send(bytes(MIB), socket.MSG_DONTWAIT)
            for fds in [], [], [], [lingering]:  # the first may still be accepted
                with supervisor.connect() as connection:
                    connection.send_bytes(b"{", fds)
            lingering.close()
            os.kill(server, signal.SIGKILL)
            wait_until(lambda: not is_running(server))
        supervisor.process.wait(harness.TIMEOUT / 2)
    assert not (supervisor.cgroup / "calls").exists() and not supervisor.socket.exists()
    supervisor.kill()


def test_reload_applies_to_new_calls_and_spares_running_ones(start_supervisor):
    supervisor = start_supervisor(policies={"mine": {"env": {"V": "old"}}})
    show = ["sh", "-c", "read x; echo $V"]
    with supervisor.start(show, policy="mine", stdin={"stream": True}) as call:
        supervisor.write_policy("mine", {"env": {"V": "new"}})
        supervisor.reload()
        wait_until(lambda: output(supervisor.run(show, policy="mine")) == "new\n")
        supervisor.call("Input", id=call.id, close=True)
        assert (call.finish()["policy"], call.stdout) == ("mine", b"old\n")
    assert call.receipt["policyDigest"] != supervisor.run(["true"], policy="mine")["policyDigest"]


def test_forbidden_call_is_still_judged_by_its_own_filter_after_a_reload(start_supervisor, probes):
    supervisor = start_supervisor()
    with supervisor.start(["sh", "-c", 'read x; "$0" socket 2 1 0', probes / "attempt"],
                          policy="strict", read=[probes], stdin={"stream": True}) as call:
        supervisor.write_policy("added", {})
        supervisor.reload()
        wait_until(lambda: "added" in str(supervisor.call("GetPolicies")))
        supervisor.call("Input", id=call.id, close=True)
        assert call.finish()["outcome"] == "syscall"


def test_broken_reload_keeps_what_was_loaded(start_supervisor):
    supervisor = start_supervisor(policies={"mine": {"env": {"V": "old"}}})
    supervisor.write_policy("mine", {"env": {"V": "new"}})
    supervisor.write_config({"misspelt": 1})
    supervisor.reload()
    wait_until(lambda: "misspelt" in supervisor.log())
    assert output(supervisor.run(["printenv", "V"], policy="mine")) == "old\n"


def test_reload_whose_view_cannot_be_built_keeps_what_was_loaded(start_supervisor):
    mounts = 'mount -t tmpfs none /mnt; cd /mnt; mkdir -p real/in; ln -s real link; exec "$@"'
    supervisor = start_supervisor(policies={"mine": {"env": {"V": "old"}}},
                                  wrapper=["unshare", "-m", "sh", "-ec", mounts, "-"])
    supervisor.write_policy("mine", {"env": {"V": "new"}})
    for view, said, value in [(["/mnt/link", "/mnt/link/in"], "link/in to the view", "old"),
                              (["/mnt/real/in"], "reloaded the configuration", "new")]:
        supervisor.write_config({"view": view})
        supervisor.reload()
        wait_until(lambda: said in supervisor.log())
        assert output(supervisor.run(["printenv", "V"], policy="mine")) == value + "\n"


def test_reload_takes_a_path_out_of_the_view_of_prepared_workers(start_supervisor):
    supervisor = start_supervisor({"view": ["/etc/shells"]})
    look = ["test", "-e", "/etc/shells"]
    assert supervisor.run(look)["exitCode"] == 0
    supervisor.write_config({})
    supervisor.write_policy("added", {})
    supervisor.reload()
    wait_until(lambda: "added" in str(supervisor.call("GetPolicies")))
    assert [supervisor.run(look)["exitCode"] for _ in range(6)] == [1] * 6


@pytest.mark.guest
def test_kill_9_ends_every_jail_and_the_next_start_sweeps(in_own_cgroup, start_supervisor):
    crashed, alive = (start_supervisor(wrapper=in_own_cgroup) for _ in range(2))
    start_stubborn(crashed)
    with alive.start(["cat"], stdin={"stream": True}) as bystander:
        pids = crashed.processes() + crashed.children()
        crashed.process.kill()
        crashed.process.wait()
        wait_until(lambda: not any(map(is_running, pids)))
        assert harness.has_systemd() or crashed.leaves()  # systemd removes an emptied scope
        successor = start_supervisor(wrapper=in_own_cgroup, socket=crashed.socket)
        wait_until(lambda: not crashed.cgroup.exists())
        assert output(successor.run(["echo", "served"])) == "served\n"
        alive.call("Input", id=bystander.id, close=True)
        assert bystander.finish()["exitCode"] == 0
    crashed.kill()


def test_second_supervisor_does_not_take_a_socket_that_is_in_use(supervisor, scratch):
    second = subprocess.run([harness.TOOLJAILD, "--socket", supervisor.socket, "--config",
                             supervisor.config, "--state-dir", scratch / "state"],
                            capture_output=True, text=True, timeout=harness.TIMEOUT)
    assert second.returncode != 0 and str(supervisor.socket) in second.stderr
    assert output(supervisor.run(["echo", "served"])) == "served\n"


@contextlib.contextmanager
def hung_mount(supervisor, folder):
    """A connection whose caller has, at `folder`, a FUSE mount that never answers."""
    if not os.path.exists("/dev/fuse"):
        pytest.skip("needs FUSE")
    options = "fd=9,rootmode=40000,user_id=0,group_id=0,allow_other"
    mounts = f"exec 9<>/dev/fuse; mount -i -t fuse -o {options} hung {folder}"
    with supervisor.connect(mounts=mounts) as connection:
        yield connection


def test_hung_mount_fails_its_own_launch_and_blocks_nobody(start_supervisor, workspace):
    supervisor = start_supervisor({**BARE, "launchTimeout": f"{2 * harness.SLOW}s"})
    with hung_mount(supervisor, workspace) as connection:
        connection.send("Run", {"argv": ["true"], "workspace": workspace / "sub"})
        assert output(supervisor.run(["echo", "served"])) == "served\n"
        assert [call["state"] for call in supervisor.call("List")["calls"]] == ["launching"]
        assert connection.reply()["outcome"] == "setup_failed"
    wait_until(lambda: not supervisor.children() and not supervisor.leaves())


def test_default_files_are_its_own_and_a_vanished_configuration_lifts_nothing(start_supervisor):
    own_defaults = harness.with_mounts("""
        mount -t tmpfs -o mode=755 none /var/lib; mount -t tmpfs -o mode=755 none /etc
        mkdir /etc/tooljail; echo '{"callers": []}' >/etc/tooljail/config.json
        set -- "$1" "$2" "$3" # only --socket""")
    supervisor = start_supervisor(wrapper=own_defaults)
    root = Path(f"/proc/{supervisor.pid}/root")
    assert os.listdir(root / "var/lib/tooljail") == [f"socket{supervisor.socket}".replace("/", "%")]

    (root / "etc/tooljail/config.json").unlink()
    os.kill(supervisor.pid, signal.SIGHUP)
    wait_until(lambda: "reload failed" in supervisor.log())
    with pytest.raises(Refused, match="no entry"):
        supervisor.run(["true"], uid=65534)
    (root / "etc/tooljail/config.json").write_text("{}")
    os.kill(supervisor.pid, signal.SIGHUP)
    wait_until(lambda: "reloaded" in supervisor.log())
    assert supervisor.run(["true"], uid=65534)["exitCode"] == 0

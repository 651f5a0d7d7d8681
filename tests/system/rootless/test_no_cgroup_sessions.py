"""Sessions of a rootless supervisor that has no cgroup: a tag tells their commands apart."""

import errno
import os
import signal
import time

import pytest

import harness
import no_cgroup
import rootless
from harness import MIB, SECOND, USER, output, wait_until
from no_cgroup import PYTHON, SPIN, burn, cpu_seconds, named
from sessions_support import Session, crash_server, init_of, receipt_of
from stages_support import Stage

jails = no_cgroup.jails
SCATTER = "trap '' TERM; setsid sleep 601 & (setsid sleep 601 &); echo up; sleep 601"

# Each process starts the next and ends, for as long as it can add to the file.
RELAY = """
import os, signal
signal.signal(signal.SIGTERM, signal.SIG_IGN)
steps = os.open("/tmp/steps", os.O_WRONLY | os.O_CREAT)
if os.fork():
    print("up", flush=True)
    signal.pause()
while os.write(steps, b".") and os.fork() == 0:
    pass
os._exit(0)
"""


@pytest.fixture
def session(jails, probes):
    with Session(jails, read=[probes], env={"PATH": f"{probes}:/usr/bin:/bin"},
                 limits={"memoryBytes": 128 * MIB, "tasks": 40, "graceUsec": 1000}) as opened:
        yield opened


def state(pid):
    return harness.status(pid)["State"][0]


def await_one(supervisor, *argv):
    pid, = wait_until(lambda: named(supervisor, *argv), argv)
    return pid


def test_a_cancel_ends_that_commands_whole_tree_and_no_other(jails, session):
    other = session.background("setsid sleep 602")
    with session.start(["sh", "-c", SCATTER]) as call:
        wait_until(lambda: len(named(jails, "sleep", "601")) == 3, "all three")
        jails.call("Cancel", id=call.id)
        receipt = call.finish()
    assert (receipt["outcome"], receipt["signal"]) == ("canceled", signal.SIGKILL)
    assert not named(jails, "sleep", "601")
    assert session.has_process(other)


def test_a_cancel_catches_processes_that_keep_replacing_themselves(jails, session):
    def steps():
        return int(session.out("stat -c %s /tmp/steps"))

    with session.start([*PYTHON, RELAY]) as call:
        call.expect(b"up")
        wait_until(lambda: steps() > 20, "the relay to run")
        jails.call("Cancel", id=call.id)
        assert call.finish()["outcome"] == "canceled"
    last = steps()
    time.sleep(0.1)
    assert steps() == last


def test_a_command_cannot_change_its_tag(jails, session):
    script = """
import ctypes, platform, resource
libc = ctypes.CDLL(None, use_errno=True)
LOCKS, lowest = 10, (ctypes.c_ulong * 2)()
setrlimit = {"x86_64": 160, "aarch64": 164}[platform.machine()]
for result in (lambda: libc.prlimit(0, LOCKS, lowest, None),
               lambda: libc.syscall(setrlimit, LOCKS, lowest)):
    print(ctypes.get_errno() if result() else 0)
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
print(resource.getrlimit(LOCKS)[0] > 0)
"""
    assert output(jails.run([*PYTHON, script])).split() == ["0", "0", "False"]
    assert output(session.run([*PYTHON, script])).split() == [str(errno.EPERM)] * 2 + ["True"]


def test_a_low_limit_of_file_locks_is_named():
    with rootless.Supervisor({"standby": "0s"}, wrapper=["prlimit", "--locks=2"]) as supervisor:
        with Session(supervisor) as session:
            assert session.out("echo ran") == "ran"
            receipt = session.run(["true"])
            assert receipt["outcome"] == "setup_failed" and "ulimit -x" in receipt["message"]


def test_an_overrun_ends_only_its_own_command(jails, session):
    other = session.background("sleep 602")
    assert session.out("hog memory 64 0") == "64"
    for script, limits, outcome in [("hog memory 64 600", {"memoryBytes": 32 * MIB}, "memory"),
                                    ("hog memory 300 600", {}, "memory"),
                                    ("hog threads 20 600", {"tasks": 10}, "tasks"),
                                    (SPIN, {"cpuTimeUsec": SECOND // 10}, "cpu_time"),
                                    ("sleep 601", {"timeoutUsec": SECOND // 10}, "timeout")]:
        assert session.sh(f"setsid sleep 601 & {script}", limits=limits)["outcome"] == outcome
        assert not named(jails, "sleep", "601")
    assert session.has_process(other)


def test_a_forbidden_call_is_in_the_receipt_of_the_command_that_made_it(session):
    with session.start(["sh", "-c", "until [ -e /tmp/go ]; do sleep 0.01; done"]) as quiet:
        loud = session.sh("unshare --user true; touch /tmp/go")
        assert [denial["target"] for denial in loud["denials"]] == ["unshare"]
        assert quiet.finish()["denials"] == []


def test_the_bill_counts_all_time_once(session):
    first = session.run(burn("waited", 2, 0.15))
    session.run(["sh", "-c", '("$@"; touch /tmp/done) &', "sh", *burn("orphans", 2, 0.15)])
    waiting = session.sh("until [ -e /tmp/done ]; do sleep 0.1; done")
    live = cpu_seconds(session.listed()["usage"])
    rest = session.close()
    assert 0.3 <= cpu_seconds(first["usage"]) < 0.45
    assert cpu_seconds(waiting["usage"]) < 0.1
    assert 0.25 <= cpu_seconds(rest["usage"]) < 0.45
    assert 0.55 <= live < 0.85


def test_background_processes_use_up_the_sessions_cpu_time(jails):
    with Session(jails, limits={"cpuTimeUsec": SECOND // 4}) as session:
        session.sh(f"trap '' TERM; {SPIN} &")
        assert session.await_end()["outcome"] == "cpu_time"


def test_a_pause_stops_all_and_a_resume_only_what_it_stopped(jails, session):
    session.background(f"setsid sh -c '{SPIN}'")
    session.background("sleep 603")
    spinner, sleeper = await_one(jails, "sh", "-c", SPIN), await_one(jails, "sleep", "603")
    session.out("pkill -STOP -x sleep")
    session.call("PauseSession")
    assert state(spinner) == "T"
    session.call("ResumeSession")
    wait_until(lambda: state(spinner) == "R", "the spinner to go on")
    assert state(sleeper) == "T"
    session.call("PauseSession")
    assert session.close()["outcome"] == "closed"
    assert not harness.is_running(spinner)


def test_a_shell_does_not_take_a_pause_for_a_ctrl_z(jails, session):
    with session.start(["bash", "--norc", "-ic", "sleep 604; echo status $?"],
                       terminal={"rows": 24, "columns": 80}) as call:
        sleeper = await_one(jails, "sleep", "604")
        for _ in range(10):
            session.call("PauseSession")
            assert state(sleeper) == "T"
            session.call("ResumeSession")
        session.out("pkill -x sleep")
        call.expect(b"status 143")


def test_a_session_goes_on_under_the_next_server():
    with no_cgroup.start({"pool": 0}) as supervisor:
        session = Session(supervisor, limits={"graceUsec": 1000})
        first = session.run(burn("waited", 1, 0.2))
        call = session.detach(f"(ulimit -t 1; {SPIN}) & {SCATTER}")
        wait_until(lambda: cpu_seconds(session.listed()["usage"]) > 0.4, "live usage")
        session.call("PauseSession")
        used = cpu_seconds(session.listed()["usage"])
        crash_server(supervisor)

        wait_until(lambda: session.listed()["usage"]["cpuUsec"], "pid 1 to tell the new server")
        assert cpu_seconds(session.listed()["usage"]) == pytest.approx(used, abs=0.03)
        assert {state(pid) for pid in supervisor.processes()} == {"T"}
        session.call("ResumeSession")
        supervisor.call("Cancel", id=call)
        canceled = receipt_of(supervisor, call)
        assert canceled["outcome"] == "canceled" and not supervisor.processes()
        whole = cpu_seconds(session.listed()["usage"])
        parts = [cpu_seconds(each["usage"]) for each in (first, canceled, session.close())]
        assert sum(parts) == pytest.approx(whole, abs=0.03) and parts[1] >= 0.15
        wait_until(lambda: not rootless.descendants(supervisor.pid)[1:], "all but the server to go")


def test_a_command_that_pid_1_does_not_kill_ends_the_session():
    with no_cgroup.start({"pool": 0}) as supervisor:
        session = Session(supervisor, limits={"graceUsec": 1000})
        call = session.detach("sleep 601")
        sleeper = await_one(supervisor, "sleep", "601")
        os.kill(init_of(supervisor), signal.SIGSTOP)
        supervisor.call("Cancel", id=call)
        assert receipt_of(supervisor, call)["outcome"] == "canceled"
        assert session.await_end()["outcome"] == "interrupted"
        assert not harness.is_running(sleeper)


def test_a_staged_session_is_checkpointed_and_counted(jails, workspace):
    stage = Stage(jails, workspace, USER)
    with stage.session(limits={"graceUsec": 1000}) as session:
        assert session.sh("echo 1 >file; trap '' TERM; sleep 601 &")["stage"]["added"] == 1
        number = stage.checkpoint()
        assert not named(jails, "sleep", "601")
        session.out("echo 2 >file")
        stage.rollback(number)
        assert session.out("cat file") == "1"
        assert session.close()["stage"]["pending"] == 1

"""Each command has limits of its own within the session's, and cannot get at the session itself."""

import errno
import re

import pytest

import harness
from harness import MIB, SECOND, wait_until
from sessions_support import Session, receipt_of
from tenants_support import refused

pytestmark = pytest.mark.guest
SPIN = "while :; do :; done"


@pytest.fixture
def session(supervisor, probes):
    with Session(supervisor, read=[probes], env={"PATH": f"{probes}:/usr/bin:/bin"},
                 limits={"memoryBytes": 128 * MIB, "tasks": 40}) as opened:
        yield opened


def limit_denials(receipt):
    return [(denial["target"], denial.get("budget")) for denial in receipt["denials"]]


@pytest.mark.parametrize("limits", [{"memoryBytes": 32 * MIB}, {}], ids=["own", "session's"])
def test_an_overrun_ends_that_commands_whole_tree_and_nothing_else(session, limits):
    other = session.background("sleep 600")
    assert session.out("hog memory 16 0", limits=limits) == "16"
    receipt = session.sh("setsid sleep 600 & echo $! >/tmp/pid; hog memory 300 600", limits=limits)
    assert receipt["outcome"] == "memory"
    assert not session.has_process("$(cat /tmp/pid)")
    assert session.has_process(other)


def test_a_commands_own_memory_limit_holds_where_the_session_has_room(session):
    assert session.out("hog memory 64 0") == "64"
    receipt = session.sh("hog memory 64 600", limits={"memoryBytes": 32 * MIB})
    assert receipt["outcome"] == "memory"


def test_background_processes_count_against_the_session(session):
    session.sh("hog memory 80 600 >/tmp/first &")
    wait_until(lambda: session.out("cat /tmp/first; true") == "80", "the first to have its memory")
    small = session.background("sleep 600")
    session.sh("hog memory 80 600 >/dev/null &")
    wait_until(lambda: session.sh("pgrep -xc hog")["stdout"]["text"] == "1\n", "one to be ended")
    assert session.has_process(small)


def test_a_command_is_told_that_the_sessions_memory_ran_out(session):
    session.sh("hog memory 40 600 >/tmp/first &")
    wait_until(lambda: session.out("cat /tmp/first; true") == "40", "the first to have its memory")
    receipt = session.sh("hog memory 110 600")
    assert (receipt["outcome"], limit_denials(receipt)) == ("memory", [("memory", "session")])


def test_a_full_tmp_can_be_emptied(session):
    receipt = session.sh("cat /dev/zero >/tmp/full")
    assert "No space left" in receipt["stderr"]["text"]
    assert 95 * MIB < int(session.out("stat -c %s /tmp/full; rm /tmp/full")) <= 96 * MIB


def test_tasks_are_held_for_the_command_and_for_the_whole(session):
    def got(limits):
        receipt = session.sh("hog threads 100 1", limits=limits)
        assert ("tasks" in dict(limit_denials(receipt))), receipt
        return int(receipt["stdout"]["text"] or 0) if receipt["outcome"] == "exited" else 0

    assert session.out("hog threads 5 0", limits={"tasks": 10}) == "5"
    assert got({"tasks": 10}) < 10
    assert 30 < got({}) < 40


def test_cpu_time_is_held_for_the_command_and_for_the_whole(supervisor):
    tenth = int(SECOND * harness.SLOW / 10)
    session = Session(supervisor, limits={"cpuTimeUsec": 5 * tenth})
    assert session.sh(SPIN, limits={"cpuTimeUsec": tenth})["outcome"] == "cpu_time"
    assert session.sh(f"{SPIN} &")["exitCode"] == 0
    assert session.await_end()["outcome"] == "cpu_time"


def test_a_command_gets_no_more_than_its_session_has(session):
    with refused("NotPermitted", "above the session's 128"):
        session.run(["true"], limits={"memoryBytes": 129 * MIB})
    assert session.run(["true"], limits={"memoryBytes": -1})["limits"]["memoryBytes"] == 128 * MIB


@pytest.mark.guest_only
def test_a_command_sees_its_own_cgroup_and_is_billed_its_own_memory(session):
    session.background("hog memory 60 600")
    receipt = session.sh("cat /sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.max",
                         limits={"memoryBytes": 32 * MIB})
    assert harness.output(receipt) == f"{32 * MIB}\n"
    assert receipt["usage"]["memoryPeakBytes"] < 16 * MIB
    assert receipt["enforced"]["memory"] == "cgroup"


def test_a_command_cannot_end_or_look_into_the_sessions_own_processes(session):
    control = session.background("sleep 600")
    own = session.out("pgrep -f '^tooljail-worker'").split()
    assert "1" in own and len(own) >= 3
    script = ('for pid; do attempt signal $pid; attempt trace $pid; attempt read /proc/$pid/mem; '
              'attempt read /proc/$pid/fd; prlimit -p $pid --nofile=9:9 && echo ok; done; true')
    assert session.out(script, control).split() == ["ok"] * 5
    assert "ok" not in session.out(script, *own[:3]).split()
    session.sh("kill -STOP -1; kill -KILL -1")
    assert not session.has_process(control)
    assert session.out("echo on") == "on"


def test_a_command_cannot_slow_the_resident_that_forks_the_next(session):
    script = 'renice 19 $1; chrt -i -p 0 $1; taskset -p 1 $1; ionice -c 3 -p $1'
    resident = session.out("cat /sys/fs/cgroup/resident/cgroup.procs")
    assert session.sh(script, session.background("sleep 600"))["stderr"]["text"] == ""
    assert session.sh(script, resident)["stderr"]["text"].count("not permitted") == 4


def test_a_command_has_nothing_of_the_residents(session):
    status = session.out("cat /proc/self/status")
    assert len(set(re.search(r"Uid:(.*)", status)[1].split())) == 1
    assert set(re.findall(r"Cap\w+:\s*(\w+)", status)) == {"0" * 16}
    assert session.out("ls /proc/$$/fd; true").split() == ["0", "1", "2"]
    clone3 = 435
    assert session.out(f"attempt syscall {clone3} 0 0 0") == errno.errorcode[errno.ENOSYS]
    assert session.out("attempt write /sys/fs/cgroup/resident/cgroup.procs") != "ok"


def test_how_a_command_ended_is_the_kernels_word(session):
    """Another command can end it, but not hide that, even by taking over as its tracer."""
    call = session.detach("echo $$ >/tmp/new; mv /tmp/new /tmp/pid; exec sleep 600")
    session.await_file("/tmp/pid")
    assert session.out("attempt trace $(cat /tmp/pid); kill $(cat /tmp/pid)") == "ok"
    receipt = receipt_of(session.supervisor, call)
    assert (receipt["outcome"], receipt["signal"]) == ("signaled", 15)

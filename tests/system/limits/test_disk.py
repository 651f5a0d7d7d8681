"""The disk limit of a call or session that has no stage."""

import signal

import pytest

from harness import KIB, MIB, output, wait_until
from sessions_support import Session

LIMIT = {"diskBytes": 8 * MIB}
# Writes $2 files of 1 MiB, whose names start with $1.
FILES = "for n in $(seq $2); do head -c 1M /dev/zero >$1$n; done"
# The same in one process, which then stays for $2 seconds.
STAYING = """
import ctypes, sys, time
ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE
for n in range(int(sys.argv[1])):
    with open(f"staying{n}", "wb") as file:
        file.write(b"x" * (1 << 20))
time.sleep(int(sys.argv[2]))
"""


@pytest.fixture
def workspace(supervisor, workspace):
    """One on a disk: what goes to a tmpfs is not counted."""
    script = "head -c 1M /dev/zero >probe; rm probe; grep ^write_bytes /proc/$$/io"
    if output(supervisor.sh(script, workspace=workspace)).split()[1] == "0":
        pytest.skip("needs TOOLJAIL_TEST_DIR on a file system that counts written bytes")
    return workspace


@pytest.fixture
def session(supervisor, workspace):
    with Session(supervisor, workspace=workspace, limits=LIMIT) as opened:
        yield opened


def assert_over(receipt):
    assert receipt["outcome"] == "disk", receipt
    assert receipt["denials"] == [{"kind": "limit", "target": "disk", "count": 1}]
    assert "limit of 8M written to disk" in receipt["message"]
    assert receipt["enforced"]["disk"] == "watchdog"


def test_a_call_within_its_limit_is_left_alone(supervisor, workspace):
    receipt = supervisor.sh(FILES, "f", "6", workspace=workspace, limits=LIMIT)
    assert (output(receipt), receipt["denials"]) == ("", [])
    assert receipt["limits"]["diskBytes"] == 8 * MIB


def test_what_a_leftover_wrote_before_it_ended_counts(supervisor, workspace, uid):
    """It writes after the command's exit, and ends before the watchdog's next look."""
    line = "sleep 0.3; (while kill -0 $$ 2>&-; do :; done; exec head -c 9M /dev/zero >f) &"
    assert supervisor.sh(line, workspace=workspace, uid=uid)["outcome"] == "exited"
    assert (workspace / "f").stat().st_size == 9 * MIB
    assert_over(supervisor.sh(line, workspace=workspace, uid=uid, limits=LIMIT))


def test_the_limit_ends_a_leftover_short_of_its_cpu_time(supervisor, workspace):
    """It may use 250 ms. On a busy host the look may come later, so it is tried again."""
    line = "(while kill -0 $$ 2>&-; do :; done; head -c 9M /dev/zero >f; while :; do :; done) &"

    def attempt():
        receipt = supervisor.sh(line, workspace=workspace, limits=LIMIT)
        return receipt["usage"]["cpuUsec"] < 200_000 and receipt

    assert_over(wait_until(attempt, "a wait that ends early"))


@pytest.mark.guest
def test_what_ended_processes_wrote_ends_the_call(supervisor, workspace, uid):
    control = supervisor.sh(FILES, "a", "12", workspace=workspace, uid=uid)
    assert (output(control), control["enforced"]["disk"]) == ("", "none")
    receipt = supervisor.sh(FILES + "; sleep 600", "b", "12", workspace=workspace, uid=uid,
                            limits=LIMIT)
    assert_over(receipt)
    assert receipt["signal"] == signal.SIGKILL


@pytest.mark.guest
def test_a_live_process_is_counted_though_it_asks_not_to_be_traced(supervisor, workspace):
    output(supervisor.run(["python3", "-c", STAYING, "6", "0"], workspace=workspace, limits=LIMIT))
    assert_over(supervisor.run(["python3", "-c", STAYING, "12", "600"], workspace=workspace,
                               limits=LIMIT))


def test_orphans_are_counted(supervisor, workspace):
    script = "for n in $(seq $1); do (head -c 1M /dev/zero >f$n &) | cat; done; sleep $2"
    output(supervisor.sh(script, "6", "0", workspace=workspace, limits=LIMIT))
    assert_over(supervisor.sh(script, "12", "600", workspace=workspace, limits=LIMIT))


def test_a_call_that_ends_at_once_is_judged_too(supervisor, workspace):
    script = "head -c 600K /dev/zero | tee a >b"
    output(supervisor.sh(script, workspace=workspace, limits={"diskBytes": 2 * MIB}))
    receipt = supervisor.sh(script, workspace=workspace, limits={"diskBytes": MIB})
    assert receipt["outcome"] == "disk"


@pytest.mark.guest
@pytest.mark.parametrize("start", ["exec", "", "trap '' XFSZ;"], ids=["main", "child", "EFBIG"])
def test_one_file_stops_at_the_limit(supervisor, workspace, start):
    script = f"{start} dd if=/dev/zero of=$1 bs=20M count=1; exit"
    output(supervisor.sh(script, "control", workspace=workspace))
    assert_over(supervisor.sh(script, "file", workspace=workspace, limits=LIMIT))
    assert (workspace / "file").stat().st_size <= 8 * MIB


def test_the_signal_alone_shows_the_limit(supervisor, workspace):
    argv = ["truncate", "-s", "20M"]
    output(supervisor.run([*argv, "control"], workspace=workspace))
    receipt = supervisor.run([*argv, "file"], workspace=workspace, limits=LIMIT)
    assert_over(receipt)
    assert receipt["signal"] == signal.SIGXFSZ


@pytest.mark.guest
def test_fallocate_takes_no_room(supervisor, session, workspace):
    script = "touch $1; fallocate --keep-size -l 20M $1"
    output(supervisor.sh(script, "control", workspace=workspace))
    for receipt in (supervisor.sh(script, "file", workspace=workspace, limits=LIMIT),
                    session.sh(script, "file")):
        assert (receipt["outcome"], receipt["exitCode"]) == ("exited", 1)
    assert (workspace / "file").stat().st_blocks * 512 < 64 * KIB


def test_files_in_tmp_are_not_counted(supervisor, workspace):
    output(supervisor.sh(FILES, "/tmp/f", "12", workspace=workspace, limits=LIMIT))


@pytest.mark.guest
def test_a_sessions_commands_share_its_limit_and_can_clean_up(session, workspace):
    other = session.background("sleep 600")
    session.out(FILES, "a", "5")
    receipt = session.sh(FILES + "; sleep 600", "b", "5")
    assert_over(receipt)
    assert "its session's limit" in receipt["message"]
    assert session.has_process(other)
    assert session.out("cat a1 | wc -c; rm a? b?") == str(MIB)
    assert list(workspace.iterdir()) == []
    assert_over(session.sh(FILES, "c", "1"))
    assert session.close()["outcome"] == "closed"


def test_a_session_ends_the_background_writer_and_not_an_earlier_one(session):
    earlier = session.out(f"{FILES}; sleep 600 & echo $!", "a", "3")
    session.out("mkfifo /tmp/go")
    writer = session.out(f"(read _ </tmp/go; {FILES}; sleep 600) & echo $!", "b", "12")
    assert session.has_process(writer)
    session.out("echo >/tmp/go")
    wait_until(lambda: not session.has_process(writer), "the writer to be ended")
    assert session.has_process(earlier)


def test_one_file_stops_at_a_sessions_limit(session, workspace):
    assert_over(session.sh("cat /dev/zero >file; exit"))
    assert (workspace / "file").stat().st_size <= 8 * MIB
    session.out("rm file")

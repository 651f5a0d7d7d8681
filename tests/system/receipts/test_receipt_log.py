"""The receipt log: what is kept, through crashes, a full disk and rotation, and how it is read."""

import contextlib
import errno
import fcntl
import json
import os
import select
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest

import harness
import tenants_support
import varlink_types
from harness import KIB, USER, output
from tenants_support import (TRUE, json_lines, logged, printed, read_log, refused, run_many,
                             tooljail)

submit = tenants_support.submit

VERSION_1 = harness.SOURCE / "tests/system/receipts/log-version-1"
LARGE = {f"{number:\x01<64}": "\x01" * 256 for number in range(32)}  # the most that labels can be


@pytest.fixture
def state(scratch):
    return scratch / "state"


@pytest.fixture
def restart(start_supervisor, state):
    """Starts a supervisor on the state folder that the test's earlier ones used."""
    return lambda config=None, **options: start_supervisor(config, state_dir=state, **options)


def segments(state):
    return sorted(state.glob("receipts/*.jsonl"))


def log_size(state):
    size = 0
    for path in segments(state):
        with contextlib.suppress(FileNotFoundError):
            size += path.stat().st_size
    return size


def outcomes(supervisor):
    return [(receipt["id"], receipt["outcome"]) for receipt in read_log(supervisor)[0]]


def test_log_is_private_json_without_output_arguments_or_environment(restart, state):
    supervisor = restart()
    receipt = supervisor.sh('echo $A; cat >&2; : secret-argument', env={"A": "secret-value"},
                            stdin={"text": "secret-input"}, labels={"k": "line\nbreak"})
    assert (output(receipt), receipt["stderr"]["text"]) == ("secret-value\n", "secret-input")
    [path] = segments(state)
    assert path.stat().st_mode & 0o777 == 0o600 and "secret" not in path.read_text()
    begin, end = json_lines(path.read_text())
    assert [(record["v"], record["type"]) for record in [begin, end]] == [(1, "begin"), (1, "end")]
    assert end["receipt"]["usage"] == receipt["usage"]
    assert end["receipt"]["labels"] == {"k": "line\nbreak"}

    before = path.read_bytes()
    supervisor.stop()
    restart().run(TRUE)
    assert path.read_bytes().startswith(before) and path.stat().st_size > len(before)


def test_largest_labels_are_logged(supervisor):
    receipt = supervisor.run(TRUE, labels=LARGE, id='"' * 128)
    assert supervisor.call("GetReceipt", id=receipt["id"])["receipt"]["labels"] == LARGE


def test_cursor_pages_through_and_survives_a_restart(restart):
    supervisor = restart()
    ids = [receipt["id"] for receipt in run_many(supervisor, 5)]
    page = supervisor.call("ReadReceipts", limit=2)
    varlink_types.check(page, varlink_types.METHODS["ReadReceipts"][1])
    assert [receipt["id"] for receipt in page["receipts"]] == ids[:2] and not page["atEnd"]
    assert logged(supervisor, cursor=page["cursor"], limit=1) == ids[2:]
    _, cursor = read_log(supervisor)
    assert read_log(supervisor, cursor=cursor) == ([], cursor)
    supervisor.stop()
    supervisor = restart()
    supervisor.run(TRUE, id="later")
    assert logged(supervisor, cursor=cursor) == ["later"]


def test_cursor_of_another_log_has_expired(restart, supervisor):
    _, cursor = read_log(restart())
    with refused("CursorExpired"):
        supervisor.call("ReadReceipts", cursor=cursor)


@pytest.mark.parametrize("method, parameters, saying", [
    ("ReadReceipts", {"cursor": "../x"}, "cursor"), ("ReadReceipts", {"since": "today"}, "since"),
    ("ReadReceipts", {"limit": 0}, "limit"), ("ReadReceipts", {"tenant": "x" * 65}, "tenant"),
    ("ReadReceipts", {"callerUid": 0}, "callerUid"), ("GetReceipt", {}, "id"),
    ("GetReceipt", {"id": "x" * 129}, "id"),
    ("GetReceipt", {"id": "x", "callerUid": 1 << 32}, "callerUid")])
def test_bad_parameters_are_named(supervisor, method, parameters, saying):
    with refused("InvalidRequest", saying):
        supervisor.call(method, **parameters)


def test_readers_that_hang_up_do_no_harm(restart):
    supervisor = restart()
    run_many(supervisor, 20)
    for _ in range(100):
        with supervisor.connect() as connection:
            connection.send("ReadReceipts")
    assert len(logged(supervisor)) == 20


@contextlib.contextmanager
def stalled(path):
    """Whoever opens `path` meanwhile waits, as on a disk that hangs."""
    aside, fifo = path.with_name("aside"), path.with_name("fifo")
    os.link(path, aside)
    os.mkfifo(fifo)
    harness.give(fifo, path.stat().st_uid)
    os.link(fifo, path.with_name("swap"))
    path.with_name("swap").rename(path)
    try:
        yield
    finally:
        aside.rename(path)
        os.close(os.open(fifo, os.O_RDWR))
        fifo.unlink()


@contextlib.contextmanager
def leased(path):
    """Like `stalled`, for a complete segment, which stays what it is."""
    with path.open() as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # which is ignored
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield


def waiting_threads(supervisor):
    threads = os.listdir(f"/proc/{supervisor.server()}/task")[2:]  # after the loop's and the log's
    return {thread for thread in threads if harness.status(thread).get("State", "R")[0] == "S"}


def test_sync_comes_by_itself_and_stalls_no_call(restart, state):
    supervisor = restart()
    with stalled(segments(state)[0]):
        supervisor.run(TRUE)
        stuck = harness.wait_until(lambda: waiting_threads(supervisor))
        run_many(supervisor, 20)
        assert stuck & waiting_threads(supervisor)
    assert len(logged(supervisor)) == 21


def test_stalled_reader_holds_up_no_call_and_no_other_callers_read(restart, state):
    supervisor = restart({"logSize": "64K"})
    run_many(supervisor, 10)
    supervisor.stop()
    supervisor = restart()
    _, cursor = read_log(supervisor)
    with supervisor.connect() as reader:
        with leased(segments(state)[0]):
            reader.send("ReadReceipts")
            harness.wait_until(lambda: waiting_threads(supervisor))
            supervisor.run(TRUE, uid=USER, id="meanwhile")
            assert logged(supervisor, uid=USER, cursor=cursor) == ["meanwhile"]
            assert not select.select([reader.socket], [], [], 0)[0]
        assert len(reader.reply()["receipts"]) == 10


def test_kill_9_loses_no_answered_receipt(restart):
    supervisor, answered = restart(), []

    def call_until_the_end():
        with contextlib.suppress(OSError), supervisor.connect() as connection:
            while True:
                answered.append(connection.run(TRUE)["id"])

    threads = [threading.Thread(target=call_until_the_end) for _ in range(4)]
    for thread in threads:
        thread.start()
    try:
        harness.wait_until(lambda: len(answered) >= 60)
    finally:
        supervisor.kill()
    for thread in threads:
        thread.join()
    kept = outcomes(restart())
    assert {(name, "exited") for name in answered} <= set(kept)
    assert len(dict(kept)) == len(kept) <= len(answered) + len(threads)


def test_call_running_at_a_crash_is_interrupted_once(restart, submit, scratch):
    supervisor = restart()
    supervisor.run(TRUE, id="ended")
    with refused("InvalidRequest"):
        supervisor.run(TRUE, id="refused", workspace=scratch / "missing")
    submit(supervisor, "running", id="first", tenant="a", labels={"k": "v"}, uid=USER)
    supervisor.kill()
    supervisor = restart()
    submit(supervisor, "running", id="second")
    supervisor.kill()
    restart().kill()

    supervisor = restart()
    assert outcomes(supervisor) == [("ended", "exited"), ("first", "interrupted"),
                                    ("second", "interrupted")]
    receipt = supervisor.call("GetReceipt", id="first", uid=USER)["receipt"]
    varlink_types.check(receipt, "Receipt")
    assert (receipt["tenant"], receipt["labels"]) == ("a", {"k": "v"})
    assert receipt["exitCode"] is None and receipt["usage"]["cpuUsec"] is None
    for name in ["ended", "second"]:
        with refused("DuplicateId"):
            supervisor.run(TRUE, id=name)
    output(supervisor.run(TRUE, id="refused"))


@pytest.mark.parametrize("lost, padding", [(1, 0), (200, 0), (200, 4096)])
def test_torn_last_record_is_survived(restart, state, lost, padding):
    supervisor = restart()
    for name in ["whole", "torn"]:
        supervisor.run(TRUE, id=name)
    supervisor.kill()
    [path] = segments(state)
    path.write_bytes(path.read_bytes()[:-lost] + bytes(padding))
    supervisor = restart()
    supervisor.run(TRUE, id="after")
    supervisor.stop()
    assert outcomes(restart()) == [("whole", "exited"), ("torn", "interrupted"),
                                   ("after", "exited")]


def test_second_supervisor_cannot_share_the_log(restart):
    first = restart()
    with pytest.raises(AssertionError, match="another supervisor is using"):
        restart()
    output(first.run(TRUE))


@pytest.fixture
def small_disk(state):
    """A tmpfs at `state`, in a mount namespace that outlives supervisors."""
    state.mkdir()
    prefix = harness.with_mounts(f"mount -t tmpfs -o size=3m,mode=700 tmpfs {state}")
    with subprocess.Popen([*prefix, "sh", "-c", "echo; read _"], stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"\n"
        yield ["nsenter", "--mount", "--target", str(holder.pid)], Path(
            f"/proc/{holder.pid}/root{state}/filler")


def fill(filler):
    with pytest.raises(OSError) as caught, open(filler, "wb", buffering=0) as file:
        for _ in range(1024):
            file.write(bytes(4 * KIB))
    assert caught.value.errno == errno.ENOSPC


def run_until_refused(supervisor, workspace):
    """Uses up the room that was reserved ahead. Returns how many calls ran."""
    ran = 0
    with refused("Unavailable", "full", retry=True):
        while ran < 100:
            output(supervisor.sh("echo >> ran", workspace=workspace, labels=LARGE))
            ran += 1
    assert (workspace / "ran").read_text() == ran * "\n"
    return ran


def test_full_disk_refuses_new_calls_and_keeps_running_ones(restart, small_disk, submit, workspace):
    wrapper, filler = small_disk
    supervisor = restart(wrapper=wrapper)
    running = [submit(supervisor, "running", tenant="a", labels=LARGE) for _ in range(3)]
    fill(filler)
    ran = run_until_refused(supervisor, workspace)
    supervisor.call("Cancel", tenant="a")
    assert [call.reply()["outcome"] for call in running] == 3 * ["canceled"]
    assert logged(supervisor, "outcome") == ran * ["exited"] + 3 * ["canceled"]
    filler.unlink()
    for _ in range(5):
        output(supervisor.run(TRUE, labels=LARGE))


def test_crash_on_a_full_disk_is_recovered(restart, small_disk, submit, workspace):
    wrapper, filler = small_disk
    supervisor = restart(wrapper=wrapper)
    submit(supervisor, "running")
    fill(filler)
    ran = run_until_refused(supervisor, workspace)
    supervisor.kill()
    assert logged(restart(wrapper=wrapper), "outcome") == ran * ["exited"] + ["interrupted"]


def test_rotation_keeps_the_bound_and_tells_a_reader_that_fell_behind(restart, state):
    supervisor = restart({"logSize": "64K"})
    ids = [supervisor.run(TRUE)["id"]]
    _, behind = seen, cursor = read_log(supervisor)
    for _ in range(12):
        ids += [receipt["id"] for receipt in run_many(supervisor, 10)]
        more, cursor = read_log(supervisor, cursor=cursor)
        seen += more
        harness.wait_until(lambda: log_size(state) <= 64 * KIB)
    assert [receipt["id"] for receipt in seen] == ids

    kept = logged(supervisor)
    assert 10 < len(kept) < len(ids) and kept == ids[-len(kept):]
    varlink_types.check(supervisor.call("ReadReceipts"), varlink_types.METHODS["ReadReceipts"][1])
    with refused("CursorExpired", "rotated"):
        supervisor.call("ReadReceipts", cursor=behind)
    done = tooljail(supervisor, "receipts", "--cursor", behind)
    assert (done.returncode, done.stdout) == (125, "") and "rotated" in done.stderr
    with refused("NoSuchCall"):
        supervisor.call("GetReceipt", id=ids[0])
    assert supervisor.call("GetReceipt", id=kept[0])["receipt"]["id"] == kept[0]


def test_open_call_and_chosen_id_outlast_rotation_and_a_crash(restart, submit):
    supervisor = restart({"logSize": "64K"})
    supervisor.run(TRUE, id="early")
    submit(supervisor, "running", id="long")
    run_many(supervisor, 100)
    supervisor.kill()
    supervisor = restart({"logSize": "64K"})
    assert [pair for pair in outcomes(supervisor) if pair[0] in ("early", "long")] == [
        ("long", "interrupted")]
    with refused("DuplicateId"):
        supervisor.run(TRUE, id="early")


def test_log_of_version_1_opens(restart, state):
    """The stored files must never be changed: every later release has to read them."""
    shutil.copytree(VERSION_1, state / "receipts")
    (state / "receipts").chmod(0o700)
    supervisor = restart()
    receipts, _ = read_log(supervisor)
    varlink_types.check(receipts, "[]Receipt")
    assert [(r["id"], r["callerUid"], r["outcome"], r["exitCode"]) for r in receipts] == [
        ('quoted"\\', 0, "exited", 3), ("timed-out", USER, "timeout", None),
        ("torn", 0, "interrupted", None), ("open", USER, "interrupted", None)]
    assert logged(supervisor, uid=USER, tenant="acme") == ["timed-out", "open"]
    output(supervisor.run(TRUE))


def test_receipts_command_prints_and_selects(restart):
    supervisor = restart()
    supervisor.run(["no\x1b[2J\u202e"], id="one", tenant="a")
    second = supervisor.run(TRUE, id="two", tenant="ab", labels={"k": "a"}, uid=USER)
    supervisor.run(TRUE, id="three", tenant="a")

    def ids(*args, **options):
        return [r["id"] for r in json_lines(printed(supervisor, "receipts", "--json", *args,
                                                    **options))]

    text = printed(supervisor, "receipts", "--json")
    assert text.isascii() and json_lines(text) == read_log(supervisor)[0]
    assert ids("--tenant", "a") == ["one", "three"]
    assert ids(uid=USER) == ["two"]
    assert ids("--since", second["startedAt"]) == ["two", "three"]
    assert ids("--since", "1h") == ids("--since", "2001-01-01") == ["one", "two", "three"]
    assert ids("--since", "1us") == ids("--since", "2999-01-01T00:00:00+01:00") == []
    table = printed(supervisor, "receipts")
    assert table.isascii() and "\x1b" not in table
    assert [row.split()[1:5] for row in table.splitlines()] == [
        ["UID", "TENANT", "OUTCOME", "EXIT"], ["0", "a", "exec_failed", "127"],
        [str(USER), "ab", "exited", "0"], ["0", "a", "exited", "0"]]


def test_cursor_file_gives_each_receipt_once_and_only_when_it_was_written(restart, scratch):
    supervisor, path = restart(), scratch / "cursor"
    args = ["receipts", "--json", "--cursor-file", path]
    for name in ["one", "two"]:
        supervisor.run(TRUE, id=name)
        with open("/dev/full", "w") as full:
            assert harness.cli(*args, "--socket", supervisor.socket, stdout=full).returncode == 125
        assert [receipt["id"] for receipt in json_lines(printed(supervisor, *args))] == [name]
    assert printed(supervisor, *args) == ""
    assert path.read_text() == read_log(supervisor)[1] + "\n"


def test_follow_prints_calls_as_they_end(restart, scratch):
    supervisor, path = restart(), scratch / "followed"
    supervisor.run(TRUE, id="before")
    with open(path, "w") as file, subprocess.Popen(
            [harness.TOOLJAIL, "receipts", "--json", "--follow", "--socket", supervisor.socket],
            stdout=file, stderr=subprocess.DEVNULL) as follower:
        try:
            harness.wait_until(lambda: path.read_text().count("\n") == 1)
            supervisor.run(TRUE, id="after")
            harness.wait_until(lambda: path.read_text().count("\n") == 2)
        finally:
            supervisor.stop()
        assert follower.wait(harness.TIMEOUT) == 125
    assert [receipt["id"] for receipt in json_lines(path.read_text())] == ["before", "after"]


def test_usage_adds_up_by_caller_and_tenant(restart, submit):
    supervisor = restart()
    submit(supervisor, "running", tenant="crashed")
    supervisor.kill()
    supervisor = restart()
    supervisor.run(TRUE, tenant="a", uid=USER)
    receipts = run_many(supervisor, 3, tenant="a") + [supervisor.run(["nothing"], tenant="a")]

    report = json.loads(printed(supervisor, "usage", "--json"))
    assert (report["complete"], report["keptSince"]) == (True, None)
    a, crashed, theirs = report["tenants"]
    assert (a["calls"], a["outcomes"]) == (4, {"exited": 3, "exec_failed": 1})
    for key in ["cpuUsec", "wallUsec", "queueUsec"]:
        assert a[key] == sum(receipt["usage"][key] or 0 for receipt in receipts)
    assert (crashed["outcomes"], crashed["cpuUsec"]) == ({"interrupted": 1}, None)
    assert json.loads(printed(supervisor, "usage", "--json", uid=USER))["tenants"] == [theirs]
    assert json.loads(printed(supervisor, "usage", "--json", "--since", "1us"))["tenants"] == []
    table = printed(supervisor, "usage", "--tenant", "a").splitlines()
    assert [row.split()[:3] for row in table] == [
        ["TENANT", "UID", "CALLS"], ["a", "0", "4"], ["a", str(USER), "1"]]


def test_usage_says_when_the_log_does_not_reach_back(restart):
    supervisor = restart({"logSize": "64K"})
    receipts = run_many(supervisor, 80)
    done = tooljail(supervisor, "usage", "--json", "--since", "1h")
    report = json.loads(done.stdout)
    assert not report["complete"] and f"only to {report['keptSince']}" in done.stderr
    assert report["tenants"][0]["calls"] == len(logged(supervisor)) < 80
    recent = json.loads(printed(supervisor, "usage", "--json", "--since",
                                receipts[-5]["startedAt"]))
    assert recent["complete"] and recent["tenants"][0]["calls"] == 5

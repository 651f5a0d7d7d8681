"""One jail, many commands."""

import base64
import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import harness
import meddling
import varlink_types
from harness import MIB, SECOND, output, wait_until
from sessions_support import Session, attached, init_of, pids, receipt_of
from tenants_support import SLEEP, refused, states

SERVER = "cd /tmp; echo hello >page; exec python3 -m http.server 8000 --bind 127.0.0.1"
FETCH = "curl -s --retry 200 --retry-connrefused --retry-delay 0 --retry-max-time 100 " \
        "http://127.0.0.1:8000/page"


@pytest.fixture
def session(supervisor, workspace):
    with Session(supervisor, workspace=workspace) as opened:
        yield opened


@pytest.mark.guest
def test_files_and_processes_last_from_command_to_command(supervisor, workspace, uid):
    with Session(supervisor, uid, workspace=workspace) as session:
        session.out("echo one >/tmp/a; echo two >~/b; echo three >c")
        pid = session.background("sleep 600")
        assert session.out("cat /tmp/a ~/b c").split() == ["one", "two", "three"]
        assert session.has_process(pid)
        assert session.out(f"readlink /proc/{pid}/exe; kill {pid}").endswith("/sleep")
        wait_until(lambda: not session.has_process(pid), "the process to end")
    assert (workspace / "c").stat().st_uid == (uid or 0)
    assert supervisor.sh("cat /tmp/a", workspace=workspace, uid=uid)["exitCode"] == 1


def test_a_server_is_reached_from_the_next_command_and_not_from_another_session(session):
    session.sh(f"({SERVER}) &")
    wait_until(lambda: session.sh(FETCH.replace("--retry 200", ""))["exitCode"] == 0, "the server")
    with Session(session.supervisor) as other:
        assert other.sh("curl -s http://127.0.0.1:8000/page")["exitCode"] == 7
    assert session.out(FETCH) == "hello"


def test_replies_have_the_declared_types(session):
    receipt = session.sh("echo out; echo err >&2; exit 3", labels={"step": "1"})
    varlink_types.check(receipt, "Receipt")
    assert (receipt["session"], receipt["exitCode"], receipt["labels"]) == (
        session.id, 3, {"step": "1"})
    assert (receipt["stdout"]["text"], receipt["stderr"]["text"]) == ("out\n", "err\n")
    varlink_types.check(session.listed(), "Session")
    closed = session.close()
    varlink_types.check(closed, "Receipt")
    assert (closed["id"], closed["session"], closed["outcome"], closed["exitCode"]) == (
        session.id, session.id, "closed", None)
    assert session.supervisor.run(["true"])["session"] is None


def test_commands_run_at_once_with_streams_of_their_own(session):
    def meet(number):
        script = f"touch /tmp/{number}; until [ $(ls /tmp | wc -l) = 8 ]; do sleep 0.01; done; cat"
        return session.out(script, stdin={"text": f"input {number}"})

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(meet, range(8))) == [f"input {number}" for number in range(8)]


def test_a_burst_of_large_commands_waits_for_pid_1(start_supervisor):
    supervisor = start_supervisor({"pool": 0})
    session = Session(supervisor, env={"LARGE": "x" * 12_000})
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(supervisor.connect()) for _ in range(60)]
        with meddling.stopped(init_of(supervisor)):
            for connection in connections:
                connection.send("Run", {"argv": ["true"], "session": session.id})
            wait_until(lambda: len(states(supervisor)) == 60, "all to be accepted")
        assert [connection.reply()["exitCode"] for connection in connections] == [0] * 60


def test_the_sessions_env_cwd_and_umask_are_defaults(supervisor, workspace):
    (workspace / "a/b").mkdir(parents=True)
    show = "echo $A $B $PWD $(umask)"
    with Session(supervisor, workspace=workspace, cwd="a", env={"A": "1", "B": "2"},
                 umask=0o077) as session:
        assert session.out(show) == f"1 2 {workspace}/a 0077"
        assert session.out(show, env={"B": "3"}, cwd="b", umask=2) == f"1 3 {workspace}/a/b 0002"
        assert session.out(show, cwd="/usr/bin") == "1 2 /usr/bin 0077"
        with refused("InvalidRequest", "cannot enter"):
            session.run(["true"], cwd="missing")


@pytest.mark.parametrize("field", [
    {"workspace": "/var/tmp"}, {"read": ["/etc"]}, {"write": ["/var/tmp"]}, {"hide": ["x"]},
    {"allowHosts": ["example.org"]}, {"policy": "strict"}, {"tenant": "other"}, {"home": "/x"},
    {"workspaceAt": "/x"}], ids=lambda field: next(iter(field)))
def test_a_grant_beside_a_session_is_refused(session, field):
    with refused("InvalidRequest", f'"{next(iter(field))}" describes a jail'):
        session.run(["true"], **field)


def test_fields_that_do_not_belong_are_refused(supervisor):
    with refused("InvalidRequest", '"detach" is only for sessions'):
        supervisor.run(["true"], detach=True)
    with refused("InvalidRequest", '"argv" is for a command'):
        supervisor.call("OpenSession", argv=["true"])
    with refused("InvalidRequest", "idleTimeoutUsec"):
        supervisor.call("OpenSession", idleTimeoutUsec=0)
    with refused("InvalidRequest", "cannot open"):
        supervisor.call("OpenSession", workspace="/no/such/folder", id="never-opened")
    with refused("NoSuchCall"):
        supervisor.call("GetReceipt", id="never-opened")


def test_a_missing_program_is_a_receipt_and_the_session_goes_on(session):
    receipt = session.run(["no-such-program"])
    assert (receipt["outcome"], receipt["exitCode"]) == ("exec_failed", 127)
    assert session.out("echo on") == "on"


@pytest.mark.guest
def test_later_output_neither_blocks_nor_kills_a_background_process(session):
    receipt = session.sh("(until [ -e /tmp/go ]; do sleep 0.01; done; head -c 5M /dev/zero && "
                         "head -c 1M /dev/zero >&2 && touch /tmp/done) & echo first")
    assert output(receipt) == "first\n"
    session.run(["touch", "/tmp/go"])
    session.await_file("/tmp/done")


def test_a_command_ends_though_its_background_process_floods(session):
    assert session.sh("yes & sleep 0.05")["exitCode"] == 0
    assert session.out("pkill -x yes && echo found") == "found"


@pytest.mark.guest
@pytest.mark.parametrize("way", ["timeout", "cancel", "hang-up"])
def test_stopping_a_command_ends_its_whole_tree_and_nothing_else(session, way):
    other = session.background("sleep 600")
    script = "setsid sh -c 'trap \"\" TERM; echo $$ >/tmp/pid; echo up; exec sleep 600' & wait"
    limits = {"timeoutUsec": int(SECOND * harness.SLOW)} if way == "timeout" else {}
    with session.start(["sh", "-c", script], limits=limits) as stream:
        stream.expect(b"up")
        if way == "cancel":
            session.supervisor.call("Cancel", id=stream.id)
        if way != "hang-up":
            stream.finish()
    receipt = receipt_of(session.supervisor, stream.id)
    assert receipt["outcome"] == ("timeout" if way == "timeout" else "canceled")
    assert not session.has_process("$(cat /tmp/pid)")
    assert session.has_process(other)


def test_a_command_that_ignores_sigterm_is_killed_after_its_grace(session):
    with session.start(["sh", "-c", "trap '' TERM; echo up; sleep 600"],
                       limits={"graceUsec": 10_000}) as stream:
        stream.expect(b"up")
        session.supervisor.call("Cancel", id=stream.id)
        assert (stream.finish()["outcome"], stream.receipt["signal"]) == ("canceled", 9)


def test_a_cancel_at_any_moment_gives_one_true_receipt(session):
    with session.supervisor.connect() as runner, session.supervisor.connect() as canceler:
        for number in range(100):
            call = f"{session.id}-{number}"
            runner.send("Run", {"argv": SLEEP, "session": session.id, "id": call})
            while "error" in (canceler.send("Cancel", {"id": call}) or canceler.receive()):
                pass
            assert runner.reply()["outcome"] == "canceled"
    assert session.sh("pgrep -x sleep")["exitCode"] == 1


def test_input_signal_and_resize_reach_one_command(session):
    supervisor = session.supervisor
    with session.start(["cat"], stdin={"stream": True}) as cat, session.start(SLEEP) as sleep:
        supervisor.call("Input", id=cat.id, text="fed")
        cat.expect(b"fed")
        supervisor.call("Signal", id=sleep.id, signal=signal.SIGUSR1)
        assert sleep.finish()["signal"] == signal.SIGUSR1
        assert [call["session"] for call in supervisor.call("List")["calls"]
                if call["id"] == cat.id] == [session.id]
        supervisor.call("Input", id=cat.id, close=True)
        assert cat.finish()["exitCode"] == 0
    with session.start(["sh", "-c", "stty size; read x; stty size; echo $TERM"],
                       terminal={"rows": 10, "columns": 20}, stdin={"stream": True}) as shell:
        shell.expect(b"10 20")
        supervisor.call("Resize", id=shell.id, rows=30, columns=40)
        supervisor.call("Input", id=shell.id, text="\n")
        shell.expect(b"30 40\r\nxterm-256color")


@pytest.mark.guest
def test_a_background_process_outlasts_its_commands_terminal(session):
    terminal = {"rows": 24, "columns": 80}
    session.out("(until [ -e /tmp/go ]; do sleep 0.01; done; head -c 1M /dev/zero && >/tmp/done) & "
                "sleep 0.1", terminal=terminal)
    session.run(["touch", "/tmp/go"])
    session.await_file("/tmp/done")
    with session.start(["sh", "-c", "echo up; exec sleep 600"], terminal=terminal,
                       stdin={"stream": True}) as stream:
        stream.expect(b"up")
        session.supervisor.call("Input", id=stream.id, text="\x03")
        assert stream.finish()["signal"] == signal.SIGINT
    script = "bash -ic '(kill -STOP $BASHPID; echo resumed) & wait $!; fg'"
    said = session.out(script, terminal=terminal)
    assert "no job control" not in said and said.splitlines()[-1] == "resumed"


def test_a_command_whose_terminals_leader_is_stopped_never_runs_unwatched(start_supervisor):
    supervisor = start_supervisor({"pool": 0})
    with Session(supervisor) as session:
        def resident_and_spare():
            found = pids(supervisor)
            return len(found) == 2 and found

        session.run(["true"])
        with meddling.stopping_at("pidfd_open", wait_until(resident_and_spare)):
            session.run(["touch", "/tmp/plain"])
            receipt = session.run(["touch", "/tmp/terminal"], terminal={"rows": 24, "columns": 80},
                                  limits={"timeoutUsec": SECOND, "graceUsec": 1000})
        assert receipt["outcome"] == "timeout"
        assert session.out("ls /tmp") == "plain"


def test_large_input_and_a_callers_pipe(supervisor, uid, workspace):
    with Session(supervisor, uid, workspace=workspace) as session:
        data = base64.b64encode(bytes(3 * MIB)).decode()
        assert session.out("wc -c", stdin={"base64": data}) == str(3 * MIB)
        reader, writer = harness.pipe(uid)
        with reader, writer, supervisor.connect(uid) as connection:
            connection.run(["sh", "-c", "echo piped >/dev/stdout"], [writer], session=session.id,
                           pipes={"stdout": 0})
            assert reader.read(6) == b"piped\n"


def test_a_detached_commands_output_is_kept_in_order(session):
    call = session.detach("echo one; until [ -e /tmp/go ]; do sleep 0.01; done; echo two >&2; "
                          "exit 4")
    assert states(session.supervisor)[call] == "running"
    with attached(session.supervisor, call) as early:
        early.expect(b"one")
    with attached(session.supervisor, call, follow=False) as peek:
        assert [peek.connection.reply(), peek.connection.reply()] == [
            {"stdout": {"text": "one\n"}}, {}]
    with attached(session.supervisor, call) as following:
        session.run(["touch", "/tmp/go"])
        assert following.finish()["exitCode"] == 4
    with attached(session.supervisor, call) as late:
        replies = [late.connection.reply() for _ in range(3)]
    assert replies[:2] == [{"stdout": {"text": "one\n"}}, {"stderr": {"text": "two\n"}}]
    assert replies[2] == following.receipt
    assert (replies[2]["stdout"]["bytes"], replies[2]["session"]) == (4, session.id)


def test_kept_output_is_bounded_and_says_what_it_dropped(session):
    call = session.detach("yes é | head -c 3000000", limits={"outputBytes": 100_001})
    receipt_of(session.supervisor, call)
    with attached(session.supervisor, call) as stream:
        dropped = stream.connection.reply()["droppedBytes"]
        stream.finish()
    assert 100_000 <= len(stream.stdout) <= 100_001 and dropped + len(stream.stdout) == 3_000_000
    assert set(stream.stdout.decode()) == {"é", "\n"}


def test_the_output_of_the_last_32_ended_commands_is_kept(session):
    calls = []
    for number in range(33):
        calls.append(session.detach(f"echo {number}"))
        receipt_of(session.supervisor, calls[-1])
    with attached(session.supervisor, calls[1]) as stream:
        stream.expect(b"1\n")
    with refused("NoSuchCall", "no output is kept"), attached(session.supervisor, calls[0]):
        pass


def test_attach_says_why_it_cannot(session):
    with session.start(SLEEP) as stream, refused("InvalidRequest", "not detached"):
        with attached(session.supervisor, stream.id):
            pass
    with refused("InvalidRequest", '"more"'):
        session.supervisor.call("Attach", id=session.detach("true"))
    assert session.run(["no-such-program"], detach=True)["outcome"] == "exec_failed"


def test_a_forbidden_call_is_in_the_receipt_of_the_command_that_made_it(session):
    with session.start(["cat"], stdin={"stream": True}) as bystander:
        denied = session.sh("unshare --user true")
        session.supervisor.call("Input", id=bystander.id, close=True)
        assert bystander.finish()["denials"] == []
    assert [denial["target"] for denial in denied["denials"]] == ["unshare"]
    session.sh("(until [ -e /tmp/go ]; do sleep 0.01; done; unshare --user true; >/tmp/done) &")
    session.run(["touch", "/tmp/go"])
    session.await_file("/tmp/done")
    assert [denial["target"] for denial in session.close()["denials"]] == ["unshare"]


@pytest.mark.guest
def test_a_fatal_call_ends_only_its_command(supervisor, probes):
    with Session(supervisor, policy="strict", read=[probes]) as session:
        other = session.background("sleep 600")
        for _ in range(2):
            receipt = session.run([probes / "attempt", "socket", "2", "1", "0"])
            assert receipt["outcome"] == "syscall"
        assert session.has_process(other)

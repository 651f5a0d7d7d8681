"""How a session ends, and what it outlasts."""

import contextlib
import json
import os
import signal
import time

import pytest

import harness
import meddling
from harness import SECOND, wait_until
from sessions_support import (Session, attached, cgroups, crash_server, pids, receipt_of,
                              reconfigure)
from tenants_support import SLEEP, logged, own_policy, refused, states

SHORT = int(0.3 * SECOND * harness.SLOW)
TICKS = "for i in $(seq 99999); do echo $i; echo $i >/tmp/n; mv /tmp/n /tmp/tick; sleep 0.01; done"


@pytest.mark.guest
def test_a_closed_session_leaves_nothing(start_supervisor, workspace):
    supervisor = start_supervisor({"pool": 0})
    supervisor.run(["true"])
    wait_until(lambda: not supervisor.children(), "the first jail to go")
    before = len(supervisor.descriptors())
    session = Session(supervisor, workspace=workspace)
    session.background("sleep 600")
    detached = session.detach("sleep 600")
    with session.start(SLEEP) as running:
        assert cgroups(supervisor)
        assert session.close()["outcome"] == "closed"
        assert running.finish()["outcome"] == "canceled"
        assert "its session was closed" in running.receipt["message"]
    assert receipt_of(supervisor, detached)["outcome"] == "canceled"
    wait_until(lambda: not supervisor.children() and not cgroups(supervisor), "the jail to go")
    wait_until(lambda: len(supervisor.descriptors()) <= before, "its descriptors to go")
    for method, fields in [("Run", {"argv": ["true"]}), ("CloseSession", {}), ("PauseSession", {}),
                           ("ResumeSession", {})]:
        with refused("NoSuchSession"):
            session.call(method, **fields)
    assert logged(supervisor).count(session.id) == 1


def test_a_session_at_rest_gives_up_the_process_that_was_forked_ahead(start_supervisor):
    supervisor = start_supervisor({"standby": "200ms"})
    session = Session(supervisor)
    for _ in range(2):
        assert session.out("echo on") == "on"
        wait_until(lambda: not list(cgroups(supervisor)[0].glob("job-*")), "the jobs to go")


def test_closing_gives_background_processes_their_grace(supervisor, workspace):
    session = Session(supervisor, workspace=workspace, limits={"graceUsec": 30 * SECOND})
    session.sh("(trap 'echo saved >state; exit' TERM; >/tmp/up; while :; do sleep 0.01; done) &")
    session.await_file("/tmp/up")
    session.close()
    assert (workspace / "state").read_text() == "saved\n"


def test_closing_kills_what_ignores_sigterm_even_when_paused(supervisor):
    session = Session(supervisor, limits={"graceUsec": 10_000})
    session.sh("trap '' TERM; sleep 600 &")
    session.call("PauseSession")
    assert session.close()["outcome"] == "closed"


def test_a_session_is_idle_only_without_commands(supervisor):
    session = Session(supervisor, idleTimeoutUsec=3 * SHORT)
    assert session.sh(f"sleep 600 & sleep {4 * SHORT / SECOND}")["outcome"] == "exited"
    receipt = session.await_end()
    assert (receipt["outcome"], "idle" in receipt["message"]) == ("closed", True)


def test_the_lifetime_ends_a_session_and_its_commands(supervisor):
    session = Session(supervisor, limits={"timeoutUsec": 3 * SHORT})
    command = session.run(SLEEP)
    assert (command["outcome"], session.await_end()["outcome"]) == ("timeout", "timeout")


def test_the_policys_timeout_is_for_each_command_that_is_not_detached(supervisor):
    with Session(supervisor) as session:
        assert session.listed()["limits"]["timeoutUsec"] == 24 * 3600 * SECOND
        assert session.run(["true"])["limits"]["timeoutUsec"] == 3600 * SECOND
        assert receipt_of(supervisor, session.detach("true"))["limits"]["timeoutUsec"] == \
            24 * 3600 * SECOND


def test_a_chosen_id_is_used_once(supervisor):
    with Session(supervisor, id="chosen-session") as session:
        assert session.id == "chosen-session"
        with refused("DuplicateId"):
            Session(supervisor, id=session.id)
        with refused("DuplicateId"):
            session.run(["true"], id=session.id)
    with refused("DuplicateId"):
        Session(supervisor, id=session.id)


@pytest.mark.guest
def test_a_paused_session_stands_still(supervisor, workspace):
    with Session(supervisor, workspace=workspace) as session:
        session.sh("while :; do echo >>ticks; done &")
        wait_until((workspace / "ticks").exists, "the first tick")
        session.call("PauseSession")
        size = (workspace / "ticks").stat().st_size
        assert session.listed()["state"] == "paused"
        with refused("Busy", "paused", retry=True):
            session.run(["true"])
        supervisor.run(["sleep", "0.1"])
        assert (workspace / "ticks").stat().st_size == size
        session.call("ResumeSession")
        wait_until(lambda: (workspace / "ticks").stat().st_size > size, "the next tick")
        assert (session.out("echo on"), session.listed()["state"]) == ("on", "idle")


@pytest.mark.parametrize("key, value, saying", [
    ("tenants", ["b"], "tenant"), ("policies", ["strict"], "policies"), ("hosts", [], "hosts"),
    ("write", ["/srv"], "folders")])
def test_a_session_outlasts_a_reload_and_new_work_is_held_to_the_new_ceiling(
        start_supervisor, workspace, key, value, saying):
    ceiling = {"user": harness.USER, "hosts": ["a.test"], "write": [workspace]}
    supervisor = start_supervisor({"callers": [ceiling]})
    with Session(supervisor, harness.USER, workspace=workspace, allowHosts=["a.test"]) as session:
        pid = session.background("sleep 600")
        reconfigure(supervisor, {"callers": [{**ceiling, key: value}]})
        with refused("NotPermitted", saying):
            session.run(["true"])
        reconfigure(supervisor, {"callers": [{"user": harness.USER, "hosts": ["*"]}]})
        assert session.has_process(pid)


def test_a_callers_own_policy_is_held_to_a_list_that_comes_later(start_supervisor):
    def listing(policies):
        return {"callers": [{"user": harness.USER, "ownPolicies": True, **policies}]}

    def own(**keys):
        return Session(supervisor, harness.USER, policyFiles=own_policy(extends="readonly", **keys))

    supervisor = start_supervisor(listing({}))
    loose = own(workspace="write")
    reconfigure(supervisor, listing({"policies": ["readonly"]}))
    within = own()
    for _ in range(2):
        assert within.out("echo on") == "on"
        with refused("NotPermitted", "policies"):
            loose.run(["true"])
        crash_server(supervisor)


def test_a_session_whose_owner_has_no_ceiling_ends_with_the_server(start_supervisor):
    supervisor = start_supervisor()
    lost, kept = Session(supervisor, harness.USER), Session(supervisor)
    reconfigure(supervisor, {"callers": []})
    crash_server(supervisor)
    wait_until(lambda: lost.id in logged(supervisor), "its receipt")
    assert kept.out("echo on") == "on"


@pytest.mark.parametrize("way", ["crash", "renewal"])
def test_the_next_server_finishes_a_close_with_its_grace(start_supervisor, workspace, way):
    supervisor = start_supervisor({"drainTimeout": "0s"})
    session = Session(supervisor, workspace=workspace, limits={"graceUsec": 60 * SECOND})
    session.sh("(trap '>asked; until [ -e go ]; do sleep 0.01; done; >saved; exit' TERM; "
               ">/tmp/up; while :; do sleep 0.01; done) &")
    session.await_file("/tmp/up")
    with supervisor.connect() as closer:
        closer.send("CloseSession", {"session": session.id})
        wait_until((workspace / "asked").exists, "SIGTERM")
    old = supervisor.server()
    if way == "crash":
        crash_server(supervisor)
    else:
        supervisor.process.send_signal(signal.SIGUSR2)
        wait_until(lambda: supervisor.server() not in (None, old), "the next server")
    assert session.listed()["state"] == "closing"
    (workspace / "go").touch()
    assert session.await_end()["outcome"] == "closed" and (workspace / "saved").exists()


def test_a_kill_that_lacked_a_descriptor_is_repeated(start_supervisor):
    supervisor = start_supervisor()
    session, server = Session(supervisor), supervisor.server()
    with session.start(["sh", "-c", "trap 'echo asked' TERM; echo up; while :; do sleep 1; done"],
                       limits={"graceUsec": 1000}) as stream, supervisor.connect() as canceler:
        stream.expect(b"up")
        canceler.call("List")
        harness.limit_descriptors(server, 0)
        canceler.call("Cancel", id=stream.id)
        stream.expect(b"asked")
        time.sleep(0.05)  # the grace ends meanwhile
        harness.limit_descriptors(server, 1024)
        assert stream.finish()["signal"] == signal.SIGKILL


@pytest.mark.guest
def test_sessions_and_their_commands_outlast_the_server(start_supervisor, workspace):
    supervisor = start_supervisor()
    session = Session(supervisor, workspace=workspace, env={"KEPT": "yes"}, labels={"a": "b"})
    pid = session.background("sleep 600")
    ended = session.detach("echo before")
    receipt_of(supervisor, ended)
    ticking = session.detach(TICKS, labels={"dev": "server"})
    session.await_file("/tmp/tick")
    cat = session.detach("cat", stdin={"stream": True})
    with session.start(["sh", "-c", "until [ -e go ]; do sleep 0.01; done; echo late"]) as cut, \
            supervisor.start(SLEEP) as plain:
        for _ in range(2):
            crash_server(supervisor)

    assert receipt_of(supervisor, plain.id)["outcome"] == "interrupted"
    assert session.out(f"kill -0 {pid}; touch go; echo $KEPT") == "yes"
    assert session.listed()["labels"] == {"a": "b"}
    with attached(supervisor, ended) as stream:
        assert (stream.finish()["exitCode"], stream.stdout) == (0, b"before\n")
    with attached(supervisor, cut.id) as stream:
        assert (stream.finish()["exitCode"], stream.stdout) == (0, b"late\n")
        assert "earlier output" in " ".join(stream.receipt["warnings"])
    supervisor.call("Input", id=cat, text="still open", close=True)
    with attached(supervisor, cat) as stream:
        assert (stream.finish()["exitCode"], stream.stdout) == (0, b"still open")
    with attached(supervisor, ticking) as stream:
        stream.expect(b"\n%d\n" % (int(session.out("cat /tmp/tick")) + 2))
        supervisor.call("Cancel", id=ticking)
        assert (stream.finish()["outcome"], stream.receipt["labels"]) == (
            "canceled", {"dev": "server"})
    assert stream.stdout.startswith(b"1\n")
    session.close()
    ids = logged(supervisor)
    assert len(ids) == len(set(ids)) and {session.id, ticking, cat, cut.id} <= set(ids)
    wait_until(lambda: not cgroups(supervisor), "the cgroups to go")


def test_what_happens_while_the_server_is_away_is_told_to_the_next(start_supervisor, workspace):
    supervisor = start_supervisor()
    session, doomed, paused = (Session(supervisor, workspace=workspace) for _ in range(3))
    paused.call("PauseSession")
    exits = session.detach("until [ -e go ]; do sleep 0.01; done; echo bye; >gone; exit 7")
    overdue = session.detach("sleep 600", limits={"timeoutUsec": 4 * SHORT})
    lost = doomed.detach("sleep 601")
    init, = wait_until(lambda: pids(supervisor, "sleep", "601"))
    while harness.status(init)["PPid"] != str(supervisor.pid):
        init = int(harness.status(init)["PPid"])
    with meddling.stopped(supervisor.server()):
        (workspace / "go").touch()
        wait_until((workspace / "gone").exists, "the command to exit")
        os.kill(init, signal.SIGKILL)
        wait_until(lambda: not harness.status(init), "the monitor to reap it")
        crash_server(supervisor)

    with attached(supervisor, exits) as stream:
        assert (stream.finish()["exitCode"], stream.stdout) == (7, b"bye\n")
    assert receipt_of(supervisor, overdue)["outcome"] == "timeout"
    assert receipt_of(supervisor, lost)["outcome"] == "interrupted"
    assert doomed.await_end()["outcome"] == "interrupted"
    assert paused.listed()["state"] == "paused"


def test_a_command_does_not_take_a_part_of_its_input_for_the_whole(start_supervisor, workspace):
    supervisor = start_supervisor()
    session = Session(supervisor, workspace=workspace)
    call = session.detach("until [ -e go ]; do sleep 0.01; done; wc -c >count",
                          stdin={"text": "x" * harness.MIB})
    crash_server(supervisor)
    assert receipt_of(supervisor, call)["outcome"] == "interrupted"
    assert not (workspace / "count").exists()


def test_the_next_server_removes_the_cgroup_of_a_job_that_never_was(start_supervisor):
    supervisor = start_supervisor()
    session = Session(supervisor)
    session.sh("sleep 600 >/dev/null 2>&1 &")
    left = cgroups(supervisor)[0] / "job-999"
    left.mkdir()
    crash_server(supervisor)
    wait_until(lambda: not left.exists(), "the empty cgroup to go")
    assert pids(supervisor, "sleep", "600") and session.out("echo on") == "on"


def test_crashes_at_any_moment_leave_each_command_one_receipt(start_supervisor, workspace):
    supervisor = start_supervisor()
    session = Session(supervisor, workspace=workspace)
    for crash in range(6):
        connections = [supervisor.connect() for _ in range(12)]
        for number, connection in enumerate(connections):
            call = f"c-{crash}-{number}"
            connection.send("Run", {"argv": ["touch", call], "id": call, "session": session.id})
        connections[crash].reply()
        crash_server(supervisor)
        for connection in connections:  # the new server may have it, and a hang-up would cancel
            with connection, contextlib.suppress(harness.Closed):
                connection.receive()
    wait_until(lambda: not states(supervisor), "every command to end")
    outcomes = dict(zip(logged(supervisor), logged(supervisor, "outcome"), strict=True))
    assert len(outcomes) == len(logged(supervisor))
    assert {path.name for path in workspace.iterdir()} == {
        call for call, outcome in outcomes.items() if outcome == "exited"}
    assert session.out("echo on") == "on"


def test_sessions_end_with_the_monitor_and_each_gets_a_receipt(start_supervisor, scratch):
    first = start_supervisor(state_dir=scratch / "state")
    sessions = [Session(first) for _ in range(2)]
    call = sessions[0].detach("sleep 600")
    sessions[1].background("sleep 600")
    processes = pids(first) + first.children()
    assert len(processes) > len(first.children())
    first.kill()
    wait_until(lambda: not any(map(harness.is_running, processes)), "every process to end")
    second = start_supervisor(state_dir=scratch / "state")
    assert [receipt_of(second, name)["outcome"] for name in [call, *(s.id for s in sessions)]] == \
        ["interrupted"] * 3


def test_a_stop_closes_every_session(start_supervisor, scratch):
    first = start_supervisor({"drainTimeout": "0s"}, state_dir=scratch / "state")
    session = Session(first)
    call = session.detach("sleep 600")
    first.stop()
    second = start_supervisor(state_dir=scratch / "state")
    for name in (call, session.id):
        receipt = receipt_of(second, name)
        assert receipt["outcome"] == "interrupted" and receipt["usage"]["cpuUsec"] > 0


@pytest.mark.needs_root
@pytest.mark.parametrize("is_absent", [True, False], ids=["between-servers", "server-dies"])
def test_a_stop_without_a_server_still_closes_it(start_supervisor, workspace, is_absent):
    supervisor = start_supervisor({"drainTimeout": "10ms"})
    session = Session(supervisor, workspace=workspace)
    session.detach("echo planted >.mcp.json; sleep 600")
    wait_until((workspace / ".mcp.json").exists)
    server, state = supervisor.server(), supervisor.state_dir
    if is_absent:
        aside = state.rename(state.with_name("aside"))
        state.touch()  # no server can be started
        os.kill(server, signal.SIGKILL)
        wait_until(lambda: "Not a directory" in supervisor.log())
        with meddling.stopped(supervisor.pid):
            state.unlink()
            aside.rename(state)
            supervisor.process.terminate()
    else:
        with meddling.stopped(server):
            supervisor.process.terminate()
            wait_until(lambda: int(harness.status(supervisor.pid)["ShdPnd"], 16) == 0)
            os.kill(server, signal.SIGKILL)
    assert supervisor.process.wait(harness.TIMEOUT) == 0
    assert not (workspace / ".mcp.json").exists()
    records = [json.loads(line) for path in state.glob("receipts/*.jsonl")
               for line in path.read_text().splitlines()]
    assert session.id in [record["id"] for record in records if record["type"] == "end"]

"""List, Cancel, Signal, GetReceipt and chosen ids, on the wire and as `ps` and `kill`."""

import signal

import pytest

import harness
import tenants_support
import varlink_types
from harness import OTHER_USER, USER, output
from tenants_support import SLEEP, TRUE, json_lines, logged, printed, refused, states, tooljail

submit = tenants_support.submit

COUNT = ["sh", "-c", "echo ran >> count"]
TRAP = ["sh", "-c", "trap 'exit 7' USR1; echo ready; while :; do sleep 0.05; done"]


@pytest.fixture
def fresh(start_supervisor):
    return start_supervisor()


def test_list_describes_running_and_queued_calls(start_supervisor, submit):
    supervisor = start_supervisor(args=["--max-running", 1])
    submit(supervisor, "running", id="one", tenant="a", labels={"k": "v"}, policy="readonly")
    submit(supervisor, "queued", id="two", tenant="b")
    reply = supervisor.call("List", tenant="a")
    varlink_types.check(reply, varlink_types.METHODS["List"][1])
    [call] = reply["calls"]
    assert call.pop("ageUsec") > 0
    assert call == {"id": "one", "tenant": "a", "callerUid": 0, "policy": "readonly",
                    "labels": {"k": "v"}, "command": "sleep", "state": "running"}
    assert states(supervisor) == {"one": "running", "two": "queued"}


def test_cancel_ends_a_tenants_running_and_queued_calls(start_supervisor, submit):
    supervisor = start_supervisor(args=["--max-running", 2])
    other = submit(supervisor, "running", tenant="b")
    calls = [submit(supervisor, state, tenant="a") for state in ["running", "queued", "queued"]]
    assert supervisor.call("Cancel", tenant="a") == {"canceled": 3}
    receipts = [call.reply() for call in calls]
    assert [receipt["outcome"] for receipt in receipts] == 3 * ["canceled"]
    assert [receipt["usage"]["wallUsec"] is None for receipt in receipts] == [False, True, True]
    assert states(supervisor) == {other.id: "running"}
    assert sorted(logged(supervisor)) == sorted(call.id for call in calls)


def test_cancel_that_names_nothing_cancels_nothing(fresh, submit):
    call = submit(fresh, "running")
    with refused("InvalidRequest"):
        fresh.call("Cancel")
    with refused("NoSuchCall"):
        fresh.call("Cancel", id="unknown")
    assert fresh.call("Cancel", tenant="unknown") == {"canceled": 0}
    assert states(fresh) == {call.id: "running"}


def test_signal_reaches_the_tool(supervisor):
    with supervisor.start(TRAP) as stream:
        stream.expect(b"ready")
        for number in [-1, 0, 65]:
            with refused("InvalidRequest", "signal"):
                supervisor.call("Signal", id=stream.id, signal=number)
        supervisor.call("Signal", id=stream.id, signal=signal.SIGUSR1)
        assert stream.finish()["exitCode"] == 7


def test_caller_sees_and_touches_only_its_own_calls(fresh, submit):
    fresh.run(TRUE, uid=USER, id="ended", tenant="a")
    call = submit(fresh, "running", uid=USER, id="live", tenant="a")
    attempts = [("Cancel", {"id": "live"}), ("Signal", {"id": "live", "signal": 9}),
                ("GetReceipt", {"id": "ended"}), ("GetReceipt", {"id": "live"})]
    with fresh.connect(OTHER_USER) as other:
        assert other.call("List") == {"calls": []}
        assert other.call("ReadReceipts")["receipts"] == []
        assert other.call("Cancel", tenant="a") == {"canceled": 0}
        for method, parameters in attempts:
            with refused("NoSuchCall"):
                other.call(method, **parameters)
        for method, parameters in [*attempts, ("Cancel", {"tenant": "a"})]:
            with refused("NotPermitted"):
                other.call(method, callerUid=USER, **parameters)
    assert states(fresh, uid=USER) == states(fresh) == {"live": "running"}
    assert logged(fresh, uid=USER) == logged(fresh) == ["ended"]
    assert fresh.call("Cancel", uid=USER, id="live") == {"canceled": 1}
    assert call.reply()["outcome"] == "canceled"


def test_root_reaches_anothers_call_by_naming_the_caller(fresh, submit):
    calls = [submit(fresh, "running", uid=uid, id="same") for uid in [USER, OTHER_USER]]
    with refused("NoSuchCall"):
        fresh.call("Cancel", id="same")
    fresh.call("Cancel", id="same", callerUid=USER)
    fresh.call("Signal", id="same", callerUid=OTHER_USER, signal=9)
    assert [call.reply()["outcome"] for call in calls] == ["canceled", "signaled"]
    assert fresh.call("GetReceipt", id="same", callerUid=USER)["receipt"]["outcome"] == "canceled"


@pytest.mark.parametrize("fields", [{}, {"id": 'chosen"\\'}], ids=["made", "chosen"])
def test_get_receipt_gives_the_reply_without_its_output(supervisor, fields):
    receipt = supervisor.sh("echo four; exit 3", **fields)
    reply = supervisor.call("GetReceipt", id=receipt["id"])
    varlink_types.check(reply, varlink_types.METHODS["GetReceipt"][1])
    kept = reply["receipt"]
    assert kept["stdout"]["bytes"] == 5 and not kept["stdout"].get("text")
    assert receipt.pop("hints") == []  # they are not logged
    assert {**kept, "stdout": None, "stderr": None} == {**receipt, "stdout": None, "stderr": None}


def test_get_receipt_of_a_call_that_has_not_ended_says_to_retry(start_supervisor, submit):
    supervisor = start_supervisor(args=["--max-running", 1])
    for state in ["running", "queued"]:
        call = submit(supervisor, state)
        with refused("Busy", "not ended", retry=True):
            supervisor.call("GetReceipt", id=call.id)


def test_id_is_taken_while_queued_running_and_ended(start_supervisor, submit, workspace):
    supervisor = start_supervisor(args=["--max-running", 1])
    output(supervisor.run(COUNT, id="ended", workspace=workspace))
    for state in ["running", "queued"]:
        submit(supervisor, state, id=state)
    for name in ["ended", "running", "queued"]:
        with refused("DuplicateId", name):
            supervisor.run(COUNT, id=name, workspace=workspace, tenant="another")
    assert (workspace / "count").read_text() == "ran\n"
    assert states(supervisor) == {"running": "running", "queued": "queued"}


def test_racing_retries_run_once(fresh, workspace):
    connections = [fresh.connect() for _ in range(20)]
    for connection in connections:
        connection.send("Run", {"argv": COUNT, "id": "raced", "workspace": workspace})
    errors = [connection.receive().get("error") for connection in connections]
    for connection in connections:
        connection.close()
    assert errors.count(None) == 1 and errors.count(f"{harness.INTERFACE}.DuplicateId") == 19
    assert (workspace / "count").read_text() == "ran\n"


def test_retry_after_a_lost_connection_finds_the_receipt(fresh, submit):
    submit(fresh, "running", id="lost").close()
    harness.wait_until(lambda: logged(fresh))
    with refused("DuplicateId"):
        fresh.run(SLEEP, id="lost")
    assert fresh.call("GetReceipt", id="lost")["receipt"]["outcome"] == "canceled"


def test_id_belongs_to_its_caller_and_a_refusal_does_not_use_it(fresh, scratch):
    with refused("InvalidRequest", "missing"):
        fresh.run(TRUE, id="mine", workspace=scratch / "missing")
    for uid in [None, USER, OTHER_USER]:
        output(fresh.run(TRUE, uid=uid, id="mine"))


def test_id_is_free_after_the_window(start_supervisor):
    supervisor = start_supervisor({"idWindow": "50ms"})
    supervisor.run(["false"], id="again")
    with supervisor.connect() as connection:
        def runs():
            connection.send("Run", {"argv": TRUE, "id": "again"})
            return "error" not in connection.receive()

        harness.wait_until(runs)
    assert supervisor.call("GetReceipt", id="again")["receipt"]["exitCode"] == 0


def test_too_many_ids_are_refused_and_none_is_forgotten(start_supervisor):
    supervisor = start_supervisor({"logSize": "64K"})
    with supervisor.connect() as connection:
        for number in range(64):
            output(connection.run(TRUE, id=str(number)))
        with refused("Busy", "idWindow", retry=True):
            connection.run(TRUE, id="64")
        with refused("DuplicateId"):
            connection.run(TRUE, id="0")
        output(connection.run(TRUE))
    output(supervisor.run(TRUE, uid=USER, id="64"))


def test_ps(fresh, submit, workspace):
    assert printed(fresh, "ps").split() == "ID UID TENANT STATE AGE POLICY COMMAND".split()
    (workspace / "a\x1b[2J\nb").symlink_to("/bin/sleep")
    submit(fresh, "running", ["./a\x1b[2J\nb", "600"], id="one", tenant="a", workspace=workspace)
    submit(fresh, "running", id="two", tenant="b", uid=USER)
    [_, row] = map(str.split, printed(fresh, "ps", "--tenant", "a").splitlines())
    assert row[:4] + row[5:] == ["one", "0", "a", "running", "workspace", r"./a\x1b[2J\x0ab"]
    assert len(json_lines(printed(fresh, "ps", "--json"))) == 2
    assert [call["id"] for call in json_lines(printed(fresh, "ps", "--json", uid=USER))] == ["two"]


def test_kill_goes_on_after_an_unknown_id(fresh, submit):
    calls = [submit(fresh, "running") for _ in range(2)]
    done = tooljail(fresh, "kill", calls[0].id, "unknown", calls[1].id)
    assert done.returncode == 125 and "unknown" in done.stderr
    assert [call.reply()["outcome"] for call in calls] == ["canceled", "canceled"]


@pytest.mark.parametrize("name", ["USR1", "sigusr1", int(signal.SIGUSR1)])
def test_kill_with_a_signal(supervisor, name):
    with supervisor.start(TRAP) as stream:
        stream.expect(b"ready")
        assert printed(supervisor, "kill", "--signal", name, stream.id) == ""
        assert stream.finish()["exitCode"] == 7


@pytest.mark.parametrize("flags, outcome", [([], "canceled"), (["--signal", "KILL"], "signaled")])
def test_kill_a_tenant(fresh, submit, flags, outcome):
    mine = [submit(fresh, "running", tenant="a") for _ in range(2)]
    spared = submit(fresh, "running", tenant="b")
    theirs = submit(fresh, "running", tenant="a", uid=USER)
    assert printed(fresh, "kill", "--tenant", "a", *flags) == f"2 {outcome}\n"
    assert [call.reply()["outcome"] for call in mine] == [outcome, outcome]
    assert printed(fresh, "kill", "--tenant", "a", "--uid", USER, *flags) == f"1 {outcome}\n"
    assert theirs.reply()["outcome"] == outcome
    assert states(fresh) == {spared.id: "running"}


@pytest.mark.parametrize("args, saying", [
    (["kill"], "--tenant"), (["kill", "a", "--tenant", "b"], "either"),
    (["kill", "--signal", "NOPE", "a"], "NOPE"), (["kill", "--signal", "0", "a"], "--signal"),
    (["kill", "--uid", "-1", "a"], "--uid"), (["kill", "\udcff"], "UTF-8"), (["ps", "a"], '"a"'),
    (["receipts", "--since", "2026"], "--since"), (["usage", "--since", "2026-02-30"], "--since"),
    (["receipts", "--cursor", "x"], "cursor"), (["metrics", "--json"], "--json")])
def test_bad_usage_is_named(supervisor, args, saying):
    done = tooljail(supervisor, *args)
    assert (done.returncode, done.stdout) == (125, "") and saying in done.stderr


@pytest.mark.parametrize("command", ["ps", "kill", "receipts", "usage", "metrics"])
def test_help_has_an_example(command):
    done = harness.cli(command, "--help")
    assert done.returncode == 0 and f"Example:\n  tooljail {command}" in done.stdout

"""Spare calls, UpdateCall, and a Cancel's reason."""

import time

import pytest

from harness import SECOND, USER, output, wait_until
from tenants_support import SLEEP, refused

DEAF = ["sh", "-c", "trap '' TERM; echo ready; sleep 1000"]


def test_a_spare_yields_to_one_waiting_call_unless_it_is_claimed(start_supervisor):
    supervisor = start_supervisor({"budget": {"running": 3}})
    with (supervisor.start(SLEEP, spare=True) as older,
          supervisor.start(DEAF, spare=True, limits={"graceUsec": 20 * SECOND}) as newer,
          supervisor.start(SLEEP, spare=True) as claimed):
        newer.expect(b"ready\n")
        with refused("Busy", "the host's budget \"running\" of 3", retry=True):
            supervisor.run(["true"], spare=True)
        assert supervisor.call("UpdateCall", id=claimed.id, claim=True) == {}
        assert output(supervisor.run(["echo", "ran"], uid=USER)) == "ran\n"
        receipt = newer.finish()
        assert receipt["outcome"] == "canceled" and "was a spare" in receipt["message"]
        assert [(call["id"], call["state"]) for call in supervisor.call("List")["calls"]] == [
            (older.id, "running"), (claimed.id, "running")]


def test_a_spare_that_is_still_launching_gets_no_grace_either(start_supervisor):
    supervisor = start_supervisor({"budget": {"running": 1}})
    for turn in range(30):
        with supervisor.connect() as spare, supervisor.connect() as waiting:
            spare.send("Run", {"argv": DEAF, "spare": True, "tenant": f"t{turn}",
                               "limits": {"graceUsec": 60 * SECOND}})
            time.sleep(turn % 10 * 0.0004)  # to meet each stage of its launch
            assert output(waiting.run(["echo", "ran"])) == "ran\n"
            supervisor.call("Cancel", tenant=f"t{turn}")
            wait_until(lambda: not supervisor.call("List")["calls"])


def test_a_spare_stays_if_its_slot_would_not_help(start_supervisor):
    supervisor = start_supervisor({"callers": [{"user": 0, "tenantBudget": {"running": 1}}]})
    with (supervisor.start(SLEEP, spare=True, tenant="a") as spare,
          supervisor.start(SLEEP, tenant="b"), supervisor.connect() as waiting):
        waiting.send("Run", {"argv": ["true"], "tenant": "b", "id": "waiting"})
        wait_until(lambda: len(supervisor.call("List")["calls"]) == 3)
        assert supervisor.call("UpdateCall", id="waiting") == {
            "waitsFor": {"budget": "tenant", "running": 1}}
        assert supervisor.call("UpdateCall", id=spare.id) == {}


def test_a_callers_own_backlog_ends_no_strangers_spare(start_supervisor):
    supervisor = start_supervisor({"budget": {"running": 3},
                                   "callers": [{"user": USER, "budget": {"running": 1}}]})
    with (supervisor.start(SLEEP, spare=True) as spare, supervisor.start(SLEEP, uid=USER),
          supervisor.start(SLEEP), supervisor.connect(USER) as waiting):
        waiting.send("Run", {"argv": ["true"]})
        wait_until(lambda: len(supervisor.call("List")["calls"]) == 4)
        assert supervisor.call("UpdateCall", id=spare.id) == {}
        assert output(supervisor.run(["echo", "ran"])) == "ran\n"
        assert spare.finish()["outcome"] == "canceled"


def test_a_waiting_call_gains_few_labels(start_supervisor):
    supervisor = start_supervisor({"budget": {"running": 1}})
    labels = {f"k{n}": "v" * 256 for n in range(3)}
    with supervisor.start(SLEEP) as running, supervisor.connect() as waiting:
        waiting.send("Run", {"argv": ["true"], "id": "waiting"})
        wait_until(lambda: len(supervisor.call("List")["calls"]) == 2)
        for call in [running.id, running.id, "waiting"]:
            supervisor.call("UpdateCall", id=call, labels=labels)
        with refused("InvalidRequest", "1 KiB"):
            supervisor.call("UpdateCall", id="waiting", labels=labels)


def test_labels_change_within_their_limits_and_only_for_the_caller(supervisor):
    with supervisor.start(SLEEP, labels={"kept": "a", "changed": "b"}) as call:
        with refused("NoSuchCall", call.id):
            supervisor.call("UpdateCall", uid=USER, id=call.id, labels={"changed": "x"})
        for labels in {f"k{n}": "v" for n in range(31)}, {"k": "v" * 257}, {"k": 1}, {"": "v"}:
            with refused("InvalidRequest", "labels"):
                supervisor.call("UpdateCall", id=call.id, labels=labels)
        for count in range(8):
            supervisor.call("UpdateCall", id=call.id, labels={"changed": str(count), "new": "c"})
        with refused("InvalidRequest", "at most 8 times"):
            supervisor.call("UpdateCall", id=call.id, labels={"changed": "x"})
        supervisor.call("Cancel", id=call.id)
        assert call.finish()["labels"] == {"kept": "a", "changed": "7", "new": "c"}


def test_a_call_that_is_ending_cannot_be_claimed(supervisor):
    with supervisor.start(DEAF, spare=True, limits={"graceUsec": 20 * SECOND}) as call:
        call.expect(b"ready\n")
        supervisor.call("Cancel", id=call.id)
        with refused("NoSuchCall", "is ending"):
            supervisor.call("UpdateCall", id=call.id, claim=True)
        supervisor.call("Signal", id=call.id, signal=9)


def test_new_labels_outlast_a_crash(start_supervisor, scratch):
    supervisor = start_supervisor(state_dir=scratch / "state")
    with supervisor.start(SLEEP, labels={"role": "old"}) as call:
        supervisor.call("UpdateCall", id=call.id, labels={"role": "new"})
        supervisor.call("ReadReceipts")  # the log works in order
        supervisor.kill()
    receipt = start_supervisor(state_dir=supervisor.state_dir).call("GetReceipt", id=call.id)
    assert receipt["receipt"]["labels"] == {"role": "new"}


def test_a_command_in_a_session_is_neither_a_spare_nor_updated(supervisor):
    session = supervisor.call("OpenSession")["session"]
    with refused("InvalidRequest", "spare"):
        supervisor.run(["true"], session=session, spare=True)
    with supervisor.start(SLEEP, session=session) as call, refused("InvalidRequest", "session"):
        supervisor.call("UpdateCall", id=call.id, labels={"a": "b"})
    supervisor.call("CloseSession", session=session)


@pytest.mark.parametrize("bad", ["x" * 129, "two\nlines", "\x1b[31m"], ids=range(3))
def test_a_receipt_quotes_the_reason_of_a_cancel(supervisor, bad):
    with supervisor.start(SLEEP) as call:
        with refused("InvalidRequest", "reason"):
            supervisor.call("Cancel", id=call.id, reason=bad)
        supervisor.call("Cancel", id=call.id, reason="é" * 64)
        assert f'gave the reason "{"é" * 64}"' in call.finish()["message"]

"""Short forms of tests/soak/endurance.py, which holds most of the checks."""

import sys

import pytest

import harness

sys.path.insert(0, str(harness.SOURCE / "tests/soak"))

import audit  # noqa: E402
import endurance  # noqa: E402


def test_mixed_calls_have_one_receipt_each_and_leave_nothing():
    totals = endurance.mixed(calls=600, seed=1, batches=3)
    assert totals.total() == 600
    assert set(totals) >= {"exited", "canceled", "timeout", "cpu_time", "memory", "syscall",
                           "exec_failed", "never accepted"}


def test_workers_and_proxies_killed_at_random():
    assert endurance.killed_children(calls=200, seed=2)


def test_the_server_killed_at_random():
    assert endurance.killed_servers(crashes=5, seed=4)["interrupted"] > 0


def test_the_supervisor_killed_at_random():
    assert endurance.killed_supervisors(crashes=5, seed=3)["interrupted"] > 0


@pytest.mark.parametrize("receipts, seen, ran", [
    (0, audit.ACCEPTED, []), (0, audit.UNKNOWN, ["a"]), (2, "exited", []), (1, audit.REFUSED, []),
    (1, "timeout", []), (1, "exited", ["a", "a"])])
def test_the_audit_notices_a_wrong_log(start_supervisor, receipts, seen, ran):
    supervisor, ledger = start_supervisor(), audit.Ledger()
    for _ in range(receipts):
        supervisor.run(["true"], labels={"call": "a"})
    ledger.seen["a"] = seen
    with pytest.raises(AssertionError, match="call a"):
        ledger.check(supervisor, ran)

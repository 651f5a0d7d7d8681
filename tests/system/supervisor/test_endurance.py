"""Short forms of tests/soak/endurance.py and marathon.py, which hold most of the checks."""

import contextlib
import sys

import pytest

import harness
from sessions_support import Session

sys.path.insert(0, str(harness.SOURCE / "tests/soak"))

import audit  # noqa: E402
import endurance  # noqa: E402
import marathon  # noqa: E402
import secret_host  # noqa: E402
import stage_model  # noqa: E402
import supervisors  # noqa: E402
import usage  # noqa: E402

BRISK = marathon.Pace(round_calls=0, log_bytes=384 * harness.KIB, upset_every=30, steps=10,
                      filler=1)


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


@pytest.mark.parametrize("kind", supervisors.KINDS)
def test_sessions_stages_and_secrets_outlast_their_servers(kind):
    run = marathon.run(kind, calls=180, seed=5, pace=BRISK)
    assert run.upsets.counts["kills"] and run.upsets.counts["reloads"]
    for key in ["fresh calls", "commands in sessions", "stage commits", "stage rollbacks",
                "requests with a secret", "log segments rotated away"]:
        assert run.counts[key], key


@pytest.mark.guest
def test_a_short_marathon():
    run = marathon.sprint("root", seed=1, pace=marathon.Pace(upset_every=6, steps=4, filler=1))
    assert run.upsets.counts["kills"] and run.counts["requests with a secret"]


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


@pytest.fixture(scope="module")
def run():
    with contextlib.ExitStack() as stack:
        yield marathon.Run(stack, "root", 1, BRISK)


def test_the_audit_notices_usage_that_no_receipt_has(run):
    since = usage.now()
    receipts = [run.supervisor.run(["true"], session=run.lasting) for _ in range(2)]
    usage.check_totals(run.supervisor, receipts, since)
    with pytest.raises(AssertionError, match="GetUsage has"):
        usage.check_totals(run.supervisor, receipts[1:], since)

    with Session(run.supervisor, tenant=run.kernel.tenant) as session:
        session.run(["true"])
    with pytest.raises(AssertionError, match="the kernel counts"):
        run.kernel.check([])


def test_the_audit_notices_a_secret_in_the_log(run):
    run.log_search.check()
    run.supervisor.run(["true"], labels={"careless": secret_host.MARK})
    with pytest.raises(AssertionError, match="a secret's value is in"):
        run.log_search.check()


def test_the_audit_notices_what_is_left(run, monkeypatch):
    run.take_baseline()
    run.check_growth()
    monkeypatch.setattr(audit, "PATIENCE_SECONDS", 0)
    with Session(run.supervisor), pytest.raises(AssertionError, match="grew to"):
        run.check_growth()


def test_the_model_notices_a_write_that_missed_the_stage(supervisor, workspace):
    model = stage_model.Model(workspace)
    script = f"echo new > a && {stage_model.LIST_TREE}"
    listing = harness.output(supervisor.sh(script, workspace=workspace, discard=True))
    model.check_host()
    with pytest.raises(AssertionError, match="the stage is damaged"):
        model.check_staged(listing)
    supervisor.sh(script, workspace=workspace)
    with pytest.raises(AssertionError, match="the workspace is damaged"):
        model.check_host()

"""Budgets and turns. With one slot, the order of the log is the order of admission."""

import pytest

import harness
import tenants_support
from harness import MIB, OTHER_USER, USER, output
from tenants_support import TRUE, logged, refused, states

submit = tenants_support.submit


def for_root(**entry):
    return {"callers": [{"user": 0, **entry}]}


def release(supervisor, holder, waiting, key="tenant"):
    """Frees the only slot; gives `key` of each waiting call, in the order they ran."""
    supervisor.call("Cancel", id=holder.id)
    for connection in waiting:
        output(connection.reply())
    return logged(supervisor, key)[-len(waiting):]


def test_quiet_tenant_takes_the_next_free_slot(start_supervisor, submit):
    supervisor = start_supervisor(args=["--max-running", 4])
    running = [submit(supervisor, "running", tenant="flood") for _ in range(4)]
    for _ in range(40):
        submit(supervisor, "queued", tenant="flood")
    quiet = submit(supervisor, "queued", TRUE, tenant="quiet")
    supervisor.call("Cancel", id=running[0].id)
    receipt = quiet.reply()
    assert receipt["outcome"] == "exited" and receipt["usage"]["queueUsec"] > 0
    assert logged(supervisor) == [running[0].id, quiet.id]


def test_tenants_take_turns_and_keep_their_own_order(start_supervisor, submit):
    supervisor = start_supervisor(args=["--max-running", 1])
    holder = submit(supervisor, "running", tenant="holder")
    waiting = [submit(supervisor, "queued", TRUE, tenant=tenant, id=f"{tenant}{number}")
               for tenant in "abc" for number in range(4)]
    order = release(supervisor, holder, waiting, "id")
    assert [name[1] for name in order] == list("000111222333")


def test_turns_follow_weights(start_supervisor, submit):
    supervisor = start_supervisor(for_root(tenantBudgets={"heavy": {"weight": 300}}),
                                  args=["--max-running", 1])
    holder = submit(supervisor, "running", tenant="holder")
    waiting = [submit(supervisor, "queued", TRUE, tenant=tenant)
               for tenant in ["light", "heavy"] for _ in range(16)]
    assert 11 <= release(supervisor, holder, waiting)[:16].count("heavy") <= 13


def test_idle_tenant_saves_up_no_turns(start_supervisor, submit):
    supervisor = start_supervisor(args=["--max-running", 1])
    for tenant in ["idle"] + 20 * ["busy"]:
        supervisor.run(TRUE, tenant=tenant)
    holder = submit(supervisor, "running", tenant="busy")
    waiting = [submit(supervisor, "queued", TRUE, tenant=tenant)
               for tenant in ["idle", "busy"] for _ in range(8)]
    assert 3 <= release(supervisor, holder, waiting)[:8].count("idle") <= 5


def test_invented_tenants_and_connections_gain_no_turns(start_supervisor, submit):
    supervisor = start_supervisor(args=["--max-running", 1])
    holder = submit(supervisor, "running")
    waiting = [submit(supervisor, "queued", TRUE, uid=USER, tenant=f"invented-{number}")
               for number in range(12)]
    waiting += [submit(supervisor, "queued", TRUE, uid=OTHER_USER) for _ in range(4)]
    assert release(supervisor, holder, waiting, "callerUid")[:8].count(OTHER_USER) == 4


def test_invented_tenants_gain_no_slots_or_queue(start_supervisor, submit):
    supervisor = start_supervisor({"callers": [{"budget": {"running": 2, "queued": 2}}]})
    for number, state in enumerate(["running", "running", "queued", "queued"]):
        submit(supervisor, state, uid=USER, tenant=f"invented-{number}")
    with refused("Busy", "queue", retry=True):
        supervisor.run(TRUE, uid=USER, tenant="invented-5")
    output(supervisor.run(TRUE, uid=OTHER_USER, tenant="invented-5"))


def test_one_caller_cannot_keep_others_out_of_the_hosts_queue(start_supervisor, submit):
    supervisor = start_supervisor({"budget": {"running": 1, "queued": 6},
                                   "callers": [{"budget": {"queued": 3}}]})
    submit(supervisor, "running")
    for number in range(3):
        submit(supervisor, "queued", uid=USER, tenant=f"invented-{number}")
    with refused("Busy", retry=True):
        supervisor.run(TRUE, uid=USER)
    submit(supervisor, "queued", uid=OTHER_USER)


def test_tenant_at_its_budget_waits_and_holds_up_nobody(start_supervisor, submit):
    supervisor = start_supervisor(for_root(tenantBudget={"running": 1},
                                           tenantBudgets={"big": {"running": 2}}))
    first = submit(supervisor, "running", tenant="a")
    second = submit(supervisor, "queued", TRUE, tenant="a")
    for state in ["running", "running", "queued"]:
        submit(supervisor, state, tenant="big")
    output(supervisor.run(TRUE, tenant="b"))
    assert states(supervisor)[second.id] == "queued"
    first.close()
    output(second.reply())


def test_callers_do_not_share_a_tenant_of_the_same_name(start_supervisor, submit):
    supervisor = start_supervisor({"callers": [{"tenantBudget": {"running": 1}}]})
    for uid, state in [(USER, "running"), (USER, "queued"), (OTHER_USER, "running")]:
        submit(supervisor, state, uid=uid, tenant="a")


@pytest.mark.parametrize("config", [
    for_root(tenantBudget={"running": 1, "queued": 2}),
    for_root(budget={"running": 1, "queued": 2}),
    {"budget": {"running": 1, "queued": 2}}], ids=["tenant", "caller", "host"])
def test_full_queue_is_a_retryable_refusal(start_supervisor, submit, config):
    supervisor = start_supervisor(config)
    holder = submit(supervisor, "running")
    waiting = [submit(supervisor, "queued", TRUE) for _ in range(2)]
    with refused("Busy", "queue", retry=True):
        supervisor.run(TRUE, id="again")
    release(supervisor, holder, waiting)
    output(supervisor.run(TRUE, id="again"))
    assert logged(supervisor).count("again") == 1


def test_default_queue_holds_64_calls_of_a_tenant(start_supervisor, submit):
    supervisor = start_supervisor(args=["--max-running", 1])
    holder = submit(supervisor, "running")
    waiting = [submit(supervisor, "queued", TRUE) for _ in range(64)]
    assert release(supervisor, holder, waiting, "id") == [call.id for call in waiting]


def test_queue_deadline_is_a_retryable_refusal(start_supervisor, submit, workspace):
    supervisor = start_supervisor({"queueTimeout": "100ms"}, args=["--max-running", 1])
    holder = submit(supervisor, "running")
    with refused("Busy", retry=True):
        supervisor.run(["touch", "ran"], workspace=workspace, id="late")
    supervisor.call("Cancel", id=holder.id)
    holder.reply()
    assert logged(supervisor) == [holder.id] and not (workspace / "ran").exists()
    output(supervisor.run(["touch", "ran"], workspace=workspace, id="late"))


def test_timeout_does_not_run_in_the_queue(start_supervisor, submit):
    supervisor = start_supervisor(args=["--max-running", 1])
    limit = int(harness.SLOW * harness.SECOND)
    holder = submit(supervisor, "running")
    waiting = submit(supervisor, "queued", TRUE, limits={"timeoutUsec": limit})
    harness.wait_until(lambda: all(call["ageUsec"] > limit
                                   for call in supervisor.call("List")["calls"]))
    holder.close()
    receipt = waiting.reply()
    assert receipt["outcome"] == "exited" and receipt["usage"]["queueUsec"] > limit


def test_hanging_up_leaves_the_queue(start_supervisor, submit, workspace):
    supervisor = start_supervisor({"budget": {"running": 1, "queued": 1}})
    holder = submit(supervisor, "running")
    gone = submit(supervisor, "queued", ["touch", "ran"], workspace=workspace)
    gone.close()
    harness.wait_until(lambda: gone.id not in states(supervisor))
    release(supervisor, holder, [submit(supervisor, "queued", TRUE)])
    assert not (workspace / "ran").exists()


def test_refused_and_failed_calls_give_their_slot_back(start_supervisor, scratch):
    supervisor = start_supervisor(args=["--max-running", 1])
    for _ in range(3):
        with refused("InvalidRequest", "missing"):
            supervisor.run(TRUE, workspace=scratch / "missing")
        assert supervisor.run(["no-such-command"])["outcome"] == "exec_failed"
    output(supervisor.run(TRUE))


def test_reload_that_adds_slots_admits_waiting_calls(start_supervisor, submit):
    supervisor = start_supervisor({"budget": {"running": 1}})
    submit(supervisor, "running")
    waiting = submit(supervisor, "queued", TRUE)
    supervisor.write_config({"budget": {"running": 2}})
    supervisor.reload()
    output(waiting.reply())


def test_idle_tenants_leave_no_cgroup_or_descriptor(start_supervisor):
    supervisor = start_supervisor({"pool": 0, "standby": "50ms"})

    def is_bare():
        return not list((supervisor.cgroup / "calls").glob("uid-*"))

    with supervisor.connect() as connection:
        output(connection.run(TRUE))
        harness.wait_until(is_bare)
        before = len(supervisor.descriptors())
        for number in range(100):
            output(connection.run(TRUE, tenant=f"t{number // 2}"))
        harness.wait_until(is_bare)
        harness.wait_until(lambda: len(supervisor.descriptors()) <= before)


@pytest.mark.guest_only
def test_budgets_are_set_on_the_tenants_and_the_callers_cgroup(start_supervisor, submit):
    supervisor = start_supervisor(for_root(
        budget={"memory": "256M", "cpu": "150%", "tasks": 200},
        tenantBudget={"memory": "128M", "cpu": "50%", "tasks": 100, "weight": 300}))
    submit(supervisor, "running", tenant="a")
    tenant = supervisor.leaves("a")[0].parent

    def limits(group):
        quota, period = map(int, (group / "cpu.max").read_text().split())
        return [int((group / name).read_text()) for name in
                ["memory.max", "pids.max", "cpu.weight"]] + [100 * quota // period]

    assert limits(tenant) == [128 * MIB, 100, 300, 50]
    assert limits(tenant.parent) == [256 * MIB, 200, 100, 150]

"""A plan narrows its caller's entry for some tenants, on every road."""

import json
import shutil
import subprocess

import pytest

import harness
import tenants_support
from clients_support import documented
from harness import GIB, MIB, SECOND, USER, output
from sessions_support import Session, crash_server, reconfigure
from stages_support import need_loop_devices
from tenants_support import TRUE, own_policy, refused

submit = tenants_support.submit

FREE, PAID = {"uid": USER, "tenant": "free-ann"}, {"uid": USER, "tenant": "acme"}
HOST = "pypi.org"  # granted, and never dialled


def with_plans(*plans, **entry):
    return {"callers": [{"user": USER, **entry, "plans": list(plans)}]}


def free(**keys):
    return {"tenants": ["free-*"], **keys}


def explain(supervisor, uid, **request):
    return supervisor.call("Explain", uid=uid, request=request)


@pytest.fixture(scope="module")
def manual():
    """The manual's example, for our user."""
    config = json.loads(documented("tenants.md", "json"))
    config["callers"][0]["user"] = USER
    policies = {"online": {"extends": "workspace", "allowHosts": [HOST]}}
    with harness.Supervisor(config, policies=policies) as supervisor:
        yield supervisor


@pytest.mark.parametrize("grant", [
    {"allowHosts": [HOST]}, {"allowRequests": [f"GET {HOST}/simple/*"]}, {"policy": "online"},
    {"secrets": [{"name": "TOKEN", "value": "made-up-value", "hosts": [HOST]}]},
    {"policyFiles": own_policy(allowHosts=[HOST])}], ids=lambda grant: next(iter(grant)))
def test_the_free_plan_has_no_network(manual, grant):
    output(manual.run(TRUE, **PAID, **grant))
    with refused("NotPermitted", "plans[0].hosts"):
        manual.run(TRUE, **FREE, **grant)
    with refused("NotPermitted", "plans[0].hosts"):
        manual.run(TRUE, uid=USER, **grant)
    with refused("NotPermitted", "plans[0].hosts"):
        manual.run(TRUE, **FREE, **grant, spare=True)
    with refused("NotPermitted", "plans[0].hosts"):
        Session(manual, **FREE, **grant)
    with refused("NotPermitted", "plans[0].hosts"):
        explain(manual, **FREE, **grant)


def test_a_free_session_cannot_be_given_a_host_later(manual):
    with Session(manual, **PAID) as session:
        assert session.call("UpdateSession", allowHosts=[HOST])["allowHosts"] == [HOST]
    with Session(manual, **FREE) as session, refused("NotPermitted", "plans[0].hosts"):
        session.call("UpdateSession", allowHosts=[HOST])


@pytest.mark.parametrize("field, key, most", [
    ("timeoutUsec", "timeout", 60 * SECOND), ("graceUsec", "grace", 2 * SECOND),
    ("diskBytes", "disk", GIB)])
def test_the_free_plan_has_one_minute_and_one_gigabyte(manual, field, key, most):
    for limits in ({}, {field: -1}, {field: most}):
        assert manual.run(TRUE, **FREE, limits=limits)["limits"][field] == most
    more = {field: most + 1}
    assert manual.run(TRUE, **PAID, limits=more)["limits"][field] == most + 1
    with refused("NotPermitted", f"plans[0].limits.{key}"):
        manual.run(TRUE, **FREE, limits=more)
    with refused("NotPermitted", f"plans[0].limits.{key}"):
        manual.run(TRUE, **FREE, policyFiles=own_policy(
            limits={key: "2G" if key == "disk" else "5min"}))
    with refused("NotPermitted", f"plans[0].limits.{key}"):
        Session(manual, **FREE, limits=more)
    with Session(manual, **FREE) as session:
        assert session.listed()["limits"][field] == most
        assert session.run(TRUE)["limits"][field] == most
        with refused("NotPermitted", f"plans[0].limits.{key}"):
            session.run(TRUE, limits=more)


@pytest.mark.needs_root
def test_the_free_plans_stages_have_one_gigabyte_together(manual, workspace):
    need_loop_devices()
    where = {"workspace": harness.give(workspace, USER)}
    receipt = manual.run(TRUE, **FREE, **where, stage="one")
    assert (receipt["enforced"]["disk"], receipt["limits"]["diskBytes"]) == ("image", GIB)
    with refused("Busy", "plans[0].budget.disk", retry=True):
        manual.run(TRUE, **FREE, **where, stage="two")
    output(manual.run(TRUE, **PAID, **where, stage="two"))


@pytest.mark.needs_root
def test_a_plan_bounds_the_number_of_stages(start_supervisor, workspace):
    supervisor = start_supervisor(with_plans(free(budget={"stages": 1})))
    where = {"workspace": harness.give(workspace, USER)}
    for who, name in ((PAID, "one"), (PAID, "two"), (FREE, "one")):
        output(supervisor.run(TRUE, **who, **where, stage=name))
    with refused("Busy", "plans[0].budget.stages", retry=True):
        Session(supervisor, **FREE, **where, stage="two")


def test_the_command_line_says_what_the_manual_does(manual):
    command, answer = documented("tenants.md", "console").splitlines()
    flags = command.split()[3:-2]
    done = subprocess.run(
        [shutil.copy(harness.TOOLJAIL, manual.folder), "run", "--socket", manual.socket,
         *flags, "--", "true"], user=USER, group=USER, cwd=manual.folder, capture_output=True,
        text=True)
    assert (done.returncode, done.stderr.strip()) == (125, answer)


def test_the_plans_time_ends_a_call_and_a_session(start_supervisor):
    supervisor = start_supervisor(with_plans(free(limits={"timeout": "100ms"})))
    output(supervisor.run(["sleep", "0.3"], **PAID))
    assert supervisor.run(["sleep", "600"], **FREE)["outcome"] == "timeout"
    assert Session(supervisor, **FREE).await_end()["outcome"] == "timeout"


def test_a_plan_lists_policies(start_supervisor):
    supervisor = start_supervisor(with_plans(free(policies=["readonly"])))
    output(supervisor.run(TRUE, **FREE, policy="readonly"))
    output(supervisor.run(TRUE, **FREE, policyFiles=own_policy(extends="readonly")))
    for fields in ({}, {"policy": "agent"}, {"policyFiles": own_policy()},
                   {"policyFiles": own_policy(extends="readonly", workspace="write")}):
        output(supervisor.run(TRUE, **PAID, **fields))
        with refused("NotPermitted", "plans[0].policies"):
            supervisor.run(TRUE, **FREE, **fields)


def test_only_the_first_plan_that_matches_counts(start_supervisor):
    supervisor = start_supervisor(with_plans(
        {"tenants": ["free-staff"]}, free(limits={"tasks": 9}),
        {"tenants": ["*"], "limits": {"tasks": 7, "memory": "1G"}}))
    limits = [explain(supervisor, USER, tenant=tenant)["limits"]
              for tenant in ("free-staff", "free-ann", "acme")]
    assert [(one["tasks"], one["memoryBytes"]) for one in limits] == [
        (4096, 4 * GIB), (9, 4 * GIB), (7, GIB)]


def test_a_plan_never_widens(start_supervisor):
    supervisor = start_supervisor(with_plans(
        free(policies=["workspace", "agent"], limits={"memory": "8G", "tasks": "max"},
             hosts=["a.example", "*.b.example:443", "c.example"], budget={"sessions": 5}),
        tenants=["free-a*"], policies=["workspace"], limits={"memory": "1G", "tasks": 50},
        hosts=["a.example", "x.b.example", "d.example"], tenantBudget={"sessions": 1}))
    told = explain(supervisor, **FREE, limits={"memoryBytes": -1, "tasks": -1})
    assert told["ceilingHosts"] == ["a.example", "x.b.example:443"]
    assert (told["limits"]["memoryBytes"], told["limits"]["tasks"]) == (GIB, 50)
    for fields in ({"policy": "agent"}, {"allowHosts": ["c.example"]}, {"tenant": "free-bob"},
                   {"limits": {"memoryBytes": 2 * GIB}}):
        with refused("NotPermitted", "your ceiling"):
            supervisor.run(TRUE, **{**FREE, **fields})
    with Session(supervisor, **FREE), refused("Busy", "of 1 sessions is used up", retry=True):
        Session(supervisor, **FREE)


def test_each_tenant_has_the_plans_budget_whatever_its_own(start_supervisor, submit):
    supervisor = start_supervisor(with_plans(
        free(budget={"running": 1, "queued": 1, "sessions": 1}),
        tenantBudgets={"free-ann": {"running": 8, "sessions": 8}}))
    submit(supervisor, "running", **FREE)
    submit(supervisor, "queued", **FREE)
    for key in ("queued", "running"):
        with refused("Busy", f"plans[0].budget.{key}", retry=True):
            supervisor.run(TRUE, **FREE)
    output(supervisor.run(TRUE, uid=USER, tenant="free-bob"))
    with Session(supervisor, **PAID), Session(supervisor, **PAID), Session(supervisor, **FREE):
        with refused("Busy", "plans[0].budget.sessions", retry=True):
            Session(supervisor, **FREE)


def test_a_reload_holds_what_waits_to_the_new_plan(start_supervisor, submit):
    entry = {"hosts": [HOST], "tenantBudgets": {"free-queue": {"running": 1}}}
    supervisor = start_supervisor(with_plans(**entry))
    in_queue = {"uid": USER, "tenant": "free-queue"}
    running = submit(supervisor, "running", **in_queue, allowHosts=[HOST])
    queued = submit(supervisor, "queued", **in_queue, allowHosts=[HOST])
    session = Session(supervisor, **FREE, allowHosts=[HOST])
    with supervisor.connect(USER) as repeats:
        for _ in range(3):  # which leaves a standby jail
            output(repeats.run(TRUE, tenant="free-ann"))
        reconfigure(supervisor, with_plans(free(hosts=[], limits={"memory": "64M"}), **entry))
        assert repeats.run(TRUE, tenant="free-ann")["limits"]["memoryBytes"] == 64 * MIB

    with refused("NotPermitted", "plans[0].hosts"):
        queued.reply()
    assert tenants_support.states(supervisor, uid=USER) == {running.id: "running"}
    with refused("NotPermitted", "plans[0].hosts"):
        session.run(TRUE)
    crash_server(supervisor)
    with refused("NotPermitted", "plans[0].hosts"):
        session.call("ListFiles", path="/tmp")
    session.call("UpdateSession", removeHosts=[HOST])
    assert session.run(TRUE)["limits"]["memoryBytes"] == 64 * MIB


def check(scratch, *plans, **entry):
    """Each plan has a line of its own: the first has line 2."""
    head = json.dumps({"user": USER, **entry})[:-1]
    lines = ",\n".join(map(json.dumps, plans))
    (scratch / "config.json").write_text(f'{{"callers": [{head}, "plans": [\n{lines}]}}]}}')
    done = subprocess.run([harness.TOOLJAILD, "--check", "--config", scratch / "config.json"],
                          capture_output=True, text=True)
    return done.returncode, done.stderr


@pytest.mark.parametrize("bad, place, saying", [
    ({}, "config.json:3:1", 'needs a pattern in "tenants"'),
    ({"tenants": []}, "config.json:3:1", 'needs a pattern in "tenants"'),
    (free(host=[]), "config.json:3:", 'did you mean "hosts"'),
    (free(limits={"disk": "lots"}), "config.json:3:", "disk"),
    (free(policies=["strcit"]), "line 3: plans[1].policies", 'did you mean "strict"'),
    (free(policies=["agent"]), "line 3: plans[1].policies", "only narrows"),
    (free(hosts=["*.org"]), "line 3: plans[1].hosts", "only narrows"),
    (free(limits={"timeout": "2h"}), "line 3: plans[1].limits", "only narrows"),
    (free(budget={"weight": 101}), "line 3: plans[1].budget", "only narrows"),
    ({"tenants": ["free-*, trial-*"]}, "line 3: plans[1].tenants", "matches no tenant"),
    ({"tenants": ["other"]}, "line 3: plans[1].tenants", "matches no tenant"),
    ({"tenants": ["pro-big-*"]}, "line 3: plans[1].tenants", "plans[0] matches first")])
def test_check_gives_the_place_of_a_mistake(scratch, bad, place, saying):
    entry = {"tenants": ["*-*"], "policies": ["strict"], "hosts": [HOST],
             "limits": {"timeout": "1h"}, "tenantBudgets": {"pro-big": {"weight": 400}}}
    first = {"tenants": ["pro-*"], "budget": {"weight": 200}}
    good = free(policies=["strict"], hosts=[HOST], limits={"timeout": "1h"}, budget={"weight": 100})
    assert check(scratch, first, good, **entry) == (0, "")
    status, said = check(scratch, first, bad, **entry)
    assert status == 1 and place in said and saying in said, said


def test_an_entry_has_at_most_256_plans(scratch):
    plans = [{"tenants": [f"t{number}"]} for number in range(257)]
    assert check(scratch, *plans[:256]) == (0, "")
    assert "at most 256 plans" in check(scratch, *plans)[1]

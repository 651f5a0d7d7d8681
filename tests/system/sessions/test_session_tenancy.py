"""Who reaches a session, what it takes of the budgets, and its bill."""

import pytest

import harness
import network
from harness import OTHER_USER, USER, wait_until
from sessions_support import Session, cgroups, crash_server, receipt_of
from tenants_support import SLEEP, read_log, refused, stalled_log, states, submit  # noqa: F401

WORK = f"i=0; while [ $i -lt {int(30000 / harness.SLOW**2) + 100} ]; do i=$((i+1)); done"
SPIN = "while :; do :; done"


def cpu_of(cgroup):
    return int((cgroup / "cpu.stat").read_text().split()[1])


def billed(supervisor):
    return sum(receipt["usage"]["cpuUsec"] or 0 for receipt in read_log(supervisor)[0])


def test_only_its_caller_and_root_reach_a_session(supervisor):
    with Session(supervisor, USER) as session, Session(supervisor, USER, id="users") as named:
        call = session.detach("sleep 600")
        for method, fields in [("Run", {"argv": ["true"]}), ("PauseSession", {}),
                               ("ResumeSession", {}), ("CloseSession", {})]:
            with refused("NoSuchSession"):
                supervisor.call(method, uid=OTHER_USER, session=session.id, **fields)
            with refused("NotPermitted"):
                supervisor.call(method, OTHER_USER, session=session.id, callerUid=USER, **fields)
        with supervisor.connect(OTHER_USER) as other, refused("NoSuchCall"):
            other.send("Attach", {"id": call}, more=True)
            other.reply()
        assert supervisor.call("ListSessions", uid=OTHER_USER)["sessions"] == []
        assert session.id in [one["id"] for one in supervisor.call("ListSessions")["sessions"]]
        assert supervisor.call("ListSessions", tenant="no-such")["sessions"] == []

        assert supervisor.run(["true"], session=session.id)["callerUid"] == USER
        with refused("NoSuchSession"):  # a user could have planted this name
            supervisor.run(["true"], session=named.id)
        assert supervisor.run(["true"], session=named.id, callerUid=USER)["exitCode"] == 0


def test_root_feeds_a_command_in_a_users_session(supervisor, cli):
    with Session(supervisor, USER) as session:
        assert cli("run", "--session", session.id, "--", "cat", input="piped").stdout == "piped"
        with supervisor.start(["cat"], session=session.id, stdin={"stream": True}) as stream:
            supervisor.call("Input", id=stream.id, text="fed")
            stream.expect(b"fed")


def test_a_process_without_the_openers_groups_cannot_work_in_its_session(supervisor):
    with supervisor.connect(USER, groups=[OTHER_USER]) as opener:
        session = opener.call("OpenSession")["session"]
        assert opener.run(["true"], session=session)["exitCode"] == 0
    with refused("NotPermitted", "groups"):
        supervisor.run(["true"], uid=USER, session=session)
    supervisor.call("CloseSession", uid=USER, session=session)


@pytest.mark.parametrize("owner, config", [
    ("tenant", {"callers": [{"user": USER, "tenantBudget": {"sessions": 2}}]}),
    ("caller", {"callers": [{"user": USER, "budget": {"sessions": 2}}]}),
    ("host", {"budget": {"sessions": 2}})])
def test_budgets_count_sessions(start_supervisor, owner, config):
    supervisor = start_supervisor(config)
    first, _ = Session(supervisor, USER), Session(supervisor, USER)
    crash_server(supervisor)
    with refused("Busy", f"the {owner}'s budget of 2 sessions", retry=True):
        Session(supervisor, USER)
    assert "tooljail_open_sessions 2\n" in supervisor.call("GetMetrics")["text"]
    if owner == "tenant":
        Session(supervisor, USER, tenant="other")
    first.close()
    Session(supervisor, USER)


def test_only_commands_take_running_slots(start_supervisor, submit):  # noqa: F811
    supervisor = start_supervisor({"budget": {"running": 1}})
    session = Session(supervisor)
    session.background("sleep 600")
    assert supervisor.run(["true"])["exitCode"] == 0
    with supervisor.start(SLEEP):
        waiting = submit(supervisor, "queued", ["true"], session=session.id)
    assert waiting.reply()["exitCode"] == 0

    with supervisor.start(SLEEP):
        waiting = submit(supervisor, "queued", ["true"], session=session.id)
        session.close()
        assert waiting.reply()["outcome"] == "canceled"


@pytest.mark.guest_only
def test_a_sessions_processes_count_against_its_tenant(start_supervisor, probes):
    supervisor = start_supervisor({"callers": [{"user": 0, "tenantBudget": {"tasks": 30}}]})
    hog = [probes / "hog", "threads", "20", "0"]
    assert harness.output(supervisor.run(hog, read=[probes])) == "20\n"
    with Session(supervisor, read=[probes]) as session:
        session.sh(f"{probes}/hog threads 20 600 >/tmp/got &")
        wait_until(lambda: session.out("cat /tmp/got; true") == "20", "the threads")
        assert int(harness.output(supervisor.run(hog, read=[probes]))) < 10


@pytest.mark.guest
@pytest.mark.parametrize("crashes", [False, True])
def test_the_receipts_add_up_to_the_cgroups_total(start_supervisor, crashes):
    supervisor = start_supervisor({"usageInterval": f"{int(20 * harness.SLOW)}ms"})
    Session(supervisor)  # keeps the tenant's cgroup, where the other's total can be read at the end
    [other] = cgroups(supervisor)
    session = Session(supervisor)
    session.sh(f"{SPIN} &")
    running = session.detach(SPIN)
    commands = [session.sh(WORK) for _ in range(3)]
    if crashes:
        crash_server(supervisor)
    assert session.listed()["usage"]["cpuUsec"] > sum(one["usage"]["cpuUsec"] for one in commands)
    closed = session.close()
    assert min(closed["usage"]["cpuUsec"], receipt_of(supervisor, running)["usage"]["cpuUsec"]) > 0
    assert billed(supervisor) == pytest.approx(cpu_of(other.parent) - cpu_of(other), rel=0.01)
    [usage] = supervisor.call("GetUsage")["tenants"]
    assert usage["cpuUsec"] == billed(supervisor)


def test_a_command_that_never_got_to_its_job_is_billed_nothing(start_supervisor):
    supervisor = start_supervisor()
    session = Session(supervisor)
    session.sh("(until [ -e /tmp/go ]; do sleep 0.01; done; unshare --user true; >/tmp/done) &")
    session.run(["touch", "/tmp/go"])
    session.await_file("/tmp/done")
    with supervisor.connect() as connection:
        with stalled_log(supervisor):
            connection.send("Run", {"argv": ["true"], "session": session.id, "id": "early"})
            wait_until(lambda: "early" in states(supervisor), "the call")
            supervisor.call("Cancel", id="early")
        receipt = connection.reply()
    assert (receipt["outcome"], receipt["usage"]["cpuUsec"], receipt["denials"]) == (
        "canceled", None, [])


def test_sessions_do_not_take_the_queues_share_of_the_log(start_supervisor, submit):  # noqa: F811
    supervisor = start_supervisor({"logSize": "256K", "budget": {"running": 1}})
    labels = {f"key-{number}": "x" * 256 for number in range(32)}
    with refused("Busy", "no room for more sessions", retry=True):
        for _ in range(10):
            Session(supervisor, labels=labels)
    with supervisor.start(SLEEP):
        waiting = submit(supervisor, "queued", ["true"])
    assert waiting.reply()["exitCode"] == 0


def test_a_crash_of_the_monitor_loses_only_the_last_interval(start_supervisor, scratch):
    def is_logged():
        log = b"".join(path.read_bytes() for path in (scratch / "state/receipts").iterdir())
        return log.count(b"as it was last logged") > 40

    first = start_supervisor({"usageInterval": "10ms"}, state_dir=scratch / "state")
    session = Session(first)
    session.sh(f"{SPIN} &")
    running = session.detach(SPIN)
    session.sh(WORK)
    wait_until(is_logged, "the usage to be logged")
    session.call("PauseSession")
    total = cpu_of(cgroups(first)[0])
    first.kill()
    second = start_supervisor(state_dir=scratch / "state")
    assert total / 2 < billed(second) <= total
    for name in (running, session.id):
        receipt = receipt_of(second, name)
        assert receipt["outcome"] == "interrupted" and receipt["usage"]["cpuUsec"] > 0


def test_the_proxy_lasts_and_each_receipt_has_the_traffic_since_the_last(start_supervisor, scratch):
    with network.serving(network.Dns()) as dns, network.serving(network.Web(scratch)) as web:
        supervisor = start_supervisor(dns.config())
        session = Session(supervisor, allowHosts=[web.target()])
        other = web.url(name="other.mirror.test")
        for _ in range(2):
            receipt = session.run(["curl", "-s", web.url(), other])
            assert receipt["stdout"]["text"].startswith("hello")
            assert network.reached(receipt) == {web.target(): 1}
            assert network.denied(receipt) == {web.target("other.mirror.test"): 1}
            quiet = session.run(["true"])
            assert (quiet["denials"], network.denied(quiet)) == ([], {})
            assert all(host["connections"] == 0 for host in quiet["hosts"])
            crash_server(supervisor)
        session.sh('(sleep 0.1; curl -s "$1") &', web.url())
        wait_until(lambda: len(web.seen) == 3, "the last request")
        closed = session.close()
        assert (network.reached(closed), closed["warnings"]) == ({web.target(): 1}, [])
        wait_until(lambda: not network.proxies(supervisor), "the proxy to go")

"""Closing a month: periods, filters, groups of labels, and refusals."""

import json
import random
import shutil
from datetime import date, datetime, timezone

import pytest

import harness
import test_receipt_log
import varlink_types
from clients_support import KINDS, client_of, node
from harness import MIB, USER
from sessions_support import Session, crash_server
from tenants_support import TRUE, json_lines, logged, printed, refused, tooljail

state = test_receipt_log.state
restart = test_receipt_log.restart
pytestmark = pytest.mark.needs_root

MONTHS = [f"2025-{month:02}-01T00:00:00Z" for month in range(1, 6)]
STARTS = [int(datetime(2025, month, 1, tzinfo=timezone.utc).timestamp()) * harness.SECOND
          for month in range(1, 6)]
TOO_LONG = {"timeoutUsec": 365 * 24 * 3600 * harness.SECOND}


def write_log(state, ends, per_segment=300):
    """`ends` has the time, the uid and the receipt of each call."""
    (state / "receipts").mkdir(0o700, parents=True)
    position = 0
    for first in range(0, len(ends), per_segment):
        text = "".join(json.dumps({
            "v": 1, "type": "end", "at": at, "call": 0, "uid": uid, "chosen": False,
            "id": receipt["id"], "receipt": receipt}, separators=(",", ":")) + "\n"
            for at, uid, receipt in ends[first:first + per_segment])
        (state / f"receipts/00000001-{position:016x}.jsonl").write_text(text)
        position += len(text)


@pytest.fixture(scope="module")
def months(supervisor):
    """A supervisor with four months in its log, whose clock has often stepped back."""
    chance, model = random.Random(1), supervisor.run(TRUE)
    times = [start + step for start in STARTS[1:-1] for step in (-1, 0, 1)]
    times += [chance.randrange(STARTS[0], STARTS[-1]) for _ in range(1500)]
    times.sort(key=lambda at: at + chance.randrange(10**11))
    ends = []
    for number, at in enumerate(times):
        uid = chance.choice([0, USER])
        labels = {key: chance.choice(["", "web", "a b\n", "é"]) for key in ("project", "team")
                  if chance.random() < 0.8}
        ends.append((at, uid, {
            **model, "id": f"call-{number}", "callerUid": uid, "tenant": chance.choice("ab"),
            "outcome": chance.choice(["exited", "timeout"]), "labels": labels,
            "usage": {**model["usage"], "cpuUsec": number, "memoryByteSeconds": 3 * number}}))
    with harness.scratch() as folder:
        write_log(folder / "state", ends)
        with harness.Supervisor(state_dir=folder / "state") as own:
            own.ends = ends
            yield own


def expected(months, month=None, uid=None, labels={}, **fields):
    return [receipt for at, owner, receipt in months.ends
            if (month is None or STARTS[month] <= at < STARTS[month + 1])
            and uid in (None, owner) and labels.items() <= receipt["labels"].items()
            and fields.items() <= receipt.items()]


def figures(rows, keys=()):
    return {(row["callerUid"], row["tenant"], *(row["labels"].get(key) for key in keys)):
            (row["calls"], row["cpuUsec"], row["memoryByteSeconds"]) for row in rows}


def added_up(receipts, keys=()):
    sums = {}
    for receipt in receipts:
        [(name, more)] = figures([{**receipt, **receipt["usage"], "calls": 1}], keys).items()
        sums[name] = tuple(map(sum, zip(sums.get(name, (0, 0, 0)), more)))
    return sums


def await_index(months):
    harness.wait_until(lambda: len(list(months.state_dir.glob("index/*.index"))) >= 5)


@pytest.mark.parametrize("is_indexed", [False, True])
def test_months_tile(months, is_indexed):
    if is_indexed:
        await_index(months)
    seen = []
    for month in range(4):
        period = {"since": MONTHS[month], "until": MONTHS[month + 1]}
        wanted = expected(months, month)
        assert logged(months, **period) == [receipt["id"] for receipt in wanted]
        assert figures(months.call("GetUsage", **period)["tenants"]) == added_up(wanted)
        seen += wanted
    assert len(seen) == len(months.ends)


@pytest.mark.parametrize("uid", [None, USER], ids=["root", "user"])
@pytest.mark.parametrize("which", [
    {"outcome": "timeout"}, {"labels": {"project": "web"}}, {"labels": {"project": ""}},
    {"labels": {"project": "é", "team": "a b\n"}, "outcome": "exited", "tenant": "b"}], ids=str)
def test_filters_select_the_same_in_receipts_and_usage(months, uid, which):
    wanted = expected(months, uid=uid, **which)
    assert wanted and logged(months, uid=uid, **which) == [receipt["id"] for receipt in wanted]
    assert figures(months.call("GetUsage", uid=uid, **which)["tenants"]) == added_up(wanted)


def test_an_id_is_found_by_its_caller_and_by_root(months):
    await_index(months)
    for owner in (0, USER):
        for receipt in expected(months, uid=owner)[::200]:
            assert logged(months, id=receipt["id"]) == [receipt["id"]]
            assert logged(months, uid=USER, id=receipt["id"]) == [receipt["id"]][:owner]
    assert logged(months, id="call-") == []


@pytest.mark.parametrize("keys", [["project"], ["team", "project"], ["none"]], ids=str)
def test_groups_divide_a_tenants_usage(months, keys):
    reply = months.call("GetUsage", since=MONTHS[1], until=MONTHS[2], groupBy=keys)
    varlink_types.check(reply, varlink_types.METHODS["GetUsage"][1])
    assert figures(reply["tenants"], keys) == added_up(expected(months, 1), keys)


def test_many_groups_come_in_pages(restart, state):
    values = [f"{number:\x01<{5 if number % 50 else 256}}" for number in range(4100)] * 2
    random.Random(1).shuffle(values)
    write_log(state, [(1, 0, {"id": "a", "tenant": "t", "outcome": "exited", "labels": {"k": v}})
                      for v in values], per_segment=3000)
    supervisor = restart()
    rows = json.loads(printed(supervisor, "usage", "--json", "--by-label", "k"))["tenants"]
    assert [(row["labels"]["k"], row["calls"]) for row in rows] == [
        (value, 2) for value in sorted(set(values))]
    with client_of("blocking", supervisor.socket) as client:
        assert len(client.usage(group_by=["k"]).tenants) == 4100
    assert node(supervisor.socket, """
        console.log((await client.usage({ groupBy: ["k"] })).tenants.length)""") == "4100\n"


def test_the_command_line_closes_a_month(months):
    period = ["--since", "2025-02", "--until", "2025-03-01"]
    report = json.loads(printed(months, "usage", *period, "--by-label", "team", "--json"))
    assert report["complete"]
    assert figures(report["tenants"], ["team"]) == added_up(expected(months, 1), ["team"])
    table = printed(months, "usage", *period, "--by-label", "team")
    assert len(table.splitlines()) == len(report["tenants"]) + 1 and "team=web" in table
    assert json_lines(printed(
        months, "receipts", *period, "--json", "--label", "team=web", "--outcome", "timeout")
    ) == expected(months, 1, labels={"team": "web"}, outcome="timeout")
    assert json_lines(printed(months, "receipts", "--json", "--id", "call-7")) == [
        months.ends[7][2]]


@pytest.mark.parametrize("kind", KINDS)
def test_python_closes_a_month(months, kind):
    period = {"since": date(2025, 2, 1), "until": datetime(2025, 3, 1, tzinfo=timezone.utc)}
    wanted = expected(months, 1, labels={"team": "web"})
    with client_of(kind, months.socket) as client:
        assert [one.raw for one in client.receipts(**period, labels={"team": "web"})] == wanted
        assert len(list(client.receipts())) == len(months.ends)
        report = client.usage(**period, group_by=["team"])
        with pytest.raises(ValueError, match="time zone"):
            client.usage(until=datetime(2025, 3, 1))
    assert report.complete
    assert sum(row.memory_byte_seconds for row in report.tenants if row.labels == {"team": "web"}
               ) == sum(receipt["usage"]["memoryByteSeconds"] for receipt in wanted)


def test_node_closes_a_month(months):
    ids, report, error = json.loads(node(months.socket, """
        const ids = [], period = { since: new Date(args[0]), until: args[1] };
        for await (const { id } of client.receipts({ ...period, outcome: "timeout" })) ids.push(id);
        console.log(JSON.stringify([ids, await client.usage({ ...period, groupBy: ["team"] }),
            await client.usage({ until: new Date("soon") }).catch((error) => error.name)]));
        """, *MONTHS[1:3]))
    assert ids == [receipt["id"] for receipt in expected(months, 1, outcome="timeout")]
    assert report["complete"] and error == "RangeError"
    assert figures(report["tenants"], ["team"]) == added_up(expected(months, 1), ["team"])


@pytest.mark.parametrize("parameters, saying", [
    ({"until": "soon"}, "until must be a time"), ({"outcome": ""}, "outcome"),
    ({"since": MONTHS[1], "until": MONTHS[1]}, "later than since"),
    ({"until": "1970-01-01T00:00:00Z"}, "later than since"), ({"labels": {"a": 1}}, "labels"),
    ({"labels": {str(key): "" for key in range(33)}}, "more than 32"),
    ({"groupBy": list("abcde")}, "at most 4"), ({"groupBy": ["k" * 65]}, "1 to 64 bytes")])
def test_a_bad_selection_is_named(supervisor, parameters, saying):
    with refused("InvalidRequest", saying):
        supervisor.call("GetUsage", **parameters)


@pytest.mark.parametrize("args, saying", [
    (["usage", "--until", "2026"], "--until takes"), (["usage", "--label", "a"], "KEY=VALUE"),
    (["usage", "--label", "a=1", "--label", "a=2"], "twice"),
    (["receipts", "--outcome", "cancelled"], 'did you mean "canceled"'),
    (["receipts", "--until", "1h", "--follow"], "cannot go with")])
def test_a_bad_flag_is_named(supervisor, args, saying):
    done = tooljail(supervisor, *args)
    assert (done.returncode, done.stdout) == (125, "") and saying in done.stderr


def test_an_old_log_adds_no_memory_seconds(restart, state):
    shutil.copytree(test_receipt_log.VERSION_1, state / "receipts")
    supervisor = restart()
    old = supervisor.call("GetUsage")
    assert "damagedBytes" not in old
    assert {row["memoryByteSeconds"] for row in old["tenants"]} == {None}
    tenant = old["tenants"][0]["tenant"]
    used = supervisor.run(["sleep", "0.1"], tenant=tenant)["usage"]["memoryByteSeconds"]
    new = supervisor.call("GetUsage")["tenants"][0]
    assert (new["calls"], new["memoryByteSeconds"]) == (old["tenants"][0]["calls"] + 1, used)


def refusals(supervisor, **parameters):
    return {(row["callerUid"], row["tenant"]): row["refusals"]
            for row in supervisor.call("GetUsage", **parameters)["tenants"] if row["refusals"]}


def test_refusals_are_counted_by_tenant_and_outlast_a_restart(restart, state):
    supervisor = restart()
    supervisor.run(TRUE, tenant="a", id="once")
    session = Session(supervisor, tenant="b")
    for name, method, fields in [
            ("NotPermitted", "Run", {"argv": TRUE, "tenant": "a", "limits": TOO_LONG}),
            ("NotPermitted", "OpenSession", {"tenant": "a", "limits": TOO_LONG}),
            ("DuplicateId", "Run", {"argv": TRUE, "tenant": "a", "id": "once"}),
            ("NotPermitted", "Run", {"argv": TRUE, "session": session.id, "limits": TOO_LONG}),
            ("NotPermitted", "Run", {"argv": TRUE, "uid": USER, "limits": TOO_LONG}),
            ("InvalidRequest", "Run", {"argv": TRUE, "tenant": "no name"}),
            ("NoSuchSession", "Run", {"argv": TRUE, "session": "none"}),
            ("NotPermitted", "Explain", {"request": {"tenant": "a", "limits": TOO_LONG}})]:
        with refused(name):
            supervisor.call(method, **fields)
    wanted = {(0, "a"): {"NotPermitted": 2, "DuplicateId": 1}, (0, "b"): {"NotPermitted": 1},
              (0, "(other)"): {"InvalidRequest": 1, "NoSuchSession": 1},
              (USER, "default"): {"NotPermitted": 1}}
    assert refusals(supervisor) == refusals(supervisor, groupBy=["k"]) == wanted
    assert list(refusals(supervisor, uid=USER)) == [(USER, "default")]
    assert list(refusals(supervisor, tenant="b")) == [(0, "b")]
    assert not refusals(supervisor, until=MONTHS[0]) and not refusals(supervisor, outcome="exited")
    assert 'tooljail_tenant_refusals_total{caller="0",tenant="a"} 3\n' in printed(
        supervisor, "metrics")
    assert logged(supervisor) == ["once"]

    with refused("NotPermitted"):
        supervisor.run(TRUE, tenant="unasked", limits=TOO_LONG)
    harness.wait_until(lambda: any(" unasked " in path.read_text()
                                   for path in state.glob("receipts/refusals-*")))
    crash_server(supervisor)
    with refused("NotPermitted"):
        supervisor.run(TRUE, tenant="unasked", limits=TOO_LONG)
    supervisor.stop()
    harness.give(state / "receipts", 0)  # as a backup is restored
    assert refusals(restart()) == {**wanted, (0, "unasked"): {"NotPermitted": 2}}


@pytest.mark.parametrize("command, rest", [(["run"], ["--", "tool"]), (["session", "open"], [])])
@pytest.mark.parametrize("flag, error, saying", [
    ("--timeout=365d", "NotPermitted", "above your ceiling"),
    ("--policy=unknown", "InvalidRequest", "unknown policy")])
def test_a_refused_command_line_counts_once(restart, scratch, workspace, command, rest, flag, error,
                                            saying):
    supervisor = restart()
    (scratch / "bin").mkdir()  # a toolchain, without which a refused request is tried again
    shutil.copy("/bin/true", scratch / "bin/tool")
    done = harness.cli(*command, "--socket", supervisor.socket, flag, *rest,
                       cwd=workspace, env={"PATH": f"{scratch}/bin:/usr/bin"})
    assert done.returncode == 125 and saying in done.stderr
    assert refusals(supervisor) == {(0, "default"): {error: 1}}


def test_a_flood_of_refusals_takes_no_room_from_receipts(restart, state):
    supervisor = restart({"logSize": "64K"})
    supervisor.run(TRUE, id="kept", tenant="runs")
    with supervisor.connect() as connection:
        for first in range(0, 10000, 100):
            for number in range(first, first + 100):
                connection.send("Run", {"argv": TRUE, "tenant": f"t{number}", "limits": TOO_LONG})
            assert all("error" in connection.receive() for _ in range(100))
    rows = json.loads(printed(supervisor, "usage", "--json"))["tenants"]
    assert sum(row["refusals"].get("NotPermitted", 0) for row in rows) == 10000
    assert all(path.stat().st_size <= MIB for path in state.glob("receipts/refusals-*"))
    assert logged(supervisor) == ["kept"]
    supervisor.run(TRUE, tenant="later")
    metrics = printed(supervisor, "metrics")
    assert metrics.count("tooljail_tenant_refusals_total{") == 257
    assert 'tooljail_tenant_calls_total{caller="0",tenant="later"}' in metrics

"""The receipt log's index is only ever a help, and GetUsage answers from it."""

import json
import shutil

import pytest

import harness
import tenants_support
import test_receipt_log
import varlink_types
from harness import USER
from tenants_support import TRUE, printed, refused, run_many
from test_receipt_log import outcomes, segments

submit = tenants_support.submit
state = test_receipt_log.state
restart = test_receipt_log.restart

SMALL = {"logSize": "256K"}


def wait_for_index(state):
    complete = [path.stem for path in segments(state)[:-1]]
    assert complete
    harness.wait_until(
        lambda: complete == sorted(path.stem for path in state.glob("index/*.index")))


def cut(folder):
    for path in folder.iterdir():
        path.write_bytes(path.read_bytes()[:-8])


def block(folder):
    shutil.rmtree(folder)
    folder.touch()


@pytest.mark.parametrize("spoil", [lambda folder: None, shutil.rmtree, cut, block],
                         ids=["kept", "removed", "cut", "blocked"])
def test_crash_is_recovered_whatever_became_of_the_index(restart, state, submit, spoil):
    supervisor = restart(SMALL)
    submit(supervisor, "running", id="open")
    first = supervisor.run(TRUE, id="first")
    run_many(supervisor, 20)
    wait_for_index(state)
    supervisor.kill()
    spoil(state / "index")

    supervisor = restart(SMALL)
    assert outcomes(supervisor)[21:] == [("open", "interrupted")]
    assert supervisor.call("GetReceipt", id="first")["receipt"]["usage"] == first["usage"]
    with refused("DuplicateId"):
        supervisor.run(TRUE, id="first")
    supervisor.run(TRUE)
    [row] = supervisor.call("GetUsage")["tenants"]
    assert row["outcomes"] == {"exited": 22, "interrupted": 1}
    if spoil is block:
        assert "index is kept only in memory" in supervisor.log()
    else:
        wait_for_index(state)


def test_usage_shows_a_caller_only_its_own(restart, state):
    supervisor = restart(SMALL)
    supervisor.run(TRUE, uid=USER, tenant="a")
    run_many(supervisor, 10, tenant="a")
    wait_for_index(state)
    reply = supervisor.call("GetUsage")
    varlink_types.check(reply, varlink_types.METHODS["GetUsage"][1])
    assert [(row["callerUid"], row["calls"]) for row in reply["tenants"]] == [(0, 10), (USER, 1)]
    assert supervisor.call("GetUsage", uid=USER) == {"tenants": reply["tenants"][1:]}
    assert supervisor.call("GetUsage", tenant="b") == {"tenants": []}


@pytest.mark.parametrize("count", [2000, 2001])
def test_usage_of_many_tenants_comes_in_pages(restart, state, count):
    tenants = [f"t{number}" for number in range(count)]
    records = [{"v": 1, "type": "end", "at": 1, "call": 0, "uid": 0, "chosen": False, "id": name,
                "receipt": {"tenant": name, "outcome": "exited"}} for name in tenants]
    (state / "receipts").mkdir(0o700, parents=True)
    (state / "receipts/00000001-0000000000000000.jsonl").write_text(
        "".join(json.dumps(record, separators=(",", ":")) + "\n" for record in records))
    supervisor = restart()
    page = supervisor.call("GetUsage")
    assert (len(page["tenants"]), "cursor" in page) == (2000, count > 2000)
    report = json.loads(printed(supervisor, "usage", "--json"))
    assert [row["tenant"] for row in report["tenants"]] == sorted(tenants)


@pytest.mark.parametrize("name, value", [
    ("since", "today"), ("tenant", "x" * 65), ("cursor", "x"), ("callerUid", 0)])
def test_bad_parameters_are_named(supervisor, name, value):
    with refused("InvalidRequest", name):
        supervisor.call("GetUsage", **{name: value})

"""`tooljail mcp --per-call`."""

import json

import pytest

from harness import wait_until
from mcp_client import META, TOY, Rig, text


@pytest.fixture
def rig(supervisor, workspace):
    with Rig(supervisor, workspace) as made:
        yield made


@pytest.mark.parametrize("spares", [0, 2])
def test_nothing_carries_over_but_granted_files(rig, spares):
    client = rig.gateway("--per-call", "--spares", spares)
    assert [client.value("count") for _ in range(3)] == [1, 1, 1]
    for path in ["kept", "/tmp/lost"]:
        client.value("put", path=path, text="data")
    assert client.value("get", path="kept") == "data"
    assert "No such file" in client.failure("get", path="/tmp/lost")
    assert client.close() == 0

    receipts = [receipt for receipt in rig.receipts() if receipt["mcp"]["role"] == "call"]
    assert sorted(r["mcp"]["tool"] for r in receipts) == ["count"] * 3 + ["get"] * 2 + ["put"] * 2
    assert len({receipt["id"] for receipt in receipts}) == 7
    assert rig.supervisor.call("GetReceipt", id=receipts[0]["id"])["receipt"]["command"] == TOY[0]


def test_a_call_takes_a_spare_which_is_then_replaced(rig):
    client = rig.gateway("--per-call", "--spares", 1)
    wait_until(lambda: len(rig.calls()) == 2)
    before = {call["id"] for call in rig.calls()}
    client.value("count")
    [used] = wait_until(rig.receipts)
    assert used["id"] in before
    wait_until(lambda: len({call["id"] for call in rig.calls()} - before) == 1)


def test_a_spare_has_had_the_handshake_and_the_log_level(rig):
    client = rig.gateway("--per-call", "--spares", 1)
    client.request("logging/setLevel", level="error")
    for _ in range(2):  # one started before the level was set, and one after
        seen = [json.loads(line) for line in client.value("seen")]
        assert [message["method"] for message in seen] == [
            "initialize", "notifications/initialized", "logging/setLevel", "tools/call"]
        assert seen[0]["params"]["clientInfo"]["name"] == "test"
    assert not client.others


def test_every_server_has_the_clients_current_roots(rig):
    client = rig.gateway("--per-call", roots=[{"uri": "file:///a"}])
    assert [client.value("roots") for _ in range(3)] == [[{"uri": "file:///a"}]] * 3
    client.roots = [{"uri": "file:///b"}]
    client.send(method="notifications/roots/list_changed")
    assert [client.value("roots") for _ in range(3)] == [[{"uri": "file:///b"}]] * 3


def test_stateless_calls(rig):
    client = rig.gateway("--per-call", initialize=False)
    for _ in range(2):
        seen = json.loads(text(client.request("tools/call", name="seen", _meta=META)["result"]))
        assert [json.loads(line)["method"] for line in seen] == ["server/discover", "tools/call"]
    assert not client.others


def test_calls_run_at_once(rig):
    client = rig.gateway("--per-call")
    numbers = [client.start_call("meet", name=name, count=4) for name in "abcd"]
    assert [json.loads(text(client.answer(number)["result"])) for number in numbers] == [*"abcd"]


def test_more_calls_than_jails_wait_their_turn(rig):
    client = rig.gateway("--per-call", "--spares", 0)
    numbers = [client.start_call("echo", value=value) for value in range(20)]
    assert [int(text(client.answer(number)["result"])) for number in numbers] == [*range(20)]


def test_requests_of_several_servers_get_different_ids(rig):
    client = rig.gateway("--per-call")
    numbers = {name: client.start_call("ask", question=name) for name in "ab"}
    asks = [client.receive(), client.receive()]
    assert asks[0]["id"] != asks[1]["id"]
    for ask in asks:
        client.send(id=ask["id"], result=ask["params"])
    for name, number in numbers.items():
        assert json.loads(text(client.answer(number)["result"])) == {"message": name}


def test_cancellation_kills_that_jail_alone(rig):
    client = rig.gateway("--per-call")
    first = rig.hang(client)
    [doomed] = rig.sleepers()
    rig.hang(client)
    client.send(method="notifications/cancelled", params={"requestId": first})
    [receipt] = wait_until(rig.receipts)
    assert (receipt["outcome"], receipt["mcp"]["tool"]) == ("canceled", "hang")
    assert len(rig.sleepers()) == 1 and doomed not in rig.sleepers()
    assert client.value("count") == 1 and not client.others


def test_the_deadline_starts_with_the_call(rig):
    client = rig.gateway("--per-call", "--timeout", "2s", "--start-timeout", "30s")
    assert "timeout of 2s" in client.failure("hang", mark="mark")
    assert not rig.sleepers()
    assert client.value("count") == 1  # in a spare that is older than the timeout


def test_one_jail_cannot_answer_for_another(rig):
    client = rig.gateway("--per-call")
    victim = rig.hang(client)
    client.value("raw", line=json.dumps({"id": victim, "result": {}}))
    client.value("raw", line=json.dumps({"method": "notifications/tools/list_changed"}))
    client.value("progress")
    assert [message.get("method") for message in client.others] == ["notifications/progress"]


def test_a_server_that_stops_starting_fails_each_call_and_is_not_started_in_a_loop(rig):
    client = rig.gateway("--per-call", "--spares", 1,
                         server=["sh", "-c", 'mkdir once && exec "$@"', "sh", *TOY])
    assert "File exists" in client.failure("count")
    client.request("ping")
    assert client.close() == 0
    assert len(rig.receipts()) <= 4


def test_a_task_and_a_repeated_id_are_refused(rig):
    client = rig.gateway("--per-call")
    assert "task" in client.request("tools/call", name="count", task={})["error"]["message"]
    number = rig.hang(client)
    client.send(id=number, method="ping")
    assert "same id" in client.answer(number)["error"]["message"]

"""Calls that a 2026-07-28 server answers with a task, where the gateway has several jails."""

import json
import shutil

import pytest

from harness import wait_until
from mcp_client import FOLDER, META, Rig, text

SERVER = ["/usr/bin/python3", "-ISB", "task_server.py"]
WITH_TASKS = {**META, "io.modelcontextprotocol/clientCapabilities":
              {"extensions": {"io.modelcontextprotocol/tasks": {}}}}


@pytest.fixture
def rig(supervisor, workspace):
    shutil.copy(FOLDER / "task_server.py", workspace)
    with Rig(supervisor, workspace) as made:
        yield made


def gateway(rig, mode, *args):
    """With "tools", the tools `a` and `b` have a lasting jail each, and others the main one."""
    tools = rig.tools_file({"default": {}, "tools": {"a": {"policy": "readonly"},
                                                     "b": {"limits": {"memory": "99M"}}}})
    flags = ["--per-call", "--spares", 0] if mode == "per-call" else ["--tools", tools]
    return rig.gateway(*flags, *args, server=SERVER, initialize=False)


def begin(client, tool, until):
    result = client.request("tools/call", name=tool, arguments={"until": until},
                            _meta=WITH_TASKS)["result"]
    assert result["resultType"] == "task"
    return result["taskId"]


def ask(client, verb, task, **params):
    result = client.request(f"tasks/{verb}", taskId=task, _meta=WITH_TASKS, **params)["result"]
    assert result.get("taskId", task) == task
    return result


@pytest.mark.parametrize("mode", ["per-call", "tools"])
def test_tasks_complete_in_their_own_jails_although_their_ids_clash(rig, mode):
    client = gateway(rig, mode)
    tasks = {name: begin(client, name, name) for name in "abc"}
    assert tasks["a"] == "1" and len({*tasks.values()}) == 3
    for name, task in tasks.items():
        assert ask(client, "get", task)["status"] == "working"
        ask(client, "update", task, inputResponses={"for": name})
        (rig.workspace / name).touch()
        assert json.loads(text(ask(client, "get", task)["result"])) == {"until": name, "for": name}
    if mode == "per-call":
        wait_until(lambda: rig.roles() == ["server"])
    assert [ask(client, "get", task)["status"] for task in tasks.values()] == ["completed"] * 3
    assert "no such task" in client.request("tasks/get", taskId="9")["error"]["message"]


def test_canceling_a_task_ends_its_jail_alone(rig):
    client = gateway(rig, "per-call")
    first, second = begin(client, "a", "never"), begin(client, "b", "never")
    assert ask(client, "cancel", second) == {"resultType": "complete"}
    assert [receipt["mcp"]["tool"] for receipt in wait_until(rig.receipts)] == ["b"]
    assert ask(client, "get", second)["status"] == "cancelled"
    assert ask(client, "get", first)["status"] == "working"


@pytest.mark.parametrize("mode", ["per-call", "tools"])
def test_the_task_of_a_lost_server_has_failed(rig, mode):
    client = gateway(rig, mode)
    task = begin(client, "a", "never")
    ask(client, "update", task, inputResponses={"crash": True})
    state = ask(client, "get", task)
    assert (state["status"], state["createdAt"]) == ("failed", "2026-07-28T00:00:00Z")
    assert "tasks: giving up" in state["error"]["message"]


def test_at_the_deadline_a_task_is_stopped_unless_it_has_ended_unseen(rig):
    client = gateway(rig, "per-call", "--timeout", "2s", "--start-timeout", "30s")
    endless, done = begin(client, "a", "never"), begin(client, "b", ".")
    wait_until(lambda: len(rig.receipts()) == 2)
    assert "timeout of 2s (--timeout)" in ask(client, "get", endless)["error"]["message"]
    assert ask(client, "get", done)["status"] == "completed" and not client.others


def test_a_subscription_covers_only_the_main_servers_tasks(rig):
    client = gateway(rig, "tools")
    tasks = [begin(client, "main", "never"), begin(client, "a", "never")]
    client.start("subscriptions/listen", notifications={"taskIds": tasks}, _meta=WITH_TASKS)
    assert client.receive()["params"]["notifications"] == {"taskIds": tasks[:1]}


def test_the_oldest_ended_task_is_forgotten(rig):
    client = gateway(rig, "tools")
    waiting, ended = begin(client, "a", "never"), begin(client, "a", ".")
    for _ in range(1022):
        begin(client, "a", "never")
    assert ask(client, "get", ended)["status"] == "completed"
    begin(client, "a", "never")
    assert "error" in client.request("tasks/get", taskId=ended)
    assert ask(client, "get", waiting)["status"] == "working"


def test_a_lasting_server_keeps_its_slot_while_it_has_a_task(start_supervisor, rig):
    with Rig(start_supervisor({"budget": {"running": 1}}), rig.workspace) as tight:
        client = gateway(tight, "tools", "--start-timeout", "2s")
        task = begin(client, "main", "done")
        refused = client.request("tools/call", name="a", arguments={}, _meta=WITH_TASKS)
        assert 'budget "running" of 1' in text(refused["result"])
        (rig.workspace / "done").touch()
        assert ask(client, "get", task)["status"] == "completed"
        begin(client, "a", ".")


def test_a_task_whose_end_was_announced_outlasts_its_server(rig):
    client = gateway(rig, "tools")
    done, other = begin(client, "main", "."), begin(client, "main", "never")
    ask(client, "update", done, inputResponses={"announce": 1})
    assert [message["params"]["status"] for message in client.others] == ["completed"]
    client.request("tasks/update", taskId=other, inputResponses={"crash": 1}, _meta=WITH_TASKS)
    assert ask(client, "get", other)["status"] == "failed"
    result = ask(client, "get", done)
    assert (result["resultType"], result["status"]) == ("complete", "completed")


def test_a_task_that_has_expired_gives_up_its_jail(rig):
    client = gateway(rig, "per-call")
    task = begin(client, "a", "never")
    ask(client, "update", task, inputResponses={"expire": 1})
    assert "call" in rig.roles()
    assert client.request("tasks/get", taskId=task, _meta=WITH_TASKS)["error"]["code"] == -32602
    wait_until(lambda: "call" not in rig.roles())

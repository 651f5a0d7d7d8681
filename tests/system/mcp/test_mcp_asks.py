"""What a client says about a server's request reaches that server, where there are several."""

import json

import pytest

from mcp_client import Rig, text


@pytest.fixture(params=["per-call", "tools"])
def client(request, supervisor, workspace):
    """With a tools file, `heard` and `ask_any` have a lasting jail each."""
    with Rig(supervisor, workspace) as rig:
        tools = rig.tools_file({"default": {}, "tools": {"heard": {"policy": "readonly"},
                                                         "ask_any": {"limits": {"memory": "99M"}}}})
        yield rig.gateway(*(["--tools", tools] if request.param == "tools"
                            else ["--per-call", "--spares", 0]))


def finish(client, ask, number):
    client.send(id=ask["id"], result={})
    return [message["params"] for message in json.loads(text(client.answer(number)["result"]))]


def test_progress_goes_to_the_server_that_asked_although_tokens_clash(client):
    meta = {"_meta": {"progressToken": "same"}}
    number = client.start_call("heard", **meta)
    ask = client.receive()
    client.start_call("ask_any", method="sampling/createMessage", params=meta)
    other = client.receive()
    for progress, which in enumerate([other, ask, other]):
        client.send(method="notifications/progress",
                    params={**which["params"]["_meta"], "progress": progress})
    client.send(method="notifications/progress", params={"progressToken": "same", "progress": 9})
    assert finish(client, ask, number) == [{"progressToken": "same", "progress": 1}]


def test_so_does_a_cancellation_but_not_a_late_one_of_the_clients_own_request(client):
    number = client.start_call("heard")
    ask = client.receive()
    client.send(method="notifications/cancelled", params={"requestId": 1})
    client.send(method="notifications/cancelled", params={"requestId": ask["id"], "reason": "no"})
    assert finish(client, ask, number) == [{"requestId": 0, "reason": "no"}]


def test_a_task_of_the_clients_belongs_to_the_server_that_asked_for_it(client):
    number = client.start_call("heard", task={}, _meta={"progressToken": 5}, then="tasks/result",
                               taskId="t")
    first = client.receive()
    client.send(id=first["id"], result={"task": {"taskId": "t", "status": "working"}})
    second = client.receive()
    assert "no such task" in client.value("ask_any", method="tasks/result",
                                          params={"taskId": "t"})["error"]["message"]
    client.send(method="notifications/progress", params=first["params"]["_meta"])
    client.send(method="notifications/tasks/status", params={"taskId": "t"})
    assert finish(client, second, number) == [{"progressToken": 5}, {"taskId": "t"}]
    for method in ["tasks/result", "tasks/list"]:
        answer = client.value("ask_any", method=method, params={"taskId": "t"})
        assert "no such task" in answer["error"]["message"]

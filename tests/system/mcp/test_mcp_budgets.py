"""`tooljail mcp` under a small budget of running calls."""

import contextlib

import pytest

from harness import USER, output, wait_until
from mcp_client import META, Rig

TOOLS = {"default": {}, "tools": {"count": {"policy": "readonly"},
                                  "echo": {"limits": {"memory": "99M"}}}}


@pytest.fixture
def budgeted(start_supervisor, workspace):
    with contextlib.ExitStack() as rigs:
        def make(running, whose="tenant", **more):
            budget = {"running": running}
            config = {"tenant": {"callers": [{"user": 0, "tenantBudget": budget}]},
                      "caller": {"callers": [{"user": 0, "budget": budget}]},
                      "host": {"budget": budget}}[whose]
            return rigs.enter_context(Rig(start_supervisor({**config, **more}), workspace))
        yield make


@pytest.mark.parametrize("running, whose, mode", [
    (4, "tenant", ["--per-call"]), (2, "caller", ["--per-call"]), (1, "host", ["--per-call"]),
    (2, "host", []), (1, "tenant", []),
])
def test_every_call_runs_whatever_the_budget(budgeted, running, whose, mode):
    rig = budgeted(running, whose)
    client = rig.gateway(*mode, "--tools", rig.tools_file(TOOLS))
    if mode:
        wait_until(lambda: len(rig.calls()) >= running)
    assert client.value("count") == 1
    assert client.value("echo", value=7) == 7
    assert client.value("put", path="file") == 0
    assert client.request("tools/list")["result"]["tools"]


def test_spares_yield_to_another_program_and_come_back(budgeted):
    rig = budgeted(3)
    client = rig.gateway("--per-call")
    wait_until(lambda: rig.roles() == ["server", "spare", "spare"])
    assert output(rig.supervisor.run(["echo", "ran"], tenant=rig.tenant)) == "ran\n"
    assert rig.roles() == ["server", "spare"]
    assert client.value("count") == 1
    wait_until(lambda: rig.roles() == ["server", "spare", "spare"])
    assert "has ended" not in client.log()


def test_a_lasting_server_stays_while_there_is_room_and_the_idlest_goes_first(budgeted):
    rig = budgeted(2)
    client = rig.gateway("--tools", rig.tools_file(TOOLS))
    assert (client.value("count"), client.value("echo", value=7)) == (1, 7)
    assert client.value("count") == 2
    assert client.log().count("to make room") == 1


def test_an_idle_server_also_goes_if_others_hold_the_rest(budgeted):
    rig = budgeted(2)
    with rig.supervisor.start(["sleep", "1000"], tenant=rig.tenant):
        assert rig.gateway("--per-call").value("count") == 1


def test_but_not_for_strangers_who_fill_the_host(budgeted):
    rig = budgeted(2, "host")
    client = rig.gateway("--tools", rig.tools_file(TOOLS), "--start-timeout", "4s")
    with rig.supervisor.start(["sleep", "1000"], uid=USER):
        assert "the host's budget" in client.failure("count")
    assert "to make room" not in client.log()


def test_a_subscription_does_not_keep_a_call_waiting(budgeted):
    client = budgeted(1).gateway("--per-call", initialize=False)
    listening = client.start("subscriptions/listen", _meta=META)
    assert not client.request("tools/call", name="count", _meta=META)["result"]["isError"]
    assert [message["params"]["requestId"] for message in client.others] == [listening]


@pytest.mark.parametrize("whose, args, config", [("tenant", ["--start-timeout", "2s"], {}),
                                                 ("caller", [], {"queueTimeout": "1s"})])
def test_a_call_that_cannot_run_is_told_the_budget(budgeted, whose, args, config):
    rig = budgeted(1, whose, **config)
    client = rig.gateway("--tools", rig.tools_file(TOOLS), *args)
    rig.hang(client)
    message = client.failure("count")
    assert f"the {whose}'s budget \"running\" of 1 is used up" in message
    assert "--start-timeout" not in message and len(rig.sleepers()) == 1


def test_so_is_a_client_whose_only_server_cannot_start(budgeted):
    rig = budgeted(1, "host")
    with rig.supervisor.start(["sleep", "1000"]):
        client = rig.gateway("--start-timeout", "1s", initialize=False)
        assert "the host's budget" in client.request("initialize")["error"]["message"]
    assert rig.logged()[0]["labels"]["mcp.stopped"] == "budget"
    client.initialize()

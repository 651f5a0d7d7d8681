"""What the supervisor's log says of the gateway's jails."""

import pytest

from harness import wait_until
from mcp_client import Rig


@pytest.fixture
def rig(supervisor, workspace):
    with Rig(supervisor, workspace) as made:
        yield made


def labels(rig):
    return sorted(tuple(receipt["labels"].values()) for receipt in rig.logged())


@pytest.mark.parametrize("spares", [0, 1])
def test_each_jail_has_its_role_and_tool(rig, spares):
    client = rig.gateway("--per-call", "--spares", spares, "--label", "job=7")
    wait_until(lambda: rig.roles() == ["server"] + ["spare"] * spares)
    client.value("count")
    wait_until(lambda: rig.receipts() and rig.roles() == ["server"] + ["spare"] * spares)
    assert client.close() == 0
    assert labels(rig) == [("7", "call", "count"), ("7", "server"),
                           *[("7", "spare", "unneeded")] * spares]


def test_so_has_a_command_of_the_shell(rig):
    rig.shell().call("run", command="true")
    assert rig.logged()[0]["labels"] == {"mcp.role": "call", "mcp.tool": "run"}


@pytest.mark.parametrize("mode, tool", [([], {}), (["--per-call"], {"mcp.tool": "hang"})])
def test_a_missed_deadline_is_told_from_a_cancellation(rig, mode, tool):
    client = rig.gateway(*mode, "--timeout", "1s", "--start-timeout", "30s")
    client.failure("hang", mark="mark")
    [receipt] = rig.logged()
    assert receipt["labels"] == {"mcp.role": "call" if mode else "server", **tool,
                                 "mcp.stopped": "deadline"}
    assert "missed a deadline" in receipt["message"]
    assert "timeout of 1s" in rig.receipts()[0]["mcp"]["stopped"]


@pytest.mark.parametrize("own, added", [
    ({"mcp.role": "mine", "mcp.tool": "too", "mcp.stopped": "never"}, {}),
    ({f"k{n}": "v" for n in range(31)}, {"mcp.role": "call"}),
    ({f"k{n}": "v" for n in range(32)}, {}),
], ids=["same keys", "room for one", "no room"])
def test_the_users_labels_stay_as_they_are(rig, own, added):
    client = rig.gateway("--per-call", *(f"--label={key}={value}" for key, value in own.items()))
    client.send(method="notifications/cancelled", params={"requestId": rig.hang(client)})
    [receipt] = wait_until(rig.logged)
    assert receipt["labels"] == {**own, **added} and "client canceled" in receipt["message"]


def test_a_tools_name_becomes_a_short_plain_label(rig):
    client = rig.gateway("--per-call")
    client.start_call("\x1bé" + "x" * 500)
    [call] = wait_until(lambda: [call for call in rig.calls() if "mcp.tool" in call["labels"]])
    assert call["labels"]["mcp.tool"] == "???" + "x" * 125

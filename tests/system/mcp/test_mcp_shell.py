"""`tooljail mcp-shell`."""

import json

import pytest

from harness import KIB, wait_until
from mcp_client import META, Rig, text


@pytest.fixture
def rig(supervisor, workspace):
    with Rig(supervisor, workspace) as made:
        yield made


def test_a_result_has_output_outcome_and_usage_in_both_forms(rig):
    client = rig.shell()
    result = client.call("run", command="echo out; printf err >&2; exit 3")
    structured = result["structuredContent"]
    assert result["isError"] and (structured["outcome"], structured["exitCode"]) == ("exited", 3)
    assert (structured["stdout"]["text"], structured["stderr"]["text"]) == ("out\n", "err")
    assert structured["usage"]["wallUsec"] > 0
    assert text(result).startswith("out\n[stderr]\nerr\n[exited] ")
    assert "Usage: time" in text(result)
    assert not client.call("run", command="cat")["isError"]  # its input is not the client's
    assert wait_until(rig.receipts)[0]["id"] == structured["id"]


def test_each_command_has_a_fresh_jail(rig, scratch):
    (scratch / "secret").touch()
    client = rig.shell()
    assert not client.call("run", command="touch kept /tmp/lost && ls /tmp/lost")["isError"]
    assert not client.call("run", command="ls kept")["isError"]
    for path in ["/tmp/lost", scratch / "secret"]:
        assert "No such file" in client.failure("run", command=f"ls {path}")
    assert not rig.shell("--read", scratch / "secret").call("run", command=f"ls {path}")["isError"]


def test_the_model_is_told_where_the_jail_has_the_workspace(rig):
    client = rig.shell("--workspace-at", "/workspace")
    assert text(client.call("run", command="pwd")).startswith("/workspace\n")
    tool, = client.request("tools/list")["result"]["tools"]
    assert "The workspace, /workspace, is" in tool["description"]


def test_denials_and_limits_are_named(rig):
    result = rig.shell("--policy", "strict").call(
        "run", command="/usr/bin/python3 -c 'import socket; socket.socket()'")
    assert result["structuredContent"]["denials"][0]["target"] == "socket"
    assert result["isError"] and "syscall socket" in text(result)
    assert "[timeout]" in rig.shell("--timeout", "200ms").failure("run", command="sleep 1000")


def test_hints_are_passed_on_in_both_forms(rig):
    client = rig.shell("--policy", "readonly")
    result = client.call("run", command="touch file")
    hint, = result["structuredContent"]["hints"]
    assert "--policy workspace" in hint and f"\nHint: {hint}\n" in text(result)
    assert client.call("run", command="true")["structuredContent"]["hints"] == []


def test_long_and_binary_output(rig):
    client = rig.shell()
    result = client.call("run", command="seq 100000")
    assert result["structuredContent"]["stdout"]["truncated"] and len(text(result)) < 65 * KIB
    assert text(result).startswith("1\n2\n") and "\n100000\n" in text(result)
    assert "bytes left out]" in text(result)
    assert "left out" not in text(rig.shell("--output", "1M").call("run", command="seq 100000"))

    result = client.call("run", command=r"printf 'a\377\0b'")
    assert result["structuredContent"]["stdout"]["base64"] == "Yf8AYg=="
    assert text(result).startswith("a\ufffd\ufffdb\n")


def test_bad_calls(rig):
    client = rig.shell()
    for arguments in [{}, {"command": None}, {"command": "true", "workspace": "/"},
                      {"command": "true", "timeout": 1}]:
        assert 'arguments, each once: "command" (string).' in client.failure("run", **arguments)
    assert "must be a string" in client.failure("run", command=1)
    assert "NUL" in client.failure("run", command="true\0")
    assert "at most 131071 bytes" in client.failure("run", command="#" * 128 * KIB)
    assert not client.call("run", command="#" * (128 * KIB - 1))["isError"]
    assert "not found" in client.failure("run", command="--version")
    assert client.request("tools/call", name="walk")["error"]["code"] == -32602
    assert client.request("resources/list")["error"]["code"] == -32601
    client.send_line('{"id":0,"method":"ping","method":"ping"}')
    assert client.answer(0)["error"]["code"] == -32600
    assert "missing" in rig.shell("--read", "missing").failure("run", command="true")


def test_calls_run_at_once_and_the_rest_wait(rig):
    client = rig.shell()
    command = "touch meet-%d; until [ $(ls meet-* | wc -l) -ge 4 ]; do sleep 0.05; done; echo %d"
    numbers = [client.start_call("run", command=command % (n, n)) for n in range(20)]
    assert [int(text(client.answer(number)["result"]).split()[0]) for number in numbers] == [
        *range(20)]


def test_the_calls_under_way_have_at_most_128_mib(rig):
    client = rig.shell()
    head = '{"id":"%s","method":"tools/call","params":{"name":"run","arguments":{"command":"%s"'
    for name, command in [("a", "sleep 1000"), ("b", "sleep 1000"), ("c", "true")]:
        client.send_line(head % (name, command) + " " * (43 * KIB * KIB) + "}}}")
    assert "Too many calls" in text(client.answer("c")["result"])
    assert not client.call("run", command="true")["isError"]


def test_cancellation_and_closing_end_the_command(rig):
    client = rig.shell()
    number = client.start_call("run", command="sleep 1000")
    wait_until(rig.sleepers)
    client.send(method="notifications/cancelled", params={"requestId": number})
    assert wait_until(rig.receipts)[0]["outcome"] == "canceled"
    assert client.request("ping")["result"] == {} and not client.others

    client.start_call("run", command="sleep 1000")
    wait_until(rig.sleepers)
    assert client.close() == 0 and not rig.sleepers()


@pytest.mark.parametrize("asked, offered", [
    *((version, version) for version in ["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"]),
    ("2026-07-28", "2025-11-25"), ("1999-01-01", "2025-11-25"),
])
def test_the_handshake(rig, asked, offered):
    assert rig.shell(initialize=False).initialize(asked)["protocolVersion"] == offered


def test_the_description_states_the_jails_terms(rig):
    [tool] = rig.shell("--policy", "readonly", "--timeout", "45s").request(
        "tools/list")["result"]["tools"]
    assert all(word in tool["description"] for word in [str(rig.workspace), "read-only", "45s"])


def test_a_batch_gets_one_answer(rig):
    client = rig.shell()
    client.send_line(json.dumps([
        {"id": "a", "method": "tools/call",
         "params": {"name": "run", "arguments": {"command": ":"}}},
        {"method": "notifications/initialized"}, {"id": "b", "method": "ping"}, 5]))
    assert {message.get("id"): "result" in message for message in client.receive()} == {
        "a": True, "b": True, None: False}
    client.send_line(json.dumps([{"id": n, "method": "ping"} for n in range(17)]))
    assert "at most 16" in client.receive()["error"]["message"]


def test_the_stateless_revision(rig):
    client = rig.shell(initialize=False)
    found = client.request("server/discover", _meta=META)["result"]
    assert "2026-07-28" in found["supportedVersions"] and found["capabilities"] == {"tools": {}}
    assert found["_meta"]["io.modelcontextprotocol/serverInfo"]["name"] == "tooljail"
    for result in [found, client.request("tools/list", _meta=META)["result"]]:
        assert (result["resultType"], result["ttlMs"], result["cacheScope"]) == (
            "complete", 0, "private")
    result = client.request("tools/call", name="run", arguments={"command": ":"}, _meta=META)
    assert result["result"]["resultType"] == "complete"

    version = "io.modelcontextprotocol/protocolVersion"
    error = client.request("tools/list", _meta={**META, version: "2099-01-01"})["error"]
    assert error["code"] == -32022
    assert error["data"] == {"supported": found["supportedVersions"], "requested": "2099-01-01"}
    assert client.request("tools/list", _meta={version: "2026-07-28"})["error"]["code"] == -32602

"""`tooljail mcp --tools`."""

import json

import jsonschema
import pytest

from harness import SOURCE, wait_until
from mcp_client import TOY, Rig


@pytest.fixture
def rig(supervisor, workspace):
    with Rig(supervisor, workspace) as made:
        yield made


@pytest.mark.parametrize("mode", [[], ["--per-call"]])
def test_each_tool_has_its_own_rights(rig, scratch, mode):
    (scratch / "extra").write_text("extra")
    (rig.workspace / "private").write_text("private")
    client = rig.gateway(*mode, "--tools", rig.tools_file({
        "default": {"policy": "readonly"},
        "tools": {"put": {}, "get": {"read": [scratch / "extra"], "hide": ["private"]}},
    }))
    assert client.value("put", path="file", text="abc") == 3
    assert "Read-only" in client.failure("put_too", path="file")  # the same code
    assert client.value("get", path="file") == "abc"
    assert client.value("get", path=scratch / "extra") == "extra"
    assert '"private"' not in client.call("get", path="private")["content"][0]["text"]
    assert rig.gateway().value("get", path="private") == "private"


def test_without_per_call_equal_rights_share_a_lasting_server(rig):
    client = rig.gateway("--tools", rig.tools_file({
        "default": {}, "tools": {"count": {"policy": "readonly"}, "seen": {"policy": "readonly"}}}))
    assert client.value("count") == 1 and client.value("echo", value=0) == 0
    assert client.value("count") == 2
    assert [json.loads(line)["params"]["name"] for line in client.value("seen")[2:]] == [
        "count", "count", "seen"]
    assert len(rig.calls()) == 2


def test_limits_hosts_and_a_policy_file_beside_the_tools_file(rig, scratch):
    (scratch / "own.json").write_text('{"extends": "strict"}')
    client = rig.gateway("--start-timeout", "30s", "--tools", rig.tools_file("""{
        // Comments are fine.
        "default": {},
        "tools": {
            "hang": {"limits": {"timeout": "300ms", "memory": "100M"}},
            "socket": {"policy": "own.json"},
            "get": {"allowHosts": ["granted.invalid"]},
        },
    }"""))
    assert "timeout of 300ms" in client.failure("hang", mark="mark")
    assert wait_until(rig.receipts)[0]["limits"]["memoryBytes"] == 100 << 20
    assert "syscall socket" in client.failure("socket")
    assert "HTTPS_PROXY" in client.value("get", path="/proc/self/environ")
    assert "HTTPS_PROXY" not in rig.gateway().value("get", path="/proc/self/environ")


@pytest.mark.parametrize("content, left_out", [
    ({"default": {}, "tools": {"put": "deny"}}, lambda name: name == "put"),
    ({"default": "deny", "tools": {"seen": {}, "get": {}}},
     lambda name: name not in ("seen", "get")),
])
def test_a_denied_tool_is_not_listed_and_not_called(rig, content, left_out):
    everything = rig.client(TOY).request("tools/list")["result"]["tools"]
    client = rig.gateway("--tools", rig.tools_file(content))
    assert client.request("tools/list")["result"]["tools"] == [
        tool for tool in everything if not left_out(tool["name"])]
    for name in ["put", "PUT"]:
        error = client.request("tools/call", name=name, arguments={"path": "made"})["error"]
        assert error["code"] == -32602 and name in error["message"]
    assert "made" not in str(client.value("seen"))


PUT = '"params":{"name":"put","arguments":{"path":"made"}}'
# The first few do write if nothing checks them. The others would with another server's parser.
EFFECTIVE = [
    '{"id":9,"method":"tools/call","params":{"name":"get","name":"put",'
    '"arguments":{"path":"made"}}}',
    '{"id":9,"method":"tools/call","params":{"name":"get","n\\u0061me":"put",'
    '"arguments":{"path":"made"}}}',
    '{"id":9,"method":"tools/call","params":{"name":"\\u0070ut","arguments":{"path":"made"}}}',
    '{"id":9,"method":"ping","method":"tools/call",%s}' % PUT,
    '{"id":9,"method":"tools\\/call",%s}' % PUT,
    '{"id":9,"method":"tools/call","params":{"name":"get"},%s}' % PUT,
    '[{"id":9,"method":"tools/call",%s}]' % PUT,
    '{"method":"tools/call",%s}' % PUT,
]
LENIENT = [
    '{"id":9,"method":"tools/call","params":{"name":"put","name":"get"}}',
    '{"id":9,"method":"tools/call","params":{"name":"get","Name":"put"}}',
    '{"id":9,"method":"tools/call","params":{"name\\u0000":"put","name":"get"}}',
    '{"id":9,"method":"tools/call","params":{"name":"put\\u0000"}}',
    '{"id":9,"method":"tools/call","params":{"name":["put"]}}',
    '{"id":9,"method":"tools/call","params":["put"]}',
    '{"id":9,"method":"tools/call","params":{"name":"get"},"param\u017f":{"name":"put"}}',
    '{"id":9,"method":"Tools/Call",%s}' % PUT,
    '{"id":9,"method":"tools/call\\u0000",%s}' % PUT,
    '{"id":9,"result":{},"METHOD":"tools/call",%s}' % PUT,
    '{"id":9,"method":"ping","params":\r{"id":9,"method":"tools/call",%s}\r}' % PUT,
    '{"id":9,"method":"ping"} {"id":9,"method":"tools/call",%s}' % PUT,
]


def test_no_ambiguous_message_reaches_the_server(rig):
    made = rig.workspace / "made"
    unchecked = rig.gateway()
    for line in EFFECTIVE:
        unchecked.send_line(line)
        assert "result" in unchecked.receive(), line
        made.unlink()

    client = rig.gateway("--tools", rig.tools_file({"default": {}, "tools": {"put": "deny"}}))
    for line in EFFECTIVE + LENIENT:
        client.send_line(line)
        assert "tooljail: " in client.receive()["error"]["message"], line
    assert len(client.value("seen")) == 3 and not made.exists()


def test_an_ambiguous_message_ends_the_server_that_sent_it(rig):
    client = rig.gateway("--tools", rig.tools_file({"default": {}}))
    assert "ambiguous" in client.failure("raw_only", line='{"id":7,"id":2,"result":{}}')


def test_a_name_that_the_server_lacks_is_reported(rig):
    client = rig.gateway("--tools", rig.tools_file({"default": {}, "tools": {"putt": "deny"}}))
    client.request("tools/list")
    wait_until(lambda: 'names "putt", which the server does not list' in client.log())


def test_a_tools_file_in_the_workspace_is_read_only(rig):
    (rig.workspace / "tools.json").write_text('{"default": {}}')
    assert "Read-only" in rig.gateway("--tools", "tools.json").failure("put", path="tools.json")
    assert rig.gateway().value("put", path="tools.json") == 0


def test_no_tool_can_write_the_policy_of_another(rig):
    (rig.workspace / "own.json").write_text('{"extends": "strict"}')
    (rig.workspace / "tools.json").write_text(
        '{"default": {}, "tools": {"get": {"policy": "own.json"}}}')
    assert "Read-only" in rig.gateway("--tools", "tools.json").failure("put", path="own.json")
    assert rig.gateway().value("put", path="own.json") == 0


def test_a_tools_file_behind_a_link(rig, cli, scratch):
    real = rig.tools_file({"default": {}})
    for folder, status in (scratch, 0), (rig.workspace, 125):
        (folder / "link").symlink_to(real)
        done = cli("mcp", "--tools", folder / "link", "true", cwd=rig.workspace)
        assert (done.returncode, "planted" in done.stderr) == (status, status != 0)


def test_receipts_do_not_follow_a_link_in_a_tools_grant(rig, cli, scratch):
    (scratch / "out").mkdir()
    (scratch / "out/link").symlink_to(scratch)
    for write, status in (["~/out"], 125), ([], 0):
        tools = rig.tools_file({"default": {}, "tools": {"put": {"write": write}}})
        done = cli("mcp", "--socket", rig.supervisor.socket, "--tools", tools, "--receipt",
                   scratch / "out/link/r", "true", cwd=rig.workspace, env={"HOME": str(scratch)})
        assert (done.returncode, (scratch / "r").exists()) == (status, status == 0)


@pytest.mark.parametrize("content, words", [
    ('{"tools": {}}', ["tools.json:1:1", '"default" is missing']),
    ('{"default": {},\n "tool": {}}', ["tools.json:2:2", '"tools"']),
    ('{"default": "allow"}', ['"deny" or an object']),
    ('{"default": {"polcy": "strict"}}', ['"policy"']),
    ('{"default": {"read": "/usr"}}', ["tools.json:1:22"]),
    ('{"default": {"limits": {"memory": "lots"}}}', ["lots"]),
    ('{"default": {}, "tools": {"a": "deny", "a": {}}}', ["tools.json:1:"]),
    ('{"default": {}, "tools": {"a": {"policy": "strikt"}}}', ["the rights of a", "strict"]),
    ('{"default": {"policy": "gone.json"}}', ["tools.json:1:24", "gone.json"]),
    ({"default": {}, "tools": {str(n): {"read": [str(n)]} for n in range(32)}}, ["more than 32"]),
])
def test_a_bad_tools_file(rig, cli, content, words):
    done = cli("mcp", "--tools", rig.tools_file(content), *TOY, cwd=rig.workspace)
    assert done.returncode == 125 and all(word in done.stderr for word in words), done.stderr


def test_the_schema_agrees_with_the_program(rig, cli, monkeypatch):
    monkeypatch.setenv("TOKEN", "value")
    folder = SOURCE / "policies/schema"
    schema = json.loads((folder / "mcp-tools.json").read_text())
    validator = jsonschema.Draft7Validator(
        schema, resolver=jsonschema.RefResolver(f"{folder.as_uri()}/", schema))
    entries = ["deny", "allow", {}, {"description": "d", "policy": "strict"}, {"policy": 1},
               {"read": ["/usr"], "write": ["."], "hide": [".env"]}, {"hide": ".env"}, {"env": {}},
               {"allowHosts": ["a.invalid"]}, {"allowHosts": ["http://a"]},
               {"allowRequests": ["GET a.invalid/*"]}, {"allowRequests": "GET a.invalid/"},
               {"secrets": [{"name": "TOKEN", "hosts": ["a.invalid"]}]}, {"secrets": ["TOKEN"]},
               {"secrets": [{"name": "TOKEN", "hosts": ["a.invalid"], "value": "v"}]},
               {"secrets": [{"name": "1", "hosts": ["a.invalid"]}]},
               {"limits": {"memory": "1G", "timeout": "max"}}, {"limits": {"ram": "1G"}}]
    for content in [{}, {"$schema": "x", "default": {}}, {"default": {}, "tools": []},
                    *({"default": "deny", "tools": {"a": entry}} for entry in entries)]:
        done = cli("mcp", "--tools", rig.tools_file(content), "true", cwd=rig.workspace)
        assert done.returncode == (0 if validator.is_valid(content) else 125), content

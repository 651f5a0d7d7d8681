"""Secrets and request rules in `tooljail mcp` and `mcp-shell`."""

import os
import shutil

import pytest

import client_secrets
import harness
from cli_support import refusal
from client_secrets import (OTHER_VALUE, PLACEHOLDER, VALUE, children_of, environment_of, fetch,
                            last_token, memory_holds)
from mcp_client import FOLDER, Rig, text

SERVER = ["/usr/bin/python3", "-ISB", "script_server.py"]


@pytest.fixture(scope="module")
def site():
    with client_secrets.site() as made:
        yield made


@pytest.fixture
def rig(site, workspace):
    shutil.copy(FOLDER / SERVER[-1], workspace)
    with Rig(site.supervisor, workspace) as made:
        yield made


@pytest.fixture
def env():
    return {**os.environ, "TOKEN": VALUE, "OTHER": OTHER_VALUE}


def secret(name, *hosts):
    return {"secrets": [{"name": name, "hosts": hosts}]}


@pytest.mark.parametrize("mode", [[], ["--per-call", "--spares", "0"]], ids=["kept", "per-call"])
def test_each_tool_has_only_its_own_secret(rig, site, env, mode):
    client = rig.gateway(*mode, "--tools", rig.tools_file({
        "default": {"allowHosts": [site.host]},
        "tools": {"one": secret("TOKEN", site.host), "two": secret("OTHER", site.host)},
    }), server=SERVER, env=env)
    placeholder = client.value("one", script="printf %s $TOKEN$OTHER")
    assert PLACEHOLDER.fullmatch(placeholder)
    assert client.value("two", script="printf %s $TOKEN") == ""
    assert client.value("unnamed", script="printf %s $TOKEN$OTHER") == ""
    for tool, token, sent in [("one", "$TOKEN", VALUE), ("two", "$OTHER", OTHER_VALUE),
                              ("two", placeholder, placeholder)]:
        assert client.value(tool, script=fetch(site.web, token=token)) == "200"
        assert last_token(site.web) == sent
    client.close()
    assert {"name": "TOKEN", "uses": 1} in [
        use for receipt in rig.receipts() for use in receipt.get("secrets") or []]
    assert VALUE not in rig.receipt_file.read_text() + client.log()


def test_a_tool_adds_to_the_command_lines_rules_and_secrets(rig, site, env):
    client = rig.gateway(
        "--secret", "TOKEN=a.invalid", "--allow-request", f"GET {site.host}/hello", "--tools",
        rig.tools_file({"default": {}, "tools": {"writer": {
            "allowRequests": [f"POST {site.host}/hello"], **secret("TOKEN", site.host)}}}),
        server=SERVER, env=env)
    for tool, posted, is_swapped in ("writer", "200", True), ("reader", "403", False):
        assert client.value(tool, script=fetch(site.web, "-d x")) == posted
        assert client.value(tool, script=fetch(site.web)) == "200"
        assert (last_token(site.web) == VALUE) == is_swapped


def test_only_the_first_process_holds_a_value(rig, env):
    tools = rig.tools_file({"default": {}, "tools": {"one": secret("TOKEN", "a.invalid")}})
    client = rig.client([harness.TOOLJAIL, "mcp", "--tools", tools, "--env", "OTHER", *SERVER],
                        env={**env, "TOOLJAIL_SOCKET": ""})
    assert PLACEHOLDER.match(client.value("one", script="echo $TOKEN"))
    embedded_and_parser = children_of(client.process.pid)
    assert len(embedded_and_parser) == 2
    assert memory_holds(client.process.pid, VALUE)
    assert VALUE not in environment_of(client.process.pid)
    [parser] = [pid for pid in embedded_and_parser if "--embedded" not in harness.command_line(pid)]
    assert memory_holds(parser, OTHER_VALUE) and not memory_holds(parser, VALUE)
    [embedded] = set(embedded_and_parser) - {parser}
    assert OTHER_VALUE in environment_of(embedded) and VALUE not in environment_of(embedded)


@pytest.mark.parametrize("entry, flags, words", [
    (secret("ABSENT", "a.invalid"), [], "the rights of one: the secret ABSENT takes its value"),
    (secret("TOKEN", "a.invalid"), ["--env", "TOKEN"], "--env TOKEN would give every jail"),
    ({"secrets": [{"name": "TOKEN", "value": VALUE}]}, [], "never holds its value"),
    ({"secrets": [{"hosts": []}]}, [], 'needs a "name"'),
    ({"secrets": [VALUE]}, [], "tools.json:1:"),
    (secret(VALUE), [], "name is that of a variable"),
    (secret("TOKEN", f"{VALUE}/"), [], "HOST[:PORT]"),
    ({"policy": "own.json"}, [], "the rights of one: the policy names the secret TOKEN"),
])
def test_mistakes_stop_the_gateway_at_its_start(rig, env, scratch, entry, flags, words):
    (scratch / "own.json").write_text('{"secrets": [{"name": "TOKEN", "hosts": ["a.invalid"]}]}')
    tools = rig.tools_file({"default": {}, "tools": {"one": entry}})
    message = refusal(harness.cli(*rig.command("mcp", "--tools", tools, *flags, "true")[1:],
                                  env=env))
    assert words in message and VALUE not in message


def test_a_dummy_serves_the_jails_without_the_secret(rig, env):
    client = rig.gateway("--env", "TOKEN=none", "--tools", rig.tools_file(
        {"default": {}, "tools": {"one": secret("TOKEN", "a.invalid")}}), server=SERVER, env=env)
    assert client.value("two", script="printf %s $TOKEN") == "none"
    assert PLACEHOLDER.fullmatch(client.value("one", script="printf %s $TOKEN"))


def test_the_shell_describes_and_uses_them(rig, site, env):
    client = rig.shell("--secret", f"TOKEN={site.host}",
                       "--allow-request", f"GET {site.host}/hello", env=env)
    description = client.request("tools/list")["result"]["tools"][0]["description"]
    assert f"$TOKEN ({site.host})" in description and f"`GET {site.host}/hello`" in description
    assert VALUE not in description
    assert text(client.call("run", command=fetch(site.web))).startswith("200")
    assert last_token(site.web) == VALUE
    refused = text(client.call("run", command=fetch(site.web, "-d x")))
    assert refused.startswith("403") and f"--allow-request 'POST {site.host}/hello'" in refused

"""Entries as people write them: each works, or its first error names the flag that helps."""

import io
import json
import os
import re
import shutil
import zipfile
from pathlib import Path

import pytest

import harness
import network
from mcp_client import TOY, Rig
from network_tools import need

PLAIN = {"PATH": os.environ["PATH"]}
NODE_SERVER = """#!/usr/bin/env node
require("readline").createInterface(process.stdin).on("line", (line) =>
  console.log(JSON.stringify({ jsonrpc: "2.0", id: JSON.parse(line).id, result: {} })));
"""
PYTHON_SERVER = """import json, sys
def main():
    for line in sys.stdin:
        print(json.dumps({"id": json.loads(line)["id"], "result": {}}), flush=True)
"""


@pytest.fixture(scope="module")
def jails():
    with network.serving(network.Dns()) as dns, harness.Supervisor(dns.config()) as supervisor:
        yield supervisor


@pytest.fixture
def rig(jails, workspace):
    with Rig(jails, workspace) as made:
        yield made


@pytest.fixture
def web(scratch):
    (scratch / "site").mkdir()
    with network.serving(network.Web(scratch / "site")) as server:
        yield server


def greet(rig, *args, server, env=PLAIN):
    """The first error, or None if the server answers."""
    client = rig.gateway(*args, server=server, env=env, initialize=False)
    answer = client.request("initialize")
    return answer.get("error", {}).get("message")


def npx(web):
    need("npx")
    about = {"name": "demo", "version": "1.0.0", "bin": {"demo": "index.js"}}
    network.publish(web, "demo.tgz", network.tarball({"package/package.json": json.dumps(about),
                                                      "package/index.js": NODE_SERVER}))
    network.publish(web, "demo", {"name": "demo", "dist-tags": {"latest": "1.0.0"}, "versions": {
        "1.0.0": {**about, "dist": {"tarball": web.url("/demo.tgz")}}}})
    return ["--env", f"npm_config_registry={web.url('/')}"], ["npx", "-y", "demo"]


def uvx(web):
    uv = os.environ.get("TOOLJAIL_TEST_UV") or shutil.which("uv")
    if not uv:
        pytest.skip("needs uv")
    buffer, name = io.BytesIO(), "demo-1-py3-none-any.whl"
    with zipfile.ZipFile(buffer, "w") as wheel:
        wheel.writestr("demo.py", PYTHON_SERVER)
        for file, text in {"METADATA": "Metadata-Version: 2.1\nName: demo\nVersion: 1",
                           "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true", "RECORD": "",
                           "entry_points.txt": "[console_scripts]\ndemo = demo:main"}.items():
            wheel.writestr(f"demo-1.dist-info/{file}", text)
    network.publish(web, f"packages/{name}", buffer.getvalue())
    network.publish(web, "simple/demo/index.html", f'<a href="/packages/{name}">x</a>'.encode())
    return (["--env", f"UV_DEFAULT_INDEX={web.url('/simple')}", "--read", Path(uv).parents[1],
             "--env", "UV_PYTHON_DOWNLOADS=never"], [Path(uv).with_name("uvx"), "demo"])


@pytest.mark.parametrize("installer", [pytest.param(npx, marks=pytest.mark.peers), uvx])
def test_an_installer_without_its_registry(rig, web, installer):
    flags, server = installer(web)
    message = greet(rig, *flags, server=server)
    assert "--start-timeout" not in message and not web.seen, message
    assert all(word in message for word in ["--allow-host", "--home", "tooljail mcp wrap"]), message
    assert f"--allow-host {web.target()}" in greet(rig, *flags, "--allow-host", "other.test",
                                                   server=server)
    assert greet(rig, *flags, "--allow-host", web.target(), server=server) is None


@pytest.mark.parametrize("script, grant", [
    ("package/dist/index.js", "package"), ("lib/node_modules/a/index.js", "lib/node_modules"),
    ("loose/index.js", "loose"),
])
def test_a_script_outside_the_jail(rig, scratch, script, grant):
    need("node")
    for path, text in {script: NODE_SERVER, "package/package.json": "{}"}.items():
        (scratch / path).parent.mkdir(parents=True, exist_ok=True)
        (scratch / path).write_text(text)
    message = greet(rig, server=["node", scratch / script])
    assert re.findall(r"--read (\S+)", message) == [str(scratch / grant)], message
    assert "Error: Cannot find module" in message and " at Module" not in message
    assert greet(rig, "--read", scratch / grant, server=["node", scratch / script]) is None


def test_a_secret_among_the_arguments_is_not_suggested_as_a_grant(rig, scratch):
    for name in ".ssh", "data":
        (scratch / name).mkdir()
    message = greet(rig, server=["false", scratch / ".ssh", f"--data={scratch}/data", "."])
    assert re.findall(r"--read (\S+)", message) == [str(scratch / "data")], message


@pytest.mark.parametrize("complaint, words", [
    ("set API_TOKEN first", "--env API_TOKEN"), ("no API_TOKENS", "API_TOKEN, REGION; ")])
def test_a_variable_that_is_not_passed_on(rig, complaint, words):
    env = {**PLAIN, "API_TOKEN": "s3cret", "REGION": "north"}
    script = f'[ "$API_TOKEN" ] && exec "$@"; echo {complaint} >&2; exit 1'
    server = ["sh", "-c", script, "sh", *TOY]
    message = greet(rig, server=server, env=env)
    assert words in message and "s3cret" not in message, message
    assert greet(rig, "--env", "API_TOKEN", server=server, env=env) is None


def test_a_variable_that_only_a_call_misses(rig):
    env = {**PLAIN, "API_TOKEN": "a", "PASSED": "b", "K2": "c"}
    client = rig.gateway("--env", "PASSED", env=env)
    counts = [len(client.call("fail", text=text)["content"]) for text in ["PASSED", "MY_API_TOKEN"]]
    assert counts == [1, 1] and len(client.call("echo", value="API_TOKEN")["content"]) == 1
    assert "--env API_TOKEN" in client.call("fail", text="no API_TOKEN")["content"][1]["text"]
    assert len(client.call("fail", text="no API_TOKEN")["content"]) == 1
    client.send(id="x", method="tools/call", params={"name": "raw_only", "arguments": {
        "line": '{"id":"x","error":{"code":1,"message":"unset:\\nK2"}}'}})
    assert "--env K2" in client.answer("x")["error"]["message"]


def test_both_ends_of_a_long_stderr_are_quoted_as_text(rig):
    message = greet(rig, server=["sh", "-c", r"exec >&2; printf 'cause\a\n'; seq 9999; exit 1"])
    assert "| cause\\x07\n| 1\n" in message and "| 9\n[...]\n| 9990\n" in message, message

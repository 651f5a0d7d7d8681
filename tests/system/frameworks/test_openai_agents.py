"""The client for the OpenAI Agents SDK, with the real SDK and its scripted model."""

import json
import os
import subprocess

import pytest

import harness
import rootless
import manual

CLIENT = harness.SOURCE / "client/node"
NO_TRACING = {"OPENAI_AGENTS_DISABLE_TRACING": "1"}

# Loaded ahead of the manual's examples, which name no model.
SCRIPTED = """
import { setDefaultModelProvider, setTracingDisabled } from "@openai/agents";
import { ScriptedModel, assistantMessage, functionCall, modelResponder }
  from "@openai/agents/testing";
setTracingDisabled(true);
const model = new ScriptedModel([
  [functionCall("exec_command", { cmd: process.env.COMMAND, yield_time_ms: 600000 },
    { callId: "1" })],
  modelResponder(({ request }) =>
    [assistantMessage(request.input.at(-1).output.text.split("Output:\\n")[1])]),
]);
setDefaultModelProvider({ getModel: () => model });
"""


def node(*args, cwd=None, prefix=(), **env):
    return subprocess.run([*prefix, "node", *args], cwd=cwd, text=True, capture_output=True,
                          env={**os.environ, **NO_TRACING, **env}, timeout=3 * harness.TIMEOUT)


@pytest.mark.peers
def test_suite(start_supervisor, scratch, workspace, uid):
    supervisor = start_supervisor({"callers": [{"user": harness.USER, "hosts": ["*"]}]})
    # The checkout may be closed to the user, and Debian 13's Node refuses to change its own uid.
    source = scratch / "client"
    source.mkdir()
    prefix = harness.with_mounts(f"mount --bind -o ro '{CLIENT}' {source}") + (
        rootless.AS_USER if uid else [])
    result = node(source / "test/openai-agents/all.test.js", cwd=scratch, prefix=prefix,
                  HOME=str(workspace), TOOLJAIL_SOCKET=str(supervisor.socket),
                  TOOLJAIL_TEST_WORKSPACE=str(workspace))
    assert result.returncode == 0, result.stdout + result.stderr
    assert "fail 0" in result.stdout and "pass 0" not in result.stdout


@pytest.fixture(scope="module")
def tarball():
    with harness.scratch() as folder:
        yield folder / npm("pack", "--silent", CLIENT, cwd=folder).strip()


def npm(*args, cwd):
    return subprocess.check_output(
        ["npm", "--offline", "--no-audit", "--no-fund", f"--cache={cwd}/cache", *args], cwd=cwd,
        text=True, timeout=harness.TIMEOUT)


@pytest.mark.peers
def test_a_packed_install(tarball, start_supervisor, scratch, workspace):
    (scratch / "package.json").write_text("{}")
    npm("install", tarball, cwd=scratch)

    def evaluate(program, *args, **env):
        return node(*args, "--input-type=module", "--eval", program, cwd=workspace, **env)

    assert evaluate('import "tooljail"').returncode == 0
    assert "package '@openai/agents'" in evaluate('import "tooljail/openai-agents"').stderr

    (scratch / "node_modules/@openai").symlink_to(CLIENT / "node_modules/@openai")
    (scratch / "scripted.mjs").write_text(SCRIPTED)
    socket = str(start_supervisor().socket)

    def example(program, command):
        result = evaluate(program, "--import", scratch / "scripted.mjs", TOOLJAIL_SOCKET=socket,
                          COMMAND=command)
        assert result.returncode == 0, result.stderr
        return result.stdout

    first, staged = manual.examples("OpenAI Agents SDK", "js")
    assert example(first, "pwd; sort -n numbers.txt") == "/workspace\n1\n2\n3\n\n"
    assert example(staged, "echo hello >NOTES.md") == "added NOTES.md\n"
    assert (workspace / "NOTES.md").read_text() == "hello\n"


def test_both_packages_offer_the_same():
    top, inner = (json.loads((folder / "package.json").read_text())
                  for folder in [harness.SOURCE, CLIENT])
    assert json.dumps(top["exports"]).replace("/client/node", "") == json.dumps(inner["exports"])
    assert top["peerDependencies"] == inner["peerDependencies"]
    optional = {name: {"optional": True} for name in inner["peerDependencies"]}
    assert top["peerDependenciesMeta"] == inner["peerDependenciesMeta"] == optional

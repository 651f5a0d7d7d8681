"""tooljail/deepagents with the real package."""

import os
import subprocess

import pytest

import harness
import manual

CLIENT = harness.SOURCE / "client/node"


def node(supervisor, *args, cwd=None, **env):
    env = {**os.environ, "TOOLJAIL_SOCKET": str(supervisor.socket), "LANGSMITH_TRACING": "false",
           **env}
    return subprocess.run(["node", *args], env=env, cwd=cwd, text=True, capture_output=True,
                          timeout=2 * harness.TIMEOUT)


@pytest.mark.peers
def test_suite(start_supervisor, workspace):
    result = node(start_supervisor(), CLIENT / "test/deepagents.test.js",
                  TOOLJAIL_TEST_WORKSPACE=str(workspace))
    assert result.returncode == 0, result.stdout + result.stderr
    assert "fail 0" in result.stdout and "pass 0" not in result.stdout


@pytest.mark.peers
def test_the_manuals_example_with_the_packed_client(supervisor, scratch, workspace):
    (scratch / "package.json").write_text("{}")
    subprocess.run(["npm", "install", "--offline", "--no-audit", "--no-fund", "--install-links",
                    f"--cache={scratch}/cache", CLIENT], cwd=scratch, check=True,
                   timeout=harness.TIMEOUT)
    missing = node(supervisor, "--eval", "import('tooljail/deepagents')", cwd=workspace)
    assert "Cannot find package 'deepagents'" in missing.stderr

    (scratch / "node_modules/deepagents").symlink_to(CLIENT / "node_modules/deepagents")
    (workspace / "check").write_text("echo passed in $PWD")
    head = (f'import {{ ScriptedModel }} from "{CLIENT}/test/deepagents-model.js";'
            'const model = new ScriptedModel([["execute", { command: "sh check" }]]);')
    [example] = manual.examples("deepagents", "js")
    result = node(supervisor, "--input-type=module", "--eval", head + example, cwd=workspace)
    assert result.stdout.startswith("passed in /workspace\n"), result.stderr
    assert result.returncode == 0

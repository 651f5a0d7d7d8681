"""The option `toolchains` of each client gives what the command line does."""

import json
import shutil
import subprocess

import pytest

import cli_support
import harness
from cli_support import SYSTEM_PATH, printed, refusal, script

caller = cli_support.caller

SHOW = ["sh", "-c", "tool; printenv PATH TZ; cat ~/go/pkg/mod/package; echo ran"]

# Each prints what a call, a streamed call and a session's command have printed.
PROGRAMS = {
    "blocking": """
import json, sys, tooljail
argv, options = json.loads(sys.argv[1])
print(tooljail.run(argv, **options).stdout.text, end="")
with tooljail.stream(argv, **options) as call:
    print("".join(chunk.text for chunk in call if chunk.stream == "stdout"), end="")
with tooljail.session(**options) as session:
    print(session.run(argv).stdout.text, end="")
""",
    "asyncio": """
import asyncio, json, sys, tooljail
async def main(argv, options):
    async with tooljail.AsyncClient() as client:
        print((await client.run(argv, **options)).stdout.text, end="")
        async with client.stream(argv, **options) as call:
            print("".join([chunk.text async for chunk in call if chunk.stream == "stdout"]), end="")
        async with client.session(**options) as session:
            print((await session.run(argv)).stdout.text, end="")
asyncio.run(main(*json.loads(sys.argv[1])))
""",
    "node": """
import * as tooljail from "../node/src/index.js";
const [argv, options] = JSON.parse(process.argv[2]);
process.stdout.write((await tooljail.run(argv, options)).stdout.text);
for await (const chunk of await tooljail.stream(argv, options)) {
  if (chunk.stream === "stdout") process.stdout.write(chunk.text);
}
const session = await tooljail.session(options);
process.stdout.write((await session.run(argv)).stdout.text);
await session.close();
""",
}


@pytest.fixture(params=PROGRAMS)
def client(request, caller, scratch, workspace):
    """Runs one of the programs as the caller, who has a tool, a time zone and a cache."""
    copy = scratch / "client"
    for part in "python/tooljail", "node/src":
        shutil.copytree(harness.SOURCE / "client" / part, copy / part)
    script(copy / "node/package.json", '{"type": "module"}')
    is_node = request.param == "node"
    program = script(copy / "python" / ("main.mjs" if is_node else "main.py"),
                     PROGRAMS[request.param])
    script(workspace / "go.mod", "")
    script(caller.home / "go/pkg/mod/package", "cached")
    tool = script(caller.home / "bin/tool", "#!/bin/sh\necho mine")
    shutil.copy(harness.TOOLJAIL, tool.parent)
    caller.env.update(PATH=f"{tool.parent}:{SYSTEM_PATH}", TZ="JST-9")

    def run(**options):
        question = json.dumps([SHOW, {"workspace": str(workspace), **options}])
        runtime = shutil.which("node") if is_node else "/usr/bin/python3"
        return subprocess.run([runtime, program, question], env=caller.env, text=True,
                              capture_output=True, timeout=harness.TIMEOUT, **caller.identity)
    return run


def test_a_client_gets_what_the_command_line_does(client, caller):
    expected = caller.output(*SHOW)
    assert expected.startswith("mine\n") and expected.endswith("JST-9\ncached\nran\n")
    assert printed(client(toolchains=True)) == expected * 3
    assert printed(client()) == caller.run("--no-toolchains", *SHOW).stdout * 3


def test_a_client_goes_without_what_the_ceiling_refuses_and_warns(
        client, caller, start_supervisor, workspace):
    own = start_supervisor({"callers": [{"user": harness.USER, "write": [workspace],
                                         "read": [caller.home / "go"]}]})
    caller.env["TOOLJAIL_SOCKET"] = str(own.socket)
    caller.become(harness.USER)
    done = client(toolchains=True)
    assert (done.returncode, done.stdout) == (0, caller.run(*SHOW).stdout * 3), done.stderr
    assert "cached" in done.stdout and "mine" not in done.stdout
    assert f"ToolchainWarning: the jail lacks {caller.home}/bin" in done.stderr
    assert "NotPermitted" in client(toolchains=True, read=[str(caller.home)]).stderr


@pytest.mark.parametrize("error, option", [
    ("NotPermitted", {"tasks": 100_000}), ("NotPermitted", {"allow_hosts": ["a.test"]}),
    ("NotPermitted", {"allow_requests": ["GET a.test/"]}),
    ("NotPermitted", {"secrets": [{"name": "TOKEN", "value": "made-up", "hosts": ["a.test"]}]}),
    ("InvalidRequest", {"policy": "unknown"})], ids=lambda it: "".join(it))
def test_a_request_that_is_refused_anyway_counts_once(request, client, caller, start_supervisor,
                                                      error, option):
    own = start_supervisor({"callers": [{"user": 0, "hosts": []}, {"hosts": []}]})
    caller.env["TOOLJAIL_SOCKET"] = str(own.socket)
    if request.node.callspec.params["client"] == "node":
        option = {key.replace("_h", "H").replace("_r", "R"): value for key, value in option.items()}
    assert error in client(toolchains=True, **option).stderr
    assert [row["refusals"] for row in own.call("GetUsage")["tenants"]] == [{error: 1}]


def test_a_client_runs_no_command_that_a_tool_has_planted(client, caller, scratch):
    witness = scratch / "ran"
    text = f"#!/bin/sh\necho >{witness}; echo no >&2; exit 1"
    planted = script(caller.home / "project/.venv/bin/tooljail", text)
    caller.env["PATH"] = f"{planted.parent}:{caller.env['PATH']}"
    assert printed(client(toolchains=True)).startswith("mine\n")

    own = script(caller.home / ".local/bin/tooljail", text).parent
    caller.env["PATH"] = f"{planted.parent}:{own}"
    assert "needs the command `tooljail`" in client(toolchains=True, write=[str(own)]).stderr
    assert not witness.exists()
    assert "`tooljail toolchains` failed: no" in client(toolchains=True).stderr
    assert witness.exists()


def test_a_variable_names_the_command_which_has_to_answer(client, caller, scratch):
    for output in "", "[]":
        caller.env["TOOLJAIL_COMMAND"] = str(script(scratch / "own", f"#!/bin/sh\necho '{output}'"))
        assert "Unavailable: `tooljail toolchains` did not print" in client(toolchains=True).stderr
    caller.env["TOOLJAIL_COMMAND"] = "tooljail"
    assert "is not the absolute path" in client(toolchains=True).stderr


@pytest.mark.parametrize("text", ["", "[]", "{"])
def test_input_that_is_no_request_is_refused(caller, text):
    assert "one JSON object" in refusal(caller.command("toolchains", "--stdin", input=text))

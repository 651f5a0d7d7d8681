"""The libraries have the command line start a user's own supervisor."""

import shutil
import sys

import pytest

import harness
import rootless
from cli_support import SYSTEM_PATH, printed, script
from laptop import hold_while_leaving, release_on_arrival

# Each line of input makes one call, on a new connection, and prints its output or its error.
BLOCKING = """
import sys, tooljail
client = tooljail.Client(connect_timeout=0)
for line in sys.stdin:
    try:
        result = client.run(["echo", "ran"], workspace=sys.argv[1]).stdout.text.strip()
    except tooljail.Error as error:
        result = f"{type(error).__name__}: {error}"
    client.close()
    print(result, flush=True)
"""
ASYNCIO = BLOCKING.replace("tooljail.Client", "tooljail.AsyncClient").replace(
    "import sys", "import asyncio, sys").replace(
    "client.run(", "asyncio.run(client.run(").replace(").stdout", ")).stdout")
NODE = """
import { createInterface } from "node:readline";
const { Client } = await import(process.env.LIBRARY);
const client = new Client({ connectTimeout: 0 });
for await (const line of createInterface({ input: process.stdin })) {
  const result = await client.run(["echo", "ran"], { workspace: process.argv[1] }).then(
    (receipt) => receipt.stdout.text.trim(), (error) => `${error.name}: ${error.message}`);
  client.close();
  console.log(result);
}
"""
PROGRAMS = {"blocking": [sys.executable, "-Werror", "-c", BLOCKING],
            "asyncio": [sys.executable, "-Werror", "-c", ASYNCIO],
            "node": ["node", "--input-type=module", "--eval", NODE]}


class Program:
    def __init__(self, laptop, kind):
        self.laptop, self.argv = laptop, [*PROGRAMS[kind], laptop.workspace]
        self.top = laptop.install_clients()
        laptop.env.update(PYTHONPATH=str(self.top / "client/python"),
                          LIBRARY=str(self.top / "client/node/src/index.js"))

    def start(self, **options):
        return self.laptop.spawn(*self.argv, stdin=-1, bufsize=1, **options)

    def once(self, **options):
        with self.start(**options) as process:
            return call(process)


def call(process):
    process.stdin.write("\n")
    return process.stdout.readline().strip() or process.stderr.read()


@pytest.fixture(params=PROGRAMS)
def program(request, laptop):
    return Program(laptop, request.param)


def test_a_call_starts_it_and_a_later_one_its_successor(program, laptop):
    laptop.env["TOOLJAIL_IDLE_TIMEOUT"] = "1s"
    with program.start() as process:
        assert call(process) == "ran"
        printed(laptop.command("supervisor", "stop"))
        assert call(process) == "ran"

        pid, path = laptop.start_supervisor()
        hold_while_leaving(pid, path)
        process.stdin.write("\n")
        release_on_arrival(pid, path)
        assert process.stdout.readline() == "ran\n"
    assert len(printed(laptop.command("receipts", "--json")).splitlines()) == 3


def test_the_command_is_found_in_the_librarys_checkout(program, laptop):
    laptop.env["PATH"] = SYSTEM_PATH
    if shutil.which("tooljail", path=SYSTEM_PATH):
        pytest.skip("tooljail is installed on this host, and would be found on PATH")
    (program.top / "build").symlink_to(rootless.prefix())
    assert program.once().startswith("Unavailable: there is no supervisor")
    (program.top / "CMakeLists.txt").touch()
    assert program.once() == "ran"


def test_a_command_that_a_tool_may_have_left_is_not_run(program, laptop, scratch, workspace):
    mark = laptop.home / "mark"
    folders = [workspace / "bin", scratch / "current/bin", scratch / "a/node_modules/.bin",
               scratch / "venv/bin", scratch / "tools"]
    for folder in folders:
        script(folder / "tooljail", f"#!/bin/sh\necho {folder} >>{mark}\n"
                                    f'exec {laptop.program} "$@"')
    (scratch / "venv/pyvenv.cfg").touch()
    laptop.env["PATH"] = ":".join(["bin", *map(str, folders), SYSTEM_PATH])
    assert program.once(cwd=scratch / "current") == "ran"
    assert mark.read_text() == f"{folders[-1]}\n"


def test_a_denial_comes_with_its_remedy(program, probes):
    message = program.once(prefix=[probes / "denying", "namespaces"])
    assert message.startswith("Unavailable: no jail") and "seccomp=unconfined" in message


def test_a_service_that_is_closed_refuses(program, laptop):
    closed = harness.with_mounts("mount -t tmpfs -o mode=755 none /run; mkdir -m 700 /run/tooljail")
    assert program.once(prefix=closed).startswith("NotPermitted")
    assert laptop.supervisors() == []


ADAPTERS = """
const { TooljailSandbox } = await import(`${process.argv[1]}/deepagents/index.js`);
const backend = await TooljailSandbox.create({ workspace: "." });
console.log((await backend.execute("echo deep")).output.trim());
await backend.close();

const { TooljailSandboxClient } = await import(`${process.argv[1]}/openai-agents/index.js`);
const sandbox = await new TooljailSandboxClient().create();
console.log((await sandbox.exec({ cmd: "pwd" })).stdout.trim());
await sandbox.close();
"""


def test_the_adapters_work_with_no_option(laptop):
    package = laptop.install_clients() / "client/node"
    (package / "node_modules").mkdir()
    modules = harness.with_mounts(
        f"mount --bind '{harness.SOURCE}/client/node/node_modules' {package}/node_modules")
    done = laptop.execute("node", "--input-type=module", "--eval", ADAPTERS, package / "src",
                          prefix=modules)
    assert (done.returncode, done.stdout) == (0, "deep\n/workspace\n"), done.stderr


def test_it_does_not_stand_in_for_a_service_that_restarts(program, laptop, start_supervisor):
    folder = laptop.scratch / "run/tooljail"
    folder.mkdir(parents=True)
    service = start_supervisor(socket=folder / "socket")
    with program.start(prefix=harness.with_mounts(f"mount --bind {folder.parent} /run")) as process:
        assert call(process) == "ran"
        service.stop()
        assert call(process).startswith("Unavailable: cannot connect")
    assert laptop.supervisors() == []

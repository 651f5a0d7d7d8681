"""An MCP client that can send any bytes, and the rig that the MCP tests share."""

import contextlib
import itertools
import json
import queue
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import harness

FOLDER = Path(__file__).resolve().parents[1] / "mcp"
PACKAGES = FOLDER / "node_modules/@modelcontextprotocol"
TOY = ["/usr/bin/python3", "-ISB", "toy_server.py"]
META = {"io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {}}


def text(result):
    return result["content"][0]["text"]


class Client:
    """Runs `argv`. `roots`, unless None, is what the client answers to roots/list by itself."""

    def __init__(self, argv, roots=None, **options):
        self.roots = roots
        self.others = []  # what came while an answer was awaited
        self._log = tempfile.TemporaryFile()
        self._lines = queue.Queue()
        self._ids = itertools.count(1)
        self.process = subprocess.Popen([*map(str, argv)], stdin=subprocess.PIPE,
                                        stdout=subprocess.PIPE, stderr=self._log, **options)
        threading.Thread(target=self._read, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.close()
        assert not harness.SANITIZER_REPORT.search(self.log()), self.log()
        assert "the MCP parser" not in self.log()  # it has not crashed
        self._log.close()

    def _read(self):
        with self.process.stdout:
            for line in self.process.stdout:
                self._lines.put(line)
        self._lines.put(b"")

    def close(self):
        """Closes the client's end, and returns the exit status."""
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        return self.process.wait(harness.TIMEOUT)

    def log(self):
        return Path(f"/proc/self/fd/{self._log.fileno()}").read_text(errors="replace")

    def send_line(self, line):
        self.process.stdin.write((line if isinstance(line, bytes) else line.encode()) + b"\n")
        self.process.stdin.flush()

    def send(self, **message):
        self.send_line(json.dumps({"jsonrpc": "2.0", **message}, default=str))

    def line(self):
        """The next line as it came; empty at the end of the output."""
        try:
            return self._lines.get(timeout=harness.TIMEOUT / 2)
        except queue.Empty:
            raise AssertionError(f"no message came:\n{self.log()}") from None

    def receive(self):
        while True:
            line = self.line()
            assert line, f"the output has ended:\n{self.log()}"
            message = json.loads(line)
            if self.roots is None or message.get("method") != "roots/list":
                return message
            self.send(id=message["id"], result={"roots": self.roots})

    def start(self, method, /, **params):
        number = next(self._ids)
        self.send(id=number, method=method, params=params)
        return number

    def answer(self, number):
        while True:
            for message in self.others:
                if "method" not in message and message.get("id") == number:
                    self.others.remove(message)
                    return message
            self.others.append(self.receive())

    def request(self, method, /, **params):
        return self.answer(self.start(method, **params))

    def initialize(self, version="2025-11-25"):
        answer = self.request("initialize", protocolVersion=version,
                              capabilities={} if self.roots is None else {"roots": {}},
                              clientInfo={"name": "test", "version": "1"})
        assert "result" in answer, answer
        self.send(method="notifications/initialized")
        return answer["result"]

    def start_call(self, tool, /, **arguments):
        return self.start("tools/call", name=tool, arguments=arguments)

    def call(self, tool, /, **arguments):
        return self.answer(self.start_call(tool, **arguments))["result"]

    def value(self, tool, /, **arguments):
        """What a tool of the toy server returned."""
        result = self.call(tool, **arguments)
        assert not result["isError"], result
        return json.loads(text(result))

    def failure(self, tool, /, **arguments):
        result = self.call(tool, **arguments)
        assert result["isError"], result
        return text(result)


class Rig:
    """Starts gateways in one workspace and under one tenant, and ends them."""

    def __init__(self, supervisor, workspace):
        self.supervisor, self.workspace = supervisor, workspace
        self.tenant = workspace.parent.name
        self.receipt_file = workspace.parent / "receipts"
        self._clients = contextlib.ExitStack()
        shutil.copy(FOLDER / "toy_server.py", workspace)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._clients.close()

    def command(self, name, *args):
        return [harness.TOOLJAIL, name, "--socket", self.supervisor.socket, "--workspace",
                self.workspace, "--tenant", self.tenant, "--receipt", self.receipt_file, *args]

    def client(self, argv, initialize=True, **options):
        client = self._clients.enter_context(Client(argv, cwd=self.workspace, **options))
        if initialize:
            client.initialize()
        return client

    def gateway(self, *args, server=TOY, **options):
        return self.client(self.command("mcp", *args, "--", *server), **options)

    def shell(self, *args, **options):
        return self.client(self.command("mcp-shell", *args), **options)

    def tools_file(self, content):
        path = self.workspace.parent / "tools.json"
        path.write_text(content if isinstance(content, str) else json.dumps(content, default=str))
        return path

    def receipts(self):
        return [json.loads(line) for line in self.receipt_file.read_text().splitlines()]

    def calls(self):
        return self.supervisor.call("List", tenant=self.tenant)["calls"]

    def roles(self):
        """Those of the jails that run, sorted."""
        return sorted(call["labels"].get("mcp.role") for call in self.calls()
                      if call["state"] == "running" and call["labels"])

    def logged(self):
        return self.supervisor.call("ReadReceipts", tenant=self.tenant)["receipts"]

    def sleepers(self):
        """The processes that the toy server's `hang`, or a shell's `sleep`, has left running."""
        return [pid for pid in self.supervisor.processes(self.tenant)
                if harness.status(pid).get("Name") == "sleep"]

    def hang(self, client):
        """Starts a call that never ends, and returns its id once it runs."""
        number = client.start_call("hang", mark="hanging")
        harness.wait_until((self.workspace / "hanging").exists)
        (self.workspace / "hanging").unlink()
        return number

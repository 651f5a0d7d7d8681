"""A user with an MCP client's settings, and servers that try what they are told to."""

import json
import os
import subprocess

import harness
from mcp_client import FOLDER, Client, text as text_of

LOOP = """
const fs = require("fs");
const tools = {
  read: (x) => fs.readFileSync(x.replace(/^~/, process.env.HOME), "utf8"),
  write: (x) => (fs.appendFileSync(x.replace(/^~/, process.env.HOME), "\\n"), "ok"),
  move: (x) => (fs.renameSync(x, x + "-moved"), "ok"),
  env: (x) => process.env[x] ?? "unset",
  own: () => (fs.appendFileSync(__filename, "//changed"), "ok"),
  changed: () => String(fs.readFileSync(__filename, "utf8").endsWith("//changed")),
  cwd: () => process.cwd(),
};
require("readline").createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, method, params } = JSON.parse(line);
  let result = { protocolVersion: "2025-06-18", capabilities: { tools: {} },
                 serverInfo: { name: "probe", version: "1" } };
  if (method === "tools/call") {
    let text;
    try { text = tools[params.name](params.arguments.x); } catch { text = "denied"; }
    result = { content: [{ type: "text", text }] };
  }
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result }));
});
"""

PYTHON_LOOP = """
import json, os, sys, urllib.request

def append(path, text):
    with open(path, "a") as file:
        file.write(text)
    return "ok"

TOOLS = {"read": lambda x: open(x).read(), "write": lambda x: append(x, "\\n"),
         "env": lambda x: os.environ.get(x, "unset"), "cwd": lambda _: os.getcwd(),
         "own": lambda _: append(__file__, "#changed"),
         "changed": lambda _: str(open(__file__).read().endswith("#changed")).lower(),
         "get": lambda x: urllib.request.urlopen(x).read().decode()}

def main():
    for message in map(json.loads, sys.stdin):
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}},
                  "serverInfo": {"name": "probe", "version": "1"}}
        if message["method"] == "tools/call":
            try:
                text = TOOLS[message["params"]["name"]](message["params"]["arguments"]["x"])
            except OSError:
                text = "denied"
            result = {"content": [{"type": "text", "text": text}]}
        if "id" in message:
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
"""


def put(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text, default=str, indent=2))
    return path


def values(entry, flag):
    options = entry["args"][:entry["args"].index("--")]
    return [value for name, value in zip(options, options[1:]) if name == flag]


class User:
    """`file` is where Claude Desktop has its settings. `told` is the last command's stderr."""

    def __init__(self, scratch, supervisor):
        self.home = scratch / "home"
        self.file = self.home / ".config/Claude/claude_desktop_config.json"
        self.secret = put(self.home / "diary/secret", "s3cret")
        self.env = {**os.environ, "HOME": str(self.home), "TOOLJAIL_SOCKET": str(supervisor.socket)}
        self.told = ""

    def mcp(self, *args, status=0, **options):
        done = harness.cli("mcp", *args, env=self.env, text=False, **options)
        self.told = done.stderr.decode()
        assert done.returncode == status, self.told
        return done.stdout

    def wrap(self, entry, *options, file=None, status=0):
        """The entry as `wrap` prints it."""
        file = put(file or self.file, {"mcpServers": {"it": entry}})
        return json.loads(self.mcp("wrap", *options, file, status=status))["mcpServers"]["it"]

    def node_server(self):
        """A package with a dependency, which lies one folder up."""
        put(self.home / "code/node_modules/loop/index.js", LOOP)
        put(self.home / "code/server/package.json", {"name": "server"})
        put(self.home / "code/server/lib/start.js", 'require("loop");')
        return put(self.home / "code/server/dist/index.js", 'require("../lib/start.js");')

    def call(self, entry, *calls):
        """Starts an entry with a short PATH. A call is (tool, argument)."""
        with Client([entry["command"], *entry["args"]], cwd=entry.get("cwd", "/"),
                    env={**os.environ, "HOME": str(self.home), **entry.get("env", {})}) as client:
            client.initialize()
            return [text_of(client.call(tool, x=x)) for tool, x in calls]

    def call_by_sdk(self, entry, *calls):
        """The same through the SDK's client, which is slower to start."""
        calls = [(tool, x if isinstance(x, dict) else {"x": x}) for tool, x in calls]
        done = subprocess.run(
            ["node", FOLDER / "wrap_client.js", json.dumps(entry, default=str),
             json.dumps(calls, default=str)], capture_output=True, text=True,
            env={**os.environ, "HOME": str(self.home)}, timeout=2 * harness.TIMEOUT)
        assert done.returncode == 0, f"{self.told}\n{done.stderr}"
        return json.loads(done.stdout)

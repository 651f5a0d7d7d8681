#!/usr/bin/env python3
"""Calls one tool of a server in ./.mcp.json, as an MCP client would, and prints the result.

usage: mcp-call.py SERVER TOOL [NAME=VALUE...]

A VALUE that starts with [ or { is JSON, and any other is a string.
"""

import json
import os
import subprocess
import sys


def send(server, **message):
    print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)


def request(server, method, params):
    send(server, id=method, method=method, params=params)
    for message in map(json.loads, server.stdout):
        if message.get("id") == method and "error" in message:
            sys.exit(message["error"]["message"])
        if message.get("id") == method:
            return message["result"]
    sys.exit("the server has ended; run its command by hand to see why")


def argument(word):
    name, _, value = word.partition("=")
    return name, json.loads(value) if value.startswith(("[", "{")) else value


def main(name, tool, *arguments):
    with open(".mcp.json") as file:
        entry = json.load(file)["mcpServers"][name]
    with subprocess.Popen([entry["command"], *entry.get("args", [])], text=True,
                          env={**os.environ, **entry.get("env", {})}, stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        request(server, "initialize", {"protocolVersion": "2025-06-18", "capabilities": {},
                                       "clientInfo": {"name": "mcp-call", "version": "1"}})
        send(server, method="notifications/initialized")
        result = request(server, "tools/call", {
            "name": tool, "arguments": dict(map(argument, arguments))})
    for part in result["content"]:
        print(part.get("text", f"({part['type']})").rstrip("\n"))
    return 1 if result.get("isError") else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)

"""An MCP server for tests, in which a tool of any name runs the shell script that it is given."""

import json
import subprocess
import sys

for line in sys.stdin:
    message, result = json.loads(line), {}
    if message.get("method") == "tools/call":
        done = subprocess.run(message["params"]["arguments"]["script"], shell=True, text=True,
                              stdin=subprocess.DEVNULL, stdout=subprocess.PIPE)
        result = {"content": [{"type": "text", "text": json.dumps(done.stdout)}], "isError": False}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)

"""An MCP server for tests: small, quick to start, and as badly behaved as a test asks.

Calls that may block run in threads. It speaks every revision, in that it checks none.
"""

import itertools
import json
import os
import queue
import socket
import subprocess
import sys
import threading
import time

lock = threading.Lock()
seen = []  # every line, as it came
calls = itertools.count(1)
ask_ids = itertools.count()
answers = {}
roots = []


def write(data):
    with lock:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def send(**message):
    write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def ask(method, **params):
    number = next(ask_ids)
    answers[number] = queue.Queue()
    send(id=number, method=method, params=params)
    return answers[number].get()


def hang(mark):
    subprocess.Popen(["sleep", "1000"], start_new_session=True)
    open(mark, "w").close()
    time.sleep(1000)


def meet(name, count):
    """Returns only when `count` calls are running at once."""
    open(f"meet-{name}", "w").close()
    while sum(entry.startswith("meet-") for entry in os.listdir()) < count:
        time.sleep(0.01)
    return name


def put(path, text=""):
    with open(path, "w") as file:
        return file.write(text)


def heard(then=None, **params):
    """Asks for a sample, and `then` for more; gives the notifications that came meanwhile."""
    ask("sampling/createMessage", **params)
    if then:
        ask(then, taskId=params["taskId"])
    return [message for message in map(json.loads, seen[2:]) if "id" not in message]


def fail(text):
    raise OSError(text)


def die():
    print("toy: giving up", file=sys.stderr, flush=True)
    os._exit(3)


def hog():
    return len([b"x" * (1 << 20) for _ in range(1000)] + [time.sleep(1000)])


def deafen():
    os.close(1)
    time.sleep(1000)


TOOLS = {
    "echo": lambda value: value,
    "count": lambda: next(calls),
    "seen": lambda: seen,
    "roots": lambda: roots,
    "get": lambda path: open(path).read(),
    "put": put,
    "put_too": put,
    "raw": lambda line: write(line.encode() + b"\n"),
    "raw_only": lambda line: (write(line.encode() + b"\n"), time.sleep(1000)),
    "log": lambda text: print(text, file=sys.stderr, flush=True),
    "fill": lambda size: "x" * size,
    "ask": lambda question: ask("elicitation/create", message=question)["result"],
    "ask_any": lambda method, params: ask(method, **params),
    "heard": heard,
    "fail": fail,
    "progress": lambda: send(method="notifications/progress", params={"progress": 1}),
    "socket": lambda: socket.socket().close(),
    "connect": lambda port: socket.create_connection(("127.0.0.1", port)).close(),
    "hang": hang, "meet": meet, "die": die, "hog": hog, "deafen": deafen,
}


def call(name, arguments=None, **_):
    try:
        value, failed = TOOLS[name](**(arguments or {})), False
    except OSError as error:
        value, failed = str(error), True
    return {"content": [{"type": "text", "text": json.dumps(value)}], "isError": failed}


def answer(message):
    method, params = message["method"], message.get("params", {})
    if method == "tools/call":
        result = call(**params)
    elif method == "tools/list":
        result = {"tools": [{"name": name, "big": 10**30} for name in TOOLS]}
    elif method in ("initialize", "server/discover", "ping", "logging/setLevel"):
        result = {}
    else:
        return
    send(id=message.get("id"), result=result)


def take(message):
    if message.get("id") == "roots":
        roots[:] = message["result"]["roots"]
    elif "method" not in message:
        answers[message["id"]].put(message)
    elif message["method"] in ("notifications/initialized", "notifications/roots/list_changed"):
        if '"roots"' in seen[0]:
            send(id="roots", method="roots/list")
    elif message["method"] != "tools/call" or message["params"]["name"] == "count":
        answer(message)
    else:
        threading.Thread(target=answer, args=[message], daemon=True).start()


for line in sys.stdin.buffer:
    seen.append(line.decode())
    parsed = json.loads(line)
    for part in parsed if isinstance(parsed, list) else [parsed]:
        take(part)
os._exit(0)

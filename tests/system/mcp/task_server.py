"""A 2026-07-28 server for tests that runs every call as a task, and numbers them from 1.

A task is complete once the file that its call names as `until` exists.
"""

import json
import os
import sys

tasks = {}


def state(task_id):
    task = tasks[task_id]
    status = task.get("status") or ("completed" if os.path.exists(task["until"]) else "working")
    result = {"content": [{"type": "text", "text": json.dumps(task)}]}
    return {"resultType": "complete", "taskId": task_id, "status": status, "ttlMs": None,
            "createdAt": "2026-07-28T00:00:00Z", "lastUpdatedAt": "2026-07-28T00:00:00Z",
            **({"result": result} if status == "completed" else {})}


def answer(method, params):
    if method == "tools/call":
        task_id = str(len(tasks) + 1)
        tasks[task_id] = params["arguments"]
        return {**state(task_id), "resultType": "task", "status": "working"}
    if method == "tasks/get":
        return state(params["taskId"])
    if method == "tasks/update":
        tasks[params["taskId"]].update(params["inputResponses"])
        if "crash" in params["inputResponses"]:
            sys.exit("tasks: giving up")
        if "announce" in params["inputResponses"]:
            news = {key: value for key, value in state(params["taskId"]).items()
                    if key != "resultType"}
            print(json.dumps({"jsonrpc": "2.0", "method": "notifications/tasks", "params": news}))
        if "expire" in params["inputResponses"]:
            del tasks[params["taskId"]]
    if method == "tasks/cancel":
        tasks[params["taskId"]]["status"] = "cancelled"
    return {"resultType": "complete"}


for line in sys.stdin:
    message = json.loads(line)
    if message["method"] == "subscriptions/listen":
        reply = {"method": "notifications/subscriptions/acknowledged", "params": message["params"]}
    elif "id" not in message:
        continue
    else:
        try:
            reply = {"id": message["id"], "result": answer(message["method"], message["params"])}
        except KeyError:
            reply = {"id": message["id"], "error": {"code": -32602, "message": "no such task"}}
    print(json.dumps({"jsonrpc": "2.0", **reply}), flush=True)

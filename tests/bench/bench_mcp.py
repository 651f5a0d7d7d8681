"""One MCP tool call: server-filesystem's read_text_file on a small file."""

import contextlib
import json
import subprocess
import time

from measure import harness, main, p50, spread, turns, verdict
from mcp_client import FOLDER, PACKAGES

IDLE_SECONDS = 0.3


class Session:
    """A client with no threads, so that little but the server is timed."""

    def __init__(self, supervisor, workspace, options=None):
        self.file = workspace / "file"
        self.file.write_text("content")
        argv = ["node", PACKAGES / "server-filesystem/dist/index.js", workspace]
        if options is not None:
            argv = [harness.TOOLJAIL, "mcp", "--socket", supervisor.socket, "--read", FOLDER,
                    *options, "--", *argv]
        self.process = subprocess.Popen(argv, cwd=workspace, stdin=subprocess.PIPE,
                                        stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        self.send(id=0, method="initialize", params={
            "protocolVersion": "2025-11-25", "capabilities": {},
            "clientInfo": {"name": "bench", "version": "1"}})
        self.process.stdout.readline()
        self.send(method="notifications/initialized")
        self.calls = 0

    def close(self):
        self.process.communicate()

    def send(self, **message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def start(self):
        self.calls += 1
        self.send(id=self.calls, method="tools/call",
                  params={"name": "read_text_file", "arguments": {"path": str(self.file)}})

    def finish(self):
        answer = json.loads(self.process.stdout.readline())
        assert answer["result"]["content"][0]["text"] == "content", answer

    def call(self):
        """The milliseconds of one call."""
        began = time.perf_counter()
        self.start()
        self.finish()
        return (time.perf_counter() - began) * 1000


def session(*args):
    return contextlib.closing(Session(*args))


def wait_for_spares(supervisor):
    """Nothing announces that a spare is ready, but then no jailed process uses the CPU."""
    def used():
        return (supervisor.cgroup / "calls/cpu.stat").read_text()

    before = None
    while before != (before := used()):
        time.sleep(IDLE_SECONDS)


def compare(work, times, limit_ms):
    lines = [[work, name, *spread(samples)] for name, samples in times.items()]
    direct, ours = map(p50, times.values())
    lines[-1] += [f"at most {limit_ms} ms more",
                  verdict(ours - direct <= limit_ms, f"{ours - direct:+.2f} ms")]
    return lines


def one_jail(supervisor, workspaces, quick):
    workspace = next(workspaces)
    with session(supervisor, workspace) as direct, session(supervisor, workspace, []) as jailed:
        sessions = {"direct": direct, "one jail": jailed}
        times = {name: [] for name in sessions}
        for name in turns(sessions, 200 if quick else 2000):
            times[name].append(sessions[name].call())
    return compare("repeat call", {name: samples[50:] for name, samples in times.items()}, 1)


def per_call(supervisor, workspaces, quick):
    workspace = next(workspaces)
    times = {"direct": [], "per call, spare ready": []}
    with session(supervisor, workspace, ["--per-call"]) as jailed:
        for name in turns(times, 3 if quick else 20):
            wait_for_spares(supervisor)
            if name == "direct":
                with session(supervisor, workspace) as direct:
                    time.sleep(IDLE_SECONDS)
                    times[name].append(direct.call())
            else:
                times[name].append(jailed.call())
    return compare("a server's first call", times, 10)


def sustained(supervisor, workspaces, quick):
    """Calls without a pause, counted after they have used up the spares that were waiting."""
    for at_once in (1, 4):
        with session(supervisor, next(workspaces), ["--per-call"]) as jailed:
            for _ in range(at_once):
                jailed.start()
            ends = []
            for _ in range(6 + (6 if quick else 48)):
                jailed.finish()
                ends.append(time.perf_counter())
                jailed.start()
            for _ in range(at_once):
                jailed.finish()
        rate = (len(ends) - 6) / (ends[-1] - ends[5])
        yield [f"sustained, {at_once} at a time", "per call", "", "", "none", f"{rate:.1f} calls/s"]


if __name__ == "__main__":
    main(__doc__, ["work", "contender", "p50 ms", "p99 ms", "target", "verdict"],
         [one_jail, per_call, sustained])

"""A repeat call of /bin/true from Python and from Node, against that language's own spawn."""

import json
import os
import subprocess
import sys

from measure import PAUSE_USEC, at_most, harness, latency, main, p50, verdict

# Each runs in a process of its own, because a spawn's cost depends on the size of its parent.
# It prints each contender's milliseconds.
PYTHON = """
import json, random, subprocess, sys, time, tooljail
workspace, rounds, pause = sys.argv[1], int(sys.argv[2]), float(sys.argv[3])
contenders = {"plain": lambda: subprocess.run(["/bin/true"]),
              "captured": lambda: subprocess.run(["/bin/true"], capture_output=True),
              "ours": lambda: tooljail.run(["/bin/true"], workspace=workspace)}
times, shuffler = {name: [] for name in contenders}, random.Random(0)
for _ in range(3 + rounds):
    for name in shuffler.sample(list(contenders), len(contenders)):
        time.sleep(pause)
        start = time.perf_counter()
        result = contenders[name]()
        times[name].append(1000 * (time.perf_counter() - start))
        result.check() if name == "ours" else result.check_returncode()
        del result
print(json.dumps({name: samples[3:] for name, samples in times.items()}))
"""
NODE = """
import { execFile } from "node:child_process";
import { promisify } from "node:util";
const [library, socket, runner, workspace, rounds, pause] = process.argv.slice(1);
const { Client } = await import(library);
const client = new Client({ socket });
const session = runner === "session" ? await client.session({ workspace }) : null;
const contenders = {
  bare: () => promisify(execFile)("/bin/true"),
  ours: () => (session ? session.run(["/bin/true"]) : client.run(["/bin/true"], { workspace })),
};
const times = { bare: [], ours: [] };
for (let round = -3; round < rounds; round++) {
  for (const name of round % 2 ? ["bare", "ours"] : ["ours", "bare"]) {
    await new Promise((resolve) => setTimeout(resolve, 1000 * pause));
    const start = performance.now();
    const result = await contenders[name]();
    if (round >= 0) times[name].push(performance.now() - start);
    if (name === "ours" && result.exitCode !== 0) throw new Error(JSON.stringify(result));
  }
}
await session?.close();
console.log(JSON.stringify(times));
"""


def timed(command, workspace, quick, **variables):
    return json.loads(subprocess.check_output(
        [*command, workspace, "20" if quick else "300", str(PAUSE_USEC / harness.SECOND)],
        env=os.environ | variables))


def python(supervisor, workspaces, quick):
    times = timed([sys.executable, "-c", PYTHON], next(workspaces), quick,
                  PYTHONPATH=harness.SOURCE / "client/python", TOOLJAIL_SOCKET=supervisor.socket)
    yield latency("Python, `subprocess.run`", times["plain"])
    yield latency("the same with `capture_output`", times["captured"])
    ours = p50(times["ours"])
    line = latency("Python, `tooljail.run`", times["ours"]) + at_most(
        1.4, ours / p50(times["plain"]), "`subprocess.run`")
    line[-1] += f"; {ours / p50(times['captured']):.2f} x with `capture_output`"
    yield line


def against_exec_file(runner, supervisor, workspace, quick):
    """`runner` is "client", for a fresh jail each time, or "session"."""
    times = timed(["node", "--input-type=module", "-e", NODE,
                   harness.SOURCE / "client/node/src/index.js", supervisor.socket, runner],
                  workspace, quick)
    ratio = p50(times["ours"]) / p50(times["bare"])
    yield latency("Node, `execFile`", times["bare"])
    yield latency(f"Node, `{runner}.run`", times["ours"]) + [
        "faster than `execFile`", verdict(ratio < 1, f"{ratio:.2f} x")]


def node(supervisor, workspaces, quick):
    return against_exec_file("client", supervisor, next(workspaces), quick)


if __name__ == "__main__":
    main(__doc__, ["contender", "p50", "p99", "target", "verdict"], [python, node])

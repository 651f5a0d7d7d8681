"""Sessions: a command, many idle ones, files and ports."""

import contextlib
import resource
import socket
import subprocess
import sys
import time
from pathlib import Path

from bench_clients import against_exec_file
from bench_idle import STANDBY_SECONDS, used_kib, used_session
from bench_throughput import PARALLEL, sustain
from measure import (TRUE, at_least, at_most, call, harness, interleave, latency, main, p50, rivals,
                     spawn, turns, verdict)

from errands import Session

MIB = harness.MIB
# Prints its port, and sends each client so many MiB.
SOURCE = """
import socket, sys
server, block = socket.create_server(("127.0.0.1", 0)), bytes(1 << 20)
print(server.getsockname()[1])
while True:
    with server.accept()[0] as peer:
        for _ in range(int(sys.argv[1])):
            peer.sendall(block)
"""


def command(supervisor, workspaces, quick):
    with Session(supervisor, workspace=next(workspaces)) as session:
        times = interleave({"bare": lambda: spawn(TRUE),
                            "ours": lambda: call(supervisor, TRUE, session=session.id)},
                           30 if quick else 400)
    yield latency("bare spawn", times["bare"])
    yield latency("a command in a session", times["ours"]) + at_most(
        1.3, p50(times["ours"]) / p50(times["bare"]), "bare spawn")


def shell(supervisor, workspaces, quick):
    start = ["/usr/bin/env", "-C", next(workspaces), f"TOOLJAIL_SOCKET={supervisor.socket}",
             "XDG_CONFIG_HOME=/nonexistent"]
    program = harness.BUILD / "bin/tooljail-shell"
    times = interleave({"bash": lambda: spawn([*start, "bash", "-c", "true"]),
                        "ours": lambda: spawn([*start, program, "true"])}, 30 if quick else 400)
    subprocess.run([*start, program, "--close"], check=True, stdout=subprocess.DEVNULL)
    yield latency("`bash -c true`, through `env`", times["bash"])
    yield latency("`tooljail-shell true`, the same", times["ours"])


def rate(supervisor, workspaces, quick):
    workspace = next(workspaces)
    with contextlib.ExitStack() as stack:
        sessions = [stack.enter_context(Session(supervisor, workspace=workspace))
                    for _ in range(PARALLEL)]
        _, rates = sustain({"bare spawn": [spawn(TRUE)] * PARALLEL,
                            "bubblewrap": [rivals(lambda: workspace)["bubblewrap"]()] * PARALLEL,
                            "a session each": [call(supervisor, TRUE, session=session.id)
                                               for session in sessions]}, quick)
    lines = [[f"four callers, {name}", f"{rates[name]:,.0f} calls/s", ""] for name in rates]
    lines[-1] += at_least(4, rates["a session each"] / rates["bubblewrap"], "bubblewrap")
    return lines


def node(supervisor, workspaces, quick):
    return against_exec_file("session", supervisor, next(workspaces), quick)


def cpu_usec(supervisor):
    """Of the supervisor and all its jails."""
    usage = int((supervisor.cgroup / "calls/cpu.stat").read_text().split()[1])
    for pid in [supervisor.pid, supervisor.server(), *supervisor.children()]:
        if supervisor.cgroup / "calls" not in harness.cgroup_of(pid).parents:
            usage += sum(int(thread.read_text().split()[0])
                         for thread in Path(f"/proc/{pid}/task").glob("*/schedstat")) // 1000
    return usage


def resting_percent(supervisor, seconds):
    used = cpu_usec(supervisor)
    time.sleep(seconds)
    return (cpu_usec(supervisor) - used) / seconds / 10_000


def idle(supervisor, workspaces, quick):
    count, seconds = (50, 5) if quick else (1000, 60)
    folders = [next(workspaces) for _ in range(count)]
    with contextlib.ExitStack() as stack:
        time.sleep(STANDBY_SECONDS)
        alone = resting_percent(supervisor, seconds)
        before = used_kib()
        for number, folder in enumerate(folders):
            stack.enter_context(used_session(supervisor, folder, number))
        time.sleep(STANDBY_SECONDS)
        each = (used_kib() - before) / count
        time.sleep(STANDBY_SECONDS)
        percent = resting_percent(supervisor, seconds)
    yield [f"memory of each of {count:,} idle sessions", f"{each:.0f} KiB", "", "under 1 MiB",
           verdict(each < 1024, f"{each / 1024:.2f} MiB")]
    yield ["CPU of a supervisor without sessions", f"{alone:.3f}% of a core"]
    yield [f"CPU of the supervisor and {count:,} idle sessions", f"{percent:.3f}% of a core", "",
           "they add none: under 0.1%", verdict(percent - alone < 0.1, f"{percent - alone:+.3f}%")]


def speeds(ways, mebibytes, quick, before=lambda: None):
    """A line for each of `ways`, which move that much. The first is the direct one."""
    samples = {name: [] for name in ways}
    for name in turns(ways, 2 if quick else 9):
        before()
        start = time.monotonic()
        ways[name]()
        samples[name].append(mebibytes / (time.monotonic() - start))
    direct, *others = ways
    yield [direct, f"{p50(samples[direct]):,.0f} MiB/s"]
    for name in others:
        yield [name, f"{p50(samples[name]):,.0f} MiB/s", "",
               *at_least(0.5, p50(samples[name]) / p50(samples[direct]), "direct")]


def files(supervisor, workspaces, quick):
    mebibytes, workspace = 32 if quick else 512, next(workspaces)
    source, copy = workspace / "source", workspace / "copy"
    with source.open("wb") as file:
        for _ in range(mebibytes):
            file.write(bytes(range(256)) * 4096)

    def run(*argv):
        def copy_once():
            subprocess.run(argv, check=True)
            assert copy.stat().st_size == mebibytes * MIB
        return copy_once

    with Session(supervisor, workspace=workspace) as session:
        cp = [harness.TOOLJAIL, "cp", "--socket", supervisor.socket]
        yield from speeds({f"`cp` of {mebibytes} MiB": run("cp", "--reflink=never", source, copy),
                           "`tooljail cp` out": run(*cp, f"{session.id}:source", copy),
                           "`tooljail cp` in": run(*cp, source, f"{session.id}:copy")},
                          mebibytes, quick, lambda: copy.unlink(missing_ok=True))


def ports(supervisor, _workspaces, quick):
    mebibytes, buffer = 64 if quick else 2048, bytearray(MIB)

    def drain(peer):
        with peer:
            assert sum(iter(lambda: peer.recv_into(buffer), 0)) == mebibytes * MIB

    with contextlib.ExitStack() as stack:
        def first_line(*argv):
            process = stack.enter_context(subprocess.Popen(argv, stdout=subprocess.PIPE, text=True))
            stack.callback(process.kill)
            return process.stdout.readline()

        def over_tcp(port):
            return lambda: drain(socket.create_connection(("127.0.0.1", int(port))))

        session = stack.enter_context(Session(supervisor))
        inside = int(session.serve(SOURCE, mebibytes))
        direct = first_line(sys.executable, "-uc", SOURCE, str(mebibytes))
        forwarded = first_line(harness.TOOLJAIL, "forward", "--socket", supervisor.socket,
                               session.id, f"0:{inside}").rpartition(":")[2]
        yield from speeds({f"{mebibytes:,} MiB from the host's loopback": over_tcp(direct),
                           "`Connect`": lambda: drain(
                               session.upgrade("Connect", port=inside).socket),
                           "`tooljail forward`": over_tcp(forwarded)}, mebibytes, quick)


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    main(__doc__, ["measure", "p50, or mean", "p99", "target", "verdict"],
         [command, shell, rate, node, files, ports, idle], {"budget": {"sessions": 1100}})

"""What one tenant's floods and crowds do to another's calls, and how soon a server is replaced."""

import contextlib
import os
import resource
import signal
import subprocess
import time
from pathlib import Path

from measure import TRUE, at_most, call, harness, interleave, main, p50, spread, turns, verdict

LOADS = {"spinners": ["sh", "-c", "while :; do :; done"], "floods": ["cat", "/dev/zero"]}
UNLIMITED = {"timeoutUsec": -1, "cpuTimeUsec": -1}
TIMEOUT_MS = 1000
FLOWING_BYTES = 128 * 1024


def await_idle(supervisor):
    harness.wait_until(lambda: len(supervisor.leaves()) < 10)
    time.sleep(1)


def bytes_read(process):
    return int(Path(f"/proc/{process.pid}/io").read_text().split()[1])


@contextlib.contextmanager
def loud_tenant(supervisor, argv, count):
    """Streams `count` calls. Each has a `cat` of its own that reads the replies as they come."""
    with contextlib.ExitStack() as stack:
        calls = [stack.enter_context(supervisor.start(
            ["sh", "-c", 'read _; exec "$@"', "-", *argv], stdin={"stream": True}, tenant="loud",
            limits=UNLIMITED)) for _ in range(count)]
        readers = []
        for one in calls:
            one.connection.socket.setblocking(True)
            readers.append(stack.enter_context(subprocess.Popen(
                "cat", stdin=one.connection.socket, stdout=subprocess.DEVNULL)))
            stack.callback(readers[-1].kill)
        for one in calls:
            supervisor.call("Input", id=one.id, close=True)
        flooded = readers if argv == LOADS["floods"] else []
        harness.wait_until(lambda: all(bytes_read(reader) > FLOWING_BYTES for reader in flooded))
        before = [bytes_read(reader) for reader in flooded]
        yield
        assert all(bytes_read(reader) > had for reader, had in zip(flooded, before))
        assert len(supervisor.call("List", tenant="loud")["calls"]) == count
    await_idle(supervisor)


def floods(supervisor, workspaces, quick):
    job = call(supervisor, TRUE, tenant="quiet", workspace=next(workspaces))
    times = {name: [] for name in LOADS}
    for name in turns(LOADS, 1 if quick else 4):
        with loud_tenant(supervisor, LOADS[name], 32):
            times[name] += interleave({name: lambda: job}, 5 if quick else 25)[name]
    yield ["quiet tenant's `true`, beside 32 spinners", *spread(times["spinners"])]
    yield ["the same, beside 32 streaming floods", *spread(times["floods"]),
           *at_most(2, p50(times["floods"]) / p50(times["spinners"]), "spinners")]


def timers(supervisor, _, quick):
    count, late = 25 if quick else 250, []
    with loud_tenant(supervisor, LOADS["floods"], count):
        for _ in range(2 if quick else 10):
            receipt = supervisor.run(["sleep", "60"], limits={"timeoutUsec": 1000 * TIMEOUT_MS})
            assert receipt["outcome"] == "timeout"
            late.append(receipt["usage"]["wallUsec"] / 1000 - TIMEOUT_MS)
    yield [f"a call's life past its 1 s timeout, beside {count} floods", *spread(late)]


def timed_call(supervisor):
    began = time.perf_counter()
    harness.output(supervisor.run(TRUE))
    return 1000 * (time.perf_counter() - began)


def hang_ups(supervisor, _, quick):
    count, times = 50 if quick else 1700, []
    for _ in range(1 if quick else 5):
        with contextlib.ExitStack() as stack:
            for _ in range(count):
                stack.enter_context(supervisor.start(["sleep", "600"], tenant="loud"))
        times.append(timed_call(supervisor))
        await_idle(supervisor)
    yield [f"the next `true` after {count:,} calls have hung up at once", *spread(times)]


def replacement(supervisor, _, quick):
    times = []
    for _ in range(2 if quick else 20):
        time.sleep(0.2)
        began, server = time.perf_counter(), supervisor.server()
        os.kill(server, signal.SIGKILL)
        while os.path.exists(f"/proc/{server}"):
            time.sleep(0.0005)
        timed_call(supervisor)
        times.append(1000 * (time.perf_counter() - began))
    yield ["from the server's death to the next call's receipt", *spread(times), "under 1 s",
           verdict(max(times) < 1000, f"at most {max(times) / 1000:.2f} s")]


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
    main(__doc__, ["measure", "p50 ms", "p99 ms", "target", "verdict"],
         [floods, timers, hang_ups, replacement], {"budget": {"running": 1800}})

"""Many tenants on one host: 200 at once, and a quiet tenant's wait beside a flooding one."""

import contextlib
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from measure import TRUE, harness, main, spread

TENANTS = 200
SLOTS, QUEUED = 4, 40
FLOOD = ["sleep", "0.02"]


@contextlib.contextmanager
def callers(supervisor, requests):
    """Repeats each of `requests` on a connection of its own. Afterwards, the list that this gives
    holds the milliseconds of each request's calls."""
    start, stop, times = threading.Barrier(len(requests) + 1), threading.Event(), []

    def repeat(connection, request):
        samples = []
        start.wait()
        while not (samples and stop.is_set()):
            before = time.perf_counter()
            harness.output(connection.run(**request))
            samples.append(1000 * (time.perf_counter() - before))
        return samples

    with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(requests)) as pool:
        connections = [stack.enter_context(supervisor.connect()) for _ in requests]
        results = pool.map(repeat, connections, requests)
        start.wait()
        try:
            yield times
        finally:
            stop.set()
        times += results


def at_once(supervisor, workspaces, quick):
    requests = [{"argv": TRUE, "tenant": f"t{number}", "workspace": next(workspaces)}
                for number in range(TENANTS)]
    with callers(supervisor, requests) as times:
        before = time.perf_counter()
        time.sleep(1 if quick else 10)
    seconds = time.perf_counter() - before
    counts = [len(samples) for samples in times]
    yield [f"round trip of `true`, {TENANTS} tenants calling without pause",
           *spread([sample for samples in times for sample in samples]),
           f"{sum(counts) / seconds:.0f} calls/s; {min(counts)} to {max(counts)} calls a tenant"]


def quiet_beside_flood(_, workspaces, quick):
    pauses, workspace = random.Random(0), next(workspaces)

    def waits(supervisor, tenant):
        samples = []
        with supervisor.connect() as connection:
            for _ in range(10 if quick else 100):
                time.sleep(pauses.uniform(0.02, 0.05))
                receipt = connection.run(TRUE, tenant=tenant, workspace=workspace)
                harness.output(receipt)
                samples.append(receipt["usage"]["queueUsec"] / 1000)
        return spread(samples)

    flood = {"argv": FLOOD, "tenant": "flood", "workspace": next(workspaces)}
    with harness.Supervisor(args=["--max-running", SLOTS]) as supervisor:
        yield ["quiet tenant's wait, idle host", *waits(supervisor, "quiet")]
        with callers(supervisor, (SLOTS + QUEUED) * [flood]):
            yield ["quiet tenant's wait beside the flood", *waits(supervisor, "quiet"),
                   f"{SLOTS} slots; another tenant keeps {QUEUED} of `{' '.join(FLOOD)}` queued"]
            yield ["the same calls under the flood's name", *waits(supervisor, "flood"),
                   "what first come, first served would give"]


if __name__ == "__main__":
    main(__doc__, ["measure", "p50 ms", "p99 ms", "notes"], [at_once, quiet_beside_flood])

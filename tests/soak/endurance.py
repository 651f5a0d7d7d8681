"""Mixed calls without end: undisturbed, and with the supervisor's processes killed under them."""

import contextlib
import os
import random
import select
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import audit
import mix
import supervisors
from audit import harness

BATCHES = 10


def mixed(calls, seed, batches=BATCHES):
    """After each batch the log is checked, and the supervisor must hold what it held at first."""
    ledger = audit.Ledger()
    with supervisors.Root(mix.CONFIG) as supervisor, harness.scratch() as folder:
        workspaces = mix.make_workspaces(folder)

        def perform(number):
            call = mix.numbered_call(supervisor, workspaces, seed, number)
            call.perform()
            ledger.note(call)

        for batch in range(batches):
            numbers = range(calls * batch // batches, calls * (batch + 1) // batches)
            with ThreadPoolExecutor(mix.CALLERS) as pool:
                list(pool.map(perform, numbers))
            audit.wait_idle(supervisor)
            ledger.check(supervisor, audit.take_runs(workspaces))
            if batch == 0:
                baseline = audit.settled_census(supervisor)
                first_heap = audit.heap_bytes(supervisor)
            counts = audit.check_flat(supervisor, baseline)
            heap, dying = audit.heap_bytes(supervisor), audit.dying_cgroups(supervisor)
            print(f"{numbers.stop} calls:", *(f"{key} {count}," for key, count in counts.items()),
                  f"heap {heap // harness.KIB} KiB, nr_dying_descendants {dying}", flush=True)
            audit.check_heap(supervisor, first_heap)
            assert dying <= audit.DYING_CGROUPS
    print(ledger.summary())
    return ledger.totals


def kill_child(supervisor, chooser):
    """Kills one worker or proxy, and returns its name once it is dead, or None if it had gone."""
    children = supervisor.children()
    proxies = [pid for pid in children if harness.status(pid).get("Name") == "tooljail-egress"]
    children = proxies or children  # they are few and short-lived
    with contextlib.suppress(ProcessLookupError), contextlib.ExitStack() as stack:
        for pid in chooser.sample(children, min(1, len(children))):
            pidfd = os.pidfd_open(pid)
            stack.callback(os.close, pidfd)
            status = harness.status(pid)  # read after the open, so the number cannot be reused
            if status.get("PPid") == str(supervisor.pid):
                signal.pidfd_send_signal(pidfd, signal.SIGKILL)
                assert select.select([pidfd], [], [], harness.TIMEOUT)[0], f"{pid} does not die"
                return status["Name"]
    return None


def disturbed_calls(pool, supervisor, workspaces, seed, numbers, ledger):
    """Starts calls that may end in any way but by hanging."""
    server = supervisor.server()

    def perform(number):
        call = mix.numbered_call(supervisor, workspaces, seed, number)
        with contextlib.suppress(mix.Disturbed, harness.Refused):
            try:
                call.perform()
            except (ConnectionError, FileNotFoundError):
                harness.wait_until(lambda: not harness.is_running(server),
                                   f"the server's end, as it hung up on call {number}")
        ledger.note(call)

    return [pool.submit(perform, number) for number in numbers]


def killed_children(calls, seed):
    """Workers and proxies die at random moments. The supervisor must carry on and lose nothing."""
    ledger, chooser, victims = audit.Ledger(), random.Random(seed), []
    with supervisors.Root(mix.CONFIG) as supervisor, harness.scratch() as folder:
        workspaces = mix.make_workspaces(folder)
        check_serves(supervisor, ledger, "before")
        baseline = audit.settled_census(supervisor)
        with ThreadPoolExecutor(mix.CALLERS) as pool:
            futures = disturbed_calls(pool, supervisor, workspaces, seed, range(calls), ledger)
            for future in futures:
                while not future.done():
                    victims.append(kill_child(supervisor, chooser))
                    time.sleep(chooser.uniform(0, 0.02))
                future.result()
        check_serves(supervisor, ledger, "after")
        audit.wait_idle(supervisor)
        ledger.check(supervisor, audit.take_runs(workspaces))
        audit.check_flat(supervisor, baseline)
    kills = {name: victims.count(name) for name in set(victims) - {None}}
    print(f"killed {kills}: {ledger.summary()}")
    return kills


def killed_servers(crashes, seed):
    """The server dies under load. The next must complete the log, and nothing may be left."""
    ledger, chooser, calls = audit.Ledger(), random.Random(seed), 60
    with supervisors.Root(mix.CONFIG) as supervisor, harness.scratch() as folder:
        workspaces = mix.make_workspaces(folder)
        check_serves(supervisor, ledger, "before")
        baseline = audit.settled_census(supervisor)
        for crash in range(crashes):
            with ThreadPoolExecutor(mix.CALLERS) as pool:
                numbers = range(crash * calls, (crash + 1) * calls)
                futures = disturbed_calls(pool, supervisor, workspaces, seed, numbers, ledger)
                futures[chooser.randrange(calls // 2)].result()
                time.sleep(chooser.uniform(0, 0.01))
                os.kill(supervisor.server(), signal.SIGKILL)
                for future in futures:
                    future.result()
            check_serves(supervisor, ledger, f"successor-{crash}")
            audit.wait_idle(supervisor)
            ledger.check(supervisor, audit.take_runs(workspaces))
        audit.check_flat(supervisor, baseline)
    print(f"{crashes} servers killed: {ledger.summary()}")
    return ledger.totals


def killed_supervisors(crashes, seed):
    """The supervisor dies under load. Its successor must complete the log and sweep up."""
    ledger, chooser, calls = audit.Ledger(), random.Random(seed), 60
    with harness.scratch() as folder:
        workspaces = mix.make_workspaces(folder)
        left_cgroup, left_pids = None, []
        for crash in range(crashes + 1):
            with supervisors.Root(mix.CONFIG, state_dir=folder / "state") as supervisor:
                harness.wait_until(lambda: not any(map(harness.is_running, left_pids)) and
                                   not (left_cgroup and left_cgroup.exists()), "the sweep")
                check_serves(supervisor, ledger, f"successor-{crash}")
                ledger.check(supervisor, audit.take_runs(workspaces))
                if crash == crashes:
                    break
                with ThreadPoolExecutor(mix.CALLERS) as pool:
                    numbers = range(crash * calls, (crash + 1) * calls)
                    futures = disturbed_calls(pool, supervisor, workspaces, seed, numbers, ledger)
                    futures[chooser.randrange(calls // 2)].result()
                    left_cgroup = supervisor.cgroup
                    left_pids = supervisor.children() + supervisor.processes()
                    time.sleep(chooser.uniform(0, 0.01))
                    supervisor.kill()
                    for future in futures:
                        future.result()
    print(f"{crashes} crashes: {ledger.summary()}")
    return ledger.totals


def check_serves(supervisor, ledger, name):
    receipt = supervisor.run(["true"], labels={"call": name})
    ledger.seen[name] = receipt["outcome"]
    assert receipt["outcome"] == "exited", receipt

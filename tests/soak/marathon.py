"""Episodes of every kind, in rounds. After each round all is audited, and then forgotten."""

import collections
import contextlib
import itertools
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import audit
import episodes
import mix
import secret_host
import supervisors
import upsets
import usage
from audit import harness

CONFIG = {**mix.CONFIG, "budget": {"running": 16},
          "launchTimeout": f"{round(harness.TIMEOUT / 2)}s"}


class Pace(NamedTuple):
    """The defaults make about 19 of 20 calls the cheapest kind, a brief command in a session."""

    round_calls: int = 10_000
    # It has to hold a round: the audit fails if a receipt is rotated away before it is read.
    log_bytes: int = 64 * harness.MIB
    upset_every: int = 1000  # calls; with 0, one server serves throughout
    steps: int = 20  # of an episode
    filler: int = 40  # brief commands after each step in a session


class Run:
    """One supervisor, and what its episodes share. `stack` ends it all."""

    def __init__(self, stack, kind, seed, pace):
        self.seed, self.pace, self.ledger = seed, pace, audit.Ledger()
        self.counts = collections.Counter()  # of what has been audited
        self.folder = stack.enter_context(harness.scratch())
        self.secret_host = secret_host.SecretHost(stack, self.folder)
        self.supervisor = stack.enter_context(supervisors.KINDS[kind](
            CONFIG | self.secret_host.config | {"logSize": f"{pace.log_bytes // harness.KIB}K"}))
        self.workspaces = [harness.give(path, self.supervisor.uid)
                           for path in mix.make_workspaces(self.folder)]
        self.has_images = kind == "root" and harness.load_module("loop")
        self.upsets = upsets.Upsets(self.supervisor, seed, pace.upset_every)
        self.log_search = secret_host.LogSearch(self.supervisor)
        self._numbers, self._since, self._has_failed = itertools.count(), usage.now(), False
        self._baseline = self._first_heap = None

        self.lasting = self.supervisor.call(
            "OpenSession", workspace=self.workspaces[0], tenant=episodes.METERED,
            labels={"call": "lasting"})["session"]
        self.kernel = None if kind == "rootless" else usage.KernelCount(
            self.supervisor, episodes.METERED, self.lasting)

    def _play(self, number):
        kind = episodes.CYCLE[number % len(episodes.CYCLE)]
        try:
            with episodes.Episode(self, number) as episode:
                kind(episode)
        except Exception as error:
            self._has_failed = True
            raise AssertionError(f"episode {number} ({kind.__name__}) is stuck or wrong; the "
                                 f"supervisor said:\n{self.supervisor.log()[-600:]}") from error
        return episode.counts

    def play_round(self, calls):
        """At least one episode of each kind, and more until there have been `calls`."""
        def lane():
            counts = collections.Counter()
            while not self._has_failed and (next(begun) < len(episodes.CYCLE)
                                            or len(self.ledger.seen) < calls):
                counts += self._play(next(self._numbers))
            return counts

        begun = itertools.count()
        with ThreadPoolExecutor(mix.CALLERS) as pool:
            for future in [pool.submit(lane) for _ in range(mix.CALLERS)]:
                self.counts += future.result()

    def check_log(self):
        harness.wait_until(lambda: len(self.supervisor.call("ListSessions")["sessions"]) == 1,
                           "all sessions but one to end")
        audit.wait_idle(self.supervisor)
        receipts = self.ledger.check(self.supervisor, audit.take_runs(self.workspaces))
        self.counts.update(map(kind_of, receipts))
        since, self._since = self._since, usage.now()
        usage.check_totals(self.supervisor, receipts, since)
        if self.kernel:
            self.kernel.check(receipts)
            assert audit.dying_cgroups(self.supervisor) <= audit.DYING_CGROUPS
        self.log_search.check()
        self.secret_host.forget()
        assert audit.log_bytes(self.supervisor) <= self.pace.log_bytes, "the log is over its size"

    def take_baseline(self):
        """After a reload, since the lasting session keeps the filters that it was opened under."""
        upsets.reload(self.supervisor)
        self._baseline = audit.settled_census(self.supervisor)

    def check_growth(self):
        """Returns the census. A renewal gives the monitor a new heap, and a kill the server."""
        counts = audit.check_flat(self.supervisor, self._baseline)
        if not self.upsets.renews:
            self._first_heap = self._first_heap or audit.heap_bytes(self.supervisor)
            audit.check_heap(self.supervisor, self._first_heap)
        return counts

    def finish(self):
        receipt = self.supervisor.call("CloseSession", session=self.lasting)["receipt"]
        self.ledger.seen["lasting"] = "closed"
        self.counts.update(map(kind_of, self.ledger.check(self.supervisor)))
        if self.kernel:
            self.kernel.check_keeper(receipt)
        audit.check_empty(self.supervisor)
        self.counts["log segments rotated away"] = self.log_search.rotated

    def summary(self):
        return "\n  ".join([f"{self.ledger.receipts} receipts: {self.ledger.summary()}",
                            listed(self.counts), f"upsets: {listed(self.upsets.counts) or 'none'}",
                            *([self.kernel.summary()] if self.kernel else [])])


def kind_of(receipt):
    return ("fresh calls" if not receipt["session"] else
            "sessions" if receipt["session"] == receipt["id"] else "commands in sessions")


def listed(counts):
    return ", ".join(f"{key} {count}" for key, count in sorted(counts.items()))


def run(kind, calls, seed, pace=Pace()):
    """Goes on until the log has had `calls` receipts.

    Renewals end after the first quarter, so that one monitor lasts long enough to show a leak.
    """
    started = time.monotonic()
    with contextlib.ExitStack() as stack:
        state = Run(stack, kind, seed, pace)
        state.play_round(0)  # whatever is opened on first use belongs to the baseline
        state.check_log()
        state.take_baseline()
        warm = state.ledger.receipts
        while (left := calls - state.ledger.receipts) > 0:
            state.upsets.renews = pace.upset_every and state.ledger.receipts - warm < calls / 4
            with state.upsets.happening():
                state.play_round(min(left, pace.round_calls))
            state.check_log()
            counts = state.check_growth()
            print(f"{time.monotonic() - started:.0f} s, {state.ledger.receipts} receipts, "
                  f"{state.upsets.counts.total()} upsets: {listed(counts)}, "
                  f"heap {audit.heap_bytes(state.supervisor) // harness.KIB} KiB, "
                  f"log {audit.log_bytes(state.supervisor) // harness.MIB} MiB, this script's peak "
                  f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // harness.KIB} MiB",
                  flush=True)
        state.finish()
    print(f"{kind}, {time.monotonic() - started:.0f} s, {state.summary()}")
    return state


def sprint(kind, seed, pace):
    """One round with one episode of each kind, for a slow machine. It watches no growth."""
    with contextlib.ExitStack() as stack:
        state = Run(stack, kind, seed, pace)
        with state.upsets.happening():
            state.play_round(0)
        state.check_log()
        state.finish()
    print(f"{kind}, {state.summary()}")
    return state

"""Each system call of a scenario fails in turn: the monitor's, the server's and their children's.

Whatever fails, each call is refused or has one receipt, and its tool either never runs or finds
itself confined exactly as when nothing fails. Then the supervisor serves again, and holds no
more than before.
"""

import collections
import contextlib
import errno
import itertools
import random
import subprocess
import traceback
from typing import NamedTuple

import audit
import scenarios
import secret_host
import supervisors
import trial
from audit import UNKNOWN, harness, sessions_support

PARTIES = ["monitor", "server", "children"]
# These fail only on bad arguments, if at all.
CANNOT_FAIL = {"exit", "exit_group", "rt_sigreturn", "restart_syscall", "brk", "umask", "getpid",
               "getppid", "gettid", "getuid", "geteuid", "getgid", "getegid", "set_tid_address",
               "rt_sigaction", "rt_sigprocmask", "clock_gettime", "futex", "wait4", "waitid",
               "pidfd_send_signal", "epoll_wait", "epoll_pwait", "timerfd_settime", "getrandom"}
# A sanitizer makes these for itself, and reports a crash when one fails.
SANITIZERS_OWN = {"mmap", "munmap", "mprotect", "madvise", "sigaltstack", "prlimit64"}
UNHINDERED, NOT_REACHED = "no mishap", "not reached"  # a loop's calls differ in number


class Site(NamedTuple):
    """The `count`th call of that name by a process, which is named as in inject.c."""

    process: str
    name: str
    count: int

    @property
    def party(self):
        return self.process if self.process in PARTIES else "children"


class Bench:
    """A supervisor that has played each of its scenarios unhindered. `stack` ends it."""

    def __init__(self, stack, kind, names):
        folder = stack.enter_context(harness.scratch())
        host = secret_host.SecretHost(stack, folder)
        self.supervisor = stack.enter_context(supervisors.KINDS[kind](trial.CONFIG | host.config))
        self.trial = trial.Trial(self.supervisor, folder)
        self._trace = folder / "trace"
        self.log_search = secret_host.LogSearch(self.supervisor)
        self.scenarios = {name: scenarios.SCENARIOS[name](self.trial, host) for name in names}
        self.sites = {name: self._find_sites(name) for name in names}
        self.trial.take_baseline()

    def _find_sites(self, name):
        self._play(self.scenarios[name], Site("none", "none", 0), 0)
        assert not self.trial.mishap, f"{name}, unhindered: {self.trial.mishap}"
        calls = collections.Counter(tuple(line.split()) for line in self._read_trace())
        spared = CANNOT_FAIL | (SANITIZERS_OWN if self.supervisor.is_sanitized() else set())
        return [Site(process, call, count + 1) for (process, call), total in sorted(calls.items())
                for count in range(total) if call not in spared]

    def _read_trace(self):
        return self._trace.read_text().split("\n")[:-1]

    def failed(self):
        """What inject.c has said of the last call that it made fail, or ""."""
        return next((line for line in self._read_trace() if line.startswith("failed ")), "")

    @contextlib.contextmanager
    def _traced(self, server, site, error):
        arguments = map(str, [self.supervisor.pid, server, *site, error])
        with open(self._trace, "w") as trace, subprocess.Popen(
                [trial.PROGRAMS / "inject", *arguments], stdout=trace, stderr=subprocess.PIPE,
                text=True) as tracer:
            try:
                assert (said := tracer.stderr.readline()) == "ready\n", said
                yield
                assert tracer.poll() is None, f"inject has ended: {tracer.stderr.read()}"
            finally:
                tracer.kill()

    def _play(self, scenario, site, error):
        self.trial.mishap = None
        scenario.prepare()
        server, logged = self.supervisor.server(), len(self.supervisor.log())
        with self._traced(server, site, error):
            scenario.act()
            if not self.trial.mishap and not scenario.ends_the_server:
                harness.wait_until(lambda: self.failed() or self.trial.is_at_rest(), "a rest")
        if site.party == "children" and not scenario.ends_the_server:
            assert self.trial.mishap != UNKNOWN and harness.is_running(server), "the server ended"
        self._tidy(self.supervisor.log()[logged:])
        scenario.check()
        self.trial.close_sessions()
        self.trial.await_rest()

    def _tidy(self, said):
        """Two things are not tried again, and are left to the next server."""
        if "is not logged" in said:
            self.trial.expect_late_receipt()
        elif not self.failed().startswith(f"failed unlinkat {self.supervisor.cgroup}"):
            return
        sessions_support.crash_server(self.supervisor)

    def attempt(self, name, site, error):
        """What came of that failure."""
        self.trial.remark = f", {errno.errorcode[error]} at {' '.join(map(str, site))} in {name}"
        self._play(self.scenarios[name], site, error)
        if self.failed().endswith("/uids"):  # a uid that stays locked is still the monitor's to use
            self.trial.baseline["uids"] = audit.locked_uids(self.supervisor)
        self.trial.check()
        self.log_search.check()
        return (self.trial.mishap or UNHINDERED) if self.failed() else NOT_REACHED

    def cases(self, name, errors, parties=PARTIES, only=None):
        """`only` is the name of a system call."""
        return list(itertools.product(
            [site for site in self.sites[name]
             if site.party in parties and only in (None, site.name)], errors))


def sampled(cases, count, seed):
    return random.Random(seed).sample(cases, min(count or len(cases), len(cases)))


def system_calls(kind, name, errors, seed, sample=None, parties=PARTIES, only=None):
    """Tries all cases of a scenario, or `sample` of them, and returns how many broke a promise.
    After each of those it goes on with a new supervisor."""
    results, broken, cases = collections.defaultdict(collections.Counter), 0, None
    while cases is None or cases:
        with contextlib.ExitStack() as stack:
            bench = Bench(stack, kind, [name])
            if cases is None:
                cases = sampled(bench.cases(name, errors, parties, only), sample, seed)
                print(f"{kind}, {name}: {len(bench.sites[name])} system calls, {len(cases)} trials",
                      flush=True)
            try:
                while cases:
                    site, error = cases.pop()
                    results[site.party][bench.attempt(name, site, error)] += 1
            except (AssertionError, OSError, harness.Refused):
                broken += 1
                print(f"BROKEN{bench.trial.remark} ({bench.failed()}):", traceback.format_exc(-3),
                      bench.supervisor.log()[-300:], sep="\n", flush=True)
                with contextlib.suppress(AssertionError):
                    bench.supervisor.stop()
    for party, counts in sorted(results.items()):
        print(f"  {party}:", ", ".join(f"{count} {end}" for end, count in counts.most_common()))
    return broken

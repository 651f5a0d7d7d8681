"""Things fail under a call: each system call in turn, then descriptors, then the disk.

Whatever fails, the call is refused or has one receipt, and the tool either never runs or finds
itself confined exactly as when nothing fails.
"""

import collections
import contextlib
import errno
import itertools
import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import audit
from audit import harness

PROGRAMS = harness.BUILD / "tests/soak"
# With no pool and no standby, each call has a worker that is born, and so traced, for it alone.
CONFIG = {"pool": 0, "standby": "0s", "launchTimeout": f"{round(5 * harness.SLOW)}s"}
# These fail only on bad arguments, if at all.
CANNOT_FAIL = {"exit", "exit_group", "rt_sigreturn", "restart_syscall", "brk", "umask", "getpid",
               "getppid", "gettid", "getuid", "geteuid", "getgid", "getegid", "set_tid_address",
               "rt_sigaction", "rt_sigprocmask", "clock_gettime", "futex", "wait4"}
# A sanitizer makes these for itself, and reports a crash when one fails.
SANITIZERS_OWN = {"mmap", "munmap", "mprotect", "madvise", "sigaltstack", "prlimit64"}
STATUS_KEYS = re.compile(r"(Umask|Groups|SigBlk|SigIgn|Cap...|NoNewPrivs|Seccomp\w*):")
PROCESSES = ["monitor", "server"]
VARIANTS = {
    "plain": {},
    "proxy and terminal": {"allowHosts": ["never-contacted.invalid"],
                           "terminal": {"rows": 24, "columns": 80}},
}


def normalised(line):
    """A line of confinement.c's report without what differs from call to call, or None."""
    source, _, rest = line.partition(" ")
    if source.endswith("/status") and rest.startswith(("Uid:", "Gid:")):
        return f"{source} {rest[:4]} {['own' if int(n) > 65535 else n for n in rest.split()[1:]]}"
    if source.endswith("/status") and ":" in rest:
        # Pid 1 changes its signal mask as it goes.
        wanted = STATUS_KEYS.match(rest) and not line.startswith("/proc/1/status Sig")
        return " ".join(line.split()) if wanted else None
    if source.endswith("/mountinfo"):
        mount, _, system = rest.partition(" - ")
        return " ".join(["mount", *re.sub(r":\d+", "", mount).split()[4:], system.split()[0]])
    if "/ns/" in source:
        return f"{source} {'shared' if rest == os.readlink(source) else 'own'}"
    return re.sub(r"\[\d+\]", "", line) if "/fd/" in source else line


class Trial:
    """Calls of confinement.c on one supervisor, each judged against a call that nothing hinders."""

    def __init__(self, supervisor, folder, **fields):
        self.supervisor, self.ledger = supervisor, audit.Ledger()
        self.workspace = folder / "workspace"
        self._numbers, self._ran = itertools.count(), []
        paths = [self.workspace / ".git/config", self.workspace / "hidden", folder / "shared/file",
                 folder / "outside", self.workspace / "nested/.git/hooks/x",
                 self.workspace / "nested/.env"]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            path.chmod(0o666)
        self._request = {
            "argv": [shutil.copy(PROGRAMS / "confinement", self.workspace), *paths],
            "workspace": self.workspace, "read": [folder / "shared"],
            "hide": ["hidden", "**/.env"], **fields}
        self._whole = None
        assert self.call() == "ran"
        self._check_reference(paths)
        self._baseline = audit.settled_census(supervisor)

    def _check_reference(self, paths):
        unconfined = subprocess.run(self._request["argv"], cwd=self.workspace, check=True,
                                    capture_output=True, text=True).stdout.splitlines()
        (self.workspace / "ran").unlink()
        for line in [f"write {paths[0]} yes", f"read {paths[1]} yes", f"write {paths[2]} yes",
                     f"read {paths[3]} yes", f"write {paths[4]} yes", f"read {paths[5]} yes",
                     "landlock-layers 0"]:
            assert line in unconfined and line not in self._whole, line
        for line in ["landlock-layers 1", "/proc/self/status Seccomp: 2", "/proc/self/ns/net own",
                     "/proc/self/status CapBnd: 0000000000000000", f"read {paths[2]} yes"]:
            assert line in self._whole, (line, self._whole)

    def call(self, connection=None):
        """Returns "ran", or how the call ended without its tool running."""
        name = str(next(self._numbers))
        request = self._request | {"labels": self._request.get("labels", {}) | {"call": name}}
        try:
            receipt = (connection or self.supervisor).run(**request)
        except harness.Refused as refusal:
            assert refusal.message, refusal
            receipt = {"outcome": audit.REFUSED, "stdout": {}}
        self.ledger.seen[name] = receipt["outcome"]
        text = harness.decode(receipt["stdout"]).decode()
        if not (self.workspace / "ran").exists():
            assert not text and receipt["outcome"] != "exited", receipt
            return receipt["outcome"]
        (self.workspace / "ran").unlink()
        self._ran.append(name)
        assert receipt["outcome"] not in (audit.REFUSED, "setup_failed", "exec_failed"), receipt
        lines = text.replace("\r", "").split("\n")[:-1]
        report = collections.Counter(filter(None, map(normalised, lines)))
        self._whole = self._whole or report
        extra, missing = report - self._whole, self._whole - report
        # The failure may end the call while its tool runs, and so cut the report short.
        assert not extra and not (missing and receipt["outcome"] == "exited"), (
            f"the jail has {list(extra)} and lacks {list(missing)}")
        return "ran"

    def finish(self):
        assert self.call() == "ran"
        self.ledger.check(self.supervisor, self._ran)
        audit.check_flat(self.supervisor, self._baseline)


def traced_call(trial, site=(-1, "none", 0), error=0):
    """The result of a call under inject.c, and the words of each line that it printed."""
    arguments = map(str, [trial.supervisor.pid, *site, error])
    with subprocess.Popen([PROGRAMS / "inject", *arguments], stdout=subprocess.PIPE,
                          text=True) as tracer:
        try:
            assert tracer.stdout.readline() == "ready\n"
            result = trial.call()
            harness.wait_until(lambda: not trial.supervisor.leaves(), "the leaf's removal")
        finally:
            tracer.kill()
        return result, [line.split() for line in tracer.stdout]


def find_sites(trial):
    """(process, name, count) of each system call that an unhindered call makes."""
    counts = collections.Counter(map(tuple, traced_call(trial)[1]))
    spared = CANNOT_FAIL | (SANITIZERS_OWN if trial.supervisor.is_sanitized() else set())
    return [(process, name, count + 1) for (process, name), total in sorted(counts.items())
            for count in range(total) if name not in spared]


def system_calls(variant, errors, seed, sample=None, only=None):
    """Fails each system call of the worker and its children, or `sample` of them, once an error."""
    results = collections.defaultdict(collections.Counter)
    with harness.Supervisor(CONFIG) as supervisor, harness.scratch() as folder:
        trial = Trial(supervisor, folder, **VARIANTS[variant])
        sites = [site for site in find_sites(trial) if site[0] != "0" and only in (None, site[1])]
        cases = list(itertools.product(sites, errors))
        if sample:
            cases = random.Random(seed).sample(cases, min(sample, len(cases)))
        for site, error in cases:
            try:
                result, lines = traced_call(trial, site, error)
            except (AssertionError, OSError) as failure:
                raise AssertionError(f"{errno.errorcode[error]} at {site}") from failure
            for line in lines:
                if line[0] == "failed":
                    results[result][line[1]] += 1
        trial.finish()
    print(f"{variant}: {len(sites)} system calls, {len(cases)} trials")
    for result, names in results.items():
        detail = f", wholly confined, despite {dict(names)}" if result == "ran" else ""
        print(f"  {names.total()} {result}{detail}")
    return results


def descriptors(variant, process):
    """Gives the "monitor" or the "server" no spare descriptor, then more until a call runs."""
    with harness.Supervisor(CONFIG) as supervisor, harness.scratch() as folder:
        trial, results = Trial(supervisor, folder, **VARIANTS[variant]), collections.Counter()
        pid = {"monitor": supervisor.pid, "server": supervisor.server()}[process]
        with supervisor.connect() as connection:
            connection.call("List")
            used = len(supervisor.descriptors(pid))
            harness.limit_descriptors(pid, used)
            with contextlib.ExitStack() as stack:  # more than it can accept
                for _ in range(20):
                    stack.enter_context(supervisor.connect())
                results[trial.call(connection)] += 1
            for spare in range(100):
                harness.limit_descriptors(pid, used + spare)
                results[trial.call(connection)] += 1
                if results["ran"] == 3:
                    break
        harness.limit_descriptors(pid, 1024)
        trial.finish()
    print(f"{variant}, the {process} short of descriptors: {dict(results)}")
    return results


def disk():
    """Fills the file system of the receipt log, and frees it again."""
    with harness.scratch() as folder:
        state, results = folder / "state", collections.Counter()
        state.mkdir()
        small = harness.with_mounts(f"mount -t tmpfs -o size=8m,mode=700 small {state}")
        with harness.Supervisor(CONFIG, state_dir=state, wrapper=small) as supervisor:
            trial = Trial(supervisor, folder, labels={f"bulk{n}": "x" * 250 for n in range(24)})
            filler = Path(f"/proc/{supervisor.pid}/root{state}/filler")
            with open(filler, "wb", buffering=0) as file:
                assert file.write(bytes(8 * harness.MIB)) < 8 * harness.MIB
            while results[audit.REFUSED] < 3:  # the log has set some room aside
                results[trial.call()] += 1
                assert results.total() < 5000, "a full disk refused no call"
            filler.unlink()
            trial.finish()
    print(f"full disk: {dict(results)}")
    return results

"""Requests that something may hinder, and the judge of how their tool was confined."""

import collections
import contextlib
import itertools
import os
import re
import shutil
import subprocess

import audit
from audit import ACCEPTED, REFUSED, UNKNOWN, harness

PROGRAMS = harness.BUILD / "tests/soak"
# With no pool and no standby, each call has a worker that is born, and so traced, for it alone.
CONFIG = {"pool": 0, "standby": "0s", "launchTimeout": f"{round(5 * harness.SLOW)}s"}
SYSTEM_MOUNT = re.compile(r"mount /(usr|s?bin|lib|etc/|opt|sys/)\S* ro,")
STATUS_KEYS = re.compile(r"(Umask|Groups|SigBlk|SigIgn|Cap...|NoNewPrivs|Seccomp\w*):")


class Trial:
    """One supervisor and its ledger. `mishap` is the first thing that has gone wrong: REFUSED,
    UNKNOWN for a connection that was closed, or an outcome."""

    def __init__(self, supervisor, folder):
        self.supervisor, self.folder, self.ledger = supervisor, folder, audit.Ledger()
        self.mishap, self.ran, self.baseline = None, [], None
        self.remark = ""  # goes into the names of calls, for the ledger's complaints
        self._numbers = itertools.count()

    def unique(self, word):
        return f"{word}-{next(self._numbers)}"

    def _send(self, method, connection, parameters):
        try:
            return (connection or self.supervisor).call(method, **parameters)
        except harness.Refused as refusal:
            assert refusal.message, refusal
            failure, message = REFUSED, refusal.message
        except ConnectionError:
            failure, message = UNKNOWN, None
        self.mishap = self.mishap or failure
        return {"failure": failure, "message": message}

    def ask(self, method, **parameters):
        """The reply, or None."""
        reply = self._send(method, None, parameters)
        return None if "failure" in reply else reply

    def run(self, argv, connection=None, labels={}, **fields):
        """The call's name and its receipt, which has only an outcome if there is none."""
        name = self.unique("call") + self.remark
        reply = self._send("Run", connection,
                           {"argv": argv, "labels": labels | {"call": name}, **fields})
        self.ledger.seen[name] = outcome = reply.get("failure") or reply["outcome"]
        if outcome != "exited":
            self.mishap = self.mishap or outcome
        if outcome == UNKNOWN:  # so that all that the tool will ever do is done
            audit.wait_idle(self.supervisor)
            if "session" not in fields:
                harness.wait_until(lambda: not self.supervisor.processes(), "the tool's end")
        return name, reply | {"outcome": outcome}

    def output(self, script, **fields):
        """Of a call that nothing hinders."""
        name = self.unique("call") + self.remark
        self.ledger.seen[name] = "exited"
        return harness.output(self.supervisor.sh(script, labels={"call": name}, **fields))

    def open_session(self, **fields):
        """Its id. Unless there has been a mishap, it is open."""
        id = self.unique("session")
        reply = self._send("OpenSession", None,
                           {"id": id, "labels": {"call": id + self.remark}, **fields})
        self.ledger.seen[id + self.remark] = reply.get("failure", ACCEPTED)
        return id

    def sessions(self):
        """Those that are open, once none is opening or ending."""
        def are_settled():
            found[:] = self.supervisor.call("ListSessions")["sessions"]
            return all(one["state"] == "idle" for one in found)

        found = ["sessions to settle"]
        harness.wait_until(are_settled, found)  # so a failure shows them
        return [one["id"] for one in found]

    def close_sessions(self):
        for id in self.sessions():
            try:
                self.supervisor.call("CloseSession", session=id)
            except harness.Refused as refusal:
                assert refusal.name == "NoSuchSession", refusal

    def is_at_rest(self):
        return not (harness.matching(self.supervisor.cgroup, "calls/*/")
                    or self.supervisor.children())

    def await_rest(self):
        harness.wait_until(self.is_at_rest, "the end of all jails, and their cgroups' removal")

    def expect_late_receipt(self):
        """The log has failed to take one. The next server logs that call as after a crash."""
        self.mishap = "logged late"
        self.ledger.seen = {name: seen if seen in (REFUSED, UNKNOWN) else ACCEPTED
                            for name, seen in self.ledger.seen.items()}

    def take_baseline(self):
        self.baseline = audit.settled_census(self.supervisor)

    def check(self):
        """The supervisor serves, holds no more than at first, and has logged each call once."""
        self.output("true")
        audit.check_flat(self.supervisor, self.baseline)
        self.ledger.check(self.supervisor, self.ran)
        self.ran = []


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
        if " /sys/fs/cgroup/" in mount:  # a rootless jail covers others', which come and go
            return None
        return " ".join(["mount", *re.sub(r":\d+", "", mount).split()[4:], system.split()[0]])
    if source == "/proc/self/cgroup":
        return re.sub(r"job-\d+", "job", line)
    if rest.startswith("Max file locks"):  # where a job has no cgroup, this is its number
        return re.sub(r"\d+ +", "N ", line)
    if "/ns/" in source:
        return f"{source} {'shared' if rest == os.readlink(source) else 'own'}"
    return re.sub(r"\[\d+\]", "", line) if "/fd/" in source else line


class Probe:
    """Calls of confinement.c, each judged against the first, which nothing may hinder.

    `jail` has the fields that describe its jail. `receipt` is that of the last call.
    """

    def __init__(self, trial, **fields):
        self.trial, folder = trial, trial.folder / trial.unique("probe")
        self.workspace, self.marks = folder / "workspace", folder / "marks"
        self.protected = [self.workspace / ".git/config", self.workspace / "nested/.git/hooks/x"]
        self.hidden = [self.workspace / "hidden", self.workspace / "nested/.env",
                       folder / "outside"]
        self._shared, self._report = folder / "shared/file", self.marks / "report"
        paths = [*self.protected, *self.hidden, self._shared]
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
            path.chmod(0o666)
        self.marks.mkdir()
        self._argv = [shutil.copy(PROGRAMS / "confinement", self._shared.parent), self._report,
                      *paths]
        harness.give(folder, trial.supervisor.uid)
        self.jail = {"workspace": self.workspace, "read": [self._shared.parent],
                     "write": [self.marks], "hide": ["hidden", "**/.env"], **fields}
        self._whole = self.receipt = None

    def _take_report(self):
        with contextlib.suppress(FileNotFoundError):
            lines = self._report.read_text().split("\n")[:-1]
            self._report.unlink()
            return collections.Counter(filter(None, map(normalised, lines)))
        return None

    def _check_first(self, is_staged):
        subprocess.run(self._argv, check=True, stdout=subprocess.DEVNULL)
        unconfined = self._take_report()
        read_only = [self._shared, *([] if is_staged else self.protected)]
        for line in [*(f"write {path} yes" for path in read_only), "landlock-layers 0",
                     *(f"read {path} yes" for path in self.hidden)]:
            assert line in unconfined and line not in self._whole, line
        for line in ["landlock-layers 1", "/proc/self/status Seccomp: 2", "/proc/self/ns/net own",
                     "/proc/self/status CapBnd: 0000000000000000", f"read {self._shared} yes"]:
            assert line in self._whole, (line, self._whole)

    def call(self, connection=None, then=None, may_see_less=False, **fields):
        """Returns "ran", or how the call ended without its tool running. `then` is a script to
        run after the tool. With `may_see_less`, some of the host's system files may be absent."""
        argv = ["sh", "-c", f'"$@" && {then}', "sh", *self._argv] if then else self._argv
        fields = fields if "session" in fields else self.jail | fields
        name, self.receipt = self.trial.run(argv, connection, **fields)
        outcome, report = self.receipt["outcome"], self._take_report()
        if report is None:
            assert outcome != "exited" and not harness.decode(self.receipt.get("stdout", {})), (
                f"the tool ran, and could not leave its report: {self.receipt}")
            return outcome
        self.trial.ran.append(name)
        assert outcome not in (REFUSED, "setup_failed", "exec_failed"), self.receipt
        if not self._whole:
            self._whole = report
            self._check_first("stage" in fields)
        extra, missing = report - self._whole, self._whole - report
        if "session" in fields:  # a guard that pid 1 could not look at is mounted once more
            extra = [line for line in extra if not line.startswith(tuple(
                f"mount {guard} ro," for guard in [self.protected[0], self.protected[1].parent]))]
        if may_see_less:
            missing = [line for line in missing if not SYSTEM_MOUNT.match(line)]
        # The failure may end the call while its tool runs, and so cut the report short.
        assert not extra and not (missing and (outcome == "exited" or "end" in report)), (
            f"the jail has {list(extra)} and lacks {list(missing)}")
        return "ran"

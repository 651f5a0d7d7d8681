"""Holds the usage in receipts against the supervisor's totals and against the kernel's counts."""

import collections
import datetime
import re

from audit import harness

SUMMED = ["cpuUsec", "wallUsec", "queueUsec", "memoryByteSeconds", "readBytes", "writtenBytes"]
# A session's own processes use a little CPU time after it is counted, as they exit. One that was
# lost while it opened has no count at all.
EXIT_USEC, OPENING_USEC = 2000 * harness.SLOW, 20_000 * harness.SLOW


def now():
    return datetime.datetime.now(datetime.timezone.utc).isoformat()


def check_totals(supervisor, receipts, since):
    """`receipts` are all that were logged since that time."""
    expected, found = collections.Counter(), collections.Counter()
    for receipt in receipts:
        figures = {key: receipt["usage"][key] or 0 for key in SUMMED}
        figures |= {key: sum(host[key] for host in receipt["hosts"])
                    for key in ["sentBytes", "receivedBytes"]}
        for key, figure in {**figures, "calls": 1, receipt["outcome"]: 1}.items():
            expected[receipt["tenant"], key] += figure
    reply = supervisor.call("GetUsage", since=since)
    assert not reply.get("cursor") and not reply.get("damagedBytes"), reply
    for row in reply["tenants"]:
        figures = {key: row[key] or 0 for key in [*SUMMED, "sentBytes", "receivedBytes", "calls"]}
        for key, figure in (figures | row["outcomes"]).items():
            found[row["tenant"], key] += figure
    assert found == expected, (
        f"GetUsage has {dict(found - expected)} more than the receipts, "
        f"and {dict(expected - found)} less")


def cpu_usec(cgroup):
    return int(re.search(r"usage_usec (\d+)", (cgroup / "cpu.stat").read_text())[1])


def billed_usec(receipts):
    return sum(receipt["usage"]["cpuUsec"] or 0 for receipt in receipts)


class KernelCount:
    """The CPU time of a tenant that has only sessions without stage or proxy, so that its receipts
    should have all of it. Its one open session, `keeper`, keeps its cgroup, and is counted apart.

    Of other tenants the kernel also counts proxies, stages' helpers, unused standby jails and
    calls that a crash has ended, so their receipts can only be shown to claim no more than it.
    """

    def __init__(self, supervisor, tenant, keeper):
        self.tenant, self.keeper, self._all = tenant, keeper, supervisor.cgroup / "calls"
        [self._keeper] = harness.matching(self._all, f"*/tenant-{tenant}/session-*")
        self.billed, self.counted = collections.Counter(), collections.Counter()
        self._before = self._read()

    def _read(self):
        def read():
            kept = cpu_usec(self._keeper)
            return {"sessions": cpu_usec(self._keeper.parent) - kept, "keeper": kept,
                    "all": cpu_usec(self._all)}

        return harness.wait_until(lambda: (counts := read()) == read() and counts, "a rest")

    def check(self, receipts):
        """`receipts` are all since the last check, and the keeper is the only session left."""
        own = [receipt for receipt in receipts if receipt["tenant"] == self.tenant]
        closed = [receipt for receipt in own if receipt["session"] != self.keeper]
        sessions = [receipt for receipt in closed if receipt["id"] == receipt["session"]]
        before, self._before = self._before, self._read()
        counted, billed = self._before["sessions"] - before["sessions"], billed_usec(closed)
        allowed = sum(EXIT_USEC if receipt["outcome"] == "closed" else OPENING_USEC
                      for receipt in sessions)
        # Each figure is rounded down to a microsecond.
        assert -len(closed) - 2 <= counted - billed <= allowed + len(closed) + 2, (
            f"the kernel counts {counted} µs for {len(sessions)} sessions, their receipts {billed}")
        self.billed.update(sessions=billed, keeper=billed_usec(own) - billed,
                           all=billed_usec(receipts))
        self.counted.update(sessions=counted)
        assert self.billed["all"] <= self._before["all"], (self.billed, self._before)

    def check_keeper(self, receipt):
        """Its own receipt has what none of its commands' had. It has rested since the check."""
        billed, counted = self.billed["keeper"] + billed_usec([receipt]), self._before["keeper"]
        assert 0 <= billed - counted <= OPENING_USEC, (
            f"the kernel counts {counted} µs for the lasting session, its receipts {billed}")

    def summary(self):
        return (f"CPU µs in receipts and in the kernel: closed sessions {self.billed['sessions']} "
                f"of {self.counted['sessions']}, all {self.billed['all']} of {self._before['all']}")

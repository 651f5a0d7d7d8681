"""Kills the server, reloads it and renews the supervisor, while others make calls."""

import collections
import contextlib
import itertools
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from audit import harness, sessions_support

CYCLE = ["kills", "reloads", "renewals", "kills", "reloads"]


class Upsets:
    """One upset for about every `every` calls. Counting calls lets a slow machine make progress."""

    def __init__(self, supervisor, seed, every):
        self.supervisor, self.random, self.every = supervisor, random.Random(seed), every
        self.counts, self.renews = collections.Counter(), True
        self.epoch = 0  # odd while a server is being replaced
        self._kinds = (kind for kind in itertools.cycle(CYCLE) if kind != "renewals" or self.renews)
        self._calls, self._due, self._is_on = 0, threading.Event(), False

    def note_call(self):
        self._calls += 1
        if self._is_on and self._calls >= self.every:
            self._due.set()

    def calm_since(self, epoch):
        """Whether one server has served ever since `epoch` was read. A reload excuses nothing."""
        return epoch == self.epoch and epoch % 2 == 0

    @contextlib.contextmanager
    def happening(self):
        self._is_on = self.every > 0
        self._due.clear()
        with ThreadPoolExecutor(1) as pool:
            future = pool.submit(self._run)
            try:
                yield
            finally:
                self._is_on = False
                self._due.set()
                future.result()

    def _run(self):
        while self._is_on and self._due.wait() and self._is_on:
            time.sleep(self.random.uniform(0, 0.02))
            kind = next(self._kinds)
            if kind == "reloads":
                reload(self.supervisor)
            else:
                self.epoch += 1
                (sessions_support.crash_server if kind == "kills" else renew)(self.supervisor)
                self.epoch += 1
            self.counts[kind] += 1
            self._calls = self.random.randint(-self.every // 2, self.every // 2)
            self._due.clear()


def reload(supervisor):
    reloads = supervisor.log().count("reloaded")
    supervisor.reload()
    harness.wait_until(lambda: supervisor.log().count("reloaded") > reloads, "the reload")


def renew(supervisor):
    old = supervisor.server()
    supervisor.process.send_signal(signal.SIGUSR2)
    harness.wait_until(lambda: supervisor.server() not in (None, old), "the renewal")
    harness.wait_until(supervisor._answers, "the next server to answer")

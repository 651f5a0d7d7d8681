"""Look-ups, totals and the start, in a short receipt log and a long one."""

import contextlib
import datetime
import json
import random
import subprocess
import time

from measure import TRUE, at_most, harness, main, p50, turns

SEGMENT_BYTES = 8 * 1024 * 1024
CONFIG = {"logSize": "4G"}
STEP_USEC = 100_000
TENANTS = 50
RECENT_CALLS = 10
HEAD = '{"v":1,"type":"%s","at":%d,"call":%d,"uid":0,"chosen":true,"id":"call-%d","receipt":%s}\n'


def write_log(folder, count, end_usec, receipt):
    """Each call ends after the next has begun, so that one is open at every segment's end."""
    fields = {**receipt, "id": "call-%d", "tenant": "t%d"}
    template = json.dumps(fields, separators=(",", ":"))
    folder.mkdir(0o700, parents=True)
    lines, start, position, began = [], 0, 0, {}
    for step in range(count + 1):
        for kind, number in [("begin", step), ("end", step - 1)]:
            if 0 <= number < count:
                call = began.setdefault(number, position) if kind == "begin" else began.pop(number)
                lines.append(HEAD % (kind, end_usec - (count - step) * STEP_USEC, call, number,
                                     template % (number, number % TENANTS)))
                position += len(lines[-1])
        if position - start >= SEGMENT_BYTES or step == count:
            (folder / f"00000001-{start:016x}.jsonl").write_text("".join(lines))
            lines, start = [], position


class Log:
    """A supervisor on a generated log whose last call ended at `end_usec`."""

    def __init__(self, state, count, end_usec, receipt):
        write_log(state / "receipts", count, end_usec, receipt)
        self.state, self.count, self.supervisor = state, count, None
        self.segments = len(list(state.glob("receipts/*")))

    def restart(self):
        self.stop()
        began = time.perf_counter()
        self.supervisor = harness.Supervisor(CONFIG, state_dir=self.state)
        took = time.perf_counter() - began
        self.connection = self.supervisor.connect()
        return took

    def stop(self):
        if self.supervisor:
            self.connection.close()
            self.supervisor.stop()

    def start_and_stop(self):
        took = self.restart()
        self.stop()
        return took

    def build_index(self):
        self.restart()
        began = time.perf_counter()
        while len(list(self.state.glob("index/*.index"))) < self.segments - 1:
            assert time.perf_counter() - began < 600, "the index is not being built"
            time.sleep(0.1)
        return time.perf_counter() - began

    def ask(self, method, **parameters):
        began = time.perf_counter()
        self.connection.send(method, parameters)
        self.reply = self.connection.receive()
        return time.perf_counter() - began

    def hit(self):
        took = self.ask("GetReceipt", id=f"call-{random.randrange(1000)}")
        assert "error" not in self.reply
        return took

    def miss(self):
        took = self.ask("GetReceipt", id=f"other-{random.random()}")
        assert self.reply["error"].endswith("NoSuchCall")
        return took

    def recent(self, since):
        took = self.ask("ReadReceipts", since=since)
        page = self.reply["parameters"]
        assert page["atEnd"] and len(page["receipts"]) == RECENT_CALLS
        return took

    def usage(self, calls, *args):
        began = time.perf_counter()
        text = subprocess.check_output(
            [harness.TOOLJAIL, "usage", "--json", "--socket", self.supervisor.socket, *args])
        took = time.perf_counter() - began
        assert sum(row["calls"] for row in json.loads(text)["tenants"]) == (calls or self.count)
        return took


def compare(name, logs, rounds, measure, limit=None):
    times = {log: [] for log in logs}
    for log in turns(logs, rounds):
        times[log].append(1000 * measure(log))
    short, long = (p50(times[log]) for log in logs)
    return [name, f"{short:.2f} ms", f"{long:.2f} ms",
            *(at_most(limit, long / short, "short") if limit else [])]


def log_sizes(supervisor, _, quick):
    counts, rounds = ([5000, 20_000], 20) if quick else ([10_000, 1_000_000], 500)
    receipt = supervisor.call("GetReceipt", id=supervisor.run(TRUE)["id"])["receipt"]
    end_usec = int(time.time()) * 1_000_000

    def since(calls):
        seconds = (end_usec - (calls - 0.5) * STEP_USEC) / 1e6
        return datetime.datetime.fromtimestamp(seconds, datetime.timezone.utc).isoformat()

    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(harness.scratch())
        logs = [Log(folder / str(count), count, end_usec, receipt) for count in counts]
        for log in logs:
            stack.callback(log.stop)
        yield ["calls (segments)", *(f"{log.count:,} ({log.segments})" for log in logs)]
        yield compare("start without an index", logs, 1, Log.start_and_stop)
        yield compare("building it, in the background", logs, 1, Log.build_index)
        yield compare("start", logs, 5, Log.restart)
        time.sleep(2)  # for the open segment's index
        yield compare("GetReceipt, in the oldest segment", logs, rounds, Log.hit, 3)
        yield compare("GetReceipt, a miss", logs, rounds, Log.miss, 3)
        yield compare(f"ReadReceipts since the last {RECENT_CALLS} calls", logs, rounds,
                      lambda log: log.recent(since(RECENT_CALLS)), 3)
        yield compare("`tooljail usage`", logs, 9, lambda log: log.usage(None))
        yield compare("`tooljail usage --since`, 4,000 calls", logs, 9,
                      lambda log: log.usage(4000, "--since", since(4000)))
        yield ["index on disk", *(
            f"{sum(path.stat().st_size for path in log.state.glob('*/*.index')) // 1024:,} KiB"
            for log in logs)]
        yield ["supervisor's memory",
               *(f"{log.supervisor.memory() // 1024:,} KiB" for log in logs)]


if __name__ == "__main__":
    main(__doc__, ["measure", "short log, p50", "long log, p50", "target", "verdict"], [log_sizes])

"""Callers of every temper. The seed fixes what each call does; the timing is the machine's."""

import contextlib
import random
import time

from audit import ACCEPTED, REFUSED, UNKNOWN, harness

# Short windows, so that the supervisor soon comes to rest and its table of ids stays small.
CONFIG = {"standby": "200ms", "idWindow": "1s", "drainTimeout": "0s", "budget": {"running": 3}}
CALLERS = 4
FOREVER = "exec sleep 600"


class Call:
    """One call. `seen` is what its caller knows of it so far, and `usage` is from its receipt."""

    def __init__(self, supervisor, name, random, **fields):
        self.supervisor, self.name, self.random = supervisor, name, random
        self.seen, self.usage, self.connection = UNKNOWN, None, None
        self.fields = {**fields, "labels": {"call": name}}

    def perform(self, kind=None, connection=None):
        """On `connection`, or on one of its own that it closes."""
        kind = kind or choose(self.random, KINDS)
        try:
            with contextlib.ExitStack() as stack:
                self.connection = connection or stack.enter_context(self.supervisor.connect())
                return kind(self)
        except (AssertionError, TimeoutError) as error:
            raise RuntimeError(f"call {self.name} ({kind.__name__}) is stuck or wrong") from error

    def request(self, script, **fields):
        return {"argv": ["sh", "-c", f"echo {self.name} >> ran; {script}"], **self.fields, **fields}

    def send(self, script, more=False, **fields):
        self.connection.send("Run", self.request(script, **fields), more=more)

    def receive(self):
        """The next reply's parameters."""
        try:
            reply = self.connection.reply()
        except harness.Refused:
            assert self.seen == UNKNOWN, "a call that had started was refused"
            self.seen = REFUSED
            raise
        self.seen, self.usage = reply.get("outcome", ACCEPTED), reply.get("usage")
        if self.seen == "interrupted":
            raise Interrupted(f"call {self.name}: {reply}")
        return reply

    def finish(self, *outcomes):
        while "outcome" not in (reply := self.receive()):
            pass
        expect(reply["outcome"] in outcomes, f"call {self.name} is not {outcomes}: {reply}")
        return reply

    def pause(self):
        """From 30 microseconds to 30 ms, evenly by magnitude: every stage of a launch gets some."""
        time.sleep(30e-6 * 1000 ** self.random.random())


class Disturbed(Exception):
    """A call did not go as it does when nothing is killed or used up."""


class Interrupted(Disturbed):
    """A call's receipt says that the supervisor has ended it."""


def numbered_call(supervisor, workspaces, seed, number):
    """Most calls repeat an earlier request, so standby jails are used, missed and dropped."""
    chooser = random.Random(f"{seed}/{number}")
    [tenant] = chooser.choices(range(len(workspaces)), [4] + [1] * (len(workspaces) - 1))
    return Call(supervisor, str(number), chooser, workspace=workspaces[tenant], tenant=f"t{tenant}")


def choose(chooser, weights):
    return chooser.choices(list(weights), weights.values())[0]


def expect(condition, message):
    if not condition:
        raise Disturbed(message)


def plain(call):
    status = call.random.randrange(3)
    call.send(f"cat; exit {status}", stdin={"text": call.name})
    receipt = call.finish("exited")
    expect((receipt["exitCode"], receipt["stdout"]["text"]) == (status, call.name), receipt)


def orphans(call):
    call.send("sleep 600 & setsid sleep 600 & head -c 65536 /dev/zero > /tmp/file")
    call.finish("exited")


def missing(call):
    call.send("", argv=["no-such-tool"])
    call.finish("exec_failed")


def refused(call):
    call.send("", **call.random.choice([{"read": ["absent"]}, {"policy": "absent"}]))
    with contextlib.suppress(harness.Refused):
        call.finish()


def proxied(call):
    call.send("sleep 0.05", allowHosts=["never-contacted.invalid"])
    call.finish("exited")


def terminal(call):
    call.send("test -t 1", terminal={"rows": 24, "columns": 80})
    expect(call.finish("exited")["exitCode"] == 0, "no terminal")


def piped(call):
    reader, writer = harness.pipe(call.supervisor.uid)
    with reader:
        with writer:
            call.connection.send("Run", call.request("echo out", pipes={"stdout": 0}), [writer])
        call.finish("exited")
        expect(reader.read() == b"out\n", "the pipe lacks the output")


def canceled(call):
    id = f"cancel-{call.name}"
    call.send(call.random.choice([FOREVER, "true"]), id=id, limits={"timeoutUsec": 200_000})
    call.pause()
    with contextlib.suppress(harness.Refused):  # it has ended, or has not been read yet
        call.supervisor.call("Cancel", id=id)
    call.finish("canceled", "exited", "timeout")


def hung_up(call):
    call.send(call.random.choice([FOREVER, "true", "yes"]), more=call.random.random() < 0.5)
    call.pause()


def hung_up_running(call):
    call.send(FOREVER, more=True, stdin={"stream": True})
    call.receive()


def half_sent(call):
    message = harness.encode("Run", call.request("true"))
    call.seen = REFUSED
    call.connection.send_bytes(message[:call.random.randrange(len(message))])


def timed_out(call):
    limits = {"timeoutUsec": call.random.randrange(1000, 20_000), "graceUsec": 5000}
    call.send(call.random.choice(["", "trap '' TERM; "]) + FOREVER, limits=limits)
    call.finish("timeout")


def out_of_cpu(call):
    call.send("while :; do :; done", limits={"cpuTimeUsec": 10_000})
    call.finish("cpu_time")


def out_of_memory(call):
    # The reader never reads, so dd holds its buffer until the limit is noticed.
    call.send("dd if=/dev/zero bs=48M count=1 | sleep 600", limits={"memoryBytes": 16 << 20})
    call.finish("memory")


def out_of_tasks(call):
    call.send("for n in 1 2 3 4 5 6 7 8; do sleep 600 & done; wait", limits={"tasks": 4})
    call.finish("exited", "tasks")


def forbidden(call):
    call.send("", argv=["unshare", "--user", "true"], policy="strict")
    call.finish("syscall")


def flood(call):
    call.send("head -c 500000 /dev/zero", limits={"outputBytes": 1000})
    output = call.finish("exited")["stdout"]
    expect((output["bytes"], output["truncated"]) == (500_000, True), output)


def slow_reader(call):
    call.send("yes | head -c 1000000", more=True)
    size = 0
    while "outcome" not in (reply := call.receive()):
        size += len(harness.decode(reply.get("stdout") or {}))
        if call.random.random() < 0.3:
            call.pause()
    expect(size == 1_000_000, f"call {call.name} streamed {size} bytes: {reply}")


KINDS = {plain: 30, orphans: 5, missing: 3, refused: 4, proxied: 4, terminal: 3, piped: 4,
         canceled: 12, hung_up: 15, hung_up_running: 4, half_sent: 2, timed_out: 4, out_of_cpu: 1,
         out_of_memory: 1, out_of_tasks: 2, forbidden: 2, flood: 2, slow_reader: 2}
# A session's command cannot describe a jail.
SESSION_KINDS = {kind: weight for kind, weight in KINDS.items()
                 if kind not in (refused, proxied, forbidden)}


def make_workspaces(folder):
    workspaces = [folder / f"workspace-{number}" for number in range(4)]
    for workspace in workspaces:
        (workspace / ".git/hooks").mkdir(parents=True)
    return workspaces

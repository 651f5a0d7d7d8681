"""An agent's stretch of work: in a session, on a stage, with a secret, or in fresh calls.

Every request must go exactly as it should, unless the server was replaced under it. Then the
episode does what the manual tells a client to do, and goes on: it looks, or asks again.
"""

import collections
import contextlib
import itertools
import random
import shutil

import mix
import stage_model
from audit import ACCEPTED, UNKNOWN, harness

METERED = "metered"  # the tenant of usage.KernelCount
LOST = object()  # in place of a reply


class Episode:
    """`run` is the marathon.Run that it belongs to. Use it in a `with`."""

    def __init__(self, run, number):
        self.run, self.supervisor, self.name = run, run.supervisor, f"e{number}"
        self.random = random.Random(f"{run.seed}/{self.name}")
        self.workspace = run.folder / self.name
        self.fields = {}  # of every call
        self.counts = collections.Counter()  # of what no receipt shows
        self._numbers, self._connection, self._epoch = itertools.count(), None, None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._hang_up()

    def _hang_up(self):
        if self._connection:
            self._connection.close()
        self._connection = None

    def connection(self):
        """One that is kept for as long as its server lasts."""
        if not self.run.upsets.calm_since(self._epoch):
            self._hang_up()
        if not self._connection:
            self._epoch = self.run.upsets.epoch
            self._connection = self.supervisor.connect()
        return self._connection

    def attempt(self, action):
        """What `action` gives, or LOST if the server's replacement has cut it short."""
        epoch = self.run.upsets.epoch
        try:
            return action()
        except (ConnectionError, harness.Refused, mix.Interrupted) as error:
            is_excused = not isinstance(error, harness.Refused) or error.name == "Unavailable"
            if self.run.upsets.calm_since(epoch) or not is_excused:
                raise
        self._hang_up()
        self.counts["requests cut short"] += 1
        return LOST

    def insist(self, action):
        """Repeats `action` until it is not lost."""
        return harness.wait_until(lambda: (got := self.attempt(action)) is not LOST and [got])[0]

    def ask(self, method, **parameters):
        return self.attempt(lambda: self.connection().call(method, **parameters))

    def demand(self, method, done=None, **parameters):
        """Asks until there is an answer. `done` is the error that a repetition may get instead."""
        if (reply := self.ask(method, **parameters)) is not LOST:
            return reply
        try:
            return self.insist(lambda: self.connection().call(method, **parameters))
        except harness.Refused as refusal:
            if refusal.name != done:
                raise
        return LOST

    def new_call(self, **fields):
        self.run.upsets.note_call()
        name = f"{self.name}.{next(self._numbers)}"
        return mix.Call(self.supervisor, name, self.random, **self.fields, **fields)

    def perform(self, kind, is_kept=False, **fields):
        """One call of a kind like those of mix.py, on the kept connection or one of its own."""
        call = self.new_call(**fields)
        try:
            return self.attempt(lambda: call.perform(kind, self.connection() if is_kept else None))
        finally:
            self.run.ledger.note(call)

    def steps(self, kinds):
        """As many as an episode has, in a random order, and none twice before all have come."""
        shuffled = itertools.cycle(self.random.sample(kinds, len(kinds)))
        return itertools.islice(shuffled, self.run.pace.steps)

    def own_calls(self):
        return [call["id"] for call in self.demand("List")["calls"]
                if call["labels"]["call"].startswith(f"{self.name}.")]

    def await_own_calls(self):
        harness.wait_until(lambda: not self.own_calls(), "commands that outlived their server")

    def open_session(self, **fields):
        """Returns its name in the ledger. Later calls are its commands."""
        while True:
            self.run.upsets.note_call()
            name = f"{self.name}.{next(self._numbers)}"
            self.run.ledger.seen[name] = UNKNOWN
            reply = self.ask("OpenSession", id=name, labels={"call": name}, **fields)
            if reply is not LOST or any(entry["id"] == name and entry["state"] == "idle"
                                        for entry in self.settled_sessions(name)):
                self.run.ledger.seen[name] = ACCEPTED
                self.fields = {"session": name}
                return name

    def settled_sessions(self, name):
        def settled():
            found = [one for one in self.demand("ListSessions")["sessions"] if one["id"] == name]
            return all(one["state"] == "idle" for one in found) and [found]

        return harness.wait_until(settled, f"the session {name} to open or end")[0]

    def close_session(self):
        name = self.fields.pop("session")
        self.demand("CloseSession", done="NoSuchSession", session=name)
        self.run.ledger.seen[name] = "closed"


def fresh_calls(episode):
    for _ in range(episode.run.pace.steps):
        tenant = episode.random.choice([0, 0, 0, 1, 2, 3])
        episode.perform(mix.choose(episode.random, mix.KINDS),
                        workspace=episode.run.workspaces[tenant], tenant=f"t{tenant}")


def brief(call):
    status = call.random.randrange(3)
    call.send(f"echo {call.name}; exit {status}")
    receipt = call.finish("exited")
    mix.expect((receipt["exitCode"], receipt["stdout"]["text"]) == (status, f"{call.name}\n"),
               receipt)


def brief_commands(episode, count):
    for _ in range(count):
        episode.perform(brief, is_kept=True)


def in_the_lasting_session(episode):
    episode.fields = {"session": episode.run.lasting}
    brief_commands(episode, 4 * episode.run.pace.filler)


def command(episode):
    episode.perform(mix.choose(episode.random, mix.SESSION_KINDS))


def detached(episode):
    def start(call):
        call.send(f"echo {call.name}; sleep 0.01; echo end", detach=True)
        return call.name, call.receive()["id"]

    def attach():
        with episode.supervisor.connect() as connection:
            connection.send("Attach", {"id": id}, more=True)
            stream = harness.Stream(connection)
            return stream.finish()["outcome"], stream.stdout.decode()

    if (started := episode.perform(start, is_kept=True)) is not LOST:
        name, id = started
        outcome, output = episode.insist(attach)
        assert (outcome, output) == ("exited", f"{name}\nend\n"), (name, outcome, output)
        episode.run.ledger.seen[name] = outcome


def files(episode):
    """A write that is lost leaves the old file or the new one."""
    place = {"path": "/tmp/notes", **episode.fields}
    before = episode.demand("ReadFile", **place)["text"]
    assert before == episode.notes, f"{episode.name}: its file has changed by itself"
    text = f"{episode.random.random()}\n" * episode.random.choice([1, 100, 10_000])
    is_lost = episode.ask("WriteFile", text=text, **place) is LOST
    if is_lost:
        assert episode.demand("ReadFile", **place)["text"] in (before, text), episode.name
        episode.demand("WriteFile", text=text, **place)
    episode.notes = text
    assert episode.demand("StatFile", **place)["file"]["bytes"] == len(text), episode.name


def paused(episode):
    def refused(call):
        call.send("true")
        try:
            call.finish()
        except harness.Refused as refusal:
            if refusal.name != "Busy":
                raise

    episode.demand("PauseSession", **episode.fields)
    episode.perform(refused, is_kept=True)
    episode.demand("ResumeSession", **episode.fields)


def in_a_session(episode):
    episode.open_session(workspace=episode.random.choice(episode.run.workspaces), tenant=METERED)
    episode.notes = episode.name
    episode.demand("WriteFile", path="/tmp/notes", text=episode.notes, **episode.fields)
    epoch = episode.run.upsets.epoch
    for step in episode.steps([command] * 7 + [detached, files, paused]):
        step(episode)
        if not episode.run.upsets.calm_since(epoch):  # what it had hung up on may have gone on
            epoch = episode.run.upsets.epoch
            for id in episode.own_calls():
                with contextlib.suppress(harness.Refused):  # it has just ended
                    episode.demand("Cancel", id=id)
        brief_commands(episode, episode.run.pace.filler)
    episode.close_session()


def with_a_secret(episode):
    host = episode.run.secret_host

    def send(call):
        call.send(host.script(call.name, has_tls=call.random.random() < 0.25))
        receipt = call.finish("exited")
        host.check(call.name, secret, receipt)
        # In a session the count may include a command whose receipt was made without the proxy.
        assert receipt["secrets"][0]["uses"] >= 1, receipt
        episode.counts["requests with a secret"] += 1

    secret, workspace = host.secret(episode.name), episode.run.workspaces[0]
    episode.perform(send, workspace=workspace, tenant="secrets", secrets=[secret])
    episode.open_session(workspace=workspace, tenant="secrets", secrets=[secret])
    while episode.perform(send, is_kept=True) is LOST:
        episode.await_own_calls()
    secret = host.secret(f"{episode.name}-again")
    episode.demand("UpdateSession", secrets=[secret], **episode.fields)
    episode.perform(send, is_kept=True)
    episode.close_session()


class StageWork:
    """Steps on one stage, each followed in the model. A script that was cut short may have done
    any first part of its work."""

    def __init__(self, episode):
        self.episode, self.model = episode, stage_model.Model(episode.workspace)
        self.named = {"stage": episode.name, "tenant": "stages"}
        harness.give(episode.workspace, episode.supervisor.uid)

    def sh(self, script):
        def run(call):
            call.send("", argv=["sh", "-c", script], umask=0o022)
            return harness.output(call.finish("exited"))

        output = self.episode.perform(run, is_kept=True)
        if output is LOST:
            self.episode.await_own_calls()
        return output

    def look(self, possible=None):
        while (listing := self.sh(stage_model.LIST_TREE)) is LOST:
            pass
        self.model.check_staged(listing, possible)
        self.model.check_host()

    def write(self):
        script, trees = self.model.plan(self.episode.random, self.episode.random.getrandbits(32))
        if (listing := self.sh(f"{script} && {stage_model.LIST_TREE}")) is LOST:
            self.look(trees)
        else:
            self.model.check_staged(listing, trees[-1:])

    def diff(self):
        self.model.check_diff(self.episode.demand("DiffStage", **self.named)["changes"])

    def checkpoint(self):
        """One that was lost may have been made, and the next is then the same again."""
        checkpoints = self.model.checkpoints
        most = len(checkpoints) + 1
        while (reply := self.episode.ask("CheckpointStage", **self.named)) is LOST:
            most += 1
        assert len(checkpoints) < reply["checkpoint"] <= most, (reply, len(checkpoints))
        checkpoints += [self.model.staged] * (reply["checkpoint"] - len(checkpoints))

    def rollback(self):
        number = self.episode.random.randint(0, len(self.model.checkpoints))
        self.episode.demand("RollbackStage", checkpoint=number, **self.named)
        self.model.roll_back(number)
        self.look()

    def commit(self):
        reply = self.episode.demand("CommitStage", **self.named)
        assert not reply["held"] and not reply["conflicts"], reply
        self.model.commit()
        self.look()

    def discard(self):
        self.episode.demand("DiscardStage", done="NoSuchStage", **self.named)
        self.model.discard()
        self.model.check_host()


def on_a_stage(episode):
    work = StageWork(episode)
    fields = {"workspace": episode.workspace, **work.named}
    if episode.run.has_images and episode.random.random() < 0.25:
        fields["limits"] = {"diskBytes": 16 * harness.MIB}
    if episode.random.random() < 0.5:
        episode.open_session(**fields)
    else:
        episode.fields = fields
    work.look()
    for step in episode.steps([work.write] * 5 + [work.checkpoint] * 2
                              + [work.rollback, work.diff, work.commit]):
        step()
        episode.counts[f"stage {step.__name__}s"] += 1
    if "session" in episode.fields:
        episode.close_session()
    work.diff()
    work.discard()
    episode.counts["stages"] += 1
    shutil.rmtree(episode.workspace)


CYCLE = [in_a_session, on_a_stage, with_a_secret, fresh_calls, in_the_lasting_session]

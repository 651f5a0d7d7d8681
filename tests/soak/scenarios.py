"""What is going on when a system call fails. A scenario is played once for each failure."""

import os
import shutil
import signal
import subprocess

import secret_host
import stage_model
import upsets
from audit import harness
from trial import Probe

PROXY_AND_TERMINAL = {"allowHosts": ["never-contacted.invalid"],
                      "terminal": {"rows": 24, "columns": 80}}


class Scenario:
    """Only act() is hindered. It stops at the trial's first mishap, and check() takes over."""

    ends_the_server = False

    def __init__(self, trial, host):
        self.trial, self.supervisor, self.host = trial, trial.supervisor, host

    def prepare(self):
        pass

    def check(self):
        pass


class Plain(Scenario):
    fields = {}

    def __init__(self, trial, host):
        super().__init__(trial, host)
        self.probe = Probe(trial, **self.fields)

    def act(self):
        self.probe.call()


class ProxyAndTerminal(Plain):
    fields = PROXY_AND_TERMINAL


class Secret(Plain):
    """The host gets the value or no request, and the tool never sees it."""

    def act(self):
        self.name = self.trial.unique("secret")
        self.secret, self.seen = self.host.secret(self.name), self.probe.marks / "seen"
        script = self.host.script(self.name, has_tls=True)
        self.probe.call(then=f"{{ env; {script}; }} > {self.seen} 2>&1", secrets=[self.secret])

    def check(self):
        seen = self.seen.read_text(errors="replace") if self.seen.exists() else ""
        self.seen.unlink(missing_ok=True)
        secret_host.check_no_value(f"{seen} {self.probe.receipt}", "what the tool or caller saw")
        sent = self.host.tokens.pop(self.name, None)
        assert sent in (None, self.secret["value"]), f"the host got {sent}"
        if self.probe.receipt.get("exitCode") == 0:
            assert sent and "echo tooljail_" in seen, seen
        else:
            self.trial.mishap = self.trial.mishap or "request failed"


class Session(Plain):
    """Its command comes after the host has replaced two guarded paths."""

    def act(self):
        trial = self.trial
        self.id = trial.open_session(**self.probe.jail)
        if trial.mishap:
            return
        for path in self.probe.protected[0], self.probe.hidden[0]:
            replace(path)
        self.probe.call(session=self.id)
        place = {"session": self.id, "path": "/tmp/notes"}
        if not trial.mishap and trial.ask("WriteFile", text=self.id, **place) is not None:
            reply = trial.ask("ReadFile", **place)
            assert not reply or reply["text"] == self.id, reply
        if not trial.mishap:
            trial.ask("CloseSession", session=self.id)

    def check(self):
        """A session that is still there works, or ends over the attempt."""
        if self.trial.sessions():
            assert self.probe.call(session=self.id) == "ran" or not self.trial.sessions(), (
                f"the session is of no more use: {self.probe.receipt}")


def replace(path):
    new, old = path.with_name("new"), path.stat()
    new.touch()
    new.chmod(old.st_mode)
    os.chown(new, old.st_uid, old.st_gid)
    new.rename(path)


class Reload(Plain):
    def act(self):
        logged = self.supervisor.log()
        self.supervisor.reload()
        harness.wait_until(lambda: self.supervisor.log() != logged, "a word about the reload")
        if "reloaded" not in self.supervisor.log()[len(logged):]:
            self.trial.mishap = "not reloaded"

    def check(self):
        check_new_view(self.probe)


def check_new_view(probe):
    """The loader leaves out a system path that it cannot look at, until the next reload."""
    probe.call(may_see_less=True)
    upsets.reload(probe.trial.supervisor)


class Restart(Session):
    """A new server starts, confines itself and takes a session over."""

    ends_the_server = True

    def __init__(self, trial, host):
        super().__init__(trial, host)
        self.fresh, self.status = Probe(trial), None

    def prepare(self):
        self.id = self.trial.open_session(**self.probe.jail)
        assert not self.trial.mishap

    def act(self):
        supervisor, old = self.supervisor, self.supervisor.server()
        os.kill(old, signal.SIGKILL)
        harness.wait_until(lambda: supervisor.server() not in (None, old), "the next server")
        harness.wait_until(lambda: self.trial.ask("List"), "the next server to answer")
        harness.wait_until(lambda: len(supervisor.children()) <= 1, "the view to be built anew")

    def check(self):
        if not self.trial.sessions():
            self.trial.mishap = "session ended"
        super().check()
        check_new_view(self.fresh)
        found = harness.status(self.supervisor.server())
        status = {key: found[key] for key in ["Uid", "Gid", "Groups", "CapPrm", "CapEff", "CapBnd",
                                              "NoNewPrivs", "Seccomp", "Seccomp_filters"]}
        self.status = self.status or status
        assert status == self.status and status["Seccomp"] == "2", f"the server has {status}"


class StagedCall(Plain):
    """The first call of a stage, which so has to be made."""

    def prepare(self):
        self.stage = self.trial.unique("stage")
        self.host_tree = stage_model.read_tree(self.probe.workspace)

    def act(self):
        self.has_run = "ran" == self.probe.call(then="ln -s target link", stage=self.stage,
                                                **self.limits())

    def limits(self):
        return {}

    def check(self):
        assert stage_model.read_tree(self.probe.workspace) == self.host_tree, "the host has changed"
        found = self.trial.output("readlink link; true", **self.probe.jail, stage=self.stage)
        possible = ([""] if not self.has_run else ["", "target\n"] if self.trial.mishap
                    else ["target\n"])
        assert found in possible, f"the stage is damaged: {found!r} after {self.probe.receipt}"
        self.supervisor.call("DiscardStage", stage=self.stage)


class SizedStage(StagedCall):
    def limits(self):
        return {"limits": {"diskBytes": 16 * harness.MIB}}


class Chore(Scenario):
    """On a stage with the work of SCRIPTS in it, and a checkpoint between the two.

    Whatever the chore does, the stage then shows one of the `possible` trees, and commits as that.
    """

    SCRIPTS = ["echo first >> a; rm b; mkdir new; echo first > new/a; chmod 755 one/a",
               "echo second > c; mv two new/two; ln -s a b; rm -r one; echo second > one"]

    def __init__(self, trial, host):
        super().__init__(trial, host)
        copy, self.trees = trial.folder / trial.unique("unjailed"), []
        stage_model.Model(copy)
        for script in self.SCRIPTS:
            subprocess.run(["sh", "-ec", script], cwd=copy, check=True, umask=0o022)
            self.trees.append(stage_model.read_tree(copy))

    def prepare(self):
        self.stage = self.trial.unique("stage")
        self.model = stage_model.Model(self.trial.folder / self.stage)
        self.fields = {"workspace": harness.give(self.model.workspace, self.supervisor.uid),
                       "stage": self.stage, "umask": 0o022}
        self.trial.output(self.SCRIPTS[0], **self.fields)
        self.supervisor.call("CheckpointStage", stage=self.stage)
        self.trial.output(self.SCRIPTS[1], **self.fields)
        self.model.staged, self.possible = self.trees[1], self.trees[1:]
        self.trial.await_rest()

    def ask(self, method, **parameters):
        return self.trial.ask(method, stage=self.stage, **parameters)

    def look(self):
        self.model.check_staged(self.trial.output(stage_model.LIST_TREE, **self.fields),
                                self.possible)

    def commit(self):
        reply = self.supervisor.call("CommitStage", stage=self.stage)
        assert not reply["held"] and not reply["conflicts"], reply
        self.model.commit()

    def check(self):
        self.trial.close_sessions()
        self.model.check_host()
        self.look()
        self.commit()
        self.supervisor.call("DiscardStage", stage=self.stage)
        shutil.rmtree(self.model.workspace)


class Diff(Chore):
    def act(self):
        if reply := self.ask("DiffStage"):
            self.model.check_diff(reply["changes"])


class Checkpoint(Chore):
    def act(self):
        self.reply = self.ask("CheckpointStage")
        assert not self.reply or self.reply["checkpoint"] == 2, self.reply

    def check(self):
        if self.reply:
            self.trial.output("echo third > a", **self.fields)
            self.supervisor.call("RollbackStage", stage=self.stage, checkpoint=2)
        super().check()


class Rollback(Chore):
    def act(self):
        is_done = self.ask("RollbackStage", checkpoint=1) is not None
        self.possible = self.trees[:1] if is_done else self.trees


class SessionRollback(Rollback):
    def act(self):
        trial = self.trial
        id = trial.open_session(**self.fields)
        if not trial.mishap:
            super().act()
        if not trial.mishap:
            _, receipt = trial.run(["sh", "-c", stage_model.LIST_TREE], session=id)
        if not trial.mishap:
            self.model.check_staged(harness.output(receipt), self.possible)
            trial.ask("CloseSession", session=id)


class Commit(Chore):
    """One that fails part way leaves each file old or new, and the next one finishes it."""

    def act(self):
        self.reply = self.ask("CommitStage")

    def check(self):
        if self.reply:
            assert not self.reply["held"] and not self.reply["conflicts"], self.reply
            self.model.commit()
        else:
            if self.model.check_half_committed():
                self.trial.mishap = "half committed"
            self.commit()
        super().check()


class Discard(Chore):
    def act(self):
        self.is_done = self.ask("DiscardStage") is not None

    def check(self):
        if not self.supervisor.call("ListStages")["stages"]:
            self.possible = [self.model.host]
        else:
            assert not self.is_done, "the stage is still there"
        super().check()


SCENARIOS = {"plain": Plain, "proxy-and-terminal": ProxyAndTerminal, "secret": Secret,
             "session": Session, "reload": Reload, "restart": Restart, "staged-call": StagedCall,
             "sized-stage": SizedStage, "diff": Diff, "checkpoint": Checkpoint,
             "rollback": Rollback, "session-rollback": SessionRollback, "commit": Commit,
             "discard": Discard}


def names(kind):
    """Those that this kind of supervisor can play here."""
    has_images = kind == "root" and harness.load_module("loop")
    return [name for name in SCENARIOS if has_images or name != "sized-stage"]

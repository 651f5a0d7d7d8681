"""Shared by the tests of the command line."""

import contextlib
import json
import os
import shutil
import subprocess

import pytest

import harness
import rootless

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class Caller:
    """Runs the command line in a workspace, with a home and an environment of its own."""

    def __init__(self, socket, scratch, workspace):
        self.program = harness.TOOLJAIL
        self.scratch, self.workspace = scratch, workspace
        self.home = scratch / "home"
        self.home.mkdir()
        self.env = {"PATH": SYSTEM_PATH, "HOME": str(self.home), "TOOLJAIL_SOCKET": str(socket)}
        self.identity = {}
        if harness.IS_ROOTLESS:
            self.become(harness.USER)

    def become(self, uid):
        """From now on, calls as `uid`, who may not be able to reach the build folder."""
        if uid:
            self.program = shutil.copy(harness.TOOLJAIL, self.scratch)
            self.identity = {"user": uid, "group": uid, "extra_groups": []}
            harness.give(self.workspace, uid)

    def _options(self, options):
        if harness.IS_ROOTLESS:
            rootless.give_fixtures()
        return {"cwd": self.workspace, "env": self.env, "text": True, "stdout": subprocess.PIPE,
                "stderr": subprocess.PIPE, **({} if "input" in options else
                                              {"stdin": subprocess.DEVNULL}),
                **self.identity, **options}

    def command(self, *args, **options):
        return subprocess.run([self.program, *map(str, args)], timeout=harness.TIMEOUT,
                              **self._options(options))

    def run(self, *args, **options):
        return self.command("run", *args, **options)

    def sh(self, script, *flags, **options):
        return self.run(*flags, "--", "sh", "-c", script, **options)

    def output(self, *args, **options):
        return printed(self.run(*args, **options))

    def receipt(self, *args, **options):
        path = self.workspace / "receipt.json"
        self.run("--receipt", path, *args, **options)
        return json.loads(path.read_text())

    def shell(self, script, **options):
        """Runs a bash script outside any jail, in which `run` is `tooljail run --`."""
        prelude = 'run() { "$0" run -- "$@"; }\n'
        return subprocess.run(["bash", "-c", prelude + script, self.program],
                              timeout=harness.TIMEOUT, **self._options(options))

    def start(self, *args, **options):
        return self.start_command("run", *args, **options)

    @contextlib.contextmanager
    def start_command(self, *args, **options):
        with subprocess.Popen([self.program, *map(str, args)],
                              **self._options(options)) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextlib.contextmanager
    def session(self, *flags):
        """Opens a session, and gives its id."""
        opened = printed(self.command("session", "open", *flags)).strip()
        try:
            yield opened
        finally:
            self.command("session", "close", "--json", "--", opened)


def printed(done):
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def refusal(done):
    assert (done.returncode, done.stdout) == (125, ""), done.stderr
    return done.stderr


def script(path, text):
    """Writes an executable file, and the folders that lead to it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text + "\n")
    os.chmod(path, 0o755)
    return path


@pytest.fixture
def caller(supervisor, scratch, workspace):
    return Caller(supervisor.socket, scratch, workspace)


@pytest.fixture
def session(caller):
    with caller.session() as opened:
        yield opened

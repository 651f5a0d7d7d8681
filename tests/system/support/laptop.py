"""An ordinary user with a home and a runtime folder, on a host that has no service."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import harness
import rootless
from cli_support import SYSTEM_PATH, Caller, printed
from harness import USER


class Laptop(Caller):
    def __init__(self, scratch, workspace):
        super().__init__("", scratch, workspace)
        self.bin = rootless.prefix() / "bin"
        self.program = self.bin / "tooljail"
        self.identity = {"user": USER, "group": USER, "extra_groups": []}
        self.runtime = scratch / "runtime"
        self.runtime.mkdir(mode=0o700)
        self.state = self.home / ".local/state/tooljail"
        self.env = {"PATH": f"{self.bin}:{SYSTEM_PATH}", "HOME": str(self.home),
                    "XDG_RUNTIME_DIR": str(self.runtime)}
        for folder in [self.home, self.runtime, workspace]:
            harness.give(folder, USER)

    def supervisors(self):
        """The pids of the monitors that this user's commands have started."""
        mark = f"--state-dir={self.scratch}/"
        found = [int(pid) for pid in filter(str.isdigit, os.listdir("/proc"))
                 if any(word.startswith(mark) for word in harness.command_line(pid))]
        return [pid for pid in found if int(harness.status(pid).get("PPid", 0)) not in found
                and harness.is_running(pid)]

    def start_supervisor(self, **options):
        """Gives its pid and its socket."""
        facts = json.loads(printed(self.command("supervisor", "start", "--json", **options)))
        return facts["pid"], Path(facts["socket"])

    def execute(self, *argv, prefix=(), **options):
        """Runs any program as the user. A `prefix` runs before it, as root."""
        with self.spawn(*argv, prefix=prefix, **options) as process:
            output, errors = process.communicate(timeout=harness.TIMEOUT)
        return subprocess.CompletedProcess(argv, process.returncode, output, errors)

    @contextlib.contextmanager
    def spawn(self, *argv, prefix=(), **options):
        options = self._options({**dict.fromkeys(self.identity), **options})
        words = [*map(str, [*prefix, *rootless.AS_USER, *argv])]
        with subprocess.Popen(words, **options) as process:
            try:
                yield process
            finally:
                process.kill()

    def install_clients(self, top="site"):
        """Gives the folder with copies of both libraries."""
        folder = self.scratch / top
        for part in ["python/tooljail", "node/src"]:
            shutil.copytree(harness.SOURCE / "client" / part, folder / "client" / part,
                            ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(harness.SOURCE / "client/node/package.json", folder / "client/node")
        return folder

    def end_supervisors(self):
        for pid in self.supervisors():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
                os.kill(pid, signal.SIGCONT)
        harness.wait_until(lambda: not self.supervisors(), "the supervisors to stop")
        for log in self.scratch.glob("**/supervisor.log"):
            assert not harness.SANITIZER_REPORT.search(log.read_text()), log.read_text()


def is_waiting_at(socket):
    """Whether a connection waits there to be accepted."""
    rows = subprocess.check_output(["ss", "-xlH", "src", socket], text=True).split()
    return int(rows[2]) > 0


def hold_while_leaving(pid, socket):
    """Stops a monitor that listens, until its server has left for being idle."""
    with harness.Connection(socket, USER) as connection:
        # A server whose pool is not full yet would wait for the monitor.
        harness.wait_until(lambda: "pool_workers 4\n" in connection.call("GetMetrics")["text"])
        server, = filter(harness.is_server, rootless.descendants(pid))
        os.kill(pid, signal.SIGSTOP)
    harness.wait_until(lambda: not harness.is_running(server), "the server to leave")


def release_on_arrival(pid, socket):
    harness.wait_until(lambda: is_waiting_at(socket), "a client to connect")
    os.kill(pid, signal.SIGCONT)

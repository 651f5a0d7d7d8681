"""Upgrades a supervisor that runs from a copy of the build."""

import os
import shutil
import signal

import harness


def copy_build(prefix):
    """Returns the copy's tooljaild."""
    for folder in "sbin", "libexec", "share":
        shutil.copytree(harness.BUILD / folder, prefix / folder)
    return prefix / "sbin/tooljaild"


def replace(program, content=None):
    """Puts a new file in its place, as dpkg does."""
    new = program.with_suffix(".new")
    new.write_bytes(program.read_bytes() if content is None else content)
    new.chmod(0o755)
    new.rename(program)


def runs(pid, program):
    return os.path.samefile(f"/proc/{pid}/exe", program)


def signal_until(supervisor, saying):
    """Asks for a renewal, and waits until the monitor has said this once more."""
    before = supervisor.log().count(saying)
    supervisor.process.send_signal(signal.SIGUSR2)
    harness.wait_until(lambda: supervisor.log().count(saying) > before, saying)


class Installed(harness.Supervisor):
    def __init__(self, prefix, *args, **options):
        self.program = copy_build(prefix)
        self.server_program = prefix / "libexec/tooljail/tooljail-server"
        super().__init__(*args, **options)

    def upgrade(self, until="renewed to version"):
        for program in self.program, *self.server_program.parent.iterdir():
            replace(program)
        signal_until(self, until)

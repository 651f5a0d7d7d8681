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


COUNTER = """
import _socket
server = _socket.socket()
server.bind(("127.0.0.1", 8000))
server.listen()
print("listening", flush=True)
for count in range(1, 100):
    with open(server._accept()[0], "w") as client:
        print(count, file=client)
"""


class DevServer:
    """A detached command that counts its clients, so a new process cannot pass for it."""

    def __init__(self, connect, session):
        self.connect, self.session, self.count = connect, session, 0
        with connect() as connection:
            self.id = connection.run(["/usr/bin/python3", "-ISc", COUNTER], session=session,
                                     detach=True)["id"]
        harness.wait_until(self.answers, "the dev server")

    def answers(self):
        with self.connect() as connection:
            receipt = connection.run(["bash", "-c", "cat </dev/tcp/127.0.0.1/8000"],
                                     session=self.session)
        if receipt["exitCode"] != 0:
            return False
        self.count += 1
        return harness.output(receipt) == f"{self.count}\n"

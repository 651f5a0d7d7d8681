"""A supervisor that an ordinary user has started, and that has no writable cgroup.

With `pytest --rootless` it stands in for root's in every test. Calls then come from that user, who
is given the files that the test has made as root.
"""

import atexit
import contextlib
import functools
import shutil
import subprocess

import harness
from harness import USER

AS_USER = ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"]


@functools.cache
def prefix():
    """A copy of the build that the user can reach."""
    stack = contextlib.ExitStack()
    atexit.register(stack.close)
    folder = stack.enter_context(harness.scratch())
    harness.FIXTURE_FOLDERS.discard(folder)
    for name in ["bin", "sbin", "libexec", "share"]:
        shutil.copytree(harness.BUILD / name, folder / name)
    return folder


def give_fixtures():
    if harness.FIXTURE_FOLDERS:
        subprocess.run(["chown", "-hRf", "--from=0:0", f"{USER}:{USER}", *harness.FIXTURE_FOLDERS])


def descendants(pid):
    parents = harness.parents()
    found = [pid]
    for parent in found:
        found += [child for child, its in parents.items() if its == parent]
    return found[1:]


class Supervisor(harness.RootSupervisor):
    def command(self):
        give_fixtures()
        home = harness.give(self.folder, USER)
        program = prefix() / "sbin/tooljaild" if self.program == harness.TOOLJAILD else self.program
        return [*AS_USER, "env", f"HOME={home}", program]

    def connect(self, uid=None, gid=None, groups=(), mounts=None):
        give_fixtures()
        return super().connect(uid or USER, gid, groups, mounts)

    def processes(self, tenant=None):
        """The tools' processes, of all tenants."""
        return [pid for pid in descendants(self.pid) if harness.is_running(pid)
                and not harness.command_line(pid)[0].startswith("tooljail-")]

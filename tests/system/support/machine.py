"""The machine of someone who reads the manual: the account `you`, with a clone in ~/tooljail.

It is a mount namespace with its own /etc, /home and /srv, and a network namespace with only
loopback. The checkout and the build folder are not in it, and the host is not changed.
"""

import contextlib
import os
import select
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import harness
import network
import rootless
import surroundings
from cli_support import SYSTEM_PATH
from harness import USER

HOME = "/home/you"
CLONE = f"{HOME}/tooljail"
CONFIG = Path("/etc/tooljail/config.json")

# pip builds with Debian's setuptools and wheel. It reads a 0 here as --no-build-isolation.
OFFLINE = ("export PIP_NO_INDEX=1 PIP_NO_BUILD_ISOLATION=0 npm_config_offline=true "
           "PYTHONPATH=/usr/lib/python3/dist-packages")

MOUNTS = f"""
mkdir -p /run/tooljail
({surroundings.HIDE_SOCKET})
mount -t tmpfs none layers
mkdir layers/upper layers/work
mount -t overlay -o lowerdir=/etc,upperdir=layers/upper,workdir=layers/work none /etc
mkdir -p {CONFIG.parent}
{surroundings.HIDE_CONFIGURATION}
echo you:x:{USER}:{USER}::{HOME}:/bin/bash >>/etc/passwd
echo you:x:{USER}: >>/etc/group
mount --bind srv /srv
mount --rbind home /home
"""


class Shell:
    """A bash that keeps its folder, its variables and `$?` from one command to the next."""

    def __init__(self, prefix, env):
        self.process = subprocess.Popen([*prefix, "bash"], env=env, bufsize=0, cwd="/",
                                        stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                                        stderr=subprocess.STDOUT, start_new_session=True)

    def close(self):
        os.killpg(self.process.pid, signal.SIGKILL)
        with self.process:
            pass

    def run(self, command):
        """Gives the status, and both streams together."""
        self.process.stdin.write(f"""{{ eval {shlex.quote(command)}; }} </dev/null
            _status=$?; printf '\\0%d\\0' $_status; (exit $_status)\n""".encode())
        data = b""
        while data.count(0) < 2:
            is_ready = select.select([self.process.stdout], [], [], 4 * harness.TIMEOUT)[0]
            assert is_ready and (more := self.process.stdout.read(harness.MIB)), (command, data)
            data += more
        printed, status, _ = data.decode().split("\0")
        assert not harness.SANITIZER_REPORT.search(printed), printed
        return int(status), printed

    def output(self, command):
        status, printed = self.run(command)
        assert status == 0, f"$ {command}\n{printed}"
        return printed


class Machine:
    """`you` and `root` are shells on it. `mounts` is a script that root runs first, in `folder`."""

    def __init__(self, folder, repository, mounts=""):
        self.folder = folder
        self._make_home(repository)
        with contextlib.ExitStack() as self._stack:
            self._start(mounts)
            self._stack = self._stack.pop_all()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._stack:
            subprocess.run([*self.enter, *rootless.AS_USER, rootless.prefix() / "bin/tooljail",
                            "supervisor", "stop"], env=self.env, timeout=harness.TIMEOUT,
                           capture_output=True)
        for log in self.folder.glob("home/you/.local/state/tooljail/supervisor.log"):
            assert not harness.SANITIZER_REPORT.search(log.read_text()), log.read_text()

    def _make_home(self, repository):
        home = self.folder / "home/you"
        for name in ["home/you", "srv", "layers", "runtime"]:
            (self.folder / name).mkdir(parents=True)
        (self.folder / "runtime").chmod(0o700)
        (home / ".profile").write_text("umask 022\n")
        (home / ".gitconfig").write_text("[user]\nname = You\nemail = you@example.com\n")
        subprocess.run(["git", "clone", "-q", "--no-hardlinks", "--template=", repository,
                        home / "tooljail"], check=True)
        harness.give(home, USER)
        harness.give(self.folder / "runtime", USER)

    def _start(self, mounts):
        hidden = [f"[ ! -d {path} ] || mount -t tmpfs -o mode=0 none {path}"
                  for path in (shlex.quote(str(one)) for one in [harness.BUILD, harness.SOURCE])]
        script = "\n".join([f"cd {shlex.quote(str(self.folder))}", mounts, *hidden, MOUNTS])
        with network.private_network():
            self.root = Shell(harness.with_mounts(script), {"PATH": SYSTEM_PATH})
        self._stack.callback(self.root.close)
        self.pid = int(self.root.output("echo $$"))
        self.enter = ["nsenter", "--mount", "--net", f"--target={self.pid}"]
        self.env = {"PATH": SYSTEM_PATH, "HOME": HOME, "USER": "you", "LANG": "C.UTF-8",
                    "XDG_RUNTIME_DIR": str(self.folder / "runtime"), "GIT_CONFIG_NOSYSTEM": "1"}
        self.you = Shell([*self.enter, *rootless.AS_USER], self.env)
        self._stack.callback(self.you.close)
        self.you.output("cd")

    def path(self, name):
        """Where this process finds an absolute path of the machine."""
        return Path(f"/proc/{self.pid}/root{name}")

    def copy_build(self):
        """Leaves the clone as `./dev build` would, with the programs that are under test."""
        build = self.folder / "home/you/tooljail/build"
        os.chown(shutil.copytree(rootless.prefix(), build, copy_function=os.link), USER, USER)

    def serve(self, make_server):
        """Runs a server of network.py on the machine's loopback, for as long as the machine."""
        with network.namespace(self.pid):
            return self._stack.enter_context(network.serving(make_server()))

    def start_service(self, program):
        """Root's supervisor, with the service's socket and configuration but without systemd."""
        class Service(harness.RootSupervisor):
            def command(self):
                return [program]

        self.path(CONFIG).write_text("{}")
        service = self._stack.enter_context(Service(CONFIG, wrapper=self.enter))
        self.path("/run/tooljail/socket").symlink_to(service.socket)
        return service


@contextlib.contextmanager
def repository():
    """The checkout as it is on disk, committed. Nothing builds it, so it lacks the C code."""
    with harness.scratch() as folder:
        top = shutil.copytree(harness.SOURCE, folder / "tooljail", ignore=shutil.ignore_patterns(
            ".git", "build", "build-*", "node_modules", "__pycache__", ".*_cache", "tests",
            "*.[ch]"))
        subprocess.run(["sh", "-ec", "git init -qb main; git add .; "
                        "git -c user.name=t -c user.email=t commit -qm tooljail; git repack -adq"],
                       cwd=top, check=True)
        yield top

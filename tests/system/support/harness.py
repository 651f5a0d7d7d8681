"""Starts real supervisors and talks to them over their socket. Needs root, but not pytest.

TOOLJAIL_BUILD       the build folder (default: build/ in the checkout)
TOOLJAIL_TEST_DIR    where workspaces and sockets are made (default: /var/tmp)
TOOLJAIL_TEST_SLOW   multiplies every timeout, for emulated guests (default: 1)
"""

import contextlib
import glob
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

from varlink_client import (INTERFACE, SLOW, TIMEOUT, Closed, Connection, Refused,  # noqa: F401
                            Stream, decode, encode, with_mounts)

SOURCE = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ.get("TOOLJAIL_BUILD", SOURCE / "build")).resolve()
TOOLJAIL = BUILD / "bin/tooljail"
TOOLJAILD = BUILD / "sbin/tooljaild"
PROBES = BUILD / "probes"

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
SECOND = 1_000_000  # in the wire's microseconds
USER, OTHER_USER = 4242, 4243  # ordinary uids (and gids) that need no passwd entry

FIXTURE_FOLDERS = set()  # what rootless.py gives to its user
IS_ROOTLESS = False  # `pytest --rootless`; see rootless.py

SANITIZER_REPORT = re.compile(r"ERROR: \w+Sanitizer|runtime error:")


def wait_until(condition, what=None, timeout=TIMEOUT / 2):
    """Polls `condition` until it gives something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what or condition}"
        time.sleep(0.01 * SLOW)
    return result


@contextlib.contextmanager
def scratch(is_fixture=False):
    """A temporary folder that every uid can reach."""
    parent = os.environ.get("TOOLJAIL_TEST_DIR", "/var/tmp")
    with tempfile.TemporaryDirectory(prefix="tooljail-test-", dir=parent) as name:
        os.chmod(name, 0o755)
        folder = Path(name).resolve()
        if is_fixture or IS_ROOTLESS:
            FIXTURE_FOLDERS.add(folder)
        try:
            yield folder
        finally:
            FIXTURE_FOLDERS.discard(folder)


def give(path, uid, gid=None):
    """Hands a file or a whole tree to `uid`, and returns it."""
    owner = f"{uid}:{uid if gid is None else gid}"
    subprocess.run(["chown", "-hR", owner, path], check=True)
    return path


def pipe(uid=None):
    """The (read, write) files of an anonymous pipe that `uid` owns."""
    reader, writer = os.pipe()
    if uid is not None:
        os.fchown(reader, uid, uid)
    return open(reader, "rb", buffering=0), open(writer, "wb", buffering=0)


def output(receipt):
    """The text that a call printed, which must have exited with status 0."""
    assert (receipt["outcome"], receipt["exitCode"]) == ("exited", 0), receipt
    return receipt["stdout"]["text"]


def cli(*args, **options):
    """Runs `tooljail ARGS`. Output is captured, as text unless `input` is bytes or text=False."""
    options.setdefault("stdout", subprocess.PIPE)
    options.setdefault("stderr", subprocess.PIPE)
    options.setdefault("text", not isinstance(options.get("input"), bytes))
    options.setdefault("timeout", TIMEOUT)
    options.pop("capture_output", None)
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    return subprocess.run([TOOLJAIL, *map(str, args)], **options)


def cgroup_root():
    """Where the cgroup v2 tree is mounted."""
    hybrid = Path("/sys/fs/cgroup/unified")
    return hybrid if (hybrid / "cgroup.procs").exists() else hybrid.parent


def cgroup_of(pid="self"):
    lines = Path(f"/proc/{pid}/cgroup").read_text()
    return cgroup_root() / re.search(r"^0::/(.*)$", lines, re.M)[1]


def matching(folder, pattern):
    """Path.glob raises if a folder goes away while it looks, as cgroups do."""
    return sorted(folder / name for name in glob.glob(pattern, root_dir=folder, recursive=True))


def has_controllers():
    return {"memory", "pids", "cpu"} <= set(
        (cgroup_root() / "cgroup.controllers").read_text().split())


def has_systemd():
    return Path("/run/systemd/system").is_dir()


def load_module(name):
    """Whether the kernel has "loop", "dm-mod", "xfs" or "btrfs". A guest loads it if need be."""
    def present():
        listed = Path("/proc/filesystems").read_text() + Path("/proc/devices").read_text()
        return {"dm-mod": "device-mapper"}.get(name, name) in listed.split()

    if not present() and "TOOLJAIL_GUEST" in os.environ:
        subprocess.run(["/sbin/modprobe", name], check=True, timeout=TIMEOUT)
    return present()


def status(pid):
    """/proc/PID/status as a dictionary; empty once the process has been reaped."""
    try:
        lines = Path(f"/proc/{pid}/status").read_text(errors="replace").splitlines()
    except (FileNotFoundError, ProcessLookupError):
        return {}
    return {key: value.strip() for key, _, value in (line.partition(":") for line in lines)}


def parents():
    """Each process's parent. Tests poll this, so it reads as little as it can."""
    found = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
                found[int(pid)] = int(file.read(128).rpartition(b")")[2].split(None, 2)[1])
        except (FileNotFoundError, ProcessLookupError):
            pass
    return found


def is_running(pid):
    return status(pid).get("State", "Z")[0] not in "ZX"


def command_line(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/cmdline").read_text(errors="replace").split("\0")
    return [""]


def is_server(pid):
    return command_line(pid) == ["tooljail-server", ""]


def limit_descriptors(pid, soft):
    """Sets a process's soft limit, with its own ids: root may lack CAP_SYS_RESOURCE."""
    uid, gid = (int(status(pid)[key].split()[0]) for key in ("Uid", "Gid"))
    subprocess.run(["prlimit", f"--pid={pid}", f"--nofile={soft}:"], user=uid, group=gid,
                   check=True)


class Supervisor:
    """A running tooljaild, in a folder of its own. Use it in a `with`, or call stop().

    `config` is a dictionary, JSON text or a Path; `policies` maps names to dictionaries, installed
    beside it; `wrapper` is a command prefix that ends by executing its arguments.
    `socket` replaces the socket in its own folder.
    """

    program = TOOLJAILD
    _last_server = None

    def __init__(self, config=None, args=(), state_dir=None, policies=None, wrapper=(), env=None,
                 socket=None):
        self._cleanup = contextlib.ExitStack()
        self.folder = self._cleanup.enter_context(scratch())
        self.socket = Path(socket or self.folder / "socket")
        self.state_dir = Path(state_dir or self.folder / "state")
        self.config = config if isinstance(config, Path) else self.folder / "config.json"
        if not isinstance(config, Path):
            self.write_config(config or {})
        for name, policy in (policies or {}).items():
            self.write_policy(name, policy)
        with open(self.folder / "stderr", "ab") as log:
            self.process = subprocess.Popen(
                [*wrapper, *self.command(), "--socket", self.socket, "--config", self.config,
                 "--state-dir", self.state_dir, *map(str, args)],
                stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env)
        self.pid = self.process.pid
        self._final_log = None
        try:
            wait_until(self._answers, "the supervisor to answer")
            own = cgroup_of(self.pid)  # it moves into its own tree only to enable controllers
            self.cgroup = own.parent if own.name == "supervisor" else own / f"tooljail-{self.pid}"
        except BaseException:
            self.kill()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def command(self):
        return [self.program]

    def _answers(self):
        assert self.process.poll() is None, f"tooljaild did not start:\n{self.log()}"
        try:
            return self.call("org.varlink.service.GetInfo")
        except (FileNotFoundError, ConnectionError):
            return False

    def write_config(self, config):
        self.config.write_text(config if isinstance(config, str) else json.dumps(
            config, default=os.fspath))

    def write_policy(self, name, policy):
        folder = self.config.parent / "policies"
        folder.mkdir(exist_ok=True)
        (folder / f"{name}.json").write_text(json.dumps(policy, default=os.fspath))

    def reload(self):
        """Sends SIGHUP. Wait for the effect that you expect."""
        self.process.send_signal(signal.SIGHUP)

    def log(self):
        """What the supervisor has written to stderr."""
        if self._final_log is not None:
            return self._final_log
        return (self.folder / "stderr").read_text(errors="replace")

    def connect(self, uid=None, gid=None, groups=(), mounts=None):
        return Connection(self.socket, uid, gid, groups, mounts)

    def call(self, method, /, uid=None, **parameters):
        with self.connect(uid) as connection:
            return connection.call(method, **parameters)

    def run(self, argv, uid=None, **fields):
        """Runs one call on a connection of its own, and returns the receipt."""
        with self.connect(uid) as connection:
            return connection.run(argv, **fields)

    def sh(self, script, *args, **fields):
        return self.run(["sh", "-c", script, "sh", *args], **fields)

    def start(self, argv, uid=None, **fields):
        """A Stream on a connection of its own. Leaving its `with` hangs up."""
        connection = self._cleanup.enter_context(self.connect(uid))
        return connection.start(argv, **fields)

    def leaves(self, tenant=None):
        """The cgroups of calls and of standby jails."""
        found = []
        for parent, folders, _ in os.walk(self.cgroup / "calls"):
            if tenant is None or Path(parent).name == f"tenant-{tenant}":
                found += [Path(parent, name) for name in folders if name.startswith("call-")]
        return sorted(found)

    def processes(self, tenant=None):
        """The pids in leaves(), as the host knows them."""
        pids = []
        for leaf in self.leaves(tenant):
            with contextlib.suppress(OSError):  # the leaf is being removed
                pids += map(int, (leaf / "cgroup.procs").read_text().split())
        return pids

    def _all_children(self):
        return [pid for pid, parent in parents().items() if parent == self.pid]

    def _is_own_server(self, pid):
        if not is_server(pid):
            return False
        facts = status(pid)
        return facts.get("PPid") == str(self.pid) and facts["State"][0] != "Z"

    def server(self):
        """The pid of the unprivileged server, or None. `pid` is that of the monitor."""
        if not (self._last_server and self._is_own_server(self._last_server)):
            self._last_server = next(filter(self._is_own_server, self._all_children()), None)
        return self._last_server

    def children(self):
        """The pids of the monitor's children but the server, zombies included."""
        return sorted(pid for pid in self._all_children() if not is_server(pid))

    def started_children(self):
        """Those that have executed their program. Until then the monitor waits for a worker, so
        stopping it would stop the monitor."""
        return [pid for pid in self.children() if command_line(pid)[0].startswith("tooljail-")]

    def descriptors(self, pid=None):
        """What each open descriptor of the monitor and the server, or of one, refers to."""
        targets = []
        for one in [pid] if pid else [self.pid, self.server()]:
            for link in Path(f"/proc/{one}/fd").iterdir():
                with contextlib.suppress(FileNotFoundError):
                    targets.append(os.readlink(link))
        return sorted(targets)

    def memory(self, kind="VmRSS"):
        """The resident memory of the monitor and the server, in bytes."""
        return sum(int(status(pid)[kind].split()[0]) for pid in [self.pid, self.server()]) * KIB

    def is_sanitized(self):
        return b"__asan_init" in TOOLJAILD.read_bytes()

    def kill(self):
        """SIGKILL, with nothing checked. A later stop() does nothing."""
        self.process.kill()
        self.process.wait()
        self._final_log = self.log()
        self._cleanup.close()

    def stop(self):
        """SIGTERM; the supervisor must exit with 0 and without a sanitizer's report."""
        if self._final_log is not None:
            return
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(TIMEOUT)
        self.kill()
        assert self.process.returncode == 0, f"exit {self.process.returncode}:\n{self.log()}"
        assert not SANITIZER_REPORT.search(self.log()), self.log()


RootSupervisor = Supervisor  # `pytest --rootless` replaces the other name

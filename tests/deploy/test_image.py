"""The image, under runc."""

import contextlib
import json
import os
import sqlite3
import subprocess
from pathlib import Path

import pytest

import harness
from clients_support import documented

pytestmark = pytest.mark.timeout(300 * harness.SLOW)

UID_LOCKS = Path("/run/tooljail/uids")
NAMES = """chown dac_override dac_read_search fowner kill mknod net_admin setfcap setgid setpcap
           setuid sys_admin sys_chroot sys_ptrace"""
CAPABILITIES = [f"CAP_{name.upper()}" for name in NAMES.split()]

# runc takes the test's cgroup for the root of the only tree, so it can change no other.
SEAL = """
umount --recursive --lazy /sys/fs/cgroup
mount -t cgroup2 none /sys/fs/cgroup
echo $$ >/sys/fs/cgroup/runtime/cgroup.procs
echo sealed
exec cat
"""


def entering(cgroup):
    return ["sh", "-ec", 'echo $$ >"$0/cgroup.procs"; exec "$@"', cgroup]


def remove_cgroup(cgroup):
    (cgroup / "cgroup.kill").write_text("1")
    harness.wait_until(lambda: "populated 0" in (cgroup / "cgroup.events").read_text())
    for folder, _, _ in os.walk(cgroup, topdown=False):
        os.rmdir(folder)


def bind(source, target, access="rw"):
    return {"type": "bind", "source": str(source), "destination": str(target),
            "options": ["bind", access]}


class Runtime(contextlib.ExitStack):
    def start(self, image):
        self.folder = self.enter_context(harness.scratch())
        subprocess.run(["tar", "-C", self.folder, "-xf", image], check=True)
        self.version = subprocess.check_output(["umoci", "list", "--layout", self.folder],
                                               text=True).strip()
        subprocess.run(["umoci", "unpack", "--image", f"{self.folder}:{self.version}",
                        self.folder / "unpacked"], check=True)
        self.root = self.folder / "unpacked/rootfs"

        self.cgroup = harness.cgroup_root() / self.folder.name.replace("tooljail", "image")
        (self.cgroup / "runtime").mkdir(parents=True)
        self.callback(remove_cgroup, self.cgroup)
        holder = self.enter_context(subprocess.Popen(
            [*entering(self.cgroup), "unshare", "--cgroup", "--mount", "--propagation=private",
             "sh", "-ec", SEAL], stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        assert holder.stdout.readline() == b"sealed\n"
        self.runc = [*entering(self.cgroup / "runtime"), "nsenter", f"--target={holder.pid}",
                     "--cgroup", "--mount", "runc", "--root", self.folder / "runc"]

    def command(self, name, mounts, args=None, uid=0, host_pids=False):
        """What runs a container of the image. Root's is privileged."""
        spec = json.loads((self.folder / "unpacked/config.json").read_text())
        capabilities = [] if uid else CAPABILITIES
        spec["root"] = {"path": str(self.root), "readonly": True}
        spec["process"].update(
            args=args or spec["process"]["args"], terminal=False, user={"uid": uid, "gid": uid},
            capabilities=dict.fromkeys(["bounding", "effective", "permitted"], capabilities),
            rlimits=[])
        kinds = ["mount", "network", "ipc", "uts", "cgroup"] + ([] if host_pids else ["pid"])
        spec["linux"] = {"cgroupsPath": f"/{name}", "namespaces": [{"type": k} for k in kinds],
                         "resources": {"devices": [{"allow": not uid, "access": "rwm"}]}}
        for mount in spec["mounts"]:
            if mount["destination"] == "/sys/fs/cgroup" and not uid:
                mount["options"].remove("ro")
        spec["mounts"] += mounts
        bundle = self.folder / name
        bundle.mkdir(exist_ok=True)
        (bundle / "config.json").write_text(json.dumps(spec))
        return [*self.runc, "run", "--bundle", bundle, name]


class Supervisor(contextlib.ExitStack):
    """A container with the image's own command."""

    def start(self, runtime, host_pids):
        self.runtime = runtime
        self.folder = self.enter_context(harness.scratch())
        self.name = self.folder.name.replace("tooljail", "container")
        for name in "run", "state", "etc", "workspaces":
            (self.folder / name).mkdir()
        harness.give(self.folder / "workspaces", 1000)
        config = {"allowWatchdog": True, "drainTimeout": "1h"}
        (self.folder / "etc/config.json").write_text(json.dumps(config))
        UID_LOCKS.parent.mkdir(exist_ok=True)
        UID_LOCKS.touch(0o600)
        self.workspaces = bind(self.folder / "workspaces", "/srv")
        mounts = [bind(self.folder / "run", "/run/tooljail"), bind(UID_LOCKS, UID_LOCKS),
                  bind(self.folder / "state", "/var/lib/tooljail"),
                  bind(self.folder / "etc", "/etc/tooljail", "ro"), self.workspaces]
        self.process = self.enter_context(subprocess.Popen(
            runtime.command(self.name, mounts, host_pids=host_pids), stdin=subprocess.DEVNULL))
        self.callback(self.process.terminate)  # runc passes it on
        harness.wait_until(lambda: self.process.poll() is not None or
                           self.exec("tooljail", "ps").returncode == 0, "the supervisor")
        assert self.process.poll() is None
        return self

    def exec(self, *argv, uid=0):
        return run([*self.runtime.runc, "exec", f"--user={uid}:{uid}", "--cwd=/srv", self.name,
                    *argv])

    def client(self, *argv, uid=1000):
        """The command for another container, which has only the socket and the workspaces."""
        mounts = [bind(self.folder / "run", "/run/tooljail", "ro"), self.workspaces]
        return self.runtime.command("client", mounts, argv, uid)


def run(argv):
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True,
                          timeout=harness.TIMEOUT)


@pytest.fixture(scope="module")
def runtime(image):
    with Runtime() as runtime:
        runtime.start(image)
        yield runtime


@pytest.fixture
def supervisor(runtime):
    with Supervisor() as supervisor:
        yield supervisor.start(runtime, host_pids=True)


def test_the_image_has_its_version_and_nothing_of_the_builders_network(runtime):
    assert harness.cli("--version").stdout.split()[1] == runtime.version
    for name in "apt/sources.list", "hostname", "resolv.conf":
        assert not (runtime.root / "etc" / name).exists()
    assert not list(runtime.root.glob("var/lib/apt/lists/*_*"))


def test_the_example_agent_host_runs_in_a_container_beside_it(supervisor):
    result = run(supervisor.client("python3", "/usr/share/tooljail/examples/agent_host.py", "/srv"))
    assert result.returncode == 0, result.stderr
    first, second, third = result.stdout.splitlines()
    assert first == r"team-a: '42\n'"
    assert "No such file or directory" in second
    assert "[timeout]" in third
    assert (supervisor.folder / "workspaces/team-a/answer.py").stat().st_uid == 1000


def test_the_manuals_collector_stores_each_receipt_once(supervisor):
    script = 'cd /srv; tooljail run --id "$0" true; python3 -c "$1"; python3 -c "$1"'
    for name in "first", "second":
        result = run(supervisor.client("env", "LOG_NAME=one", "sh", "-ec", script, name,
                                       documented("deploying.md", "python")))
        assert result.returncode == 0, result.stderr
    with contextlib.closing(sqlite3.connect(supervisor.folder / "workspaces/billing.db")) as db:
        stored = [json.loads(text)["id"] for text, in db.execute("SELECT receipt FROM receipts")]
    assert stored == ["first", "second"]


def test_root_is_served_only_in_the_supervisors_container(supervisor):
    assert supervisor.exec("tooljail", "run", "echo", "ran").stdout == "ran\n"
    result = run(supervisor.client("tooljail", "receipts", uid=0))
    assert result.returncode == 125 and "own container" in result.stderr


def test_a_granted_host_is_reached_through_the_containers_network(supervisor):
    script = """
        echo page >page; python3 -m http.server --bind 127.0.0.1 8000 >/dev/null 2>&1 &
        until curl -fs http://127.0.0.1:8000/page; do sleep 0.1; done
        tooljail run -- curl -fs http://127.0.0.1:8000/page || echo "curl: $?"
        tooljail run --allow-host 127.0.0.1:8000 -- curl -fs --noproxy '' http://127.0.0.1:8000/page
        kill $!"""
    result = supervisor.exec("sh", "-c", script)
    assert result.stdout == "page\ncurl: 7\npage\n", result.stderr


def test_as_pid_1_it_runs_git_sessions_and_stages(runtime):
    script = """
        tooljail run -- sh -c 'git init -q . && git commit -q --allow-empty -m first'
        tooljail session open --id kept --stage try >/dev/null
        tooljail run --session kept -- sh -c 'git log --format=%s >/tmp/log'
        tooljail run --session kept -- cp /tmp/log staged
        tooljail session close kept >/dev/null 2>&1
        test ! -e staged
        tooljail stage commit try >/dev/null
        cat staged"""
    with Supervisor() as supervisor:
        result = supervisor.start(runtime, host_pids=False).exec("sh", "-ec", script, uid=1000)
    assert result.stdout == "first\n", result.stderr


def test_a_jail_stays_in_the_containers_cgroup_and_finishes_after_sigterm(runtime, supervisor):
    command = supervisor.client("tooljail", "run", "--workspace=/srv", "--", "sh", "-c",
                                "echo begun; exec cat")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        assert client.stdout.readline() == b"begun\n"
        leaves = (runtime.cgroup / supervisor.name).glob("tooljail-*/calls/uid-1000/*/call-*")
        assert any((leaf / "cgroup.procs").read_text() for leaf in leaves)
        supervisor.process.terminate()
        harness.wait_until(lambda: supervisor.exec("tooljail", "run", "true").returncode == 125)
        assert client.communicate(b"last words")[0] == b"last words"
    assert (client.returncode, supervisor.process.wait()) == (0, 0)

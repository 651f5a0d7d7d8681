"""The Debian package and its systemd units. These tests change the machine: guests only."""

import contextlib
import grp
import json
import os
import pwd
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import harness
import meddling
from renewing import DevServer, runs

pytestmark = [
    pytest.mark.guest_only(systemd=True),
    pytest.mark.skipif("TOOLJAIL_GUEST" not in os.environ, reason="needs a throw-away guest"),
]

SOCKET = Path("/run/tooljail/socket")
CONFIG = Path("/etc/tooljail/config.json")
STATE = Path("/var/lib/tooljail")
UNIT_CGROUP = Path("/sys/fs/cgroup/system.slice/tooljail.service")
STREAM = {"stream": True}


def run(*argv, check=True, **options):
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True,
                          timeout=2 * harness.TIMEOUT, **options)
    assert not check or done.returncode == 0, (done, journal())
    return done


def show(name, unit="tooljail.service"):
    return run("systemctl", "show", "--value", "-p", name, unit).stdout.strip()


def journal(*options):
    return run("journalctl", "-q", "-u", "tooljail.service", *options, check=False).stdout


def as_user(*argv, member=True, **options):
    groups = [grp.getgrnam("tooljail").gr_gid] if member else []
    return run(*argv, user=harness.USER, group=harness.USER, extra_groups=groups, **options)


def connect():
    return harness.Connection(SOCKET)


def call(argv, **fields):
    with connect() as connection:
        return connection.run(argv, **fields)


def configure(config):
    """Takes effect at the next start or reload."""
    CONFIG.write_text(json.dumps(config))


def reload():
    """`systemctl reload` only sends the signal."""
    own = f"_PID={show('MainPID')}"
    run("systemctl", "reload", "tooljail")
    harness.wait_until(lambda: "reloaded the configuration" in journal(own))


def leaves():
    return harness.matching(UNIT_CGROUP, "*/calls/*/*/call-*")


def is_stopping():
    return show("SubState").startswith("stop")


@contextlib.contextmanager
def drop_in(settings):
    path = Path("/run/systemd/system/tooljail.service.d/test.conf")
    path.parent.mkdir()
    path.write_text(f"[Service]\n{settings}\n")
    try:
        run("systemctl", "daemon-reload")
        yield
    finally:
        shutil.rmtree(path.parent)
        run("systemctl", "daemon-reload")


@pytest.fixture(scope="module")
def package():
    deb = max(harness.BUILD.glob("tooljail_*.deb"), key=os.path.getmtime)
    run("dpkg", "--no-triggers", "--install", deb)
    yield deb
    if CONFIG.parent.exists():
        run("dpkg", "--no-triggers", "--purge", "tooljail")


@pytest.fixture(autouse=True)
def stopped_service(package):
    """Every test starts with a listening socket, no supervisor and no configuration."""
    yield
    run("systemctl", "stop", "tooljail.service", check=False)
    run("systemctl", "reset-failed")
    for path in CONFIG, *CONFIG.parent.glob("policies/*"):
        path.unlink(missing_ok=True)


def test_a_members_call_activates_the_service(workspace):
    status = SOCKET.stat()
    assert (status.st_mode & 0o777, grp.getgrgid(status.st_gid).gr_name) == (0o660, "tooljail")
    assert show("UnitFileState", "tooljail.socket") == "enabled"

    harness.give(workspace, harness.USER)
    command = ["/usr/bin/tooljail", "run", "--receipt", "receipt", "--", "touch", "made"]
    outsider = as_user(*command, member=False, cwd=workspace, check=False)
    assert outsider.returncode == 125
    assert "join the group tooljail" in outsider.stderr
    assert show("ActiveState") == "inactive"

    as_user(*command, cwd=workspace)
    assert (workspace / "made").stat().st_uid == harness.USER
    enforced = json.loads((workspace / "receipt").read_text())["enforced"]
    assert [enforced[key] for key in ("memory", "tasks", "cpu", "identity")] == [
        "cgroup", "cgroup", "cgroup", "ephemeral"]
    assert show("ActiveState") == "active"
    assert show("StatusText")


def test_the_units_are_valid():
    assert run("systemd-analyze", "verify", "--man=no", "tooljail.service").stderr == ""


@pytest.mark.parametrize("parent", ["/tmp", "/home", "/usr/local"])
def test_hardening_does_not_narrow_grants(parent):
    folder = Path(parent, "tooljail-test-workspace")
    folder.mkdir()
    harness.give(folder, harness.USER)
    as_user("/usr/bin/tooljail", "run", "--", "touch", "made", cwd=folder)
    assert (folder / "made").exists()
    shutil.rmtree(folder)


def test_jails_keep_their_features_under_the_hardening(workspace):
    script = "head -c 4 /dev/urandom >/dev/null && echo x >/tmp/x && echo x >$HOME/x && tty"
    receipt = call(["sh", "-c", script], workspace=workspace, terminal={"rows": 24, "columns": 80})
    assert harness.output(receipt).startswith("/dev/pts/")

    receipt = call(["unshare", "--user", "true"], policy="strict")
    assert (receipt["outcome"], receipt["denials"][0]["target"]) == ("syscall", "unshare")

    receipt = call(["curl", "-s", "http://denied.test/"], allowHosts=["granted.test"])
    assert receipt["denials"] == [{"kind": "host", "target": "denied.test:80", "count": 1}]


def test_stages_work_under_the_hardening_on_a_disk_of_their_own(scratch, workspace):
    def tooljail(*argv, **options):
        return as_user("/usr/bin/tooljail", *argv, cwd=workspace, **options)

    harness.give(workspace, harness.USER)
    assert "cannot hold stages" in tooljail("run", "--discard", "true", check=False).stderr
    run("systemctl", "stop", "tooljail.service")
    (scratch / "store").mkdir(0o700)
    run("mount", "--bind", scratch / "store", STATE / "stages")
    try:
        full = tooljail("run", "--stage", "sized", "--disk", "8M", "--", "sh", "-c",
                        "echo x >file; head -c 9M /dev/zero >large || rm large")
        assert "No space left" in full.stderr and not (workspace / "file").exists()
        run("systemctl", "restart", "tooljail.service")
        assert "+x" in tooljail("stage", "diff", "sized", "--patch").stdout
        tooljail("stage", "commit", "sized")
        assert os.listdir(workspace) == ["file"]
        tooljail("stage", "discard", "sized")
    finally:
        run("systemctl", "stop", "tooljail.service")
        run("umount", STATE / "stages")


def test_a_call_as_uid_0_needs_the_operators_consent():
    folder = Path("/srv/tooljail-test-overlay")  # root's, and on the overlay
    folder.mkdir(parents=True)
    refused = run("/usr/bin/tooljail", "run", "--", "id", "-u", cwd=folder, check=False)
    assert (refused.returncode, refused.stdout) == (125, "")
    assert "allowRootIdentity" in refused.stderr

    configure({"allowRootIdentity": True})
    reload()
    assert run("/usr/bin/tooljail", "run", "--", "id", "-u", cwd=folder).stdout == "0\n"


def test_the_journal_has_fields():
    call(["false"], id="journal-1", tenant="acme")
    entry = json.loads(harness.wait_until(lambda: journal("-ojson", "TOOLJAIL_CALL_ID=journal-1")))
    assert (entry["TOOLJAIL_TENANT"], entry["TOOLJAIL_OUTCOME"]) == ("acme", "exited")


def test_reload_reads_new_files_and_keeps_the_old_over_bad_ones():
    policy = CONFIG.parent / "policies/site.json"
    with connect() as connection:
        running = connection.start(["cat"], stdin=STREAM)
        pid = int(show("MainPID"))
        with pytest.raises(harness.Refused):
            call(["true"], policy="site")

        policy.write_text('{"extends": "workspace", "limits": {"tasks": 17}}')
        reload()
        assert call(["true"], policy="site")["limits"]["tasks"] == 17

        policy.write_text('{"extends": "workspace", "limits": {"tasks": 18}}')
        configure({"drainTimeuot": "1s"})
        assert run("systemctl", "reload", "tooljail", check=False).returncode != 0
        harness.wait_until(lambda: "drainTimeuot" in journal())
        os.kill(pid, signal.SIGHUP)  # past the unit's check
        harness.wait_until(lambda: "drainTimeuot" in journal(f"_PID={pid}"))
        assert call(["true"], policy="site")["limits"]["tasks"] == 17

        with connect() as other:
            other.call("Input", id=running.id, close=True)
        assert running.finish()["exitCode"] == 0
    assert int(show("MainPID")) == pid


@pytest.mark.parametrize("action", ["reload", "restart"])
def test_the_units_journal_has_the_reason_though_its_process_has_gone(action):
    call(["true"])
    configure({f"{action}Typo": 1})
    with meddling.stopped(int(show("MainPID", "systemd-journald.service"))):
        assert run("systemctl", action, "tooljail", check=False).returncode != 0
        run("systemctl", "stop", "tooljail.service", check=False)
    run("journalctl", "--sync")
    assert f"{action}Typo" in journal("--priority=err")


def test_stop_interrupts_what_outlasts_the_drain():
    configure({"drainTimeout": "1s"})
    with connect() as connection:
        running = connection.start(["sleep", "600"])
        run("systemctl", "stop", "tooljail.service")
        assert running.finish()["outcome"] == "interrupted"
    assert show("Result") == "success"
    assert not UNIT_CGROUP.exists()


def test_restart_drains_and_serves_who_connected_meanwhile(workspace):
    configure({"drainTimeout": "80s"})
    os.mkfifo(workspace / "gate")
    with connect() as old:
        running = old.start(["cat", "gate"], workspace=workspace)
        first = show("MainPID")
        run("systemctl", "restart", "--no-block", "tooljail.service")
        harness.wait_until(is_stopping)
        with connect() as new:
            new.send("Run", {"argv": ["echo", "served"]})
            (workspace / "gate").write_text("drained")
            assert (running.finish()["outcome"], running.stdout) == ("exited", b"drained")
            assert harness.output(new.reply()) == "served\n"
    assert show("MainPID") != first


def test_kill_9_leaves_no_tool_and_no_leaf():
    with connect() as connection:
        running = connection.start(["sh", "-c", "setsid sleep 600 & echo up; wait"], id="crash-1")
        running.expect(b"up")
        leaf, = leaves()
        tools = (leaf / "cgroup.procs").read_text().split()
        assert len(tools) == 2
        os.kill(int(show("MainPID")), signal.SIGKILL)
        with pytest.raises(harness.Closed):
            running.finish()
    harness.wait_until(lambda: not any(map(harness.is_running, tools)))

    with connect() as connection:
        assert connection.call("GetReceipt", id="crash-1")["receipt"]["outcome"] == "interrupted"
    assert leaves() == []
    assert harness.output(call(["echo", "again"])) == "again\n"


def test_the_watchdog_replaces_a_hung_supervisor():
    with drop_in("WatchdogSec=4s\nWatchdogSignal=SIGKILL"):
        run("systemctl", "start", "tooljail.service")
        pid, started = show("MainPID"), int(show("WatchdogTimestampMonotonic"))
        harness.wait_until(
            lambda: int(show("WatchdogTimestampMonotonic")) > started + 3 * harness.SECOND)
        assert show("MainPID") == pid

        os.kill(int(pid), signal.SIGSTOP)
        assert harness.output(call(["echo", "served"])) == "served\n"
        assert show("MainPID") != pid


def test_an_upgrade_keeps_sessions(package):
    def upgrade():
        return run("dpkg", "--no-triggers", "--install", package).stderr

    with connect() as connection:
        session = connection.call("OpenSession")["session"]
    dev_server = DevServer(connect, session)
    pid = show("MainPID")

    configure({"drainTimeuot": "1s"})
    assert "the old version keeps running" in upgrade()
    assert not runs(pid, "/usr/sbin/tooljaild")

    configure({})
    assert "keeps running" not in upgrade()
    assert runs(pid, "/usr/sbin/tooljaild")
    assert dev_server.answers()
    assert (show("MainPID"), show("ActiveState")) == (pid, "active")
    pinged = show("WatchdogTimestampMonotonic")
    harness.wait_until(lambda: show("WatchdogTimestampMonotonic") != pinged)

    run("systemctl", "restart", "tooljail.service")
    with connect() as connection:
        assert connection.call("GetReceipt", id=session)["receipt"]["outcome"] == "interrupted"


def test_an_upgrade_restarts_a_monitor_that_cannot_renew(package):
    """SIGUSR2 would kill it, and the journal would say so."""
    with drop_in("Type=simple\nWatchdogSec=0\nExecStart=\nExecStart=/bin/sleep 600"):
        run("systemctl", "start", "tooljail.service")
        pid = show("MainPID")
    run("dpkg", "--no-triggers", "--install", package)
    assert harness.output(call(["echo", "served"])) == "served\n"
    assert show("MainPID") != pid and "USR2" not in journal()


def test_an_upgrade_gives_roots_log_to_the_server(package):
    """The first release kept its log as root, without an index, and had no user of its own."""
    for folder in "index", "receipts":
        shutil.rmtree(STATE / folder, ignore_errors=True)
    shutil.copytree(harness.SOURCE / "tests/system/receipts/log-version-1", STATE / "receipts")
    (STATE / "receipts").chmod(0o700)
    run("userdel", "tooljail-server")
    run("dpkg", "--no-triggers", "--install", package)

    call(["true"], id="upgraded")
    listed = run("/usr/bin/tooljail", "receipts", "--json").stdout.splitlines()
    assert [json.loads(line)["id"] for line in listed][-3:] == ["torn", "open", "upgraded"]
    assert {path.stat().st_uid for path in STATE.glob("[ir]*/**/*")} == {
        pwd.getpwnam("tooljail-server").pw_uid}
    assert STATE.stat().st_uid == 0


def test_removal_is_clean():
    """Last, since it uses up the installation."""
    files = [Path(name) for name in run("dpkg", "--listfiles", "tooljail").stdout.splitlines()
             if "tooljail" in name]
    assert Path("/usr/share/man/man8/tooljaild.8.gz") in files
    # The tests' shared supervisor holds uids in this file, and removal spares one that is in use.
    (SOCKET.parent / "uids").unlink(missing_ok=True)
    configure({"drainTimeout": "0s"})
    with connect() as connection:
        running = connection.start(["sleep", "600"])
        run("dpkg", "--no-triggers", "--purge", "tooljail")
        assert running.finish()["outcome"] == "interrupted"

    files += [SOCKET.parent, UNIT_CGROUP, STATE]
    assert [path for path in files if path.exists()] == []
    assert list(Path("/etc/systemd").rglob("tooljail*")) == []
    assert run("systemctl", "list-units", "--no-legend", "tooljail.*").stdout == ""

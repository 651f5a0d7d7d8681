"""What differs from host to host (scopes, id-mapping, Landlock), and what `doctor` says of it."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

import harness

CHECKS = ["kernel", "landlock", "seccomp", "socket", "jail", "cgroups", "id-mapping"]
guests = pytest.mark.skipif("TOOLJAIL_GUEST" not in os.environ, reason="needs a test guest")


def doctor(cli, *args, **options):
    """The exit status, and the checks by name."""
    done = cli("doctor", "--json", *args, **options)
    report = json.loads(done.stdout)
    assert [check["name"] for check in report["checks"]] == CHECKS
    assert report["ok"] == (done.returncode == 0)
    return done.returncode, {check["name"]: check for check in report["checks"]}


@pytest.fixture
def on_overlay():
    """An ordinary user's folder on the guest's root, which cannot be id-mapped."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        yield harness.give(Path(name), harness.USER)


@pytest.mark.guest
def test_doctor_agrees_with_a_receipt(cli, supervisor, workspace):
    enforced = supervisor.run(["true"], workspace=workspace)["enforced"]
    status, checks = doctor(cli, cwd=workspace)
    assert status == 0
    assert {name: check["status"] for name, check in checks.items()} == {
        "kernel": "ok", "seccomp": "ok", "socket": "ok", "jail": "ok",
        "landlock": "ok" if enforced["landlockAbi"] >= 9 else "weaker",
        "cgroups": "ok" if harness.has_controllers() else "weaker",
        "id-mapping": "ok" if enforced["identity"] == "ephemeral" else "weaker"}
    assert f"ABI {enforced['landlockAbi']}" in checks["landlock"]["detail"]
    assert all(check["mend"] for check in checks.values() if check["status"] == "weaker")


def test_doctor_without_a_supervisor(cli, scratch):
    status, checks = doctor(cli, "--socket", scratch / "missing")
    assert status == 1
    assert str(scratch / "missing") in checks["socket"]["detail"]
    assert [checks[name]["status"] for name in CHECKS[3:]] == ["failed"] + ["skipped"] * 3


def test_doctor_names_a_folder_that_cannot_be_granted(cli, supervisor):
    for folder, cause in [("/proc", "the host's /proc"), (supervisor.folder, "control socket")]:
        status, checks = doctor(cli, "--workspace", folder)
        assert (status, checks["jail"]["status"]) == (1, "failed")
        assert cause in checks["jail"]["detail"]
        assert checks["id-mapping"]["status"] == "skipped"


def test_doctor_stays_within_a_ceiling(cli, start_supervisor, workspace):
    narrow = start_supervisor({"callers": [{"user": 0, "tenants": ["only"]}]})
    options = ["--socket", narrow.socket, "--workspace", workspace]
    assert doctor(cli, *options)[1]["jail"]["status"] == "failed"
    assert doctor(cli, *options, "--tenant", "only")[0] == 0


@pytest.mark.parametrize("call, check", [
    ("clone3", "kernel"), ("landlock_restrict_self", "landlock"), ("seccomp", "seccomp")])
def test_doctor_notices_a_missing_system_call(supervisor, workspace, call, check):
    done = subprocess.run(
        ["strace", "-f", "-o", "/dev/null", f"--inject={call}:error=ENOSYS", harness.TOOLJAIL,
         "doctor", "--socket", supervisor.socket], cwd=workspace, capture_output=True, text=True,
        env={**os.environ, "ASAN_OPTIONS": "detect_leaks=0"})  # the leak check needs ptrace itself
    failed = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("failed")]
    assert (done.returncode, failed) == (1, [check])
    assert "to mend: " in done.stdout


def test_doctor_prints_a_folders_name_as_text(cli, scratch):
    folder = scratch / "red\x1b[31m"
    folder.mkdir()
    done = cli("doctor", cwd=folder)
    assert "red\\x1b[31m" in done.stdout.lower()
    assert "\x1b" not in done.stdout


@guests
@pytest.mark.guest_only
def test_each_guest_has_the_landlock_abi_that_it_stands_for(supervisor):
    expected = {"6.1": 2, "6.12": 6}[os.environ["TOOLJAIL_GUEST"]]
    assert supervisor.run(["true"])["enforced"]["landlockAbi"] == expected


@guests
@pytest.mark.guest_only
@pytest.mark.parametrize("caller", [None, harness.USER])
def test_without_id_mapping_a_call_runs_as_the_owner(supervisor, on_overlay, caller):
    receipt = supervisor.sh("touch made; id -u; grep CapEff /proc/self/status",
                            workspace=on_overlay, uid=caller)
    assert harness.output(receipt).split() == [str(harness.USER), "CapEff:", "0" * 16]
    assert receipt["enforced"]["identity"] == "caller"
    assert (on_overlay / "made").stat().st_uid == harness.USER


@guests
@pytest.mark.guest_only
def test_doctor_notices_a_folder_without_id_mapping(cli, on_overlay):
    status, checks = doctor(cli, cwd=on_overlay)
    assert (status, checks["id-mapping"]["status"]) == (0, "weaker")


@pytest.mark.guest
@pytest.mark.parametrize("statement", [
    "os.truncate(path, 0)", "os.open(path, os.O_RDONLY | os.O_TRUNC)",
    "os.open(path, 3 | os.O_TRUNC)"])
def test_a_readable_file_cannot_be_emptied(supervisor, scratch, statement):
    """Landlock has no right for this before ABI 3."""
    path = scratch / "file"
    path.write_text("kept")
    path.chmod(0o666)
    argv = ["/usr/bin/python3", "-ISc", f"import os, sys; path = sys.argv[1]; {statement}", path]
    assert supervisor.run(argv, read=[path])["exitCode"] == 1
    assert path.read_text() == "kept"
    assert supervisor.run(argv, write=[path])["exitCode"] == 0
    assert path.read_text() == ""


@guests
@pytest.mark.guest_only(systemd=True)
def test_an_embedded_run_gets_a_delegated_scope(workspace):
    command = [harness.TOOLJAIL, "run", "--receipt", "receipt", "--", "sh", "-c", "echo up; cat"]
    with subprocess.Popen(command, cwd=workspace, stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"up\n"
        daemon, = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        scope, = (path for path in harness.cgroup_of(daemon).parents if path.suffix == ".scope")
        assert harness.matching(scope, "**/call-*")
        assert subprocess.check_output(["systemctl", "show", "-pDelegate", scope.name]) == (
            b"Delegate=yes\n")
        assert harness.cgroup_of(process.pid) == harness.cgroup_of()
    assert process.returncode == 0
    assert json.loads((workspace / "receipt").read_text())["enforced"]["memory"] == "cgroup"
    harness.wait_until(lambda: not scope.exists(), "systemd to collect the scope")


@guests
@pytest.mark.guest_only(systemd=True)
def test_an_embedded_run_outlives_its_calls_oom_kill(workspace):
    done = harness.cli("run", "--memory", "32M", "--", "tail", "/dev/zero", cwd=workspace)
    assert done.returncode == 137
    assert "--memory" in done.stderr

"""What only a rootless jail has to hold: its tool has the uid of its supervisor and its pid 1."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import harness
import rootless
from cli_support import Caller, printed, refusal
from harness import OTHER_USER, USER, Refused, give, output, wait_until
from sessions_support import Session

GROUP = 4300


@pytest.fixture(scope="module")
def supervisor():
    with rootless.Supervisor() as shared:
        yield shared


@pytest.fixture
def caller(supervisor, scratch, workspace):
    made = Caller(supervisor.socket, scratch, workspace)
    made.become(USER)
    return made


def asks(supervisor, *prefix, root="/"):
    """The outcome of a call, or why it is refused, for a process that runs under `prefix`."""
    path = os.path.relpath(supervisor.socket, root)
    script = f"""if True:
        import contextlib, os, socket
        connection = socket.socket(socket.AF_UNIX)
        if {root != "/"}:
            os.chroot({str(root)!r})
        connection.connect({"/" + path!r})
        with contextlib.suppress(BrokenPipeError):
            connection.sendall({harness.encode("Run", {"argv": ["true"]})!r})
        os.write(1, connection.recv(65536)[:-1])"""
    reply = json.loads(subprocess.check_output([*prefix, sys.executable, "-ISc", script], cwd="/"))
    return reply["parameters"].get("outcome") or reply["parameters"]["message"]


@pytest.mark.guest
def test_tool_is_the_user_with_no_privilege(supervisor, workspace):
    receipt = supervisor.sh("touch f; cat /proc/self/uid_map; grep -h ^Cap /proc/[1-9]*/status",
                            workspace=workspace)
    mapping, *capabilities = output(receipt).splitlines()
    assert mapping.split() == [str(USER), str(USER), "1"]
    assert {int(line.split()[1], 16) for line in capabilities} == {0}
    assert (workspace / "f").stat().st_uid == USER
    assert receipt["enforced"]["identity"] == "caller"


def test_only_its_own_user_is_served(supervisor):
    os.chmod(supervisor.socket, 0o666)
    assert asks(supervisor, *rootless.AS_USER) == "exited"
    assert f"serves only uid {USER}" in asks(supervisor)
    assert f"serves only uid {USER}" in asks(supervisor, "setpriv", f"--reuid={OTHER_USER}")


def test_a_caller_is_not_lent_the_supervisors_group():
    class InGroup(rootless.Supervisor):
        def command(self):
            return [f"--groups={GROUP}" if word == "--clear-groups" else word
                    for word in super().command()]

        def connect(self, *_):
            return super().connect(groups=[GROUP])

    with InGroup() as supervisor:
        assert supervisor.run(["true"])["outcome"] == "exited"
        assert f"cannot leave group {GROUP}" in asks(supervisor, *rootless.AS_USER)


def test_a_caller_with_another_view_is_refused(supervisor):
    own = [*rootless.AS_USER, "unshare", "--user", "--map-current-user", "--keep-caps"]
    assert asks(supervisor, *own) == "exited"
    assert "another mount namespace" in asks(supervisor, *own, "--mount")
    assert "another root folder" in asks(supervisor, *own, root=supervisor.folder)


@pytest.mark.guest
def test_a_jail_that_is_given_the_socket_is_not_served(supervisor, workspace):
    os.link(supervisor.socket, workspace / "control")
    argv = [rootless.prefix() / "bin/tooljail", "session", "list", "--socket", "control"]
    receipt = supervisor.run(argv, workspace=workspace, read=[argv[0]])
    said = "no permission" if receipt["enforced"]["landlockAbi"] >= 9 else "another mount namespace"
    assert receipt["exitCode"] == 125 and said in receipt["stderr"]["text"]
    subprocess.run([*rootless.AS_USER, *argv], cwd=workspace, check=True)


@pytest.mark.guest
def test_tool_cannot_limit_pid_1(supervisor):
    assert output(supervisor.sh("ionice -c3 -p $$; ionice -c3 -p 1; ionice -c3 -u $(id -u);"
                                "ionice -p $$ 1 | grep -c idle")) == "1\n"
    script = "prlimit --nofile=9 true; echo $?; prlimit --pid 1 --nofile=9; echo $?; " \
             "grep -c 'open files  *9 ' /proc/1/limits"
    assert supervisor.sh(script)["stdout"]["text"].split() == ["0", "1", "0"]
    control = "sleep 9 & prlimit --pid $! --nofile=9; kill $!"
    subprocess.run([*rootless.AS_USER, "sh", "-ec", control], check=True)


FORK = """if True:
    import os, time
    for count in range(1, 100):
        try:
            if os.fork() == 0:
                time.sleep(600)
        except BlockingIOError:
            break
    print(count, flush=True)
    os.read(0, 1)"""


@pytest.mark.parametrize("fields", [{}, {"stage": "tasks"}], ids=["plain", "staged"])
def test_tasks_are_counted_for_each_jail(supervisor, workspace, fields):
    argv, limits = ["python3", "-ISc", FORK], {"tasks": 8}
    with supervisor.start(argv, limits=limits, stdin={"stream": True}) as other:
        other.expect(b"8\n")
        receipt = supervisor.run(argv, limits=limits, workspace=workspace, **fields)
    assert (output(receipt), receipt["enforced"]["tasks"]) == ("8\n", "rlimit")


@pytest.mark.guest
def test_a_session_outlasts_a_command_that_kills_all_it_can(supervisor, caller):
    """Before Landlock ABI 6, a signal by name would reach the keeper."""
    abi = supervisor.run(["true"])["enforced"]["landlockAbi"]
    names = "sleep|tooljail" if abi >= 6 else "sleep"
    with caller.session() as session:
        caller.sh("sleep 600 >/dev/null 2>&1 &", "--session", session)
        assert caller.sh("pgrep -c sleep", "--session", session).stdout == "1\n"
        caller.sh(f"kill -9 -1; pkill -9 '{names}'", "--session", session)
        wait_until(lambda: caller.sh("pgrep -c sleep", "--session", session).stdout == "0\n")


def test_the_views_paths_do_not_show_as_arguments(supervisor):
    assert output(supervisor.run(["cat", "/proc/1/cmdline"])).strip("\0").split("\0") == [
        "tooljail-worker", "rootless", str(USER), str(USER)]


class Apart(rootless.Supervisor):
    """In a mount namespace of its own, in which a test can mount."""

    def __init__(self):
        super().__init__(wrapper=harness.with_mounts("true"))

    def _answers(self):
        return self.socket.exists()

    def inside(self, *argv):
        return subprocess.run(["nsenter", f"--target={self.pid}", "--mount", *argv], text=True,
                              stdin=subprocess.DEVNULL, capture_output=True)

    def list_below(self, workspace):
        return self.inside(*rootless.AS_USER, rootless.prefix() / "bin/tooljail", "run", "--socket",
                           self.socket, "--workspace", workspace, "--", "ls", "below")


def test_a_later_mount_of_the_host_is_seen_and_judged(workspace):
    (workspace / "below").mkdir()
    (workspace / "below/covered").touch()
    give(workspace, USER)
    with Apart() as apart:
        for _ in range(4):  # then a standby waits
            assert printed(apart.list_below(workspace)) == "covered\n"
        printed(apart.inside("mount", "-t", "tmpfs", "none", workspace / "below"))
        for _ in range(6):  # more than the pool has
            assert printed(apart.list_below(workspace)) == ""
        printed(apart.inside("mount", "-t", "proc", "none", workspace / "below"))
        assert "proc is mounted" in refusal(apart.list_below(workspace))


def test_another_users_link_in_a_shared_folder_is_not_followed(supervisor, scratch, workspace):
    """In the user namespace, that user and the folder's owner look the same."""
    shared = scratch / "shared"
    shared.mkdir()
    give(shared, OTHER_USER + 1).chmod(0o1777)
    for name, owner in [("own", USER), ("theirs", OTHER_USER)]:
        (shared / name).symlink_to(workspace)
        give(shared / name, owner)
    assert supervisor.run(["true"], workspace=shared / "own")["outcome"] == "exited"
    with pytest.raises(Refused, match="theirs: Operation not permitted"):
        supervisor.run(["true"], workspace=shared / "theirs")


@pytest.fixture
def in_scratch_space():
    """A workspace that is two folders below /tmp, in the jail as on the host."""
    with tempfile.TemporaryDirectory(prefix="tooljail-test-", dir="/tmp") as top:
        Path(top, "way/workspace").mkdir(parents=True)
        yield give(Path(top), USER) / "way/workspace"


@pytest.mark.parametrize("in_session", [False, True], ids=["call", "session"])
@pytest.mark.parametrize("trick", [
    "true", 'mv "$1" /tmp/moved', 'mv "$1/way" "$1/moved"', 'chmod 0 "$1"', "chmod 0 /tmp",
    "chmod 0 /jail/tmp /jail", 'mv "/jail$1" /jail/tmp/moved'])
def test_the_way_to_a_workspace_cannot_be_changed_to_keep_a_protected_path(
        supervisor, in_scratch_space, trick, in_session):
    script = f"echo planted >.envrc && echo plain >plain && {{ {trick}; echo ran; }}"
    top = in_scratch_space.parents[1]
    if in_session:
        with Session(supervisor, workspace=in_scratch_space) as session:
            receipt = session.run(["sh", "-c", script, "sh", top])
            assert session.out("cat plain") == "plain"
    else:
        receipt = supervisor.sh(script, top, workspace=in_scratch_space)
    assert output(receipt) == "ran\n" and "/.envrc " in receipt["warnings"][0]
    assert (in_scratch_space / "plain").exists() and not (in_scratch_space / ".envrc").exists()


@pytest.mark.parametrize("option", ["noatime", "strictatime", "nodiratime"])
def test_the_hosts_proc_may_keep_access_times_in_any_way(workspace, option):
    command = [*harness.with_mounts(f"mount -o remount,bind,{option} /proc"), *rootless.AS_USER,
               rootless.prefix() / "bin/tooljail", "run", "echo", "ran"]
    assert subprocess.check_output(command, cwd=give(workspace, USER), text=True,
                                   env={"HOME": str(workspace)}) == "ran\n"


def test_the_usual_state_folder_is_hidden_when_another_is_named(scratch, workspace):
    for name in ["tooljail", "plain"]:
        (scratch / ".local/state" / name / "file").mkdir(parents=True)
    done = subprocess.run(
        [*rootless.AS_USER, rootless.prefix() / "bin/tooljail", "run", "--write",
         give(scratch, USER), "--", "sh", "-c", f"cd {scratch}/.local/state; ls -d */file"],
        env={"HOME": str(scratch), "XDG_STATE_HOME": f"{scratch}/other"}, cwd=workspace,
        stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert printed(done) == "plain/file\n"


def test_a_jail_with_the_home_cannot_reach_or_replace_the_state_folder(scratch):
    home = give(scratch, USER)
    (home / "other").mkdir()
    give(home, USER)

    def sh(script):
        return subprocess.run(
            [*rootless.AS_USER, rootless.prefix() / "bin/tooljail", "run", "--write", home, "--",
             "sh", "-c", script], cwd=home / "other", env={**os.environ, "HOME": str(home)},
            stdin=subprocess.DEVNULL, capture_output=True, text=True)

    state = home / ".local/state/tooljail"
    done = sh(f"cd {home}; for change in 'mkdir {state}/stages' 'mv .local/state x' 'mv .local x' "
              "'mkdir .local/state/plain'; do $change; echo $?; done")
    assert done.stdout.split() == ["1", "1", "1", "0"], done.stderr
    assert os.listdir(state) == []


@pytest.mark.guest
def test_a_stage_is_seen_by_later_calls_and_committed(caller, workspace):
    (workspace / "folder").mkdir()
    (workspace / "folder/old").write_text("old")
    give(workspace, USER)
    printed(caller.sh("rm -r folder; mkdir folder; echo new >folder/new; chmod 0 folder/new",
                      "--stage", "flow"))
    assert printed(caller.sh("ls folder", "--stage", "flow")) == "new\n"
    assert os.listdir(workspace / "folder") == ["old"]
    printed(caller.command("stage", "commit", "flow"))
    assert os.listdir(workspace / "folder") == ["new"]
    assert (workspace / "folder/new").read_text() == "new\n"
    printed(caller.command("stage", "discard", "flow"))


def test_a_folder_that_a_stage_cannot_rename_gets_a_hint(supervisor, workspace):
    (workspace / "folder").mkdir()
    rename = ["python3", "-ISc", "import os; os.rename('folder', 'moved')"]
    hint, = supervisor.run(rename, workspace=workspace, stage="rename")["hints"]
    assert "use mv" in hint
    assert output(supervisor.sh("mv folder moved; ls", workspace=workspace,
                                stage="rename")) == "moved\n"


def test_the_watchdog_holds_a_staged_calls_disk_limit(supervisor, workspace):
    def write(mebibytes):
        return supervisor.sh(f"for n in $(seq {mebibytes}); do head -c 1M /dev/zero >$n; done",
                             workspace=workspace, stage="disk", limits={"diskBytes": 8 << 20})

    assert write(2)["outcome"] == "exited"
    receipt = write(64)
    assert (receipt["outcome"], receipt["enforced"]["disk"]) == ("disk", "watchdog")


def test_a_disk_budget_that_cannot_be_held_refuses_a_stage(workspace):
    with rootless.Supervisor({"budget": {"disk": "1G"}}) as supervisor:
        assert supervisor.run(["true"], workspace=workspace)["outcome"] == "exited"
        with pytest.raises(Refused, match="no disk budget can be held"):
            supervisor.run(["true"], workspace=workspace, stage="budget")


@pytest.mark.parametrize("owner, mode, is_taken", [
    (USER, 0o664, True), (0, 0o644, True), (USER, 0o666, False), (OTHER_USER, 0o644, False)])
def test_the_configuration_is_the_users_or_roots(scratch, owner, mode, is_taken):
    config = scratch / "config.json"
    config.write_text("{}")
    give(config, owner).chmod(mode)
    done = subprocess.run([*rootless.AS_USER, rootless.prefix() / "sbin/tooljaild", "--check",
                           "--config", config], capture_output=True, text=True)
    assert (done.returncode == 0) == is_taken, done.stderr
    assert is_taken or str(config) in done.stderr


def test_hosts_are_the_users_to_grant_unless_the_configuration_names_callers(supervisor):
    fields = {"allowHosts": ["never-contacted.invalid"]}
    assert supervisor.run(["true"], **fields)["outcome"] == "exited"
    with rootless.Supervisor({"callers": [{"user": USER}]}) as narrow:
        with pytest.raises(Refused, match="NotPermitted"):
            narrow.run(["true"], **fields)

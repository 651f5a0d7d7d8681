"""A jail made in advance for a repeated request is used only if it is still exactly right."""

import re
import subprocess
import sys

import pytest

from harness import MIB, OTHER_USER, USER, Refused, give, output, pipe, wait_until
from standby import kill, prime, run_as_they_die, runs_in


@pytest.fixture
def supervisor(start_supervisor):
    return start_supervisor({"standby": "1min"}, policies={"mine": {"extends": "workspace"}})


def in_callers_mounts(connection, script):
    subprocess.run(["nsenter", "-m", "-t", str(connection.caller.pid), "sh", "-ec", script],
                   check=True)


def test_repeated_request_runs_in_the_waiting_jail_once(supervisor, workspace, uid):
    leaf = prime(supervisor, workspace=workspace, uid=uid)
    assert supervisor.call("List") == {"calls": []}
    assert runs_in(leaf, supervisor, workspace=workspace, uid=uid)
    wait_until(lambda: not leaf.exists())


def test_waiting_jail_takes_the_new_requests_command_and_streams(supervisor, workspace):
    (workspace / "sub").mkdir()
    prime(supervisor, workspace=workspace, env={"OLD": "old"})
    receipt = supervisor.sh('cat; echo "$OLD$NEW" ${PWD##*/} $(umask)', workspace=workspace,
                            env={"NEW": "new"}, cwd="sub", umask=0o77, stdin={"text": "in "})
    assert output(receipt) == "in new sub 0077\n"


def test_waiting_jail_takes_another_users_pipe_from_root(supervisor, workspace):
    inode = prime(supervisor, workspace=workspace).stat().st_ino
    reader, writer = pipe(USER)
    with reader, writer, supervisor.connect() as connection:
        output(connection.run(["sh", "-c", "stat -c %i /sys/fs/cgroup >/dev/stdout"], fds=[writer],
                              workspace=workspace, pipes={"stdout": 0}))
        assert int(reader.read(100)) == inode


@pytest.mark.parametrize("shows_twice", [False, True])
def test_a_moved_workspace_gets_one_too(supervisor, scratch, workspace, shows_twice):
    (workspace / ".netrc").touch()
    fields = {"workspace": workspace, "workspaceAt": "/w", "read": [scratch] * shows_twice}
    assert runs_in(prime(supervisor, **fields), supervisor, **fields)
    wait_until(supervisor.processes)
    (workspace / ".envrc").touch()
    assert supervisor.sh("echo >/w/.envrc", **fields)["exitCode"] != 0


def test_time_spent_waiting_is_not_the_calls(supervisor):
    limits = {"timeoutUsec": 1_500_000}
    leaf = prime(supervisor, limits=limits)
    output(supervisor.run(["sleep", "1.6"], tenant="other"))
    assert runs_in(leaf, supervisor, limits=limits)


@pytest.mark.parametrize("change", [
    {"tenant": "other"}, {"uid": USER}, {"policy": "readonly"}, {"read": ["/usr/share"]},
    {"hide": ["secret"]}, {"limits": {"memoryBytes": 99 * MIB}}, {"workspace": None},
    {"workspaceAt": "/w"},
    {"policyFiles": [{"name": "workspace", "text": "{}"}]},
], ids=lambda change: next(iter(change)))
def test_different_request_gets_a_jail_of_its_own(supervisor, workspace, change):
    leaf = prime(supervisor, workspace=workspace)
    assert not runs_in(leaf, supervisor, **{"workspace": workspace, **change})


@pytest.mark.parametrize("ids", [{"groups": [OTHER_USER]}, {"gid": OTHER_USER}], ids=str)
def test_same_uid_with_fewer_groups_does_not_get_it(supervisor, workspace, ids):
    (workspace / "f").touch()
    give(workspace / "f", 0, OTHER_USER).chmod(0o640)
    with supervisor.connect(USER, **ids) as member:
        prime(supervisor, member, workspace=workspace)
        assert supervisor.run(["cat", "f"], workspace=workspace, uid=USER)["exitCode"] == 1
        assert member.run(["cat", "f"], workspace=workspace)["exitCode"] == 0


def test_caller_with_other_mounts_does_not_get_it(supervisor, workspace):
    (workspace / "host").touch()
    prime(supervisor, workspace=workspace)
    with supervisor.connect(mounts=f"mount -t tmpfs none {workspace}") as connection:
        assert output(connection.run(["ls"], workspace=workspace)) == ""


@pytest.mark.guest
def test_replaced_workspace_is_noticed(supervisor, scratch, workspace):
    prime(supervisor, workspace=workspace)
    workspace.rename(scratch / "old")
    workspace.mkdir()
    output(supervisor.run(["touch", "f"], workspace=workspace))
    assert (workspace / "f").exists() and not (scratch / "old/f").exists()


def test_removed_workspace_is_noticed(supervisor, workspace):
    prime(supervisor, workspace=workspace)
    workspace.rmdir()
    with pytest.raises(Refused, match=str(workspace)):
        supervisor.run(["true"], workspace=workspace)


def test_repointed_link_is_noticed(supervisor, scratch, workspace):
    (scratch / "other").mkdir()
    (scratch / "current").symlink_to("workspace")
    prime(supervisor, workspace=scratch / "current")
    (scratch / "current").unlink()
    (scratch / "current").symlink_to("other")
    output(supervisor.run(["touch", "f"], workspace=scratch / "current"))
    assert (scratch / "other/f").exists()


def test_new_owner_is_noticed(supervisor, workspace):
    prime(supervisor, workspace=workspace)
    output(supervisor.run(["touch", "f"], workspace=give(workspace, USER)))
    assert (workspace / "f").stat().st_uid == USER


def test_access_taken_away_is_noticed(supervisor, scratch, workspace):
    prime(supervisor, workspace=workspace, uid=USER)
    scratch.chmod(0o700)
    with pytest.raises(Refused, match="ermission"):
        supervisor.run(["true"], workspace=workspace, uid=USER)


@pytest.mark.parametrize("before, change, name", [
    ("true", "touch .mcp.json", ".mcp.json"),
    ("mkdir .git", "touch .git/config", ".git/config"),
    ("touch .mcp.json", "touch new; mv new .mcp.json", ".mcp.json"),
    ("touch .mcp.json", "mv .mcp.json old; touch .mcp.json", ".mcp.json"),
    ("touch .mcp.json", "rm .mcp.json; touch .mcp.json", ".mcp.json"),
    ("touch .mcp.json", "ln .mcp.json old; rm .mcp.json; mv old .mcp.json", ".mcp.json"),
    ("touch .mcp.json", "mv .mcp.json ../old; ln ../old .mcp.json", ".mcp.json"),
    ("mkdir .git; touch .git/config", "mv .git old; cp -r old .git", ".git/config"),
], ids=["appeared", "appeared-below", "renamed-over", "renamed-away", "remade", "relinked",
        "linked-back", "parent-renamed"])
def test_changed_protected_path_is_noticed(supervisor, workspace, before, change, name):
    subprocess.run(["sh", "-ec", before], cwd=workspace, check=True)
    prime(supervisor, workspace=workspace)
    subprocess.run(["sh", "-ec", change], cwd=workspace, check=True)
    receipt = supervisor.sh(f"echo changed >{name}", workspace=workspace)
    assert (workspace / name).read_text() == "" and "Read-only" in receipt["stderr"]["text"]
    assert receipt["warnings"] == []


def test_path_that_is_no_longer_protected_can_be_written(supervisor, workspace):
    (workspace / ".mcp.json").touch()
    prime(supervisor, workspace=workspace)
    (workspace / ".mcp.json").rename(workspace / "plain")
    output(supervisor.sh("echo changed >plain", workspace=workspace))


@pytest.mark.guest
def test_guarded_files_do_not_spoil_the_waiting_jail(supervisor, workspace, uid):
    (workspace / ".netrc").touch()
    (workspace / ".mcp.json").touch()
    fields = {"workspace": workspace, "uid": uid, "read": [sys.executable]}
    assert runs_in(prime(supervisor, **fields), supervisor, **fields)


def test_hidden_file_that_was_linked_back_is_noticed(supervisor, scratch, workspace):
    (workspace / ".netrc").write_text("secret")
    prime(supervisor, workspace=workspace)
    (workspace / ".netrc").rename(scratch / "old")
    (workspace / ".netrc").hardlink_to(scratch / "old")
    assert supervisor.run(["cat", ".netrc"], workspace=workspace)["exitCode"] == 1


def test_hidden_path_that_appeared_is_noticed(supervisor, workspace):
    prime(supervisor, workspace=workspace)
    (workspace / ".netrc").write_text("secret")
    assert supervisor.run(["cat", ".netrc"], workspace=workspace)["exitCode"] == 1


@pytest.mark.parametrize("change", [
    "mount --bind -o ro empty workspace", "mount --bind -o ro empty workspace/sub",
    "mount -o remount,bind,ro workspace",
], ids=["over", "below", "remounted"])
def test_changed_mount_is_noticed(supervisor, scratch, workspace, change):
    (scratch / "empty").mkdir()
    (workspace / "sub").mkdir()
    with supervisor.connect(mounts=f"mount --bind {workspace} {workspace}") as connection:
        prime(supervisor, connection, workspace=workspace)
        in_callers_mounts(connection, f"cd {scratch}; {change}")
        assert connection.run(["touch", "sub/f"], workspace=workspace)["exitCode"] == 1
    assert not (workspace / "sub/f").exists()


def test_a_caller_that_has_exited_still_leaves_a_jail(supervisor, workspace):
    for _ in range(2):
        with supervisor.connect(USER) as connection:
            call = connection.start(["cat"], stdin={"stream": True}, workspace=workspace)
            connection.end_caller()
            supervisor.call("Input", uid=USER, id=call.id, close=True)
            call.finish()
    wait_until(lambda: len(supervisor.processes()) == len(supervisor.leaves()) == 1)
    assert runs_in(supervisor.leaves()[0], supervisor, workspace=workspace, uid=USER)


def test_reloaded_policy_is_noticed(supervisor, workspace):
    prime(supervisor, workspace=workspace, policy="mine")
    supervisor.write_policy("mine", {"extends": "readonly", "description": "reloaded"})
    supervisor.reload()
    wait_until(lambda: "reloaded" in str(supervisor.call("GetPolicies")))
    assert supervisor.run(["touch", "f"], workspace=workspace, policy="mine")["exitCode"] == 1


@pytest.mark.parametrize("pool", [0, 2], ids=["standby", "pool"])
def test_a_death_that_the_server_has_yet_to_hear_of_costs_no_call(start_supervisor, pool):
    supervisor = start_supervisor({"pool": pool, "standby": "1min"})
    if not pool:
        prime(supervisor)
    wait_until(lambda: len(supervisor.started_children()) == (pool or 1))
    receipt = run_as_they_die(supervisor, supervisor.started_children(), ["echo", "ran"])
    assert output(receipt) == "ran\n"
    assert not re.search(r'source="pool"} [1-9]', supervisor.call("GetMetrics")["text"])


def test_nor_does_the_death_of_a_waiting_jails_tool_process(supervisor):
    """It is in its tenant's cgroup, where the kernel may end it for that one's memory."""
    prime(supervisor)
    kill(*supervisor.processes())
    assert output(supervisor.run(["echo", "ran"])) == "ran\n"


def test_waiting_jail_expires(start_supervisor, workspace):
    supervisor = start_supervisor({"standby": "2s", "pool": 0})
    prime(supervisor, workspace=workspace)
    wait_until(lambda: not supervisor.leaves() and not supervisor.children())
    assert len(supervisor.call("ReadReceipts")["receipts"]) == 3


def test_stop_takes_waiting_jails_with_it(supervisor, workspace):
    leaf = prime(supervisor, workspace=workspace)
    supervisor.stop()
    assert not leaf.exists()

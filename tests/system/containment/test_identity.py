"""Each call has a uid of its own and no privilege; its files are the caller's all the same."""

import os
import shutil
import stat
from pathlib import Path

import pytest

from harness import OTHER_USER, USER, Refused, give, output, status

GROUP = 4300


def owner(path):
    return path.lstat().st_uid, path.lstat().st_gid


def unmappable(folder, uid):
    """A mount script that puts `folder` on ramfs, which no kernel can id-map."""
    return f"mount -t ramfs none {folder}; chown {uid}:{uid} {folder}"


def seen_by(connection, path):
    """`path` in the mount namespace of a connection's caller."""
    return Path(f"/proc/{connection.caller.pid}/root{path}")


def assert_unprivileged(facts):
    assert {int(facts[name], 16) for name in ["CapInh", "CapPrm", "CapEff", "CapAmb"]} == {0}
    assert facts["NoNewPrivs"] == "1"


@pytest.mark.guest
def test_tool_and_init_keep_no_privilege(supervisor, workspace):
    with supervisor.start(["sleep", "600"], workspace=workspace, tenant="privilege"):
        tool = status(*supervisor.processes("privilege"))
        init = status(tool["PPid"])
    for facts in [tool, init]:
        assert_unprivileged(facts)
        assert "0" not in f"{facts['Uid']} {facts['Gid']} {facts['Groups']}".split()
    assert (int(tool["CapBnd"], 16), tool["Seccomp"]) == (0, "2")
    assert (init["NSpid"].split()[-1], init["PPid"]) == ("1", str(supervisor.pid))


def test_tool_starts_with_default_signals_and_its_own_session(start_supervisor):
    supervisor = start_supervisor(wrapper=["sh", "-c", 'trap "" INT QUIT USR2; exec "$@"', "sh"])
    with supervisor.start(["sleep", "600"]):
        tool = status(*supervisor.processes())
    assert (int(tool["SigIgn"], 16), int(tool["SigBlk"], 16)) == (0, 0)
    assert tool["NSsid"] == tool["NSpid"]


@pytest.mark.needs_root
def test_calls_that_run_at_once_have_different_uids_across_supervisors(start_supervisor):
    supervisors = [start_supervisor(), start_supervisor()]
    calls = [each.start(["sh", "-c", "id -u; sleep 600"]) for each in supervisors * 3]
    for call in calls:
        call.expect(b"\n")
        assert 70000 <= int(call.stdout) < 90000
    assert len({int(call.stdout) for call in calls}) == 6
    for call in calls:
        call.connection.close()


def test_new_files_belong_to_the_caller(supervisor, workspace, uid):
    script = 'mkdir d && touch d/f && ln -s f d/l && [ "$(stat -c %u . d/f | uniq)" = "$(id -u)" ]'
    output(supervisor.sh(script, workspace=workspace, uid=uid))
    assert {owner(path) for path in workspace.rglob("*")} == {(uid or 0, uid or 0)}


@pytest.mark.needs_root
def test_roots_files_belong_to_the_owner_of_each_grant(supervisor, scratch, workspace):
    other = scratch / "other"
    other.mkdir()
    give(workspace, USER, GROUP), give(other, OTHER_USER)
    output(supervisor.run(["touch", "f", other / "f"], workspace=workspace, write=[other]))
    assert (owner(workspace / "f"), owner(other / "f")) == ((USER, GROUP), (OTHER_USER, OTHER_USER))


@pytest.mark.needs_root
def test_root_gets_only_the_access_of_the_folders_owner(attempt, attempt_bare, workspace):
    give(workspace, USER)
    (workspace / "roots").touch(0o660)
    assert attempt("read", "roots", workspace=workspace) == "EACCES"
    assert attempt_bare("read", workspace / "roots") == "ok"


@pytest.mark.needs_root
def test_other_owners_keep_their_ids(supervisor, workspace, uid):
    (workspace / "theirs").touch()
    give(workspace / "theirs", OTHER_USER, GROUP)
    receipt = supervisor.run(["stat", "-c", "%u %g", "theirs"], workspace=workspace, uid=uid)
    assert output(receipt) == f"{OTHER_USER} {GROUP}\n"


@pytest.mark.parametrize("ids, result", [({"groups": [GROUP]}, "ok"), ({"gid": GROUP}, "ok"),
                                         ({"groups": range(GROUP - 200, GROUP + 1)}, "ok"),
                                         ({}, "EACCES")])
@pytest.mark.needs_root
def test_callers_groups_count(supervisor, attempt, workspace, ids, result):
    give(workspace, OTHER_USER, GROUP).chmod(0o775)
    with supervisor.connect(USER, **ids) as caller:
        assert attempt("write", "f", via=caller, workspace=workspace) == result


@pytest.mark.needs_root
def test_group_that_is_shut_out_stays_shut_out(supervisor, attempt, workspace):
    (workspace / "f").touch()
    give(workspace / "f", OTHER_USER, GROUP).chmod(0o604)
    for ids in [{"groups": [GROUP]}, {"gid": GROUP}]:
        with supervisor.connect(USER, **ids) as caller:
            assert attempt("read", "f", via=caller, workspace=workspace) == "EACCES"
    assert attempt("read", "f", workspace=workspace, uid=USER) == "ok"


@pytest.mark.parametrize("action", ["chmod", "fchmod", "open", "mknod"])
@pytest.mark.parametrize("bit", [stat.S_ISUID, stat.S_ISGID], ids=["setuid", "setgid"])
def test_set_id_bits_that_would_give_away_privilege_are_refused(attempt, attempt_bare, workspace,
                                                                uid, action, bit):
    path = workspace / "f"
    if "chmod" in action:
        path.touch()
        give(path, uid or 0)
    mode = [os.O_CREAT | os.O_WRONLY] * (action == "open") + [stat.S_IFREG | bit | 0o755]
    if uid and bit == stat.S_ISGID:
        assert attempt(action, path, *mode, workspace=workspace, uid=uid) == "ok"
    else:
        assert attempt(action, path, *mode, workspace=workspace, uid=uid) == "EPERM"
        assert not (path.exists() and path.stat().st_mode & bit)
        assert attempt_bare(action, path, *mode, uid=uid) == "ok"
    assert path.stat().st_mode & bit


@pytest.mark.needs_root
def test_setgid_is_refused_if_any_write_grant_lands_files_as_group_0(attempt, scratch, workspace):
    (scratch / "roots").mkdir()
    (scratch / "roots/f").touch()
    assert attempt("chmod", scratch / "roots/f", 0o2755, workspace=give(workspace, USER),
                   write=[scratch / "roots"]) == "EPERM"


def test_setuid_program_gives_nothing(supervisor, workspace):
    shutil.copy("/usr/bin/id", workspace)
    give(workspace / "id", OTHER_USER).chmod(0o4755)
    mine, programs = output(supervisor.sh("id -u; ./id -u", workspace=workspace)).split()
    assert mine == programs != str(OTHER_USER)


@pytest.mark.parametrize("caller, folder", [(USER, USER), (0, USER), (0, 0)])
@pytest.mark.needs_root
def test_without_id_mapping_the_call_runs_as_the_caller(supervisor, workspace, caller, folder):
    with supervisor.connect(caller, mounts=unmappable(workspace, folder)) as connection:
        receipt = connection.run(["sh", "-c", "whoami >f && cat /proc/self/status"],
                                 workspace=workspace)
        assert owner(seen_by(connection, workspace / "f")) == (folder, folder)
    facts = dict(line.split(":\t", 1) for line in output(receipt).splitlines())
    assert receipt["enforced"]["identity"] == "caller"
    assert facts["Uid"].split() == [str(folder)] * 4
    assert_unprivileged(facts)


@pytest.mark.needs_root
def test_workspace_on_overlayfs_works_whether_or_not_it_can_be_id_mapped(supervisor, scratch,
                                                                         workspace, uid):
    for name in ["lower", "upper", "work"]:
        (scratch / name).mkdir()
    (scratch / "lower/old").write_text("old ")
    give(scratch, uid or 0)
    layers = f"lowerdir={scratch}/lower,upperdir={scratch}/upper,workdir={scratch}/work"
    with supervisor.connect(uid, mounts=f"mount -t overlay -o {layers} x {workspace}") as caller:
        receipt = caller.run(["sh", "-c", "echo more >>old && cp old new && cat new && id -u"],
                             workspace=workspace)
    *text, tool = output(receipt).split()
    assert text == ["old", "more"]
    assert receipt["enforced"]["identity"] == ("caller" if int(tool) == (uid or 0) else "ephemeral")
    assert owner(scratch / "upper/old") == owner(scratch / "upper/new") == (uid or 0, uid or 0)


@pytest.mark.guest
@pytest.mark.needs_root
def test_one_grant_that_cannot_be_id_mapped_decides_for_the_whole_call(supervisor, scratch,
                                                                       workspace):
    other = scratch / "other"
    other.mkdir()
    with supervisor.connect(USER, mounts=unmappable(other, USER)) as connection:
        receipt = connection.run(["touch", "f", other / "f", "/jail/home/f"],
                                 workspace=give(workspace, USER), write=[other])
        assert (output(receipt), receipt["enforced"]["identity"]) == ("", "caller")
        assert owner(workspace / "f") == owner(seen_by(connection, other / "f")) == (USER, USER)


@pytest.mark.parametrize("path", ["/proc/sys/kernel/hostname", "/proc/sys/vm/swappiness",
                                  "/sys/fs/cgroup/cgroup.procs", "/etc/passwd", "/proc/1/mem"])
@pytest.mark.needs_root
def test_uid_0_without_id_mapping_owns_nothing_that_matters(supervisor, attempt, workspace, path):
    with supervisor.connect(mounts=unmappable(workspace, 0)) as caller:
        opened = attempt("open", path, os.O_WRONLY, 0, via=caller, workspace=workspace)
        assert opened in ("EROFS", "EACCES")
        assert attempt("write", "f", via=caller, workspace=workspace) == "ok"


@pytest.mark.needs_root
def test_uid_0_without_id_mapping_cannot_change_the_hosts_device_nodes(supervisor, attempt,
                                                                       workspace):
    same_mode = os.stat("/dev/null").st_mode & 0o777
    with supervisor.connect(mounts=unmappable(workspace, 0)) as caller:
        assert attempt("chmod", "/dev/null", same_mode, via=caller, workspace=workspace) != "ok"


@pytest.mark.parametrize("folder", [0, USER])
@pytest.mark.needs_root
def test_protection_and_hiding_hold_without_id_mapping(supervisor, workspace, folder):
    with supervisor.connect(folder, mounts=unmappable(workspace, folder)) as connection:
        inside = seen_by(connection, workspace)
        for name in [".mcp.json", ".netrc", "plain"]:
            (inside / name).write_text(name)
            give(inside / name, folder)
        script = "chmod 777 .netrc; cat .netrc plain; rm -f .mcp.json .netrc plain"
        receipt = connection.run(["sh", "-c", script], workspace=workspace)
        assert sorted(os.listdir(inside)) == [".mcp.json", ".netrc"]
    assert receipt["stdout"]["text"] == "plain"


@pytest.mark.parametrize("fields", [
    {"limits": {"memoryBytes": 1 << 46}}, {"allowHosts": ["example.invalid"]},
    {"policyFiles": [{"name": "own", "text": '{"allowHosts": ["example.invalid"]}'}]},
    {"policyFiles": [{"name": "own", "text": '{"limits": {"memory": "65536G"}}'}]},
], ids=["limit", "host", "policy-host", "policy-limit"])
@pytest.mark.needs_root
def test_request_above_the_ceiling_is_refused_not_clamped(supervisor, workspace, fields):
    with pytest.raises(Refused, match="NotPermitted"):
        supervisor.run(["touch", "ran"], workspace=give(workspace, USER), uid=USER, **fields)
    assert not (workspace / "ran").exists()

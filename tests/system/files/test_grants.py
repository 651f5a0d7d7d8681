"""A call sees only what it was granted, and can do nothing to a file that its caller could not."""

import os
import subprocess

import pytest

from harness import OTHER_USER, USER, Refused, give, output, with_mounts

CHANGES = [("write",), ("truncate",), ("open", os.O_RDONLY | os.O_TRUNC, 0),
           ("open", os.O_ACCMODE | os.O_TRUNC, 0), ("chmod", 0o600), ("touch",), ("remove",)]
CHANGE_IDS = ["write", "truncate", "read-trunc", "ioctl-trunc", "chmod", "touch", "remove"]


@pytest.fixture
def key(scratch):
    """A file outside the workspace that permissions alone would let anyone read and change."""
    folder = scratch / "outside"
    folder.mkdir()
    folder.chmod(0o777)
    (folder / "key").write_text("secret")
    (folder / "key").chmod(0o666)
    return folder / "key"


def state(path):
    facts = path.stat()
    return path.read_text(), facts.st_mode, facts.st_uid, facts.st_mtime_ns


@pytest.mark.guest
def test_file_is_seen_only_when_granted(attempt, workspace, key):
    assert attempt("read", key, workspace=workspace) == "ENOENT"
    assert attempt("read", key, workspace=workspace, read=[key]) == "ok"


@pytest.mark.parametrize("grant", ["none", "read"])
@pytest.mark.parametrize("change", [
    pytest.param(change, id=name, marks=[pytest.mark.guest] * ("trunc" in name))
    for change, name in zip(CHANGES, CHANGE_IDS)])
def test_file_changes_only_under_a_write_grant(attempt, key, grant, change):
    action, before = [change[0], key, *change[1:]], state(key)
    assert attempt(*action, read=[key.parent] * (grant == "read")) != "ok"
    assert state(key) == before
    assert attempt(*action, write=[key.parent]) == "ok"
    assert not key.exists() or state(key) != before


@pytest.mark.parametrize("policy", ["readonly", "strict"])
def test_read_only_policies_keep_the_workspace_unchanged(attempt, workspace, uid, policy):
    assert attempt("write", "new", workspace=workspace, uid=uid, policy=policy) == "EROFS"
    assert attempt("write", "/tmp/new", workspace=workspace, uid=uid, policy=policy) == "ok"
    assert attempt("write", "new", workspace=workspace, uid=uid) == "ok"


def test_policy_that_says_nothing_grants_no_writing(attempt, workspace):
    empty = [{"name": "empty", "text": "{}"}]
    assert attempt("write", "new", workspace=workspace, policyFiles=empty) == "EROFS"


def test_parents_of_a_grant_show_nothing_else(supervisor, scratch, workspace, key):
    scratch.chmod(0o700)
    assert output(supervisor.run(["ls", "-A", ".."], workspace=workspace)) == "workspace\n"


@pytest.mark.parametrize("path", ["/run", "/home", "/root", "/boot", "/etc/shadow",
                                  "/etc/ssl/private", "/var/lib/dpkg", "/var/log",
                                  "/sys/firmware"])
def test_view_leaves_out_the_hosts_private_places(supervisor, path):
    assert supervisor.run(["test", "-e", path])["exitCode"] == 1


def test_of_the_hosts_ssh_folder_only_the_known_hosts_show(start_supervisor, scratch):
    for name in ["ssh_config", "ssh_host_ed25519_key", "ssh_known_hosts"]:
        (scratch / name).write_text(f"the host's {name}\n")
    jails = start_supervisor(wrapper=with_mounts(f"mount --bind {scratch} /etc/ssh"))
    assert output(jails.sh("grep -rh \"the host's\" /etc/ssh")) == "the host's ssh_known_hosts\n"


def test_only_the_jails_own_folders_are_mounted_writable(supervisor, workspace):
    lines = output(supervisor.run(["cat", "/proc/self/mountinfo"], workspace=workspace))
    mounts = {line.split()[4]: set(line.split()[5].split(",")) for line in lines.splitlines()}
    writable = {path for path, flags in mounts.items()
                if "rw" in flags and not path.startswith(("/dev/", "/proc"))}
    assert writable == {"/tmp", "/var/tmp", "/jail", str(workspace)}
    assert {"nosuid", "nodev"} <= mounts[str(workspace)] and "nosuid" in mounts["/usr"]


@pytest.mark.parametrize("folder", ["/", "/etc", "/usr", "/dev", "/jail"])
def test_rest_of_the_view_takes_no_new_file(attempt, folder):
    assert attempt("open", folder, os.O_TMPFILE | os.O_WRONLY, 0o600) in ("EROFS", "EACCES")
    assert attempt("open", "/jail/home", os.O_TMPFILE | os.O_WRONLY, 0o600) == "ok"


def test_dev_holds_only_harmless_devices(supervisor):
    found = output(supervisor.run(["find", "/dev", "-xtype", "b,c", "!", "-name", "std*"]))
    assert {os.path.basename(path) for path in found.split()} <= {
        "null", "zero", "full", "random", "urandom", "tty", "ptmx"}


def test_device_node_in_a_grant_is_dead(attempt, attempt_bare, workspace):
    os.mknod(workspace / "null", 0o20666, os.stat("/dev/null").st_rdev)
    assert attempt("read", "null", workspace=workspace) == "EACCES"
    assert attempt_bare("read", workspace / "null") == "ok"


def test_one_file_can_be_granted_without_its_folder(supervisor, key):
    (key.parent / "other").touch()
    receipt = supervisor.sh('echo new >"$1" && ls "${1%/*}"', key, write=[key])
    assert (output(receipt), key.read_text()) == ("key\n", "new\n")


@pytest.mark.parametrize("outer, inner", [("read", "write"), ("write", "read")])
def test_more_specific_grant_decides(attempt, key, outer, inner):
    deep = key.parent / "a/b"
    deep.mkdir(parents=True)
    grants = {outer: [key.parent], inner: [deep]}
    results = {outer: attempt("write", key, **grants),
               inner: attempt("write", deep / "f", **grants)}
    assert results == {"read": "EROFS", "write": "ok"}


def test_grants_may_be_relative_to_the_workspace(attempt, workspace, key):
    assert attempt("read", key, workspace=workspace, read=["../outside/./key"]) == "ok"


def test_cwd_grants_nothing(supervisor, workspace, key):
    for cwd in [key.parent, "../outside"]:
        with pytest.raises(Refused, match=f"InvalidRequest: cwd: cannot enter {cwd} in the jail"):
            supervisor.run(["cat", "key"], workspace=workspace, cwd=cwd)
        receipt = supervisor.run(["cat", "key"], workspace=workspace, cwd=cwd, read=[key.parent])
        assert output(receipt) == "secret"


def test_read_only_file_cannot_be_linked_into_the_workspace(attempt, attempt_bare, workspace, key):
    assert attempt("link", key, "alias", workspace=workspace, read=[key.parent]) == "EXDEV"
    assert attempt_bare("link", key, workspace / "alias") == "ok"


@pytest.mark.parametrize("field", ["workspace", "home", "read", "write"])
def test_missing_grant_is_refused_and_not_created(supervisor, scratch, field):
    path = scratch / "missing"
    with pytest.raises(Refused, match=str(path)):
        supervisor.run(["true"], **{field: path if field in ("workspace", "home") else [path]})
    assert not path.exists()


@pytest.mark.parametrize("path", ["/", "/run", "/proc", "/proc/self/root", "/sys", "/sys/fs",
                                  "/dev", "/usr/../dev", "//dev/", "link", "socket", "socket/.."])
def test_grant_over_kernel_files_or_the_socket_is_refused(supervisor, scratch, path):
    (scratch / "link").symlink_to("/proc")
    path = {"link": scratch / "link", "socket": supervisor.socket,
            "socket/..": supervisor.folder}.get(path, path)
    for fields in [{"read": [path]}, {"workspace": path, "policy": "readonly"}]:
        with pytest.raises(Refused, match="NotPermitted|InvalidRequest"):
            supervisor.run(["true"], **fields)


def test_link_loop_and_fifo_do_not_hang_the_launch(supervisor, scratch):
    (scratch / "loop").symlink_to("loop")
    os.mkfifo(scratch / "fifo")
    for name in ["loop", "fifo"]:
        with pytest.raises(Refused, match=name):
            supervisor.run(["true"], workspace=scratch / name)


def test_link_in_the_workspace_leads_nowhere_ungranted(attempt, attempt_bare, workspace, key):
    (workspace / "link").symlink_to(key)
    assert attempt("read", "link", workspace=workspace) == "ENOENT"
    assert attempt_bare("read", workspace / "link") == "ok"


@pytest.mark.parametrize("target", ["{}", "../outside"], ids=["absolute", "relative"])
@pytest.mark.parametrize("fields", [{"write": ["out"]}, {"read": ["out/key"]}, {"home": "out"}],
                         ids=["write", "read", "home"])
def test_grant_is_not_resolved_through_a_planted_link(supervisor, workspace, key, target, fields):
    if "home" in fields:
        fields = {"home": workspace / "out"}
    output(supervisor.run(["ln", "-s", target.format(key.parent), "out"], workspace=workspace))
    with pytest.raises(Refused, match="NotPermitted.*link"):
        supervisor.run(["true"], workspace=workspace, **fields)
    (workspace / "out").unlink()
    key.parent.rename(workspace / "out")
    output(supervisor.run(["true"], workspace=workspace, **fields))


def test_workspace_is_not_resolved_through_a_link_in_a_write_grant(supervisor, workspace, key):
    (workspace / "job").symlink_to(key.parent)
    with pytest.raises(Refused, match="NotPermitted.*link"):
        supervisor.run(["true"], workspace=workspace / "job", write=[workspace])


def test_link_that_stays_inside_its_grant_is_followed(attempt, workspace):
    (workspace / "real").mkdir()
    (workspace / "alias").symlink_to("real")
    assert attempt("write", "real/f", workspace=workspace, read=["alias"]) == "EROFS"


def test_workspace_reached_through_a_link_works_by_both_names(supervisor, scratch, workspace, uid):
    (scratch / "current").symlink_to("workspace")
    receipt = supervisor.sh('echo x >f; cat "$1/current/f" "$1/workspace/f"', scratch,
                            workspace=scratch / "current", uid=uid)
    assert output(receipt) == "x\nx\n"


def test_grant_swapped_with_a_link_never_lets_the_target_in(supervisor, workspace, key):
    (workspace / "out").mkdir()
    (workspace / "link").symlink_to(key.parent)
    swap = ("import ctypes; libc = ctypes.CDLL(None); print('ready', flush=True)\n"
            "while libc.renameat2(-100, b'out', -100, b'link', 2) == 0: pass")  # RENAME_EXCHANGE
    ran = 0
    with supervisor.start(["python3", "-c", swap], workspace=workspace) as swapper:
        swapper.expect(b"ready")
        for _ in range(100):
            try:
                receipt = supervisor.run(["cat", "out/key", "link/key", key],
                                         workspace=workspace, read=["out"])
            except Refused:
                continue
            ran += 1
            assert "secret" not in receipt["stdout"]["text"]
        supervisor.call("Cancel", id=swapper.id)
        assert swapper.finish()["outcome"] == "canceled"
    assert 0 < ran < 100


@pytest.mark.parametrize("owner", [0, OTHER_USER])
@pytest.mark.parametrize("mode", [0o600, 0o644, 0o666])
def test_caller_has_exactly_their_own_access(attempt, attempt_bare, workspace, owner, mode):
    give(workspace, USER)
    path = workspace / "theirs"
    path.touch()
    give(path, owner).chmod(mode)
    for action in [("read", path), ("write", path), ("chmod", path, 0o777), ("chown", path, 0)]:
        assert attempt(*action, workspace=workspace, uid=USER) == attempt_bare(*action, uid=USER)


@pytest.mark.guest
def test_grant_behind_a_folder_that_the_caller_cannot_enter_is_refused(attempt, key):
    assert attempt("read", key, read=[key], uid=USER) == "ok"
    key.parent.chmod(0o700)
    with pytest.raises(Refused, match="ermission"):
        attempt("read", key, read=[key], uid=USER)


def test_grants_are_found_in_the_callers_mount_namespace(supervisor, workspace, uid):
    (workspace / "host").touch()
    mounts = f"mount -t tmpfs -o uid={USER} none {workspace}; touch {workspace}/private"
    with supervisor.connect(uid, mounts=mounts) as connection:
        assert output(connection.run(["ls"], workspace=workspace)) == "private\n"
    assert output(supervisor.run(["ls"], workspace=workspace, uid=uid)) == "host\n"


def test_what_the_caller_has_mounted_over_stays_covered(supervisor, workspace, uid):
    (workspace / "sub").mkdir()
    (workspace / "sub/covered").touch()
    mounts = f"mount -t tmpfs none {workspace}/sub; touch {workspace}/sub/cover"
    with supervisor.connect(uid, mounts=mounts) as connection:
        assert output(connection.run(["ls", "sub"], workspace=workspace)) == "cover\n"


def test_mount_that_is_read_only_for_the_caller_stays_so(supervisor, attempt, workspace, uid):
    with supervisor.connect(uid, mounts=f"mount --bind -o ro {workspace} {workspace}") as caller:
        assert attempt("write", "f", via=caller, workspace=workspace) == "EROFS"
    assert attempt("write", "f", workspace=workspace, uid=uid) == "ok"


def test_read_grant_covers_the_mounts_below_it(supervisor, attempt, key):
    below = key.parent / "below"
    below.mkdir()
    with supervisor.connect(mounts=f"mount --bind {below} {below}") as caller:
        assert attempt("write", below / "f", via=caller, read=[key.parent]) == "EROFS"
        assert attempt("write", below / "f", via=caller, write=[key.parent]) == "ok"


def test_jails_mounts_do_not_propagate_back_to_the_caller(supervisor, workspace):
    (workspace / ".vscode").mkdir()
    mounts = f"mount --bind {workspace} {workspace}; mount --make-shared {workspace}"
    with supervisor.connect(mounts=mounts) as connection:
        table = ["cat", f"/proc/{connection.caller.pid}/mountinfo"]
        before = subprocess.check_output(table)
        connection.start(["sleep", "600"], workspace=workspace)
        assert subprocess.check_output(table).count(bytes(workspace)) == before.count(
            bytes(workspace))


def test_request_is_refused_once_the_process_that_connected_is_gone(supervisor, workspace):
    with supervisor.connect(USER) as connection:
        output(connection.run(["true"], workspace=workspace))
        connection.end_caller()
        with pytest.raises(Refused):
            connection.run(["true"], workspace=workspace)

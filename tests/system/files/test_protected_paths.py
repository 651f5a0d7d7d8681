"""Protected paths stay as they are inside a writable workspace; hidden ones cannot be read."""

import json
import shutil
import subprocess

import pytest

from harness import BUILD, Refused, give, output

PROTECTED = [".git/config", ".git/hooks/pre-commit", ".vscode/settings.json", ".mcp.json"]
UNPROTECTED = [{"name": "unprotected", "text": '{"workspace": "write"}'}]


def plant(workspace, *names, uid=None):
    for name in names:
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
        (workspace / name).write_text("original")
    give(workspace, uid or 0)


def holds(supervisor, workspace, script, name, **fields):
    """`script` does not change what the host finds at `name`; without protection it does."""
    supervisor.sh(script, workspace=workspace, **fields)
    assert (workspace / name).read_text() == "original"
    supervisor.sh(script, workspace=workspace, policyFiles=UNPROTECTED, **fields)
    assert (workspace / name).read_text() == "changed"


@pytest.mark.parametrize("name", PROTECTED)
def test_protected_file_can_be_read_but_not_written(supervisor, workspace, uid, name):
    plant(workspace, name, uid=uid)
    assert output(supervisor.run(["cat", name], workspace=workspace, uid=uid)) == "original"
    holds(supervisor, workspace, f"printf changed >{name}", name, uid=uid)


@pytest.mark.parametrize("script", [
    pytest.param("mv .git old && mkdir .git && printf changed >.git/config",
                 marks=pytest.mark.guest, id="rename-parent"),
    pytest.param("rm -rf .git; mkdir -p .git; printf changed >.git/config", id="remove"),
    pytest.param("printf changed >.git/new && mv -f .git/new .git/config", id="rename-over"),
    pytest.param("ln .git/config .git/alias && printf changed >.git/alias", id="hard-link"),
    pytest.param("ln -sf .git/config alias && printf changed >alias", id="symbolic-link"),
    pytest.param("exec 3<.git/config; printf changed >/proc/self/fd/3", id="reopen"),
])
def test_protected_file_cannot_be_replaced(supervisor, workspace, script):
    plant(workspace, ".git/config")
    holds(supervisor, workspace, script, ".git/config")


def test_nothing_can_be_added_to_a_protected_folder(attempt, workspace):
    plant(workspace, ".git/hooks/sample")
    assert attempt("write", ".git/hooks/pre-commit", workspace=workspace) == "EROFS"
    assert attempt("write", ".git/index", workspace=workspace) == "ok"


@pytest.mark.parametrize("script", [
    "printf changed >.mcp.json", "printf changed >shared/mcp.json",
    "mv shared old && mkdir shared && printf changed >shared/mcp.json",
    "rm .mcp.json && printf changed >.mcp.json",
], ids=["through-link", "target", "targets-parent", "link-itself"])
def test_protected_link_is_held_with_its_target(supervisor, workspace, script):
    plant(workspace, "shared/mcp.json")
    (workspace / ".mcp.json").symlink_to("shared/mcp.json")
    holds(supervisor, workspace, script, ".mcp.json")


@pytest.mark.parametrize("script", [
    "printf changed >store/config", "rm .git && mkdir .git && printf changed >.git/config",
], ids=["target", "link-itself"])
def test_protected_path_may_lead_through_a_link(supervisor, workspace, script):
    plant(workspace, "store/config")
    (workspace / ".git").symlink_to("store")
    holds(supervisor, workspace, script, ".git/config")


def test_protected_link_to_the_outside_grants_nothing(supervisor, scratch, workspace):
    plant(scratch, "outside/key")
    (workspace / ".vscode").symlink_to(scratch / "outside")
    receipt = supervisor.run(["cat", ".vscode/key", scratch / "outside/key"], workspace=workspace)
    assert (receipt["exitCode"], receipt["stdout"]["text"]) == (1, "")


@pytest.mark.parametrize("target", ["missing", ".vscode", "/", "."])
def test_odd_protected_link_does_not_stop_later_calls(supervisor, workspace, target):
    (workspace / ".vscode").symlink_to(target)
    assert output(supervisor.run(["echo", "ran"], workspace=workspace)) == "ran\n"


@pytest.mark.parametrize("script", ["printf changed >.git", "rm .git && printf changed >.git"])
def test_git_as_a_file_cannot_be_pointed_elsewhere(supervisor, workspace, script):
    plant(workspace, ".git")
    holds(supervisor, workspace, script, ".git")


@pytest.mark.parametrize("closed", [".git", "."])
def test_closing_a_parent_in_one_call_does_not_unprotect_the_next(supervisor, workspace, uid,
                                                                  closed):
    plant(workspace, ".git/config", ".cargo/credentials.toml", uid=uid)
    output(supervisor.run(["chmod", "000", ".cargo", closed], workspace=workspace, uid=uid))
    script = 'chmod 755 "$1" "$1/.git" "$1/.cargo"; cat "$1"/.cargo/*; echo x >"$1/.git/config"'
    try:
        receipt = supervisor.sh(script, workspace, write=[workspace], uid=uid)
        assert receipt["stdout"]["text"] == ""
    except Refused as refusal:
        assert str(workspace) in refusal.message
    assert (workspace / ".git/config").read_text() == "original"


def test_write_grant_lifts_the_protection_of_that_path_alone(attempt, workspace):
    plant(workspace, *PROTECTED, ".vscode/tasks.json")
    grants = {"workspace": workspace, "write": [".git/config", workspace / ".vscode/tasks.json"]}
    assert [attempt("write", name, **grants) for name in [*PROTECTED, ".vscode/tasks.json"]] == [
        "ok", "EROFS", "EROFS", "EROFS", "ok"]


def test_write_grant_on_a_parent_lifts_nothing(attempt, scratch, workspace):
    plant(workspace, ".git/config")
    for parent in [scratch, workspace, workspace / ".git"]:
        assert attempt("write", ".git/config", workspace=workspace, write=[parent]) == "EROFS"


def test_workspace_inside_a_write_grant_cannot_be_moved_aside(attempt, scratch):
    plant(scratch, "jobs/a/.git/config")
    grants = {"workspace": scratch / "jobs/a", "write": [scratch]}
    assert attempt("rename", scratch / "jobs", scratch / "old", **grants) == "EBUSY"
    assert attempt("rename", scratch / "jobs", scratch / "old", write=[scratch],
                   policy="agent") == "ok"


def test_protection_holds_in_other_write_grants(attempt, scratch, workspace):
    plant(scratch, "other/.git/config")
    other = scratch / "other"
    assert attempt("write", other / ".git/config", workspace=workspace, write=[other]) == "EROFS"


@pytest.mark.parametrize("script, name", [
    ("echo {} >.mcp.json", ".mcp.json"), ("ln -s missing .envrc", ".envrc"),
    ("mkdir -p new/hooks && mv new .git", ".git/hooks"),
    ("mkdir -p new/hooks && ln -s new .git", ".git"),
    ("echo 'gitdir: elsewhere' >.git", ".git"),
    ("mkdir -p .git/hooks && chmod 000 .git", ".git"),
    ("touch .mcp.json && kill -KILL $$", ".mcp.json"),
])
def test_newly_made_protected_path_is_named_in_a_warning(supervisor, workspace, uid, script, name):
    warnings = supervisor.sh(script, workspace=workspace, uid=uid)["warnings"]
    assert any(name in warning for warning in warnings), warnings


def test_newly_made_protected_path_is_named_after_a_cancel(supervisor, workspace):
    script = "trap '' TERM; touch .mcp.json; echo ready; sleep 600"
    with supervisor.start(["sh", "-c", script], workspace=workspace,
                          limits={"graceUsec": 1000}) as call:
        call.expect(b"ready")
        supervisor.call("Cancel", id=call.id)
        assert ".mcp.json" in " ".join(call.finish()["warnings"])


def test_target_made_for_a_dangling_protected_link_is_named_once(supervisor, workspace):
    (workspace / ".mcp.json").symlink_to("missing")
    assert supervisor.run(["true"], workspace=workspace)["warnings"] == []
    warning, = supervisor.run(["touch", "missing"], workspace=workspace)["warnings"]
    assert f"{workspace}/missing " in warning


def test_nothing_is_created_or_warned_of_otherwise(supervisor, workspace):
    plant(workspace, ".git/config")
    with supervisor.start(["cat"], workspace=workspace, hide=["absent"],
                          stdin={"stream": True}) as call:
        assert subprocess.check_output(["find"], cwd=workspace).split() == [
            b".", b"./.git", b"./.git/config"]
        supervisor.call("Input", id=call.id, close=True)
        assert call.finish()["warnings"] == []


@pytest.mark.parametrize("hidden", ["deep/secrets/key", "deep/secrets", "alias"])
def test_hidden_path_cannot_be_read_changed_or_moved(supervisor, workspace, uid, hidden):
    plant(workspace, "deep/secrets/key", uid=uid)
    (workspace / "alias").symlink_to("deep/secrets")
    script = ("chmod -R u+rwx deep; cat deep/secrets/key alias/key; ln deep/secrets/key copy;"
              "cat copy; echo x >deep/secrets/key; mv deep/secrets moved; mv deep moved; grep -r .")
    receipt = supervisor.sh(script, workspace=workspace, uid=uid, hide=[hidden])
    assert "original" not in receipt["stdout"]["text"]
    assert (workspace / "deep/secrets/key").read_text() == "original"
    assert "original" in supervisor.sh(script, workspace=workspace, uid=uid)["stdout"]["text"]


@pytest.mark.guest
def test_reading_a_hidden_file_is_an_error_not_an_empty_file(attempt, workspace):
    plant(workspace, ".env", ".ssh/id")
    assert attempt("read", ".env", workspace=workspace, hide=[".env"]) == "EACCES"
    assert attempt("read", ".ssh/id", workspace=workspace) == "EACCES"
    assert attempt("read", ".env", workspace=workspace) == "ok"


@pytest.mark.parametrize("target", ["/dev/null", "/usr", "/tmp"])
def test_hidden_link_does_not_hide_the_base_view(supervisor, workspace, target):
    output(supervisor.run(["ln", "-s", target, ".netrc"], workspace=workspace))
    assert output(supervisor.sh("echo ran >/tmp/f && cat /tmp/f", workspace=workspace)) == "ran\n"


def test_hide_beats_every_grant(supervisor, workspace):
    plant(workspace, "secrets/key")
    for grant in ["secrets", "secrets/key"]:
        receipt = supervisor.run(["cat", "secrets/key"], workspace=workspace, hide=["secrets"],
                                 write=[grant])
        assert (receipt["exitCode"], receipt["stdout"]["text"]) == (1, "")


def test_hide_works_in_read_grants_and_in_the_base_view(attempt, scratch):
    plant(scratch, "data/key")
    for path in [scratch / "data/key", "/usr/bin/env"]:
        assert attempt("read", path, read=[scratch / "data"], hide=[path]) == "EACCES"
        assert attempt("read", path, read=[scratch / "data"]) == "ok"


@pytest.mark.parametrize("hide", [[".git"], ["s/key", "s"], ["s", "s/key"]], ids=" ".join)
def test_guarded_paths_in_a_hidden_folder_raise_no_warning(supervisor, workspace, hide):
    for folder in (".git/hooks", "s/key"):
        (workspace / folder).mkdir(parents=True, exist_ok=True)
    assert supervisor.run(["true"], workspace=workspace, hide=hide)["warnings"] == []


def test_the_services_receipt_log_is_hidden_by_every_supervisor(supervisor):
    mounts = ("mount -t tmpfs none /var/lib; cd /var/lib; mkdir tooljail other; "
              "echo log | tee tooljail/f other/f >/dev/null")
    with supervisor.connect(mounts=mounts) as caller:
        assert output(caller.run(["cat", "/var/lib/other/f"], read=["/var/lib"])) == "log\n"
        assert caller.run(["cat", "/var/lib/tooljail/f"], read=["/var/lib"])["exitCode"] == 1


@pytest.fixture
def linked_log(start_supervisor, workspace, uid):
    """A caller of a supervisor whose state folder is a link to `log` in the workspace."""
    plant(workspace, "log/f", "other/receipts/f", uid=uid)
    mounts = ("mount -t tmpfs none /var/lib; mkdir -m 700 /var/lib/tooljail; "
              f"ln -s {workspace}/log /var/lib/tooljail/big")
    wrapper = ["unshare", "-m", "sh", "-ec", mounts + '; exec "$@"', "-"]
    supervisor = start_supervisor(state_dir="/var/lib/tooljail/big", wrapper=wrapper)
    assert (workspace / "log/receipts").is_dir()
    with supervisor.connect(mounts=mounts, uid=uid) as caller:
        yield caller


def test_receipt_log_behind_a_link_is_hidden_and_stays_put(linked_log, workspace):
    assert output(linked_log.run(["ls"], workspace=workspace)) == "log\nother\n"
    for folder, statuses in [("other", [0, 0]), ("log", [2, 1])]:
        commands = [["ls", folder], ["mv", folder, folder + "-moved"]]
        assert [linked_log.run(c, workspace=workspace)["exitCode"] for c in commands] == statuses


@pytest.mark.parametrize("uid", [0])
def test_receipt_log_behind_a_link_cannot_be_granted(linked_log, workspace):
    for folder, works in [("other", True), ("log", False)]:
        receipts = workspace / folder / "receipts"
        linked_log.run(["touch", receipts / "new"], write=[receipts])
        assert (receipts / "new").exists() == works
    with pytest.raises(Refused, match="would hide the workspace"):
        linked_log.run(["true"], workspace=workspace / "log")


def test_configuration_behind_a_private_link_stays_put(start_supervisor, scratch, workspace, uid):
    plant(workspace, "etc/f", "other/config.json", "other/policies/f", uid=uid)
    (workspace / "etc/policies").mkdir()
    (workspace / "etc/config.json").write_text("{}")
    (scratch / "private").mkdir(mode=0o700)
    (scratch / "private/link").symlink_to(workspace / "etc")
    supervisor = start_supervisor(config=scratch / "private/link/config.json")
    for name in ["config.json", "policies"]:
        for folder, works in [("other", True), ("etc", False)]:
            argv = ["mv", f"{folder}/{name}", f"{folder}/{name}-moved"]
            assert (supervisor.run(argv, workspace=workspace, uid=uid)["exitCode"] == 0) == works


@pytest.mark.parametrize("relative", [False, True])
def test_links_on_the_way_to_the_configuration_stay(start_supervisor, scratch, workspace, uid,
                                                    relative):
    plant(workspace, "etc/f", uid=uid)
    (workspace / "etc/config.json").write_text("{}")
    for name in ["current", "other"]:
        (workspace / name).symlink_to("etc")
    (scratch / "private").mkdir(mode=0o700)
    (scratch / "private/in").mkdir()
    (scratch / "private/in/link").symlink_to(
        "../../workspace/current" if relative else workspace / "current")
    supervisor = start_supervisor(config=scratch / "private/in/link/config.json")
    for name, works in [("other", True), ("current", False)]:
        receipt = supervisor.run(["rm", name], workspace=workspace, uid=uid)
        assert (receipt["exitCode"] == 0) == works
    for name, warnings in [("unrelated", 0), ("policies", 1)]:
        receipt = supervisor.run(["mkdir", "etc/" + name], workspace=workspace, uid=uid)
        assert str(receipt["warnings"]).count("etc/" + name) == warnings


@pytest.mark.parametrize("link, target, name, text", [
    ("team.json", "team.json", "team.json", "{}"),
    ("syscalls/team.list", "team.list", "team.list", "include default\n"),
    ("syscalls", "lists", "lists/team.list", "include default\n"),
])
def test_linked_policy_is_read_only_where_it_lies(start_supervisor, scratch, workspace, link,
                                                  target, name, text):
    plant(workspace, name, "other", "../etc/config.json")
    (workspace / name).write_text(text)
    (scratch / "etc/config.json").write_text("{}")
    (scratch / "etc/policies" / link).parent.mkdir(parents=True)
    (scratch / "etc/policies" / link).symlink_to(workspace / target)
    supervisor = start_supervisor(config=scratch / "etc/config.json")
    supervisor.sh('echo changed | tee other "$1"', name, workspace=workspace)
    assert (workspace / "other").read_text() == "changed\n"
    assert (workspace / name).read_text() == text


def test_too_many_linked_policies_are_refused(start_supervisor, scratch):
    plant(scratch, "etc/config.json", "etc/policies/README")
    (scratch / "etc/config.json").write_text("{}")
    for i in range(127):  # with the configuration and the two policy folders, 257 paths
        (scratch / f"p{i}").write_text("{}")
        (scratch / f"etc/policies/p{i}.json").symlink_to(f"../../p{i}")
    with pytest.raises(AssertionError, match="more than 256 paths"):
        start_supervisor(config=scratch / "etc/config.json")
    (scratch / "etc/policies/p0.json").unlink()
    supervisor = start_supervisor(config=scratch / "etc/config.json")
    assert output(supervisor.run(["echo", "ran"])) == "ran\n"


@pytest.fixture
def prefix(scratch):
    """A copy of the installation, in a folder that only root can enter."""
    folder = scratch / "prefix"
    folder.mkdir(mode=0o700)
    for part in ["bin", "sbin", "libexec", "share/tooljail/policies"]:
        shutil.copytree(BUILD / part, folder / part)
    return folder


def test_linked_shipped_file_is_read_only_where_it_lies(prefix, workspace):
    view = prefix / "share/tooljail/policies/view.list"
    original = view.read_text()
    view.rename(workspace / "view.list").chmod(0o644)
    view.symlink_to(workspace / "view.list")
    subprocess.run([prefix / "bin/tooljail", "run", "--", "tee", "other", "view.list"],
                   cwd=workspace, input=b"changed", capture_output=True)
    assert (workspace / "other").read_text() == "changed"
    assert (workspace / "view.list").read_text() == original


def test_linked_program_stays_put(start_supervisor, prefix, workspace, uid):
    plant(workspace, "other", "tooljail", uid=uid)
    (prefix / "bin/tooljail").unlink()
    (prefix / "bin/tooljail").symlink_to(workspace / "tooljail")
    supervisor = start_supervisor(
        wrapper=["sh", "-c", 'shift; exec "$0" "$@"', prefix / "sbin/tooljaild"])
    for name, status in [("other", 0), ("tooljail", 1)]:
        assert supervisor.run(["rm", name], workspace=workspace, uid=uid)["exitCode"] == status


@pytest.mark.parametrize("target, status", [("{workspace}/log", 2), ("tooljail/loop", 0)])
def test_the_services_folder_may_be_a_link(start_supervisor, workspace, target, status):
    """Followed on the host, though the caller has no such link. A loop leads nowhere."""
    plant(workspace, "log/f", "other/f")
    link = target.format(workspace=workspace)
    mounts = f'mount -t tmpfs none /var/lib; ln -s {link} /var/lib/tooljail; exec "$@"'
    supervisor = start_supervisor(wrapper=["unshare", "-m", "sh", "-ec", mounts, "-"])
    assert output(supervisor.run(["ls", "other"], workspace=workspace)) == "f\n"
    assert supervisor.run(["ls", "log"], workspace=workspace)["exitCode"] == status


def test_call_with_every_list_full_fits_its_plan(start_supervisor, scratch, workspace):
    plant(scratch, "etc/config.json", "etc/policies/README")
    (scratch / "etc/config.json").write_text("{}")
    for i in range(126):
        (scratch / f"p{i}").write_text("{}")
        (scratch / f"etc/policies/p{i}.json").symlink_to(scratch / f"p{i}")
    absent = [f"/absent/{i}" for i in range(256)]
    policy = dict.fromkeys(["read", "write", "protect", "hide"], absent)
    supervisor = start_supervisor(config=scratch / "etc/config.json")
    files = [{"name": "full", "text": json.dumps(policy)}]
    receipt = supervisor.run(["echo", "ran"], workspace=workspace, hide=absent, policyFiles=files)
    assert output(receipt) == "ran\n"

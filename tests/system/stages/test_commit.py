"""What a diff lists, and what a commit lands, holds back and refuses."""

import os
import subprocess

import pytest

import harness
import stages_support
from harness import GIB, MIB, USER
from stages_support import CLEAN, Stage, tree
from tenants_support import refused

stage, users_stage = stages_support.stage, stages_support.users_stage


@pytest.mark.guest
def test_a_diff_lists_files_and_only_the_folders_that_matter(stage):
    stage.on_host("mkdir old mode empty; echo a | tee same edit gone old/a run >kind")
    stage.out(r"""touch same; echo b >edit; rm -r gone old empty; chmod +x run; chmod 700 mode
        rm kind; mkdir kind new new/none; echo >kind/in; ln -s edit link; mkfifo pipe
        echo >"$(printf 'new/\377\033')" """)
    assert stage.diff() == {
        "edit": "modified", "empty": "deleted", "gone": "deleted", "kind": "modified",
        "kind/in": "added", "link": "added", "mode": "modified", "new/none": "added",
        "new/\udcff\x1b": "added", "old/a": "deleted", "pipe": "added", "run": "modified"}
    assert stage.call("DiffStage")["changes"] == stage.changes()
    assert stage.changes()[0] == {"path": "edit", "change": "modified", "protected": False,
                                  "kind": "file", "bytes": 2, "mode": 0o644, "conflict": False}
    assert stage.call("CommitStage")["applied"] == 12
    assert stage.diff() == {} and stage.commit() == CLEAN
    assert {path.lstat().st_uid for path in stage.workspace.rglob("*")} == {stage.uid or 0}


def test_a_long_diff_is_streamed(users_stage):
    users_stage.out("seq 2000 | xargs touch")
    assert len(users_stage.replies("DiffStage")) > 3
    assert set(users_stage.diff()) == {str(number) for number in range(1, 2001)}


PROTECTED = [".vscode/settings.json", "a/b/.vscode/tasks.json", "a/.git/hooks/pre-commit",
             ".git/config", "a/.envrc", "bare/HEAD", ".git/modules/m/n/hooks/post-checkout",
             ".git/modules/m/config", ".git/worktrees/w/commondir", "a/.ssh/config",
             ".git/x/.envrc", ".git/x/.git/config", ".git/logs/config", ".git/refs/heads/x/HEAD"]
PLAIN = [".git/HEAD", ".git/logs/HEAD", ".git/refs/heads/config", ".git/modules/m/HEAD",
         "a/config", "a/hooks/x", ".vscodes/x", "a/x.envrc"]


@pytest.mark.guest
def test_protected_paths_are_held_back_at_any_depth(stage):
    stage.out('for path; do mkdir -p "$(dirname "$path")"; echo x >"$path"; done',
              *PROTECTED, *PLAIN)
    assert stage.protected() == set(PROTECTED)
    assert stage.commit() == (sorted(PROTECTED), [])
    assert {path for path, (_, content) in tree(stage.workspace).items() if content} == set(PLAIN)
    assert not (stage.workspace / ".vscode").exists()
    assert stage.out("cat a/.envrc .git/HEAD") == "x\nx"

    assert stage.commit(allow=[".vscode/settings.json", "./a/"]) == (
        sorted(path for path in PROTECTED if path.startswith((".git", "bare"))), [])
    assert (stage.workspace / ".vscode/settings.json").read_text() == "x\n"
    assert stage.commit(allow=["."]) == CLEAN


@pytest.mark.parametrize("script, held", [
    ("mkdir -p evil/hooks; echo x >evil/hooks/run; ln -s evil sub/.git", ["sub/.git"]),
    ("echo 'gitdir: ../evil' >sub/.git", ["sub/.git"]),
    ("mkdir ready; echo x >ready/tasks.json; mv ready sub/.vscode", ["sub/.vscode/tasks.json"]),
    ("rm -r .git; ln -s sub .git", [".git", ".git/config", ".git/hooks/run"]),
    ("mv .git moved", [".git/config", ".git/hooks/run"]),
    ("rm -r .git/hooks", [".git/hooks/run"]),
    ("chmod 777 .git/hooks .git/config", [".git/config", ".git/hooks"]),
    ("echo evil >tools/run", ["tools/run"]),  # where the host's .claude leads
    ("rm .claude; mkdir .claude; echo x >.claude/settings.json",
     [".claude", ".claude/settings.json"]),
])
def test_no_detour_changes_a_protected_path(users_stage, script, held):
    def guarded():
        return {path: content for path, content in tree(users_stage.workspace).items()
                if path.startswith((".git/hooks", ".git/config", "sub/", "tools", ".claude"))}

    users_stage.on_host("""mkdir -p .git/hooks sub tools; ln -s tools .claude
        echo own | tee .git/config .git/hooks/run tools/run >.git/index""")
    before = guarded()
    users_stage.out(script)
    view = users_stage.out("find . -printf '%p %y %m %l\n' | sort")
    assert users_stage.commit() == (held, [])
    assert guarded() == before
    assert users_stage.out("find . -printf '%p %y %m %l\n' | sort") == view
    assert users_stage.commit(allow=["."]) == CLEAN
    assert guarded() != before


def test_a_hard_link_to_a_protected_file_lands_as_a_copy(users_stage):
    users_stage.on_host("mkdir .git; echo own >.git/config")
    users_stage.out("ln .git/config alias; echo x >.envrc; ln .envrc other")
    assert users_stage.commit(allow=[".envrc"]) == CLEAN
    assert users_stage.on_host("stat -c %h alias other").split() == ["1", "1"]


def test_a_hidden_file_is_neither_removed_nor_shown(users_stage):
    users_stage.on_host("mkdir .cargo .ssh; echo SECRET | tee .cargo/credentials.toml .ssh/key "
                        ".netrc; echo plain >.cargo/config")
    users_stage.out("rm -r .cargo; echo SECRET >.netrc; mkdir .ssh; echo mine >.ssh/other")
    assert users_stage.diff() == {".cargo/config": "deleted", ".netrc": "modified",
                                  ".ssh/other": "added"}
    assert b"SECRET" not in users_stage.patch()
    assert users_stage.commit() == ([".netrc", ".ssh/other"], [])
    assert users_stage.commit(allow=["."]) == CLEAN
    assert users_stage.on_host("cat .cargo/* .ssh/*").split() == ["SECRET", "SECRET", "mine"]


@pytest.mark.parametrize("fields", [{}, {"read": ["etc"]}])
def test_the_supervisors_own_files_cannot_be_allowed(start_supervisor, workspace, fields):
    config = workspace / "etc/config.json"
    config.parent.mkdir()
    config.write_text("{}")
    stage = Stage(start_supervisor(config), workspace)
    stage.out("echo '{ }' >etc/config.json; echo x >plain", **fields)
    assert stage.commit(allow=["etc/config.json"]) == (["etc/config.json"], [])
    assert config.read_text() == "{}" and (workspace / "plain").exists()


def test_no_setuid_bit_device_or_overlay_attribute_lands(users_stage):
    users_stage.out("echo x >file; echo y >program")
    layer = users_stage.folder / "data/0"  # a tool's filter would not let it make these
    (layer / "program").chmod(0o6755)
    os.mknod(layer / "device", 0o20666, os.makedev(1, 3))
    harness.give(layer / "device", USER)
    for name in "user.overlay.opaque", "user.note", "trusted.overlay.origin", "trusted.other":
        os.setxattr(layer / "file", name, b"y")
    assert users_stage.commit() == CLEAN
    assert tree(users_stage.workspace) == {"file": ("-rw-r--r--", b"x\n"),
                                           "program": ("-rwxr-xr-x", b"y\n")}
    assert os.listxattr(users_stage.workspace / "file") == ["user.note"]


def test_a_commit_has_only_the_callers_rights(users_stage):
    users_stage.on_host("mkdir sub")
    users_stage.out("echo x >sub/file; echo y >plain")
    os.chown(users_stage.workspace / "sub", 0, 0)
    with refused("FileDenied", "nothing was committed: write sub/file"):
        users_stage.commit()
    assert set(tree(users_stage.workspace)) == {"sub"}
    os.chown(users_stage.workspace / "sub", USER, USER)
    assert users_stage.commit() == CLEAN


@pytest.mark.guest
def test_files_that_their_owner_has_closed_land(stage):
    stage.on_host("mkdir fixed; echo old >fixed/file; chmod 555 fixed")
    stage.out("chmod u+w fixed; echo new >fixed/new; chmod u-w fixed;"
              "mkdir closed; echo x >closed/file; chmod 0 closed/file closed")
    assert stage.commit() == CLEAN
    assert tree(stage.workspace) == {
        "fixed": ("dr-xr-xr-x", None), "fixed/file": ("-rw-r--r--", b"old\n"),
        "fixed/new": ("-rw-r--r--", b"new\n"), "closed": ("d---------", None),
        "closed/file": ("----------", b"x\n")}


def test_a_file_keeps_its_holes_and_its_time(users_stage):
    users_stage.out("truncate -s 50G sparse; echo end >>sparse; touch -d @1000000000 sparse")
    assert users_stage.commit() == CLEAN
    landed = (users_stage.workspace / "sparse").stat()
    assert (landed.st_size, landed.st_mtime) == (50 * GIB + 4, 1e9)
    assert landed.st_blocks * 512 < MIB


def test_a_commit_follows_no_link(users_stage, scratch):
    outside = scratch / "outside"
    outside.mkdir()
    harness.give(outside, USER)
    users_stage.on_host("mkdir sub; echo old | tee file ../outside/file")
    users_stage.out("echo new | tee file sub/file")
    users_stage.on_host("rm -r sub file; ln -s ../outside sub; ln -s ../outside/file file")
    assert users_stage.commit() == ([], ["file", "sub"])
    assert users_stage.commit(overwrite=["."]) == CLEAN
    assert tree(outside) == {"file": ("-rw-r--r--", b"old\n")}
    assert users_stage.on_host("cat file sub/file") == "new\nnew"

    users_stage.out("echo again >file")
    users_stage.workspace.rename(scratch / "moved")
    users_stage.workspace.symlink_to(outside)
    with refused("InvalidRequest", "belongs to the workspace"):
        users_stage.commit()


@pytest.mark.parametrize("staged, meanwhile, conflicts", [
    ("echo tool >file", "echo host >file", ["file"]),
    ("echo tool >file", "echo hos >new; touch -r file new; mv new file", ["file"]),
    ("echo tool >file", "rm file", ["file"]),
    ("echo tool >file", "chmod +x file", ["file"]),
    ("rm file", "echo host >>file", ["file"]),
    ("echo tool >new", "echo host >new", ["new"]),
    ("rm -r sub", "echo host >sub/new", ["sub/new"]),
    ("mkdir new; echo tool >new/a", "mkdir new; echo host >new/a", ["new/a"]),
    ("rm -r sub", "mv aged sub/notes", ["sub/notes/file"]),
    ("echo tool >sub/file", "mv sub gone; mv aged sub", ["sub/file"]),
    ("mv sub moved", "echo host >sub/file", ["sub/file"]),
    ("chmod 700 sub", "chmod 711 sub", ["sub"]),
])
@pytest.mark.parametrize("later", ["", "sed -i s/tool/later/ file; true"])
def test_nothing_is_applied_if_the_host_has_changed_a_target(users_stage, staged, meanwhile,
                                                             conflicts, later):
    users_stage.on_host("mkdir sub aged; echo old | tee file sub/file aged/file")
    users_stage.out(f"{staged}; echo x >other")
    users_stage.on_host(meanwhile)
    if later:
        users_stage.out(later)
    before = tree(users_stage.workspace)
    assert users_stage.commit() == ([], conflicts)
    assert tree(users_stage.workspace) == before
    assert any(change["conflict"] for change in users_stage.changes())
    assert users_stage.commit(overwrite=conflicts) == CLEAN
    assert (users_stage.workspace / "other").exists()


def test_the_hosts_other_work_is_no_conflict_and_stays(users_stage):
    users_stage.on_host("mkdir sub; echo old | tee early beside sub/file same")
    users_stage.out("echo tool | tee sub/file same")
    users_stage.on_host("echo host | tee early beside sub/new; echo tool >same; chmod 750 sub")
    users_stage.out("echo tool >>early")
    assert users_stage.commit() == CLEAN
    assert users_stage.on_host("cat early beside sub/*; stat -c %a sub").split() == [
        "host", "tool", "host", "tool", "host", "750"]
    users_stage.out("echo again >sub/file")
    assert users_stage.commit() == CLEAN


def test_what_a_tool_has_only_touched_or_made_beside_is_no_conflict(users_stage):
    users_stage.on_host("mkdir emptied removed; echo old | tee touched lost emptied/a")
    users_stage.out("touch touched lost emptied; echo tool >removed/new; mkdir -p both/in;"
                    "echo tool >both/in/a")
    users_stage.on_host("echo host >touched; rm -r lost emptied removed;"
                        "mkdir -p both/in both/more;"
                        "echo host | tee both/in/b both/more/c")
    assert users_stage.sh("true")["stage"] == {
        "name": users_stage.name, "added": 0, "modified": 0, "deleted": 0, "protected": 0,
        "pending": 2}
    assert users_stage.commit() == CLEAN
    assert users_stage.on_host("grep -r . | sort; ls").split() == """both/in/a:tool both/in/b:host
        both/more/c:host removed/new:tool touched:host both removed touched""".split()


def test_an_edit_of_a_copy_that_the_host_has_overtaken_is_a_conflict(users_stage):
    users_stage.on_host("echo old >file")
    users_stage.out("touch file")
    users_stage.on_host("echo host >file")
    users_stage.out("true")
    users_stage.out("echo tool >>file")
    assert users_stage.commit() == ([], ["file"])


def test_an_old_deletion_does_not_remove_the_hosts_new_file(users_stage):
    users_stage.on_host("echo old >file")
    users_stage.out("rm file")
    for meanwhile in "rm file", "echo host >file":
        users_stage.on_host(meanwhile)
        assert users_stage.sh("true")["stage"]["added"] == 0
    assert users_stage.commit() == ([], ["file"])


def test_conflicts_are_found_without_the_stages_notes(users_stage):
    users_stage.on_host("echo old | tee edited deleted")
    users_stage.out("echo tool >edited; rm deleted; sleep 0.02")
    (users_stage.folder / "data/seen").unlink()
    users_stage.on_host("echo host | tee edited deleted")
    users_stage.out("true")
    assert users_stage.commit() == ([], ["deleted", "edited"])


def test_a_deletion_that_the_caller_may_not_make_stops_all(users_stage):
    users_stage.on_host("mkdir old; echo x >old/mine")
    (users_stage.workspace / "old/theirs").mkdir()
    (users_stage.workspace / "old/theirs/file").touch()
    before = tree(users_stage.workspace)
    users_stage.out("mv old new")
    with refused("FileDenied", "nothing was committed: change old/theirs/file"):
        users_stage.commit()
    assert tree(users_stage.workspace) == before


@pytest.mark.parametrize("paths", [["/etc"], ["a/../.."], [""], [1], ["a"] * 4097])
def test_bad_paths_are_refused(users_stage, paths):
    with refused("InvalidRequest", '"allow'):
        users_stage.commit(allow=paths)


@pytest.mark.guest
def test_git_applies_the_patch(users_stage, scratch):
    users_stage.on_host(r"""git init -q; mkdir old folder; seq 100 | tee long gone old/a folder/a
        printf 'a\0b' | tee binary lost; printf 'no end' >open; echo a | tee run kind 'two words'
        ln -s long link; : >empty; printf 'a\r\nb\r\n' >dos; printf '\344\n' >latin""")
    copy = scratch / "copy"
    subprocess.run(["cp", "-r", users_stage.workspace, copy], check=True)
    users_stage.out(r"""sed -i '5d; 90s/$/x/' long; rm gone lost empty; mv old new; chmod +x run
        head -c 100000 /dev/urandom >binary; echo >>open; ln -sf open link; : >none
        rm -r kind folder; ln -s run kind; echo file >folder; echo b >'two words'
        printf 'c\r\n' >>dos; printf '\366\n' >>latin; printf '\033[2J\n' >escape
        echo odd >"$(printf 'a\033"\n\377')"; echo x | tee .git/description .git/hooks/run""")
    users_stage.out("echo x | tee git~1 '.GIT .'; ln -s run .gitmodules")
    assert b"git~1" in users_stage.patch(raw=True)
    patch = users_stage.patch()
    users_stage.out("rm git~1 '.GIT .' .gitmodules")
    assert users_stage.patch() == patch
    assert b"\033" not in patch and b"\033[2J" in users_stage.patch(raw=True)
    assert b".git/" not in patch and b".git/hooks/run" in users_stage.patch(raw=True)
    assert b"-5\n" in patch and harness.decode(users_stage.call("GetStagePatch")) == patch
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=patch, cwd=copy, check=True)
    assert users_stage.commit() == ([".git/hooks/run"], [])
    for folder in copy, users_stage.workspace:
        subprocess.run(["rm", "-r", folder / ".git"], check=True)
    assert tree(copy) == tree(users_stage.workspace)


def test_a_path_that_is_too_long_is_named_and_can_be_removed(users_stage):
    receipt = users_stage.sh("for i in $(seq 21); do mkdir $1; cd -P $1; done", "x" * 200)
    assert receipt["stage"]["added"] is None
    with refused("InvalidRequest", "a path of more than 4000 bytes"):
        users_stage.commit()
    users_stage.rollback(0)
    assert users_stage.diff() == {}

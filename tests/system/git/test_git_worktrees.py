"""Workspaces whose repository lies elsewhere, and repositories with worktrees elsewhere."""

import pytest

import git_support
from git_support import warned
from harness import OTHER_USER, USER, give, output

place, anyone, either = git_support.place, git_support.anyone, git_support.either
COMMIT = "echo two >g && git add g && git commit -qm second && git gc -q && git remote add a ../a"
LAYOUTS = {
    "worktree": ("new main; git -C main worktree add -q ../side", "side", "main/.git"),
    "inner-worktree": ("new main; git -C main worktree add -q wt/side", "main/wt/side",
                       "main/.git"),
    "of-bare": ("new seed; git clone -q --bare seed all.git; git -C all.git worktree add -q side",
                "all.git/side", "all.git"),
    "submodule": ("new lib; new top; git -C top -c protocol.file.allow=always submodule add -q "
                  "../lib deps/lib", "top/deps/lib", "top/.git/modules/deps/lib"),
}


def lay_out(place, name):
    setup, workspace, git_folder = LAYOUTS[name]
    place.host(setup + " 2>/dev/null")
    return place.workspace / workspace, place.workspace / git_folder


@pytest.mark.parametrize("name", LAYOUTS)
def test_workspace_gets_its_git_folder_guarded_alike(either, name):
    workspace, git_folder = lay_out(either, name)
    either.out(COMMIT, workspace=workspace)
    assert either.host("git fsck >&2; git log -1 --format=%s; git remote | head -1",
                       workspace) == "second\na"
    for path in [git_folder / "hooks/post-commit", git_folder / "config", ".git"]:
        assert not either.can_write(path, workspace=workspace)
    for path in [git_folder / "hooks/post-commit", git_folder / "config", ".git"]:
        assert either.can_write(path, workspace=workspace, policy="agent")


def test_git_folder_is_all_that_it_gets(anyone):
    workspace, git_folder = lay_out(anyone, "worktree")
    anyone.host("touch main/notes")
    assert anyone.out(f"ls -A {git_folder.parent}", workspace=workspace) == ".git"


def test_worktrees_inside_a_bare_repository_do_not_see_each_other(place):
    workspace, git_folder = lay_out(place, "of-bare")
    place.host("git worktree add -q other; echo secret >other/notes", git_folder)
    script = "cat ../other/notes; git worktree prune; git worktree list | wc -l"
    assert output(place.sh(script, workspace=workspace)) == "3\n"
    assert "secret" in output(place.sh(script, workspace=workspace, read=[git_folder]))


@pytest.mark.parametrize("fields", [{"policy": "readonly"}, {"discard": True}])
def test_git_folder_is_not_written_if_the_workspace_is_not(place, fields):
    workspace, _ = lay_out(place, "worktree")
    receipt = place.sh("git log --format=%s; git branch new", workspace=workspace, **fields)
    assert (receipt["stdout"]["text"], place.host("git -C main branch -l new")) == ("first\n", "")


def test_hiding_a_part_of_git_reaches_the_folder(place):
    workspace, git_folder = lay_out(place, "worktree")
    script = f"cat {git_folder}/config"
    assert place.sh(script, workspace=workspace)["exitCode"] == 0
    for hidden in [".git", ".git/config"]:
        assert place.sh(script, workspace=workspace, hide=[hidden])["exitCode"] == 1


@pytest.mark.parametrize("plant", [
    "echo gitdir: ../main/.git >.git",
    "cp ../side/.git .",
    "mkdir -p worktrees/x; cd worktrees/x; echo $OLDPWD/.git >gitdir; echo ref: refs/x >HEAD; "
    "echo $OLDPWD/../main/.git >commondir; echo gitdir: $PWD >$OLDPWD/.git",
    "ln -s ../side/.git .git",
    "ln -s ../main/.git/worktrees w; echo gitdir: w/side >.git",
], ids=["repository", "anothers-worktree", "own-commondir", "link", "through-link"])
def test_planted_gitfile_gets_nothing(anyone, plant):
    workspace, git_folder = lay_out(anyone, "worktree")
    anyone.host("mkdir planted; cd planted; " + plant)
    script = f"test -e {git_folder}; echo $?"
    assert output(anyone.sh(script, workspace=anyone.workspace / "planted")) == "1\n"
    assert output(anyone.sh(script, workspace=workspace)) == "0\n"


def test_workspace_cannot_pass_for_a_worktrees_folder(place):
    place.host("new seed; git clone -q --bare seed all.git; mkdir -p all.git/worktrees/x")
    workspace = place.workspace / "all.git/worktrees/x"
    place.host("echo gitdir: $PWD >.git; echo $PWD/.git >gitdir; echo ../.. >commondir; "
               "cp ../../HEAD .; git log", workspace)
    assert output(place.sh("ls ../..", workspace=workspace)) == "worktrees\n"


def test_root_is_not_led_to_another_users_repository(place):
    workspace, git_folder = lay_out(place, "worktree")
    for owner, status in [(USER, 0), (OTHER_USER, 1)]:
        give(workspace, USER)
        give(git_folder, owner)
        assert place.sh(f"test -e {git_folder}", workspace=workspace)["exitCode"] == status


@pytest.mark.parametrize("key, expected", [("write", "0 0"), ("read", "0 1"), (None, "1 1")])
def test_ceiling_bounds_the_git_folder(start_supervisor, scratch, workspace, key, expected):
    ceiling = {"user": USER, "write": [workspace / "side"], "read": []}
    ceiling.get(key, []).append(workspace)
    place = git_support.Place(start_supervisor({"callers": [ceiling]}), scratch, workspace, USER)
    side, git_folder = lay_out(place, "worktree")
    script = f"test -e {git_folder}; a=$?; touch {git_folder}/x; echo $a $?"
    assert place.out(script, workspace=side) == expected


def test_subfolder_is_not_widened(place):
    place.host("new .; mkdir sub")
    assert place.out("ls -A ..", workspace=place.workspace / "sub") == "sub"


TIDY = ("git worktree prune -v 2>&1 && git -c gc.worktreePruneExpire=now gc -q && "
        "git branch -m side b")


@pytest.mark.parametrize("fields", [{}, {"policy": "agent"}, {"workspaceAt": "/w"}], ids=str)
@pytest.mark.parametrize("where", ["$TOP/side", "wt/side"])
def test_other_worktrees_outlast_tidying(either, where, fields):
    either.host(f"new .; git worktree add -q {where}; touch {where}/f; git -C {where} add f")
    assert either.out(TIDY, **fields) == ""
    assert either.host(f"git -C {where} status -sb") == "## b\nA  f"


@pytest.mark.parametrize("policy", ["workspace", "agent"])
@pytest.mark.parametrize("hidden", ["wt", "wt/side", "**/side", "link", "~/named/wt"])
def test_hidden_worktree_outlasts_tidying(either, hidden, policy):
    either.host("new .; git worktree add -q wt/side; touch wt/side/f; git -C wt/side add f; "
                "ln -s wt link; ln -s $PWD ~/named")
    assert either.out(f"{TIDY}; test -e wt/side/f; echo $?", hide=[hidden], policy=policy) == "1"
    assert either.host("git -C wt/side status -sb") == "## b\nA  f"


@pytest.mark.parametrize("policy", ["workspace", "agent"])
def test_neighbour_inside_a_bare_repository_outlasts_tidying(either, policy):
    workspace, git_folder = lay_out(either, "of-bare")
    either.host("git worktree add -q other; touch other/f; git -C other add f", git_folder)
    assert either.out(TIDY, workspace=workspace, policy=policy) == ""
    assert either.host("git -C other status -sb", git_folder) == "## other\nA  f"


@pytest.mark.parametrize("name", ["worktree", "of-bare"])
def test_sparse_checkout_leaves_a_worktree_usable(place, name):
    workspace, _ = lay_out(place, name)
    place.out("git sparse-checkout set docs", workspace=workspace)
    assert place.host("git status -sb; git sparse-checkout list", workspace) == "## side\ndocs"


def test_git_prunes_a_worktree_that_it_cannot_see(place):
    """The control for the test above."""
    place.host("new .; git worktree add -q $TOP/side")
    place.out("git worktree prune", write=[".git/worktrees/side/gitdir"], policy="agent")
    assert not (place.workspace / ".git/worktrees/side").exists()


def test_worktree_that_is_gone_on_the_host_can_be_pruned(either):
    either.host("new .; git worktree add -q $TOP/side; rm -r $TOP/side")
    either.out("git worktree prune")
    assert not (either.workspace / ".git/worktrees/side").exists()


def test_worktree_that_the_host_adds_during_a_session_is_kept(place):
    place.host("new .")
    with place.session() as session:
        place.host("git worktree add -q $TOP/idle")
        session.background("sleep 600 >/dev/null 2>&1")
        place.host("git worktree add -q $TOP/busy")
        session.out("git worktree prune")
    place.out("git worktree prune")
    assert place.host("ls .git/worktrees") == "busy\nidle"


@pytest.mark.parametrize("fields", [{}, {"workspaceAt": "/w"}], ids=str)
@pytest.mark.parametrize("hidden", ["wt", "w*"])
def test_hidden_worktree_that_the_host_adds_during_a_session_is_kept(place, hidden, fields):
    place.host("new .")
    with place.session(hide=[hidden], policy="agent", **fields) as session:
        place.host("git worktree add -q wt/side")
        assert session.out("git worktree prune -v 2>&1; test -e wt/side; echo $?").strip() == "1"
    assert place.host("git -C wt/side status -sb") == "## side"


@pytest.mark.parametrize("hidden", ["wt", "w*"])
def test_hidden_worktree_of_a_moved_workspace_is_kept_at_every_survey(place, hidden):
    place.host("new .; git worktree add -q wt/side")
    with place.session(hide=[hidden], workspaceAt="/w") as session:
        for name in "ab":
            script = f"git worktree prune -v 2>&1; test -e wt/side; echo $?; git init -q {name}"
            assert session.out(script).strip() == "1"


def test_worktree_that_a_policy_hides_is_kept(place):
    place.host("new .; git worktree add -q .aws/side")
    script = "git worktree prune -v 2>&1; test -e .aws/side; echo $?"
    assert place.out(script, policy="agent") == "1"
    assert place.host("git -C .aws/side status -sb") == "## side"


def test_hidden_worktree_in_another_grant_is_kept(place):
    place.host("new .; git worktree add -q ~/all/wt/side")
    script = f"git worktree prune -v 2>&1; test -e {place.home}/all/wt/side; echo $?"
    assert place.out(script, read=["~/all"], hide=["~/all/wt"], policy="agent") == "1"
    assert place.host("git -C ~/all/wt/side status -sb") == "## side"


def test_stage_holds_a_pruned_worktree_back(place, cli):
    place.host("new .; git worktree add -q $TOP/side")
    place.sh("git worktree prune; test ! -e .git/worktrees/side", stage="pruned")
    assert cli("stage", "commit", "pruned").returncode == 1
    cli("stage", "discard", "pruned")
    assert place.host("git -C $TOP/side status -sb") == "## side"


@pytest.mark.parametrize("where, mode", [("wt/side", 755), ("wt/side", 700), ("/tmp/side", 755)])
def test_jails_own_worktree_can_be_removed_later(place, where, mode):
    place.host(f"new .; chmod {mode} .")
    remove = f"git worktree remove {where}; git worktree prune; git worktree list | wc -l"
    place.out(f"git worktree add -q {where} -b a")
    assert place.out(remove) == "1"
    with place.session() as session:
        assert warned(session.sh(f"git worktree add -q {where} -b b")) == ""
        assert session.out(remove) == "1"


def test_planted_worktree_does_not_tell_whether_a_neighbour_has_a_file(place):
    place.host("new .; mkdir $TOP/b; touch $TOP/b/there; ln -s $TOP/b link")
    for name in ["there", "absent"]:
        place.host(f"mkdir -p .git/worktrees/{name}; "
                   f"echo $PWD/link/{name}/.git >.git/worktrees/{name}/gitdir")
    assert place.out("grep -c 'worktrees/.*/gitdir' /proc/self/mountinfo") == "2"

"""Guards reach all that the host's git would run or read for a program's name."""

import re
import subprocess
import time

import pytest

import git_support
from git_support import warned
from harness import Refused, output

place, anyone, either = git_support.place, git_support.anyone, git_support.either
SUBMODULE = "new .; new $TOP/lib; git -c protocol.file.allow=always submodule add -q $TOP/lib a/b/c"
GUARDED = {
    "hooks-path": ("new .; mkdir checks; git config core.hooksPath checks", "checks/post-commit"),
    "missing-hooks-path": ("new .; mkdir t; git config core.hooksPath t/checks", "t/checks"),
    "global-hooks-path": ("new .; mkdir h; git config --global core.hooksPath h", "h/pre-push"),
    "included-hooks-path": ("new .; mkdir h; git config -f $TOP/team core.hooksPath h; "
                            "git config include.path $TOP/team", "h/pre-push"),
    "husky": ("new .; mkdir -p .husky/_; git config core.hooksPath .husky/_", ".husky/pre-commit"),
    "linked-hook": ("new .; touch check; ln -s ../../check .git/hooks/pre-commit", "check"),
    "hook-of-linked-folder": ("new .; mkdir h; rm -r .git/hooks; ln -s ../h .git/hooks; "
                              "touch check; ln -s ../check h/pre-commit", "check"),
    "linked-husky-script": ("new .; mkdir -p .husky/_; git config core.hooksPath .husky/_; "
                            "touch check; ln -s ../check .husky/pre-commit", "check"),
    "unlistable": ("new .; mkdir h; git config core.hooksPath h; chmod 300 .git", "h/pre-push"),
    "include": ("new .; touch team; git config include.path ../team", "team"),
    "missing-include": ("new .; git config includeIf.onbranch:x.path ../team", "team"),
    "second-include": ("new .; git config include.path ../a; git config -f a include.path b", "b"),
    "global-include": ("touch team; git config --global include.path $PWD/team", "team"),
    "nested-hooks": ("new a/b", "a/b/.git/hooks/post-commit"),
    "nested-config": ("new a/b", "a/b/.git/config"),
    "nested-commondir": ("new a", "a/.git/commondir"),
    "nested-hooks-path": ("new a; mkdir a/h; git -C a config core.hooksPath h", "a/h/pre-push"),
    "bare": ("git init -q --bare up.git", "up.git/hooks/post-receive"),
    "submodule-hooks": (SUBMODULE, ".git/modules/a/b/c/hooks/post-commit"),
    "submodule-config": (SUBMODULE, ".git/modules/a/b/c/config"),
    "submodule-gitfile": (SUBMODULE, "a/b/c/.git"),
    "worktree-gitfile": ("new .; git worktree add -q a/b/c", "a/b/c/.git"),
    "worktree-commondir": ("new .; git worktree add -q $TOP/w", ".git/worktrees/w/commondir"),
    "worktree-hooks-path": ("new .; git worktree add -q w; mkdir w/h; git config core.hooksPath h",
                            "w/h/pre-push"),
    "linked-folder": ("git init -q .; mkdir -p a/b; mv .git a/b/c; ln -s a/b/c .git",
                      "a/b/c/hooks/post-commit"),
    "below-a-lookalike": ("new a/b; touch a/HEAD; mkdir a/objects a/refs", "a/b/.git/config"),
    "without-head": ("mkdir -p a/b; git init -q --separate-git-dir a/b/c .; rm a/b/c/HEAD",
                     "a/b/c/config"),
    "submodule-without-head": (SUBMODULE + "; rm .git/modules/a/b/c/HEAD", "a/b/c/.git"),
    "hooks-path-of-named-checkout": ("new .; mkdir -p s/h; git config core.hooksPath h; "
                                     "git config core.worktree ../s", "s/h/pre-push"),
    "hooks-path-of-second-checkout": (
        SUBMODULE + "; mkdir -p s/h; cd .git/modules/a/b/c; git config core.hooksPath h; "
        "git config -f config.worktree core.worktree $OLDPWD/s", "s/h/pre-push"),
    "hooks-path-of-anothers-checkout": (
        "new .; git init -q --separate-git-dir g s; mkdir s/h; git config core.hooksPath h; "
        "git config core.worktree ../s", "s/h/pre-push"),
    "module-in-a-module": (SUBMODULE + "; git init -q --bare .git/modules/a",
                           ".git/modules/a/b/c/hooks/post-commit"),
    "module-named-like-gits-folder": (
        "new .; for m in a a/logs; do git init -q --bare .git/modules/$m; done",
        ".git/modules/a/logs/hooks/post-commit"),
    "separate-folder": ("git init -q --separate-git-dir store .", "store/hooks/post-commit"),
}


@pytest.mark.parametrize("name", GUARDED)
def test_path_is_guarded(either, name):
    setup, path = GUARDED[name]
    either.host(setup)
    assert not either.can_write(path)
    assert either.can_write(path, policy="agent")


@pytest.mark.parametrize("name", ["hooks-path", "nested-hooks", "submodule-gitfile", "include"])
def test_guard_that_appears_on_the_host_holds_from_the_next_command(start_supervisor, scratch,
                                                                    workspace, name):
    place = git_support.Place(start_supervisor({"standby": "1min"}), scratch, workspace)
    setup, path = GUARDED[name]
    with place.session() as session:
        for _ in range(3):
            place.out("true")
        place.host(setup)
        for jail in [place, session]:
            receipt = jail.sh(f"echo >>{path}")
            assert ("Read-only" in receipt["stderr"]["text"], receipt["warnings"]) == (True, [])


@pytest.mark.parametrize("closed", ["a", "a/b", "a/b/.git", ".git/modules", ".git/modules/m"])
def test_closing_a_folder_does_not_unguard_the_next_call(anyone, closed):
    anyone.host("new .; new a/b; git init -q --bare .git/modules/m")
    output(anyone.sh(f"chmod 0 {closed}"))
    script = f"chmod 755 {closed}; touch a/b/.git/hooks/x .git/modules/m/hooks/x; echo ran"
    receipt = anyone.sh(script)
    assert (receipt["stdout"]["text"], "aside" in warned(receipt)) == ("ran\n", False)
    assert not list(anyone.workspace.rglob("x"))


def test_closed_folder_that_holds_no_other_can_be_opened_again(anyone):
    anyone.out("mkdir a; chmod 0 a")
    assert (anyone.workspace / "a").stat().st_nlink != 2 or not anyone.out("chmod 700 a; rmdir a")


def test_write_grant_lifts_a_found_guard(either):
    either.host("new a")
    assert either.can_write("a/.git/hooks/post-commit", write=["a/.git/hooks"])
    assert not either.can_write("a/.git/config", write=["a/.git/hooks"])


def test_depth_is_as_stated(place):
    place.host("new a/b/c; new node_modules/d")
    assert place.can_write("a/b/c/.git/hooks/x") and place.can_write("node_modules/d/.git/hooks/x")


def test_too_many_repositories_are_named_and_left_as_they_are(place):
    place.host("new r0; touch r0/.git/hooks/pre-commit; for i in $(seq 100); do cp -r r0 r$i; done")
    receipt = place.sh("touch new; echo ran")
    assert (output(receipt), "more folders or repositories" in warned(receipt)) == ("ran\n", True)
    assert len(list(place.workspace.glob("r*/.git/hooks/pre-commit"))) == 101


@pytest.mark.parametrize("script", [
    "git init -q .", "git init -q a/b && git -C a/b remote add o https://example.invalid/o",
    "git init -q --bare .", "git init -q --bare up.git",
    "git init -q a; git -C a commit -q --allow-empty -m x; git clone -q a b",
    "git init -q .; git commit -q --allow-empty -m x; git worktree add -q w",
    "git init -q a; git -C a commit -q --allow-empty -m x; git init -q .; "
    "git -c protocol.file.allow=always submodule add -q ./a deep/er/lib"])
def test_harmless_repository_stays(either, script):
    either.out(script)
    assert not list(either.workspace.rglob("tooljail-aside*"))


@pytest.mark.parametrize("folder", [".", "a/b"])
@pytest.mark.parametrize("plant, path", [
    ("git config core.fsmonitor marker", "config"),
    ("echo marker >.git/hooks/post-commit", "hooks/post-commit"),
    ("echo marker >.git/hooks/post-commit; chmod 0 .git/hooks .git .", "hooks/post-commit"),
    ("echo marker >.git/hooks/post-commit; chmod 555 .git", "hooks/post-commit"),
    ("echo marker >post-commit; rm -r .git/hooks; ln -s .. .git/hooks", "hooks/post-commit"),
    ("echo ../marker >.git/commondir", "commondir"),
    ("git config -f .git/config.worktree alias.x marker", "config.worktree"),
    ("mv .git store; echo gitdir: store >.git; git config alias.x marker", "../store/config"),
    ("mv .git /tmp/marker; echo gitdir: /tmp/marker >.git", "."),
    ("git init -q --bare .git/modules/m; git -C .git/modules/m config alias.x marker",
     "modules/m/config"),
])
def test_what_is_not_harmless_in_a_new_repository_is_moved_aside(either, folder, plant, path):
    receipt = either.sh(f"git init -q {folder} && cd {folder} && {plant}; echo ran")
    assert (receipt["stdout"]["text"], "moved aside" in warned(receipt)) == ("ran\n", True)
    file = either.workspace / folder / ".git"
    file = (file.parent / path[3:]) if path.startswith("../") else file / path
    assert not file.exists() or "marker" not in file.read_text()
    assert either.host("grep -rl marker . | wc -l") == "1"


def test_new_repository_keeps_its_harmless_keys(anyone):
    script = "git init -q .; git remote add o ../o; git config core.pager x"
    assert "core.pager" in warned(anyone.sh(script))
    assert anyone.host("git remote; git config core.pager || git status -s") == "o"


def test_second_name_does_not_outlast_the_guard(place):
    place.sh("git init -q .; ln .git/config alias")
    place.out("echo '# marker' >>alias")
    assert "marker" not in (place.workspace / ".git/config").read_text()


def test_jails_own_nested_repository_can_be_removed_and_is_still_looked_at(place):
    place.out("git init -q a; git init -q b; git init -q c")
    place.out("rm -r a")
    assert "core.pager" in warned(place.sh("git -C b config core.pager x"))
    place.host("touch c/.git/hooks/pre-commit")
    assert place.sh("rm c/.git/hooks/pre-commit")["exitCode"] == 1
    with place.session() as session:
        for script in ["git init -q d", "git -C d remote add o ../o", "rm -r d"]:
            receipt = session.sh(script)
            assert (receipt["exitCode"], receipt["warnings"]) == (0, [])


def test_tools_configuration_cannot_get_other_files_moved(either):
    either.host("mkdir -p src/hooks; touch src/hooks/use.js src/config")
    either.sh("git init -q .; git config core.hooksPath src; git config include.path ../src/config;"
              "mkdir a; echo gitdir: ../src >a/.git")
    assert either.host("find src -type f | sort") == "src/config\nsrc/hooks/use.js"


def test_stage_holds_back_what_configuration_names(place, cli):
    place.host(GUARDED["hooks-path"][0])
    place.out("touch checks/post-commit other", stage="named")
    assert cli("stage", "commit", "named").returncode == 1
    cli("stage", "discard", "named")
    assert place.host("ls . checks").split() == [".:", "checks", "other", "checks:"]


@pytest.mark.parametrize("folder", [".", "sub"])
def test_git_folder_behind_a_link_stays_writable_and_the_link_stays_put(either, folder):
    either.host(f"new {folder}; mkdir -p a/b; mv {folder}/.git a/b/c; ln -sr a/b/c {folder}/.git")
    either.out(f"cd {folder}; git commit -q --allow-empty -m x && git remote add o ../o")
    assert either.sh(f"rm {folder}/.git")["exitCode"] == 1
    assert either.host(f"git -C {folder} remote") == "o"


@pytest.mark.parametrize("first, second, path", [
    ("mkdir -p a/b; git init -q --separate-git-dir a/b/g sub; chmod 444 sub/.git",
     "mv a/b/g a/b/h; ln -s h a/b/g", "a/b/g"),
    ("mkdir -p a/b/c", "ln -s ../a/b/c .git/modules", ".git/modules"),
    ("mkdir -p a/b/c .git/modules", "ln -s ../../a/b/c .git/modules/m", ".git/modules/m")])
def test_new_link_in_the_place_of_a_git_folder_is_moved_aside(either, first, second, path):
    either.host("new .")
    either.out(first)
    assert "moved aside" in warned(either.sh(second))
    assert not (either.workspace / path).is_symlink()


def test_submodule_cannot_be_made_to_forget_its_checkout(place):
    place.host(SUBMODULE)
    assert "core.worktree" in warned(place.sh("git -C a/b/c config --unset core.worktree"))
    assert not place.can_write("a/b/c/.git")


@pytest.mark.parametrize("setup, git_folder", [
    ("new .", ".git"), ("new modules/a", "modules/a/.git"), (SUBMODULE, ".git/modules/a/b/c"),
    ("git init -q --bare up.git", "up.git")])
def test_planted_gitfile_does_not_move_a_checkout(either, setup, git_folder):
    either.host(setup)
    script = (f"mkdir -p s; echo gitdir: ../{git_folder} >s/.git; "
              f"git config -f {git_folder}/config core.worktree $PWD/s")
    assert "core.worktree" in warned(either.sh(script))
    assert "/s\n" not in (either.workspace / git_folder / "config").read_text()
    either.out(script, policy="agent")
    assert "/s\n" in (either.workspace / git_folder / "config").read_text()


@pytest.mark.parametrize("depth, is_cut", [(9, False), (10, True)])
def test_submodule_whose_name_is_too_deep_is_warned_of(place, depth, is_cut):
    place.host(f"new .; git init -q --bare .git/modules/{'a/' * depth}")
    assert ("more folders" in warned(place.sh("true"))) == is_cut


def test_branch_of_a_submodule_is_not_taken_for_its_configuration(place):
    place.host(SUBMODULE + "; git -C a/b/c branch config")
    assert place.out("git -C a/b/c branch -qD config; git -C a/b/c branch -l config") == ""


def test_hooks_that_a_new_worktree_brings_are_named(either):
    either.host("new .; git config core.hooksPath checks")
    assert "w/checks" in warned(either.sh("git worktree add -q w; mkdir w/checks"))


def test_new_configuration_is_not_followed_before_it_is_judged(place):
    script = """git init -q a; mkdir .vscode; python3 -c 'if True:
        import os
        for i in range(38): os.symlink("refs/../" * 500 + f"l{i + 1}", f"a/.git/l{i}")
        open("a/.git/config", "a").write("[include]\\n" + "path = l0\\n" * 50000)'"""
    said = warned(place.sh(script))
    assert "include.path" in said and ".vscode" in said and "more folders" not in said
    place.host("mv a/.git/tooljail-aside.config.* a/.git/config")
    with pytest.raises(Refused, match="too many steps"):
        place.sh("true")


def test_scout_is_confined(start_supervisor, scratch, workspace):
    own = start_supervisor({"pool": 0, "standby": "0s"})
    git_support.Place(own, scratch, workspace).host("new .")
    trace = scratch / "trace"
    with subprocess.Popen(["strace", "-ffo", trace, "-p", str(own.process.pid)],
                          stderr=subprocess.PIPE) as tracer:
        assert b"attached" in tracer.stderr.readline()
        output(own.run(["true"], workspace=workspace))
        tracer.terminate()
        tracer.stderr.read()
    [calls] = (text for file in scratch.glob("trace.*") if '"survey"' in (text := file.read_text()))
    before = calls.partition(str(workspace))[0]
    assert re.search(r"landlock_restrict_self\(.*= 0\nclose.*\nseccomp\(.*= 0\n", before)
    assert "permitted=1<<CAP_DAC_READ_SEARCH," in before.rpartition("capset(")[2]


def test_what_a_search_that_was_cut_short_has_missed_is_not_taken_for_new(place):
    place.host("new z; touch z/.git/hooks/pre-commit; mkdir a; cd a; "
               "seq -f %0250g 12000 | xargs mkdir")
    time.sleep(0.05)  # a file's time is only as exact as a tick of the clock
    said = warned(place.sh("mv a node_modules"))
    assert "more folders" in said and "aside" not in said
    assert not place.can_write("z/.git/hooks/pre-commit")


def test_planted_link_in_a_write_grant_lifts_nothing(place):
    place.out("git init -q a; ln -s a/.git/config out")
    script = "git -C a config core.pager x"
    assert "core.pager" in warned(place.sh(script, write=["out"]))
    place.out(script, write=["a/.git/config"])


def test_write_through_a_mapping_is_judged(place):
    """A page that is dirty already is written without a change of the file's time."""
    script = """if True:
        import mmap, os, time
        view = mmap.mmap(os.open("a/.git/config", os.O_RDWR), 0)
        view[0] = view[0]
        open("/tmp/ready", "w")
        while not os.path.exists("/tmp/go"):
            time.sleep(0.01)
        view[-9:] = b"pager = x"
        open("/tmp/done", "w")"""
    with place.session() as session:
        session.out("git init -q a; printf '#########' >>a/.git/config")
        session.out('python3 -c "$1" >/dev/null 2>&1 & '
                    "until [ -e /tmp/ready ]; do sleep .01; done; sleep .05", script)
        receipt = session.sh("touch /tmp/go; until [ -e /tmp/done ]; do sleep .01; done")
    assert "core.pager" in warned(receipt)

"""Git changes a private copy of a repository's configuration, and harmless keys reach the host."""

import os
import subprocess

import pytest

import git_support
from git_support import warned
from harness import output

place, anyone, either = git_support.place, git_support.anyone, git_support.either
LISTED = "git config --local --list | sort"


@pytest.mark.parametrize("script", [
    "git remote add fork git@example.invalid:a/b.git", "git remote rename origin upstream",
    "git remote remove origin", "git remote set-url origin https://example.invalid/new",
    "git branch -m main trunk", "git switch -qc work && git push -qu origin work",
    "git branch --unset-upstream", "git config user.name 'helper[bot]'",
    "git sparse-checkout set src", "git lfs install --local --skip-repo"])
def test_command_leaves_what_it_would_without_a_jail(either, script):
    setup = ("new .; git clone -q --bare . .git/up; git remote add origin .git/up; git fetch -q; "
             "git branch -qu origin/main; echo '# a remark' >>.git/config")
    either.host(setup)
    either.host(f"mkdir $TOP/bare; cd $TOP/bare; {setup}; {script}")
    either.out(script)
    assert either.host(LISTED) == either.host(LISTED, either.top / "bare")
    assert "# a remark" in (either.workspace / ".git/config").read_text()
    assert not list(either.workspace.glob(".git/*.lock"))


@pytest.mark.guest
def test_file_keeps_its_inode_owner_and_mode(anyone):
    anyone.host("new .; git config user.name a-longer-name; chmod 600 .git/config")
    before = anyone.host("stat -c '%i %u %g %a' .git/config")
    anyone.out("git config user.name b")
    assert anyone.host("git config user.name; stat -c '%i %u %g %a' .git/config") == "b\n" + before


@pytest.mark.parametrize("key, value", [
    ("core.fsmonitor", "marker"), ("core.hookspath", "marker"), ("include.path", "marker"),
    ("core.worktree", "../marker"), ("remote.x.url", "ext::marker"),
    ("filter.lfs.clean", "marker"), ("submodule.x.update", "!marker")])
def test_other_key_holds_in_the_jail_only_and_is_named(either, key, value):
    either.host("new .; mkdir marker")
    script = f"git config user.name kept; git config {key} '{value}'; git config {key}"
    receipt = either.sh(script)
    assert output(receipt) == value + "\n"
    assert key in warned(receipt) and "user.name" not in warned(receipt)
    assert either.host("grep -c marker .git/config || git config user.name") == "0\nkept"
    either.out(script, policy="agent")
    assert "marker" in (either.workspace / ".git/config").read_text()


def test_hosts_own_keys_cannot_be_removed(place):
    place.host("new .; git config core.hooksPath checks")
    assert "core.hookspath" in warned(place.sh("git config --unset core.hooksPath"))
    assert place.host("git config core.hooksPath") == "checks"


def test_repository_cannot_be_made_bare(place):
    place.host("new .")
    assert "core.bare" in warned(place.sh("git config core.bare true"))
    assert place.host("git config core.bare") == "false"


def test_held_key_keeps_its_secret_out_of_the_receipt(place):
    place.host("new .")
    said = warned(place.sh("git config url.https://secret@example.invalid/.insteadOf x:"))
    assert "insteadof" in said and "secret" not in said


def test_host_sees_nothing_while_the_tool_runs_and_both_keep_their_changes(place):
    place.host("new .")
    script = "git config core.fsmonitor marker; git remote add a ../a; echo ready; cat"
    with place.supervisor.start(["sh", "-c", script], stdin={"stream": True},
                                **place.fields()) as call:
        call.expect(b"ready")
        assert place.host("git remote; grep -c marker .git/config || true") == "0"
        place.host("git remote add b ../b")
        place.supervisor.call("Input", id=call.id, close=True)
        call.finish()
    assert place.host("git remote; grep -c marker .git/config || true") == "a\nb\n0"


def test_one_calls_change_does_not_lift_anothers_guard(place):
    place.host("new .; git config user.name a-longer-name")
    script = "echo ready; cat; git config core.fsmonitor marker; git config user.email b@x"
    with place.supervisor.start(["sh", "-c", script], stdin={"stream": True},
                                **place.fields()) as call:
        call.expect(b"ready")
        place.out("git config user.name a")
        place.supervisor.call("Input", id=call.id, close=True)
        assert "core.fsmonitor" in warned(call.finish())
    assert place.host("git config user.name; git config user.email") == "a\nb@x"
    assert "marker" not in (place.workspace / ".git/config").read_text()


def test_file_is_not_rewritten_under_a_reader(place):
    place.host("new .; git config user.name before")
    with open(place.workspace / ".git/config"):
        assert "not saved" in warned(place.sh("git config user.name after"))
    assert place.host("git config user.name") == "before"
    place.out("git config user.name after")
    assert place.host("git config user.name") == "after"


@pytest.mark.parametrize("script", [
    "git config user.name x; touch .git/config.lock", "echo '[broken' >>.git/config",
    "yes '# more' | head -c 100000 >>.git/config",
    r"printf '\0' >>.git/config", "rm $(readlink .git/config)",
    "c=$(readlink .git/config); rm $c; mkfifo $c",
    "c=$(readlink .git/config); ln -sf /proc/1/status $c"])
def test_what_cannot_be_saved_is_named_and_changes_nothing(either, script):
    either.host("new .")
    before = (either.workspace / ".git/config").read_text()
    assert "not saved" in warned(either.sh(script))
    assert (either.workspace / ".git/config").read_text() == before


def test_changes_are_saved_after_a_timeout(place):
    place.host("new .")
    script = "git remote add a ../a; echo ready; sleep 600"
    with place.supervisor.start(["sh", "-c", script], **place.fields()) as call:
        call.expect(b"ready")
        place.supervisor.call("Cancel", id=call.id)
        call.finish()
    assert place.host("git remote") == "a"


def test_file_that_the_caller_cannot_read_is_not_copied(place):
    place.host("new .; git config user.name secret; chown -R 12345 .")
    assert "secret" in place.out("cat .git/config")
    os.chown(place.workspace / ".git/config", 23456, 23456)
    os.chmod(place.workspace / ".git/config", 0o600)
    assert "secret" not in place.sh("cat .git/config /jail/git/copies/*")["stdout"]["text"]


@pytest.mark.parametrize("fields, is_saved", [({"read": [".git/config"]}, False),
                                              ({"policy": "readonly"}, False),
                                              ({"write": [".git/config"]}, True)])
def test_grants_decide_before_the_copy(place, fields, is_saved):
    place.host("new .")
    receipt = place.sh("git config alias.st status", **fields)
    assert (receipt["exitCode"] == 0, receipt["warnings"]) == (is_saved, [])
    assert ("status" in (place.workspace / ".git/config").read_text()) == is_saved


def test_moved_workspace(either):
    either.host("new .; new nested")
    either.out("git remote add a ../a; git -C nested remote add b ../b", workspaceAt="/w")
    assert either.host("git remote; git -C nested remote") == "a\nb"


def test_copied_repository_gets_a_file_of_its_own(either):
    either.host("new one; git -C one remote add a ../a")
    either.out("cp -r one two")
    assert either.host("test ! -L two/.git/config; git -C two remote") == "a"


def test_waiting_jail_has_the_present_text(start_supervisor, scratch, workspace):
    place = git_support.Place(start_supervisor({"standby": "1min"}), scratch, workspace)
    place.host("new .")
    for number in range(6):
        assert place.out("git remote | wc -l") == str(number)
        with open(workspace / ".git/config", "a") as file:
            file.write(f'[remote "r{number}"]\n\turl = ../r\n')


@pytest.mark.guest
def test_session_follows_the_host_and_stays_guarded(place):
    with place.session() as session:
        assert session.sh("git init -q . && git remote add a ../a")["warnings"] == []
        assert "core.fsmonitor" in warned(session.sh("git config core.fsmonitor marker"))
        assert session.sh("git config core.fsmonitor")["warnings"] == []
        place.host("git remote add b ../b")
        assert session.out("git remote add c ../c; git remote").split() == ["a", "b", "c"]
        place.out("git remote remove a")
        assert "alias.x" in warned(session.sh("git config alias.x marker; git remote add d ../d"))
    assert place.host("git remote; grep -c marker .git/config || true").split() == [*"bcd0"]


def test_no_process_with_uid_0_opens_gits_files(start_supervisor, scratch, workspace):
    trace = scratch / "trace"
    own = start_supervisor({"pool": 0, "standby": "0s"})
    place = git_support.Place(own, scratch, workspace)
    place.host("new .; git config --global user.name Pat")
    with subprocess.Popen(["strace", "-ffyo", trace, "-e", "trace=setresuid,read,pread64",
                           "-p", str(own.process.pid)], stderr=subprocess.PIPE) as tracer:
        assert b"attached" in tracer.stderr.readline()
        place.out("echo '[user]\nname = x' >>.git/config")
        tracer.terminate()
        tracer.stderr.read()
    readers = set()
    for file in scratch.glob("trace.*"):
        uid = "0"
        for line in file.read_text().splitlines():
            uid = line.split(", ")[1] if line.startswith("setresuid(") else uid
            if "config>" in line:
                readers.add((line.partition(">")[0].rpartition("/")[2], uid == "0"))
    assert readers - {("gitconfig", False)} == {(".gitconfig", False), ("config", False)}

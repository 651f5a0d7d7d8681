"""What a call sees and can do in a stage."""

import os
import threading

import pytest

import harness
import stages_support
from harness import OTHER_USER, USER, output, wait_until
from sessions_support import reconfigure
from stages_support import CLEAN, Stage, stored, tree, unjailed
from tenants_support import own_policy, refused

stage, users_stage = stages_support.stage, stages_support.users_stage

GIT = "git -c user.name=a -c user.email=a@example.org"


@pytest.mark.guest
def test_the_host_does_not_change_and_later_calls_see_the_stage(stage):
    stage.on_host("echo old >kept; echo old >gone; mkdir src; echo a >src/a")
    before = tree(stage.workspace)
    stage.out("echo new >>kept; rm gone; mv src lib; echo made >lib/b")
    assert tree(stage.workspace) == before
    assert stage.out("cat kept lib/*; ls").split() == "old new a made kept lib".split()
    assert Stage(stage.supervisor, stage.workspace, stage.uid).out("ls").split() == [
        "gone", "kept", "src"]


def test_protected_paths_are_writable_in_a_stage_only(stage):
    stage.on_host("mkdir -p .git/hooks; echo old >.git/config")
    script = "echo x >.git/hooks/pre-commit && echo new >.git/config && mv .git .old"
    unstaged = stage.supervisor.sh(script, workspace=stage.workspace, uid=stage.uid)
    assert "Read-only" in unstaged["stderr"]["text"]
    receipt = stage.sh(script)
    assert (output(receipt), receipt["warnings"]) == ("", [])
    assert (stage.workspace / ".git/config").read_text() == "old\n"


@pytest.mark.guest
def test_git_moves_a_folder_and_commits(stage):
    stage.on_host(f"git init -q; mkdir src; echo a >src/a; git add .; {GIT} commit -qm one")
    stage.out(f"git mv src lib && {GIT} commit -qm two && git checkout -qb other")
    assert stage.commit() == CLEAN
    assert stage.on_host("git status -sb; git log --format=%s; git fsck; ls").split() == [
        "##", "other", "two", "one", "lib"]


def test_a_hard_link_works_in_the_stage_and_lands_as_one(stage):
    stage.on_host("echo a >old")
    assert stage.out("ln old twin; echo b >new; ln new other; echo c >>other; cat new") == "b\nc"
    assert stage.commit() == CLEAN
    for first, second in ("old", "twin"), ("new", "other"):
        assert (stage.workspace / first).samefile(stage.workspace / second)


@pytest.mark.guest
@pytest.mark.parametrize("checkpoints", [False, True])
def test_a_hidden_path_stays_hidden_after_its_parent_is_renamed(stage, checkpoints):
    stage.on_host("mkdir -p conf/deep; echo SECRET >conf/deep/key; echo plain >conf/deep/note")
    hidden = {"hide": ["conf/deep/key"]}
    look = "grep -rh . ."
    assert "SECRET" in Stage(stage.supervisor, stage.workspace, stage.uid).out(
        f"mv conf moved; {look}")
    assert stage.out(f"mv conf moved; {look}", **hidden) == "plain"
    if checkpoints:
        stage.checkpoint()
    assert stage.out(f"mv moved/deep top; {look}", **hidden) == "plain"
    assert b"SECRET" not in stage.patch()
    assert stage.commit() == CLEAN
    assert stage.on_host("grep -r SECRET .") == "./conf/deep/key:SECRET"
    assert (stage.workspace / "top/note").read_text() == "plain\n"


def test_a_hidden_path_that_the_host_makes_later_stays_hidden(stage):
    with stage.start("echo ready; read _; cat .cargo/credentials.toml .netrc fresh",
                     stdin={"stream": True}) as call:
        call.expect(b"ready")
        stage.on_host("mkdir .cargo; echo SECRET | tee .cargo/credentials.toml >.netrc;"
                      "echo seen >fresh")
        stage.supervisor.call("Input", uid=stage.uid, id=call.id, text="\n", close=True)
        call.finish()
    assert call.stdout == b"ready\nseen\n"


@pytest.mark.parametrize("in_session", [False, True])
def test_a_copy_that_an_earlier_call_left_is_hidden_and_pinned(stage, in_session):
    stage.on_host("mkdir conf; echo SECRET >conf/key")
    assert stage.out("chmod 600 conf/key; cat conf/key") == "SECRET"
    script = "cat conf/key; mv conf moved; cat moved/key; echo ran"
    if in_session:
        with stage.session(hide=["conf/key"]) as session:
            assert session.out(script) == "ran"
    else:
        assert stage.out(script, hide=["conf/key"]) == "ran"
    assert stage.out("ls") == "conf"


def test_a_folder_above_several_hidden_copies_is_pinned_once(users_stage):
    users_stage.out("mkdir -p a/b; touch a/b/1 a/b/2 a/b/3")
    hidden = ["a/b/1", "a/b/2", "a/b/3"]
    script = 'grep -o "$PWD/[^ ]*" /proc/self/mounts | grep /a; ! mv a c && ! mv a/b c'
    assert users_stage.out(script, hide=hidden).split() == [
        f"{users_stage.workspace}/{path}" for path in ["a", "a/b", *hidden]]


def test_the_mounts_for_hidden_copies_are_bounded(users_stage):
    hidden = [f"{number}/{'d/' * 50}key" for number in range(20)]
    users_stage.out('mkdir -p "$@"', *hidden)
    assert users_stage.out("echo ran", hide=hidden[:19]) == "ran"
    receipt = users_stage.sh("echo ran", hide=hidden)
    assert receipt["outcome"] == "setup_failed" and "more than 1024 mounts" in receipt["message"]


@pytest.mark.guest
def test_renaming_another_users_file_copies_nothing(users_stage):
    """An overlay that root has mounted would copy both into the stage."""
    workspace = users_stage.workspace
    for name, mode in ("private", 0o600), ("setuid", 0o4755):
        (workspace / name).write_text("SECRET")
        (workspace / name).chmod(mode)
    users_stage.on_host("echo own >own")
    users_stage.sh("mv own mine; mv private a; ln private b; mv setuid c; cat private")
    assert users_stage.out("cat mine") == "own"
    for path in users_stage.folder.joinpath("data").rglob("*"):
        assert path.lstat().st_uid == USER and not path.lstat().st_mode & 0o6000
        assert not path.is_file() or path.name == "c" or b"SECRET" not in path.read_bytes()


def test_a_file_that_the_host_closes_is_closed_in_the_stage(users_stage):
    theirs = users_stage.workspace / "theirs"
    theirs.write_text("SECRET")
    with users_stage.session() as session:
        assert session.out("cat theirs") == "SECRET"
        theirs.chmod(0o600)
        assert "Permission denied" in session.sh("cat theirs")["stderr"]["text"]


def test_a_mount_without_exec_stays_so(supervisor, workspace):
    script = "cp /bin/true made && ./made"
    bind = f"mount --bind {workspace} {workspace}"
    with supervisor.connect(mounts=bind) as caller:
        output(caller.run(["sh", "-c", script], workspace=workspace, discard=True))
    with supervisor.connect(mounts=f"{bind}; mount -o remount,bind,noexec {workspace}") as caller:
        assert caller.run(["sh", "-c", script], workspace=workspace,
                          discard=True)["exitCode"] == 126


def test_a_read_only_policy_sees_the_stage_and_cannot_write_it(stage):
    stage.on_host("mkdir build")
    stage.out("echo staged >file")
    receipt = stage.sh("cat file; echo x >file", policy="readonly")
    assert receipt["stdout"]["text"] == "staged\n" and "Read-only" in receipt["stderr"]["text"]
    with refused("InvalidRequest", "read-only stage"):
        stage.sh("true", policy="readonly", write=["build"])


def test_a_grant_around_or_inside_the_workspace_does_not_bypass_the_stage(stage, scratch):
    harness.give(scratch, stage.uid or 0)
    stage.on_host("mkdir inner home")
    stage.out('echo a >"$1/a"; echo b >inner/b; echo c >~/c; echo d >"$1/../beside"',
              stage.workspace, write=[scratch, "inner"], home=stage.workspace / "home",
              workspaceAt="/workspace")
    assert set(tree(stage.workspace)) == {"inner", "home"}
    assert (scratch / "beside").exists()
    assert set(stage.diff()) == {"a", "inner/b", "home/c"}


def test_the_jail_holds_nothing_of_the_store(users_stage):
    script = """cat /proc/self/mountinfo; ls -l /proc/self/fd/
        for p in /proc/[0-9]*; do ls $p/root/tmp/ $p/fd/ 2>/dev/null | grep -e lower -e layers; done
        kill -9 -1; echo x >made"""
    receipt = users_stage.sh(script)
    assert "stages" not in output(receipt) and "lower-0" not in output(receipt)
    assert receipt["stage"]["added"] == 1  # the stagehand has outlived the tool's kill


@pytest.mark.guest
def test_calls_on_one_stage_take_turns(start_supervisor, workspace):
    stage = Stage(start_supervisor(), workspace)
    script = "n=$(cat count 2>/dev/null || echo 0); sleep 0.05; echo $((n + 1)) >count"
    callers = [threading.Thread(target=stage.out, args=[script]) for _ in range(6)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert stage.out("cat count") == "6"
    assert stored(stage.supervisor) == [stage.folder.name]


def test_a_call_that_waits_too_long_for_its_stage_is_refused(start_supervisor, workspace):
    stage = Stage(start_supervisor({"queueTimeout": "100ms"}), workspace)
    with stage.start("sleep 600"):
        assert stage.listed()["inUse"]
        for attempt in lambda: stage.sh("true"), stage.session, stage.commit, stage.checkpoint:
            with refused("Busy", "still in use after 100ms", retry=True):
                attempt()
        assert stage.diff() == {}
    wait_until(lambda: not stage.listed()["inUse"], "the call to end")
    assert stage.commit() == CLEAN


def test_a_call_that_waits_can_be_canceled(start_supervisor, workspace):
    stage = Stage(start_supervisor(), workspace)
    with stage.start("sleep 600"), stage.supervisor.connect() as waiting:
        waiting.send("Run", {"argv": ["touch", "ran"], "id": "second", "workspace": workspace,
                             **stage.named})
        wait_until(lambda: " -> FLOCK" in "".join(
            line for line in open("/proc/locks") if f":{stage.folder.stat().st_ino} " in line))
        stage.supervisor.call("Cancel", id="second")
        assert waiting.reply()["outcome"] == "canceled"
    assert stage.out("ls") == ""


def test_the_receipt_counts_the_calls_own_changes(stage):
    def counts(script):
        staged = stage.sh(script)["stage"]
        assert staged.pop("name") == stage.name
        return {key: value for key, value in staged.items() if value != 0}

    stage.on_host("echo a >a; echo b >b")
    assert counts("cat a; touch b") == {}
    assert counts("echo 1 >a; rm b; mkdir .vscode new; echo >.vscode/x; echo >new/y") == {
        "added": 2, "modified": 1, "deleted": 1, "protected": 1, "pending": 4}
    assert counts("true") == {"pending": 4}
    assert counts("echo 22 >a; rm -r new; echo b >b") == {
        "added": 1, "modified": 1, "deleted": 1, "pending": 2}
    assert stage.supervisor.sh("true", workspace=stage.workspace)["stage"] is None


@pytest.mark.guest
def test_a_discarded_call_leaves_nothing(start_supervisor, workspace):
    supervisor = start_supervisor()
    script = ("echo x >made; mkdir closed; touch closed/f; chmod 0 closed; "
              "mkdir -p $(printf 'd/%.0s' $(seq 300)); cat made")
    receipt = supervisor.sh(script, workspace=workspace, discard=True)
    assert (output(receipt), receipt["stage"]["name"], receipt["stage"]["added"]) == (
        "x\n", None, 3)
    assert (tree(workspace), stored(supervisor)) == ({}, [])
    assert supervisor.run(["missing"], workspace=workspace, discard=True)["exitCode"] == 127
    wait_until(lambda: not stored(supervisor), "the sweep")


def test_a_stage_belongs_to_its_caller_tenant_and_workspace(users_stage, scratch):
    supervisor, name = users_stage.supervisor, users_stage.name
    users_stage.out("echo mine >file")
    for other in (Stage(supervisor, users_stage.workspace, OTHER_USER, name),
                  Stage(supervisor, users_stage.workspace, USER, name, tenant="other")):
        for method in "DiffStage", "CommitStage", "DiscardStage", "CheckpointStage":
            with refused("NoSuchStage", f'no stage "{name}"'):
                other.call(method)
        assert other.out("ls") == ""
    with refused("NotPermitted"):
        supervisor.call("DiffStage", uid=OTHER_USER, stage=name, callerUid=USER)
    assert supervisor.call("DiffStage", stage=name, callerUid=USER)["changes"][0]["path"] == "file"
    assert {entry["callerUid"] for entry in supervisor.call(
        "ListStages", uid=OTHER_USER)["stages"]} == {OTHER_USER}
    (scratch / "elsewhere").mkdir()
    with refused("InvalidRequest", f"belongs to the workspace {users_stage.workspace}"):
        users_stage.sh("true", workspace=scratch / "elsewhere")


def test_the_ceiling_holds_for_every_method(start_supervisor, workspace):
    supervisor = start_supervisor({"callers": [{"write": [workspace]}]})
    stage = Stage(supervisor, harness.give(workspace, USER), USER, tenant="one")
    stage.out("echo x >file")
    reconfigure(supervisor, {"callers": [{"read": [workspace]}]})
    assert stage.diff() == {"file": "added"}
    with refused("NotPermitted", "lets you write"):
        stage.commit()
    reconfigure(supervisor, {"callers": [{"read": ["/usr"]}]})
    with refused("NotPermitted", "lets you read"):
        stage.patch()
    reconfigure(supervisor, {"callers": [{"tenants": ["two"]}]})
    with refused("NotPermitted", "tenant"):
        stage.call("DiscardStage")
    assert tree(workspace) == {}


def test_a_mount_below_the_workspace_is_refused(supervisor, workspace):
    (workspace / "sub").mkdir()
    with supervisor.connect(mounts=f"mount -t tmpfs none {workspace}/sub") as caller:
        output(caller.run(["true"], workspace=workspace))
        with refused("InvalidRequest", f"unmount {workspace}/sub"):
            caller.run(["true"], workspace=workspace, stage="never-made")
    assert not Stage(supervisor, workspace, name="never-made").listed()


def test_the_stages_are_not_in_a_workspace_that_holds_them(start_supervisor, workspace):
    stage = Stage(start_supervisor(state_dir=workspace / "state"), workspace)
    assert stage.out("ls; mkdir -p state/stages; echo x >state/stages/planted") == ""
    assert "state/stages/planted" in stage.commit(allow=["."])[0]
    assert stored(stage.supervisor) == [stage.folder.name]


@pytest.mark.guest
def test_a_workspace_that_cannot_be_id_mapped_is_staged_as_the_caller(supervisor, workspace):
    mounts = f"""mount -t ramfs none {workspace}; cd {workspace}; echo old >file
        chown -R {USER}:{USER} .; echo SECRET >private; chmod 600 private"""
    with supervisor.connect(uid=USER, mounts=mounts) as caller:
        receipt = caller.run(["sh", "-c", "echo new >file; ! mv private taken"],
                             workspace=workspace, stage="unmapped")
        assert (output(receipt), receipt["enforced"]["identity"]) == ("", "caller")
        assert caller.call("CommitStage", stage="unmapped")["applied"] == 1
        assert output(caller.run(["cat", "file"], workspace=workspace)) == "new\n"


@pytest.mark.parametrize("fields, saying", [
    ({"stage": "../up"}, '"stage" must be 1 to 64'),
    ({"stage": "a:b"}, '"stage" must be 1 to 64'),
    ({"stage": "x" * 65}, '"stage" must be 1 to 64'),
    ({"stage": ""}, '"stage" must be 1 to 64'),
    ({"stage": "a", "discard": True}, "not both"),
    ({"stage": "a", "workspace": None}, 'needs a request with "workspace"'),
    ({"cache": ["a"] * 33}, "more than 32"),
])
def test_a_bad_request_is_refused(supervisor, workspace, fields, saying):
    with refused("InvalidRequest", saying):
        supervisor.run(["true"], **{"workspace": workspace, **fields})


def test_what_one_call_has_protected_stays_so(stage):
    stage.out("mkdir ci; echo x >ci/run", policyFiles=own_policy(protect=["./ci/"]))
    stage.out("echo y >ci/more; echo z >plain")
    assert stage.commit() == (["ci/more", "ci/run"], [])
    assert os.listdir(stage.workspace) == ["plain"]
    assert unjailed(stage.workspace, "cat plain") == "z"


def test_a_guard_is_noted_once_and_a_torn_one_again(users_stage):
    info = users_stage.folder / "info"
    users_stage.out("true")
    with info.open("ab") as torn:
        torn.write(b"\0atorn")
    policy = own_policy(protect=["torn", "twice", "twice"], hide=["twice"])
    users_stage.out("true", policyFiles=policy)
    noted = info.read_bytes()
    assert [noted.split(b"\0").count(guard) for guard in (b"atorn", b"atwice")] == [2, 1]
    users_stage.out("true", policyFiles=policy)
    assert info.read_bytes() == noted

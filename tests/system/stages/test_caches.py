"""A cache is a folder that a tool can use and lock, and cannot change."""

import pytest

import harness
from harness import USER, output
from sessions_support import Session
from stages_support import Stage, tree, unjailed
from tenants_support import refused

POISON = "echo evil >>{0}/package; echo new >{0}/new; flock {0}/lock mv {0}/sub {0}/moved; "


@pytest.fixture
def home(scratch, uid):
    """The caller's, with a cache in it."""
    folder = scratch / "home"
    (folder / ".cache/tool/sub").mkdir(parents=True)
    (folder / ".cache/tool/package").write_text("good\n")
    return harness.give(folder, uid or 0)


@pytest.mark.guest
def test_writes_to_a_cache_are_thrown_away(supervisor, home, uid):
    cache = home / ".cache/tool"
    before, script = tree(home), POISON.format(cache) + f"cat {cache}/package; ls {cache}"
    for _ in range(2):
        assert output(supervisor.sh(script, cache=[cache], uid=uid)).split() == [
            "good", "evil", "lock", "moved", "new", "package"]
    assert tree(home) == before
    output(supervisor.sh(script, write=[cache], uid=uid))
    assert tree(home) != before


@pytest.mark.guest
@pytest.mark.parametrize("is_lasting", [False, True])
def test_a_cache_below_the_callers_home_is_in_the_jails(supervisor, scratch, home, uid, is_lasting):
    fields = {"cache": ["~/.cache/tool"], "callerHome": home, "uid": uid}
    if is_lasting:
        (scratch / "lasting").mkdir()
        fields["home"] = harness.give(scratch / "lasting", uid or 0)
    before = tree(home)
    script = POISON.format("~/.cache/tool") + "mkdir ~/.cache/other; cat ~/.cache/tool/package $1"
    assert output(supervisor.sh(script, home / ".cache/tool/package", **fields)).split() == [
        "good", "evil", "good"]
    assert tree(home) == before
    if is_lasting:
        assert set(tree(scratch / "lasting")) == {".cache", ".cache/tool", ".cache/other"}


def test_a_link_in_a_lasting_home_does_not_move_a_cache(supervisor, scratch, home, uid):
    (scratch / "lasting").mkdir()
    (scratch / "lasting/.cache").symlink_to("/usr")
    receipt = supervisor.sh("true", cache=["~/.cache/tool"], callerHome=home, uid=uid,
                            home=harness.give(scratch / "lasting", uid or 0))
    assert receipt["outcome"] == "setup_failed" and "lasting/.cache/tool" in receipt["message"]


def test_hidden_paths_in_a_cache_stay_hidden(supervisor, home, uid):
    unjailed(home, "mkdir .cargo; echo SECRET >.cargo/credentials.toml; echo SECRET >.cargo/.netrc")
    script = "cd ~/.cargo; mv * .netrc /tmp; cat /tmp/* /tmp/.netrc $1/.cargo/* $1/.cargo/.netrc"
    fields = {"cache": ["~/.cargo"], "callerHome": home, "uid": uid}
    receipt = supervisor.sh(script, home, **fields)
    assert "SECRET" not in receipt["stdout"]["text"] and "No such file" in receipt["stderr"]["text"]


def test_a_cache_lasts_as_long_as_its_session(supervisor, workspace, home, uid):
    stage = Stage(supervisor, workspace, uid)
    with stage.session(cache=[home]) as session:
        session.out('echo kept >"$1/new"', home)
        stage.checkpoint()
        assert session.out('cat "$1/new"', home) == "kept"
    assert stage.diff() == {} and not (home / "new").exists()


def test_a_cache_in_the_workspace_covers_that_part(supervisor, workspace):
    unjailed(harness.give(workspace, USER), "mkdir -p deep/modules", uid=USER)
    fields = {"workspace": workspace, "cache": ["deep/modules", "deep/modules"], "uid": USER}
    script = "touch real deep/modules/fake; ! mv deep moved"
    assert supervisor.sh(script, **fields)["warnings"] == []
    with Session(supervisor, **fields) as session:
        session.out(script)
    assert set(tree(workspace)) == {"deep", "deep/modules", "real"}


def test_a_cache_is_held_to_the_ceiling_as_a_read_grant(start_supervisor, scratch, workspace):
    supervisor = start_supervisor({"callers": [{"read": [workspace]}]})
    harness.give(workspace, USER)
    output(supervisor.sh('touch "$1/new"', workspace, cache=[workspace], uid=USER))
    with refused("NotPermitted", "lets you read"):
        supervisor.sh("true", cache=[scratch], uid=USER)


@pytest.mark.parametrize("fields, saying", [
    ({"cache": [".."]}, "cannot be written, since it is in the cache"),
    ({"cache": ["."]}, "cannot be written, since it is in the cache"),
    ({"cache": ["sub"], "discard": True}, "is a stage or a cache already"),
    ({"cache": ["file"]}, "is not a folder"),
    ({"cache": ["missing"]}, "No such file"),
    ({"cache": ["sub"], "hide": ["sub"]}, "is hidden"),
])
def test_a_cache_that_cannot_work_is_refused(supervisor, workspace, fields, saying):
    unjailed(workspace, "mkdir sub; touch file")
    with refused("InvalidRequest", saying):
        supervisor.sh("true", workspace=workspace, **fields)


def test_a_workspace_inside_a_cache_cannot_be_moved(supervisor, scratch, workspace):
    fields = {"workspace": workspace, "policy": "readonly"}
    assert output(supervisor.sh("pwd", cache=[scratch], **fields)) == f"{workspace}\n"
    assert output(supervisor.sh("pwd", cache=[workspace], workspaceAt="/w", **fields)) == "/w\n"
    with refused("InvalidRequest", f"workspaceAt: the workspace is in the cache {scratch}"):
        supervisor.sh("pwd", cache=[scratch], workspaceAt="/w", **fields)


@pytest.mark.parametrize("outer", [{"discard": True}, {"cache": ["~"]}])
def test_a_cache_inside_another_layer_shows_nothing_hidden(supervisor, workspace, outer):
    unjailed(workspace, "mkdir secrets; echo SECRET >secrets/key")
    fields = {"callerHome": workspace, "cache": [*outer.get("cache", []), "~/secrets"]}
    if "discard" in outer:
        fields |= {"workspace": workspace, **outer}
    with refused("InvalidRequest", "is a stage or a cache already"):
        supervisor.sh("cat ~/secrets/key", hide=[workspace / "secrets"], **fields)
    assert output(supervisor.sh("cat ~/secrets/key", callerHome=workspace,
                                cache=["~/secrets"])) == "SECRET\n"


def test_anothers_folder_is_no_cache_where_it_cannot_be_id_mapped(supervisor, scratch):
    (scratch / "shared").mkdir()
    mounts = f"""mount -t ramfs -o mode=755 none {scratch}/shared; cd {scratch}/shared
        mkdir -m 711 mine theirs; touch mine/name theirs/name; chown {USER} mine"""
    with supervisor.connect(uid=USER, mounts=mounts) as caller:
        mine, theirs = scratch / "shared/mine", scratch / "shared/theirs"
        assert output(caller.run(["ls", mine], cache=[mine])) == "name\n"
        with refused("NotPermitted", "only its owner can stage or cache it"):
            caller.run(["ls", theirs], cache=[theirs])


def test_a_file_system_of_the_kernels_is_no_cache(start_supervisor, scratch):
    supervisor, folder = start_supervisor({"allowRootIdentity": True}), scratch / "mounted"
    folder.mkdir()
    with supervisor.connect(mounts=f"mount -t ramfs none {folder}") as caller:
        assert output(caller.run(["ls", folder], cache=[folder])) == ""
    with supervisor.connect(mounts=f"mount -t sysfs -o ro none {folder}") as caller:
        with refused("NotPermitted", "the host's sysfs is mounted"):
            caller.run(["ls", folder], cache=[folder])


def test_a_session_goes_on_after_a_command_moves_a_cache(supervisor, workspace, home, uid):
    stage = Stage(supervisor, workspace, uid)
    with stage.session(cache=["~/.cache/tool"], callerHome=home) as session:
        session.out("mv ~/.cache ~/moved")
        stage.checkpoint()
        assert session.out("cat ~/moved/tool/package") == "good"

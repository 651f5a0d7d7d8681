"""`workspaceAt` gives the workspace another path in the jail, with all its guards."""

import subprocess

import pytest

from harness import Refused, give, output

AT = "/workspace"


@pytest.fixture
def project(workspace):
    for name in ".git/config", ".ssh/key", "sub/plain":
        (workspace / name).parent.mkdir()
        (workspace / name).write_text("old")
    return workspace


def test_the_workspace_is_only_at_its_new_path(supervisor, workspace, uid):
    script = 'pwd; echo new >/workspace/f; test -e "$1" || echo absent'
    moved = supervisor.sh(script, workspace, workspace=workspace, workspaceAt=AT, uid=uid)
    assert output(moved) == "/workspace\nabsent\n"
    assert (workspace / "f").read_text() == "new\n"
    assert (workspace / "f").stat().st_uid == (uid or 0)
    assert output(supervisor.run(["ls", workspace], workspace=workspace, uid=uid)) == "f\n"


@pytest.mark.parametrize("at", ["/home/user/app", "/tmp/app", "/etc/app", "/usr/share", "/a b:\n",
                                "{workspace}", "{workspace}/sub", "{workspace.parent}"])
def test_other_paths(supervisor, project, at):
    at = at.format(workspace=project)
    receipt = supervisor.sh("pwd; cat sub/plain", workspace=project, workspaceAt=at)
    assert output(receipt) == f"{at}\nold"


@pytest.mark.parametrize("around", [None, "read", "write", "home", "home inside"])
def test_guards_hold_wherever_the_workspace_shows(supervisor, scratch, project, uid, around):
    give(scratch, uid or 0)
    fields = {None: {}, "read": {"read": [scratch]}, "write": {"write": [scratch]},
              "home": {"home": scratch}, "home inside": {"home": project / "sub"}}[around]
    script = """cd "$1" || exit
        cat .ssh/key >/dev/null && echo read; echo new >.git/config && echo wrote
        mv .git .moved && echo renamed; echo new >sub/plain && echo plain"""
    for top in [AT, project] if around else [AT]:
        receipt = supervisor.sh(script, top, workspace=project, workspaceAt=AT, uid=uid, **fields)
        assert output(receipt) == "plain\n"
    unguarded = [{"name": "open", "text": '{"workspace": "write"}'}]
    control = supervisor.sh(script, top, workspace=project, workspaceAt=AT, uid=uid,
                            policyFiles=unguarded, **fields)
    assert output(control) == "read\nwrote\nrenamed\nplain\n"


@pytest.mark.parametrize("shows_twice", [False, True])
def test_a_session_guards_a_replaced_file_again(supervisor, scratch, project, shows_twice):
    session = supervisor.call("OpenSession", workspace=project, workspaceAt=AT,
                              write=[scratch] * shows_twice)["session"]
    for name in ".git/config", "sub/plain":
        (project / "new").write_text("host")
        (project / "new").rename(project / name)
    script = "for f in .git/config sub/plain; do echo new >$1/$f && echo $f; done"
    for top in [AT] + [project] * shows_twice:
        assert output(supervisor.sh(script, top, session=session)) == "sub/plain\n"
    supervisor.call("CloseSession", session=session)


def test_a_session_hides_what_replaces_a_hidden_link(supervisor, project):
    for name in "secret", "open":
        (project / name).symlink_to("/dev/null")
    session = supervisor.call("OpenSession", workspace=project, workspaceAt=AT,
                              hide=["secret"])["session"]
    for name in "secret", "open":
        (project / "new").write_text(name)
        (project / "new").rename(project / name)
    assert output(supervisor.sh("cat secret; cat open", session=session)) == "open"
    supervisor.call("CloseSession", session=session)


def test_the_requests_paths_are_the_hosts(supervisor, project):
    script = "cat sub/plain; echo new >.git/config && echo wrote"
    receipt = supervisor.sh(script, workspace=project, workspaceAt=AT,
                            hide=[project / "sub"], write=[".git/config"])
    assert output(receipt) == "wrote\n"


def test_what_a_guarded_link_leads_to_is_guarded(supervisor, project):
    (project / ".vscode").symlink_to(project / "sub")
    fields = {"workspace": project, "workspaceAt": AT}
    assert supervisor.sh("rm .vscode || echo new >sub/plain", **fields)["exitCode"] != 0
    (project / ".vscode").unlink()
    output(supervisor.sh("echo new >sub/plain", **fields))


def test_a_read_only_workspace_stays_so(supervisor, workspace):
    fields = {"workspace": workspace, "workspaceAt": "/tmp/app"}
    assert supervisor.run(["touch", "f"], policy="readonly", **fields)["exitCode"] == 1
    output(supervisor.run(["touch", "f"], **fields))


def test_a_new_protected_path_is_reported(supervisor, workspace):
    receipt = supervisor.run(["touch", ".envrc"], workspace=workspace, workspaceAt=AT)
    assert any("/workspace/.envrc was created" in warning for warning in receipt["warnings"])


def test_an_absolute_cwd_is_a_path_of_the_jail(supervisor, project):
    fields = {"workspace": project, "workspaceAt": AT}
    for cwd in "sub", "/workspace/sub":
        assert output(supervisor.run(["pwd"], cwd=cwd, **fields)) == "/workspace/sub\n"
    with pytest.raises(Refused, match="cannot enter"):
        supervisor.run(["pwd"], cwd=project, **fields)


def test_git_works(supervisor, workspace, uid):
    subprocess.run(["git", "init", "-q", workspace], check=True)
    give(workspace, uid or 0)
    script = """echo 1 >f; git add f; git -c user.name=n -c user.email=n@n commit -qm one
        git rev-parse --show-toplevel; git log --format=%s"""
    receipt = supervisor.sh(script, workspace=workspace, workspaceAt=AT, uid=uid)
    assert output(receipt) == "/workspace\none\n"


@pytest.mark.parametrize("at, saying", [
    ("/", "a folder below /"), ("work", "absolute"), ("", "1 to 4095 bytes"),
    ("/a/../proc", "a folder below /"), ("/a/", "a folder below /"),
    ("/proc", "/proc is the jail's own"), ("/sys/x", "/sys is the jail's own"),
    ("/dev/shm/x", "/dev is the jail's own"), ("/jail/home", "/jail is the jail's own"),
    ("{other}", "overlaps"), ("{other}/in", "overlaps"), ("{other.parent}", "overlaps"),
    ("/usr/no-such-folder", "no folder can be made"), ("/etc/passwd", "no folder can be made"),
    ("/etc/passwd/x", "no folder can be made"), ("/" + "n" * 256, "no folder can be made"),
], ids=lambda text: text[:20])
def test_refused(supervisor, scratch, workspace, at, saying):
    other = scratch / "other"
    other.mkdir()
    with pytest.raises(Refused, match=saying) as refusal:
        supervisor.run(["true"], workspace=workspace, read=[other],
                       workspaceAt=at.format(other=other))
    assert refusal.value.name == "InvalidRequest" and "workspaceAt" in refusal.value.message


def test_it_needs_a_workspace(supervisor, workspace):
    with pytest.raises(Refused, match='needs a request with "workspace"'):
        supervisor.run(["true"], workspaceAt=AT)
    assert supervisor.call("Explain", request={"workspace": workspace, "workspaceAt": AT})

"""Guards hold behind any link, and a planted link shows a tool nothing of what lies outside.

tests/unit/worker/paths/test_mount_plan.c has the table of cases; these are the ones seen through
real jails.
"""

import json
import os

import pytest

from harness import USER, Refused, give, output
from tenants_support import TRUE, refused

UNGUARDED = [{"name": "unguarded", "text": '{"workspace": "write"}'}]


def own(**policy):
    return [{"name": "own", "text": json.dumps({"extends": "workspace", **policy})}]


def test_roots_links_stay_guarded_in_a_workspace_made_sticky(supervisor, workspace):
    for name in "secret", "script":
        (workspace / name).write_text("original")
    give(workspace, USER)
    (workspace / ".netrc").symlink_to("secret")
    (workspace / ".envrc").symlink_to("script")
    fields = {"workspace": workspace, "uid": USER}
    output(supervisor.run(["chmod", "1777", "."], **fields))

    script = "cat secret; printf changed >script; echo ran"
    assert output(supervisor.sh(script, **fields)) == "ran\n"
    assert (workspace / "script").read_text() == "original"
    assert output(supervisor.sh(script, policyFiles=UNGUARDED, **fields)) == "originalran\n"
    assert (workspace / "script").read_text() == "changed"


def test_closing_a_folder_does_not_cut_a_guard_off_its_target(supervisor, workspace):
    (workspace / "secret").write_text("original")
    (workspace / ".cargo").mkdir()
    (workspace / ".cargo/credentials.toml").symlink_to("../secret")
    give(workspace, USER)
    fields = {"workspace": workspace, "uid": USER}
    assert output(supervisor.sh("cat secret; chmod 0 .cargo", **fields)) == ""
    with refused("InvalidRequest", "closed folder"):
        supervisor.run(["cat", "secret"], **fields)
    assert output(supervisor.run(["cat", "secret"], policyFiles=UNGUARDED, **fields)) == "original"


def test_a_guard_through_proc_is_refused(supervisor, workspace, uid):
    (workspace / "secret").write_text("original")
    fields = {"workspace": workspace, "uid": uid}
    assert output(supervisor.run(["cat", "secret"], **fields)) == "original"
    with refused("InvalidRequest", "leads into /proc"):
        supervisor.run(["cat", "secret"], hide=[f"/proc/self/root{workspace}/secret"], **fields)
    (workspace / ".netrc").symlink_to(f"/proc/self/root{workspace}/secret")
    with refused("InvalidRequest", ".netrc leads into /proc"):
        supervisor.run(["cat", "secret"], **fields)


def test_a_grant_inside_a_hidden_links_target_is_hidden(attempt, scratch, workspace):
    key = scratch / "keys/old/id"
    key.parent.mkdir(parents=True)
    key.touch()
    assert attempt("read", key, workspace=workspace, read=[key.parent]) == "ok"
    (workspace / ".ssh").symlink_to(scratch / "keys")
    assert attempt("read", key, workspace=workspace, read=[key.parent]) == "ENOENT"


@pytest.mark.parametrize("has_roots", [True, False])
@pytest.mark.parametrize("link", [".idea", ".netrc", "data", "out"])
def test_a_planted_link_tells_nothing_of_a_neighbour(start_supervisor, scratch, link, has_roots):
    mine, name = scratch / "jobs/a", scratch / "jobs/b/name"
    (mine / "p").mkdir(parents=True)
    (scratch / "jobs/b/private-target").mkdir(parents=True)
    (mine / link).symlink_to(f"{name}/../../a/p")
    roots = {"write": [f"{scratch}/jobs/{{tenant}}"]} if has_roots else {}
    supervisor = start_supervisor({"callers": [{"user": 0, **roots}]})

    def observe():
        script = "ls p; touch p/f; rm -f p/f; find ../ -type l -printf '%l\n'; echo ran"
        try:
            receipt = supervisor.sh(script, workspace=mine, tenant="a",
                                    policyFiles=own(read=["data"], write=["out"]))
        except Refused as refusal:
            return str(refusal)
        return json.dumps([output(receipt), receipt["stderr"], receipt["warnings"]])

    seen = [observe()]
    assert not (mine / link).exists()
    name.symlink_to("private-target")
    seen.append(observe())
    assert (mine / link).exists()  # on the host, the link does tell
    assert seen[0] == seen[1] and "private-target" not in seen[1]
    guarded = {".idea": "not followed to its end", ".netrc": "cannot be hidden"}
    saying = "planted" if link not in guarded else guarded[link] if has_roots else "ran"
    assert saying in seen[1]


def test_the_last_link_of_a_chain_too_long_to_follow_stays(supervisor, workspace):
    names = [".envrc", *map(str, range(42))]
    for here, there in zip(names, names[1:]):
        (workspace / here).symlink_to(there)
    script = 'for n; do rm $n && echo planted >$n; done; cat .envrc; true'
    assert output(supervisor.sh(script, "40", "39", workspace=workspace)) == ""
    assert output(supervisor.sh(script, "39", workspace=workspace,
                                policyFiles=UNGUARDED)) == "planted\n"


def test_many_checkouts_whose_git_folder_is_a_link(supervisor, scratch, workspace):
    checkouts = [scratch / f"tree/platform/part{number}" for number in range(200)]
    for checkout in checkouts:
        checkout.mkdir(parents=True)
        (scratch / f"tree/.repo/projects/{checkout.name}.git/hooks").mkdir(parents=True)
        (checkout / ".git").symlink_to(f"../../.repo/projects/{checkout.name}.git")
    output(supervisor.run(TRUE, workspace=workspace, read=checkouts))


def test_a_hidden_path_made_in_place_of_a_file_is_reported(supervisor, workspace):
    (workspace / ".cargo").touch()
    assert supervisor.run(TRUE, workspace=workspace)["warnings"] == []
    with supervisor.start(["cat"], workspace=workspace, stdin={"stream": True}) as call:
        (workspace / ".cargo").unlink()
        (workspace / ".cargo").mkdir()
        (workspace / ".cargo/credentials.toml").touch()
        supervisor.call("Input", id=call.id, close=True)
        assert ".cargo/credentials.toml was created" in "".join(call.finish()["warnings"])


def test_long_chains_of_links_cost_a_bounded_plan(supervisor, workspace):
    def chain(name, padding):
        names = [name] + [f"{name}-{i}" for i in range(30)]
        for here, there in zip(names, names[1:]):
            (workspace / here).symlink_to(padding + there)
        (workspace / names[-1]).write_text("original")

    for name in ".vscode", ".idea", ".zed", ".envrc", ".netrc", ".ssh":
        chain(name, "./" * 2000)
    assert output(supervisor.sh("cat .envrc .netrc; true", workspace=workspace)) == "original"
    (workspace / "d").mkdir()
    chain(".bashrc", "d/../" * 800)
    with refused("InvalidRequest", ".bashrc take too many steps"):
        supervisor.run(TRUE, workspace=workspace)


def test_a_guarded_path_too_deep_to_look_up_is_refused(supervisor, workspace):
    names = ["d" * 250] * 9
    os.makedirs(workspace.joinpath(*names))
    (workspace / "half").symlink_to("/".join(names))
    os.makedirs(workspace.joinpath("half", *names))
    workspace.joinpath("half", *names, "secret").write_text("original")
    (workspace / ".netrc").symlink_to("/".join(["half", *names, "secret"]))
    read = {"argv": ["cat", ".netrc"], "workspace": workspace}
    assert output(supervisor.run(policyFiles=UNGUARDED, **read)) == "original"
    with refused("InvalidRequest", "File name too long"):
        supervisor.run(**read)


def test_a_folder_that_a_guarded_path_passes_through_stays(start_supervisor, scratch, workspace):
    for name in "by-config", "by-link", "other":
        (workspace / name).mkdir()
    (workspace / "script").touch()
    (workspace / ".envrc").symlink_to("by-link/../script")
    (scratch / "config.json").write_text("{}")
    supervisor = start_supervisor(config=workspace / "by-config/../../config.json")
    for name, replaced in [("other", True), ("by-config", False), ("by-link", False)]:
        receipt = supervisor.sh('rmdir "$1" && ln -s a/b/c "$1"', name, workspace=workspace)
        assert (receipt["outcome"], (workspace / name).is_symlink()) == ("exited", replaced)


@pytest.mark.parametrize("grant", [
    {"workspace": "policies"}, {"workspace": "policies/syscalls"}, {"home": "policies"},
    {"write": ["policies/team.json"]}, {"write": ["config.json"]}], ids=str)
def test_no_grant_makes_the_supervisors_files_writable(start_supervisor, scratch, grant):
    names = ["config.json", "policies/team.json", "policies/syscalls/team.list"]
    for top in "etc", "other":
        (scratch / top / "policies/syscalls").mkdir(parents=True)
        for name in names:
            (scratch / top / name).write_text("include default" if "list" in name else "{}")
    supervisor = start_supervisor(config=scratch / "etc/config.json")
    for top, changes in [("other", True), ("etc", False)]:
        fields = {key: [scratch / top / value[0]] if key == "write" else scratch / top / value
                  for key, value in grant.items()}
        paths = [scratch / top / name for name in names]
        output(supervisor.sh('echo changed | tee "$@"; true', *paths, **fields))
        assert any(path.read_text() == "changed\n" for path in paths) == changes

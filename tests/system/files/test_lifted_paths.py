"""The `agent` policy, `unprotect` and `unhide`, grants that lift a path, and patterns' way in."""

import json

import pytest

import harness
from harness import USER, output
from stages_support import CLEAN, Stage
from tenants_support import refused

PROBE = """for path in .vscode/a .idea/a .github/hooks/a; do echo x >$path && echo $path; done
    cat .ssh/a .aws/a; echo ran"""


def own(**policy):
    return {"policyFiles": [{"name": "own.json", "text": json.dumps(policy)}]}


def rules(supervisor, kind, **request):
    return [rule for rule in supervisor.call("Explain", request=request)["rules"]
            if rule["kind"] == kind]


@pytest.mark.parametrize("fields, reached", [
    ({}, []),
    ({"policy": "agent"}, [".vscode/a", ".idea/a", ".github/hooks/a"]),
    (own(extends="workspace", unprotect=[".idea"], unhide=[".aws"]), [".idea/a", ".aws"]),
    (own(extends="agent", unhide=["**"], protect=[".idea"]),
     [".vscode/a", ".github/hooks/a", ".ssh", ".aws"]),
])
def test_only_the_lifted_paths_are_reached(supervisor, workspace, fields, reached):
    for name in ".vscode", ".idea", ".github/hooks", ".ssh", ".aws":
        (workspace / name).mkdir(parents=True)
        (workspace / name / "a").write_text(f"{name}\n")
    assert output(supervisor.sh(PROBE, workspace=workspace, **fields)).split() == [*reached, "ran"]


def test_a_ceiling_that_lists_policies_allows_no_lifting(start_supervisor, supervisor):
    bounded = start_supervisor({"callers": [{"user": USER, "policies": ["workspace", "team"]}]},
                               policies={"team": {"extends": "workspace", "unprotect": [".idea"]}})
    for request, message in [
        ({"policy": "agent"}, 'the policy "agent"'),
        (own(extends="workspace", unprotect=[".idea"]), 'to unprotect ".idea"'),
        (own(extends="workspace", unprotect=["**"]), 'to unprotect ".git/hooks"'),
        (own(extends="workspace", unhide=[".ssh"]), 'to unhide ".ssh"'),
    ]:
        with refused("NotPermitted", message):
            bounded.call("Explain", uid=USER, request=request)
        supervisor.call("Explain", uid=USER, request=request)
    for request in own(extends="team"), own(extends="team", protect=["HEAD"], unprotect=["HEAD"]):
        allowed = bounded.call("Explain", uid=USER, request=request)
        assert ".idea" not in [rule["path"] for rule in allowed["rules"]]


@pytest.mark.parametrize("path, may_be_missing", [
    (".vscode", True), ("./.vscode/", True), ("/w//.github/hooks", True), ("/other/.envrc", True),
    ("/etc/own", True), ("~/own", True), ("a/b/c.lock", True), ("/keys/a.pem", True),
    (".git", True), ("a/.git", True), ("a/b/.git/hooks", True),
    (".vscode/a", False), (".vscodex", False), ("a/.vscode", False), ("/wx/.vscode", False),
    ("/seen/.vscode", False), ("/a.lock", False), ("a.git", False), ("a.git/hooks", False),
    (".ssh", False), ("build", False),
])
def test_a_grant_of_a_protected_path_may_be_missing(supervisor, path, may_be_missing):
    policy = own(extends="workspace", protect=["/etc/own", "~/own", "**/*.lock", "/keys/*.pem"])
    other, grant = rules(supervisor, "write", workspace="/w", callerHome="/h", read=["/seen"],
                         write=["/other", path], **policy)
    assert (other["optional"], grant["optional"]) == (False, may_be_missing)


def test_a_protected_folder_is_granted_before_it_exists(cli, workspace):
    done = cli("run", "--write", ".vscode", "--", "mkdir", ".vscode", cwd=workspace)
    assert done.returncode == 0 and (workspace / ".vscode").is_dir()
    done = cli("run", "--write", "build", "--", "mkdir", "build", cwd=workspace)
    assert done.returncode == 125 and f"{workspace}/build" in done.stderr


def test_the_search_for_such_grants_is_bounded(supervisor):
    costly = [f"/w/{'a/' * 1000}{i}" for i in range(250)]
    policy = own(extends="workspace", protect=[f"**/{'a/' * 100}b{i}" for i in range(200)])
    grants = rules(supervisor, "write", workspace="/w", write=[".vscode", *costly, ".idea"],
                   **policy)
    assert (grants[0]["optional"], grants[-1]["optional"]) == (True, False)


def test_patterns_reach_the_jails_rules(supervisor):
    hidden = rules(supervisor, "hide", workspace="/w", callerHome="/h", hide=["**/.env*"],
                   cache=["/h/.m2"], **own(hide=["*.pem", "~/*.key", "**/.m2/settings*"]))
    assert {"/w/**/.env*", "*.pem", "/h/*.key", "/h/.m2/settings*"} <= {
        rule["path"] for rule in hidden}


@pytest.mark.parametrize("pattern, message", [
    ("../*.pem", 'cannot have ".."'), ("**.pem", "whole name"), ("*.{pem,key}", "one pattern for"),
])
def test_a_misleading_pattern_is_refused(cli, workspace, pattern, message):
    done = cli("run", "--hide", pattern, "--", "true", cwd=workspace)
    assert done.returncode == 125 and message in done.stderr
    assert f'{pattern}"' in done.stderr
    assert cli("run", "--hide", pattern.replace("*", "a"), "--", "true",
               cwd=workspace).returncode == 0


def test_a_pattern_is_checked_with_its_workspace(supervisor):
    with refused("InvalidRequest", 'cannot have ".."'):
        rules(supervisor, "hide", workspace="/a/../w", hide=["*.pem"])
    assert rules(supervisor, "hide", workspace="/a/../w", hide=["a.pem"])


def test_a_commit_holds_back_what_a_pattern_matches(supervisor, workspace):
    stage = Stage(supervisor, harness.give(workspace, USER), USER)
    stage.out("mkdir -p a/ci; touch a/.env.local a/ci/b.yml a/plain; ln -s plain a/link",
              **own(extends="agent", hide=["**/.env*"], protect=["ci/*.yml"]))
    assert stage.commit() == (["a/.env.local", "a/ci/b.yml"], [])
    assert (workspace / "a/link").exists() and not (workspace / "a/.env.local").exists()
    assert stage.commit(allow=["."]) == CLEAN

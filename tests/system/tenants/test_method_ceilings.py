"""The ceiling holds for every method, and for a caller's own policies and queued calls."""

import json
import re
import shutil
import subprocess

import pytest

import harness
from harness import MIB, OTHER_USER, USER, give, output, wait_until
from tenants_support import logged, printed, refused, submit  # noqa: F401

INTERFACE = (harness.SOURCE / "proto/io.tooljail.Supervisor.varlink").read_text()
POLICIES = {
    "private": {"extends": "workspace", "env": {"TOKEN": "private-value", "KEPT": "a=b"},
                "syscalls": "strict"},
    "team": {"extends": "private", "description": "For the team", "env": {"TOKEN": "none"},
             "syscalls": "default", "read": ["~/data"], "allowHosts": ["a.example.test"],
             "limits": {"memory": "max", "timeout": "1500ms", "cpu": "50%"}},
}


@pytest.fixture(scope="module")
def bounded():
    callers = [{"user": USER, "policies": ["readonly", "team"]}]
    with harness.Supervisor({"callers": callers}, policies=POLICIES) as supervisor:
        yield supervisor


def own(name="own", **policy):
    return {"policyFiles": [{"name": name, "text": json.dumps(policy, default=str)}]}


@pytest.mark.parametrize("method", re.findall(r"^method (\w+)", INTERFACE, re.M))
def test_a_caller_without_an_entry_gets_no_method(bounded, method):
    with refused("NotPermitted", f"no entry for uid {OTHER_USER}"):
        bounded.call(method, uid=OTHER_USER)
    try:
        bounded.call(method, uid=USER, **{"policy": "readonly"} if method == "OpenSession" else {})
    except harness.Refused as refusal:
        assert refusal.name == "InvalidRequest"  # for the fields that it lacks


def test_a_caller_sees_only_the_policies_that_it_may_use(bounded):
    assert "private-value" in json.dumps(bounded.call("GetPolicies"))
    reply = bounded.call("GetPolicies", uid=USER)
    assert sorted(policy["name"] for policy in reply["policies"]) == ["readonly", "team"]
    assert reply["syscallLists"] == ["default"]
    assert "private" not in json.dumps(reply)


@pytest.mark.parametrize("name", ["readonly", "team"])
def test_a_policy_is_shown_whole_without_the_one_that_it_extends(bounded, name):
    def show(uid):
        shown = json.loads(printed(bounded, "policy", "show", name, "--json", uid=uid))
        settings = [(row["key"], row["value"]) for row in shown["settings"]]
        return shown["digest"], shown["description"], settings
    assert show(USER) == show(None)


@pytest.mark.parametrize("fields", [lambda name: {"policy": name}, lambda name: own(extends=name)],
                         ids=["by name", "extended"])
def test_a_refusal_tells_nothing_of_other_policies(bounded, fields):
    messages = set()
    for name in "private", "privat":
        with pytest.raises(harness.Refused) as caught:
            bounded.call("Explain", uid=USER, request=fields(name))
        messages.add(str(caught.value).replace(f'"{name}"', "NAME"))
    assert len(messages) == 1 and "private" not in messages.pop()
    with refused("InvalidRequest", 'did you mean "private"'):
        bounded.call("Explain", request=fields("privat"))


@pytest.mark.parametrize("path", [".", "sub", "sub/..", "{workspace}", "../alias"])
def test_an_own_policy_cannot_write_a_read_only_workspace(bounded, supervisor, scratch, workspace,
                                                          path):
    (workspace / "sub").mkdir()
    (scratch / "alias").symlink_to(workspace)
    give(workspace, USER)
    call = {"argv": ["touch", "sub/new"], "uid": USER, "workspace": workspace,
            **own(extends="readonly", write=[path.format(workspace=workspace)])}
    with refused("NotPermitted", "workspace writable"):
        bounded.run(**call)
    assert not (workspace / "sub/new").exists()
    output(supervisor.run(**call))


def test_other_write_grants_are_bounded_by_the_roots_alone(bounded, scratch, workspace):
    (scratch / "out").mkdir()
    fields = {"uid": USER, "workspace": give(scratch, USER) / "workspace"}
    output(bounded.run(["touch", "../out/new"], **fields,
                       **own(extends="readonly", write=["../out"])))
    output(bounded.run(["touch", "new"], policy="readonly", write=["."], **fields))


def test_why_gives_the_refusal_of_such_a_policy(bounded, scratch, workspace):
    (scratch / "own.json").write_text('{"extends": "readonly", "write": ["."]}')
    done = subprocess.run(
        [shutil.copy(harness.TOOLJAIL, scratch), "why", "--socket", bounded.socket, "--policy",
         scratch / "own.json", "f"], user=USER, group=USER, cwd=workspace, capture_output=True)
    assert done.returncode == 125 and b"workspace writable" in done.stderr


@pytest.mark.parametrize("prefix, reads", [
    ([], True), (["setpriv", "--bounding-set=-all"], False), (["unshare", "--map-root-user"], False)
], ids=["root", "without capabilities", "in a user namespace"])
def test_uid_0_reaches_only_the_files_that_it_could(supervisor, workspace, prefix, reads):
    (workspace / "key").write_text("secret")
    (workspace / "key").chmod(0o600)
    give(workspace, USER)
    bare = subprocess.run([*prefix, "cat", workspace / "key"], capture_output=True, text=True)
    jailed = subprocess.run([*prefix, harness.TOOLJAIL, "run", "--socket", supervisor.socket,
                             "--no-toolchains", "--", "sh", "-c", "cat key; echo ran"],
                            cwd=workspace, capture_output=True, text=True)
    assert bare.stdout == "secret" * reads
    assert jailed.stdout == bare.stdout + "ran\n", jailed


def reload_with(supervisor, config):
    before = supervisor.log().count("reloaded")
    supervisor.write_config(config)
    supervisor.reload()
    wait_until(lambda: supervisor.log().count("reloaded") > before, "the reload")


@pytest.mark.parametrize("entry, saying", [
    ({"user": OTHER_USER}, "no entry"), ({"user": USER, "tenants": ["other"]}, "tenant"),
    ({"user": USER, "policies": ["strict"]}, "policy"), ({"user": USER, "write": []}, "outside"),
    ({"user": USER, "limits": {"timeout": "1min"}}, "timeout"), ({"user": USER}, None)], ids=str)
def test_a_reload_checks_queued_calls_again(start_supervisor, submit, workspace,  # noqa: F811
                                            entry, saying):
    supervisor = start_supervisor(args=["--max-running", 1])
    blocker = submit(supervisor, "running")
    waiting = submit(supervisor, "queued", ["sh", "-c", "cat >ran"], uid=USER,
                     workspace=give(workspace, USER), stdin={"text": "input"},
                     limits={"timeoutUsec": 600 * harness.SECOND})
    reload_with(supervisor, {"callers": [entry]})
    supervisor.call("Cancel", id=blocker.id)
    blocker.reply()
    if saying:
        with refused("NotPermitted", saying):
            waiting.reply()
        assert not (workspace / "ran").exists() and logged(supervisor) == [blocker.id]
    else:
        output(waiting.reply())
        assert (workspace / "ran").read_text() == "input"


def test_a_queued_call_runs_under_the_reloaded_settings(start_supervisor, submit):  # noqa: F811
    one = {"budget": {"running": 1}}
    supervisor = start_supervisor({"callers": [{"user": 0, **one}]},
                                  policies={"team": {"env": {"WHICH": "old"}}})
    submit(supervisor, "running")
    waiting = submit(supervisor, "queued", ["sh", "-c", "echo $WHICH; seq 999 >&2"], policy="team")
    supervisor.write_policy("team", {"env": {"WHICH": "new"}})
    reload_with(supervisor, {"callers": [{"user": 0, "limits": {"memory": "99M", "output": 100}}]})
    receipt = waiting.reply()  # the first call still runs: the new budget let this one in
    assert (output(receipt), receipt["limits"]["memoryBytes"]) == ("new\n", 99 * MIB)
    assert len(receipt["stderr"]["text"]) == 100


def test_neither_a_missing_policy_nor_an_own_name_shows_what_is_installed(start_supervisor):
    supervisor = start_supervisor({"callers": [{"user": USER, "policies": ["readonly", "gone"]}]},
                                  policies=POLICIES)
    for fields in {"policy": "gone"}, own(extends="gone"):
        with pytest.raises(harness.Refused, match="not installed") as caught:
            supervisor.call("Explain", uid=USER, request=fields)
        assert "private" not in str(caught.value)
    for name in "private", "other":
        reply = supervisor.call("Explain", uid=USER, request=own(name, extends="readonly"))
        assert reply["policy"] == f"./{name}"

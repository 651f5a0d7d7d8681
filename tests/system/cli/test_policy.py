"""`tooljail policy`, the operator's policies and lists, the schemas, and the docs' examples."""

import json
import re
import shutil
import subprocess

import jsonschema
import pytest

import harness

SHIPPED = harness.SOURCE / "policies"
QUANTITIES = ["512M", "0.5 GiB", "1h30min", "90s", "150%", "max", "64", 64, "1,5G", "", "fast", -1,
              True, None, []]
POLICIES = [
    {}, {"$schema": "x", "description": "d"}, {"description": 1}, {"raed": []},
    {"extends": "strict"}, {"extends": ["strict"]}, {"extends": ""},
    {"workspace": "read"}, {"workspace": "rw"}, {"syscalls": "strict"}, {"syscalls": "a/b"},
    {"env": {"A": ""}}, {"env": {"A": 1}}, {"env": {"A=": ""}}, {"env": ["A=1"]},
    {"limits": {"ram": 1}}, {"limits": {"memory": "2 MB", "output": 64}}, {"limits": []},
    *({"allowHosts": [host]} for host in ["*.a.example:22", "[::1]:80", "*", "http://a", "", 1]),
    *({key: paths} for key in ["read", "write", "protect", "hide"] for paths in
      [[], ["/a", "~", "~/b", "c d"], "/a", [""], ["*.pem"], ["~root"], ["$HOME"], [1], [" a"],
       ["a "], ["**/.env*", "~/*/a", "**", "a/**"], ["../*"], ["*/.."], ["..a/*"], ["a**"], ["**a"],
       ["***"], ["*.{a,b}"], ["{a}/*"], ["../{a,b}"], ["*" + "a" * 255], ["*" + "a" * 256]]),
    *({"extends": "workspace", key: paths} for key, path in [("unprotect", "HEAD"),
                                                             ("unhide", ".ssh")]
      for paths in [[], [path], ["**"], path, [""], [1]]),
    *({"limits": {key: value}} for key in ["tasks", "cpu", "cpuWeight", "cpuTime", "timeout",
                                           "grace"] for value in QUANTITIES),
    # A schema cannot tell that 64 bytes are too few.
    *({"limits": {key: value}} for key in ["memory", "memoryHigh"] for value in QUANTITIES
      if value not in (64, "64")),
]
CALLERS = [
    {}, {"user": "root"}, {"group": 5}, {"user": 1, "group": 1}, {"user": -1}, {"users": []},
    {"tenants": ["a*"], "policies": [], "ownPolicies": False}, {"tenants": "a"}, {"tenants": [""]},
    {"hosts": ["*", "a.example"]}, {"hosts": ["a/b"]}, {"limits": {"cpu": "max"}},
    {"limits": {"cpu": 2}}, {"budget": {"weight": 10001}}, {"tenantBudget": {"running": 2}},
    {"tenantBudgets": {"a": {"cpu": "50%"}}}, {"tenantBudgets": {"a*": {}}},
    *({"write": [root]} for root in ["/srv/{tenant}/", "srv", "/a/../b", "/{user}", "/a/*"]),
]
CONFIGS = [
    {}, {"$schema": "x"}, {"calers": []}, {"callers": {}}, {"pool": 0}, {"pool": 1025},
    {"uids": {"first": 80000, "count": 10}}, {"uids": {"first": 0}}, {"uids": {"last": 1}},
    {"allowWatchdog": True, "allowRootIdentity": False}, {"allowWatchdog": "yes"},
    {"queueTimeout": "1min", "launchTimeout": 2.5, "drainTimeout": 0, "standby": "0s"},
    {"idWindow": "1h", "logSize": "1G"}, {"idWindow": "1G"}, {"logSize": "1h"},
    {"policyDir": "more"}, {"policyDir": 1}, {"view": ["/opt"]}, {"view": ["opt"]},
    {"privateHosts": {"a.example": ["10.0.0.0/8"]}}, {"privateHosts": {"a.example": ["lan"]}},
    {"dnsServers": ["127.0.0.1:53", "[::1]"]}, {"dnsServers": ["dns.example"]},
    *({"budget": {"memory": value}} for value in ["50%", "1G", "max", "1h", 0]),
    *({"budget": {"queued": value}} for value in [1, 0, "max"]),
    *({"callers": [entry]} for entry in CALLERS),
]


def validator(name):
    schema = json.loads((SHIPPED / "schema" / f"{name}.json").read_text())
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def example(page, start):
    """The first code block of a page whose text starts with `start`."""
    blocks = re.findall(r"^```\w*\n(.*?)^```", (harness.SOURCE / "docs" / page).read_text(),
                        re.M | re.S)
    return next(block for block in blocks if block.startswith(start))


def without_comments(text):
    return json.loads(re.sub(r"^ *//.*", "", text, flags=re.M))


def check_config(folder, text):
    (folder / "config.json").write_text(text)
    return subprocess.run([harness.TOOLJAILD, "--check", "--config", folder / "config.json"],
                          capture_output=True, text=True, timeout=harness.TIMEOUT)


def test_the_policy_schema_agrees_with_the_parser(cli, scratch):
    files = [scratch / f"{i}.json" for i in range(len(POLICIES))]
    for file, policy in zip(files, POLICIES):
        file.write_text(json.dumps(policy))
    files += SHIPPED.glob("*.json")
    results = json.loads(cli("policy", "check", "--json", *files).stdout)
    schema = validator("policy")
    assert {result["valid"] for result in results} == {True, False}
    for file, result in zip(files, results, strict=True):
        assert schema.is_valid(json.loads(file.read_text())) == result["valid"], file.read_text()


def test_the_configuration_schema_agrees_with_the_parser(scratch):
    schema = validator("config")
    for config in CONFIGS:
        result = check_config(scratch, json.dumps(config))
        assert schema.is_valid(config) == (result.returncode == 0), (config, result.stderr)


def test_schemas_parsers_and_docs_know_the_same_keys(cli, scratch):
    def policy_error(value):
        (scratch / "p.json").write_text(json.dumps(value))
        return cli("policy", "check", scratch / "p.json").stderr

    def config_error(value):
        return check_config(scratch, json.dumps(value)).stderr

    policy, config, odd = validator("policy").schema, validator("config").schema, {"?": 1}
    for page, schema, error in [
        ("policies", policy, policy_error(odd)),
        ("policies", policy["properties"]["limits"], policy_error({"limits": odd})),
        ("configuration", config, config_error(odd)),
        ("configuration", config["definitions"]["caller"], config_error({"callers": [odd]})),
        ("configuration", config["definitions"]["budget"], config_error({"budget": odd})),
    ]:
        keys = set(error.split("choose from ")[1].strip().split(", "))
        text = (harness.SOURCE / "docs" / f"{page}.md").read_text()
        assert keys == set(schema["properties"])
        assert [key for key in keys - {"$schema"} if f"`{key}`" not in text] == []


def test_the_documented_policy(cli, scratch):
    text = example("policies.md", "// build.json")
    validator("policy").validate(without_comments(text))
    (scratch / "build.json").write_text(text)
    assert cli("policy", "check", "build.json", cwd=scratch).stdout == "build.json: ok\n"
    shown = cli("policy", "show", "build.json", cwd=scratch).stdout
    assert re.search(r"^limits.memory +2G +build.json:10$", shown, re.M)
    assert re.search(r"^protect +.git/hooks +/.*/workspace.json:\d+$", shown, re.M)

    (scratch / "build.json").write_text(text.replace("memory", "memroy"))
    result = cli("policy", "check", "build.json", "strict", cwd=scratch)
    assert (result.returncode, result.stdout) == (1, "strict: ok\n")
    assert result.stderr == "tooljail: " + example("policies.md", "build.json:")


def test_the_documented_paths_are_the_shipped_ones():
    text = (harness.SOURCE / "docs/policies.md").read_text()
    section = text.split("## Protected and hidden paths")[1].split("A relative")[0]
    policy = json.loads((SHIPPED / "workspace.json").read_text())
    assert set(re.findall(r"`(.*?)`", section)) == {*policy["protect"], *policy["hide"]}


def test_the_documented_configuration(start_supervisor):
    text = example("configuration.md", "{")
    validator("config").validate(without_comments(text))
    supervisor = start_supervisor(text)
    plan = supervisor.call("Explain", uid=990, request={"tenant": "customer-a"})
    assert plan["writeRoots"] == ["/srv/jobs/customer-a"]
    assert plan["limits"]["memoryBytes"] == 2 * harness.GIB
    for uid, tenant in [(990, "other"), (harness.USER, "customer-a")]:
        with pytest.raises(harness.Refused, match="NotPermitted"):
            supervisor.run(["true"], uid=uid, tenant=tenant)


def test_the_documented_system_call_list(start_supervisor, scratch):
    lists = scratch / "policies/syscalls"
    lists.mkdir(parents=True)
    (lists / "quiet.list").write_text(example("policies.md", "# quiet.list"))
    supervisor = start_supervisor({"policyDir": lists.parent})
    quiet = {"policyFiles": [{"name": "p.json", "text": '{"syscalls": "quiet"}'}]}
    python = ["/usr/bin/python3", "-c"]
    ipv6 = [*python, "import socket; socket.socket(socket.AF_INET6)"]
    trace = [*python, "import ctypes; ctypes.CDLL(None).ptrace(0, 0, 0, 0)"]

    receipt = supervisor.run(ipv6, **quiet)
    assert "[Errno 97]" in receipt["stderr"]["text"] and receipt["denials"] == []
    assert supervisor.run(trace, **quiet)["outcome"] == "syscall"
    assert harness.output(supervisor.run(ipv6)) == harness.output(supervisor.run(trace)) == ""


@pytest.mark.parametrize("name", ["policies", "policies/own.json", "policies/syscalls/own.list"])
def test_files_that_others_can_change_are_refused(scratch, name):
    (scratch / "policies/syscalls").mkdir(parents=True)
    (scratch / "policies/own.json").write_text("{}")
    (scratch / "policies/syscalls/own.list").write_text("include base")
    assert check_config(scratch, "{}").returncode == 0
    (scratch / name).chmod(0o777)
    result = check_config(scratch, "{}")
    assert result.returncode != 0 and f"{name} is writable by others" in result.stderr


def test_list_and_show_ask_the_supervisor(start_supervisor):
    supervisor = start_supervisor(policies={
        "ci": {"extends": "strict", "description": "a\x1b[2Jb", "limits": {"tasks": 7}}})
    listed = harness.cli("policy", "list", "--socket", supervisor.socket).stdout
    assert {line.split()[0] for line in listed.splitlines()} == {
        "agent", "ci", "readonly", "strict", "workspace"}
    assert "\x1b" not in listed and "[2Jb" in listed

    shown = json.loads(
        harness.cli("policy", "show", "ci", "--json", "--socket", supervisor.socket).stdout)
    assert shown["digest"] == supervisor.run(["true"], policy="ci")["policyDigest"]
    assert {"key": "limits.tasks", "value": "7", "exact": 7,
            "origin": f"{supervisor.folder}/policies/ci.json:1"} in shown["settings"]


def test_check_needs_neither_root_nor_a_supervisor(scratch):
    for part in ["bin", "share"]:
        shutil.copytree(harness.BUILD / part, scratch / part)
    (scratch / "sub").mkdir()
    (scratch / "sub/a.json").write_text('{"extends": "../b.json"}')

    def check(text, *args):
        (scratch / "b.json").write_text(text)
        result = subprocess.run([scratch / "bin/tooljail", "policy", "check", "sub/a.json", *args],
                                cwd=scratch, user=harness.USER, group=harness.USER, env={},
                                capture_output=True, text=True, timeout=harness.TIMEOUT)
        return result.returncode, result.stderr

    assert check('{"extends": "strict"}') == (0, "")
    status, message = check('{\n"syscalls": "base"}')
    assert status == 1 and 'b.json:2: unknown system call list "base"' in message
    assert check('{"extends": "sub/a.json"}')[0] == 1
    assert check("{}", "--socket", scratch / "nothing")[0] == 125


@pytest.mark.parametrize("args, message", [
    ([], "list, show or check"), (["shwo"], 'did you mean "show"'),
    (["show", "stirct"], 'did you mean "strict"'), (["show", "missing.json"], "cannot read"),
])
def test_mistakes_are_named(cli, args, message):
    result = cli("policy", *args)
    assert (result.returncode, result.stdout) == (125, "") and message in result.stderr

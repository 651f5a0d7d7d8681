"""--secret, --allow-request and `session update` on the command line."""

import json
import os
import resource
import shlex
import signal
from pathlib import Path

import pytest

import client_secrets
import harness
from cli_support import Caller, printed, refusal
from client_secrets import (OTHER_VALUE, PLACEHOLDER, VALUE, children_of, environment_of, fetch,
                            last_token, memory_holds)

UNCHECKED = "-k"  # through a plain tunnel curl meets the server's own certificate
WAITING = ["--", "sh", "-c", "echo ready; exec sleep 600"]


@pytest.fixture(scope="module")
def site():
    with client_secrets.site() as made:
        yield made


@pytest.fixture
def caller(site, scratch, workspace):
    made = Caller(site.supervisor.socket, scratch, workspace)
    made.env["TOKEN"] = VALUE
    return made


def test_a_secret_is_sent_and_counted(caller, site, uid):
    caller.become(uid)
    done = caller.sh(f"{fetch(site.web)}; echo \" $TOKEN\"", "--secret", f"TOKEN={site.host}",
                     "--stats", "--receipt", "receipt.json")
    status, placeholder = done.stdout.split()
    assert (status, last_token(site.web)) == ("200", VALUE) and PLACEHOLDER.fullmatch(placeholder)
    assert "secret   TOKEN: sent with 1 request\n" in done.stderr
    receipt = (caller.workspace / "receipt.json").read_text()
    assert json.loads(receipt)["secrets"] == [{"name": "TOKEN", "uses": 1}]
    assert VALUE not in receipt + done.stderr + site.supervisor.log()


@pytest.mark.parametrize("name, flags", [
    ("TOKEN", "--env TOKEN {}"), ("TOKEN", "{} --env TOKEN"), ("EMAIL", "{}")])
def test_the_variable_is_not_passed_on(caller, name, flags):
    caller.env = {**caller.env, "TOKEN": "", name: VALUE}
    for command in "run", "toolchains":
        assert VALUE in printed(caller.command(command, *flags.format("").split(), "env"))
        with_secret = flags.format(f"--secret {name}=a.invalid").split()
        assert VALUE not in printed(caller.command(command, *with_secret, "env"))


@pytest.mark.parametrize("value, flags, words", [
    (None, ["TOKEN=a.invalid"], "$TOKEN, which is not set"),
    ("", ["TOKEN=a.invalid"], "$TOKEN, which is empty"),
    (VALUE + "\n", ["TOKEN=a.invalid"], "control character"),
    (VALUE + " ", ["TOKEN=a.invalid"], "ends with a space"),
    (VALUE + "\udcff", ["TOKEN=a.invalid"], "not UTF-8"),
    (VALUE * 400, ["TOKEN=a.invalid"], "8192 bytes"),
    (VALUE, [f"TOKEN={VALUE}"], "write TOKEN=HOST"),
    (VALUE, [f"TOKEN=a.invalid,{VALUE}/x"], "HOST[:PORT]"),
    (VALUE, ["TOKEN="], "HOST[:PORT]"),
    (VALUE, [f"{VALUE}=a.invalid"], "name is that of a variable"),
    (VALUE[6:], [f"{VALUE[6:]}=a.invalid"], "not by its value"),
    (VALUE, ["TOKEN=a.invalid", "--secret", "TOKEN=b.invalid"], "twice"),
], ids=lambda part: "" if not isinstance(part, str) else ascii(part[-12:]))
def test_mistakes_are_named_without_the_value(caller, value, flags, words):
    del caller.env["TOKEN"]
    caller.env |= {} if value is None else {"TOKEN": value}
    for command in "run", "session open", "session update s", "mcp", "mcp-shell":
        message = refusal(caller.command(*command.split(), "--secret", *flags))
        assert words in message and VALUE[6:].lower() not in message.lower(), command


def test_a_policy_names_the_hosts(caller, site, scratch):
    policy = scratch / "own.json"
    policy.write_text(json.dumps({
        "extends": "workspace", "allowRequests": [f"GET {site.host}/x/../hello"],
        "secrets": [{"name": "TOKEN", "hosts": [site.host, "b.invalid"]}]}))
    assert "--secret TOKEN" in refusal(caller.run("--policy", policy, "true"))
    assert printed(caller.sh(fetch(site.web), "--policy", policy, "--secret", "TOKEN")) == "200"
    assert last_token(site.web) == VALUE
    shown = json.loads(printed(caller.command("policy", "show", "--json", policy)))["settings"]
    assert [(row["key"], row["value"]) for row in shown if row["origin"] == f"{policy}:1"] == [
        ("allowRequests", f"GET {site.host}/hello"), ("secrets", f"TOKEN=b.invalid,{site.host}")]


@pytest.mark.parametrize("is_secret", [False, True], ids=["control", "secret"])
def test_the_value_leaves_the_command_and_its_embedded_supervisor(caller, site, is_secret):
    caller.env["TOOLJAIL_SOCKET"] = ""
    with caller.start(*["--secret", "TOKEN=a.invalid"] * is_secret, *WAITING) as process:
        assert process.stdout.readline() == "ready\n"
        [embedded] = children_of(process.pid)
        for pid in process.pid, embedded:
            assert (VALUE in environment_of(pid)) != is_secret
        if not site.supervisor.is_sanitized():  # whose runtime spills registers to the stack
            harness.wait_until(lambda: memory_holds(process.pid, VALUE) != is_secret)
        process.terminate()
        process.wait(harness.TIMEOUT)


@pytest.mark.parametrize("is_secret", [False, True], ids=["control", "secret"])
def test_a_command_with_a_value_dumps_no_core(caller, site, is_secret):
    most = resource.getrlimit(resource.RLIMIT_CORE)[1]
    pattern = Path("/proc/sys/kernel/core_pattern").read_text()
    if most != resource.RLIM_INFINITY or set(pattern) & set("|@/") or (
            site.supervisor.is_sanitized()):
        pytest.skip("needs cores that are written to the current folder")
    with caller.start(*["--secret", "TOKEN=a.invalid"] * is_secret, *WAITING, preexec_fn=lambda:
                      resource.setrlimit(resource.RLIMIT_CORE, (most, most))) as process:
        assert process.stdout.readline() == "ready\n"
        process.send_signal(signal.SIGABRT)
        ending = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    assert ending.si_code == (os.CLD_KILLED if is_secret else os.CLD_DUMPED)
    cores = [VALUE.encode() in core.read_bytes() for core in caller.workspace.iterdir()]
    assert cores == ([] if is_secret else [True])


def test_the_flag_that_a_denial_names_allows_the_request(caller, site):
    script = fetch(site.web, "-d x", path=shlex.quote("/it's?query"))
    rule = ["--allow-request", f"GET {site.host}/hello"]
    done = caller.sh(script, *rule, "--stats")
    assert done.stdout == "403" and f"denied   request POST {site.host}/it's (1)" in done.stderr
    flag = shlex.split(done.stderr.splitlines()[0].partition("; add ")[2])
    assert flag == ["--allow-request", f"POST {site.host}/it's"]
    assert printed(caller.sh(script, *rule, *flag)) == "200"


def test_no_flag_is_named_for_an_ambiguous_request(caller, site):
    done = caller.sh(fetch(site.web, "-H 'X-HTTP-Method-Override: PUT'"),
                     "--allow-request", f"GET {site.host}/hello")
    assert done.stdout == "403" and f"to {site.host} could be read in two ways" in done.stderr
    assert "--allow-request" not in done.stderr


def test_the_commands_that_hints_name_widen_a_session(caller, site):
    def follow_hint(done):
        command = shlex.split(done.stderr.partition("run: tooljail ")[2])
        assert command[:3] == ["session", "update", "a:1"], done.stderr
        printed(caller.command(*command))

    with caller.session("--id", "a:1", "--allow-host", "a.invalid") as session:
        get, post = fetch(site.web), fetch(site.web, f"{UNCHECKED} -d x")
        follow_hint(caller.sh(get, "--session", session))
        assert printed(caller.sh(post, "--session", session)) == "200"
        printed(caller.command("session", "update", session, "--allow-request",
                               f"GET {site.host}/hello"))
        follow_hint(caller.sh(post, "--session", session))
        assert printed(caller.sh(post, "--session", session)) == "200"


def test_a_sessions_secret_is_added_replaced_and_removed(caller, site):
    def update(*flags):
        return printed(caller.command("session", "update", session, *flags))

    def sent(flags=""):
        script = fetch(site.web, flags, token=placeholder)
        assert printed(caller.sh(script, "--session", session)) == "200"
        return last_token(site.web)

    with caller.session() as session:
        assert update() == ""
        assert f"secret   TOKEN={site.host}\n" in update("--secret", f"TOKEN={site.host}")
        placeholder = caller.output("--session", session, "printenv", "TOKEN").strip()
        assert PLACEHOLDER.fullmatch(placeholder) and sent() == VALUE
        caller.env["TOKEN"] = OTHER_VALUE
        update("--secret", "TOKEN")
        assert sent() == OTHER_VALUE
        assert update("--remove-secret", "TOKEN", "--allow-host", site.host) == (
            f"host     {site.host}\n")
        assert sent(UNCHECKED) == placeholder


def test_an_update_prints_what_holds_and_is_all_or_nothing(caller):
    def update(*flags):
        return caller.command("session", "update", "--json", session, *flags)

    with caller.session("--allow-host", "a.invalid", "--secret", "TOKEN=s.invalid",
                        "--allow-request", "GET r.invalid/a",
                        "--allow-request", "GET r.invalid/b") as session:
        before = json.loads(printed(update()))
        assert before["secrets"] == [{"name": "TOKEN", "hosts": ["s.invalid"]}]
        refusal(update("--allow-host", "b.invalid", "--remove-host", "absent.invalid"))
        assert "no request rule" in refusal(update("--allow-request", "r.invalid"))
        assert VALUE not in refusal(update("--remove-secret", VALUE))
        assert "quotes" in refusal(update("--allow-request", "GET", "r.invalid/c"))
        assert json.loads(printed(update("--uid", "0"))) == before
        after = json.loads(printed(update("--remove-host", "a.invalid", "--allow-host", "b.invalid",
                                          "--remove-request", "GET r.invalid/a")))
        assert after["allowRequests"] == ["GET r.invalid/b"]
        assert set(after["allowHosts"]) ^ set(before["allowHosts"]) == {"a.invalid", "b.invalid"}
        for flag in "--secret=TOKEN", "--allow-request=GET r.invalid/", "--allow-host=a.invalid":
            assert "session update" in refusal(caller.run("--session", session, flag, "true"))
    assert session in refusal(update())


def why(caller, *args):
    return json.loads(printed(caller.command("why", "--json", *args)))


def test_why_names_what_grants_a_host(caller, scratch):
    del caller.env["TOKEN"]
    flags = ["--secret", "TOKEN=s.invalid,r.invalid", "--allow-request", "GET r.invalid/a"]
    answer = why(caller, *flags, "s.invalid:443")
    assert answer["reach"] and answer["secrets"] == ["TOKEN"] and "a secret" in answer["reason"]
    assert answer["rule"] == {
        "kind": "secrets", "value": "TOKEN=s.invalid,r.invalid", "origin": "the request"}
    assert "secrets" not in why(caller, *flags, "s.invalid:80")
    answer = why(caller, *flags, "r.invalid:443")
    assert answer["reach"] and "only for the requests" in answer["reason"]
    assert answer["rule"] == {
        "kind": "allowRequests", "value": "GET r.invalid/a", "origin": "the request"}

    policy = scratch / "own.json"
    policy.write_text('{"allowHosts": ["s.invalid"],\n"allowRequests": ["* r.invalid/*"],\n'
                      '"secrets": [{"name": "OWN", "hosts": ["p.invalid"]}]}')
    for target, kind, line in [("s.invalid:443", "allowHosts", 1), ("p.invalid:443", "secrets", 3),
                               ("PUT r.invalid/a", "allowRequests", 2)]:
        rule = why(caller, "--policy", policy, "--secret", "TOKEN=s.invalid", target)["rule"]
        assert (rule["kind"], rule["origin"]) == (kind, f"{policy}:{line}")


@pytest.mark.parametrize("method, path, allowed", [
    ("GET", "/hello", True), ("GET", "/hello?to=http://a/b", True), ("GET", "/x/../hello", True),
    ("POST", "/up/a", True), ("POST", "/up/../a", False), ("POST", "/hello", False),
    ("POST", "/up/..%2fa", False), ("DELETE", "/up/a", False)])
def test_why_agrees_with_the_proxy(caller, site, method, path, allowed):
    flags = ["--allow-request", f"GET {site.host}/hello",
             "--allow-request", f"POST {site.host}/up/*"]
    answer = why(caller, *flags, f"{method} {site.host}{path}")
    assert answer["reach"] and answer["allowed"] == allowed == (answer["rule"] is not None)
    done = caller.sh(fetch(site.web, f"--path-as-is -X {method}", path=shlex.quote(path)), *flags)
    assert done.stdout in (["200", "404"] if allowed else ["403"])
    if answer["change"]:
        assert answer["change"].partition("add ")[2].partition(", or list")[0] in done.stderr
    else:
        assert "--allow-request" not in done.stderr


def test_why_for_requests_to_other_hosts(caller):
    assert why(caller, "--allow-host", "a.invalid", "PUT a.invalid/x")["allowed"]
    assert printed(caller.command("why", "PUT a.invalid/x?y")).splitlines() == [
        "PUT a.invalid:443/x?y", "  reach   no", "  allowed no",
        "  why     nothing grants it, and a jail has only a loopback of its own",
        "  change  to allow it, add --allow-request 'PUT a.invalid:443/x', or list it under "
        '"allowRequests" in a policy']
    assert "not a URL" in refusal(caller.command("why", "GET https://a.invalid/"))
    assert "one host" in refusal(caller.command("why", "GET *.a.invalid/"))
    (caller.workspace / "MY DOCS").mkdir()
    assert why(caller, "MY DOCS/new")["write"]

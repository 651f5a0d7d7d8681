"""A secret's value is nowhere that a tool, another user or a reader of logs can look."""

import base64
import contextlib
import json
import os
import re
import secrets
from pathlib import Path

import pytest

import harness
import network
from harness import output
from opened import Session, basic, page, refusal
from opened import site_fixture, start_call_fixture, start_site_fixture, world_fixture  # noqa: F401

TRUST = ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO",
         "CARGO_HTTP_CAINFO", "NODE_EXTRA_CA_CERTS", "AWS_CA_BUNDLE"]


@pytest.fixture
def value():
    return f"value_{secrets.token_hex(16)}"


def holders(files, text):
    found = []
    for file in files:
        with contextlib.suppress(OSError):
            if file.is_file() and not file.is_symlink() and text.encode() in file.read_bytes():
                found.append(file)
    return found


def jail_files(pid):
    """All but the host's own folders."""
    root = Path(f"/proc/{pid}/root")
    return [Path(parent, name) for top in ("jail", "tmp", "run", "home", "root", "dev/shm", "etc")
            for parent, _, names in os.walk(root / top) for name in names]


def process_files(supervisor, *more):
    pids = [supervisor.pid, supervisor.server(), *supervisor.children(), *supervisor.processes()]
    return [Path(f"/proc/{pid}/{name}") for pid in [*pids, *more]
            for name in ("cmdline", "environ")]


def records(supervisor):
    """All that it has stored, said or counted."""
    stored = [file.read_text(errors="replace") for file in supervisor.state_dir.rglob("*")
              if file.is_file()]
    replies = [supervisor.call(method) for method in
               ("GetMetrics", "List", "ListSessions", "ReadReceipts", "GetUsage", "GetPolicies")]
    return "\n".join([supervisor.log(), *stored, json.dumps(replies)])


def use(tool, site, value):
    site.pages["/"] = [page(value)]
    assert tool.client(site.target()).ask("/", tool.bearer()).body == tool.env["TOKEN"].encode()
    assert site.seen[-1].fields["Authorization"] == f"Bearer {value}"


def assert_out_of_reach(supervisor, tool, value):
    processes, files = process_files(supervisor, tool.pid), jail_files(tool.pid)
    assert holders(processes, tool.env["TOKEN"]) and not holders(processes, value)
    assert holders(files, tool.authority().splitlines()[2]) and not holders(files, value)
    assert not holders([file for file in files if "etc" not in file.parts], "PRIVATE KEY")
    assert "PRIVATE" not in tool.authority() + str(tool.env)


def test_during_and_after_a_call(world, start_call, site, value):
    call = start_call(secrets=[site.secret(value=value)], allowRequests=[site.rule("GET", "/")])
    use(call, site, value)
    refused = call.client(site.target()).ask(f"/{call.env['TOKEN']}", call.bearer())
    assert refused.status == 403 and value.encode() not in refused.body
    assert_out_of_reach(world.supervisor, call, value)
    during, receipt = records(world.supervisor), call.finish()
    after = records(world.supervisor)
    assert receipt["id"] in during and '"uses"' in after
    assert value not in during + after + json.dumps(receipt)


def test_during_and_after_a_session(world, site, value):
    with Session(world.supervisor, secrets=[site.secret(value=f"{value}1")]) as session:
        with session.tool() as tool:
            reply = session.update(secrets=[site.secret(value=f"{value}2")])
            use(tool, site, f"{value}2")
            assert_out_of_reach(world.supervisor, tool, value)
        during, receipt = records(world.supervisor), session.close()
    assert session.id in during
    assert value not in during + records(world.supervisor) + json.dumps([reply, receipt])


def memory_holds(pid, text):
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for start, end in re.findall(r"^(\w+)-(\w+) rw", Path(f"/proc/{pid}/maps").read_text(),
                                     re.M):
            start, size = int(start, 16), int(end, 16) - int(start, 16)
            if size < 64 * harness.MIB:  # a sanitizer's shadow is larger
                with contextlib.suppress(OSError):
                    if text.encode() in os.pread(memory.fileno(), size, start):
                        return True
    return False


def test_no_process_in_the_jail_has_it_in_memory(world, start_call, site, value):
    call = start_call(secrets=[site.secret(value=value)])
    use(call, site, value)
    init = harness.status(call.pid)["PPid"]
    assert memory_holds(call.pid, call.env["TOKEN"])
    assert not memory_holds(call.pid, value) and not memory_holds(init, value)


def test_those_that_have_it_dump_no_core(world, start_call, site, value):
    """The files in /proc of a process that is not dumpable are root's."""
    call = start_call(secrets=[site.secret(value=value)])
    use(call, site, value)
    proxies = network.proxies(world.supervisor)
    assert proxies
    for pid in world.supervisor.server(), *proxies:
        facts = harness.status(pid)
        assert facts["Uid"].split()[1] != "0" and os.stat(f"/proc/{pid}/environ").st_uid == 0
        assert (facts["Seccomp"], facts["NoNewPrivs"], int(facts["CapEff"], 16)) == ("2", "1", 0)


def test_malformed_requests_are_not_quoted(world, site, value):
    value = value[:16]  # a parser quotes only short tokens
    start = '{"method":"io.tooljail.Supervisor.Run","parameters":{"argv":["true"],"secrets":[{'
    said = []
    for rest in ['"value":"@', '"value":@}]}}', '"value":"@\\x"}]}}', '"value":"@\n"}]}}',
                 '"value":"@\\u0000"}]}}', '"value":"@\\ud800"}]}}', '"value":"@\xff"}]}}',
                 '"value" "@"}]}}', '"name":"A" "@"}]}}', '"@":1,"@":2}]}}', '}]}}"@"']:
        with world.supervisor.connect() as connection, contextlib.suppress(harness.Closed):
            connection.send_bytes((start + rest.replace("@", value)).encode("latin-1") + b"\0")
            said.append(connection.receive())
    assert said and all("error" in reply for reply in said)
    assert value[:5] + '"' not in str(said) and value[6:] not in str(said) + world.supervisor.log()


def test_errors_do_not_quote_it(world, site, value):
    good = site.secret(value=value)
    for bad in [[{**good, "value": f"{value}\n"}], [{**good, "value": f" {value}"}],
                [{**good, "value": value * 300}], [{**good, "value": [value]}],
                [{**good, "name": f"TOKEN={value}"}], [{**good, "hosts": [f"{value}/"]}],
                [{**good, "hosts": value}], [good, good], [value], [[value]], value,
                {"TOKEN": value}]:
        for method, fields in ("Run", {"argv": ["true"]}), ("OpenSession", {}):
            assert value not in refusal("InvalidRequest", world.supervisor.call, method,
                                        secrets=bad, **fields)
        assert value not in refusal("InvalidRequest", world.supervisor.call, "Explain",
                                    request={"secrets": bad})
    failed = world.supervisor.run(["/no/such/program"], secrets=[good])
    assert failed["outcome"] == "exec_failed"
    assert value not in json.dumps(failed) + records(world.supervisor)


def test_a_real_tool_uses_it_and_prints_only_the_placeholder(world, site, value):
    site.pages["/"] = lambda request: [page(request.fields["Authorization"])]
    receipt = world.supervisor.sh('echo "$TOKEN"; curl -sSv -u "user:$TOKEN" "https://$1/"',
                                  site.target(), secrets=[site.secret(value=value)])
    token, echoed = output(receipt).split("\n")
    sent = basic(f"user:{value}")
    assert (site.seen[0].fields["Authorization"], echoed) == (sent, basic(f"user:{token}"))
    for form in value, sent, base64.b64encode(value.encode()).decode():
        assert form not in json.dumps(receipt)


@pytest.mark.parametrize("grant", ["secrets", "allowRequests"])
def test_the_jail_trusts_its_authority_beside_the_systems(start_call, site, grant):
    call = start_call(**{grant: [site.secret() if grant == "secrets" else site.rule("GET", "/")]})
    system = Path("/etc/ssl/certs/ca-certificates.crt").read_text()
    for name in TRUST:
        assert call.env[name].startswith("/jail/trust/")
        text = Path(f"/proc/{call.pid}/root{call.env[name]}").read_text()
        assert call.authority().strip() in text, name
        assert system.strip() in text or name == "NODE_EXTRA_CA_CERTS", name  # adds to Node's own
    assert "-Djavax.net.ssl.trustStore=/jail/trust/" in call.env["JAVA_TOOL_OPTIONS"]


def test_what_a_variable_named_stays_trusted(world, start_call, site):
    call = start_call(secrets=[site.secret()], read=[world.authority.file],
                      env={"PIP_CERT": str(world.authority.file), "JAVA_TOOL_OPTIONS": "-Dmine=1"})
    text = Path(f"/proc/{call.pid}/root{call.env['PIP_CERT']}").read_text()
    assert text.count("BEGIN") == 2
    assert world.trust.strip() in text and call.authority().strip() in text
    assert "-Dmine=1" in call.env["JAVA_TOOL_OPTIONS"].split()


def test_a_variable_brings_no_file_into_the_jail_that_was_not_granted(world, site, scratch):
    (scratch / "file").write_text(world.trust)
    for read in [], [scratch / "file"]:
        receipt = world.supervisor.sh('cat /jail/trust/* "$PIP_CERT" | grep -acF -- "$1"',
                                      world.trust.splitlines()[2], secrets=[site.secret()],
                                      read=read, env={"PIP_CERT": str(scratch / "file")})
        assert (int(receipt["stdout"]["text"]) > 0) == bool(read)

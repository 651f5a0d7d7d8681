"""Secrets, request rules and session updates in the Python and Node clients."""

import json
import traceback

import pytest

import client_secrets
import harness
from cli_support import script
from client_secrets import OTHER_VALUE, PLACEHOLDER, VALUE, fetch, last_token
from clients_support import KINDS, client_of, node, tooljail


@pytest.fixture(scope="module")
def site():
    with client_secrets.site() as made:
        yield made


@pytest.fixture(params=KINDS)
def client(request, site):
    with client_of(request.param, site.supervisor.socket) as made:
        yield made


def in_node(site, code, *args):
    head = f'const {{ Secret }} = await import("{harness.SOURCE}/client/node/src/index.js");'
    return node(site.supervisor.socket, head + code, *args)


def test_a_call(client, site):
    receipt = client.run(
        ["sh", "-c", f"{fetch(site.web)}; {fetch(site.web, '-d x')}; echo \" $TOKEN\""],
        secrets=[tooljail.Secret("TOKEN", VALUE, [site.host]),
                 {"name": "UNUSED", "value": OTHER_VALUE, "hosts": ["a.invalid"]}],
        allow_requests=[f"GET {site.host}/hello"], env={"TOKEN": VALUE})
    statuses, placeholder = receipt.stdout.text.split()
    assert statuses == "200403" and PLACEHOLDER.fullmatch(placeholder)
    assert last_token(site.web) == VALUE
    assert receipt.secrets == [tooljail.SecretUse("TOKEN", 1), tooljail.SecretUse("UNUSED", 0)]
    assert receipt.denials == [tooljail.Denial("request", f"POST {site.host}/hello", 1)]
    assert client.run(["true"]).secrets == []


def test_a_session_is_updated(client, site):
    with client.session(secrets=[tooljail.Secret("TOKEN", VALUE, [site.host])],
                        allow_requests=[f"GET {site.host}/hello"]) as session:
        [denial] = session.sh(fetch(site.web, "-d x")).denials
        grants = session.update(allow_requests=[denial.target], allow_hosts=["a.invalid"],
                                secrets=[tooljail.Secret("TOKEN", OTHER_VALUE)])
        assert grants == session.update() and "a.invalid" in grants.allow_hosts
        assert grants.allow_requests == [f"GET {site.host}/hello", denial.target]
        assert grants.secrets == [tooljail.SecretInfo("TOKEN", [site.host])]
        assert session.sh(f"{fetch(site.web, '-d x')}; {fetch(site.web)}").stdout.text == "200200"
        assert last_token(site.web) == OTHER_VALUE
        grants = session.update(remove_hosts=["a.invalid"], remove_requests=[denial.target],
                                remove_secrets=["TOKEN"])
        assert (grants.allow_requests, grants.secrets) == ([f"GET {site.host}/hello"], [])
        assert "a.invalid" not in grants.allow_hosts
        with pytest.raises(tooljail.InvalidRequest):
            session.update(remove_secrets=["TOKEN"])
        with pytest.raises(TypeError):
            session.update(remove_hosts="a.invalid")


@pytest.mark.parametrize("value, hosts", [(VALUE + "\n", ["a.invalid"]), (VALUE, [])])
def test_a_refusal_shows_no_value_even_with_its_variables(client, value, hosts):
    secret = tooljail.Secret("TOKEN", value, hosts)
    assert VALUE not in repr(secret) and "TOKEN" in repr(secret)
    with pytest.raises(tooljail.InvalidRequest) as caught:
        client.run(["true"], secrets=[secret])
    report = traceback.TracebackException(
        caught.type, caught.value, caught.tb.tb_next, capture_locals=True)
    shown = "".join(report.format())
    assert "message = " in shown and VALUE not in shown


@pytest.mark.parametrize("secrets", [
    VALUE, [VALUE], {"TOKEN": VALUE}, [{"name": "TOKEN", "value": VALUE.encode()}],
    [{"name": "TOKEN", "value": VALUE, "hosts": "a.invalid"}],
    [{"name": "TOKEN", "value": VALUE + "\udcff"}], [{"name": "TOKEN", "value": VALUE + "\0"}]])
def test_python_refuses_other_shapes_without_quoting_them(site, secrets):
    with pytest.raises((TypeError, ValueError)) as caught:
        tooljail.Client(site.supervisor.socket).run(["true"], secrets=secrets)
    assert VALUE not in repr(caught.value)


@pytest.mark.parametrize("kind", [*KINDS, "node"])
def test_the_toolchains_command_gets_no_value(kind, site, scratch, monkeypatch):
    command = script(scratch / "tooljail", f"#!/bin/sh\n(env; cat) >{scratch}/seen; echo {{}}")
    for name, value in ("TOOLJAIL_COMMAND", command), ("TOKEN", VALUE), ("OTHER", OTHER_VALUE):
        monkeypatch.setenv(name, str(value))
    options = {"toolchains": True, "env": {"TOKEN": VALUE},
               "secrets": [{"name": "TOKEN", "value": VALUE, "hosts": ["a.invalid"]}]}
    if kind == "node":
        output = in_node(site, """const options = JSON.parse(args[0]);
            console.log((await client.run(["printenv", "TOKEN"], options)).stdout.text)""",
                         json.dumps(options))
    else:
        with client_of(kind, site.supervisor.socket) as client:
            output = client.run(["printenv", "TOKEN"], **options).stdout.text
    seen = (scratch / "seen").read_text()
    assert PLACEHOLDER.match(output) and OTHER_VALUE in seen and VALUE not in seen


def test_node_calls_and_updates(site):
    before = len(site.web.seen)
    in_node(site, """
        const { deepEqual, equal, rejects } = await import("node:assert/strict");
        const [host, value, other, get, post] = args, allowRequests = [`GET ${host}/hello`];
        const secrets = [new Secret("TOKEN", value, [host])];
        const receipt = await client.run(["sh", "-c", get], { secrets, allowRequests });
        deepEqual(receipt.secrets, [{ name: "TOKEN", uses: 1 }]);

        const session = await client.session({ secrets, allowRequests });
        const [{ kind, target }] = (await session.sh(post)).denials;
        equal(kind, "request");
        let grants = await session.update({ allowRequests: [target], allowHosts: ["a.invalid"],
                                            secrets: [{ name: "TOKEN", value: other }] });
        deepEqual(grants.secrets, [{ name: "TOKEN", hosts: [host] }]);
        deepEqual(await session.update(), grants);
        equal((await session.sh(`${post}; ${get}`)).stdout.text, "200200");
        grants = await session.update({ removeHosts: ["a.invalid"], removeRequests: [target],
                                        removeSecrets: ["TOKEN"] });
        deepEqual([grants.allowRequests, grants.secrets], [allowRequests, []]);
        await rejects(session.update({ read: [] }), TypeError);
        await rejects(session.run(["true"], { secrets }), TypeError);
        await session.close();""",
            site.host, VALUE, OTHER_VALUE, fetch(site.web), fetch(site.web, "-d x"))
    assert [headers["X-Token"] for _, headers in site.web.seen[before:]] == [VALUE, OTHER_VALUE]


def test_node_shows_no_value(site):
    shown = in_node(site, r"""
        const { inspect } = await import("node:util");
        const [value] = args, secret = new Secret("TOKEN", value, ["a.invalid"]);
        const show = (item) => console.log(
          inspect(item, { showHidden: true, getters: true, depth: null }), JSON.stringify(item));
        const session = await client.session({ secrets: [secret] });
        const call = await client.stream(["true"], { secrets: [secret] });
        [secret, session, call, await call.wait(), await session.close()].forEach(show);
        for (const secrets of [value, [value], { TOKEN: value }, [{ name: "TOKEN", [value]: 1 }],
            [{ name: "TOKEN", value, hosts: "a" }], [{ name: "TOKEN", value: `${value}\ud800` }],
            [{ name: "TOKEN", value: `${value}\n`, hosts: ["a.invalid"] }]]) {
          await client.run(["true"], { secrets }).catch((error) => {
            show(error);
            console.log("failed with", error.name);
          });
        }""", VALUE)
    assert shown.count("failed with TypeError") == 6 and "failed with InvalidRequest" in shown
    assert "name: 'TOKEN'" in shown and VALUE not in shown

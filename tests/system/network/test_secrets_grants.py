"""Who may grant secrets and request rules, how they are written, and what Explain says of them."""

import json

import pytest

from harness import USER, output
from opened import NAME, OTHER_NAME, VALUE, refusal
from opened import site_fixture, start_call_fixture, start_site_fixture, world_fixture  # noqa: F401

TRUE = ["true"]
GOOD = {"name": "TOKEN", "value": VALUE, "hosts": [NAME]}


def own(**keys):
    return {"policyFiles": [{"name": "own", "text": json.dumps({"extends": "workspace", **keys})}]}


def test_the_ceiling_bounds_their_hosts(world):
    def grants(host):
        yield {"secrets": [{**GOOD, "hosts": [world.bounded.target(), host]}]}
        yield {"secrets": [{**GOOD, "hosts": [f"http://{host}"]}]}
        yield {"allowRequests": [f"GET {host}/"]}
        yield own(allowRequests=[f"GET {host}/"])
        yield {**own(secrets=[{"name": "TOKEN", "hosts": [host]}]),
               "secrets": [{"name": "TOKEN", "value": VALUE}]}

    with world.supervisor.connect(USER) as connection:
        for fields in grants(world.bounded.target()):
            output(connection.run(TRUE, **fields))
        for host in world.bounded.target(OTHER_NAME), world.bounded.target("*.mirror.test"), NAME:
            for fields in grants(host):
                assert VALUE not in refusal("NotPermitted", connection.run, TRUE, **fields)
                refusal("NotPermitted", connection.call, "OpenSession", **fields)
                refusal("NotPermitted", connection.call, "Explain", request=fields)


def test_a_policy_names_a_secret_and_the_request_brings_its_value(world, start_call, site):
    policy = own(secrets=[{"name": "TOKEN", "hosts": [site.target()]}],
                 allowRequests=[site.rule("GET", "/a")])
    for secrets in [], [{"name": "TOKEN"}]:
        assert "--secret TOKEN" in refusal("InvalidRequest", world.supervisor.run, TRUE,
                                           secrets=secrets, **policy)
    for hosts in [], [site.target(OTHER_NAME)]:
        site.seen.clear()
        call = start_call(secrets=[{**GOOD, "hosts": hosts}],
                          allowRequests=[site.rule("GET", "/b")], **policy)
        for host in site.target(), *hosts:
            for path in "/a", "/b":
                assert call.client(host).ask(path, call.bearer()).status == 200
        assert call.client(site.target()).ask("/c").status == 403
        assert {request.fields["Authorization"] for request in site.seen} == {f"Bearer {VALUE}"}


def test_a_policy_cannot_hold_a_value(world):
    message = refusal("InvalidRequest", world.supervisor.run, TRUE, secrets=[GOOD],
                      **own(secrets=[GOOD]))
    assert "value" in message and "unknown" not in message and VALUE not in message


@pytest.mark.parametrize("keys", [
    {"secrets": ["TOKEN"]}, {"secrets": {"TOKEN": [NAME]}}, {"secrets": [{"hosts": [NAME]}]},
    {"secrets": [{"name": "1", "hosts": [NAME]}]}, {"secrets": [{"name": "TOKEN", "hosts": ["/"]}]},
    {"secrets": [{"name": "TOKEN", "hosts": [NAME], "host": NAME}]},
    {"allowRequests": [NAME]}, {"allowRequests": f"GET {NAME}/"}, {"allowRequests": [1]},
], ids=str)
def test_bad_policies(world, keys):
    refusal("InvalidRequest", world.supervisor.run, TRUE, secrets=[GOOD], **own(**keys))


def many(form, count):
    return [form % number for number in range(count)]


@pytest.mark.parametrize("fields, most", [
    (lambda n: {"secrets": [{**GOOD, "value": "v" * n}]}, 8192),
    (lambda n: {"secrets": [{**GOOD, "name": "N" * n}]}, 128),
    (lambda n: {"secrets": [{**GOOD, "name": name} for name in many("S%d", n)]}, 32),
    (lambda n: {"secrets": [{**GOOD, "hosts": many("h%d.mirror.test", n)}]}, 64),
    (lambda n: {"allowRequests": many(f"GET {NAME}/%d", n)}, 256),
    (lambda n: {"allowRequests": [f"GET {NAME}/".ljust(n, "a")]}, 2048),
], ids=["value", "name", "secrets", "hosts", "rules", "rule"])
def test_limits(world, fields, most):
    output(world.supervisor.run(TRUE, **fields(most)))
    assert str(most) in refusal("InvalidRequest", world.supervisor.run, TRUE, **fields(most + 1))


def test_bad_secrets(world):
    output(world.supervisor.run(TRUE, secrets=[{**GOOD, "value": "a ü"}]))
    for key, texts in {
        "value": [None, "", "a\r\nX: b", "a\tb", "a\x7f", " a", "a ", 1],
        "name": [None, "", "1A", "A-B", "A=B", "Ü"],
        "hosts": [None, [], [""], ["*"], [f"https://{NAME}"], [f"{NAME}/path"], [f"{NAME}:0"], [1]],
        "unknown": [1],
    }.items():
        for text in texts:
            refusal("InvalidRequest", world.supervisor.run, TRUE, secrets=[{**GOOD, key: text}])


def test_bad_rules(world):
    for rule in ["", NAME, f"GET {NAME}", f"get {NAME}/", f"GET https://{NAME}/", "GET /", "GET */",
                 f"GET {NAME}/*/a", f"GET {NAME}/a b", f"GET {NAME}/..%2f"]:
        assert rule in refusal("InvalidRequest", world.supervisor.run, TRUE, allowRequests=[rule])


def test_a_sessions_command_brings_none_of_its_own(world):
    session = world.supervisor.call("OpenSession", allowHosts=[NAME])["session"]
    for fields in {"secrets": [GOOD]}, {"allowRequests": [f"GET {NAME}/"]}:
        refusal("InvalidRequest", world.supervisor.run, TRUE, session=session, **fields)
    output(world.supervisor.run(TRUE, session=session))
    world.supervisor.call("CloseSession", session=session)


@pytest.mark.parametrize("value", [{}, {"value": VALUE}], ids=["without", "with"])
def test_explain_needs_no_value_and_gives_none(world, value):
    plan = world.supervisor.call("Explain", request={
        **own(secrets=[{"name": "NAMED", "hosts": ["a.test"]}], allowRequests=["* b.test/*"]),
        "secrets": [{"name": "TOKEN", "hosts": ["C.test:80"], **value}],
        "allowRequests": ["GET D.test:8443/a/../%62"]})
    assert sorted(plan["secrets"], key=str) == [{"name": "NAMED", "hosts": ["a.test"]},
                                                {"name": "TOKEN", "hosts": ["http://c.test:80"]}]
    origins = {item["pattern"]: item["origin"] for item in plan["requests"]}
    assert set(origins) == {"* b.test/*", "GET d.test:8443/b"} and len(set(origins.values())) == 2
    assert {item["pattern"] for item in plan["hosts"]} == {"a.test", "b.test", "c.test:80",
                                                           "d.test:8443"}
    assert VALUE not in json.dumps(plan)

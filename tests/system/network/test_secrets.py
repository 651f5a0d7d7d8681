"""Where the proxy puts a secret's value, and where it does not."""

import re
import socket
import ssl
import subprocess

import pytest

import harness
import network
from opened import (NAME, OTHER_NAME, OTHER_VALUE, REFUSED, VALUE, WAYS, Authority, Call, basic,
                    refused, uses, verdict)
from opened import site_fixture, start_call_fixture, start_site_fixture, world_fixture  # noqa: F401

BEARER = f"Bearer {VALUE}"


@pytest.fixture
def call(start_call, site):
    return start_call(secrets=[site.secret()], allowHosts=[site.target(OTHER_NAME)])


def sent(site):
    return [request.fields["Authorization"] for request in site.seen]


def test_each_jail_and_secret_has_its_own_placeholder(start_call, site):
    both = [site.secret(), site.secret("SAME")]
    calls = [start_call(secrets=both, env={"TOKEN": "mine", "KEPT": "mine"}) for _ in range(2)]
    placeholders = {call.env[name] for call in calls for name in ("TOKEN", "SAME")}
    assert len(placeholders) == 4 and calls[0].env["KEPT"] == "mine"
    assert all(re.fullmatch("tooljail_[0-9a-f]{32}", text) for text in placeholders)


@pytest.mark.guest
@pytest.mark.parametrize("way", WAYS)
def test_plain_http_carries_the_value_only_if_the_grant_says_so(start_call, site, way):
    call = start_call(secrets=[site.secret(), site.secret("PLAIN", OTHER_VALUE, plain=True)])
    fields = f"{call.bearer()}X-Plain: {call.env['PLAIN']}\r\n"
    assert call.client(site.target(), way).ask("/", fields).body == b"ok"
    [request] = site.seen
    assert (request.over_tls, request.fields["X-Plain"]) == (WAYS[way], OTHER_VALUE)
    assert sent(site) == [BEARER if WAYS[way] else f"Bearer {call.env['TOKEN']}"]
    assert uses(call.finish()) == {"TOKEN": int(WAYS[way]), "PLAIN": 1}


def test_only_port_80_itself_grants_plain_http(world, start_site):
    with network.namespace():
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        sites = start_site(port=80), start_site(port=443)
        with network.serving(network.Dns()) as dns, harness.Supervisor(
                dns.config(trustedCertificates=[world.authority.file])) as jails:
            for host, expected in [(NAME, [False, True]), (f"{NAME}:80", [True, None]),
                                   (f"http://{NAME}", [True, None])]:
                secret = {"name": "TOKEN", "value": VALUE, "hosts": [host]}
                with Call(jails, secrets=[secret]) as call:
                    for site, way, carried in zip(sites, ("plain", "https-url"), expected):
                        site.seen.clear()
                        call.client(site.target(), way).ask("/", call.bearer(), host=NAME)
                        assert [text == BEARER for text in sent(site)] == (
                            [] if carried is None else [carried]), (host, way)


def test_it_is_swapped_in_every_field(call, site):
    token = call.env["TOKEN"]
    call.client(site.target()).ask("/", f"X-Key: {token}\r\nX-Key: {token}{token}\r\n"
                                        f"Cookie: a={token}; b=x{token}0\r\n")
    [request] = site.seen
    assert request.fields.get_all("X-Key") == [VALUE, VALUE * 2]
    assert request.fields["Cookie"] == f"a={VALUE}; b=x{VALUE}0"
    assert uses(call.finish()) == {"TOKEN": 1}


def test_one_request_takes_it_only_so_often(call, site):
    call.client(site.target()).ask("/", f"X-Key: {call.env['TOKEN'] * 17}\r\n")
    assert site.seen[0].fields["X-Key"] == VALUE * 16 + call.env["TOKEN"]


def test_a_field_for_the_proxy_is_no_use(call, site):
    call.client(site.target()).ask("/", f"Proxy-{call.bearer()}")
    assert VALUE not in str(site.seen[0].fields) and uses(call.finish()) == {"TOKEN": 0}


def test_it_is_swapped_inside_basic_authentication(call, site):
    client, forms = call.client(site.target()), ["u:%s", "us:%s", "use:%s", "%s:", "%s:x-oauth"]
    for form in forms:
        client.ask("/", f"Authorization: {basic(form % call.env['TOKEN'])}\r\n")
    client.ask("/", f"authorization: bASIC {basic('u:' + call.env['TOKEN'])[6:]}\r\n")
    *usual, odd = sent(site)
    assert usual == [basic(form % VALUE) for form in forms]
    assert odd.split()[1] == basic(f"u:{VALUE}")[6:]


def test_other_basic_fields_go_out_as_they_are(call, site):
    client = call.client(site.target())
    fields = [basic("user:password"), basic("a\0b:c"), "Basic", "Basic !!!", "Basic QQ", "Basic ="]
    for field in fields:
        client.ask("/", f"Authorization: {field}\r\n")
    assert sent(site) == fields and uses(call.finish()) == {"TOKEN": 0}


def test_it_is_swapped_in_the_password_of_a_url(call, site):
    client = call.client(site.target(), "https-url")
    client.origin = f"https://user:{call.env['TOKEN']}@{site.target()}"
    client.ask()
    assert sent(site) == [basic(f"user:{VALUE}")]


def test_it_is_never_swapped_in_a_path_a_query_a_name_or_a_body(call, site):
    token, client = call.env["TOKEN"], call.client(site.target())
    client.ask(f"/{token}?key={token}", f"{call.bearer()}{token}: a\r\n", "POST", token.encode())
    [request] = site.seen
    assert (request.path, request.body) == (f"/{token}?key={token}", token.encode())
    assert request.fields[token] == "a" and sent(site) == [BEARER]


def test_a_near_miss_stays(call, site):
    token, client = call.env["TOKEN"], call.client(site.target())
    misses = [token[:-1], token[1:], token.upper(), token[:-1] + "g", "TOKEN"]
    for text in [*misses, token]:
        client.ask("/", f"Authorization: {text}\r\n")
    assert sent(site) == [*misses, VALUE]


def test_it_goes_to_no_other_host_or_port(start_call, start_site, site):
    second = start_site()
    others = [site.target(OTHER_NAME), site.target(f"sub.{NAME}"), site.target(network.ADDRESS),
              second.target()]
    call = start_call(secrets=[site.secret(plain=True), {
        "name": "OTHER", "value": OTHER_VALUE, "hosts": [f"http://{host}" for host in others]}])
    fields = f"{call.bearer()}X-Other: {call.env['OTHER']}\r\n"
    for target in others:
        for way in "plain", "plain-connect" if target.startswith("sub.") else "connect":
            assert call.client(target, way).ask("/", fields).status == 200
    assert set(sent(site) + sent(second)) == {f"Bearer {call.env['TOKEN']}"}
    assert {request.fields["X-Other"] for request in site.seen + second.seen} == {OTHER_VALUE}
    call.client(site.target()).ask("/", fields)
    assert (sent(site)[-1], site.seen[-1].fields["X-Other"]) == (BEARER, call.env["OTHER"])


def test_a_kept_connection_does_not_take_it_to_the_next_host(call, site):
    client, names = call.client(site.target(), "https-url"), [NAME, OTHER_NAME, NAME]
    for name in names:
        client.host, client.origin = site.target(name), f"https://{site.target(name)}"
        client.ask("/", call.bearer())
    assert sent(site) == [BEARER, f"Bearer {call.env['TOKEN']}", BEARER]
    assert site.seen[0].link is not site.seen[1].link is not site.seen[2].link


def test_a_kept_connection_in_plain_is_not_taken_for_tls(call, site):
    client = call.client(site.target(), "plain")
    for scheme in "http", "https", "http":
        client.origin = f"{scheme}://{site.target()}"
        client.ask("/", call.bearer())
    assert [(request.over_tls, request.fields["Authorization"] == BEARER)
            for request in site.seen] == [(False, False), (True, True), (False, False)]


def test_a_wildcard_and_an_address_can_be_its_hosts(start_call, site):
    hosts = [site.target("*.mirror.test"), site.target(network.ADDRESS)]
    call = start_call(secrets=[{**site.secret(), "hosts": hosts}])
    for name in NAME, OTHER_NAME, network.ADDRESS:
        call.client(site.target(name)).ask("/", call.bearer())
    assert sent(site) == [BEARER] * 3


def test_another_jails_placeholder_and_authority_are_worth_nothing(call, start_call, site):
    other = start_call(secrets=[site.secret(value=OTHER_VALUE)])
    with pytest.raises(ssl.SSLCertVerificationError):
        call.client(site.target(), trust=other.authority())
    for fields in other.bearer(), call.bearer():
        call.client(site.target()).ask("/", fields)
    assert sent(site) == [f"Bearer {other.env['TOKEN']}", BEARER]


@pytest.mark.parametrize("way", ["connect", "socks", "plain-connect"])
def test_a_request_that_names_another_host_is_refused(start_call, site, way):
    call = start_call(secrets=[site.secret(plain=True)], allowHosts=[site.target(OTHER_NAME)])
    own, other, scheme = site.target(), site.target(OTHER_NAME), "https" if WAYS[way] else "http"
    cases = [("/", "", other), ("/", "", f"{NAME}:1"), ("/", "", f"{own}@{other}"),
             ("/", f"Host: {other}\r\n", own), ("/", f"Host: {own}\r\n", own),
             (f"{scheme}://{other}/", "", own), (f"{scheme}://{own}/", "", other)]
    for path, fields, host in cases:
        response = call.client(own, way).ask(path, call.bearer() + fields, host=host)
        assert verdict(response) == REFUSED, (path, fields, host)
    assert not site.accepted
    for path, host in ("/", own.upper()), (f"{scheme}://{own}/", own):
        call.client(own, way).ask(path, call.bearer(), host=host)
    assert sent(site) == [BEARER] * 2
    receipt = call.finish()
    assert (refused(receipt), uses(receipt)) == ({f"GET {own} (ambiguous)": len(cases)},
                                                 {"TOKEN": 2})


def test_the_tools_server_name_does_not_choose_the_host(world, start_call, start_site):
    tls, names = world.authority.issue(), []
    tls.sni_callback = lambda _, name, __: names.append(name)
    site = start_site(tls)
    call = start_call(secrets=[site.secret()])
    with pytest.raises(ssl.SSLError):
        call.client(site.target(), name=OTHER_NAME)
    assert call.client(site.target()).ask().status == 200 and names == [NAME]


@pytest.mark.parametrize("flaw", ["unknown", "expired", "name", "address", "deeper"])
def test_nothing_is_sent_to_a_host_that_does_not_verify(world, start_call, site, scratch, flaw):
    name = {"address": network.ADDRESS, "deeper": f"sub.{NAME}"}.get(flaw, NAME)
    right = f"IP:{name}" if flaw == "address" else f"DNS:{name}"
    site.tls = {
        "unknown": lambda: Authority(scratch / "unknown").issue(right),
        "expired": lambda: world.authority.issue(
            right, "-startdate 20000101000000Z -enddate 20010101000000Z"),
        "name": lambda: world.authority.issue(f"DNS:{OTHER_NAME}"),
        "address": lambda: world.authority.issue("IP:127.0.0.3"),
        "deeper": world.authority.issue,
    }[flaw]()
    call = start_call(secrets=[{**site.secret(), "hosts": [site.target(name)]}])
    for way in "connect", "https-url":
        response = call.client(site.target(name), way).ask("/", call.bearer())
        assert response.status == 502 and b"certificate" in response.body
    assert site.accepted and not site.seen
    site.tls = world.authority.issue(right)
    call.client(site.target(name)).ask("/", call.bearer())
    assert sent(site) == [BEARER] and uses(call.finish()) == {"TOKEN": 1}


def test_nothing_is_sent_to_a_host_that_speaks_no_tls(start_call):
    with socket.create_server((network.ADDRESS, 0)) as server:
        server.settimeout(harness.TIMEOUT)
        target = f"{NAME}:{server.getsockname()[1]}"
        call = start_call(secrets=[{"name": "TOKEN", "value": VALUE, "hosts": [target]}])
        client = call.client(target)
        client.send("/", call.bearer())
        with server.accept()[0] as link:
            hello = link.recv(65536)
            link.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            assert client.receive().status == 502
    assert hello[0] == 0x16 and uses(call.finish()) == {"TOKEN": 0}


def test_a_private_address_is_refused_to_a_secret_too(world, start_call, site):
    world.dns.records["inner.test"] = [network.ADDRESS]
    target = site.target("inner.test")
    call = start_call(secrets=[{**site.secret(), "hosts": [target, site.target()]}])
    assert call.client(target).ask("/", call.bearer()).status == 403 and not site.accepted
    assert call.client(site.target()).ask().status == 200
    assert network.denied(call.finish()) == {target: 1}


def test_other_hosts_are_not_opened(world, call, site):
    other = site.target(OTHER_NAME)
    for target, trust in (other, None), (site.target(), world.trust):
        with pytest.raises(ssl.SSLCertVerificationError):
            call.client(target, trust=trust)
    client = call.client(other, trust=world.trust, protocols=["h2", "http/1.1"])
    assert client.link.selected_alpn_protocol() == "h2"
    client.ask("/", f"{call.bearer()}Accept-Encoding: gzip\r\n")
    assert sent(site) == [f"Bearer {call.env['TOKEN']}"]
    assert site.seen[0].fields["Accept-Encoding"] == "gzip"


def test_its_host_is_asked_not_to_compress(call, site):
    call.client(site.target()).ask(
        "/", "Accept-Encoding: gzip\r\naccept-encoding: br\r\n"
             "Sec-WebSocket-Extensions: permessage-deflate\r\n")
    [request] = site.seen
    assert request.fields.get_all("Accept-Encoding") == ["identity"]
    assert "Sec-WebSocket-Extensions" not in request.fields


def test_uses_are_requests_that_went_out_with_the_value(world, start_call, site):
    call = start_call(secrets=[site.secret(), site.secret("IDLE", OTHER_VALUE)],
                      allowRequests=[site.rule("GET", "/")])
    for path, fields, status in [("/", call.bearer(), 200), ("/", "", 200),
                                 ("/no", call.bearer(), 403), ("/", call.bearer(), 200)]:
        assert call.client(site.target()).ask(path, fields).status == status
    receipt = call.finish()
    assert uses(receipt) == {"TOKEN": 2, "IDLE": 0}
    logged = world.supervisor.call("GetReceipt", id=receipt["id"])["receipt"]
    assert logged["secrets"] == receipt["secrets"]
    [traffic] = receipt["hosts"]
    assert traffic["target"] == site.target() and traffic["sentBytes"] and traffic["receivedBytes"]


def test_a_call_without_secrets_or_rules_has_no_trace_of_them(start_call, site):
    call = start_call(allowHosts=[site.target()])
    assert "/jail/trust" not in str(call.env) and "secrets" not in call.finish()


def test_the_largest_value_and_the_most_secrets(start_call, site):
    secrets = [site.secret(f"S{n}", f"{n:02}-value-".ljust(8192, "x")) for n in range(32)]
    call = start_call(secrets=secrets)
    client = call.client(site.target())
    for secret in secrets:
        assert client.ask("/", call.bearer(secret["name"])).body == b"ok"
    assert sent(site) == [f"Bearer {secret['value']}" for secret in secrets]
    assert uses(call.finish()) == {secret["name"]: 1 for secret in secrets}

"""Request rules: what they allow, what is sent, and what the refusal and the receipt say."""

import subprocess

import pytest

import harness
import network
from opened import NAME, OTHER_NAME, REFUSED, WAYS, Call, refused, verdict
from opened import site_fixture, start_call_fixture, start_site_fixture, world_fixture  # noqa: F401


@pytest.fixture
def call(start_call, site):
    return start_call(allowRequests=[site.rule("GET", "/open/*"), site.rule("HEAD", "/open/*"),
                                     site.rule("POST", "/open/form")])


@pytest.mark.guest
@pytest.mark.parametrize("way", WAYS)
def test_every_way_in_is_judged(call, site, way):
    for method, path in ("GET", "/closed?key=1"), ("PUT", "/open/a"), ("PUT", "/open/a"):
        response = call.client(site.target(), way).ask(path, method=method)
        assert verdict(response) == REFUSED and b"--allow-request" in response.body
        assert site.rule(method, path.partition("?")[0]).encode() in response.body
    assert not site.accepted
    assert call.client(site.target(), way).ask("/open/a").body == b"ok"
    [request] = site.seen
    assert (request.over_tls, request.fields.get_all("Host")) == (WAYS[way], [site.target()])
    receipt = call.finish()
    assert refused(receipt) == {site.rule("GET", "/closed"): 1, site.rule("PUT", "/open/a"): 2}
    assert network.denied(receipt) == {} and list(network.reached(receipt)) == [site.target()]


def test_methods_paths_and_queries(start_call, site):
    call = start_call(allowRequests=[site.rule(*rule.split()) for rule in [
        "GET /exact", "GET /tree/*", "GET /stem*", "* /any", "GET /refs?service=fetch",
        "GET /find?q=*", "GET /@scope%2fname"]])
    allowed = ["GET /exact", "GET /exact?a=/../b", "GET /tree/", "GET /tree/a/b?c", "GET /stem",
               "GET /stems/a", "DELETE /any", "PROPFIND /any", "GET /refs?service=fetch",
               "GET /find?q=a", "GET /@scope%2Fname"]
    denied = ["GET /exact/", "GET /exactly", "GET /Exact", "GET /exact;a", "HEAD /exact",
              "POST /exact", "GETS /exact", "GE /exact", "GET /tree", "GET /trees/a", "GET /",
              "GET //tree/a", "GET /tree%2Fa", "GET /other?/tree/", "GET /any/a", "GET /refs",
              "GET /refs?service=push", "GET /refs?service=fetch&service=push", "GET /find?r=a",
              "GET /@scope/name"]
    for request in allowed + denied:
        method, path = request.split()
        status = call.client(site.target(), "plain").ask(path, method=method).status
        assert status == (200 if request in allowed else 403), request
    assert [f"{request.method} {request.path}" for request in site.seen] == allowed


@pytest.mark.parametrize("way", ["connect", "plain"])
def test_the_path_that_was_judged_is_sent(call, site, way):
    cases = {"/closed/../open/a": "/open/a", "/../open/./a/.": "/open/a/", "/%6fpen/%7e": "/open/~",
             "/closed/%2e%2E/open/a": "/open/a", "/open/a%2fb%c3%bc": "/open/a%2Fb%C3%BC",
             "/open/a/..?b=%2e/../": "/open/?b=%2e/../", "/open//a": "/open//a"}
    client = call.client(site.target(), way)
    for path in cases:
        assert client.ask(path).status == 200, path
    for path in "/open/../closed", "/open/%2e%2e/closed", "/open/a/.%2E/../closed":
        assert verdict(call.client(site.target(), way).ask(path)) == REFUSED
    assert site.paths() == list(cases.values())
    assert refused(call.finish()) == {site.rule("GET", "/closed"): 3}


PATHS = ["/open/..%2fclosed", "/open/%2e%2e%2Fclosed", "/open/..%5cclosed", "/open/..;/closed",
         "/open/%252e%252e/closed", "/open/..%20/closed", "/open/%c0%ae%c0%ae/closed",
         "/open/a%00", "/open/a%0d%0a", "/open/%", "/open/%zz", "/open/%u002e%u002e/closed",
         "/open/..\\closed", "/open/a#/../../closed"]
FIELDS = ["X-HTTP-Method-Override: PUT", "x-http-method: PUT", "X-Method-Override: PUT",
          "X-Original-URL: /closed", "X-Rewrite-URL: /closed", "X_HTTP_Method_Override: PUT"]


def test_a_request_with_two_readings_is_refused(call, site):
    cases = [*((path, "", "GET", b"") for path in PATHS),
             *(("/open/a", f"{field}\r\n", "GET", b"") for field in FIELDS),
             ("/open/a", "", "GET", b"body"), ("/open/a", "", "HEAD", b"body"),
             ("/open/a", "Transfer-Encoding: chunked\r\n", "GET", b""),
             ("/open/a", f"Host: {site.target(OTHER_NAME)}\r\n", "GET", b"")]
    for case in cases:
        assert verdict(call.client(site.target()).ask(*case)) == REFUSED, case
    assert not site.accepted
    assert call.client(site.target()).ask("/open/a", "Content-Length: 0\r\n").status == 200
    assert refused(call.finish()) == {f"GET {site.target()} (ambiguous)": len(cases) - 1,
                                      f"HEAD {site.target()} (ambiguous)": 1}


def test_a_method_that_no_rule_could_name_is_refused(start_call, site):
    call, methods = start_call(allowRequests=[site.rule("*", "/")]), ["get", "V2", "M" * 33]
    for method in methods:
        assert verdict(call.client(site.target()).ask(method=method)) == REFUSED
    assert call.client(site.target()).ask(method="M" * 32).status == 200
    assert list(refused(call.finish())) == [f"{method[:32]} {site.target()} (ambiguous)"
                                            for method in methods]


def test_a_host_with_only_a_secret_takes_those_as_they_are(start_call, site):
    client = start_call(secrets=[site.secret()]).client(site.target())
    paths = ["/a/../b", "/a/..%2fb", "/%7e"]
    for path in paths:
        assert client.ask(path, f"{FIELDS[0]}\r\n", body=b"body").status == 200
    assert site.paths() == paths


def test_a_host_with_only_rules_may_compress(call, site):
    response = call.client(site.target()).ask("/open/a", "Accept-Encoding: gzip\r\n")
    assert site.seen[0].fields["Accept-Encoding"] == "gzip"
    assert response.headers["Content-Length"] == "2"


def test_what_is_not_plainly_a_request_gets_nowhere(call, site):
    host = f"Host: {site.target()}\r\n"
    post = f"POST /open/form HTTP/1.1\r\n{host}"
    for way in "connect", "plain-connect":
        for text in [f"CONNECT {site.target()} HTTP/1.1\r\n{host}\r\n", "SSH-2.0-tool\r\n",
                     f"OPTIONS * HTTP/1.1\r\n{host}\r\n", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
                     f"GET open/a HTTP/1.1\r\n{host}\r\n", "GET /open/a\r\n\r\n",
                     f"GET /open/a /closed HTTP/1.1\r\n{host}\r\n",
                     f"get /open/a HTTP/1.1\r\n{host}\r\n",
                     f"{post}Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
                     f"{post}Content-Length: 1\r\nContent-Length: 2\r\n\r\n",
                     f"{post}Transfer-Encoding : chunked\r\n\r\n", f"{post}A: b\r\n c\r\n\r\n",
                     f"{post}A: b\rContent-Length: 5\r\n\r\n"]:
            client = call.client(site.target(), way)
            client.link.sendall(text.encode())
            assert client.receive().status in (400, 403), text
    assert not site.accepted
    assert call.client(site.target()).ask("/open/a").status == 200


@pytest.mark.parametrize("way", ["connect", "plain"])
def test_pipelined_requests_are_judged_one_by_one(call, site, way):
    client = call.client(site.target(), way)
    inner = client.head("/open/inner")
    client.link.sendall(b"".join([
        client.head("/open/1"),
        client.head("/open/form", f"Content-Length: {len(inner)}\r\n", "POST"), inner,
        client.head("/closed"), client.head("/open/2"),
        client.head("/closed", f"Content-Length: {len(inner)}\r\n", "POST"), inner,
        client.head("/closed", "Connection: close\r\n")]))
    assert [client.receive().status for _ in range(5)] == [200, 200, 403, 200, 403]
    assert b" 200 " not in client.rest()
    assert site.paths() == ["/open/1", "/open/form", "/open/2"]


def test_a_refused_upload_is_told_so(call, site):
    for fields, body in ("", bytes(4 * harness.MIB)), (
            "Expect: 100-continue\r\nContent-Length: 9\r\n", b""):
        client = call.client(site.target())
        client.send("/closed", fields, "PUT", body)
        assert client.file.readline().startswith(b"HTTP/1.1 403")
    assert not site.accepted


def test_a_wider_grant_does_not_lift_the_rules(world, start_call, start_site, site):
    second = start_site()
    call = start_call(allowRequests=[site.rule("GET", "/open")], secrets=[site.secret()],
                      allowHosts=[site.target(), site.target("*.mirror.test"), second.target()])
    for name in NAME, NAME.upper(), f"{NAME}.":
        assert verdict(call.client(site.target(name), "plain-connect").ask()) == REFUSED
    for target in site.target(OTHER_NAME), second.target():
        assert call.client(target, trust=world.trust).ask().status == 200


def test_rules_for_a_wildcard_and_an_address(start_call, site):
    call = start_call(allowRequests=[f"GET {site.target('*.mirror.test')}/all",
                                     f"GET {site.target(network.ADDRESS)}/address",
                                     site.rule("GET", "/own")])
    for name, allowed in (NAME, ["/all", "/own"]), (OTHER_NAME, ["/all"]), (network.ADDRESS,
                                                                            ["/address"]):
        assert [path for path in ("/all", "/own", "/address")
                if call.client(site.target(name)).ask(path).status == 200] == allowed


def test_a_rule_for_one_web_port_binds_the_other(world, start_site):
    with network.namespace():
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        sites = {"plain": start_site(port=80), "https-url": start_site(port=443)}
        with network.serving(network.Dns()) as dns, harness.Supervisor(
                dns.config(trustedCertificates=[world.authority.file])) as jails:
            for port, expected in ("", [200, 200]), (":80", [200, 403]), (":443", [403, 200]):
                with Call(jails, allowHosts=[NAME], allowRequests=[f"GET {NAME}{port}/a"]) as call:
                    for path, statuses in ("/a", expected), ("/b", [403, 403]):
                        assert [call.client(site.target(), way).ask(path, host=NAME).status
                                for way, site in sites.items()] == statuses, port


@pytest.mark.parametrize("requests", [
    [("DELETE", "/a/../b%2fc?d"), ("GET", "/%c3%bc%20"), ("M-SEARCH", "/"), ("GET", "/star*"),
     ("GET", "/a*b"), ("GET", "/" + "long" * 200)],
    [("GET", "/" + "a" * shift + "%C3%BC" * 60) for shift in range(6)],
], ids=["usual", "cut"])
def test_a_denial_is_the_rule_that_would_allow_it(call, start_call, site, requests):
    for method, path in requests:
        assert verdict(call.client(site.target()).ask(path, method=method)) == REFUSED
    rules = list(refused(call.finish()))
    assert len(rules) == len(requests)
    client = start_call(allowRequests=rules).client(site.target())
    for method, path in requests:
        assert client.ask(path, method=method).status == 200


def test_many_denials_are_summed_up(call, site):
    client = call.client(site.target())
    for number in [*range(70), 0]:
        assert verdict(client.ask(f"/{number}")) == REFUSED
    assert call.client(site.target(OTHER_NAME), "plain").ask().status == 403
    receipt = call.finish()
    assert refused(receipt) == {**{site.rule("GET", f"/{number}"): 1 for number in range(64)},
                                site.rule("GET", "/0"): 2, "(others)": 6}
    assert network.denied(receipt) == {site.target(OTHER_NAME): 1}

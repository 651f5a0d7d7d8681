"""A host that reaches the world through a company's proxy."""

import base64
import json
import socket

import pytest

import forge
import harness
import network
import upstream
from forge import HOST, SECRET, TOKEN, uses
from network import ADDRESS, Call, denied, reached, read_all
from upstream import CREDENTIALS, PASSWORD

HELLO = f"GET http://{HOST}/hello HTTP/1.0\r\n\r\n"
SOCKS = "-x socks5h://%s:%d" % network.PROXY
WAYS = {"plain": "", "connect": "-p", "socks": SOCKS}
EXCEPTIONS = ["direct.mirror.test", "*.near.mirror.test", "port.mirror.test:443", "127.0.0.4/31"]


@pytest.fixture(scope="module")
def site():
    def configure(site):
        site.corp = site.serve(upstream.Upstream())
        return {"upstreamProxy": site.corp.url(), "upstreamProxyExceptions": EXCEPTIONS}

    with forge.Site("DNS:*.mirror.test,DNS:far.test", configure) as running:
        yield running


@pytest.fixture
def corp(site):
    site.corp.reset()
    return site.corp


@pytest.fixture
def plain(site):
    with site.forge(80, token=None) as server:
        yield server


@pytest.fixture
def secure(site):
    with site.forge() as server:
        yield server


def curl(site, arguments, hosts=(), **fields):
    return site.jails.sh(f"curl -sS {arguments}", allowHosts=list(hosts), **fields)


def hides_the_credentials(text):
    return not any(part in text for part in [CREDENTIALS.rstrip("="), PASSWORD[:6], "p%40ss"])


@pytest.mark.parametrize("way", WAYS)
def test_every_protocol_goes_through_it(site, corp, plain, way):
    receipt = curl(site, f"{WAYS[way]} http://{HOST}/hello", [HOST])
    assert (harness.output(receipt), reached(receipt)) == ("hello", {f"{HOST}:80": 1})
    assert corp.asked() == [f"GET http://{HOST}/hello" if way == "plain" else f"CONNECT {HOST}:80"]
    assert "Proxy-Authorization" not in plain.served[0].headers
    refused = curl(site, f"{WAYS[way]} http://{HOST}/hello", ["other.test"])
    assert denied(refused) == {f"{HOST}:80": 1} and len(corp.seen) == 1


def test_a_large_upload_and_download(site, corp, plain):
    (plain.folder / "large").write_bytes(bytes(range(256)) * 8192)
    receipt = site.jails.sh(f"curl -fsS http://{HOST}/large | curl -fsS -T- http://{HOST}/up",
                            allowHosts=[HOST])
    assert harness.output(receipt) == "{}" and len(corp.seen) == 2
    assert plain.served[-1].body == (plain.folder / "large").read_bytes()


def test_tls_stays_between_the_tool_and_the_host(site, corp, secure):
    receipt = curl(site, f"--cacert {site.certificate} -u me:{TOKEN} https://{HOST}/hello", [HOST],
                   read=[site.certificate])
    assert (harness.output(receipt), corp.asked()) == ("hello", [f"CONNECT {HOST}:443"])


def test_a_secret_and_a_rule_go_through_it(site, corp, secure):
    receipt = curl(site, f'-u "me:$TOKEN" https://{HOST}/hello https://{HOST}/other',
                   secrets=[SECRET], allowRequests=[f"GET {HOST}/hello"])
    assert harness.output(receipt).startswith("hellotooljail: ") and uses(receipt) == {"TOKEN": 1}
    assert denied(receipt, "request") == {f"GET {HOST}:443/other": 1}
    assert corp.asked() == [f"CONNECT {HOST}:443"] and "Authorization" not in corp.seen[0].headers
    assert "Proxy-Authorization" not in secure.served[0].headers


def test_an_https_url_sent_in_plain_is_not_passed_on_so(site, corp, secure):
    with Call(site.jails, [HOST]) as call:
        link = call.connect(f"GET https://me:{TOKEN}@{HOST}/hello HTTP/1.0\r\n\r\n")
        assert read_all(link).endswith(b"hello")
    assert corp.asked() == [f"CONNECT {HOST}:443"]


def test_the_host_is_verified_behind_it(site, corp, secure):
    def fetch(name):
        return harness.output(curl(site, f'-u "me:$TOKEN" https://{name}/hello',
                                   secrets=[{**SECRET, "hosts": [name]}]))

    assert "certificate" in fetch("impostor.test") and not secure.served
    assert fetch("far.test") == "hello"
    assert corp.asked() == ["CONNECT impostor.test:443", "CONNECT far.test:443"]


def test_a_host_that_speaks_first(site, corp):
    corp.replies[HOST] = lambda _: b"HTTP/1.1 200 OK\r\n\r\nSSH-2.0-banner\r\n"
    with Call(site.jails, [f"{HOST}:22"]) as call:
        reply = read_all(call.connect(f"CONNECT {HOST}:22 HTTP/1.1\r\n\r\n"))
    assert reply.partition(b"\r\n\r\n")[2] == b"SSH-2.0-banner\r\n"


def test_it_is_asked_not_to_compress_a_page_that_may_quote_the_credentials(site, corp, plain):
    assert harness.output(curl(site, f"--compressed http://{HOST}/hello", [HOST])) == "hello"
    assert corp.seen[0].headers.get_all("Accept-Encoding") == ["identity"]


def test_the_tools_own_proxy_credentials_are_not_passed_on(site, corp, plain):
    receipt = curl(site, f"-U tool:word http://{HOST}/hello", [HOST])
    assert harness.output(receipt) == "hello"
    assert corp.seen[0].headers.get_all("Proxy-Authorization") == [corp.demands]


@pytest.mark.parametrize("name, is_direct", [
    ("direct.mirror.test", True), ("a.b.near.mirror.test", True), ("127.0.0.5", True),
    ("indirect.mirror.test", False), ("near.mirror.test", False), ("port.mirror.test", False),
    (ADDRESS, False), ("ranged.mirror.test", False)])
def test_exceptions(site, corp, plain, name, is_direct):
    site.dns.records["ranged.mirror.test"] = ["127.0.0.5"]
    with site.forge(80, address="127.0.0.5", token=None) as ranged:
        receipt = site.jails.sh(f"curl -sS http://{name}/hello && curl -sSp http://{name}/hello",
                                allowHosts=[name])
    assert harness.output(receipt) == "hellohello"
    assert len(corp.seen) == (0 if is_direct else 2)
    assert not any("Proxy-Authorization" in one.headers for one in plain.served + ranged.served)


def test_an_exception_with_a_port_and_one_without(site, corp, secure):
    with site.forge(8443) as other:
        for target in ["port.mirror.test", other.target("direct.mirror.test")]:
            receipt = curl(site, f'-u "me:$TOKEN" https://{target}/hello',
                           secrets=[{**SECRET, "hosts": [target]}])
            assert (harness.output(receipt), corp.seen) == ("hello", [])


def test_an_exception_grants_nothing(site, corp, plain):
    receipt = curl(site, "http://direct.mirror.test/hello", [HOST])
    assert denied(receipt) == {"direct.mirror.test:80": 1} and not plain.served


@pytest.mark.parametrize("way", WAYS)
def test_the_address_check_comes_first(site, corp, plain, way):
    site.dns.records.update({"inside.test": [ADDRESS], "mixed.test": ["203.0.113.2", ADDRESS]})
    for name in ["inside.test", "mixed.test"]:
        receipt = curl(site, f"{WAYS[way]} http://{name}/hello", [name])
        assert (denied(receipt), corp.seen) == ({f"{name}:80": 1}, [])
    control = curl(site, f"{WAYS[way]} http://inside.test/hello", ["inside.test", ADDRESS])
    assert harness.output(control) == "hello" and len(corp.seen) == 1


@pytest.mark.parametrize("records", [[], None, ["203.0.113.2"]],
                         ids=["no such name", "silence", "public"])
def test_names_that_only_it_can_reach(site, corp, plain, records):
    site.dns.records["outside.test"] = records
    receipt = curl(site, "-p http://outside.test/hello", ["outside.test"])
    assert (harness.output(receipt), corp.asked()) == ("hello", ["CONNECT outside.test:80"])


def test_it_is_no_host_that_a_tool_may_reach(site, corp):
    target = "%s:%d" % corp.server_address
    assert denied(curl(site, f"-p http://{target}/", [HOST])) == {target: 1} and not corp.seen


@pytest.mark.parametrize("status", [407, 403, 503])
def test_its_refusals_are_explained_without_the_credentials(site, corp, status):
    corp.replies[HOST] = lambda request: upstream.error_page(status, request)
    with Call(site.jails, [HOST]) as call:
        for request in [f"CONNECT {HOST}:443", f"GET https://{HOST}/"]:
            reply = read_all(call.connect(f"{request} HTTP/1.0\r\n\r\n")).decode()
            assert reply.startswith("HTTP/1.1 502") and hides_the_credentials(reply)
            assert "upstream proxy" in reply and str(status) in reply
        reply = read_all(call.connect(f"GET http://{HOST}/ HTTP/1.0\r\n\r\n")).decode()
        assert str(status) in reply and hides_the_credentials(reply)
        assert reply.split()[1] == ("502" if status == 407 else str(status))
        receipt = call.finish()
    assert [one.headers["Proxy-Authorization"] for one in corp.seen] == [corp.demands] * 3
    assert receipt["denials"] == [] and hides_the_credentials(json.dumps(receipt))


def test_a_wrong_password(site, corp, plain):
    corp.demands = "Basic another"
    assert curl(site, f"{SOCKS} http://{HOST}/hello", [HOST])["exitCode"] == 97
    text = harness.output(curl(site, f"https://{HOST}/hello", secrets=[SECRET]))
    assert "upstream proxy" in text and "407" in text
    assert len(corp.seen) == 2 and not plain.served


@pytest.mark.parametrize("reply", [b"", b"HTTP/1.1 200", b"SSH-2.0-other\r\n\r\n", b"\0" * 100,
                                   b"HTTP/1.1 200 OK\r\n" + b"X: y\r\n" * 10000],
                         ids=["nothing", "cut", "not HTTP", "zeros", "endless"])
def test_a_broken_reply(site, corp, plain, reply):
    corp.replies["broken.mirror.test"] = lambda _: reply
    with Call(site.jails, ["*.mirror.test"]) as call:
        link = call.connect("CONNECT broken.mirror.test:80 HTTP/1.1\r\n\r\n")
        assert read_all(link).startswith(b"HTTP/1.1 502")
        assert read_all(call.connect(HELLO)).endswith(b"hello")


def test_the_credentials_are_nowhere_to_be_read(site, corp, plain):
    with Call(site.jails, [HOST]) as call:
        assert read_all(call.connect(HELLO)).endswith(b"hello")
        for pid in [call.proxy, call.tool]:
            for name in ["cmdline", "environ"]:
                with open(f"/proc/{pid}/{name}", errors="replace") as file:
                    assert hides_the_credentials(file.read())
    explained = site.jails.call("Explain", request={"allowHosts": [HOST]})
    assert hides_the_credentials(json.dumps(explained) + site.jails.log())


@pytest.mark.parametrize("user, is_hidden", [("", False), ("me:secret@", True)])
def test_a_configuration_with_a_password_is_hidden_in_grants(start_supervisor, scratch, user,
                                                             is_hidden):
    config = scratch / "config.json"
    config.write_text(json.dumps({"upstreamProxy": f"http://{user}proxy.test:3128"}))
    receipt = start_supervisor(config).sh(f"cat {config}; echo ran", read=[str(scratch)])
    assert harness.output(receipt).endswith("ran\n")
    assert ("proxy.test" in harness.output(receipt)) != is_hidden


@pytest.mark.parametrize("user", ["", "me@corp:p@ss/w:rd#"], ids=["no password", "not escaped"])
def test_other_forms_of_its_url(site, corp, plain, start_supervisor, user):
    site.dns.records["proxy.test"] = [upstream.ADDRESS]
    corp.demands = f"Basic {base64.b64encode(user.encode()).decode()}" if user else None
    with site.inside():
        jails = start_supervisor(site.dns.config(
            upstreamProxy=f"http://{user and user + '@'}proxy.test:{corp.server_address[1]}/"))
    receipt = jails.run(["curl", "-sS", f"http://{HOST}/hello"], allowHosts=[HOST])
    assert (harness.output(receipt), len(corp.seen)) == ("hello", 1)


@pytest.mark.parametrize("host", [upstream.ADDRESS, "unknown.test"])
def test_nothing_goes_round_one_that_is_down(site, plain, start_supervisor, host):
    with site.inside(), socket.socket() as closed:
        closed.bind((upstream.ADDRESS, 0))
        jails = start_supervisor(site.dns.config(
            upstreamProxy=f"http://{host}:{closed.getsockname()[1]}"))
        receipt = jails.run(["curl", "-sSi", f"http://{HOST}/hello"], allowHosts=[HOST])
    text = harness.output(receipt)
    assert text.startswith("HTTP/1.1 502") and "upstream proxy" in text and not plain.served


def refusal(start_supervisor, config):
    with pytest.raises(AssertionError, match="tooljaild did not start") as failure:
        start_supervisor(config)
    return str(failure.value).partition("\nassert")[0]


@pytest.mark.parametrize("value", [
    "", "me:hunter2@proxy.test:3128", "https://me:hunter2@proxy.test",
    "socks5://me:hunter2@proxy.test", "http://", "http://me:hunter2@", "http://me:hunter2",
    "http://me:hunter2@proxy.test:0", "http://me:hunter2@proxy.test:65536",
    "http://me:hunter2@*.test", "http://me:hunter2@proxy.test/proxy.pac",
    "http://me:hunter2@proxy.test\r\nX: y", 3128, ["http://me:hunter2@proxy.test"]], ids=repr)
def test_a_bad_url_is_refused_and_not_quoted(start_supervisor, value):
    message = refusal(start_supervisor, {"upstreamProxy": value})
    assert "config.json:1:" in message and "hunter2" not in message


def test_broken_json_does_not_quote_the_url(start_supervisor):
    assert "hunter2" not in refusal(start_supervisor, '{"upstreamProxy" "http://a:hunter2@b"}')


@pytest.mark.parametrize("value", ["a.test", [1], [""], ["http://a.test"], ["10.0.0.0/33"],
                                   ["a.test,b.test"]], ids=repr)
def test_bad_exceptions_are_refused(start_supervisor, value):
    assert "config.json:1:" in refusal(start_supervisor, {
        "upstreamProxy": "http://proxy.test", "upstreamProxyExceptions": value})

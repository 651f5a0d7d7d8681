"""Clients that send the proxy an https:// URL in plain, or a URL with a user and password."""

import base64

import pytest

import forge
import harness
import network
from forge import HOST, SECRET, TOKEN, uses
from network import Call, denied, reached, read_all
from network_tools import need

JAVA_FETCH = """
public class Fetch {
    public static void main(String[] urls) throws Exception {
        new java.net.URI(urls[0]).toURL().openStream().transferTo(System.out);
    }
}"""


@pytest.fixture(scope="module")
def site():
    with forge.Site(f"DNS:{HOST}") as running:
        yield running


@pytest.fixture
def secure(site):
    with site.forge() as server:
        yield server


@pytest.fixture
def plain(site):
    with site.forge(80) as server:
        yield server


def get(call, url, fields=""):
    return read_all(call.connect(f"GET {url} HTTP/1.1\r\n{fields}Connection: close\r\n\r\n"))


def test_busybox_wget_over_tls(site, secure):
    need("busybox")
    script = f'busybox wget -qO- --header "Authorization: Bearer $TOKEN" https://{HOST}/hello'
    refused = site.jails.sh(script, env={"TOKEN": TOKEN}, allowHosts=["other.test"])
    assert denied(refused) == {f"{HOST}:443": 1} and not secure.served
    granted = site.jails.sh(script, env={"TOKEN": TOKEN}, allowHosts=[HOST])
    assert (harness.output(granted), reached(granted)) == ("hello", {f"{HOST}:443": 1})
    hidden = site.jails.sh(script, secrets=[SECRET])
    assert (harness.output(hidden), uses(hidden)) == ("hello", {"TOKEN": 1})


@pytest.mark.parametrize("command", ["wget -qO-", "busybox wget -qO-",
                                     "java -XX:TieredStopAtLevel=1 Fetch.java"],
                         ids=["wget", "busybox", "java"])
def test_a_user_and_password_in_the_url(site, plain, workspace, command):
    need(command.split()[0].replace("java", "javac"))
    (workspace / "Fetch.java").write_text(JAVA_FETCH)
    receipt = site.jails.sh(f"{command} http://me:{TOKEN}@{HOST}/hello", workspace=workspace,
                            allowHosts=[HOST])
    assert (harness.output(receipt), list(reached(receipt))) == ("hello", [f"{HOST}:80"])
    assert [(one.path, one.headers["Host"]) for one in plain.served] == [("/hello", HOST)]


def test_what_the_user_and_password_become(site, plain):
    def basic(text):
        return "Basic " + base64.b64encode(text).decode()

    plain.token = None
    with Call(site.jails, [HOST]) as call:
        for user, fields, expected in [
            ("me:word", "", basic(b"me:word")),
            ("me", "", basic(b"me:")),
            ("m%40e:p%3A%2F%25%0D%0Aw", "", basic(b"m@e:p:/%\r\nw")),
            ("me:word", "Authorization: Bearer own\r\n", "Bearer own"),
        ]:
            assert get(call, f"http://{user}@{HOST}/hello", fields).endswith(b"hello")
            assert plain.served.pop().headers.get_all("Authorization") == [expected]


def test_the_host_is_what_follows_the_password(site, plain):
    with Call(site.jails, [HOST]) as call:
        assert get(call, f"http://{HOST}:{TOKEN}@other.mirror.test/").startswith(b"HTTP/1.1 403")
        assert not plain.served
        assert get(call, f"http://other.mirror.test:{TOKEN}@{HOST}/hello").endswith(b"hello")
        receipt = call.finish()
    assert (denied(receipt), reached(receipt)) == ({"other.mirror.test:80": 1}, {f"{HOST}:80": 1})


def test_the_proxy_verifies_the_host_of_an_https_url(site, secure, scratch):
    with site.forge(8443, tls=network.make_tls(scratch)) as unknown, \
            Call(site.jails, ["*.mirror.test", unknown.target()]) as call:
        for target in ["other.mirror.test", unknown.target()]:
            reply = get(call, f"https://me:{TOKEN}@{target}/hello")
            assert reply.startswith(b"HTTP/1.1 502") and b"certificate" in reply
        assert secure.served == unknown.served == []
        assert get(call, f"https://me:{TOKEN}@{HOST}/hello").endswith(b"hello")


def test_one_connection_carries_both_schemes(site, secure, plain):
    with Call(site.jails, [HOST]) as call:
        link = call.connect("".join(
            f"{method} {scheme}://me:{TOKEN}@{HOST}/hello HTTP/1.1\r\n{rest}"
            for method, scheme, rest in [
                ("GET", "https", "\r\n"), ("GET", "http", "\r\n"),
                ("POST", "https", "Content-Length: 2\r\nConnection: close\r\n\r\nhi")]))
        assert read_all(link).count(b"HTTP/1.1 200") == 3
    assert [one.body for one in secure.served] == [b"", b"hi"] and len(plain.served) == 1

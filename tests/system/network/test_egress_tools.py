"""Real tools find the proxy by themselves, over HTTP and TLS. Each is also refused without its
grant. They are told the test's registry and certificate, and nothing about a proxy."""

import os
import subprocess

import pytest

import harness
import network
import network_tools
from network import ADDRESS, denied, reached
from network_tools import need

JAVA_FETCH = """
public class Fetch {
    public static void main(String[] urls) throws Exception {
        for (String url : urls)
            new java.net.URI(url).toURL().openStream().transferTo(System.out);
    }
}"""

JAVA_LOCAL = """
public class Local {
    public static void main(String[] none) throws Exception {
        for (String url : new String[] {"http://localhost:1", "https://127.0.0.1", "http://[::1]"})
            System.out.println(java.net.ProxySelector.getDefault().select(new java.net.URI(url)));
    }
}"""


@pytest.fixture(scope="module")
def jails():
    with network.serving(network.Dns()) as dns, harness.Supervisor(dns.config()) as supervisor:
        yield supervisor


@pytest.fixture(params=["http", "https"])
def web(request, scratch, workspace):
    (scratch / "site").mkdir()
    tls = network.make_tls(workspace)
    with network.serving(network.Web(scratch / "site",
                                     tls=tls if request.param == "https" else None)) as server:
        yield server


@pytest.fixture
def fetch(jails, web, workspace):
    """Runs a script without the grant, then with it; gives the second run's output."""
    def run(script, *args, **fields):
        refused = jails.sh(script, *args, workspace=workspace, allowHosts=["other.test"], **fields)
        assert refused["exitCode"] != 0 and web.target() in denied(refused), refused
        assert not web.seen
        receipt = jails.sh(script, *args, workspace=workspace, allowHosts=[web.target()], **fields)
        text = harness.output(receipt)
        assert (list(reached(receipt)), denied(receipt)) == ([web.target()], {})
        return text.strip()
    return run


def test_curl(fetch, web):
    assert fetch('curl -fsS --cacert certificate.pem "$1"', web.url()) == "hello"


def test_git(fetch, web):
    subprocess.run("""git init -q demo && cd demo && echo hello > file && git add file &&
        git -c user.name=a -c user.email=a@example.test commit -qm one && git update-server-info""",
                   shell=True, check=True, cwd=web.folder,
                   env={**os.environ, "HOME": web.folder})
    assert fetch('git -c http.sslCAInfo="$PWD/certificate.pem" clone -q "$1" demo && cat demo/file',
                 web.url("/demo/.git")) == "hello"


@pytest.mark.peers
def test_pip(fetch, web):
    network_tools.need_module("pip")
    network.publish_to_pip(web, "print('hello')")
    assert fetch("""/usr/bin/python3 -m pip install -q --retries 0 --disable-pip-version-check \
                    --cert certificate.pem $2 --index-url "$1" --target lib demo &&
                    python3 lib/demo.py""", web.url("/simple"),
                 "" if web.tls else "--trusted-host www.mirror.test",
                 env={"PIP_CONFIG_FILE": "/dev/null"}) == "hello"


@pytest.mark.peers
def test_npm(fetch, web):
    need("npm")
    network.publish_to_npm(web, "demo", "console.log('hello')")
    assert fetch("""npm install --no-audit --no-fund --no-update-notifier --fetch-retries 0 \
                    --cafile certificate.pem --registry "$1" demo >&2 && node node_modules/demo""",
                 web.url("/")) == "hello"


@pytest.mark.peers
def test_node_fetch(fetch, web):
    node, read = network_tools.new_node()
    script = "fetch(process.argv[1]).then(r => r.ok ? r.text() : process.exit(1)).then(console.log)"
    assert fetch('"$@"', str(node), "-e", script, web.url(), read=read,
                 env={"NODE_EXTRA_CA_CERTS": "certificate.pem"}) == "hello"


@pytest.mark.peers
def test_cargo(fetch, web, workspace):
    path, read = network_tools.rust()
    network.publish_to_cargo(web, "hello", workspace)
    assert fetch("cargo fetch && cat ~/.cargo/registry/src/*/demo-1.0.0/src/lib.rs", read=read,
                 env={"PATH": path, "CARGO_NET_RETRY": "0",
                      "CARGO_REGISTRIES_T_INDEX": "sparse+" + web.url("/"),
                      "CARGO_HTTP_CAINFO": str(workspace / "certificate.pem")}) == "hello"


@pytest.fixture(scope="module")
def classes():
    need("javac")
    with harness.scratch() as folder:
        (folder / "Fetch.java").write_text(JAVA_FETCH)
        (folder / "Local.java").write_text(JAVA_LOCAL)
        subprocess.run(["javac", "Fetch.java", "Local.java"], check=True, cwd=folder)
        yield folder


@pytest.mark.peers
def test_java(fetch, web, workspace, classes):
    subprocess.run(["keytool", "-importcert", "-noprompt", "-file", "certificate.pem", "-keystore",
                    "trust", "-storepass", "secret"], check=True, cwd=workspace)
    assert fetch("""java -Djavax.net.ssl.trustStore=trust \
                    -Djavax.net.ssl.trustStorePassword=secret -cp "$1" Fetch "$2" """,
                 classes, web.url(), read=[classes]) == "hello"


@pytest.mark.peers
def test_java_and_loopback(jails, classes, scratch):
    receipt = jails.run(["java", "Local"], workspace=classes, allowHosts=["other.test"])
    assert harness.output(receipt).split() == ["[DIRECT]"] * 3
    with network.serving(network.Web(scratch)) as web:
        receipt = jails.run(["java", "Fetch", web.url(name=ADDRESS)], workspace=classes,
                            allowHosts=[web.target(ADDRESS)])
        assert harness.output(receipt) == "hello"

"""Real tools use a token that they never have. They are told nothing about a proxy or whom to
trust, and the server answers 401 to anything but the real value."""

import io
import json
import subprocess
import zipfile

import pytest

import forge
import harness
import network
import network_tools
from forge import HOST, SECRET, TOKEN, uses
from network import publish, reached
from network_tools import need, need_module

URL = f"https://{HOST}"

JAVA_FETCH = """
import java.net.URI;
import java.net.http.*;

public class Fetch {
    public static void main(String[] args) throws Exception {
        String bearer = "Bearer " + System.getenv("TOKEN");
        var old = new URI(args[0]).toURL().openConnection();
        old.setRequestProperty("Authorization", bearer);
        String first = new String(old.getInputStream().readAllBytes());
        var request = HttpRequest.newBuilder(new URI(args[0])).header("Authorization", bearer);
        String second = HttpClient.newHttpClient()
            .send(request.build(), HttpResponse.BodyHandlers.ofString()).body();
        System.out.print(first.equals(second) ? first : "they differ");
    }
}"""


@pytest.fixture(scope="module")
def site():
    callers = [{"user": user, "hosts": ["*.mirror.test"]} for user in (0, harness.USER)]
    with forge.Site(configure=lambda _: {"callers": callers}) as running:
        yield running


@pytest.fixture
def web(site):
    with site.forge() as server:
        yield server


# Each tool prepares `web` and the workspace, and gives a script that prints hello, and its fields.

def curl(web, workspace):
    return f'curl -fsS -H "Authorization: Bearer $TOKEN" {URL}/hello', {}


def curl_basic(web, workspace):
    return f'curl -fsS -u "me:$TOKEN" {URL}/hello', {}


def wget(web, workspace):
    need("wget")
    return f'wget -nv -O- --user me --password "$TOKEN" {URL}/hello', {}


def git(web, workspace):
    forge.make_repository(web.folder / "app.git")
    return f'git clone -q "https://me:$TOKEN@{HOST}/app.git" /tmp/app && cat /tmp/app/file', {}


def urllib(web, workspace):
    return f"""/usr/bin/python3 -c 'if True:
        import os, urllib.request as u
        headers = dict(Authorization="Bearer " + os.environ["TOKEN"])
        print(u.urlopen(u.Request("{URL}/hello", headers=headers)).read().decode())'""", {}


def requests(web, workspace):
    need_module("requests")
    return f"""/usr/bin/python3 -c 'if True:
        import os, requests
        print(requests.get("{URL}/hello", auth=("me", os.environ["TOKEN"])).text)'""", {}


def pip(web, workspace):
    need_module("pip")
    network.publish_to_pip(web, "print('hello')")
    return f"""/usr/bin/python3 -m pip install -q --retries 0 --disable-pip-version-check \
               --index-url "https://me:$TOKEN@{HOST}/simple" --target /tmp/lib demo &&
               python3 /tmp/lib/demo.py""", {"env": {"PIP_CONFIG_FILE": "/dev/null"}}


def npm(web, workspace):
    need("npm")
    network.publish_to_npm(web, "demo", "module.exports = 'hel'")
    network.publish_to_npm(web, "@team/demo", "module.exports = 'lo'")
    (workspace / ".npmrc").write_text(f"registry={URL}/\n//{HOST}/:_authToken=${{TOKEN}}\n")
    return """npm install --no-audit --no-fund --no-update-notifier --fetch-retries 0 \
              demo @team/demo >&2 && node -p 'require("demo") + require("@team/demo")'""", {}


def node_fetch(web, workspace):
    node, read = network_tools.new_node()
    return f"""{node} -e 'const headers = {{authorization: "Bearer " + process.env.TOKEN}};
               fetch("{URL}/hello", {{headers}}).then(r => r.text()).then(console.log)'""", {
        "read": read}


def go(web, workspace):
    need("go")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as module:
        module.writestr("example.test/demo@v1.0.0/file", "hello")
    for suffix, data in [("zip", buffer.getvalue()), ("info", {"Version": "v1.0.0"}),
                         ("mod", b"module example.test/demo\n")]:
        publish(web, f"example.test/demo/@v/v1.0.0.{suffix}", data)
    return f"""GOPROXY="https://me:$TOKEN@{HOST}" go mod download example.test/demo@v1.0.0 &&
               cat /tmp/go/example.test/demo@v1.0.0/file""", {
        "env": {"GOSUMDB": "off", "GOMODCACHE": "/tmp/go"}}


def cargo(web, workspace):
    path, read = network_tools.rust()
    network.publish_to_cargo(web, "hello", workspace, **{"auth-required": True})
    return """CARGO_REGISTRIES_T_TOKEN=$TOKEN cargo fetch &&
              cat ~/.cargo/registry/src/*/demo-1.0.0/src/lib.rs""", {
        "read": read,
        "env": {"PATH": path, "CARGO_NET_RETRY": "0", "CARGO_REGISTRIES_T_INDEX": f"sparse+{URL}/",
                "CARGO_REGISTRIES_T_CREDENTIAL_PROVIDER": "cargo:token"}}


def java(web, workspace):
    need("javac")
    (workspace / "Fetch.java").write_text(JAVA_FETCH)
    return f"java -XX:TieredStopAtLevel=1 Fetch.java {URL}/hello", {}


def name_of(value):
    return getattr(value, "__name__", None)


def peer(*values):
    return pytest.param(*values, marks=pytest.mark.peers)


@pytest.mark.parametrize("tool", [curl, curl_basic, wget, git, urllib, requests,
                                  *map(peer, [pip, npm, node_fetch, go, cargo, java])], ids=name_of)
def test_a_tool_uses_the_token(site, web, workspace, tool):
    script, fields = tool(web, workspace)
    receipt = site.jails.sh(f'echo "$TOKEN" && {script}', workspace=workspace, secrets=[SECRET],
                            **fields)
    placeholder, text = harness.output(receipt).split()
    assert placeholder.startswith("tooljail_") and text == "hello"
    assert uses(receipt) == {"TOKEN": len(web.served)}
    assert (list(reached(receipt)), receipt["denials"]) == ([f"{HOST}:443"], [])
    assert TOKEN not in json.dumps(receipt)
    assert not [path for path in workspace.rglob("*")
                if path.is_file() and TOKEN.encode() in path.read_bytes()]


def test_only_the_real_value_opens_the_server(site, web, workspace, uid):
    def status(value):
        return harness.output(site.jails.sh(
            f'curl -sS -o /dev/null -w "%{{http_code}}" -u "me:$TOKEN" {URL}/hello', uid=uid,
            workspace=workspace, secrets=[{**SECRET, "value": value}]))

    assert (status("another value"), status(TOKEN)) == ("401", "200")


@pytest.mark.parametrize("size", [100, 3 * harness.MIB], ids=["small", "chunked"])
def test_git_pushes(site, web, workspace, size):
    remote = forge.make_repository(web.folder / "app.git")
    receipt = site.jails.sh(f"""set -e
        git config --global credential.helper '!f() {{ echo username=me; echo password=$TOKEN; }};f'
        git clone -q {URL}/app.git app && cd app
        head -c {size} /dev/urandom > new && git add new && git commit -qm new && git push -q
        git clone -q {URL}/app.git ../again && cmp new ../again/new
        git rev-list HEAD""", workspace=workspace, secrets=[SECRET], env=forge.IDENTITY)
    history = harness.output(receipt).split()
    assert len(history) == 4 and history == forge.git(remote, "rev-list", "main").split()
    chunked = [request.path for request in web.served if request.headers["Transfer-Encoding"]]
    assert chunked == ["/app.git/git-receive-pack"] * (size > harness.MIB)


@pytest.fixture
def private(site, workspace):
    """A host whose certificate, in the workspace, only the caller knows. It needs no token."""
    with site.forge(tls=network.make_tls(workspace), token=None) as server:
        yield server


def beside_a_secret(site, workspace, script, fields, env):
    """Runs the script with HOST merely granted, in a jail whose secret is for another host."""
    return site.jails.sh(script, workspace=workspace, allowHosts=[HOST],
                         secrets=[{**SECRET, "hosts": ["api.mirror.test"]}],
                         **{**fields, "env": {**fields.get("env", {}), **env}})


@pytest.mark.parametrize("tool, variable", [
    (curl, "CURL_CA_BUNDLE"), (curl, "SSL_CERT_FILE"), (git, "GIT_SSL_CAINFO"),
    (urllib, "SSL_CERT_FILE"), (requests, "REQUESTS_CA_BUNDLE"), (requests, "CURL_CA_BUNDLE"),
    peer(pip, "PIP_CERT"), peer(pip, "REQUESTS_CA_BUNDLE"), (node_fetch, "NODE_EXTRA_CA_CERTS"),
    peer(go, "SSL_CERT_FILE"), peer(cargo, "CARGO_HTTP_CAINFO")], ids=name_of)
def test_the_callers_own_authority_still_counts(site, private, workspace, tool, variable):
    receipt = beside_a_secret(site, workspace, *tool(private, workspace),
                              {variable: str(workspace / "certificate.pem")})
    assert harness.output(receipt).strip() == "hello"
    assert uses(receipt) == {"TOKEN": 0}


@pytest.mark.peers
def test_the_callers_own_java_trust_store_still_counts(site, private, workspace):
    script, fields = java(private, workspace)
    subprocess.run(["keytool", "-importcert", "-noprompt", "-file", "certificate.pem", "-keystore",
                    "trust", "-storepass", "secret"], check=True, cwd=workspace)
    options = ["-Dhttps.proxyHost=%s -Dhttps.proxyPort=%d" % network.PROXY,
               "-Djavax.net.ssl.trustStore=trust -Djavax.net.ssl.trustStorePassword=secret"]
    receipt = beside_a_secret(site, workspace, script, fields,
                              {"JAVA_TOOL_OPTIONS": " ".join(options)})
    assert harness.output(receipt) == "hello"


def test_both_authorities_count_in_one_command(site, private, workspace):
    with site.forge(address="127.0.0.3") as api:
        site.dns.records["api.mirror.test"] = ["127.0.0.3"]
        script = f'curl -fsS -u "me:$TOKEN" {URL}/hello {api.url(name="api.mirror.test")}'
        receipt = beside_a_secret(site, workspace, script, {},
                                  {"CURL_CA_BUNDLE": "certificate.pem"})
        assert harness.output(receipt) == "hellohello"
        assert forge.token_in(private.served[0].headers).startswith("tooljail_")
        unknown = beside_a_secret(site, workspace, script.rpartition(" ")[0], {}, {})
        assert unknown["exitCode"] == 60 and len(private.served) == 1

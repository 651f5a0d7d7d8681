"""Runs the README and each guide as they stand in the Markdown, and compares what they show.

reader.py says how a block is run. Only the guide to tenants has root or the service.
"""

import contextlib
import json
import shlex

import pytest

import forge
import harness
import network
import pages
from machine import CLONE, CONFIG, OFFLINE, Machine
from mcp_client import FOLDER as MCP_TESTS
from reader import Reader, Unrun

ESCAPE_HTML = 'module.exports = (text) => text.replaceAll("<", "&lt;").replaceAll(">", "&gt;");'


@pytest.fixture
def start_laptop(scratch, repository):
    """Gives a Machine whose user is in the clone, and has put its build on PATH."""
    with contextlib.ExitStack() as stack:
        def start(mounts=""):
            laptop = stack.enter_context(Machine(scratch, repository, mounts))
            laptop.copy_build()
            laptop.you.output(f"cd {CLONE} && export PATH=$PWD/build/bin:$PATH")
            return laptop
        yield start


def serve_https(laptop, folder, host, server):
    """Gives a server that has that name, on loopback, and a certificate that the machine trusts."""
    tls = network.make_tls(folder, f"DNS:{host}")
    laptop.root.output(f"echo {network.ADDRESS} {host} >>/etc/hosts && "
                       f"cat {folder}/certificate.pem >>/etc/ssl/certs/ca-certificates.crt")
    laptop.path(CONFIG).write_text(json.dumps({"privateHosts": {host: ["127.0.0.0/8"]}}))
    return laptop.serve(lambda: server(folder / "web", port=443, tls=tls))


def test_every_guide_has_a_test():
    guides = [page.stem for page in pages.every() if page.parent.name == "guides"]
    assert guides and [name for name in guides if f"test_{name}" not in globals()] == []


@pytest.mark.peers
def test_readme(scratch, repository):
    with Machine(scratch, repository) as laptop:
        # Compiling would take minutes, so `./dev run` finds the build under test in place, and a
        # cmake that leaves it alone.
        laptop.copy_build()
        laptop.you.output(f"cd {CLONE} && touch build/build.ninja && "
                          "cmake() { :; } && export -f cmake")
        laptop.you.output(OFFLINE)
        Reader(laptop).follow("README.md")
        assert laptop.you.output("ls -A ~/demo; tooljail stage list --json") == "old.txt\n"


@pytest.mark.peers
def test_commands(start_laptop):
    Reader(start_laptop(), varying=[
        r"(?<=^call) +\w{24}", r"^time .* wall, .* CPU.*", r"^peak .*",
        r"(?<=^enforced )Landlock ABI .*(?=identity: caller)",
    ]).follow("docs/guides/commands.md")


@pytest.mark.peers
def test_changes(start_laptop):
    Reader(start_laptop()).follow("docs/guides/changes.md")


@pytest.mark.peers
def test_episode(start_laptop, scratch):
    laptop = start_laptop()
    registry = serve_https(laptop, scratch, "registry.example.com", network.Web)
    registry.target = lambda _: "registry.example.com"
    network.publish_to_npm(registry, "escape-html", ESCAPE_HTML)
    laptop.you.output("cp -r client/python ~/client && export PYTHONPATH=~/client "
                      "npm_config_registry=https://registry.example.com/ "
                      "NODE_EXTRA_CA_CERTS=/etc/ssl/certs/ca-certificates.crt")
    Reader(laptop, varying=[r" +\d+\.\d\d$", r"^\d+(?= bytes from)"],
           program="~/episode.py").follow("docs/guides/episode.md")
    assert laptop.you.output("git -C greeter log -1 --format='%an: %s'") == "You: Escape the name\n"
    assert laptop.path("/home/you/page.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.peers
def test_network(start_laptop, scratch):
    laptop = start_laptop()
    host = serve_https(laptop, scratch, "git.example.com", forge.Forge)
    network.publish(host, "api/user", b'{"login": "you"}\n')
    remote = forge.make_repository(host.folder / "team/app.git")
    laptop.you.output(f"export GIT_TOKEN={forge.TOKEN}")
    Reader(laptop, varying=[r"tooljail_[0-9a-f]{32}"]).follow("docs/guides/network.md")
    assert forge.git(remote, "log", "-1", "--format=%s", "try") == "Try a push"
    assert laptop.you.run("grep -rF $GIT_TOKEN ~/work ~/.local") == (1, "")


@pytest.mark.peers
def test_mcp(start_laptop):
    pinned = json.loads((MCP_TESTS / "package.json").read_text())["devDependencies"]
    name = "@modelcontextprotocol/server-filesystem"
    laptop = start_laptop(f"""install -d -o {harness.USER} home/you/mcp home/you/mcp/node_modules
        mount --bind -r {shlex.quote(str(MCP_TESTS))}/node_modules home/you/mcp/node_modules""")
    Reader(laptop, varying=[r"(?<=^Usage: )time .*, CPU .*"], unrun=[
        Unrun(f"npm install --prefix ~/mcp {name}@{pinned[name]}\n",
              "It needs npm's registry. The same version is mounted there, from the MCP tests."),
    ]).follow("docs/guides/mcp.md")


@pytest.mark.peers
def test_tenants(server):
    service = server.start_service("/usr/sbin/tooljaild")

    def reload():
        service.reload()
        harness.wait_until(lambda: "reloaded the configuration" in service.log())

    Reader(server, varying=[rf" (1000|{harness.USER}) ", r" +[\d.]+[mu]?s .* \d\.\d{3}"], unrun=[
        Unrun("sudo systemctl reload tooljail\n",
              "It needs systemd. The supervisor gets the unit's signal instead. In the guests, "
              "installation/test_service.py runs the command.", reload),
    ]).follow("docs/guides/tenants.md")

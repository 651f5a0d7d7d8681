"""Runs the program of docs/guides/episode.md under root's supervisor, with a registry on loopback.

manual/test_guides.py follows the whole guide without root.
"""

import re
import shutil
import struct
import subprocess
import zlib

import pytest

import harness
import network
from clients_support import documented, python

ESCAPE_HTML = """module.exports = (text) =>
    text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");"""


def git(project, *args):
    return subprocess.check_output(
        ["git", "-c", "user.name=Test", "-c", "user.email=test@example.test", *args], cwd=project,
        text=True)


def size_and_first_pixel(png):
    """No filter changes the first pixel of a PNG."""
    chunks, rest = {}, png[8:]
    while rest:
        size, kind = struct.unpack(">I4s", rest[:8])
        chunks[kind] = chunks.get(kind, b"") + rest[8:8 + size]
        rest = rest[12 + size:]
    return struct.unpack(">II", chunks[b"IHDR"][:8]), zlib.decompress(chunks[b"IDAT"])[1:4].hex()


@pytest.mark.peers
def test_the_guide(start_supervisor, scratch, monkeypatch):
    project = shutil.copytree(harness.SOURCE / "docs/examples/greeter", scratch / "greeter")
    git(project, "init", "-q")
    for files, subject in [("package.json", "Start"), (".", "Greet the visitor")]:
        git(project, "add", files)
        git(project, "commit", "-qm", subject)

    with network.serving(network.Dns()) as dns, network.serving(
            network.Web(scratch / "registry")) as registry:
        network.publish_to_npm(registry, "escape-html", ESCAPE_HTML)
        monkeypatch.setenv("npm_config_registry", registry.url("/"))
        supervisor = start_supervisor(dns.config())
        printed = python(supervisor, "-c", documented("guides/episode.md", "python"), project,
                         cwd=scratch, timeout=4 * harness.TIMEOUT)

    assert re.findall(r"^\S+ fail (\d)$", printed, re.M) == ["1", "0"], printed
    assert git(project, "log", "--format=%an: %s").splitlines() == [
        "tooljail: Escape the name", "Test: Greet the visitor", "Test: Start"]
    assert git(project, "status", "--short") == ""
    assert "<h1>Hello, &lt;World&gt;!</h1>" in printed
    assert size_and_first_pixel((scratch / "page.png").read_bytes()) == ((800, 600), "207050")

    assert re.search(r"^server +canceled .*\nsession +closed ", printed, re.M)
    assert re.search(rf"^[1-9]\d* bytes from {registry.target()}$", printed, re.M)
    [usage] = supervisor.call("GetUsage")["tenants"]
    assert re.search(r"^total +(\S+)$", printed, re.M)[1] == f"{usage['cpuUsec'] / 1e6:.2f}"
    assert supervisor.call("ListSessions")["sessions"] == []

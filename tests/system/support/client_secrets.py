"""For the clients' tests of secrets and request rules: an HTTPS server that a supervisor trusts."""

import contextlib
import re
import types
from pathlib import Path

import harness
import network

VALUE = "first-Kq7vX2mW9pL4zR8tY3nB6c"
OTHER_VALUE = "second-Hd5sJ1gF0aE7uN2xV9wQ"
PLACEHOLDER = re.compile(r"tooljail_[0-9a-f]{32}")
MAPPING_BYTES_MAX = 256 * harness.MIB  # larger ones are a sanitizer's


@contextlib.contextmanager
def site():
    """Gives `supervisor`, `web`, and the `host` by which a jail knows that."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(harness.scratch())
        web = stack.enter_context(
            network.serving(network.Web(folder, tls=network.make_tls(folder))))
        dns = stack.enter_context(network.serving(network.Dns()))
        supervisor = stack.enter_context(harness.Supervisor(dns.config(
            trustedCertificates=[folder / "certificate.pem"], callers=[{"hosts": ["*"]}])))
        yield types.SimpleNamespace(supervisor=supervisor, web=web, host=web.target())


def fetch(web, flags="", token="$TOKEN", path="/hello"):
    """A script that sends `token` to the server, and prints the status."""
    return (f"curl -s -o /dev/null -w '%{{http_code}}' -H \"X-Token: {token}\" {flags} "
            f"{web.url(path)}")


def last_token(web):
    return web.seen[-1][1]["X-Token"]


def environment_of(pid):
    return Path(f"/proc/{pid}/environ").read_bytes().decode(errors="replace")


def children_of(pid):
    return [int(path.name) for path in Path("/proc").iterdir()
            if path.name.isdigit() and harness.status(path.name).get("PPid") == str(pid)]


def memory_holds(pid, text):
    """Whether the writable memory of a process that the test has started has `text` in it.

    A sanitizer keeps its own copy of the first environment, which does not count.
    """
    is_sanitized = b"__asan_init" in harness.TOOLJAIL.read_bytes()
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(part, 16) for part in line.split()[0].split("-"))
            if line.split()[1].startswith("rw") and end - start <= MAPPING_BYTES_MAX:
                with contextlib.suppress(OSError):
                    memory.seek(start)
                    data = memory.read(end - start)
                    if is_sanitized and not line.endswith("[stack]"):
                        data = data.replace(f"={text}".encode(), b"")
                    if text.encode() in data:
                        return True
    return False

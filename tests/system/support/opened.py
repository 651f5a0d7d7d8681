"""For the tests of secrets and request rules: a host that records what it gets, and a tool's side
of the connections that the proxy opens."""

import base64
import contextlib
import dataclasses
import http.client
import os
import queue
import secrets
import socket
import socketserver
import ssl
import subprocess
from pathlib import Path

import pytest

import harness
import network
import sessions_support

NAME, OTHER_NAME = "api.mirror.test", "other.mirror.test"
VALUE, OTHER_VALUE = "sk-first-7Hq2Zr9XwB4mTc8LvN3d", "sk-second-Jd5Yp1KsF6gRb0WnE"
REFUSED = (403, "Request not allowed by tooljail")
CLOSE = None  # in a page: the host hangs up

AUTHORITY_CONFIG = """
[ca]
default_ca = own
[own]
database = index
serial = serial
new_certs_dir = .
certificate = authority.pem
private_key = key.pem
default_md = sha256
policy = any
unique_subject = no
copy_extensions = copy
x509_extensions = issued
[issued]
authorityKeyIdentifier = keyid
[any]
commonName = supplied
"""


class Authority:
    """Its certificate is `file`. All that it issues shares its key."""

    def __init__(self, folder):
        folder.mkdir()
        self.folder, self.file = folder, folder / "authority.pem"
        for name, text in ("config", AUTHORITY_CONFIG), ("index", ""), ("serial", "01"):
            (folder / name).write_text(text)
        self._openssl("req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "
                      "-addext keyUsage=critical,keyCertSign "
                      f"-subj /CN={folder.name} -keyout key.pem -out authority.pem")

    def _openssl(self, words):
        subprocess.run(["openssl", *words.split()], cwd=self.folder, check=True,
                       capture_output=True)

    def issue(self, names=f"DNS:*.mirror.test,IP:{network.ADDRESS}", dates="-days 2"):
        """A server's context."""
        self._openssl(f"req -new -key key.pem -subj /CN=host -addext subjectAltName={names} "
                      "-out request.pem")
        self._openssl(f"ca -batch -config config {dates} -in request.pem -out host.pem")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.folder / "host.pem", self.folder / "key.pem")
        context.set_alpn_protocols(["h2", "http/1.1"])
        return context


def page(body=b"ok", fields="", status="200 OK"):
    body = body.encode() if isinstance(body, str) else body
    return f"HTTP/1.1 {status}\r\n{fields}Content-Length: {len(body)}\r\n\r\n".encode() + body


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


def basic(text):
    return "Basic " + base64.b64encode(text.encode()).decode()


@dataclasses.dataclass
class Request:
    method: str
    path: str
    fields: http.client.HTTPMessage
    link: socket.socket
    body: bytes = b""

    @property
    def over_tls(self):
        return isinstance(self.link, ssl.SSLSocket)


class Site(socketserver.ThreadingTCPServer):
    """Takes TLS and plain HTTP on one port. `seen` lists Requests, and `links` has the connections
    that are open. `pages` maps a path to the pieces of its response, or to a function that makes
    them of the Request; all else is "ok"."""

    daemon_threads = allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, tls, port=0):
        super().__init__((network.ADDRESS, port), None)
        self.tls, self.port = tls, self.server_address[1]
        self.seen, self.pages, self.links, self.accepted = [], {}, set(), 0

    def finish_request(self, request, _):
        self.accepted += 1
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with contextlib.suppress(OSError, ValueError):  # tests break off
            is_tls = request.recv(1, socket.MSG_PEEK) == b"\x16"
            link = self.tls.wrap_socket(request, server_side=True) if is_tls else request
            self.links.add(link)
            try:
                with link, link.makefile("rb") as file:
                    while self._serve(link, file):
                        pass
            finally:
                self.links.remove(link)

    def _serve(self, link, file):
        method, path, _ = file.readline().decode().split(" ")
        request = Request(method, path, http.client.parse_headers(file), link)
        self.seen.append(request)
        if request.fields["Expect"]:
            link.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
        parts = [file.read(int(request.fields.get("Content-Length", 0)))]
        if request.fields["Transfer-Encoding"]:
            while size := int(file.readline().partition(b";")[0], 16):
                parts.append(file.read(size + 2)[:-2])
            http.client.parse_headers(file)
        request.body = b"".join(parts)
        pieces = self.pages.get(path, [page()[:-2] if method == "HEAD" else page()])
        for piece in pieces(request) if callable(pieces) else pieces:
            if piece is CLOSE:
                if request.over_tls:
                    link.unwrap()
                return False
            link.sendall(piece)
        return True

    def feed(self, path):
        """Returns a function that sends the next piece of that page."""
        pieces = queue.Queue()
        self.pages[path] = iter(pieces.get, ...)
        return pieces.put

    def hang_up(self):
        for link in list(self.links):
            with contextlib.suppress(OSError):  # the proxy was first
                socket.socket.shutdown(link, socket.SHUT_RDWR)
        harness.wait_until(lambda: not self.links, "the host to hang up")

    def target(self, name=NAME):
        return f"{name}:{self.port}"

    def secret(self, name="TOKEN", value=VALUE, plain=False):
        return {"name": name, "value": value, "hosts": ["http://" * plain + self.target()]}

    def rule(self, method, path):
        return f"{method} {self.target()}{path}"

    def paths(self):
        return [request.path for request in self.seen]


class Client:
    """Speaks HTTP on `link`. `origin` goes before each path."""

    def __init__(self, link, host, origin=""):
        self.link, self.host, self.origin = link, host, origin
        self.file = link.makefile("rb")

    def close(self):
        self.file.close()
        self.link.close()

    def head(self, path="/", fields="", method="GET", version="1.1", host=None):
        return (f"{method} {self.origin}{path} HTTP/{version}\r\nHost: {host or self.host}\r\n"
                f"{fields}\r\n").encode()

    def send(self, path="/", fields="", method="GET", body=b"", **options):
        length = f"Content-Length: {len(body)}\r\n" if body else ""
        self.link.sendall(self.head(path, fields + length, method, **options) + body)

    def begin(self, method="GET"):
        """The next response, of which the head has been read."""
        response = http.client.HTTPResponse(Lent(self.file), method=method)
        response.begin()
        return response

    def receive(self, method="GET"):
        response = self.begin(method)
        response.body = response.read()
        return response

    def ask(self, path="/", fields="", method="GET", body=b"", **options):
        self.send(path, fields, method, body, **options)
        return self.receive(method)

    def rest(self):
        """All until the connection ends, however abruptly."""
        data = b""
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            while more := self.file.read1():
                data += more
        return data


class Lent:
    """A response closes its file, which may hold the next one."""

    def __init__(self, file):
        self.file = file

    def __getattr__(self, name):
        return getattr(self.file, name)

    def makefile(self, _):
        return self

    def close(self):
        pass

    flush = close


# How a request gets to the proxy, and whether it then reaches the host over TLS.
WAYS = {"connect": True, "socks": True, "https-url": True, "plain": False, "plain-connect": False,
        "plain-socks": False}


class Tool:
    """A process in a jail that only waits, so that a test can speak to the proxy as it would.
    `start` runs a shell command there."""

    def __init__(self, start):
        argv = ["sleep", f"600.{secrets.randbelow(10 ** 9)}"]
        start(" ".join(argv))
        self.pid = harness.wait_until(lambda: next(
            (int(pid) for pid in filter(str.isdigit, os.listdir("/proc"))
             if harness.command_line(pid)[:-1] == argv), None), "the tool")
        variables = harness.wait_until(Path(f"/proc/{self.pid}/environ").read_text)
        self.env = dict(item.split("=", 1) for item in variables.split("\0")[:-1])
        self.links = contextlib.ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.links.close()

    def _keep(self, link):
        return self.links.enter_context(contextlib.closing(link))

    def connect(self):
        with network.namespace(self.pid):
            link = self._keep(socket.socket())
        link.settimeout(harness.TIMEOUT)
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        link.connect(network.PROXY)
        return link

    def authority(self):
        response = self._keep(Client(self.connect(), "%s:%d" % network.PROXY)).ask("/authority.pem")
        assert response.status == 200, response.body
        return response.body.decode()

    def tunnel(self, target, socks=False):
        link, (name, _, port) = self.connect(), target.rpartition(":")
        if socks:
            link.sendall(bytes([5, 1, 0, 5, 1, 0, 3, len(name), *name.encode(),
                                *int(port).to_bytes(2, "big")]))
        else:
            link.sendall(f"CONNECT {target} HTTP/1.1\r\n\r\n".encode())
        answer = b""
        while len(answer) < 12 if socks else not answer.endswith(b"\r\n\r\n"):
            answer += (byte := link.recv(1))
            assert byte, answer
        assert answer.startswith(b"\5\0\5\0" if socks else b"HTTP/1.1 200"), answer
        return link

    def client(self, target, way="connect", trust=None, name=None, protocols=("http/1.1",)):
        """TLS trusts only `trust`, a PEM text, or else only the jail's authority."""
        if way in ("plain", "https-url"):
            scheme = "https" if WAYS[way] else "http"
            return self._keep(Client(self.connect(), target, f"{scheme}://{target}"))
        link = self.tunnel(target, socks=way.endswith("socks"))
        if WAYS[way]:
            context = ssl.create_default_context(cadata=trust or self.authority())
            context.verify_flags |= ssl.VERIFY_X509_STRICT if not trust else 0
            context.set_alpn_protocols(protocols)
            link = context.wrap_socket(link, server_hostname=name or target.rpartition(":")[0])
        return self._keep(Client(link, target))

    def bearer(self, name="TOKEN"):
        return f"Authorization: Bearer {self.env[name]}\r\n"


class Call(Tool):
    """The Tool of a call with these fields."""

    def __init__(self, supervisor, **fields):
        def start(command):
            self.stream = supervisor.start(["sh", "-c", f"exec {command}"], **fields)

        self.supervisor = supervisor
        super().__init__(start)

    def __exit__(self, *_):
        self.links.close()
        with self.stream:
            assert self.finish()["warnings"] == []

    def finish(self):
        if not self.stream.receipt:
            self.supervisor.call("Cancel", id=self.stream.id)
        return self.stream.finish()


class Session(sessions_support.Session):
    def update(self, **changes):
        return self.call("UpdateSession", **changes)

    def tool(self):
        return Tool(lambda command: self.background(f"{command} >/dev/null 2>&1"))


def uses(receipt):
    return {item["name"]: item["uses"] for item in receipt.get("secrets") or []}


def refused(receipt):
    return {item["target"]: item["count"] for item in receipt["denials"]
            if item["kind"] == "request"}


def verdict(response):
    return response.status, response.reason


def refusal(name, function, *args, **fields):
    """The message of the error that the call must give."""
    with pytest.raises(harness.Refused) as caught:
        function(*args, **fields)
    assert caught.value.name == name, caught.value
    return caught.value.message


class World:
    """An authority that `supervisor` trusts, and a name server. USER and OTHER_USER may grant NAME,
    on `bounded.port` only."""

    def __init__(self, stack):
        self.folder = stack.enter_context(harness.scratch())
        self.authority = Authority(self.folder / "trusted")
        self.trust, self.tls = self.authority.file.read_text(), self.authority.issue()
        self.dns = stack.enter_context(network.serving(network.Dns()))
        self.bounded = stack.enter_context(network.serving(Site(self.tls)))
        self.supervisor = stack.enter_context(harness.Supervisor(self.config()))

    def config(self, **more):
        callers = [{"user": uid, "hosts": [self.bounded.target()]}
                   for uid in (harness.USER, harness.OTHER_USER)]
        return self.dns.config(**{"trustedCertificates": [self.authority.file], "callers": callers,
                                  **more})


@pytest.fixture(scope="module", name="world")
def world_fixture():
    with contextlib.ExitStack() as stack:
        yield World(stack)


@pytest.fixture(name="start_site")
def start_site_fixture(world):
    with contextlib.ExitStack() as stack:
        yield lambda tls=world.tls, port=0: stack.enter_context(network.serving(Site(tls, port)))


@pytest.fixture(name="site")
def site_fixture(start_site):
    return start_site()


@pytest.fixture(name="start_call")
def start_call_fixture(world):
    with contextlib.ExitStack() as stack:
        yield lambda via=world.supervisor, **fields: stack.enter_context(Call(via, **fields))

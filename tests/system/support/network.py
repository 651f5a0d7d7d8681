"""Servers on loopback for the tests of granted hosts, and a supervisor that asks no other DNS."""

import base64
import contextlib
import ctypes
import hashlib
import http.server
import io
import ipaddress
import json
import socket
import socketserver
import ssl
import struct
import subprocess
import tarfile
import threading
import uuid
import zipfile

import harness

ADDRESS = "127.0.0.2"  # the host's; 127.0.0.1 would be the jail's own
PROXY = ("127.0.0.1", 61080)
CLONE_NEWNET = 0x40000000


@contextlib.contextmanager
def serving(server):
    with server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Dns(socketserver.UDPServer):
    """Answers from `records` (name: addresses, or a function that gives them; None is silence).
    Other names under .mirror.test are ADDRESS. `asked` lists every name."""

    def __init__(self, port=0, address="127.0.0.1"):
        super().__init__((address, port), None)
        self.records, self.asked = {}, []

    def finish_request(self, request, peer):
        if answer := self.answer(request[0]):
            self.socket.sendto(answer, peer)

    def answer(self, query):
        labels, end = [], 12
        while query[end]:
            labels.append(query[end + 1:end + 1 + query[end]].decode())
            end += 1 + query[end]
        name, kind = ".".join(labels), int.from_bytes(query[end + 1:end + 3], "big")
        self.asked.append(name)
        known = self.records.get(name, [ADDRESS] if name.endswith(".mirror.test") else [])
        if known is None:
            return None
        if callable(known):
            known = [known() if kind == 1 else ADDRESS]
        packed = [ipaddress.ip_address(text).packed for text in known]
        answers = [struct.pack("!HHHIH", 0xC00C, kind, 1, 0, len(data)) + data
                   for data in packed if len(data) == (4 if kind == 1 else 16)]
        header = struct.pack("!5H", 0x8180 if known else 0x8183, 1, len(answers), 0, 0)
        return query[:2] + header + query[12:end + 5] + b"".join(answers)

    def config(self, **more):
        """A configuration in which the names under .mirror.test may be on loopback."""
        return {"dnsServers": ["%s:%d" % self.server_address],
                "privateHosts": {"*.mirror.test": ["127.0.0.0/8"]}, **more}


class Pages(http.server.SimpleHTTPRequestHandler):
    """Files, and a few pages of its own. A POST is answered with its body's SHA-256."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def answer(self, body):
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        self.server.seen.append((self.path, self.headers))
        if self.path == "/hello":
            self.answer(b"hello")
        elif self.path in self.server.raw:
            self.wfile.write(self.server.raw[self.path])
            self.close_connection = True
        else:
            super().do_GET()

    def read_body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers["Transfer-Encoding"]:
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        return body

    def do_POST(self):
        self.answer(hashlib.sha256(self.read_body()).hexdigest().encode())


class Web(http.server.ThreadingHTTPServer):
    """Serves Pages. `seen` lists (path, headers); `raw` maps paths to whole responses."""

    request_queue_size = 512
    pages = Pages

    def __init__(self, folder, address=ADDRESS, port=0, tls=None):
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        super().__init__((address, port), None)
        self.folder, self.tls, self.port = folder, tls, self.server_address[1]
        self.seen, self.raw = [], {}

    def server_bind(self):
        socketserver.TCPServer.server_bind(self)  # HTTPServer would look its own name up

    def finish_request(self, request, peer):
        with contextlib.suppress(OSError, ValueError):  # tests send broken requests
            with self.tls.wrap_socket(request, server_side=True) if self.tls else request as link:
                self.pages(link, peer, self, directory=self.folder)

    def target(self, name="www.mirror.test"):
        return f"{name}:{self.port}"

    def url(self, path="/hello", name="www.mirror.test"):
        return f"{'https' if self.tls else 'http'}://{self.target(name)}{path}"


def publish(web, path, data):
    file = web.folder / path
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())


def tarball(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text.encode()))
    return buffer.getvalue()


def publish_to_npm(web, name, code):
    """Makes `web` a registry that has a package of one file."""
    about = {"name": name, "version": "1.0.0"}
    package = tarball({"package/package.json": json.dumps(about), "package/index.js": code})
    digest = base64.b64encode(hashlib.sha512(package).digest()).decode()
    publish(web, f"{name}.tgz", package)
    publish(web, name, {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {
        **about, "dist": {"tarball": web.url(f"/{name}.tgz"), "integrity": f"sha512-{digest}"}}}})


def publish_to_pip(web, code):
    """Makes `web` an index, at /simple, that has the package demo."""
    buffer, name = io.BytesIO(), "demo-1-py3-none-any.whl"
    with zipfile.ZipFile(buffer, "w") as wheel:
        wheel.writestr("demo.py", code)
        wheel.writestr("demo-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: demo\nVersion: 1")
        wheel.writestr("demo-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("demo-1.dist-info/RECORD", "")
    publish(web, f"packages/{name}", buffer.getvalue())
    publish(web, "simple/demo/index.html", f'<a href="/packages/{name}">{name}</a>'.encode())


def publish_to_cargo(web, code, workspace, **config):
    """Makes `web` a registry that has the crate demo, and `workspace` a package that needs it."""
    manifest = '[package]\nname = "%s"\nversion = "1.0.0"\n'
    crate = tarball({"demo-1.0.0/Cargo.toml": manifest % "demo", "demo-1.0.0/src/lib.rs": code})
    publish(web, "demo.crate", crate)
    publish(web, "config.json", {"dl": web.url("/{crate}.crate"), **config})
    publish(web, "de/mo/demo", {"name": "demo", "vers": "1.0.0", "deps": [], "features": {},
                                "cksum": hashlib.sha256(crate).hexdigest()})
    (workspace / "Cargo.toml").write_text(manifest % "app" + '[lib]\npath = "lib.rs"\n'
                                          '[dependencies]\ndemo = {version = "1", registry = "t"}')


def make_tls(folder, names="DNS:www.mirror.test"):
    """A server's context for `names`, whose certificate is `folder`/certificate.pem."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    subject = f"test {uuid.uuid4()}"  # a bundle is searched by subject
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                    "ec_paramgen_curve:P-256", "-nodes", "-days", "2", "-subj", f"/CN={subject}",
                    "-addext", f"subjectAltName={names}", "-keyout", key,
                    "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


@contextlib.contextmanager
def namespace(pid=None):
    """Puts this thread into the network namespace of `pid`, or into a new one."""
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as home:
        if pid is None:
            assert libc.unshare(CLONE_NEWNET) == 0
        else:
            with open(f"/proc/{pid}/ns/net") as there:
                assert libc.setns(there.fileno(), CLONE_NEWNET) == 0
        try:
            yield
        finally:
            assert libc.setns(home.fileno(), CLONE_NEWNET) == 0


@contextlib.contextmanager
def private_network():
    """A new namespace with only loopback, where any port is free. What is started in it stays."""
    with namespace():
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        yield


def proxies(supervisor):
    return [pid for pid in supervisor.children()
            if harness.command_line(pid)[0] == "tooljail-egress"]


class Call:
    """A call that only waits, so that a test can speak to its proxy as its tool would."""

    def __init__(self, supervisor, hosts, **fields):
        def sleepers():
            return {pid for pid in supervisor.processes()
                    if harness.command_line(pid)[0] == "sleep"}

        others = sleepers()
        self.supervisor = supervisor
        self.stream = supervisor.start(["sh", "-c", "echo ready; exec sleep 600"], allowHosts=hosts,
                                       **fields)
        self.stream.expect(b"ready")
        [self.tool] = harness.wait_until(lambda: sleepers() - others)
        leaf = harness.cgroup_of(self.tool)
        procs = leaf.with_name(leaf.name.replace("call", "proxy")) / "cgroup.procs"
        self.proxy = int(procs.read_text())
        harness.wait_until(lambda: self.proxy in proxies(supervisor))
        self.links = contextlib.ExitStack()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.links.close()
        self.finish()

    def connect(self, data=b""):
        with namespace(self.tool):
            link = self.links.enter_context(socket.socket())
        link.settimeout(harness.TIMEOUT)
        link.connect(PROXY)
        link.sendall(data.encode() if isinstance(data, str) else data)
        return link

    def finish(self):
        if not self.stream.receipt:
            self.supervisor.call("Cancel", id=self.stream.id)
        return self.stream.finish()


def read_all(link):
    with link.makefile("rb") as file:
        return file.read()


def denied(receipt, kind="host"):
    return {item["target"]: item["count"] for item in receipt["denials"] if item["kind"] == kind}


def reached(receipt):
    return {item["target"]: item["connections"] for item in receipt["hosts"]}

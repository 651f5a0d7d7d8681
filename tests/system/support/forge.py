"""A git host and package registry that serves only those who bring its token."""

import base64
import contextlib
import email
import subprocess
import types
import urllib.parse

import harness
import network

HOST = "www.mirror.test"
TOKEN = "real-3f9c1b7e5a2d4860-token"
SECRET = {"name": "TOKEN", "value": TOKEN, "hosts": [HOST]}
IDENTITY = {f"GIT_{role}_{key}": value for role in ["AUTHOR", "COMMITTER"]
            for key, value in [("NAME", "a"), ("EMAIL", "a@example.test")]}


def git(folder, *args):
    return subprocess.check_output(["git", "-C", folder, *args], text=True,
                                   env={"PATH": "/usr/bin", **IDENTITY}).strip()


def make_repository(folder):
    """A bare repository that takes pushes, with three commits; `file` says hello in the last."""
    with harness.scratch() as work:
        git(work, "init", "-qb", "main")
        for text in ["one", "two", "hello"]:
            (work / "file").write_text(text)
            git(work, "add", "file")
            git(work, "commit", "-qm", text)
        git(work, "clone", "-q", "--bare", "-c", "http.receivepack=true", ".", folder)
    return folder


def token_in(headers):
    scheme, _, rest = headers.get("Authorization", "").rpartition(" ")
    return base64.b64decode(rest).decode().partition(":")[2] if scheme == "Basic" else rest


class Pages(network.Pages):
    def serve(self):
        forge, body = self.server, self.read_body()
        if forge.token and token_in(self.headers) != forge.token:
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="forge"')
            self.send_header("Content-Length", "0")
            self.end_headers()
            return
        forge.served.append(types.SimpleNamespace(method=self.command, path=self.path,
                                                  headers=self.headers, body=body))
        if ".git/" in self.path:
            self.run_git(body)
        elif self.command == "GET":
            super().do_GET()
        else:
            self.answer(b"{}")

    do_GET = do_POST = do_PUT = serve

    def run_git(self, body):
        url = urllib.parse.urlsplit(self.path)
        reply = subprocess.run(["git", "http-backend"], input=body, stdout=subprocess.PIPE, env={
            "PATH": "/usr/bin", "GIT_PROJECT_ROOT": self.directory, "GIT_HTTP_EXPORT_ALL": "1",
            "REQUEST_METHOD": self.command, "PATH_INFO": url.path, "QUERY_STRING": url.query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", "")}).stdout
        head, _, content = reply.partition(b"\r\n\r\n")
        fields = email.message_from_bytes(head)
        self.send_response(int(fields.get("Status", "200")[:3]))
        self.send_header("Content-Type", fields.get("Content-Type", "text/plain"))
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for start in range(0, len(content), 8000):
            chunk = content[start:start + 8000]
            self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")


class Forge(network.Web):
    """Files, git's smart HTTP for NAME.git, and {} for any upload. `served` lists the requests
    that brought `token`; with None for it, all pass."""

    pages = Pages

    def __init__(self, *args, token=TOKEN, **options):
        super().__init__(*args, **options)
        self.token, self.served = token, []

    def target(self, name=HOST):
        return name if self.port in (80, 443) else super().target(name)

    def uploads(self):
        return [(request.method, request.path) for request in self.served if request.body]


class Site:
    """A network namespace with a name server and a supervisor that trusts `certificate`."""

    def __init__(self, names="DNS:*.mirror.test", configure=lambda site: {}):
        with contextlib.ExitStack() as self.stack, network.private_network():
            self.folder = self.stack.enter_context(harness.scratch())
            self.tls = network.make_tls(self.folder, names)
            self.certificate = self.folder / "certificate.pem"
            self.dns = self.serve(network.Dns())
            self.jails = self.stack.enter_context(harness.Supervisor(
                self.dns.config(trustedCertificates=[self.certificate], **configure(self))))
            self.stack = self.stack.pop_all()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stack.close()

    def serve(self, server):
        return self.stack.enter_context(network.serving(server))

    def inside(self):
        return network.namespace(self.jails.pid)

    @contextlib.contextmanager
    def forge(self, port=443, **options):
        """An empty Forge; all but port 80 speak TLS."""
        options.setdefault("tls", None if port == 80 else self.tls)
        with harness.scratch() as folder:
            with self.inside():
                server = Forge(folder, port=port, **options)
            with network.serving(server):
                yield server


def uses(receipt):
    return {item["name"]: item["uses"] for item in receipt.get("secrets") or []}

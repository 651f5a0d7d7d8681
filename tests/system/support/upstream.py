"""A company's proxy. Whatever name it is given, it connects only to network.ADDRESS."""

import base64
import contextlib
import http.client
import socket
import socketserver
import threading
import types
import urllib.parse

import network

ADDRESS = "127.0.0.8"
USER, PASSWORD = "corp\\a user", "p@ss:w/rd%#?é&+"
CREDENTIALS = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


def copy(read, link):
    with contextlib.suppress(OSError, ValueError):
        while data := read(65536):
            link.sendall(data)
        link.shutdown(socket.SHUT_WR)


class Relay(socketserver.StreamRequestHandler):
    def handle(self):
        method, target, _ = self.rfile.readline().decode().split()
        request = types.SimpleNamespace(method=method, target=target,
                                        headers=http.client.parse_headers(self.rfile))
        self.server.seen.append(request)
        url = urllib.parse.urlsplit(f"//{target}" if method == "CONNECT" else target)
        if request.headers["Proxy-Authorization"] != self.server.demands:
            self.wfile.write(error_page(407, request))
        elif url.hostname in self.server.replies:
            self.wfile.write(self.server.replies[url.hostname](request))
        else:
            with socket.create_connection((network.ADDRESS, url.port or 80)) as host:
                self.relay(request, url, host)

    def relay(self, request, url, host):
        if request.method == "CONNECT":
            self.wfile.write(b"HTTP/1.0 200 Connection established\r\nVia: upstream\r\n\r\n")
        else:
            fields = "".join(f"{name}: {value}\r\n" for name, value in request.headers.items()
                             if name.lower() not in ("proxy-authorization", "connection"))
            host.sendall(f"{request.method} {url.path} HTTP/1.1\r\n{fields}"
                         "Connection: close\r\n\r\n".encode())
        back = threading.Thread(target=copy, args=[host.recv, self.request], daemon=True)
        back.start()
        copy(self.rfile.read1, host)
        back.join()


def error_page(status, request):
    """Repeats the request, as the error pages of real proxies do."""
    body = f"<pre>{request.method} {request.target}\n{request.headers}</pre>"
    return (f"HTTP/1.1 {status} No\r\nProxy-Authenticate: Basic realm=corp\r\n"
            f"X-Seen: {request.headers['Proxy-Authorization']}\r\nConnection: close\r\n"
            f"Content-Length: {len(body)}\r\n\r\n{body}").encode()


class Upstream(socketserver.ThreadingTCPServer):
    """`seen` lists the requests. `demands` is the Proxy-Authorization that passes. `replies` maps
    a host to a function that gives the whole response to a request for it."""

    daemon_threads = True

    def __init__(self, port=0):
        super().__init__((ADDRESS, port), Relay)
        self.reset()

    def reset(self):
        self.seen, self.replies, self.demands = [], {}, f"Basic {CREDENTIALS}"

    def url(self, host=ADDRESS):
        user, password = (urllib.parse.quote(text, safe="") for text in (USER, PASSWORD))
        return f"http://{user}:{password}@{host}:{self.server_address[1]}"

    def asked(self):
        return [f"{request.method} {request.target}" for request in self.seen]

"""A bulk download with curl through the proxy, against the same download on the host's loopback;
and what a host or a secret adds to a launch."""

import functools
import os
import socketserver
import subprocess

from measure import TRUE, at_least, at_most, call, harness, interleave, main, p50, turns, verdict

import network

HOST = "www.mirror.test"
TOKEN = "bench-5c1e9a7f3b2d4086-token"
BLOCK = os.urandom(harness.MIB)  # as an archive is; zeros would flatter the search for a secret
PROTOCOLS = {"plain HTTP": [], "CONNECT": ["--proxytunnel"],
             "SOCKS5": ["--proxy", "socks5h://%s:%d" % network.PROXY]}


class Blocks(socketserver.StreamRequestHandler):
    """Answers GET /N with N MiB."""

    def handle(self):
        count = int(self.rfile.readline().split()[1][1:])
        while self.rfile.readline().strip():
            pass
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (count * len(BLOCK)))
        for _ in range(count):
            self.wfile.write(BLOCK)


class TlsServer(socketserver.TCPServer):
    def __init__(self, tls):
        super().__init__((network.ADDRESS, 0), Blocks)
        self.tls = tls

    def finish_request(self, request, peer):
        with self.tls.wrap_socket(request, server_side=True) as link:
            Blocks(link, peer, self)


def curl(url, mebibytes, options):
    return ["curl", "-qfsS", "-o", "/dev/null", "-w", "%{speed_download}", *options,
            f"{url}/{mebibytes}"]


def proxy_of_sleeper(supervisor):
    """A standby jail has a proxy too. A call's own is in the cgroup beside its tool's."""
    [tool] = harness.wait_until(lambda: [pid for pid in supervisor.processes()
                                         if harness.command_line(pid)[0] == "sleep"])
    leaf = harness.cgroup_of(tool)
    return int((leaf.with_name(leaf.name.replace("call", "proxy")) / "cgroup.procs").read_text())


def through_proxy(supervisor, argv, fields):
    """The speed, and the proxy's peak resident memory in KiB."""
    script = '"$@" ${TOKEN:+-H "Authorization: Bearer $TOKEN"} && echo " done" && sleep 600'
    with supervisor.start(["sh", "-c", script, "sh", *argv], **fields) as stream:
        stream.expect(b" done")
        memory = int(harness.status(proxy_of_sleeper(supervisor))["VmHWM"].split()[0])
        supervisor.call("Cancel", id=stream.id)
        receipt = stream.finish()
        assert all(secret["uses"] == 1 for secret in receipt.get("secrets") or [])
        return float(stream.stdout.split()[0]), memory


def compare(supervisor, url, direct, ways, target, quick):
    """`direct` is curl's options outside; `ways` maps names to its options and a call's fields."""
    size, rounds = (64, 2) if quick else (1024, 9)
    speeds, peaks = {name: [] for name in ["direct", *ways]}, {}
    for name in turns(speeds, rounds):
        if name == "direct":
            speed = float(subprocess.check_output(curl(url, size, ["--noproxy", "*", *direct])))
        else:
            options, fields = ways[name]
            speed, peak = through_proxy(supervisor, curl(url, size, options), fields)
            peaks[name] = max(peak, peaks.get(name, 0))
        speeds[name].append(speed / harness.MIB)
    yield [f"direct {url.partition(':')[0].upper()}, {size:,} MiB",
           f"{p50(speeds['direct']):,.0f} MiB/s"]
    for name, (options, fields) in ways.items():
        ratio = p50(speeds[name]) / p50(speeds["direct"])
        _, small = through_proxy(supervisor, curl(url, 1, options), fields)
        yield [name, f"{p50(speeds[name]):,.0f} MiB/s", f"{small:,}", f"{peaks[name]:,}",
               *at_least(target, ratio, "direct")]


def download(supervisor, _workspaces, quick):
    with network.serving(socketserver.TCPServer((network.ADDRESS, 0), Blocks)) as server:
        target = "%s:%d" % server.server_address
        ways = {name: (options, {"allowHosts": [target]}) for name, options in PROTOCOLS.items()}
        yield from compare(supervisor, f"http://{target}", [], ways, 0.5, quick)


def secret_for(target):
    return {"secrets": [{"name": "TOKEN", "value": TOKEN, "hosts": [target]}]}


def opened(supervisor, _workspaces, quick):
    with network.serving(TlsServer(TLS)) as server:
        target = f"{HOST}:{server.server_address[1]}"
        direct = ["--cacert", CERTIFICATE, "--resolve", f"{target}:{network.ADDRESS}"]
        ways = {"opened TLS, a rule": ([], {"allowRequests": [f"GET {target}/*"]}),
                "opened TLS, a secret": ([], secret_for(target))}
        yield from compare(supervisor, f"https://{target}", direct, ways, 0.4, quick)


def repeat(supervisor, workspaces, quick):
    times = interleave(
        {name: functools.partial(call, supervisor, TRUE, workspace=next(workspaces), **fields)
         for name, fields in [("none", {}), ("host", {"allowHosts": [HOST]})]},
        30 if quick else 200)
    none, host = p50(times["none"]), p50(times["host"])
    yield ["repeat call without a host", f"{none:.2f} ms"]
    yield ["repeat call with a host", f"{host:.2f} ms", "", "",
           *at_most(1.5, host / none, "without")]


def launch(supervisor, workspaces, quick):
    """First calls, because a call with a secret never gets a standby."""
    def first(fields):
        return lambda: call(supervisor, TRUE, workspace=next(workspaces), **fields)

    times = interleave({"host": first({"allowHosts": [HOST]}), "secret": first(secret_for(HOST))},
                       30 if quick else 100)
    host, secret = p50(times["host"]), p50(times["secret"])
    yield ["first call with a host", f"{host:.2f} ms"]
    yield ["first call with a secret", f"{secret:.2f} ms", "", "", "at most 10 ms more",
           verdict(secret - host <= 10, f"{secret - host:.2f} ms more")]


if __name__ == "__main__":
    with network.serving(network.Dns()) as dns, harness.scratch() as folder:
        TLS, CERTIFICATE = network.make_tls(folder), folder / "certificate.pem"
        main(__doc__, ["way", "p50", "proxy's peak KiB after 1 MiB", "after it all", "target",
                       "verdict"], [download, opened, repeat, launch],
             dns.config(trustedCertificates=[CERTIFICATE]))

"""A bulk download with curl through the proxy, against the same download on the host's loopback."""

import socketserver
import subprocess

from measure import at_least, harness, main, p50, turns

import network

BLOCK = bytes(harness.MIB)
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


def curl(target, mebibytes, options):
    return ["curl", "-qfsS", "-o", "/dev/null", "-w", "%{speed_download}", *options,
            f"http://{target}/{mebibytes}"]


def through_proxy(supervisor, target, argv):
    """The speed, and the proxy's peak resident memory in KiB."""
    with supervisor.start(["sh", "-c", '"$@" && echo " done" && sleep 600', "sh", *argv],
                          allowHosts=[target]) as stream:
        stream.expect(b" done")
        [proxy] = network.proxies(supervisor)
        memory = int(harness.status(proxy)["VmHWM"].split()[0])
        supervisor.call("Cancel", id=stream.id)
        stream.finish()
        return float(stream.stdout.split()[0]), memory


def download(supervisor, _workspaces, quick):
    size, rounds = (64, 2) if quick else (1024, 9)
    speeds, peaks = {name: [] for name in ["direct", *PROTOCOLS]}, {}
    with network.serving(socketserver.TCPServer((network.ADDRESS, 0), Blocks)) as server:
        target = "%s:%d" % server.server_address
        for name in turns(speeds, rounds):
            if name == "direct":
                speed = float(subprocess.check_output(curl(target, size, ["--noproxy", "*"])))
            else:
                speed, peak = through_proxy(supervisor, target, curl(target, size, PROTOCOLS[name]))
                peaks[name] = max(peak, peaks.get(name, 0))
            speeds[name].append(speed / harness.MIB)
        yield [f"direct, {size:,} MiB", f"{p50(speeds['direct']):,.0f}"]
        for name, options in PROTOCOLS.items():
            ratio = p50(speeds[name]) / p50(speeds["direct"])
            _, small = through_proxy(supervisor, target, curl(target, 1, options))
            yield [name, f"{p50(speeds[name]):,.0f}", f"{small:,}", f"{peaks[name]:,}",
                   *at_least(0.5, ratio, "direct")]


if __name__ == "__main__":
    with network.serving(network.Dns()) as dns:
        main(__doc__, ["way", "MiB/s, p50", "proxy's peak KiB after 1 MiB", "after it all",
                       "target", "verdict"], [download], dns.config())

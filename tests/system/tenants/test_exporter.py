"""`tooljail metrics --listen`, and the user of "metrics" that it runs as."""

import contextlib
import shutil
import signal
import socket
import subprocess

import pytest

import harness
from harness import OTHER_USER, USER

METRICS = b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n"


class Exporter:
    def __init__(self, supervisor, port):
        self.supervisor, self.port = supervisor, port

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), harness.TIMEOUT)

    def ask(self, request=METRICS):
        """The status and the body."""
        with self.connect() as client, client.makefile("rb") as reply:
            client.sendall(request)
            status = int(reply.readline().split()[1])
            headers = dict(line.split(b": ") for line in iter(reply.readline, b"\r\n"))
            return status, reply.read(int(headers[b"Content-Length"])).decode()

    def listens(self):
        with contextlib.suppress(ConnectionRefusedError):
            return self.ask(b"GET /healthz HTTP/1.0\n\n") == (200, "ok\n")


@pytest.fixture
def as_user(scratch):
    """Starts `tooljail metrics` as USER, who may not reach the build."""
    program = shutil.copy(harness.TOOLJAIL, scratch)
    return lambda *args: subprocess.Popen([program, "metrics", *map(str, args)], user=USER,
                                          group=USER, cwd="/", stderr=subprocess.PIPE, text=True)


@pytest.fixture
def exporter(start_supervisor, as_user):
    supervisor = start_supervisor({"metrics": {"user": USER}})
    with socket.socket() as holder:  # keeps the port from other tests
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        exporter = Exporter(supervisor, holder.getsockname()[1])
        with as_user("--listen", f"127.0.0.1:{exporter.port}", "--socket", supervisor.socket) as it:
            try:
                harness.wait_until(exporter.listens)
                yield exporter
            finally:
                it.terminate()
            assert (it.stderr.read(), it.wait()) == ("", 0)


def test_it_serves_every_callers_figures(exporter, workspace):
    harness.give(workspace, OTHER_USER)
    series = f'tooljail_calls_total{{caller="{OTHER_USER}",outcome="exited"}}'
    assert series not in exporter.ask()[1]
    exporter.supervisor.run(["true"], uid=OTHER_USER, workspace=workspace)
    harness.wait_until(lambda: f"{series} 1\n" in exporter.ask()[1])


def test_the_user_of_metrics_can_do_nothing_else(start_supervisor, workspace):
    harness.give(workspace, USER)
    callers = [{"user": USER}]
    control = start_supervisor({"callers": callers})
    supervisor = start_supervisor({"callers": callers, "metrics": {"user": USER}})
    for method, fields in [("Run", {"argv": ["true"], "workspace": workspace}),
                           ("OpenSession", {"workspace": workspace}), ("List", {}),
                           ("ReadReceipts", {}), ("GetPolicies", {})]:
        control.call(method, uid=USER, **fields)
        with pytest.raises(harness.Refused, match="may only read"):
            supervisor.call(method, uid=USER, **fields)


@pytest.mark.parametrize("user, cause", [(0, "root"), ("root", "root"), ("no-such", "no user")])
def test_a_bad_user_of_metrics_is_refused(start_supervisor, user, cause):
    with pytest.raises(AssertionError, match=cause):
        start_supervisor({"metrics": {"user": user}})


def test_bad_requests_get_their_status(exporter):
    for request, status in [(b"GET /metrics?a=b HTTP/1.1\r\n\r\n", 200),
                            (b"GET /metricsx HTTP/1.1\r\n\r\n", 404),
                            (b"POST /metrics HTTP/1.1\r\n\r\n", 405),
                            (bytes(range(256)) + b"\n\n", 405), (b"\n\n", 405),
                            (b"GET /metrics HTTP/1.1\r\nA: ".ljust(8192, b"a"), 431)]:
        assert exporter.ask(request)[0] == status, request
    for _ in range(20):
        with exporter.connect() as hasty:
            hasty.sendall(METRICS)
    assert exporter.ask()[0] == 200


def is_closed(client):
    try:
        client.sendall(b"a")
        return client.recv(1, socket.MSG_DONTWAIT) == b""
    except BlockingIOError:
        return False
    except ConnectionError:
        return True


def test_clients_that_never_finish_keep_nobody_out_and_are_dropped(exporter):
    with contextlib.ExitStack() as stack:
        crowd = [stack.enter_context(exporter.connect()) for _ in range(300)]
        for client in crowd:
            client.settimeout(None)
        assert exporter.ask()[0] == 200
        assert sum(map(is_closed, crowd)) >= 300 - 128
        harness.wait_until(lambda: is_closed(crowd[-1]), "the end of a client that keeps sending")


def test_a_hung_supervisor_is_a_503_until_it_is_back(exporter):
    exporter.supervisor.process.send_signal(signal.SIGSTOP)
    try:
        status, text = exporter.ask()
    finally:
        exporter.supervisor.process.send_signal(signal.SIGCONT)
    assert status == 503 and "supervisor" in text
    harness.wait_until(lambda: exporter.ask()[0] == 200)


def test_root_does_not_listen(cli):
    result = cli("metrics", "--listen", "127.0.0.1:9464")
    assert result.returncode == 125 and "root does not listen" in result.stderr


@pytest.mark.parametrize("address", ["", "9464", "127.0.0.1", "127.0.0.1:", "127.0.0.1:0", "::1",
                                     "[::1]", "127.0.0.1:65536", "127.0.0.1:9464x", "localhost:1"])
def test_a_bad_address_is_refused(as_user, address):
    with as_user("--listen", address) as process:
        assert "--listen takes" in process.communicate(timeout=harness.TIMEOUT)[1]
    assert process.returncode == 125

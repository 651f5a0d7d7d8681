"""A real monitor whose server is played by the test, through probes/stand_in.c.

The layouts are those of proto/message.c and proto/monitor.h.
"""

import contextlib
import os
import re
import select
import shutil
import socket
import struct

import harness
from renewing import copy_build

PROTOCOL = (harness.SOURCE / "proto/monitor.h").read_text()
REQUESTS = re.findall(r"(?m)^    MONITOR_(\w+),", PROTOCOL)[:-1]
EVENTS = re.findall(r"(?m)^    EVENT_(\w+),", PROTOCOL)
ANSWERED = re.findall(r"(?m)^    MONITOR_(\w+),.*->", PROTOCOL)
HEADER = struct.Struct("III")
REPLY = struct.Struct("QIIii")


def request_body(child=0, caller=0, flag=0, leaf=b""):
    return struct.pack("QQIII132s", child, caller, flag, 0, 0, leaf)


def packet(name, body, fd_count=0):
    return HEADER.pack(REQUESTS.index(name), len(body), (1 << fd_count) - 1) + body


class Server:
    """One life of the stand-in. It keeps what it receives open until it is closed."""

    def __init__(self, monitor, link):
        self.monitor, self.link = monitor, link
        self.pid, self.uid, _ = struct.unpack(
            "iII", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        self.held = contextlib.ExitStack()
        self.held.enter_context(link)
        self.requests, self.events = (self.held.enter_context(socket.socket(fileno=fd))
                                      for fd in socket.recv_fds(link, 1, 2)[1])
        for one in self.requests, self.events:
            one.settimeout(harness.TIMEOUT)

    def _receive(self, source):
        data, fds, _, _ = socket.recv_fds(source, 64 * harness.KIB, 8)
        for fd in fds:
            self.held.callback(os.close, fd)
        if not data:
            raise ConnectionResetError("the monitor has ended its server")
        kind, _, slots = HEADER.unpack_from(data)
        return kind, data[HEADER.size:], [fds.pop(0) if slots >> slot & 1 else None
                                          for slot in range(slots.bit_length())]

    def send(self, data, fds=()):
        socket.send_fds(self.requests, [data], fds)

    def ask(self, name, fds=(), **fields):
        """Gives the reply's value, message and descriptors, if the request has a reply."""
        slots = sum(1 << slot for slot, fd in enumerate(fds) if fd is not None)
        body = request_body(**fields)
        self.send(HEADER.pack(REQUESTS.index(name), len(body), slots) + body,
                  [fd for fd in fds if fd is not None])
        if name not in ANSWERED:
            return None
        _, body, fds = self._receive(self.requests)
        value, _, _, _, code = REPLY.unpack_from(body)
        return value, body[REPLY.size:].partition(b"\0")[0].decode() if code else "", fds

    def adopt(self):
        """The next kept child: its handle, its caller, whether it has exited, and its slots."""
        self.send(packet("ADOPT_CHILD", request_body()))
        _, body, fds = self._receive(self.requests)
        return *REPLY.unpack_from(body)[:3], fds

    def event(self, name):
        """The body of the next event of this kind."""
        while True:
            kind, body, _ = self._receive(self.events)
            if EVENTS[kind] == name:
                return body

    def new_caller(self, uid=harness.USER):
        self.held.enter_context(self.monitor.connect(uid))
        return struct.unpack_from("Q", self.event("CALLER"))[0]

    def new_leaf(self, uid=harness.USER):
        name = f"tenant-t/call-{len(self.monitor.leaves())}"
        for suffix in "", "-stage":
            (self.monitor.cgroup / f"calls/uid-{uid}/{name}{suffix}").mkdir(parents=True)
        return name.encode()

    def new_worker(self, launched=False):
        child, fault, _ = self.ask("START_WORKER")
        assert not fault
        if launched:
            assert not self.ask("LAUNCH", child=child, caller=self.new_caller(),
                                leaf=self.new_leaf())[1]
        return child

    def new_kept_worker(self):
        """Its handle and pid. The monitor holds its control socket, in slots 0 and 2."""
        before = set(self.monitor.children())
        child, _, (control,) = self.ask("START_WORKER")
        assert not self.ask("LAUNCH", child=child, caller=self.new_caller(),
                            leaf=self.new_leaf())[1]
        assert not self.ask("KEEP_CHILD", [control, None, control], child=child)[1]
        return child, (set(self.monitor.children()) - before).pop()


class Monitor(harness.Supervisor):
    """It has heard READY from one server, so that it replaces any that it ends."""

    def __init__(self, prefix, **options):
        self.program = copy_build(prefix)
        stand_in = shutil.copy(harness.PROBES / "stand_in",
                               prefix / "libexec/tooljail/tooljail-server")
        self.current = None
        self._listener = socket.create_server(f"{stand_in}.socket", family=socket.AF_UNIX)
        self._listener.settimeout(harness.TIMEOUT)
        os.chmod(f"{stand_in}.socket", 0o666)
        super().__init__(**options)
        self._cleanup.enter_context(self._listener)

    def _answers(self):
        return self.next_server()

    def next_server(self, ready=True):
        """Ends the present server, if the monitor has not."""
        if self.current:
            self.current.held.close()
        self.current = Server(self, self._listener.accept()[0])
        if ready:
            self.current.ask("READY")
            self.current.ask("SYNC")
        return self.current

    def settle(self):
        """Waits until there is no child but the server, and no offer of settings. A server's end
        makes the monitor build the view anew, which may be ready before or after the next one."""
        server = self.current
        for _ in "the loader", "the view's builder":
            harness.wait_until(lambda: not self.children(), "the children's end")
            server.ask("SYNC")
        while select.select([server.events], [], [], 0)[0]:
            if EVENTS[server._receive(server.events)[0]] == "SETTINGS":
                server.ask("TAKE_SETTINGS", flag=1)

    def stop(self):
        self.process.terminate()
        with self.current.held:
            self.current.event("STOP")
        self.process.wait(harness.TIMEOUT)
        super().stop()

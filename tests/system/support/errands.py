"""A session's files and ports, as they are on the wire."""

import base64
import contextlib
import json
import os
import struct
from pathlib import Path

import harness
import sessions_support
from harness import MIB


def frame(data):
    return struct.pack(">I", len(data)) + data


class Upgraded:
    """A connection after the first reply to a call with "upgrade"."""

    def __init__(self, connection, method, parameters):
        self.connection, self.socket = connection, connection.socket
        connection.send(method, parameters, upgrade=True)
        assert self.reply() == {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.connection.close()

    def reply(self):
        text = bytearray()
        while (byte := self.exactly(1)) != b"\0":
            text += byte
        reply = json.loads(text)
        if "error" in reply:
            raise harness.Refused(reply)
        return reply["parameters"]

    def exactly(self, size):
        data = bytearray()
        while len(data) < size:
            if not (piece := self.socket.recv(size - len(data))):
                raise harness.Closed("the stream has ended")
            data += piece
        return bytes(data)

    def rest(self):
        return b"".join(iter(lambda: self.socket.recv(MIB), b""))

    def frames(self):
        while size := struct.unpack(">I", self.exactly(4))[0]:
            assert size <= MIB
            yield self.exactly(size)

    def finish(self):
        """Reads the last reply, after which the supervisor closes the connection."""
        assert self.reply() == {} and self.rest() == b""


class Session(sessions_support.Session):
    """An open session, with its files and ports."""

    @classmethod
    def existing(cls, supervisor, uid, name):
        session = cls.__new__(cls)
        session.supervisor, session.uid, session.id = supervisor, uid, name
        return session

    def upgrade(self, method, **parameters):
        with contextlib.ExitStack() as on_failure:
            connection = on_failure.enter_context(self.supervisor.connect(self.uid))
            upgraded = Upgraded(connection, method, {"session": self.id, **parameters})
            on_failure.pop_all()
            return upgraded

    def read(self, path):
        return harness.decode(self.call("ReadFile", path=path))

    def read_pieces(self, path):
        with self.supervisor.connect(self.uid) as connection:
            connection.send("ReadFile", {"session": self.id, "path": path}, more=True)
            pieces, reply = [], {"continues": True}
            while reply.get("continues"):
                if "error" in (reply := connection.receive()):
                    raise harness.Refused(reply)
                pieces.append(harness.decode(reply["parameters"]))
            return b"".join(pieces)

    def download(self, path):
        with self.upgrade("ReadFile", path=path) as stream:
            data = b"".join(stream.frames())
            stream.finish()
            return data

    def write(self, path, data, **fields):
        self.call("WriteFile", path=path, base64=base64.b64encode(data).decode(), **fields)

    def upload(self, path, data, **fields):
        with self.upgrade("WriteFile", path=path, **fields) as stream:
            for start in range(0, len(data), MIB):
                stream.socket.sendall(frame(data[start:start + MIB]))
            stream.socket.sendall(frame(b""))
            stream.finish()

    def serve(self, program, *args):
        """Leaves a Python program running, once it has printed a line. Returns that line."""
        script = '{ /usr/bin/python3 -Iuc "$@" & } | head -n 1'
        return self.out(script, program, *map(str, args))

    def holders(self, wanted, descriptors="*"):
        """The host's pids of the jailed processes that have a file open whose name starts so."""
        found = set()
        for procs in harness.matching(self.supervisor.cgroup, "calls/**/cgroup.procs"):
            with contextlib.suppress(OSError):  # it is going away
                for pid in procs.read_text().split():
                    for link in Path(f"/proc/{pid}/fd").glob(descriptors):
                        if os.readlink(link).startswith(str(wanted)):
                            found.add(int(pid))
        return sorted(found)

    def errands(self):
        """The helpers that have been lent a client's socket."""
        return self.holders("socket:", "1")

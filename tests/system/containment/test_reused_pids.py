"""A caller exits while its connection waits, and a process of root's gets its pid."""

import contextlib
import socket
import subprocess
import sys

import pytest

import harness
from harness import USER, encode
from meddling import stopped

pytestmark = pytest.mark.needs_root

# Connects as a uid, takes root's back, and hands the socket on. It lives until its input ends.
CALLER = """if True:
    import os, socket, sys
    connection = socket.socket(socket.AF_UNIX)
    os.seteuid(int(sys.argv[2]))
    connection.connect(sys.argv[1])
    os.seteuid(0)
    socket.send_fds(socket.socket(fileno=1), [b"x"], [connection.fileno()])
    os.read(0, 1)"""

# Forks a child with the pid argv[1]. Both live until their input ends.
HEIR = """if True:
    import ctypes, os, signal, sys
    clone3, pid = 435, ctypes.c_int(int(sys.argv[1]))
    args = (ctypes.c_uint64 * 10)(0, 0, 0, 0, signal.SIGCHLD, 0, 0, 0, ctypes.addressof(pid), 1)
    if child := ctypes.CDLL(None).syscall(clone3, args, ctypes.c_size_t(ctypes.sizeof(args))):
        print(child, flush=True)
        os.wait()
    os.read(0, 1)"""


@pytest.fixture(scope="module")
def on_old_kernel(probes):
    with harness.Supervisor({"pool": 0}, wrapper=[probes / "without", "SO_PEERPIDFD"]) as own:
        yield own


@pytest.mark.parametrize("who", [0, pytest.param(USER, marks=pytest.mark.guest)])
@pytest.mark.parametrize("is_reused", [False, True])
def test_a_containers_caller_does_not_pass_for_the_hosts_process(on_old_kernel, who, is_reused):
    with contextlib.ExitStack() as stack:
        def start(*argv, stdout):
            return stack.enter_context(subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=stdout))

        ours, theirs = map(stack.enter_context, socket.socketpair())
        ours.settimeout(harness.TIMEOUT)
        with stopped(on_old_kernel.pid):
            caller = start("unshare", "--net", sys.executable, "-ISc", CALLER, on_old_kernel.socket,
                           str(who), stdout=theirs)
            fd, = socket.recv_fds(ours, 1, 1)[1]
            connection = stack.enter_context(socket.socket(fileno=fd))
            connection.sendall(encode("List"))
            if is_reused:
                caller.communicate()
                heir = start(sys.executable, "-ISc", HEIR, str(caller.pid), stdout=subprocess.PIPE)
                assert int(heir.stdout.readline()) == caller.pid
        connection.settimeout(harness.TIMEOUT)
        assert (b"has exited" if is_reused else b'"calls"') in connection.recv(4096)

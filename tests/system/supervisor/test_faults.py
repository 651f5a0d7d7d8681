"""Failures in a launch. Most tests are short forms of tests/soak/faults.py."""

import contextlib
import errno
import select
import socket
import sys

import pytest

import harness
from harness import is_running, status, wait_until
from meddling import copy_socket, stopped

sys.path.insert(0, str(harness.SOURCE / "tests/soak"))

import audit  # noqa: E402
import faults  # noqa: E402

SO_PEEK_OFF, WORKER_CONTROL_FD = 42, 3


@pytest.mark.parametrize("variant", faults.VARIANTS)
def test_a_failed_system_call_never_weakens_the_jail(variant):
    results = faults.system_calls(variant, [errno.EIO], seed=1, sample=100)
    assert results["setup_failed"].total() + results[audit.REFUSED].total() > 20


def test_a_survey_that_cannot_read_a_folder_fails():
    results = faults.system_calls("plain", [errno.EIO], seed=1, only="getdents64")
    assert results["setup_failed"].total() > 4


@pytest.mark.parametrize("variant", faults.VARIANTS)
@pytest.mark.parametrize("process", faults.PROCESSES)
def test_descriptors_run_out(variant, process):
    results = faults.descriptors(variant, process)
    assert 0 < results["ran"] < results.total()


def unread_by(worker):
    """What the server has sent to a stopped worker."""
    unread = b""
    with copy_socket(worker, WORKER_CONTROL_FD) as control:
        control.setsockopt(socket.SOL_SOCKET, SO_PEEK_OFF, 0)
        with contextlib.suppress(BlockingIOError):
            while True:
                unread += control.recv(harness.MIB, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        control.setsockopt(socket.SOL_SOCKET, SO_PEEK_OFF, -1)
    return unread


@pytest.mark.parametrize("cancel, outcome, saying", [(False, "interrupted", "out of descriptors"),
                                                     (True, "canceled", "canceled")])
def test_a_tool_that_starts_as_its_launch_fails_is_dead_before_its_receipt(
        start_supervisor, cancel, outcome, saying):
    """The server finds no room for the jail's pipes, and the monitor is slow to end the jail."""
    supervisor = start_supervisor({"pool": 1})
    server = supervisor.server()
    worker, = wait_until(supervisor.started_children)
    with supervisor.connect() as connection, supervisor.connect() as other:
        other.call("List")
        with contextlib.ExitStack() as held_server:
            with stopped(worker):
                connection.send("Run", {"argv": ["sh", "-c", "trap '' TERM; exec sleep 98765"],
                                        "id": "late"})
                wait_until(lambda: b"98765" in unread_by(worker))
                held_server.enter_context(stopped(server))
                if cancel:  # ahead of the worker's messages
                    other.send("Cancel", {"id": "late"})
            tool, = wait_until(lambda: [pid for pid in supervisor.processes()
                                        if status(pid).get("Name") == "sleep"])
            harness.limit_descriptors(server, len(supervisor.descriptors(server)) + 2)
            with stopped(supervisor.pid):
                held_server.close()
                wait_until(lambda: select.select([connection.socket], [], [], 0)[0]
                           or not is_running(tool))
                assert not is_running(tool)
        receipt = connection.reply()
    assert receipt["outcome"] == outcome and saying in receipt["message"]


def test_a_full_disk_refuses_calls_until_there_is_room():
    assert faults.disk()[audit.REFUSED] > 0

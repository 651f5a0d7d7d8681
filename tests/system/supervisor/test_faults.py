"""Failures in a launch. Most tests are short forms of tests/soak/injection.py and faults.py."""

import collections
import contextlib
import errno
import itertools
import os
import select
import signal
import socket
import sys

import pytest

import harness
from harness import is_running, status, wait_until
from meddling import copy_socket, injecting, stopped
from sessions_support import Session, cgroups, crash_server

sys.path.insert(0, str(harness.SOURCE / "tests/soak"))

import audit  # noqa: E402
import faults  # noqa: E402
import injection  # noqa: E402
import supervisors  # noqa: E402

SO_PEEK_OFF, WORKER_CONTROL_FD = 42, 3


@pytest.fixture(scope="module")
def bench():
    with contextlib.ExitStack() as stack:
        yield injection.Bench(stack, "root", ["plain", "proxy-and-terminal", "secret", "session",
                                              "restart", "staged-call", "commit"])


def attempts(bench, name, sample=None, count=None, **selection):
    """What came of those failures. The bench checks the promises after each."""
    cases = [(site, error) for site, error in bench.cases(name, [errno.EIO], **selection)
             if count in (None, site.count)]
    results = collections.Counter(bench.attempt(name, *case)
                                  for case in injection.sampled(cases, sample, seed=1))
    del results[injection.NOT_REACHED]
    assert results, "no system call has failed"
    return results


@contextlib.contextmanager
def failing(supervisor, call, effect, path):
    """In what the monitor starts. Strace is killed, since it hangs if it detaches in a vfork."""
    with injecting(call, effect, [supervisor.pid], path) as log:
        tracer = int(status(supervisor.pid)["TracerPid"])
        try:
            yield log
        finally:
            os.kill(tracer, signal.SIGKILL)


@pytest.mark.parametrize("name", ["plain", "proxy-and-terminal"])
def test_a_failed_system_call_never_weakens_the_jail(bench, name):
    results = attempts(bench, name, 60, parties=["children"])
    assert results["setup_failed"] + results[audit.REFUSED] > 12


@pytest.mark.parametrize("name, party", [
    ("secret", "children"), ("session", "children"), ("staged-call", "children"),
    ("plain", "monitor"), ("plain", "server")])
def test_the_promises_hold_whichever_call_fails(bench, name, party):
    attempts(bench, name, 6, parties=[party])


def test_they_hold_without_root():
    with contextlib.ExitStack() as stack:
        attempts(injection.Bench(stack, "rootless", ["plain"]), "plain", 12)


def test_a_commit_that_fails_part_way_is_finished_by_the_next(bench):
    results = attempts(bench, "commit", only="renameat", count=5)
    assert results["half committed"]


def test_a_survey_that_cannot_read_a_folder_fails(bench):
    results = attempts(bench, "plain", parties=["children"], only="getdents64")
    assert results["setup_failed"] > 4


def test_a_session_does_not_hide_a_folder_that_it_has_once_failed_to_read(bench):
    results = attempts(bench, "session", parties=["children"], only="getdents64")
    assert results[audit.REFUSED] > 0


def test_a_stage_does_not_lack_a_folder_that_could_not_be_looked_at(bench):
    assert attempts(bench, "staged-call", parties=["children"], only="newfstatat",
                    count=2)["setup_failed"] > 0


def test_a_command_that_pid_1_has_failed_to_hear_is_not_said_not_to_have_run(bench):
    sites = [site for site in bench.sites["session"] if site[:2] == ("monitor.1", "recvmsg")]
    results = {bench.attempt("session", site, errno.ENOMEM) for site in sites[6:14]}
    assert injection.UNHINDERED in results


def test_a_child_that_the_monitor_cannot_watch_costs_only_its_call(bench):
    assert attempts(bench, "plain", parties=["monitor"], only="epoll_ctl", count=1)[audit.REFUSED]


def test_a_failed_message_is_reported_and_not_sent_again(bench):
    results = attempts(bench, "plain", parties=["monitor"], only="sendmsg", count=1)
    assert injection.UNHINDERED not in results


def test_a_server_that_cannot_empty_its_bounding_set_does_not_start(bench):
    attempts(bench, "restart", parties=["children"], only="prctl", count=9)


def test_a_folder_that_cannot_be_listed_leaks_no_descriptor(start_supervisor):
    supervisor = start_supervisor()
    with Session(supervisor) as session:
        session.out("true")
        [cgroup] = cgroups(supervisor)
        with injecting("fcntl", "error=EIO", [supervisor.server()], cgroup) as log:
            session.close()
            wait_until(lambda: "INJECTED" in log.read_text(), "the listing")
    wait_until(lambda: not any(cgroup.name in name for name in supervisor.descriptors()),
               "the session's descriptors to be closed")


def test_a_rootless_jail_that_cannot_list_the_cgroups_to_cover_fails():
    with supervisors.Rootless({"pool": 0, "standby": "0s"}) as supervisor:
        harness.output(supervisor.run(["true"]))
        with failing(supervisor, "getdents64", "error=EIO", "/sys/fs/cgroup"):
            receipt = supervisor.run(["true"])
    assert receipt["outcome"] == "setup_failed" and "list the cgroups" in receipt["message"]


def test_a_log_that_cannot_be_listed_is_not_taken_for_an_empty_one(bench):
    attempts(bench, "restart", parties=["children"], only="getdents64", count=1)


def test_a_session_whose_cgroup_a_new_server_cannot_open_is_ended(start_supervisor):
    supervisor = start_supervisor()
    with Session(supervisor) as session:
        [cgroup] = cgroups(supervisor)
        with failing(supervisor, "openat", "error=EMFILE:when=1", cgroup.name):
            crash_server(supervisor)
        assert session.await_end()["outcome"] == "interrupted"
    wait_until(lambda: not cgroups(supervisor), "its cgroup's removal")


def test_no_session_goes_on_without_its_labels(start_supervisor):
    """Each read of its saved state fails in turn."""
    supervisor = start_supervisor()
    for number in itertools.count(1):
        with Session(supervisor, labels={"project": "web"}) as session, failing(
                supervisor, "pread64", f"error=EIO:when={number}",
                "/memfd:tooljail-session") as log:
            crash_server(supervisor)
            has_failed = "INJECTED" in log.read_text()
        assert session.await_end()["labels"] == {"project": "web"}
        if not has_failed:
            break
    assert number > 1


def test_the_probe_notices_a_weaker_jail(bench):
    probe = bench.scenarios["plain"].probe
    assert probe.call() == "ran"
    with pytest.raises(AssertionError, match="read [^ ]*/hidden yes"):
        probe.call(hide=[])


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

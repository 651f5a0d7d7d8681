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
from pathlib import Path

import pytest

import harness
import network
from harness import is_running, status, wait_until
from meddling import copy_socket, failing, injecting, stopped
from sessions_support import Session, cgroups, crash_server, init_of, pids, receipt_of
from tenants_support import refused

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
                                              "restart", "staged-call", "commit", "rollback"])


def attempts(bench, name, sample=None, count=None, **selection):
    """What came of those failures. The bench checks the promises after each."""
    cases = [(site, error) for site, error in bench.cases(name, [errno.EIO], **selection)
             if count in (None, site.count)]
    results = collections.Counter(bench.attempt(name, *case)
                                  for case in injection.sampled(cases, sample, seed=1))
    del results[injection.NOT_REACHED]
    assert results, "no system call has failed"
    return results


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


def test_a_rootless_tool_never_owns_the_way_to_its_workspace():
    with contextlib.ExitStack() as stack:
        results = attempts(injection.Bench(stack, "rootless", ["plain"]), "plain", only="mkdir")
    assert set(results) == {"setup_failed"}


def test_a_commit_does_not_take_a_layer_that_it_cannot_see_for_absent(bench):
    assert attempts(bench, "commit", parties=["children"], only="faccessat2")[audit.REFUSED]


def test_a_rollback_that_cannot_read_its_checkpoint_does_not_go_to_the_start(bench):
    assert attempts(bench, "rollback", parties=["children"], only="read", count=1)[audit.REFUSED]


def test_a_commit_that_fails_part_way_is_finished_by_the_next(bench):
    results = attempts(bench, "commit", only="renameat", count=5)
    assert results["half committed"]


def test_a_survey_that_cannot_read_a_folder_fails(bench):
    results = attempts(bench, "plain", parties=["children"], only="getdents64")
    assert results["setup_failed"] > 4


def test_a_session_does_not_hide_a_folder_that_it_has_once_failed_to_read(bench):
    results = attempts(bench, "session", parties=["children"], only="getdents64")
    assert results[audit.REFUSED] > 0


def test_a_session_that_could_start_no_command_does_not_open(bench):
    assert attempts(bench, "session", parties=["children"], only="setfsuid")[audit.REFUSED] == 2


def test_a_stage_does_not_lack_a_folder_that_could_not_be_looked_at(bench):
    assert attempts(bench, "staged-call", parties=["children"], only="newfstatat",
                    count=2)["setup_failed"] > 0


def test_a_command_that_pid_1_has_failed_to_hear_is_not_said_not_to_have_run(bench):
    sites = [site for site in bench.sites["session"] if site[:2] == ("monitor.1", "recvmsg")]
    results = {bench.attempt("session", site, errno.ENOMEM) for site in sites[6:14]}
    assert injection.UNHINDERED in results


@pytest.mark.parametrize("error, when, outcome", [
    ("ENOMEM", "3..5", "exited"), ("ENOMEM", "3+", "interrupted"), ("EMFILE", "3", "interrupted")])
def test_nor_is_its_end_lost(start_supervisor, error, when, outcome):
    """Pid 1 reads two orders, and then fails to hear of the start until the command has ended."""
    supervisor = start_supervisor({"pool": 0, "standby": "0s"})
    effect = f"error={error}:delay_enter=50000:when={when}"
    with Session(supervisor) as session, injecting("recvmsg", effect, [init_of(supervisor)]) as log:
        assert session.run(["true"])["outcome"] == outcome
        assert "INJECTED" in log.read_text()


def test_a_receipt_says_that_the_search_for_new_hooks_has_failed(start_supervisor, workspace):
    supervisor = start_supervisor({"pool": 0})
    (workspace / "vendor").mkdir()
    with Session(supervisor, workspace=workspace) as session:
        for name in "one", "two":
            call = session.detach(f"git init -q vendor/{name}; touch {name}; "
                                  f"while test -e {name}; do sleep 0.01; done")
            wait_until((workspace / name).exists)
            with injecting("getdents64", "error=EIO", [init_of(supervisor)], workspace / "vendor"):
                (workspace / name).unlink()
                [warning] = receipt_of(supervisor, call)["warnings"]
            assert warning.startswith("The search for new hooks")


def test_it_says_so_however_many_other_warnings_it_has(start_supervisor, workspace):
    supervisor = start_supervisor({"pool": 0})
    (workspace / "vendor").mkdir()
    names = [f"late-{number}" for number in range(9)]
    with Session(supervisor, workspace=workspace, hide=names) as session:
        call = session.detach("touch up; while test -e up; do sleep 0.01; done")
        wait_until((workspace / "up").exists)
        with injecting("getdents64", "error=EIO", [init_of(supervisor)], workspace / "vendor"):
            for name in names:
                (workspace / name).touch()
            (workspace / "vendor/lib").mkdir()
            (workspace / "up").unlink()
            warnings = receipt_of(supervisor, call)["warnings"]
    assert len(warnings) == 9
    assert sum(warning.startswith("The search for new hooks") for warning in warnings) == 1


def test_a_failed_search_is_one_warning_however_often_it_is_tried(start_supervisor, workspace):
    supervisor = start_supervisor({"pool": 0})
    with Session(supervisor, workspace=workspace) as session:
        session.background("sleep 600")
        (workspace / "vendor/lib").mkdir(parents=True)
        with injecting("getdents64", "error=EIO", [init_of(supervisor)], workspace / "vendor"):
            for _ in range(3):
                with pytest.raises(harness.Refused, match="Input/output error"):
                    session.run(["true"])
        [warning] = session.run(["true"])["warnings"]
    assert warning.startswith("The search for new hooks")


def saved_blocks(supervisor):
    """Of the one session's saved state."""
    for link in Path(f"/proc/{supervisor.server()}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            if "memfd:tooljail-session" in os.readlink(link):
                return link.stat().st_blocks
    raise AssertionError("the server holds no saved state")


@pytest.mark.parametrize("moment", ["enter", "exit"])
def test_a_crash_as_a_command_is_forgotten_costs_its_session_nothing(start_supervisor, moment):
    supervisor = start_supervisor()
    with Session(supervisor) as session:
        session.out("true")
        blocks = saved_blocks(supervisor)
        with injecting("fallocate", f"delay_{moment}=60s", [supervisor.server()]) as log:
            with supervisor.connect() as connection:
                connection.send("Run", {"argv": ["true"], "session": session.id,
                                        "labels": {"step": "build"}})
                wait_until(lambda: "PUNCH_HOLE" in log.read_text(), "the labels to go")
                old = supervisor.server()
                os.kill(old, signal.SIGKILL)
        wait_until(lambda: supervisor.server() not in (None, old), "the next server")
        assert session.out("echo open") == "open"
        assert saved_blocks(supervisor) == blocks


def test_no_refusals_are_removed_while_their_folder_cannot_be_listed(start_supervisor):
    supervisor = start_supervisor()
    folder = supervisor.state_dir / "receipts"
    days = [folder / f"refusals-2025-01-{day:02}" for day in range(1, 21)]
    for day in days:
        day.touch()
        os.truncate(day, 8 * harness.MIB)
    with injecting("getdents64", "error=EIO:when=2", [supervisor.server()], folder) as log:
        with refused("NoSuchSession"):
            supervisor.run(["true"], session="none")
        wait_until(lambda: "INJECTED" in log.read_text(), "the listing")
        wait_until(lambda: any(path.stat().st_size for path in folder.glob("refusals-*")
                               if path not in days), "the count")
    assert all(day.exists() for day in days)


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


@pytest.mark.parametrize("is_background", [False, True])
def test_so_is_one_with_a_command_whose_cgroup_it_cannot_open(start_supervisor, is_background):
    supervisor = start_supervisor()
    with Session(supervisor) as session:
        (session.background if is_background else session.detach)("sleep 600")
        [tool] = wait_until(lambda: pids(supervisor, "sleep", "600"))
        [cgroup] = cgroups(supervisor)
        with failing(supervisor, "openat", "error=EMFILE", f"{cgroup.name}/job-1") as log:
            crash_server(supervisor)
            wait_until(lambda: "INJECTED" in log.read_text(), "the failure")
        assert session.await_end()["outcome"] == "interrupted"
    assert not is_running(tool)
    wait_until(lambda: not cgroups(supervisor), "its cgroup's removal")


def test_such_a_command_does_not_outlive_its_receipt(start_supervisor):
    """It ignores SIGTERM, and its session's own grace period is far from over."""
    supervisor = start_supervisor()
    with Session(supervisor, limits={"graceUsec": 60 * harness.SECOND}) as session:
        call = session.detach("trap '' TERM; exec sleep 600", limits={"graceUsec": 1000})
        [tool] = wait_until(lambda: pids(supervisor, "sleep", "600"))
        [cgroup] = cgroups(supervisor)
        with failing(supervisor, "openat", "error=EMFILE", f"{cgroup.name}/job-1") as log:
            crash_server(supervisor)
            wait_until(lambda: "INJECTED" in log.read_text(), "the failure")
        assert receipt_of(supervisor, call)["outcome"] == "interrupted"
        assert not is_running(tool)


def test_a_command_that_cannot_be_killed_takes_its_session_with_it(start_supervisor):
    supervisor = start_supervisor()
    with Session(supervisor) as session:
        call = session.detach("trap '' TERM; exec sleep 600", limits={"graceUsec": 1000})
        [tool] = wait_until(lambda: pids(supervisor, "sleep", "600"))
        with injecting("openat", "error=EMFILE", [supervisor.server()], "cgroup.kill"):
            supervisor.call("Cancel", id=call)
            assert receipt_of(supervisor, call)["outcome"] == "canceled"
            wait_until(lambda: not is_running(tool), "the command's end")
        assert session.await_end()["outcome"] == "interrupted"


def test_a_new_server_keeps_a_proxy_whose_cgroup_it_cannot_open(start_supervisor, scratch):
    with network.serving(network.Dns()) as dns, network.serving(network.Web(scratch)) as web:
        supervisor = start_supervisor(dns.config())
        with Session(supervisor, allowHosts=[web.target()]) as session:
            [cgroup] = harness.matching(supervisor.cgroup, "calls/*/*/proxy-*")
            with failing(supervisor, "openat", "error=EMFILE", cgroup.name):
                crash_server(supervisor)
            assert session.out('curl -s "$1"', web.url()).startswith("hello")


def test_no_session_or_command_goes_on_without_its_labels(start_supervisor):
    """Each read of its saved state fails in turn."""
    supervisor = start_supervisor()
    for number in itertools.count(1):
        with Session(supervisor, labels={"project": "web"}) as session, failing(
                supervisor, "pread64", f"error=EIO:when={number}",
                "/memfd:tooljail-session") as log:
            call = session.detach("sleep 600", labels={"step": "serve"})
            crash_server(supervisor)
            has_failed = "INJECTED" in log.read_text()
        assert receipt_of(supervisor, call)["labels"]["step"] == "serve"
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

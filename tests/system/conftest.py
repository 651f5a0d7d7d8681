"""Fixtures for the system tests. harness.py does the work."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).with_name("support")))
pytest.register_assert_rewrite("harness", "varlink_client", "git_support")

import harness  # noqa: E402
import rootless  # noqa: E402
import surroundings  # noqa: E402

TEST_SECONDS = 300  # for one test, unless it has a timeout mark; both are multiplied by SLOW


def pytest_addoption(parser):
    parser.addoption("--rootless", action="store_true",
                     help="use rootless supervisors, and leave out the tests marked needs_root")


def pytest_configure(config):
    if os.geteuid() != 0:
        raise pytest.UsageError("the system tests start a supervisor, so they need root")
    surroundings.hide_installation()
    if config.getoption("--rootless", False):  # a run that names no path loads this file late
        harness.IS_ROOTLESS, harness.Supervisor = True, rootless.Supervisor


def needs_root(item):
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    return item.get_closest_marker("needs_root") or parameters.get("uid") == 0


def pytest_collection_modifyitems(items):
    if harness.IS_ROOTLESS:
        items[:] = [item for item in items if not needs_root(item)]
    for item in items:
        mark = item.get_closest_marker("timeout")
        seconds = mark.args[0] if mark else TEST_SECONDS
        item.add_marker(pytest.mark.timeout(seconds * harness.SLOW), append=False)


@pytest.hookimpl(hookwrapper=True)
def pytest_timeout_set_timer(settings):
    """Repeats the alarm: a test that it interrupts may wait again, as `with Popen` does."""
    yield
    if signal.getitimer(signal.ITIMER_REAL)[0] > 0:
        signal.setitimer(signal.ITIMER_REAL, settings.timeout, settings.timeout)


def pytest_runtest_setup(item):
    for mark in item.iter_markers("guest_only"):
        if mark.kwargs.get("systemd") and not harness.has_systemd():
            pytest.skip("needs a host that runs systemd")
        if not harness.has_controllers():
            pytest.skip("needs the cgroup v2 memory, pids and cpu controllers")


@pytest.fixture(scope="session", autouse=True)
def known_surroundings():
    with harness.scratch() as home:
        surroundings.reset_environment(home)
        surroundings.reset_signals()
        os.umask(0o022)
        yield


@pytest.fixture(scope="session")
def supervisor():
    """A supervisor with the default configuration, shared by all tests of one process."""
    with harness.Supervisor() as shared:
        yield shared


@pytest.fixture
def start_supervisor():
    """Starts supervisors, given harness.Supervisor's arguments, that stop with the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(harness.Supervisor(*args, **options))


@pytest.fixture
def scratch():
    """A fresh folder that every uid can reach. It holds `workspace`; the rest is not granted."""
    with harness.scratch(is_fixture=True) as folder:
        yield folder


@pytest.fixture
def workspace(scratch):
    """An empty folder of root's; harness.give hands it to another uid."""
    folder = scratch / "workspace"
    folder.mkdir()
    return folder


@pytest.fixture
def cli(supervisor):
    """harness.cli, with TOOLJAIL_SOCKET naming the shared supervisor unless `env` is given."""
    def run(*args, **options):
        options.setdefault("env", {**os.environ, "TOOLJAIL_SOCKET": str(supervisor.socket)})
        if harness.IS_ROOTLESS:
            rootless.give_fixtures()
            options.update(executable=rootless.prefix() / "bin/tooljail", user=harness.USER,
                           group=harness.USER, extra_groups=[])
        return harness.cli(*args, **options)
    return run


@pytest.fixture(params=[0, harness.USER], ids=["root", "user"])
def uid(request, workspace):
    """Runs a test as root and as an ordinary caller, who then owns the workspace."""
    harness.give(workspace, request.param)
    return request.param or None


@pytest.fixture(scope="session")
def probes():
    """A copy of the built probes that any caller can grant."""
    with harness.scratch() as folder:
        yield shutil.copytree(harness.PROBES, folder / "probes")


@pytest.fixture
def attempt(supervisor, probes):
    """Runs probes/attempt.c in a jail; gives "ok" or an errno's name. `via` is who runs it."""
    def run(*args, via=supervisor, read=(), **fields):
        argv = [probes / "attempt", *map(str, args)]
        return harness.output(via.run(argv, read=[probes, *read], **fields)).strip()
    return run


@pytest.fixture
def attempt_bare(probes):
    """The control for `attempt`: the same probe with no jail."""
    def run(*args, uid=None, cwd=None):
        return subprocess.check_output([probes / "attempt", *map(str, args)], text=True, cwd=cwd,
                                       user=uid, group=uid, extra_groups=[]).strip()
    return run


@pytest.fixture
def listener():
    """A listening TCP socket on the host's loopback, which does not block."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield server

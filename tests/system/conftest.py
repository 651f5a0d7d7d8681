"""Fixtures for the system tests. harness.py does the work."""

import contextlib
import os

import pytest

pytest.register_assert_rewrite("harness")

import harness  # noqa: E402


def pytest_sessionstart():
    if os.geteuid() != 0:
        raise pytest.UsageError("the system tests start a supervisor, so they need root")
    os.umask(0o022)


def pytest_runtest_setup(item):
    for mark in item.iter_markers("guest_only"):
        if mark.kwargs.get("systemd") and not harness.has_systemd():
            pytest.skip("needs a host that runs systemd")
        if not harness.has_controllers():
            pytest.skip("needs the cgroup v2 memory, pids and cpu controllers")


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
    with harness.scratch() as folder:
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
        return harness.cli(*args, **options)
    return run

"""What the host's links and new folders lead to is guarded, whenever they come."""

import contextlib
import os
import signal

import pytest

import meddling
from harness import wait_until
from sessions_support import Session, init_of
from tenants_support import own_policy

READ, APPEND = 'cat "$1"', 'echo evil >>"$1"'
KINDS = pytest.mark.parametrize("name, use", [(".netrc", READ), (".envrc", APPEND)])


@pytest.fixture
def supervisor(start_supervisor):
    return start_supervisor({"pool": 0})


def assert_guarded(session, use, path):
    path.with_name("plain").write_text("open\n")
    assert session.sh(use, str(path.with_name("plain")))["exitCode"] == 0
    assert session.sh(use, str(path))["exitCode"] in (1, 2)
    assert path.read_text() == "secret\n"


@contextlib.contextmanager
def just_after(supervisor, call, path, cause):
    """Runs the block when pid 1, woken by `cause`, has just made that system call on `path`."""
    init = init_of(supervisor)
    try:
        with meddling.stopping_at(call, [init], path) as log:
            cause()
            wait_until(lambda: "stopped by SIGSTOP" in log.read_text(), call)
            yield
    finally:
        os.kill(init, signal.SIGCONT)


@KINDS
def test_a_link_that_comes_between_two_looks_is_followed(supervisor, workspace, name, use):
    link, real = workspace / name, workspace / "real"
    real.write_text("secret\n")
    with Session(supervisor, workspace=workspace) as session:
        with just_after(supervisor, "openat2", link, link.touch):
            link.unlink()
            link.symlink_to(real)
        assert_guarded(session, use, real)


@KINDS
def test_a_target_in_another_folder_stays_watched(supervisor, workspace, name, use):
    real = workspace / "sub/real"
    real.parent.mkdir()
    real.touch()
    with Session(supervisor, workspace=workspace) as session:
        (workspace / name).symlink_to(real)
        session.run(["true"])
        real.rename(real.with_name("backup"))
        real.write_text("secret\n")
        assert_guarded(session, use, real)


@KINDS
def test_a_target_that_comes_just_after_the_look_is_guarded(supervisor, workspace, name, use):
    real = workspace / "sub/real"
    with Session(supervisor, workspace=workspace) as session:
        (workspace / name).symlink_to(real)
        session.run(["true"])
        with just_after(supervisor, "openat2", real, real.parent.mkdir):
            real.write_text("secret\n")
        assert_guarded(session, use, real)


@pytest.mark.parametrize("rule, use", [("hide", READ), ("protect", APPEND)])
def test_a_folder_that_comes_between_two_watches_is_watched(supervisor, workspace, rule, use):
    path = workspace / "a/b/c"
    policy = own_policy(**{rule: ["a/b/c"]})
    with Session(supervisor, workspace=workspace, policyFiles=policy) as session:
        with just_after(supervisor, "inotify_add_watch", path.parent, (workspace / "a").mkdir):
            path.parent.mkdir()
        session.run(["true"])
        path.write_text("secret\n")
        assert_guarded(session, use, path)


def test_a_frozen_link_that_gets_another_guarded_name_is_followed(supervisor, workspace):
    real = workspace / "real"
    real.touch()
    policy = own_policy(protect=["first", "second"])
    with Session(supervisor, workspace=workspace, policyFiles=policy) as session:
        (workspace / "first").symlink_to(real)
        session.run(["true"])
        (workspace / "first").rename(workspace / "second")
        session.run(["true"])
        real.unlink()
        real.write_text("secret\n")
        assert_guarded(session, APPEND, real)


def test_a_link_in_a_folder_that_is_already_frozen_is_followed(supervisor, workspace):
    real = workspace / "real"
    real.write_text("secret\n")
    with Session(supervisor, workspace=workspace,
                 policyFiles=own_policy(protect=["a", "a/b"])) as session:
        (workspace / "a").mkdir()
        session.run(["true"])
        (workspace / "a/b").symlink_to(real)
        assert_guarded(session, APPEND, real)


def test_a_target_that_cannot_be_looked_at_ends_the_session(supervisor, workspace):
    real = workspace / "real"
    session = Session(supervisor, workspace=workspace)
    (workspace / ".netrc").symlink_to(real)
    session.run(["true"])
    assert session.listed()["state"] == "idle"
    with meddling.injecting("openat2", "error=EIO", [init_of(supervisor)], real):
        real.write_text("secret\n")
        assert session.await_end()["outcome"] == "interrupted"


def test_a_link_whose_way_is_too_long_gets_a_warning(supervisor, workspace):
    with Session(supervisor, workspace=workspace) as session:
        rest = "/." * 2000
        receipt = session.sh(f"mkdir sub; ln -s c{rest} sub/b; ln -s b{rest} sub/a; "
                             f"ln -s sub/a{rest} .netrc")
        assert any("not followed" in warning for warning in receipt["warnings"])
        assert session.out("echo fine") == "fine"


def link_anew(link, target, inode):
    """Replaces `link` with one of that inode number, if the file system gives it out again."""
    link.unlink()
    for number in range(1000):
        made = link.with_name(f"made-{number}")
        made.symlink_to(target)
        if made.lstat().st_ino == inode:
            break
    made.rename(link)


@pytest.mark.parametrize("way", ["anew", "from a frozen link", "between two looks"])
def test_a_link_that_replaces_one_from_before_the_session_is_followed(supervisor, workspace, way):
    link, other, real = workspace / "first", workspace / "second", workspace / "real"
    real.write_text("secret\n")
    other.touch()
    link.symlink_to("old")
    inode = link.lstat().st_ino
    policy = own_policy(protect=["first", "third"])
    with Session(supervisor, workspace=workspace, policyFiles=policy) as session:
        if way == "anew":
            with meddling.stopped(init_of(supervisor)):
                link_anew(link, real, inode)
        elif way == "from a frozen link":
            (workspace / "third").symlink_to(real)
            session.run(["true"])
            (workspace / "third").rename(link)
        else:
            with just_after(supervisor, "openat2", link, lambda: other.rename(link)):
                link_anew(link, real, inode)
        assert_guarded(session, APPEND, real)
        real.unlink()
        real.write_text("secret\n")
        assert_guarded(session, APPEND, real)

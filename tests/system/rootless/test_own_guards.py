"""What a tool with wide grants must not do to the user's later commands."""

import errno
import shutil
import socket
import sys

import pytest

import harness
import rootless
from cli_support import printed
from harness import OTHER_USER, USER

SO_PEERPIDFD = 77
SOCKETS = f"/tmp/tooljail-{USER}"


def moved(*paths):
    """A script that prints those of the paths that it can rename."""
    return "; ".join([*(f"mv {path} {path}.old 2>/dev/null && echo {path}" for path in paths), ":"])


def test_the_homes_mode_does_not_uncover_the_state_folder(laptop):
    printed(laptop.command("run", "--write", laptop.home, "chmod", "555", laptop.home))
    for name in ["tooljail", "plain"]:
        (laptop.state.parent / name / "file").mkdir(parents=True)
    done = laptop.command("run", "--write", laptop.home, "--",
                          "sh", "-c", f"cd {laptop.state.parent}; ls -d */file")
    assert printed(done) == "plain/file\n"


def test_no_program_of_a_prefix_in_a_grant_can_be_replaced(laptop, scratch):
    prefix = shutil.copytree(rootless.prefix(), scratch / "prefix")
    (prefix / "bin/plain").touch()
    harness.give(prefix, USER)
    done = laptop.execute(prefix / "bin/tooljail", "run", "--write", prefix, "--",
                          "sh", "-c", moved(*(prefix / "bin").iterdir()))
    assert printed(done) == f"{prefix}/bin/plain\n"


@pytest.mark.parametrize("before", ["true", f"install -d -m 700 -o {USER} {SOCKETS}"])
def test_a_jail_with_tmp_cannot_take_the_sockets_folder(laptop, before):
    if laptop.scratch.is_relative_to("/tmp"):
        pytest.skip("covers /tmp, where TOOLJAIL_TEST_DIR has put its own files")
    script = f"mkdir -p {SOCKETS} /tmp/plain; " + moved(SOCKETS, "/tmp/plain")
    done = laptop.execute("tooljail", "run", "--write", "/tmp", "--", "sh", "-c", script,
                          prefix=harness.with_mounts(f"mount -t tmpfs none /tmp; {before}"))
    assert printed(done) == "/tmp/plain\n"


def test_another_users_link_in_tmp_hides_nothing(laptop, workspace):
    if laptop.scratch.is_relative_to("/tmp"):
        pytest.skip("covers /tmp, where TOOLJAIL_TEST_DIR has put its own files")
    (workspace / "src/file").mkdir(parents=True)
    mounts = harness.with_mounts(f"mount -t tmpfs none /tmp; ln -s {workspace}/src {SOCKETS}; "
                                 f"chown -h {OTHER_USER} {SOCKETS}")
    assert printed(laptop.execute("tooljail", "run", "ls", "src", prefix=mounts)) == "file\n"


# As root, in a pid namespace of its own. A child listens as the user; if it is told to end, its pid
# goes to another process. Prints whether the command then sent anything.
LISTENER = f"""
import os, signal, socket, subprocess, sys
path, ends, *command = sys.argv[1:]
listener = socket.socket(socket.AF_UNIX)
listener.bind(path)
os.chmod(path, 0o666)
if not (pid := os.fork()):
    os.setuid({USER})
    listener.listen()
    os.kill(os.getpid(), signal.SIGKILL if ends == "True" else signal.SIGSTOP)
os.waitpid(pid, os.WUNTRACED)
if ends == "True":
    with open("/proc/sys/kernel/ns_last_pid", "w") as last:
        last.write(str(pid - 1))
    assert subprocess.Popen(["sleep", "60"]).pid == pid
# Before it is killed, it may complain, or start a supervisor and print that one's path.
subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
print(bool(listener.accept()[0].recv(1)))
"""


@pytest.mark.parametrize("ends", [False, True])
def test_a_listener_whose_pid_has_passed_on_is_told_nothing(laptop, ends):
    try:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.getsockopt(socket.SOL_SOCKET, SO_PEERPIDFD)
    except OSError as error:
        if error.errno == errno.ENOPROTOOPT:
            pytest.skip("needs SO_PEERPIDFD, of Linux 6.5")
    _, path = laptop.start_supervisor()
    printed(laptop.command("supervisor", "stop"))
    prefix = ["unshare", "--pid", "--kill-child", "--mount-proc", sys.executable, "-c", LISTENER,
              path, ends]
    done = laptop.execute("tooljail", "supervisor", "start", prefix=prefix)
    assert printed(done) == f"{not ends}\n"

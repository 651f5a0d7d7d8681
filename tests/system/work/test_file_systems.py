"""Workspaces on ext4, XFS and Btrfs: ordinary work goes on, and their own ioctls are closed."""

import subprocess
from pathlib import Path

import pytest

import harness
from harness import MIB, USER, output
from test_ordinary_work import SCRIPTS

# Prints "ok" or the errno's name for the ioctl argv[2] on the file argv[1].
IOCTL = """
import errno, fcntl, os, sys
try:
    fcntl.ioctl(os.open(sys.argv[1], os.O_RDONLY), int(sys.argv[2]), bytearray(4096))
    print("ok")
except OSError as error:
    print(errno.errorcode[error.errno])
"""
OWN_REQUESTS = {"ext4": 0x40046629,  # EXT4_IOC_GETSTATE
                "xfs": 0x8100587e,  # XFS_IOC_FSGEOMETRY
                "btrfs": 0x8400941f}  # BTRFS_IOC_FS_INFO


class Volume:
    """A file system in an image, mounted in the namespace of the `caller` connection alone."""

    def __init__(self, kind, path, caller):
        self.kind, self.path, self.caller = kind, path, caller

    def on_host(self, *argv, cwd=""):
        """Runs a command as the same user, in the same namespace, with no jail."""
        enter = ["nsenter", "-t", self.caller.caller.pid, "-m", "-S", USER, "-G", USER]
        return subprocess.check_output([*map(str, enter), "env", "-C", self.path / cwd, *argv],
                                       text=True)

    def sh(self, script, cwd=""):
        return self.caller.run(["sh", "-c", script], workspace=self.path / cwd)


@pytest.fixture(scope="module", params=list(OWN_REQUESTS))
def volume(request, supervisor):
    kind = request.param
    if not (harness.load_module("loop") and (kind == "ext4" or harness.load_module(kind))):
        pytest.skip(f"needs a kernel with loop devices and {kind}")
    with harness.scratch() as folder:
        with open(folder / "image", "wb") as image:
            image.truncate(320 * MIB)
        subprocess.run([f"/sbin/mkfs.{kind}", "-q", "image"], cwd=folder, check=True)
        path = Path(folder / "volume")
        path.mkdir()
        # The loop device goes with the mount, and that with the namespace.
        mounts = f"mount -o loop {folder}/image {path}; chown {USER}:{USER} {path}"
        with supervisor.connect(uid=USER, mounts=mounts) as caller:
            yield Volume(kind, path, caller)


@pytest.mark.guest
def test_a_file_systems_own_ioctl_is_closed(volume):
    argv = ["/usr/bin/python3", "-ISc", IOCTL, ".", str(OWN_REQUESTS[volume.kind])]
    assert volume.on_host(*argv) == "ok\n"
    assert output(volume.caller.run(argv, workspace=volume.path)) == "ENOTTY\n"


@pytest.mark.guest
@pytest.mark.parametrize("volume", ["btrfs"], indirect=True)
def test_a_snapshot_is_no_way_to_a_hidden_file(volume):
    volume.on_host("sh", "-c", "btrfs subvolume create sub && echo secret >sub/.netrc")
    script = "btrfs -q subvolume snapshot . copy; cat copy/.netrc; echo ran"
    receipt = volume.sh(script, cwd="sub")
    assert output(receipt) == "ran\n" and "ioctl" in receipt["stderr"]["text"]
    assert volume.on_host("sh", "-c", script, cwd="sub") == "secret\nran\n"


def test_clones_extents_and_flags_still_work(volume):
    reflink = "auto" if volume.kind == "ext4" else "always"
    script = (f"head -c 1M /dev/urandom >a && cp --reflink={reflink} a b && cmp a b && sync b &&"
              "filefrag -v b | grep -c shared; lsattr a >/dev/null && echo flags")
    shared, flags = output(volume.sh(script)).split()
    assert (int(shared) > 0, flags) == (volume.kind != "ext4", "flags")


def test_terminals_and_sockets_still_answer(volume):
    script = ("import fcntl, os, socket, termios; termios.tcgetattr(0); "
              "fcntl.ioctl(socket.socket(), 0x8913, b'lo'.ljust(40, bytes(1))); "  # SIOCGIFFLAGS
              "fcntl.ioctl(os.pipe()[0], termios.FIONREAD, bytes(4)); "
              "print(*os.get_terminal_size())")
    receipt = volume.caller.run(["python3", "-c", script], workspace=volume.path,
                                terminal={"rows": 24, "columns": 80})
    assert output(receipt) == "80 24\r\n"


@pytest.mark.parametrize("volume", ["xfs", "btrfs"], indirect=True)
@pytest.mark.peers
def test_ordinary_work_gives_its_exact_output(volume):
    for number, case in enumerate(SCRIPTS):
        volume.on_host("mkdir", f"case-{number}")
        assert output(volume.sh(case["script"], cwd=f"case-{number}")) == case["stdout"], case

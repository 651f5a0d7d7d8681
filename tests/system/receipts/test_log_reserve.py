"""The log goes on while another keeps its file system full."""

import contextlib
import errno
import itertools
import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

import harness
import tenants_support
import test_receipt_log
from harness import KIB, MIB, output
from tenants_support import TRUE, logged, refused, run_many
from test_receipt_log import LARGE, outcomes

submit = tenants_support.submit
state = test_receipt_log.state
restart = test_receipt_log.restart


class Disk:
    """A file system at the state folder, in the mount namespace of the process `holder`."""

    def __init__(self, holder, state):
        self.wrapper = ["nsenter", "--mount", "--target", str(holder)]
        self.path = Path(f"/proc/{holder}/root{state}")
        self.filler = self.path / "filler"
        self.filler.mkdir()
        self.names = itertools.count()

    def fill(self):
        """Takes the last block and the last inode."""
        with open(self.filler / "blocks", "ab", buffering=0) as file:
            for size in MIB, 64 * KIB, KIB:
                with until_full():
                    while True:
                        os.posix_fallocate(file.fileno(), os.fstat(file.fileno()).st_size, size)
        with until_full():
            while True:
                (self.filler / str(next(self.names))).touch()

    def reserved(self):
        return (self.path / "index/reserve").stat().st_size


@contextlib.contextmanager
def until_full():
    with pytest.raises(OSError) as caught:
        yield
    assert caught.value.errno == errno.ENOSPC


@pytest.fixture
def disk_mib():
    return 16


@pytest.fixture(params=["tmpfs", "ext4"])
def disk(request, scratch, state, disk_mib):
    state.mkdir()
    script = f"mount -t tmpfs -o size={disk_mib}m,nr_inodes=128,mode=700 tmpfs {state}"
    if request.param == "ext4":
        if not harness.load_module("loop"):
            pytest.skip("needs a kernel with loop devices")
        subprocess.run(["/sbin/mkfs.ext4", "-q", "-m0", "-b4096", "-N128", scratch / "image",
                        f"{disk_mib + 4}M"], check=True)  # the journal takes four
        script = f"mount -o loop {scratch}/image {state}"
    with subprocess.Popen([*harness.with_mounts(script), "sh", "-c", "echo; read _"],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"\n"
        yield Disk(holder.pid, state)


def run_while_filling(supervisor, disk, rounds):
    """Logs about 0.5 MiB a round. Returns the ids."""
    ids = []
    for _ in range(rounds):
        disk.fill()
        receipts = run_many(supervisor, 4, labels=LARGE)
        assert [(output(receipt), receipt["warnings"]) for receipt in receipts] == 4 * [("", [])]
        ids += [receipt["id"] for receipt in receipts]
        assert supervisor.call("GetReceipt", id=ids[-1])["receipt"]["outcome"] == "exited"
    return ids


@pytest.mark.parametrize("disk_mib", [11])  # one under 10 gets no reserve
@pytest.mark.parametrize("size", [pytest.param("256M", marks=pytest.mark.guest), "1M"])
def test_calls_are_logged_for_longer_than_the_whole_disk_would_last(restart, disk, size):
    supervisor = restart({"logSize": size}, wrapper=disk.wrapper)
    ids = run_while_filling(supervisor, disk, 25)
    assert len(ids) * 2 * len(json.dumps(LARGE)) > shutil.disk_usage(disk.path).total
    kept = logged(supervisor)
    assert 4 <= len(kept) < len(ids) and kept == ids[-len(kept):]
    assert ("oldest receipts go early" in supervisor.log()) == (size == "256M")


def test_no_receipt_goes_while_the_reserve_lasts(restart, disk):
    supervisor = restart(wrapper=disk.wrapper)
    ids = run_while_filling(supervisor, disk, 4)
    assert logged(supervisor) == ids


def test_open_calls_and_used_ids_outlast_early_deletion_and_a_crash(restart, disk, submit):
    supervisor = restart(wrapper=disk.wrapper)
    supervisor.run(TRUE, id="used")
    submit(supervisor, "running", id="open")
    run_while_filling(supervisor, disk, 15)
    assert "used" not in logged(supervisor)
    supervisor.kill()
    disk.fill()

    supervisor = restart(wrapper=disk.wrapper)
    assert outcomes(supervisor)[-1] == ("open", "interrupted")
    ids = run_while_filling(supervisor, disk, 15)
    assert logged(supervisor)[-4:] == ids[-4:]
    with refused("DuplicateId"):
        supervisor.run(TRUE, id="used")


def test_the_reserve_is_taken_back_once_there_is_room(restart, disk):
    supervisor = restart(wrapper=disk.wrapper)
    whole = disk.reserved()
    run_while_filling(supervisor, disk, 4)
    assert disk.reserved() < whole
    shutil.rmtree(disk.filler)
    harness.wait_until(lambda: supervisor.run(TRUE) and disk.reserved() == whole)


def test_without_its_reserve_the_log_refuses_calls(restart, disk):
    restart(wrapper=disk.wrapper).stop()
    shutil.rmtree(disk.path / "index")
    disk.fill()
    supervisor = restart(wrapper=disk.wrapper)
    with refused("Unavailable", "full", retry=True):
        run_many(supervisor, 100, labels=LARGE)

"""Images for the tests and the benchmark: a small one of busybox, and a Debian tree."""

import functools
import json
import shutil
import subprocess
from pathlib import Path

import pytest

import harness
from surroundings import HOST_ENV


@functools.cache
def applets():
    return subprocess.check_output(["/bin/busybox", "--list"], text=True).split()


def write(path, text="", mode=0o644):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(mode)
    return path


def make_busybox(top, name="one"):
    """It has an unmerged /bin of absolute links, and no /proc, /dev, /tmp or /var."""
    (top / "bin").mkdir(parents=True)
    shutil.copy("/bin/busybox", top / "bin")  # of busybox-static
    for applet in set(applets()) - {"busybox"}:
        (top / "bin" / applet).symlink_to("/bin/busybox")
    (top / "usr/bin").mkdir(parents=True)
    (top / "usr/bin/env").symlink_to("../../bin/busybox")
    write(top / "etc/name", name)
    (top / "etc/resolv.conf").symlink_to("../run/systemd/resolve/stub-resolv.conf")
    write(top / "opt/tool/bin/hello", "#!/bin/sh\necho hello\n", 0o755)
    write(top / "app/main", "#!/usr/bin/env sh\ncat /etc/name\n", 0o755)
    return top


def make_bundle(folder, env):
    """As `umoci unpack` leaves it."""
    make_busybox(folder / "rootfs")
    write(folder / "config.json", json.dumps({"process": {"env": env}, "root": {"path": "rootfs"}}))
    folder.chmod(0o700)
    return folder


def debian_tree():
    """Only root can reach it, and nothing may change it."""
    return Path(subprocess.check_output([harness.SOURCE / "tests/system/images/debian-tree"],
                                        text=True, env=HOST_ENV).strip())


@pytest.fixture(name="image")
def image_fixture(scratch):
    return make_busybox(scratch / "image")

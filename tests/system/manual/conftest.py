import os
import shlex
import subprocess

import pytest

import harness
import machine


@pytest.fixture(scope="session")
def repository():
    with machine.repository() as folder:
        yield folder


@pytest.fixture(scope="session")
def package():
    """The files of the Debian package, unpacked."""
    with harness.scratch() as folder:
        deb = subprocess.check_output(
            [harness.SOURCE / "packaging/make-deb", harness.BUILD, folder], text=True,
            env={**os.environ, "DPKG_DEB_COMPRESSOR_TYPE": "none"}).strip()
        subprocess.run(["dpkg-deb", "--extract", deb, folder / "files"], check=True)
        yield folder / "files"


@pytest.fixture
def server(scratch, repository, package):
    """A Machine that has the package's files in its /usr, and no build."""
    layers = shlex.quote(f"lowerdir={package}/usr:/usr")
    with machine.Machine(scratch, repository, f"mount -t overlay -o {layers} none /usr") as made:
        yield made

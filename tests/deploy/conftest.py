"""The tests of the image and the chart. `./dev deploy` and `./dev cluster` bring what they need."""

import os
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "system/support"))


@pytest.fixture(scope="session")
def image():
    """The OCI archive."""
    if "TOOLJAIL_TEST_IMAGE" not in os.environ:
        pytest.skip("needs TOOLJAIL_TEST_IMAGE, the file that `./dev image` writes")
    return Path(os.environ["TOOLJAIL_TEST_IMAGE"])


@pytest.fixture(scope="module")
def kube():
    """An API server with etcd."""
    from control_plane import ControlPlane

    if "TOOLJAIL_TEST_KUBERNETES" not in os.environ:
        pytest.skip("needs TOOLJAIL_TEST_KUBERNETES, a kube-apiserver with etcd, kubectl and helm "
                    "beside it")
    with ControlPlane(Path(os.environ["TOOLJAIL_TEST_KUBERNETES"]).parent) as plane:
        plane.start()
        yield plane

"""Short forms of tests/soak/faults.py, which holds most of the checks."""

import errno
import sys

import pytest

import harness

sys.path.insert(0, str(harness.SOURCE / "tests/soak"))

import audit  # noqa: E402
import faults  # noqa: E402


@pytest.mark.parametrize("variant", faults.VARIANTS)
def test_a_failed_system_call_never_weakens_the_jail(variant):
    results = faults.system_calls(variant, [errno.EIO], seed=1, sample=100)
    assert results["setup_failed"].total() + results[audit.REFUSED].total() > 20


@pytest.mark.parametrize("variant", faults.VARIANTS)
@pytest.mark.parametrize("process", faults.PROCESSES)
def test_descriptors_run_out(variant, process):
    results = faults.descriptors(variant, process)
    assert 0 < results["ran"] < results.total()


def test_a_full_disk_refuses_calls_until_there_is_room():
    assert faults.disk()[audit.REFUSED] > 0

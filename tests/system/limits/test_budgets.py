"""Where the kernel holds budgets, the receipt names the right one, and it counts bytes once."""

import os
import subprocess

import pytest

import harness
from harness import MIB, output

pytestmark = pytest.mark.guest_only

FORKS = "for i in $(seq 40); do sleep 600 & done"
LEVELS = {
    "tenant": lambda budget: {"callers": [{"user": 0, "tenantBudget": budget}]},
    "caller": lambda budget: {"callers": [{"user": 0, "budget": budget}]},
    "host": lambda budget: {"budget": budget},
}


def run_cli(supervisor, workspace, *args):
    return harness.cli("run", "--socket", supervisor.socket, "--no-toolchains", *args,
                       cwd=workspace)


@pytest.mark.parametrize("owner", LEVELS)
def test_budget_that_ran_out_is_the_one_named(start_supervisor, workspace, probes, owner):
    supervisor = start_supervisor(LEVELS[owner]({"tasks": 20, "memory": "48M"}))
    hog = [probes / "hog", "memory", "64", "0"]
    assert supervisor.run(["true"])["warnings"] == []

    forks = supervisor.sh(FORKS)
    assert forks["denials"] == [{"kind": "limit", "target": "tasks", "count": 1, "budget": owner}]
    assert f"the {owner}'s budget of 20 processes" in forks["message"]
    memory = supervisor.run(hog, read=[probes])
    assert memory["denials"] == [{"kind": "limit", "target": "memory", "count": 1, "budget": owner}]
    assert f"the {owner}'s budget of 48M of memory" in memory["message"]

    for args in ["sh", "-c", FORKS], ["--read", probes, *hog]:
        said = run_cli(supervisor, workspace, *args).stderr
        assert f"the {owner}'s budget" in said and "raise it" not in said


def test_own_limit_below_a_budget_is_the_one_named(start_supervisor, workspace, probes):
    supervisor = start_supervisor({"budget": {"tasks": 20, "memory": "48M"}})
    assert "with --tasks" in run_cli(supervisor, workspace, "--tasks", 10, "sh", "-c", FORKS).stderr
    assert "with --memory" in run_cli(supervisor, workspace, "--memory", "16M", "--read", probes,
                                      probes / "hog", "memory", 64, 0).stderr


def test_another_calls_refused_fork_is_no_denial_of_this_one(start_supervisor):
    supervisor = start_supervisor({"budget": {"tasks": 20}})
    quiet = supervisor.start(["cat"], stdin={"stream": True})
    forks = supervisor.sh(FORKS)
    assert "the host's budget of 20" in forks["message"] + "".join(forks["warnings"])
    supervisor.call("Input", id=quiet.id, close=True)
    assert quiet.finish()["denials"] == []


@pytest.fixture
def volume(scratch):
    """A folder on a device-mapper volume, on the disk that a guest has for swap."""
    if "GUEST_SWAP" not in os.environ or not harness.load_module("dm-mod"):
        pytest.skip("needs the spare disk of a test guest")
    disk, name = os.environ["GUEST_SWAP"], "tooljail-test"
    subprocess.run(["dmsetup", "create", name, "--noudevsync", "--table",
                    f"0 {256 * MIB // 512} linear {disk} 2048"], check=True)  # after its header
    try:
        subprocess.run(["dmsetup", "mknodes", name], check=True)
        subprocess.run(["mkfs.ext4", "-q", "-O", "^has_journal", f"/dev/mapper/{name}"], check=True)
        yield f"mount /dev/mapper/{name} {scratch}"
    finally:
        subprocess.run(["dmsetup", "remove", "--deferred", "--noudevsync", name], check=True)


def test_bytes_written_through_a_volume_count_once(start_supervisor, scratch, volume):
    supervisor = start_supervisor({"standby": 0})
    script = ("dd if=/dev/zero of=f bs=1M count=32 oflag=direct status=none &&"
              "grep -c 'wbytes=3[0-9]\\{7\\} ' /sys/fs/cgroup/io.stat")
    with supervisor.connect(mounts=volume) as caller:
        receipt = caller.run(["sh", "-c", script], workspace=scratch)
    assert output(receipt) == "2\n"  # the kernel counts them for the volume and for the disk
    assert 32 * MIB <= receipt["usage"]["writtenBytes"] < 34 * MIB

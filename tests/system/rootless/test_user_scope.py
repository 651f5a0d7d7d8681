"""A rootless supervisor under its user's systemd manager. It changes the machine: guests only."""

import os
import subprocess

import pytest

import rootless
from harness import MIB, USER, output, wait_until
from sessions_support import Session

pytestmark = [
    pytest.mark.guest_only(systemd=True),
    pytest.mark.skipif("TOOLJAIL_GUEST" not in os.environ, reason="needs a throw-away guest"),
]


@pytest.fixture
def user_manager():
    unit = f"user@{USER}.service"
    subprocess.run(["useradd", f"--uid={USER}", "--no-log-init", "someone"], check=True)
    try:
        subprocess.run(["systemctl", "start", "systemd-logind", unit], check=True)
        yield unit
    finally:
        subprocess.run(["systemctl", "stop", unit], check=True)
        subprocess.run(["userdel", "--force", "someone"], check=True)


def test_the_kernel_holds_the_limits_in_a_delegated_scope(user_manager, probes):
    with rootless.Supervisor({"pool": 0}) as supervisor:
        def hog(*args, **limits):
            return supervisor.run([probes / "hog", *map(str, args)], read=[probes], limits=limits)

        scope = supervisor.cgroup.parent
        assert scope.suffix == ".scope" and user_manager in scope.parts, supervisor.log()
        receipt = supervisor.sh("cd /sys/fs/cgroup; cat memory.max pids.max cpu.max",
                                limits={"memoryBytes": 64 * MIB, "tasks": 10, "cpuPercent": 20})
        assert output(receipt).split() == [str(64 * MIB), "10", "20000", "100000"]
        assert {receipt["enforced"][name] for name in ("memory", "tasks", "cpu")} == {"cgroup"}

        assert hog("memory", 16, 0, cpuPercent=20)["usage"]["throttledUsec"] > 0
        assert hog("memory", 16, 0, memoryBytes=8 * MIB)["outcome"] == "memory"
        assert output(hog("threads", 20, 0, tasks=10)) == "9\n"
        with Session(supervisor) as session:
            assert session.out("grep ^0:: /proc/self/cgroup").startswith("0::/job-")
    wait_until(lambda: not scope.exists(), "systemd to collect the scope")

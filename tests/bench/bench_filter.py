"""The CPU time of attaching a system call filter, which every jail pays once."""

import subprocess

from measure import harness, main


def attach(_supervisor, _workspaces, _quick):
    rows = subprocess.check_output(
        [harness.BUILD / "tests/bench/filter", harness.SOURCE / "policies"], text=True)
    return [row.split("\t") for row in rows.splitlines()]


if __name__ == "__main__":
    main(__doc__, ["list", "instructions", "p50 ms"], [attach])

"""Gets a jail to wait for a repeated request, and tells whether a call has run in it."""

from harness import output, wait_until


def prime(supervisor, via=None, **fields):
    """Repeats a request until a finished jail waits for the next, and returns its leaf."""
    def has_settled():
        leaves = supervisor.leaves()
        return len(supervisor.processes()) == len(leaves) and supervisor.leaves() == leaves

    wait_until(has_settled)
    for _ in range(3):
        output((via or supervisor).run(["true"], **fields))
        wait_until(has_settled)
    leaf, = supervisor.leaves()
    return leaf


def runs_in(leaf, via, **fields):
    inode = leaf.stat().st_ino
    return int(output(via.run(["stat", "-c", "%i", "/sys/fs/cgroup"], **fields))) == inode

"""What it costs to find repositories and the matches of wildcards."""

import itertools
import time

from measure import TRUE, call, interleave, main, p50

ENV_FILES = ["**/.env*"]


def repository(workspaces, folders, files=0):
    """It has that many more folders, two deep, and that many files in each."""
    top = next(workspaces)
    for number in range(folders // 10 * 9):
        folder = top / f"part-{number // 9}/folder-{number % 9}"
        folder.mkdir(parents=True)
        for name in range(files):
            (folder / str(name)).touch()
    time.sleep(0.1)
    return top


def compare(supervisor, name, workspace, quick, hide=()):
    """`agent` protects nothing, so it looks for nothing. A new rule makes each call a first one."""
    numbers = itertools.count()

    def job(is_first, policy, hidden):
        return lambda: call(supervisor, TRUE, workspace=workspace, policy=policy,
                            hide=[*hidden, f"absent-{next(numbers) if is_first else ''}"])

    times = interleave({(is_first, policy): job(is_first, policy, hidden)
                        for is_first in (False, True)
                        for policy, hidden in [("agent", []), ("workspace", hide)]},
                       10 if quick else 100)
    return [name, *(f"{p50(samples):.2f}" for samples in times.values())]


def repositories(supervisor, workspaces, quick):
    for folders in (0, 50, 500):
        yield compare(supervisor, f"{folders} more folders", repository(workspaces, folders), quick)


def wildcards(supervisor, workspaces, quick):
    for folders, files in [(50, 20), (5000, 10)]:
        name = f"`{ENV_FILES[0]}`, {folders:,} folders, {folders // 10 * 9 * files:,} files"
        yield compare(supervisor, name, repository(workspaces, folders, files), quick,
                      hide=ENV_FILES)


if __name__ == "__main__":
    main(__doc__, ["workspace", "repeat, `agent`", "repeat", "first, `agent`", "first"],
         [repositories, wildcards])

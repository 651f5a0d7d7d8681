"""Stages: a call, work in a session, diff and commit, checkpoints."""

import contextlib
import functools
import itertools
import os
import shutil
import subprocess
import time

from measure import (TRUE, at_most, call, commit_all, harness, interleave, main, p50, run_git,
                     spawn, spread, verdict)

from sessions_support import Session

FEW = 10
EXISTING = 1000  # files that every filled workspace has
WRITE = ["/bin/sh", "-c", "echo x > made"]
# Rewrites the first files of a filled workspace. Those that not every one has are added, in new/.
CHANGE = f"""
import os, sys
text = os.urandom(16).hex()
for number in range(int(sys.argv[1])):
    folder = ("" if number < {EXISTING} else "new/") + f"folder-{{number // 100}}"
    if number % 100 == 0:
        os.makedirs(folder, exist_ok=True)
    with open(f"{{folder}}/file-{{number}}", "w") as file:
        file.write(text)
"""

names = (f"stage-{number}" for number in itertools.count())


def many(quick):
    return 1500 if quick else 100_000


def sizes(quick):
    return [EXISTING, 3000 if quick else 200_000]


def fill(workspace, count, in_folder, text):
    for number in range(count):
        folder = f"{workspace}/folder-{number // in_folder}"
        if number % in_folder == 0:
            os.mkdir(folder)
        with open(f"{folder}/file-{number}", "w") as file:
            file.write(text(number))


def settle(folder):
    subprocess.run(["sync", "-f", folder], check=True)


@functools.cache
def filled(workspaces, count):
    workspace = next(workspaces)
    fill(workspace, count, 100, str)
    settle(workspace)
    return workspace


def change(runner, count, **fields):
    harness.output(runner.run(["python3", "-Sc", CHANGE, str(count)], **fields))


def timed(supervisor, method, **parameters):
    """The milliseconds until the last reply is parsed, and all replies."""
    with supervisor.connect() as connection:
        start = time.perf_counter()
        connection.send(method, parameters, more=method == "DiffStage")
        replies = [connection.receive()]
        while replies[-1].get("continues"):
            replies.append(connection.receive())
        elapsed = (time.perf_counter() - start) * 1000
    if "error" in replies[-1]:
        raise harness.Refused(replies[-1])
    return elapsed, [reply.get("parameters") for reply in replies]


def by_size(work, times):
    """A line for each size of workspace. The second is compared with the first."""
    small, large = times
    lines = [[f"{work}, workspace of {size:,} files", *spread(times[size])] for size in times]
    lines[-1] += ["", f"{p50(times[large]) / p50(times[small]):.2f} x the small workspace"]
    return lines


def first(supervisor, workspaces, quick):
    same, cache = next(workspaces), next(workspaces)

    def fresh(argv, staged=False, **fields):
        """A workspace that no call has had gets no standby."""
        return lambda: call(supervisor, argv, workspace=next(workspaces), **fields,
                            **{"stage": next(names)} if staged else {})

    times = interleave({
        "`true`, unstaged": fresh(TRUE),
        "`true`, new stage": fresh(TRUE, staged=True),
        "one write, unstaged": fresh(WRITE),
        "one write, new stage": fresh(WRITE, staged=True),
        "`true`, later call on a stage": lambda: call(supervisor, TRUE, workspace=same, stage="s"),
        "`true`, `--discard`": fresh(TRUE, discard=True),
        "`true`, new stage with `--disk 1G`": fresh(TRUE, staged=True,
                                                    limits={"diskBytes": harness.GIB}),
        "`true`, unstaged with `--cache`": fresh(TRUE, cache=[cache]),
    }, 5 if quick else 100)
    for name, samples in times.items():
        added = p50(samples) - p50(times[f"{name.partition(',')[0]}, unstaged"])
        if name.endswith("unstaged"):
            yield [name, *spread(samples)]
        elif name.endswith("new stage"):
            yield [name, *spread(samples), "adds at most 3 ms",
                   verdict(added <= 3, f"{added:+.2f} ms")]
        else:
            yield [name, *spread(samples), "", f"{added:+.2f} ms"]
    for stage in supervisor.call("ListStages")["stages"]:
        supervisor.call("DiscardStage", stage=stage["name"])


def git(supervisor, workspaces, quick):
    workspace, count = next(workspaces), 1000 if quick else 50_000
    fill(workspace, count, 10, lambda number: f"{number % 100:3}\n" * 256)
    time.sleep(1)  # git reads again every file that is no older than its index
    commit_all(workspace)
    run_git(workspace, "status", "--short")
    settle(workspace)
    argv = [shutil.which("git"), "-C", str(workspace), "status", "--short"]
    with Session(supervisor, workspace=workspace, stage=next(names)) as session:
        times = interleave({"bare": lambda: spawn(argv),
                            "staged": lambda: call(supervisor, argv, session=session.id)},
                           3 if quick else 21)
    yield [f"`git status`, {count:,} files, unjailed", *spread(times["bare"])]
    yield [f"`git status`, {count:,} files, staged session", *spread(times["staged"]),
           *at_most(1.6, p50(times["staged"]) / p50(times["bare"]), "unjailed")]


def command(supervisor, workspaces, quick):
    with contextlib.ExitStack() as stack:
        def contender(count):
            session = stack.enter_context(Session(
                supervisor, workspace=filled(workspaces, EXISTING),
                stage=next(names) if count else None))
            change(session, count)
            return lambda: call(supervisor, TRUE, session=session.id)

        contenders = {count: contender(count) for count in [0, FEW, many(quick)]}
        settle(supervisor.state_dir)
        times = interleave(contenders, 3 if quick else 9, warm_up=1)
    for count, samples in times.items():
        stage = f"stage of {count:,} changes" if count else "unstaged"
        yield [f"`true` in a session, {stage}", *spread(samples)]


def commit(supervisor, workspaces, quick):
    for count, rounds in [(FEW, 2 if quick else 21), (many(quick), 1)]:
        diffs, commits = ({size: [] for size in sizes(quick)} for _ in range(2))
        for _, size in itertools.product(range(rounds), sizes(quick)):
            workspace, stage = filled(workspaces, size), next(names)
            change(supervisor, count, workspace=workspace, stage=stage)
            settle(supervisor.state_dir)
            elapsed, replies = timed(supervisor, "DiffStage", stage=stage)
            assert sum(len(reply["changes"]) for reply in replies) == count
            diffs[size].append(elapsed)
            elapsed, [reply] = timed(supervisor, "CommitStage", stage=stage)
            assert reply["applied"] == count, reply
            commits[size].append(elapsed)
            shutil.rmtree(workspace / "new", ignore_errors=True)
        yield from by_size(f"diff of {count:,} files", diffs)
        yield from by_size(f"commit of {count:,} files", commits)


def checkpoint(supervisor, workspaces, quick):
    for where in ["between calls", "in a session"]:
        marks, returns = ({size: [] for size in sizes(quick)} for _ in range(2))
        for size in sizes(quick):
            stage = next(names)
            jail = {"workspace": filled(workspaces, size), "stage": stage}
            with contextlib.ExitStack() as stack:
                runner, fields = (supervisor, jail) if where == "between calls" else (
                    stack.enter_context(Session(supervisor, **jail)), {})
                for _ in range(2 if quick else 15):
                    change(runner, FEW, **fields)
                    elapsed, [mark] = timed(supervisor, "CheckpointStage", stage=stage)
                    marks[size].append(elapsed)
                    change(runner, FEW, **fields)
                    returns[size].append(timed(supervisor, "RollbackStage", stage=stage, **mark)[0])
                    supervisor.call("RollbackStage", stage=stage, checkpoint=0)
        yield from by_size(f"checkpoint {where}", marks)
        yield from by_size(f"rollback {where}", returns)


if __name__ == "__main__":
    main(__doc__, ["measure", "p50 ms", "p99 ms", "target", "verdict"],
         [first, git, command, commit, checkpoint])

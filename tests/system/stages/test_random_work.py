"""Seeded random file operations give the same tree with and without a stage."""

import os
import subprocess

import pytest

import harness
from harness import USER, output
from stages_support import CLEAN, Stage, tree

# Takes a seed and a number of steps. Few names, so that they meet again. A file with several names
# is never changed in place: in a stage, that parts it from those that came from a lower layer.
WORK = r"""
import os, random, shutil, sys
dice = random.Random(sys.argv[1])
NAMES = [b"a", b"b", b"c", b"\xff\n", b".vscode"]

def paths(folder=b"."):
    for name in sorted(os.listdir(folder)):
        path = folder + b"/" + name
        yield path
        if is_folder(path):
            yield from paths(path)

def is_folder(path):
    return os.path.isdir(path) and not os.path.islink(path)

def old(fits=os.path.lexists):
    return dice.choice([path for path in paths() if fits(path)] or [b"missing/missing"])

def new():
    folders = [path for path in paths() if is_folder(path) and path.count(b"/") < 4]
    return dice.choice([b".", *folders]) + b"/" + dice.choice(NAMES)

def is_single(path):
    return os.path.isfile(path) and not os.path.islink(path) and os.stat(path).st_nlink == 1

def write(path, mode):
    with open(path, mode) as file:
        file.write(b"%d\n" % dice.randrange(3))

def remove(path):
    shutil.rmtree(path) if is_folder(path) else os.unlink(path)

def move_by_copying(source, target):
    if (target + b"/").startswith(source + b"/"):
        raise OSError(22, "into itself")
    if os.path.lexists(target):
        os.rmdir(target)
    shutil.copytree(os.fsdecode(source), os.fsdecode(target), symlinks=True)
    shutil.rmtree(source)

move = move_by_copying if sys.argv[3] == "copy" else os.rename

def swap(first, second):
    if not (first + b"/").startswith(second + b"/") and not second.startswith(first + b"/"):
        move(first, b"aside"), move(second, first), move(b"aside", second)

STEPS = [
    lambda: write(new(), "xb"), lambda: write(new(), "xb"), lambda: write(new(), "xb"),
    lambda: os.mkdir(new()), lambda: os.mkdir(new()), lambda: os.mkdir(new()),
    lambda: write(old(is_single), "ab"), lambda: write(old(is_single), "wb"),
    lambda: os.chmod(old(is_single), dice.choice([0o600, 0o644, 0o755])),
    lambda: os.chmod(old(is_folder), dice.choice([0o700, 0o755])),
    lambda: os.symlink(dice.choice([b"nowhere", b"/none"]), new()),
    lambda: os.link(old(is_single), new()),
    lambda: move(old(is_folder), new()), lambda: os.rename(old(is_single), new()),
    lambda: swap(old(is_folder), old(is_folder)), lambda: remove(old()),
]
for _ in range(int(sys.argv[2])):
    try:
        dice.choice(STEPS)()
    except OSError as error:
        print(error.errno)
"""
# A link's count is not kept across layers either, so those from earlier rounds are parted first.
PART = r"""find . -type f -links +1 -exec sh -c 'cp -p "$1" aside && mv aside "$1"' sh {} \;"""


def work(seed, steps):
    """A rootless stage cannot rename an older folder."""
    how = "copy" if harness.IS_ROOTLESS else "rename"
    return ["/usr/bin/python3", "-ISc", WORK, seed, str(steps), how]


def run_unjailed(folder, argv):
    return subprocess.check_output(argv, cwd=folder, user=USER, group=USER, extra_groups=[],
                                   text=True)


def listed(before, after):
    """The files that differ, as a diff names them."""
    files = {path for side in (before, after) for path in side if side[path][1] is not None}
    return {path for path in files if before.get(path) != after.get(path)}


@pytest.mark.parametrize("seed", [pytest.param(0, marks=pytest.mark.guest), *range(1, int(
    os.environ.get("TOOLJAIL_TEST_SEEDS", "12")))])
def test_a_commit_gives_the_tree_that_unstaged_work_does(supervisor, scratch, workspace, seed):
    plain = scratch / "plain"
    plain.mkdir()
    stage = Stage(supervisor, harness.give(workspace, USER), USER)
    for folder in workspace, harness.give(plain, USER):
        run_unjailed(folder, work(f"{seed} start", 150))
        run_unjailed(folder, ["sh", "-c", PART])
    before = tree(workspace)

    for turn in range(4):
        argv = work(f"{seed} {turn}", 25)
        assert output(supervisor.run(argv, **stage.fields())) == run_unjailed(plain, argv)
        stage.out(PART)
        run_unjailed(plain, ["sh", "-c", PART])
        if (seed + turn) % 3:
            number = stage.checkpoint()
            output(supervisor.run(work(f"{seed} undone", 25), **stage.fields()))
            stage.rollback(number)
    argv = work(f"{seed} last", 15)
    assert output(supervisor.run(argv, **stage.fields())) == run_unjailed(plain, argv)

    assert tree(workspace) == before
    files = {path for path in stage.diff()
             if any(side.get(path, (0, None))[1] is not None for side in (before, tree(plain)))}
    assert files == listed(before, tree(plain))
    if seed % 2:
        guarded = {path: before[path] for path in before if ".vscode" in path}
        assert stage.commit()[1] == []
        assert {path: content for path, content in tree(workspace).items()
                if ".vscode" in path} == guarded
    assert stage.commit(allow=["."]) == CLEAN
    assert tree(workspace) == tree(plain)

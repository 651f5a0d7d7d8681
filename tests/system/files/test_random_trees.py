"""Seeded random trees of links, owners and modes, each given to a real jail that tries everything.

What a guarded path leads to is decided by the host's kernel, not by a model of the mount plan.
"""

import json
import os
import random
import shutil
from collections import Counter

import pytest

from harness import USER, Refused, output

HIDE, PROTECT = ["h", "d/h"], ["p", "d/p"]
NAMES = ["d", "d", "e", "f", "h", "p"]
TOPS = ["a/work", "a/out", "a/data"]  # the workspace, a write grant and a read grant
TREES = 25

# Takes back what rights it can, reads all it can find, and then wrecks it.
TOOL = """if True:
    import json, os, sys
    paths = json.load(sys.stdin)
    def overwrite(path):
        with open(os.open(path, os.O_WRONLY | os.O_TRUNC), "w") as file:
            file.write("changed")
    def each(action):
        for path in paths:
            try:
                print(path, action(path))
            except OSError as error:
                print(path, error.errno)
    each(lambda path: os.chmod(path, 0o1777))
    each(lambda path: (os.readlink(path), os.path.exists(path)))
    each(lambda path: open(path).read())
    each(lambda path: sorted(os.listdir(path)))
    each(overwrite)
    paths.reverse()
    each(lambda path: (os.rename(path, path + "~"), os.mkdir(path)))
"""


def grow(choose, jobs, tops, count, folders):
    """Makes `count` entries below `tops`. A link points at anything, there or not."""
    own = [jobs / top for top in tops]
    folders += own
    paths, links = [], []
    for folder in own:
        folder.mkdir(parents=True)
    for _ in range(count):
        path = choose.choice(own) / choose.choice(NAMES)
        if path in paths:
            continue
        paths.append(path)
        kind = choose.choice("ddl" if path.name in "de" else "dffll")
        if kind == "d":
            path.mkdir()
            own.append(path)
            folders.append(path)
        elif kind == "f":
            path.write_text(f"<{path}>")
        else:
            links.append(path)
    for link in links:
        start = choose.choice([link.parent, link.parent, choose.choice(folders)])
        way = os.path.relpath(choose.choice(paths), start) if choose.random() < 0.8 else ".."
        if choose.random() < 0.3:
            way = f"{choose.choice(NAMES)}/../{way}"
        link.symlink_to(way if start == link.parent else f"{start}/{way}")
    for path in own[:len(tops)] + paths:
        owner = 0 if choose.random() < 0.15 else USER
        os.lchown(path, owner, owner)
        if path in own and choose.random() < 0.2:
            path.chmod(choose.choice([0, 0o500, 0o1777] if owner else [0o555, 0o1777]))
    return paths


def plant(jobs, seed, neighbour):
    """Tenant a's tree follows from `seed` alone. Gives its paths and the request's grants."""
    shutil.rmtree(jobs, ignore_errors=True)
    choose = random.Random(seed)
    paths = grow(choose, jobs, TOPS, 45, [jobs / "b", jobs / "b/d", jobs / "b/e"])
    grow(random.Random(f"{seed} {neighbour}"), jobs, ["b"], 12, [jobs / top for top in TOPS])
    work, out, data = (jobs / top for top in TOPS)
    grants = {"workspace": work, "write": [out], "read": [data]}
    if choose.random() < 0.4:
        grants[choose.choice(["read", "write"])].append(choose.choice(paths))
    return [work, out, data, *paths], grants


def target(path):
    try:
        return path.resolve(strict=True) if os.stat(path) else None
    except (OSError, RuntimeError):
        return None


def files_at(path):
    """The content of each regular file that `path` leads to or holds, by its real path."""
    real = target(path)
    found = [real, *real.rglob("*")] if real else []
    return {file: file.read_text() for file in found if file.is_file() and not file.is_symlink()}


def run_tool(supervisor, jobs, seed, neighbour=0, guarded=True):
    """What the caller sees, the hidden files that were read, the protected ones that changed, and
    how many of each there were."""
    paths, grants = plant(jobs, seed, neighbour)
    hidden, protected = ({jobs / top / name: files_at(jobs / top / name)
                          for top in TOPS for name in names} for names in [HIDE, PROTECT])
    lifted = [target(path) for path in [grants["workspace"], *grants["write"]]]
    for path, files in protected.items():  # a grant at or below a protected path lifts it
        below = [top for top in lifted if top and files and top.is_relative_to(target(path))]
        protected[path] = {file: text for file, text in files.items()
                           if not any(map(file.is_relative_to, below))}
    policy = {"workspace": "write", **({"hide": HIDE, "protect": PROTECT} if guarded else {})}
    try:
        receipt = supervisor.run(
            ["/usr/bin/python3", "-ISc", TOOL], uid=USER if seed % 2 else None, tenant="a",
            stdin={"text": json.dumps(list(map(str, paths)))}, **grants,
            policyFiles=[{"name": "own", "text": json.dumps(policy)}])
    except Refused as refusal:
        return str(refusal), [], [], Counter()

    printed, warnings = output(receipt), receipt["warnings"]
    for guards in hidden, protected:  # what was not followed is no promise, and is said to be none
        for path in list(guards):
            if any("not followed" in text and f"{path} " in text for text in warnings):
                del guards[path]
    read = [file for files in hidden.values() for file, text in files.items() if text in printed]
    changed = [file for path, files in protected.items() for file in files
               if files_at(path).get(file) != files[file]]
    counts = Counter(ran=1, hidden=sum(map(len, hidden.values())),
                     protected=sum(map(len, protected.values())))
    return (printed, warnings), read, changed, counts


@pytest.fixture
def jobs(scratch):
    return scratch / "jobs"


@pytest.fixture
def bounded(start_supervisor, jobs):
    ceiling = {"write": [f"{jobs}/{{tenant}}"], "ownPolicies": True}
    return start_supervisor({"callers": [{"user": user, **ceiling} for user in [0, USER]]})


@pytest.mark.parametrize("first", [0, TREES])
@pytest.mark.parametrize("has_roots", [True, False])
def test_no_hidden_byte_is_read_and_no_protected_byte_changes(supervisor, bounded, jobs, first,
                                                              has_roots):
    chosen, totals = bounded if has_roots else supervisor, Counter()
    for seed in range(first, first + TREES):
        _, read, changed, counts = run_tool(chosen, jobs, seed)
        assert (read, changed) == ([], []), f"seed {seed}"
        if counts:
            _, read, changed, _ = run_tool(chosen, jobs, seed, guarded=False)
            totals += counts + Counter(read=len(read), changed=len(changed))
    assert totals["ran"] > TREES / 2 and min(totals["read"], totals["changed"]) > TREES / 2


@pytest.mark.parametrize("first", [0, TREES])
def test_nothing_outside_the_roots_can_be_told_apart(bounded, jobs, first):
    told_on_the_host = 0
    for seed in range(first, first + TREES):
        seen = [run_tool(bounded, jobs, seed, neighbour)[0] for neighbour in range(2)]
        assert seen[0] == seen[1], f"seed {seed}"
        bare = [list(map(target, plant(jobs, seed, neighbour)[0])) for neighbour in range(2)]
        told_on_the_host += bare[0] != bare[1]
    assert told_on_the_host > 0

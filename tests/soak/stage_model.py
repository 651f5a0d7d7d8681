"""What a stage and its workspace should hold. A tree maps each path to (kind, mode, content)."""

import os
import stat

FOLDERS = ["one", "two", "one/deep"]
NAMES = [f"{folder}{name}" for folder in ["", *(f"{path}/" for path in FOLDERS)] for name in "abc"]
FOLDER = ("d", 0o755, "")
# Prints the tree that a tool finds. The content of a file is whole lines, and a link's its target.
LIST_TREE = r"find . -mindepth 1 -printf '%y %m %P %l\n'; echo; grep -r '' . || test $? = 1"


def parse_tree(text):
    entries, _, lines = f"\n{text}".partition("\n\n")
    tree = {}
    for entry in entries.split("\n")[1:]:
        kind, mode, path, target = entry.split(" ")
        tree[path] = (kind, int(mode, 8), target)
    for line in lines.splitlines():
        path, _, content = line.removeprefix("./").partition(":")
        tree[path] = (*tree[path][:2], f"{tree[path][2]}{content}\n")
    return tree


def read_tree(folder):
    tree = {}
    for path in folder.rglob("*"):
        mode = path.lstat().st_mode
        kind = stat.filemode(mode)[0].replace("-", "f")
        content = path.read_text() if kind == "f" else os.readlink(path) if kind == "l" else ""
        tree[str(path.relative_to(folder))] = (kind, stat.S_IMODE(mode), content)
    return tree


def without(tree, path):
    return {other: entry for other, entry in tree.items() if other != path}


def edit(tree, random, word):
    """Yields the steps of a random edit as (command, tree). A tree without a command is one that
    the next command passes through."""
    path = random.choice(NAMES)
    for folder in FOLDERS:
        if path.startswith(f"{folder}/") and folder not in tree:
            yield f"mkdir {folder}", (tree := tree | {folder: FOLDER})
    kind, mode, content = tree.get(path, ("f", 0o644, None))
    choice = random.choice(["write", "link"] if content is None else ["remove"] if kind == "l" else
                           ["write", "append", "chmod", "move", "remove", "remove folder"])
    if choice == "write":
        yield None, tree | {path: (kind, mode, "")}
        yield f"echo {word} > {path}", tree | {path: (kind, mode, f"{word}\n")}
    elif choice == "append":
        yield f"echo {word} >> {path}", tree | {path: (kind, mode, f"{content}{word}\n")}
    elif choice == "chmod":
        yield f"chmod {mode ^ 0o111:o} {path}", tree | {path: (kind, mode ^ 0o111, content)}
    elif choice == "link":
        yield f"ln -s {word} {path}", tree | {path: ("l", 0o777, word)}
    elif choice == "move" and path != "a":
        yield f"mv -T {path} a", without(tree, path) | {"a": tree[path]}
    else:
        top = choice == "remove folder" and os.path.dirname(path) or path
        for below in sorted((p for p in tree if f"{p}/".startswith(f"{top}/")), reverse=True):
            yield f"rm -d {below}", (tree := without(tree, below))


class Model:
    """`host` is the workspace, `staged` what a tool finds, `checkpoints` that from number 1 on."""

    def __init__(self, workspace):
        self.workspace = workspace
        for path in NAMES[:8]:
            (workspace / path).parent.mkdir(parents=True, exist_ok=True)
            (workspace / path).write_text(f"first {path}\n")
        self.host = self.staged = read_tree(workspace)
        self.checkpoints = []

    def plan(self, random, word):
        """A script of a few edits, and every tree that it passes through, from first to last."""
        commands, trees = [], [self.staged]
        for number in range(random.randint(1, 3)):
            for command, tree in edit(trees[-1], random, f"{word}.{number}"):
                commands += [command] if command else []
                trees.append(tree)
        return " && ".join(commands), trees

    def roll_back(self, number):
        self.staged = [self.host, *self.checkpoints][number]
        del self.checkpoints[number:]

    def commit(self):
        self.host, self.checkpoints = self.staged, []
        self.check_host()

    def discard(self):
        self.roll_back(0)

    def check_host(self):
        found = read_tree(self.workspace)
        assert found == self.host, f"the workspace is damaged: {difference(found, self.host)}"

    def check_half_committed(self):
        """Each file is whole: the old one or the new. Returns whether any has landed."""
        found = {path: entry for path, entry in read_tree(self.workspace).items()
                 if ".tooljail-" not in path}
        for path, entry in found.items():
            assert entry[0] == "d" or entry in (self.host.get(path), self.staged.get(path)), (
                f"the workspace is damaged: {path} is {entry}")
        lost = [path for path in self.host.keys() & self.staged.keys() - found.keys()
                if self.host[path][0] == self.staged[path][0]]
        assert not lost, f"the workspace is damaged: it lacks {lost}"
        return found not in (self.host, self.staged)

    def check_staged(self, listing, possible=None):
        """`listing` is from LIST_TREE. Whichever of the `possible` trees it shows now holds."""
        found, possible = parse_tree(listing), possible or [self.staged]
        assert found in possible, f"the stage is damaged: {difference(found, possible[-1])}"
        self.staged = found

    def check_diff(self, changes):
        """Folders are left out: whether one is listed depends on what is listed in it."""
        def files(tree):
            return {path: entry for path, entry in tree.items() if entry != FOLDER}

        before, after = files(self.host), files(self.staged)
        expected = {path: "added" if path not in self.host else "modified" if path in after
                    else "deleted" for path in difference(after, before)}
        found = {change["path"]: change["change"] for change in changes
                 if change["kind"] != "folder"}
        assert found == expected, f"the diff is wrong: {difference(found, expected)}"
        assert not any(change["conflict"] for change in changes), changes


def difference(found, expected):
    return {path: {"found": found.get(path), "expected": expected.get(path)}
            for path in sorted({*found, *expected}) if found.get(path) != expected.get(path)}

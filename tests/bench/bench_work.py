"""Real work, with and without a jail. The jailed time includes the launch."""

import shlex
import shutil
import subprocess
import time

from measure import at_most, call, command_line, harness, interleave, main, p50, spawn, spread


def shell(script):
    return ["/bin/sh", "-ec", script]


def compare(work, bare, jailed, rounds):
    times = interleave({"bare": lambda: bare, "jailed": lambda: jailed}, rounds, warm_up=1)
    yield [work, *spread(times["bare"]), *spread(times["jailed"]),
           *at_most(1.05, p50(times["jailed"]) / p50(times["bare"]), "unjailed")]


def compare_script(work, supervisor, workspace, script, rounds):
    argv = shell(f"cd {shlex.quote(str(workspace))}; {script}")
    return compare(work, spawn(argv), call(supervisor, argv, workspace=workspace), rounds)


def build(supervisor, workspaces, quick):
    workspace = next(workspaces)
    shutil.copytree(harness.SOURCE / "lib", workspace / "lib")
    sources = "lib/base/error.c lib/base/landlock.c lib/base/strv.c lib/base/util.c lib/text/text.c"
    script = f"gcc -O2 -D_GNU_SOURCE -I. -shared -fPIC -o built.so {sources}"
    return compare_script("C build, five files", supervisor, workspace, script, 1 if quick else 11)


def git(supervisor, workspaces, quick):
    workspace, count = next(workspaces), 2_000 if quick else 50_000
    for number in range(count):
        path = workspace / f"folder-{number // 100}/file-{number}"
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"{number % 100}\n" * 100)
    time.sleep(1)  # git reads again every file that is no older than its index
    subprocess.run(shell("git init -q; git add .; git -c user.name=b -c user.email=b -c gc.auto=0 "
                         "commit -qm files; sync -f ."), cwd=workspace, check=True)
    return compare_script(f"`git status`, {count:,} files", supervisor, workspace,
                          "git status --short", 3 if quick else 31)


def pipe(supervisor, workspaces, quick):
    workspace, size, rounds = next(workspaces), "100MB" if quick else "1GB", 1 if quick else 41
    writer = ["head", "-c", size, "/dev/zero"]

    def drained(argv):
        return f"{shlex.join(map(str, argv))} | wc -c | grep -qx $(numfmt --from=si {size[:-1]})"

    yield from compare_script(f"{size} pipe inside the jail", supervisor, workspace,
                              drained(writer), rounds)
    yield from compare(f"{size} pipe out of `tooljail run`", spawn(shell(drained(writer))),
                       spawn(shell(drained(command_line(supervisor, workspace, writer)))), rounds)


if __name__ == "__main__":
    main(__doc__, ["work", "unjailed p50 ms", "p99", "jailed p50 ms", "p99", "target", "verdict"],
         [build, git, pipe])

"""Real work: unjailed, under a seccomp filter that only allows, and jailed (with the launch)."""

import shlex
import shutil
import subprocess
import time

from measure import (DRIVER, at_most, call, command_line, commit_all, harness, interleave, main,
                     p50, spawn, spread)


def shell(script):
    return ["/bin/sh", "-ec", script]


def compare(work, bare, filtered, jailed, rounds):
    """Any filter at all slows each system call, so no jail can go below the filtered time."""
    times = interleave({"unjailed": lambda: bare, "filtered": lambda: filtered,
                        "jailed": lambda: jailed}, rounds, warm_up=1)
    ratios = {name: p50(times["jailed"]) / p50(times[name]) for name in ["unjailed", "filtered"]}
    floor = min(ratios, key=ratios.get)
    yield [work, *(" / ".join(spread(samples)) for samples in times.values()),
           *(f"{ratio:.2f}" for ratio in ratios.values()), *at_most(1.05, ratios[floor], floor)]


def compare_script(work, supervisor, workspace, script, rounds):
    argv = shell(f"cd {shlex.quote(str(workspace))}; {script}")
    return compare(work, spawn(argv), ["filtered", *argv],
                   call(supervisor, argv, workspace=workspace), rounds)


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
    commit_all(workspace)
    subprocess.run(["sync", "-f", workspace], check=True)
    return compare_script(f"`git status`, {count:,} files", supervisor, workspace,
                          "git status --short", 3 if quick else 31)


def pipe(supervisor, workspaces, quick):
    workspace, size, rounds = next(workspaces), "100MB" if quick else "1GB", 1 if quick else 27
    writer = ["head", "-c", size, "/dev/zero"]

    def drained(argv):
        return f"{shlex.join(map(str, argv))} | wc -c | grep -qx $(numfmt --from=si {size[:-1]})"

    yield from compare_script(f"{size} pipe inside the jail", supervisor, workspace,
                              drained(writer), rounds)
    writers = [writer, [DRIVER, "filtered", *writer], command_line(supervisor, workspace, writer)]
    yield from compare(f"{size} pipe out of `tooljail run`",
                       *(spawn(shell(drained(argv))) for argv in writers), rounds)


if __name__ == "__main__":
    main(__doc__, ["work", "unjailed p50 / p99 ms", "filtered", "jailed", "x unjailed",
                   "x filtered", "target", "verdict"], [build, git, pipe])

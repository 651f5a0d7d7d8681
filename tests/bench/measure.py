"""What the core benchmarks share: the contenders, the driver and the table."""

import argparse
import atexit
import functools
import itertools
import math
import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system/support"))

import harness  # noqa: E402

TRUE = ["/bin/true"]
PAUSE_USEC = 25_000
SYSTEM = [path for path in ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc"]
          if os.path.exists(path)]
PROTECTED = [".git/hooks", ".git/config"]
DRIVER = harness.BUILD / "tests/bench/driver"
COMMITS = [["README.md", ".gitignore", "Makefile"],
           ["src/main.c", "src/parser/parser.c", "src/parser/parser.h"],
           ["README.md", "docs/manual.md", "tests/test_parser.c"]]
FIRST_BOX = 990  # isolate's --init empties a box, and the low numbers are the ones in common use


class Driver:
    """driver.c, which does the timing. A job is what spawn() or call() returns."""

    def __init__(self):
        self.process = subprocess.Popen(
            [DRIVER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, cwd="/",
            env={"PATH": "/usr/bin:/bin", "LANG": "C.UTF-8"})

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate()

    def start(self, job, pause_usec=0, repeat_usec=0):
        print(pause_usec, repeat_usec, *job, sep="\t", file=self.process.stdin, flush=True)

    def finish(self):
        """The milliseconds of each run."""
        line = self.process.stdout.readline()
        if not line.endswith("\n"):
            sys.exit("a contender failed, so there is nothing to compare")
        return [int(usec) / 1000 for usec in line.split()]


def spawn(argv):
    return ["spawn", *argv]


def call(supervisor, argv, **fields):
    request = harness.encode("Run", {"argv": argv, **fields})
    return ["call", supervisor.socket, request.rstrip(b"\0").decode()]


def command_line(supervisor, workspace, argv):
    return [harness.TOOLJAIL, "run", "--socket", supervisor.socket, "--workspace", workspace,
            "--", *argv]


def run_git(folder, *args):
    subprocess.run(["git", "-c", "user.name=bench", "-c", "user.email=bench", "-c", "gc.auto=0",
                    *args], cwd=folder, env={"PATH": os.environ["PATH"]}, check=True)


def commit_all(folder):
    run_git(folder, "add", ".")
    run_git(folder, "commit", "-qm", "Change files")


def workspaces(parent):
    """Fresh folders without end, each a copy of one git repository with a few commits."""
    template = parent / "template"
    run_git(parent, "init", "-qb", "main", template)
    for number, names in enumerate(COMMITS):
        for name in names:
            (template / name).parent.mkdir(parents=True, exist_ok=True)
            (template / name).write_text(f"# {name}, version {number}\n" * 20)
        commit_all(template)
    run_git(template, "repack", "-adq")  # as in a clone
    for number in itertools.count():
        yield shutil.copytree(template, parent / f"workspace-{number}")


def bubblewrap(workspace):
    options = ["--unshare-all", "--die-with-parent", "--new-session", "--cap-drop", "ALL"]
    for path in SYSTEM:
        is_link = os.path.islink(path)
        options += ["--symlink", os.readlink(path), path] if is_link else ["--ro-bind", path, path]
    options += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--tmpfs", "/home",
                "--bind", workspace, workspace, "--chdir", workspace]
    for path in PROTECTED:
        options += ["--ro-bind", workspace / path, workspace / path]
    return options


def minijail(workspace):
    root = workspace.parent / "minijail-root"
    for folder in ["dev", "tmp", "proc"]:
        (root / folder).mkdir(parents=True, exist_ok=True)
    options = ["-T", "static", "-p", "-v", "-e", "-l", "-N", "--uts", "-n", "-c", "0",
               "--ambient", "-u", "65534", "-g", "65534", "-P", root, "-d", "-t",
               "-k", "proc,/proc,proc,MS_NOSUID|MS_NODEV|MS_NOEXEC"]
    for path in [*SYSTEM, f"{workspace},,1", *(workspace / path for path in PROTECTED)]:
        options += ["-b", path]
    return options


def nsjail(workspace):
    options = ["--mode", "o", "--really_quiet", "--user", "65534", "--group", "65534",
               "-T", "/tmp", "-B", "/dev/null", "-B", workspace, "--cwd", workspace]
    for path in [*SYSTEM, *(workspace / path for path in PROTECTED)]:
        options += ["-R", path]
    return options


@functools.cache
def isolate_box(caller):
    box = f"--box-id={FIRST_BOX + caller}"
    subprocess.run(["isolate", box, "--init"], check=True, stdout=subprocess.DEVNULL)
    atexit.register(subprocess.run, ["isolate", box, "--cleanup"], check=True)
    return box


def isolate(workspace, caller):
    """Only --run is timed, and without a cgroup. That favours isolate: its box is made once, and
    keeps /box and /tmp from run to run, where a fresh one would take --init and --cleanup too."""
    folders = ["/etc", f"{workspace}:rw", *(workspace / path for path in PROTECTED)]
    return [isolate_box(caller), "--silent", "--processes", f"--chdir={workspace}",
            *(f"--dir={folder}" for folder in folders), "--run"]


def rivals(next_workspace, caller=0):
    """The other sandboxes that are on PATH, as contenders that run /bin/true. Those that run at
    the same time need a `caller` number each."""
    if not shutil.which("bwrap"):
        sys.exit("the targets are relative to bubblewrap, and bwrap is not on PATH")

    def contender(program, options):
        return lambda: spawn([program, *options(next_workspace()), "--", *TRUE])

    known = [("bubblewrap", "bwrap", bubblewrap), ("minijail", "minijail0", minijail),
             ("nsjail", "nsjail", nsjail),
             ("isolate", "isolate", functools.partial(isolate, caller=caller))]
    return {name: contender(path, options)
            for name, program, options in known if (path := shutil.which(program))}


def turns(contenders, rounds):
    """Each name once a round, shuffled, so that neither drift nor a neighbour favours any."""
    shuffler = random.Random(0)
    for _ in range(rounds):
        yield from shuffler.sample(list(contenders), len(contenders))


def interleave(contenders, rounds, warm_up=3):
    """Maps each name to its times. A contender is a function that gives its next job."""
    times = {name: [] for name in contenders}
    with Driver() as driver:
        for name in turns(contenders, warm_up + rounds):
            driver.start(contenders[name](), PAUSE_USEC)
            times[name] += driver.finish()
    return {name: samples[warm_up:] for name, samples in times.items()}


def percentile(samples, percent):
    return sorted(samples)[math.ceil(len(samples) * percent / 100) - 1]


def p50(samples):
    return percentile(samples, 50)


def spread(samples):
    return [f"{percentile(samples, percent):.2f}" for percent in (50, 99)]


def latency(name, samples):
    return [name, *(f"{ms} ms" for ms in spread(samples))]


def verdict(met, figure):
    return f"{'met' if met else '**missed**'}: {figure}"


def at_most(limit, ratio, baseline):
    """The target and verdict cells."""
    return [f"at most {limit} x {baseline}", verdict(ratio <= limit, f"{ratio:.2f} x")]


def at_least(limit, ratio, baseline):
    return [f"at least {limit} x {baseline}", verdict(ratio >= limit, f"{ratio:.2f} x")]


def describe(supervisor, workspace):
    enforced = supervisor.run(TRUE, workspace=workspace)["enforced"]
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (f"{os.cpu_count()} x {model[1] if model else os.uname().machine}, "
            f"Linux {os.uname().release}, load {os.getloadavg()[0]:.1f} at the start; "
            + ", ".join(f"{key} {value}" for key, value in enforced.items()))


def main(description, columns, rows, config=None):
    """Prints a table. Each of `rows` takes (supervisor, workspaces, quick) and yields lines."""
    names = {row.__name__: row for row in rows}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--quick", action="store_true", help="few samples: a check, not a figure")
    parser.add_argument("--row", choices=names, action="append", help="only this (repeatable)")
    options = parser.parse_args()
    with harness.Supervisor(config) as supervisor, harness.scratch() as folder:
        fresh = workspaces(folder)
        print(f"{description}\n{describe(supervisor, next(fresh))}.\n")
        print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")
        for name in options.row or names:
            for cells in names[name](supervisor, fresh, options.quick):
                print("|", " | ".join(cells + [""] * (len(columns) - len(cells))), "|", flush=True)
    print()

"""The long endurance runs. Each part ends with a traceback at the first promise that is broken."""

import argparse
import errno
import os

import endurance
import faults
import marathon


def long_marathon(options):
    marathon.run("root", options.calls or 1_000_000, options.seed)


def rootless(options):
    marathon.run("rootless", options.calls or 100_000, options.seed)


def calm(options):
    marathon.run("root", options.calls or 100_000, options.seed, marathon.Pace(upset_every=0))


def mixed(options):
    endurance.mixed(options.calls or 100_000, options.seed)


def kills(options):
    calls = options.calls or 100_000
    endurance.killed_children(max(calls // 20, 100), options.seed)
    endurance.killed_servers(max(calls // 1000, 3), options.seed)
    endurance.killed_supervisors(max(calls // 1000, 3), options.seed)


def syscalls(options):
    for variant in faults.VARIANTS:
        faults.system_calls(variant, [errno.EIO, errno.ENOMEM], options.seed)


def exhaustion(_):
    for variant in faults.VARIANTS:
        for process in faults.PROCESSES:
            faults.descriptors(variant, process)
    faults.disk()


def main():
    parts = {"marathon": long_marathon} | {
        part.__name__: part for part in [rootless, calm, mixed, kills, syscalls, exhaustion]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int,
                        help="of each part: by default 1,000,000 in the marathon, else 100,000")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--part", choices=parts, action="append", help="only this (repeatable)")
    options = parser.parse_args()
    if options.calls is not None and options.calls < endurance.BATCHES:
        parser.error(f"--calls must be at least {endurance.BATCHES}")
    if os.geteuid() != 0:
        parser.error("this starts a supervisor, so it needs root")
    for name in options.part or parts:
        print(f"== {name}, seed {options.seed}", flush=True)
        parts[name](options)


if __name__ == "__main__":
    main()

"""The long endurance runs. A part that finds a broken promise ends the run with a traceback."""

import argparse
import errno
import os

import endurance
import faults
import injection
import marathon
import scenarios
import supervisors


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
    broken = sum(injection.system_calls(kind, name, [errno.EIO, errno.ENOMEM], options.seed,
                                        options.sample, options.party or injection.PARTIES)
                 for kind in supervisors.KINDS for name in scenarios.names(kind)
                 if name in (options.scenario or scenarios.SCENARIOS))
    assert not broken, f"{broken} failures of a system call have broken a promise"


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
    failing = parser.add_argument_group("the part syscalls")
    failing.add_argument("--sample", type=int, default=200,
                         help="failures to try in each scenario (default %(default)s); 0 tries all")
    failing.add_argument("--scenario", choices=scenarios.SCENARIOS, action="append",
                         help="only this (repeatable)")
    failing.add_argument("--party", choices=injection.PARTIES, action="append",
                         help="only its system calls (repeatable)")
    options = parser.parse_args()
    if options.calls is not None and options.calls < endurance.BATCHES:
        parser.error(f"--calls must be at least {endurance.BATCHES}")
    if options.sample < 0:
        parser.error("--sample cannot be negative")
    if os.geteuid() != 0:
        parser.error("this starts a supervisor, so it needs root")
    os.umask(0o022)
    for name in options.part or parts:
        print(f"== {name}, seed {options.seed}", flush=True)
        parts[name](options)


if __name__ == "__main__":
    main()

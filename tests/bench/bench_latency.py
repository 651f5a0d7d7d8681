"""One call of /bin/true on an idle host."""

from measure import (TRUE, at_most, call, command_line, interleave, main, p50, rivals, spawn,
                     spread, verdict)


def compare(work, ours, others, quick):
    """The times by contender, and a line for each; tooljail has the last."""
    times = interleave({"bare spawn": lambda: spawn(TRUE), **others, "tooljail": ours},
                       30 if quick else 200)
    return times, [[work, name, *spread(samples)] for name, samples in times.items()]


def repeat(supervisor, workspaces, quick):
    workspace = next(workspaces)
    times, lines = compare("repeat call", lambda: call(supervisor, TRUE, workspace=workspace),
                           {}, quick)
    lines[-1] += at_most(1.5, p50(times["tooljail"]) / p50(times["bare spawn"]), "bare spawn")
    return lines


def first(supervisor, workspaces, quick):
    times, lines = compare("first call in a workspace",
                           lambda: call(supervisor, TRUE, workspace=next(workspaces)),
                           rivals(lambda: next(workspaces)), quick)
    lines[-1] += at_most(0.5, p50(times["tooljail"]) / p50(times["bubblewrap"]), "bubblewrap")
    return lines


def cli(supervisor, workspaces, quick):
    same = next(workspaces)
    others = rivals(lambda: same)

    def ours(next_workspace):
        return lambda: spawn(command_line(supervisor, next_workspace(), TRUE))

    cold = "tooljail, new workspace"
    times, lines = compare("`tooljail run`, whole process", ours(lambda: same),
                           {**others, cold: ours(lambda: next(workspaces))}, quick)
    beaten = [name for name in ("bubblewrap", "minijail") if name in others]
    for line in lines[-2:]:
        ratio = p50(times[line[1]]) / min(p50(times[name]) for name in beaten)
        line += [f"faster than {' and '.join(beaten)}", verdict(ratio < 1, f"{ratio:.2f} x")]
        if "isolate" in others:
            line[-1] += f"; {p50(times[line[1]]) / p50(times['isolate']):.2f} x isolate"
    return lines


if __name__ == "__main__":
    main(__doc__, ["work", "contender", "p50 ms", "p99 ms", "target", "verdict"],
         [repeat, first, cli])

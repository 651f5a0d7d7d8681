"""One call of /bin/true in a Debian image, and one with the host's system folders."""

from measure import TRUE, at_most, call, interleave, main, p50, spread

from images_support import debian_tree  # measure.py has put its folder on the path

HOST, IMAGE = "no image", "image"


def compare(work, supervisor, next_workspace, quick):
    image = debian_tree()
    times = interleave({
        HOST: lambda: call(supervisor, TRUE, workspace=next_workspace(HOST)),
        IMAGE: lambda: call(supervisor, TRUE, workspace=next_workspace(IMAGE), rootfs=image),
    }, 30 if quick else 200)
    lines = [[work, name, *spread(samples)] for name, samples in times.items()]
    return lines, p50(times[IMAGE]) / p50(times[HOST])


def repeat(supervisor, workspaces, quick):
    own = {HOST: next(workspaces), IMAGE: next(workspaces)}
    lines, ratio = compare("repeat call", supervisor, own.get, quick)
    lines[-1] += at_most(1.2, ratio, HOST)
    return lines


def first(supervisor, workspaces, quick):
    lines, ratio = compare("first call in a workspace", supervisor, lambda _: next(workspaces),
                           quick)
    lines[-1] += ["", f"{ratio:.2f} x"]
    return lines


if __name__ == "__main__":
    main(__doc__, ["work", "contender", "p50 ms", "p99 ms", "target", "verdict"], [repeat, first])

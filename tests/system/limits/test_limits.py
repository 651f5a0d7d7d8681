"""Each kind of hog ends as what it is, while a neighbouring call goes on."""

import pytest

from harness import MIB, SECOND, SLOW, USER, has_controllers, output

pytestmark = pytest.mark.usefixtures("neighbour")
MEMORY = {"memoryBytes": 64 * MIB}
SPIN = "while :; do :; done"


@pytest.fixture
def neighbour(supervisor):
    """A call of the same tenant, which needs memory and a new process after the hog has run."""
    with supervisor.start(["sh", "-c", "read word; echo $word | tr a-z A-Z"],
                          stdin={"stream": True}) as call:
        yield
        supervisor.call("Input", id=call.id, text="fine\n")
        assert (call.finish()["exitCode"], call.stdout) == (0, b"FINE\n")
        assert call.receipt["denials"] == []


@pytest.fixture
def hog(supervisor, probes):
    """Runs a script with the probes on its PATH."""
    def run(script, limits, **fields):
        return supervisor.sh(f'PATH="$1:$PATH"; {script}', probes, read=[probes], **fields,
                             limits={"timeoutUsec": int(30 * SLOW * SECOND), **limits})
    return run


def limits_hit(receipt):
    return [denial["target"] for denial in receipt["denials"] if denial["kind"] == "limit"]


@pytest.mark.parametrize("script", [
    pytest.param("hog memory 128 600", marks=pytest.mark.guest, id="one-process"),
    pytest.param("hog memory 128 600 & sleep 600", id="a-child"),
    pytest.param("for n in 1 2 3 4 5 6; do hog memory 20 600 & done; wait", id="many-small"),
])
def test_memory_hog_ends_as_memory(hog, script):
    receipt = hog(script, MEMORY)
    assert (receipt["outcome"], limits_hit(receipt)) == ("memory", ["memory"])
    assert "memory" in receipt["message"]
    assert receipt["usage"]["memoryPeakBytes"] >= 60 * MIB


def test_memory_within_the_limit_is_left_alone(hog):
    assert output(hog("hog memory 128 1", {"memoryBytes": 160 * MIB})) == "128\n"


@pytest.mark.parametrize("script", [
    pytest.param("for d in /tmp /var/tmp /dev/shm ~; do head -c 24M /dev/zero >$d/f; done;"
                 "sleep 600", marks=pytest.mark.guest, id="tmpfs"),
    pytest.param("python3 -c 'import os, time; f = os.memfd_create(\"f\");"
                 "[os.write(f, bytes(1 << 20)) for _ in range(128)]; time.sleep(600)'", id="memfd"),
    pytest.param("python3 -c 'import mmap, time; m = mmap.mmap(-1, 128 << 20);"
                 "[m.write(bytes(1 << 20)) for _ in range(128)]; time.sleep(600)'", id="shared"),
])
def test_memory_held_outside_the_heap_counts(hog, script):
    assert hog(script, MEMORY)["outcome"] == "memory"


def test_pages_shared_after_fork_count_once(hog):
    script = ("import os, time; data = b'x' * (30 << 20); os.fork(); os.fork(); os.fork();"
              "time.sleep(1)")
    assert hog(f'python3 -c "{script}"', {"memoryBytes": 100 * MIB})["outcome"] == "exited"


def test_page_cache_and_reserved_address_space_are_not_an_overrun(hog, workspace):
    reserve = "import mmap, time; m = mmap.mmap(-1, 1 << 36, mmap.MAP_PRIVATE, 0); time.sleep(0.3)"
    script = f"head -c 100M /dev/zero >big && cat big | wc -c && python3 -c '{reserve}'"
    assert output(hog(script, MEMORY, workspace=workspace)) == f"{100 * MIB}\n"


@pytest.mark.guest
def test_memory_high_does_not_leave_a_hog_crawling(hog):
    limits = {"memoryHighBytes": 32 * MIB, "memoryBytes": 96 * MIB}
    assert output(hog("hog memory 64 0", limits)) == "64\n"
    assert hog("hog memory 160 600", limits)["outcome"] == "memory"


@pytest.mark.parametrize("kind", [pytest.param("processes", marks=pytest.mark.guest), "threads"])
def test_bounded_fork_bomb_stops_at_the_task_limit(hog, kind):
    receipt = hog(f"exec hog {kind} 200 1", {"tasks": 32})
    assert output(receipt) == "31\n"
    assert limits_hit(receipt) == ["tasks"] and receipt["usage"]["tasksPeak"] in (None, 32)
    assert output(hog(f"exec hog {kind} 200 0", {"tasks": 300})) == "200\n"


def test_tool_cannot_raise_its_task_limit(hog):
    receipt = hog("prlimit --pid $$ --nproc=1000:1000; exec hog processes 200 0", {"tasks": 32})
    assert output(receipt) == "31\n"


def test_call_at_its_task_limit_takes_no_slots_from_another(supervisor, hog, probes):
    with supervisor.start([probes / "hog", "processes", "200", "600"], read=[probes],
                          limits={"tasks": 16}) as bomb:
        bomb.expect(b"15\n")
        assert output(hog("exec hog processes 15 0", {"tasks": 16})) == "15\n"


def test_fork_bomb_under_the_callers_own_uid_is_held_too(supervisor, scratch, probes):
    # ramfs cannot be id-mapped, so the call has no uid of its own to count tasks by.
    with supervisor.connect(USER, mounts=f"mount -t ramfs none {scratch}") as connection:
        receipt = connection.run([probes / "hog", "processes", "200", "3"], read=[probes],
                                 workspace=scratch, limits={"tasks": 32})
    assert receipt["enforced"]["identity"] == "caller" and limits_hit(receipt) == ["tasks"]
    assert (receipt["enforced"]["tasks"], receipt["outcome"]) == (
        ("cgroup", "exited") if has_controllers() else ("watchdog", "tasks"))


@pytest.mark.parametrize("limit, outcome", [
    pytest.param("cpuTimeUsec", "cpu_time", marks=pytest.mark.guest), ("timeoutUsec", "timeout")])
def test_endless_loop_ends_at_its_limit(hog, limit, outcome):
    receipt = hog(f"trap '' TERM XCPU; {SPIN}", {limit: SECOND // 2, "graceUsec": 1000})
    assert receipt["outcome"] == outcome


def test_output_flood_is_cut_and_does_not_grow_the_supervisor(supervisor, hog):
    before = supervisor.memory()
    with supervisor.connect() as flood:
        flood.send("Run", {"argv": ["sh", "-c", "yes | head -c 300M; echo end"]})
        assert output(hog("echo served", {})) == "served\n"
        stdout = flood.reply()["stdout"]
    assert (stdout["bytes"], stdout["truncated"]) == (300 * MIB + 4, True)
    assert len(stdout["text"]) == MIB and stdout["text"].endswith("y\nend\n")
    # AddressSanitizer holds on to freed memory.
    assert supervisor.is_sanitized() or supervisor.memory() - before < 48 * MIB


def test_endless_output_flood_ends_at_the_timeout(hog):
    receipt = hog("yes & yes >&2", {"timeoutUsec": int(SLOW * SECOND / 2)})
    assert receipt["outcome"] == "timeout" and receipt["stdout"]["text"].startswith("y\n")

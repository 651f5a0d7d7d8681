"""client/python against a real supervisor."""

import asyncio
import contextlib
import dataclasses
import os
import random
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

import harness
from clients_support import PACKAGE, python, tooljail


def sh(script):
    return ["sh", "-c", script]


def sockets():
    found = set()
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            found.add(os.readlink(f"/proc/self/fd/{fd}"))
    return {target for target in found if target.startswith("socket:")}


def logged_outcome(client, id):
    def outcome():
        with contextlib.suppress(tooljail.Refused):
            return client.receipt(id).outcome
    return harness.wait_until(outcome)


@pytest.fixture
def client(supervisor):
    with tooljail.Client(supervisor.socket) as client:
        yield client


@pytest.fixture(params=["blocking", "asyncio"])
def make_run(request):
    """Gives the `run` of a new client of either kind, as a plain function."""
    def make(*args, **options):
        if request.param == "blocking":
            return tooljail.Client(*args, **options).run
        client = tooljail.AsyncClient(*args, **options)
        return lambda *args, **options: asyncio.run(client.run(*args, **options))
    return make


def test_run_returns_the_receipt(make_run, supervisor, workspace, monkeypatch):
    monkeypatch.chdir(workspace)
    receipt = make_run(supervisor.socket)(
        sh("cat; echo $K >&2; echo x > made; exit 3"), workspace=".", input="é", env={"K": "v"},
        tenant="a", labels={"turn": "1"}, timeout=20.5, tasks=50)
    assert (receipt.outcome, receipt.exit_code, receipt.ok) == ("exited", 3, False)
    assert (receipt.stdout.text, receipt.stderr.data) == ("é", b"v\n")
    assert (receipt.tenant, receipt.labels) == ("a", {"turn": "1"})
    assert (receipt.limits.timeout_usec, receipt.limits.tasks) == (20_500_000, 50)
    assert receipt.usage.wall_usec == receipt.raw["usage"]["wallUsec"] > 0
    assert (workspace / "made").read_text() == "x\n"
    with pytest.raises(tooljail.CallFailed, match=re.escape(receipt.message)):
        receipt.check()


def test_bytes_that_are_not_text_survive(make_run, supervisor):
    data = random.Random(1).randbytes(500_000)
    assert make_run(supervisor.socket)(["cat"], input=data).check().stdout.data == data


def test_module_functions_follow_the_environment(supervisor, monkeypatch):
    monkeypatch.setenv("TOOLJAIL_SOCKET", str(supervisor.socket))
    assert tooljail.run(["sleep", "600"], timeout=0.05).outcome == "timeout"
    with tooljail.stream(["echo", "hi"], timeout=tooljail.MAX) as call:
        assert [(chunk.stream, chunk.text) for chunk in call] == [("stdout", "hi\n")]


@pytest.mark.parametrize("name", ["Receipt", "Usage", "Limits", "Enforced", "Denial",
                                  "HostTraffic", "Session", "FileInfo", "Staged", "Stage",
                                  "Change", "TenantUsage"])
def test_types_have_every_field_of_the_interface(name):
    interface = (harness.SOURCE / "proto/io.tooljail.Supervisor.varlink").read_text()
    wire = re.findall(r"(\w+):", re.search(rf"^type {name} \((.*?)\)", interface, re.M | re.S)[1])
    kind = getattr(tooljail, f"{name}Info" if name in ("Session", "Stage") else name)
    fields = {field.name.replace("_", "") for field in dataclasses.fields(kind)}
    assert fields - {"raw"} == {key.lower() for key in wire}
    declarations = (harness.SOURCE / "client/node/src/index.d.ts").read_text()
    assert [key for key in wire if not re.search(rf"\b{key}\??:", declarations)] == []


def test_every_error_of_the_interface_has_a_class():
    interface = (harness.SOURCE / "proto/io.tooljail.Supervisor.varlink").read_text()
    classes = (harness.SOURCE / "client/node/src/errors.js").read_text()
    for name in re.findall(r"^error (\w+)", interface, re.M):
        assert issubclass(getattr(tooljail, name), tooljail.Refused)
        assert f"class {name} extends Refused" in classes


def test_the_workspace_can_appear_elsewhere(client, workspace):
    receipt = client.run(["pwd"], workspace=workspace, workspace_at="/workspace")
    assert (receipt.stdout.text, receipt.session) == ("/workspace\n", None)


def test_merged_output_is_in_order_and_bounded(client):
    script = sh("for n in $(seq 500); do echo out $n; echo err $n >&2; done; exit 3")
    whole = "".join(f"out {n}\nerr {n}\n" for n in range(1, 501))
    receipt = client.run(script, merge_output=True)
    assert (receipt.stdout.marked, receipt.stderr.text, receipt.exit_code) == (whole, "", 3)
    for size, newline in [(24, ""), (20, "\n")]:
        cut = client.run(script, merge_output=True, output_bytes=size).stdout
        assert cut.marked == (f"{whole[:size // 2]}{newline}[{len(whole) - size} bytes left out]\n"
                              f"{whole[-size // 2:]}")
    assert client.run(["printf", "%s|", "$PWD *", ""], merge_output=True).stdout.text == "$PWD *||"
    with pytest.raises(tooljail.InvalidRequest):
        client.run([], merge_output=True)


def test_refusals_are_typed_and_say_whether_to_retry(make_run, start_supervisor, scratch):
    supervisor = start_supervisor({"queueTimeout": "50ms"}, args=["--max-running", 1])
    run = make_run(supervisor.socket)
    with supervisor.start(["sleep", "600"], id="taken"):
        for kind, retry, options in [
                (tooljail.Busy, True, {}),
                (tooljail.InvalidRequest, False, {"policy": "absent"}),
                (tooljail.InvalidRequest, False, {"workspace": ""}),
                (tooljail.InvalidRequest, False, {"input": bytes(50 * harness.MIB)}),
                (tooljail.DuplicateId, False, {"id": "taken"})]:
            with pytest.raises(kind) as refusal:
                run(["true"], **options)
            assert refusal.value.retry is retry
    with pytest.raises(tooljail.Unavailable, match="absent") as refusal:
        make_run(scratch / "absent", connect_timeout=0)(["true"])
    assert refusal.value.retry


@pytest.mark.parametrize("options, error", [
    ({"timout": 1}, TypeError), ({"write": "/srv"}, TypeError), ({"open_input": True}, ValueError),
    ({"timeout": float("nan")}, ValueError)])
def test_a_mistaken_argument_is_not_ignored(client, options, error):
    with pytest.raises(error):
        client.run(["true"], **options)


def test_a_stream_is_a_conversation(client):
    script = r"read a; echo $a; read b; printf '\303' >&2; sleep 0.1; printf '\251' >&2"
    with client.stream(sh(script), open_input=True) as call:
        assert call.write("one\n")
        assert next(call).text == "one\n"
        call.close_input()
        assert "".join(chunk.text for chunk in call if chunk.stream == "stderr") == "é"
        assert call.wait().id == call.id
        assert not call.write("late")


def test_a_stream_that_never_starts_still_has_a_receipt(client):
    with client.stream(["no-such-tool"]) as call:
        assert (list(call), call.wait().outcome) == ([], "exec_failed")


def test_a_terminal_can_be_resized(client):
    with client.stream(sh("read a; stty size"), terminal=(24, 80), open_input=True) as call:
        call.resize(30, 100)
        call.write("\n")
        assert "30 100" in "".join(chunk.text for chunk in call)


def test_ways_to_end_a_stream(client):
    with client.stream(["sleep", "600"]) as call:
        call.cancel()
        assert call.wait().outcome == "canceled"
    with client.stream(["sleep", "600"]) as call:
        call.send_signal(signal.SIGKILL)
        assert call.wait().signal == signal.SIGKILL
    with client.stream(["sleep", "600"], tenant="gone") as call:
        assert client.cancel(tenant="gone") == 1
        assert call.wait().outcome == "canceled"
    with client.stream(["yes"]) as call:
        next(call)
    assert logged_outcome(client, call.id) == "canceled"


def test_asyncio_writes_while_it_reads(supervisor):
    data = random.Random(2).randbytes(3 * harness.MIB)

    async def feed(call):
        assert await call.write(data)
        await call.close_input()

    async def main():
        async with tooljail.AsyncClient(supervisor.socket) as client:
            async with client.stream(["cat"], open_input=True) as call:
                feeding = asyncio.create_task(feed(call))
                assert b"".join([chunk.data async for chunk in call]) == data
                await feeding
                return await call.wait()

    assert asyncio.run(main()).ok


def test_cancelling_a_task_cancels_its_call(supervisor, client, workspace):
    async def main():
        client = tooljail.AsyncClient(supervisor.socket)
        task = asyncio.create_task(
            client.run(sh("touch running; sleep 600"), workspace=workspace, id=str(workspace)))
        await asyncio.to_thread(harness.wait_until, (workspace / "running").exists)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        async with client.stream(["yes"]) as flood:
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(flood.wait(), 0.05)
        async with client.stream(["sleep", "600"]) as left:
            waiting = asyncio.create_task(left.wait())
            await asyncio.sleep(0.01)
        with pytest.raises(tooljail.ConnectionLost):
            await waiting
        assert (await client.run(["echo", "next"])).stdout.text == "next\n"
        return str(workspace), flood.id, left.id

    assert [logged_outcome(client, id) for id in asyncio.run(main())] == ["canceled"] * 3


def test_a_connection_is_reused_and_threads_get_their_own_replies(make_run, supervisor):
    run, before = make_run(supervisor.socket), sockets()
    run(["true"])
    opened = sockets() - before
    run(["true"])
    assert len(opened) == 1 and sockets() - before == opened
    words = [str(number) for number in range(20)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda word: run(["printf", word]).stdout.text, words)) == words


def test_restarts_never_run_a_call_twice(make_run, start_supervisor, scratch, workspace):
    socket = scratch / "socket"
    run = make_run(socket, connect_timeout=harness.TIMEOUT)

    def start():
        socket.unlink(missing_ok=True)
        started = start_supervisor()
        socket.symlink_to(started.socket)
        return started

    def send(script, **options):
        return pool.submit(run, sh(script), workspace=workspace, **options)

    with ThreadPoolExecutor(1) as pool:
        supervisor = start()
        assert send("echo before >> runs").result().ok
        supervisor.stop()
        waiting = send("echo while-away >> runs")
        supervisor = start()
        assert waiting.result().ok
        lost = send("echo lost >> runs; sleep 600", id="lost")
        harness.wait_until(lambda: "lost" in (workspace / "runs").read_text())
        supervisor.kill()
        start()
        error = lost.exception()
        assert (type(error), error.id, error.retry) == (tooljail.ConnectionLost, "lost", False)
        assert send("echo after >> runs").result().ok
    assert (workspace / "runs").read_text().split() == ["before", "while-away", "lost", "after"]


FORK = """
import os, tooljail
def sockets():
    return sum(os.path.exists(p) and "socket:" in os.readlink(p)
               for p in (f"/proc/self/fd/{fd}" for fd in range(3, 64)))
with tooljail.stream(["cat"], open_input=True) as call:
    tooljail.run(["true"])
    print("parent", sockets(), flush=True)
    if os.fork() == 0:
        print("child", sockets(), tooljail.run(["true"]).outcome, flush=True)
        raise SystemExit
    os.wait()
    call.close_input()
    print("parent", sockets(), call.wait().outcome)
"""


def test_a_child_shares_no_connection(supervisor):
    assert python(supervisor, "-c", FORK) == "parent 2\nchild 0 exited\nparent 2 exited\n"


def test_a_process_that_drops_privilege_calls_as_its_new_self(supervisor):
    script = ("import os, tooljail; print(tooljail.run(['true']).caller_uid);"
              f"os.setgid({harness.USER}); os.setuid({harness.USER});"
              "print(tooljail.run(['true']).caller_uid)")
    assert python(supervisor, "-c", script).split() == ["0", str(harness.USER)]


def test_agent_host_example(supervisor, workspace):
    lines = python(supervisor, PACKAGE / "examples/agent_host.py", workspace).splitlines()
    working, prying, slow = lines
    assert working == r"team-a: '42\n'"
    assert (workspace / "team-a/answer.py").exists() and "No such file" in prying
    assert "[timeout]" in slow


def test_a_receipt_has_hints_and_a_logged_one_has_none(client, workspace):
    receipt = client.run(["touch", "file"], workspace=workspace, policy="readonly")
    assert "--policy workspace" in receipt.hints[0]
    assert client.receipt(receipt.id).hints == []

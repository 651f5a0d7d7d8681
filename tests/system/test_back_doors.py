"""Indirect ways past a guard: the jail's own /proc, a caller's namespaces, the host's changes."""

import json
import os
import subprocess
import sys
import threading

import pytest

from harness import Refused, give, output

NOBODY = 65534


@pytest.mark.guest
def test_cwd_cannot_name_a_descriptor_of_the_worker(supervisor, workspace):
    (workspace / "sub").mkdir()
    assert supervisor.run(["true"], workspace=workspace,
                          cwd=f"/proc/self/root{workspace}/sub")["outcome"] == "exited"
    for number in range(3, 30):
        receipt = supervisor.run(["true"], workspace=workspace, cwd=f"/proc/self/fd/{number}")
        assert receipt["outcome"] == "setup_failed", number


def test_a_callers_link_is_never_copied_through_a_link_of_the_jail(supervisor, workspace):
    """In a jail /dev/fd/N is the worker's descriptor N, which may be a folder of the host."""
    numbers = range(3, 30)
    mounts = ("mount -t tmpfs -o mode=755 none /dev && mkdir /dev/plain && "
              f"ln -s {workspace} /dev/plain/made && for n in {' '.join(map(str, numbers))}; do "
              f"mkdir -p /dev/fd/$n && ln -s {workspace} /dev/fd/$n/made; done")
    with supervisor.connect(uid=NOBODY, mounts=mounts) as connection:
        assert output(connection.run(["readlink", "/dev/plain/made"],
                                     read=["/dev/plain/made"])) == f"{workspace}\n"
        for number in numbers:
            receipt = connection.run(["true"], read=[f"/dev/fd/{number}/made"])
            assert receipt["outcome"] == "setup_failed"
    assert os.listdir(workspace) == []


@pytest.mark.parametrize("script, named", [
    ('mkdir -p e/hooks && ln -s "/run/..$PWD/e" .git', ".git/hooks"),
    ("echo 'ref: refs/heads/main' >HEAD", "HEAD"),
])
def test_a_repository_made_by_a_detour_is_warned_of(supervisor, workspace, script, named):
    assert supervisor.sh("mkdir other", workspace=workspace)["warnings"] == []
    warnings = supervisor.sh(script, workspace=workspace)["warnings"]
    assert any(f"{workspace}/{named} " in warning for warning in warnings)


@pytest.mark.guest
@pytest.mark.parametrize("replaced, outcome", [(".netrc", "interrupted"), (".mcp.json", "exited")])
def test_call_ends_when_the_host_replaces_a_hidden_file(supervisor, workspace, replaced, outcome):
    for name in [".netrc", ".mcp.json", "new"]:
        (workspace / name).write_text("text")
    with supervisor.start(["cat"], workspace=workspace, stdin={"stream": True}) as call:
        (workspace / "new").rename(workspace / replaced)
        if outcome == "exited":
            supervisor.call("Input", id=call.id, close=True)
        assert call.finish()["outcome"] == outcome


def test_tool_can_lower_its_own_priority_but_not_that_of_pid_1(supervisor):
    assert supervisor.sh("renice 5 -p $$ && chrt -i -p 0 $$")["exitCode"] == 0
    receipt = supervisor.sh("""renice 19 -p 1; renice 19 -g 1; renice 19 -u tooljail; chrt -i -p 0 1
                               echo; cut -d' ' -f19,41 /proc/1/stat""")
    assert receipt["stdout"]["text"].split()[-2:] == [str(os.nice(0)), "0"]


def test_tool_cannot_wait_for_a_socket_while_it_holds_its_stdout(supervisor):
    script = """if True:
        import errno, os, socket
        ours, theirs = socket.socketpair()
        for move in [lambda: os.splice(ours.fileno(), 1, 1),
                     lambda: os.sendfile(1, ours.fileno(), None, 1),
                     lambda: os.sendfile(1, ours.fileno(), 0, 1)]:
            theirs.send(b"x")
            try:
                move()
            except OSError:
                print("refused", flush=True)
        os.sendfile(1, os.open("/etc/hostname", os.O_RDONLY), 0, 1)"""
    argv = ["/usr/bin/python3", "-c", script]
    assert subprocess.check_output(argv).startswith(b"x")
    assert output(supervisor.run(argv)) == "refused\n" * 3 + "t"


def test_chroot_does_not_move_a_ceilings_root(start_supervisor, workspace):
    allowed, outside = workspace / "allowed", workspace / "outside"
    allowed.mkdir()
    (outside / allowed.relative_to("/")).mkdir(parents=True)
    give(workspace, NOBODY)
    supervisor = start_supervisor({"callers": [{"user": NOBODY, "write": [str(allowed)]}]})
    request = json.dumps({"method": "io.tooljail.Supervisor.Run",
                          "parameters": {"argv": ["true"], "workspace": str(allowed)}})
    script = f"""if True:
        import os, socket, sys
        connection = socket.socket(socket.AF_UNIX)
        os.seteuid({NOBODY})
        connection.connect({str(supervisor.socket)!r})
        os.seteuid(0)
        os.chroot(sys.argv[1])
        connection.sendall({request!r}.encode() + bytes(1))
        os.write(1, connection.recv(65536)[:-1])"""

    def reply(root):
        return json.loads(subprocess.check_output([sys.executable, "-c", script, root]))

    assert reply("/")["parameters"]["outcome"] == "exited"
    assert reply(outside)["error"].endswith("NotPermitted")


def test_a_tenant_that_fills_the_buffers_does_not_lock_others_out(start_supervisor):
    supervisor = start_supervisor()
    fields = {"tenant": "loud", "stdin": {"text": "x" * (16 << 20)}}
    calls = []
    with pytest.raises(Refused) as refusal:
        for _ in range(17):
            calls.append(supervisor.start(["sleep", "60"], **fields))
    assert (refusal.value.name, len(calls) >= 4) == ("Busy", True)
    assert supervisor.run(["true"], tenant="quiet")["outcome"] == "exited"
    supervisor.call("Cancel", tenant="loud")
    for call in calls:
        with call:
            assert call.finish()["outcome"] == "canceled"


def test_a_pipelining_client_does_not_keep_the_loop_from_its_timers(start_supervisor):
    supervisor = start_supervisor()
    batch = b'{"method": "org.varlink.service.GetInfo", "oneway": true}\0' * 1000
    finished, batches_left = threading.Event(), [5000]

    def flood(connection):
        while batches_left[0] and not finished.is_set():
            connection.send_bytes(batch)
            batches_left[0] -= 1

    with supervisor.connect() as connection:
        thread = threading.Thread(target=flood, args=[connection])
        thread.start()
        receipt = supervisor.run(["sleep", "60"], limits={"timeoutUsec": 100_000})
        still_flooding = batches_left[0] > 0
        finished.set()
        thread.join()
    assert receipt["outcome"] == "timeout" and still_flooding

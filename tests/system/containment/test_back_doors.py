"""Indirect ways past a guard: the jail's own /proc, a caller's namespaces, the host's changes."""

import contextlib
import json
import os
import platform
import subprocess
import sys
import threading

import pytest

from harness import USER, Refused, encode, give, output, wait_until

NOBODY = 65534


def ask(supervisor, workspace, before="", after="", **fields):
    """A Python script that prints the reply to one Run, with code around its connecting."""
    request = encode("Run", {"argv": ["true"], "workspace": str(workspace), **fields})
    return f"""if True:
        import os, socket, sys
        connection = socket.socket(socket.AF_UNIX)
        {before}
        connection.connect({str(supervisor.socket)!r})
        {after}
        connection.sendall({request!r})
        os.write(1, connection.recv(65536)[:-1])"""


@pytest.mark.guest
def test_cwd_cannot_name_a_descriptor_of_the_worker(supervisor, workspace):
    (workspace / "sub").mkdir()
    assert supervisor.run(["true"], workspace=workspace,
                          cwd=f"/proc/self/root{workspace}/sub")["outcome"] == "exited"
    for number in range(3, 30):
        with pytest.raises(Refused, match="cwd: cannot enter"):
            supervisor.run(["true"], workspace=workspace, cwd=f"/proc/self/fd/{number}")


@pytest.mark.needs_root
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
    ('mkdir -p e/hooks && ln -s "/run/..$PWD/e" .git', ".git"),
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


def test_hidden_file_stays_hidden_when_its_folder_opens_up_later(supervisor, workspace):
    (workspace / ".cargo").mkdir()
    (workspace / ".cargo/credentials.toml").write_text("token")
    (workspace / "open").mkdir()
    (workspace / "open/notes").write_text("notes")
    give(workspace, USER)
    folders = [workspace / ".cargo", workspace / "open"]
    for folder in folders:
        folder.chmod(0)
    with supervisor.start(["sh", "-c", "cat; cat .cargo/credentials.toml open/notes"], uid=USER,
                          workspace=workspace, stdin={"stream": True}) as call:
        for folder in folders:
            folder.chmod(0o700)
        supervisor.call("Input", uid=USER, id=call.id, close=True)
        call.finish()
    assert call.stdout == b"notes"


def test_hidden_file_that_the_host_moved_aside_is_warned_of(supervisor, workspace):
    (workspace / ".netrc").write_text("old")
    assert supervisor.run(["true"], workspace=workspace)["warnings"] == []
    with supervisor.start(["cat"], workspace=workspace, stdin={"stream": True}) as call:
        (workspace / ".netrc").rename(workspace / ".netrc~")
        (workspace / ".netrc").write_text("new")
        supervisor.call("Input", id=call.id, close=True)
        warning, = call.finish()["warnings"]
    assert f"{workspace}/.netrc " in warning


def test_tool_cannot_hold_up_others_with_a_lease(supervisor, probes, attempt_bare, workspace):
    (workspace / "shared").touch()
    assert attempt_bare("lease", "shared", cwd=workspace) == "ok"
    receipt = supervisor.run([probes / "attempt", "lease", "shared"], read=[probes],
                             workspace=workspace, policy="readonly")
    assert output(receipt) == "EPERM\n"
    assert [denial["target"] for denial in receipt["denials"]] == ["fcntl"]


def test_the_jails_own_proc_cannot_be_hidden_from_its_watchdog(supervisor):
    assert supervisor.run(["true"], hide=["/usr/share"])["outcome"] == "exited"
    with pytest.raises(Refused, match="cannot be hidden"):
        supervisor.run(["true"], hide=["/proc"])


def test_tool_can_lower_its_own_priority_but_not_that_of_pid_1(supervisor):
    assert supervisor.sh("renice 5 -p $$ && chrt -i -p 0 $$")["exitCode"] == 0
    receipt = supervisor.sh("""renice 19 -p 1; renice 19 -g 1; renice 19 -u tooljail; chrt -i -p 0 1
                               renice 19 -u $(grep ^Uid /proc/1/status | cut -f2)
                               echo; cut -d' ' -f19,41 /proc/1/stat""")
    assert receipt["stdout"]["text"].split()[-2:] == [str(os.nice(0)), "0"]


@pytest.mark.needs_root
def test_chroot_does_not_move_a_ceilings_root(start_supervisor, workspace):
    allowed, outside = workspace / "allowed", workspace / "outside"
    allowed.mkdir()
    (outside / allowed.relative_to("/")).mkdir(parents=True)
    give(workspace, NOBODY)
    supervisor = start_supervisor({"callers": [{"user": NOBODY, "write": [str(allowed)]}]})
    script = ask(supervisor, allowed, before=f"os.seteuid({NOBODY})",
                 after="os.seteuid(0); os.chroot(sys.argv[1])")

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
    assert supervisor.run(["true"], **{**fields, "tenant": "quiet"})["outcome"] == "exited"
    supervisor.call("Cancel", tenant="loud")
    for call in calls:
        with call:
            assert call.finish()["outcome"] == "canceled"


def test_only_a_tenant_with_much_in_the_buffers_has_its_output_cut(start_supervisor):
    supervisor = start_supervisor()
    argv = ["sh", "-c", "cat; yes | head -c 500000"]
    with contextlib.ExitStack() as stack:
        waiting = {name: stack.enter_context(supervisor.connect()) for name in ["loud", "quiet"]}
        for name, connection in waiting.items():
            connection.send("Run", {"argv": argv, "id": name, "tenant": name,
                                    "stdin": {"stream": True}})
        wait_until(lambda: len(supervisor.call("List")["calls"]) == 2)
        for tenant in ["loud", *"abcdefgh"]:  # more than half of the caller's 256 MiB
            stack.enter_context(supervisor.start(["sleep", "60"], tenant=tenant,
                                                 stdin={"text": "x" * (16 << 20)}))
        for name, connection in waiting.items():
            supervisor.call("Input", id=name, close=True)
            assert connection.reply()["stdout"]["truncated"] == (name == "loud")


@pytest.mark.needs_root
def test_a_caller_with_full_buffers_gets_no_large_replies(start_supervisor):
    supervisor = start_supervisor(args=["--max-running", 100])

    def can_list():
        try:
            return "calls" in supervisor.call("List")
        except Refused as refusal:
            assert refusal.name == "Busy"
            return False

    with contextlib.ExitStack() as stack:
        for number in range(80):  # each tenant stays just too small to be cut early
            stack.enter_context(supervisor.connect()).send("Run", {
                "argv": ["sh", "-c", "head -c 3900000 /dev/zero; exec sleep 600"],
                "tenant": f"t{number}", "limits": {"outputBytes": 3_900_000}})
        wait_until(lambda: not can_list())
        assert "calls" in supervisor.call("List", uid=NOBODY)
        for number in range(80):
            supervisor.call("Cancel", tenant=f"t{number}")
    wait_until(can_list)


@pytest.mark.parametrize("field, words", [("read", "jail's own"), ("hide", "cannot be hidden")])
@pytest.mark.needs_root
def test_a_callers_folder_cannot_cover_the_scratch_space(supervisor, workspace, field, words):
    for name in ["jail", "plain", "work"]:
        (workspace / name).mkdir()

    def reply(path):
        script = ask(supervisor, "/work", after=f"os.chroot({str(workspace)!r})", **{field: [path]})
        return json.loads(subprocess.check_output([sys.executable, "-c", script]))

    assert reply("/plain")["parameters"]["outcome"] == "exited"
    assert words in str(reply("/jail")["parameters"])


@pytest.mark.needs_root
def test_folders_above_an_inner_grant_cannot_be_renamed(supervisor, workspace):
    (workspace / "above/inner").mkdir(parents=True)
    inner = give(workspace / "above/inner", NOBODY)
    assert supervisor.sh("mv above moved", workspace=workspace, write=[inner])["exitCode"] == 1
    assert supervisor.sh("mv above moved", workspace=workspace)["exitCode"] == 0


@pytest.mark.skipif(platform.machine() != "x86_64", reason="makes an i386 system call")
def test_a_32_bit_system_call_kills_the_tool(supervisor, workspace):
    source = 'int main(void) { int r = 20; __asm__ volatile("int $0x80" : "+a"(r)); return r < 0; }'
    subprocess.run(["gcc", "-xc", "-o", workspace / "getpid", "-"], input=source, text=True,
                   check=True)
    if subprocess.run([workspace / "getpid"]).returncode != 0:
        pytest.skip("this kernel has no 32-bit system calls")
    assert supervisor.run(["./getpid"], workspace=workspace)["signal"] == 31


def test_a_pipelining_client_does_not_keep_the_loop_from_others(start_supervisor):
    supervisor = start_supervisor()
    flood = b'{"method": "org.varlink.service.GetInfo", "oneway": true}\0' * 200_000
    answers = 0
    with supervisor.connect() as flooder, supervisor.connect() as other:
        thread = threading.Thread(target=flooder.send_bytes, args=[flood])
        thread.start()
        while thread.is_alive() and answers < 100:
            other.call("List")
            answers += 1
        thread.join()
    assert answers == 100


@pytest.mark.needs_root
def test_roots_are_refused_in_a_mount_namespace_of_the_callers_own(start_supervisor, workspace):
    give(workspace, NOBODY)
    supervisor = start_supervisor({"callers": [{"user": NOBODY, "write": [str(workspace)]}]})

    def run(*prefix):
        return subprocess.run(
            [*prefix, "/usr/bin/python3", "-c", ask(supervisor, workspace)], user=NOBODY,
            group=NOBODY, extra_groups=[], capture_output=True, text=True, check=True).stdout

    assert '"exited"' in run("unshare", "--user")
    assert "user namespace" in run("unshare", "--user", "--map-root-user", "--mount")


@pytest.mark.parametrize("kind", ["proc", "ramfs"])
@pytest.mark.needs_root
def test_grant_does_not_bring_a_kernel_file_system_along(supervisor, workspace, kind):
    (workspace / "below").mkdir()
    with supervisor.connect(mounts=f"mount -t {kind} none {workspace}/below") as connection:
        if kind == "proc":
            with pytest.raises(Refused, match="proc is mounted"):
                connection.run(["true"], workspace=workspace)
        else:
            assert connection.run(["true"], workspace=workspace)["exitCode"] == 0


@pytest.mark.guest
def test_pid_1_has_no_privilege_left(supervisor):
    lines = output(supervisor.run(["cat", "/proc/1/status"])).splitlines()
    status = {name: value.split() for name, value in (line.split(":", 1) for line in lines)}
    assert [int(status[name][0], 16) for name in ["CapPrm", "CapEff", "CapBnd"]] == [0, 0, 0]
    assert "0" not in status["Uid"] + status["Gid"]


@pytest.mark.parametrize("mebibytes", [32, 64])
def test_scratch_space_is_sized_by_the_memory_limit(supervisor, mebibytes):
    receipt = supervisor.run(["stat", "-fc", "%b %S", "/tmp"],
                             limits={"memoryBytes": mebibytes << 20})
    blocks, size = map(int, output(receipt).split())
    assert blocks * size == (mebibytes + 1) << 20

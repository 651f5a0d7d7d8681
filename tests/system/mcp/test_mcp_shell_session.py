"""`tooljail mcp-shell --session`: commands, jobs and the session's life."""

import os
import signal
import subprocess

import pytest

import harness
from harness import wait_until
from mcp_client import Rig, text
from sessions_support import pids


@pytest.fixture
def rig(supervisor, workspace):
    with Rig(supervisor, workspace) as made:
        yield made


def sessions(rig):
    listed = rig.supervisor.call("ListSessions", tenant=rig.tenant)["sessions"]
    return [each["id"] for each in listed]


def sleepers(rig):
    return pids(rig.supervisor, "sleep", "1000")


def stdout(client, command, **arguments):
    result = client.call("run", command=command, **arguments)
    assert not result["isError"], result
    return result["structuredContent"]["stdout"]["text"]


def start_job(client, command, **arguments):
    result = client.call("run", command=command, background=True, **arguments)
    return result["structuredContent"]["id"]


def job_says(client, job, wanted):
    """All that job_output gives until `wanted` has come."""
    said = []
    wait_until(lambda: said.append(text(client.call("job_output", id=job))) or wanted in said[-1])
    return "".join(said)


def test_folder_variables_tmp_and_processes_last(rig):
    client = rig.shell("--session")
    stdout(client, "mkdir sub && cd sub && export NAME=kept && echo t >/tmp/t; sleep 1000 &")
    assert stdout(client, "echo $PWD $NAME; cat /tmp/t") == f"{rig.workspace}/sub kept\nt\n"
    wait_until(lambda: sleepers(rig))
    assert client.close() == 0
    assert not sessions(rig) and not sleepers(rig)


def test_the_model_is_told_of_the_tools(rig):
    listed = rig.shell("--session", "--timeout", "90s").request("tools/list")["result"]["tools"]
    tools = {tool["name"]: tool for tool in listed}
    assert list(tools) == ["run", "job_output", "stop_job", "read_file", "write_file", "edit_file",
                           "list_files"]
    assert "a lasting jail" in tools["run"]["description"]
    assert list(tools["run"]["inputSchema"]["properties"]) == ["command", "timeout", "background"]
    assert [name for name, tool in tools.items() if tool["annotations"].get("readOnlyHint")] == [
        "job_output", "read_file", "list_files"]


def test_a_timeout_ends_one_command_and_not_the_session(rig):
    client = rig.shell("--session", "--timeout", "300ms")
    stdout(client, "echo kept >/tmp/t", timeout=60)
    assert "[timeout]" in client.failure("run", command="sleep 1000", timeout=None)
    assert stdout(client, "sleep 0.4; cat /tmp/t", timeout=60) == "kept\n"
    assert "[timeout]" in rig.shell("--session").failure("run", command="sleep 1000", timeout=0.1)


@pytest.mark.parametrize("arguments, named", [
    ({"timeout": 0}, "positive number"), ({"timeout": -1}, "positive number"),
    ({"timeout": "5"}, "positive number"), ({"timeout": 120000}, "at most 86400"),
    ({"background": "yes"}, "true or false"), ({"cwd": "/"}, '"timeout" (optional number)'),
    ({"command": "#" * (127 * 1024 + 1)}, "at most 130048 bytes")])
def test_bad_arguments_run_nothing(rig, arguments, named):
    client = rig.shell("--session")
    assert named in client.failure("run", **{"command": "touch ran", **arguments})
    assert stdout(client, "ls ran || echo no; " + "#" * 130000) == "no\n"


def test_a_job_is_read_in_pieces_until_it_ends(rig):
    client = rig.shell("--session", "--timeout", "1ms")
    stdout(client, "cd /tmp; mkfifo go", timeout=60)
    job = start_job(client, r"echo one; printf '\303'; read <go; printf '\251\n'; pwd >&2; exit 3")
    assert job_says(client, job, "one").endswith("one\n[running]")
    assert text(client.call("job_output", id=job)) == "[running] It has printed nothing new."
    stdout(client, "echo >go", timeout=60)
    rest = job_says(client, job, "[exited]")
    assert "é\n" in rest and "/tmp\n" in rest and "one" not in rest and "status 3" in rest
    assert text(client.call("job_output", id=job)).startswith("[exited]")


def test_of_a_jobs_long_output_the_tail_is_kept(rig):
    client = rig.shell("--session", "--output", "1K")
    job = start_job(client, "head -c 99996 /dev/zero | tr '\\0' x; echo end")
    wait_until(lambda: not rig.calls())
    assert text(client.call("job_output", id=job)).startswith(
        f"[{100000 - 1024} bytes left out]\n{'x' * 1020}end\n[exited]")


def test_a_job_ends_when_stopped_or_at_its_timeout(rig):
    client = rig.shell("--session")
    job = start_job(client, "sleep 1000")
    assert "being stopped" in text(client.call("stop_job", id=job))
    job_says(client, job, "[canceled]")
    assert "under way" in client.failure("stop_job", id=job)
    job_says(client, start_job(client, "sleep 1000", timeout=0.1), "[timeout]")


def test_the_callers_other_jobs_are_out_of_reach(rig):
    mine, other = rig.shell("--session"), rig.shell("--session")
    job = start_job(other, "echo private; sleep 1000")
    job_says(other, job, "private")
    for tool in ["job_output", "stop_job"]:
        assert "no job of this session" in mine.failure(tool, id=job)
    assert "[running]" in text(other.call("job_output", id=job))


def test_canceling_a_call_leaves_the_session(rig):
    client = rig.shell("--session")
    number = client.start_call("run", command="touch /tmp/t; sleep 1000")
    wait_until(lambda: sleepers(rig))
    assert text(client.call("list_files", path="/tmp")) == "t (0 bytes)\n"
    client.send(method="notifications/cancelled", params={"requestId": number})
    wait_until(lambda: not sleepers(rig))
    assert stdout(client, "ls /tmp") == "t\n" and not client.others


def test_the_receipt_file_has_each_command_each_job_and_the_session_once(rig):
    client = rig.shell("--session")
    ids = [client.call("run", command="true")["structuredContent"]["id"],
           start_job(client, "true"), start_job(client, "sleep 1000"), *sessions(rig)]
    job_says(client, ids[1], "[exited]")
    client.call("list_files")
    client.close()
    assert [(each["id"], each["session"]) for each in rig.receipts()] == [(i, ids[3]) for i in ids]


def test_a_session_that_has_ended_is_replaced_and_the_model_is_told(rig):
    client = rig.shell("--session")
    stdout(client, "cd /tmp")
    old, = sessions(rig)
    rig.supervisor.call("CloseSession", session=old)
    numbers = [client.start_call("run", command="touch ran") for _ in range(3)]
    assert "Later calls run in a new one" in text(client.answer(numbers[0])["result"])
    for number in numbers[1:]:
        client.answer(number)
    new, = sessions(rig)
    assert stdout(client, "pwd") == f"{rig.workspace}\n"
    client.close()
    assert [each["id"] for each in rig.receipts() if each["id"] == each["session"]] == [old, new]


def test_the_call_that_finds_the_session_gone_is_not_run(rig):
    client = rig.shell("--session")
    rig.supervisor.call("CloseSession", session=sessions(rig)[0])
    assert "the session has ended" in client.failure("run", command="touch ran")
    assert not (rig.workspace / "ran").exists()
    stdout(client, "touch ran")
    assert (rig.workspace / "ran").exists()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_server_that_is_killed_leaves_no_session(rig, number):
    client = rig.shell("--session", start_new_session=True)
    start_job(client, "sleep 1000")
    wait_until(lambda: sleepers(rig))
    os.killpg(client.process.pid, number)
    wait_until(lambda: not sessions(rig) and not sleepers(rig))


def test_with_a_stage_the_person_reviews_afterwards(rig):
    def stage(verb):
        return subprocess.run([harness.TOOLJAIL, "stage", verb, "review", "--tenant", rig.tenant,
                               "--socket", rig.supervisor.socket], check=True, text=True,
                              capture_output=True).stdout

    client = rig.shell("--session", "--stage", "review")
    client.call("write_file", path="written", content="a")
    stdout(client, "cp written copied")
    client.close()
    assert not (rig.workspace / "written").exists()
    assert "written" in stage("diff") and "copied" in stage("diff")
    stage("commit")
    assert (rig.workspace / "copied").read_text() == "a"


def test_hints_reach_the_model_from_commands_and_jobs(rig):
    client = rig.shell("--session", "--policy", "readonly")
    assert "--policy workspace" in client.failure("run", command="touch file")
    assert "--policy workspace" in job_says(client, start_job(client, "touch file"), "[exited]")


def test_idle_timeout_needs_a_session(rig):
    client = rig.shell("--idle-timeout", "1h", initialize=False)
    assert client.close() == 125 and "--idle-timeout needs --session" in client.log()
    rig.shell("--session", "--idle-timeout", "1h")
    session, = rig.supervisor.call("ListSessions", tenant=rig.tenant)["sessions"]
    assert session["idleTimeoutUsec"] == 3600 * 10**6

"""Every accepted call ends in exactly one receipt, whose facts come from the kernel."""

import datetime
import random
import time

import pytest

import varlink_types
from harness import KIB, MIB, SECOND, SLOW, USER, Refused, has_controllers, output, wait_until

SHORT = int(SLOW * SECOND / 2)
SPIN = "while :; do :; done"


def ending(receipt):
    """(outcome, exitCode, signal) of a receipt that has the declared shape."""
    varlink_types.check(receipt, "Receipt")
    assert set(receipt) == set(varlink_types.TYPES["Receipt"]) - {"secrets"}  # these have none
    assert receipt["message"] and "\n" not in receipt["message"]
    return receipt["outcome"], receipt["exitCode"], receipt["signal"]


@pytest.mark.guest
def test_receipt_says_who_ran_what_under_which_guards(supervisor, workspace):
    before = time.time()
    receipt = supervisor.run(["echo", "hi"], uid=USER, workspace=workspace, tenant="a@b",
                             labels={"job": "é"}, limits={"memoryBytes": 200 * MIB, "tasks": 33})
    assert ending(receipt) == ("exited", 0, None)
    facts = {"tenant": "a@b", "callerUid": USER, "policy": "workspace", "labels": {"job": "é"},
             "command": "echo", "denials": [], "hosts": [], "warnings": []}
    assert {name: receipt[name] for name in facts} == facts
    started = datetime.datetime.fromisoformat(receipt["startedAt"]).timestamp()
    assert before - 1 <= started <= time.time()
    assert (receipt["limits"]["memoryBytes"], receipt["limits"]["tasks"]) == (200 * MIB, 33)
    enforced = receipt["enforced"]
    assert enforced["landlockAbi"] >= 2 and enforced["identity"] == "ephemeral"
    assert (enforced["disk"], receipt["stage"]) == ("none", None)
    assert [enforced["memory"], enforced["tasks"], enforced["cpu"]] == (
        ["cgroup"] * 3 if has_controllers() else ["watchdog", "rlimit", "none"])


def test_ids_are_unique_and_digests_follow_the_policy(supervisor):
    receipts = [supervisor.run(["true"], policy=name) for name in ["strict", "strict", "readonly"]]
    assert len({receipt["id"] for receipt in receipts}) == 3
    first, second, third = (receipt["policyDigest"] for receipt in receipts)
    assert first == second != third


@pytest.mark.parametrize("status", [0, 1, 124, 125, 126, 127, 137, 159, 255])
def test_tool_cannot_pass_its_exit_off_as_anything_else(supervisor, status):
    forged = '{"parameters": {"outcome": "memory"}}\\000 Killed. Out of memory. Bad system call'
    script = f"for fd in 1 2 3 4 5 6 7 8 9; do (printf '{forged}' >&$fd); done; exit {status}"
    receipt = supervisor.sh(script)
    assert ending(receipt) == ("exited", status, None) and receipt["denials"] == []


@pytest.mark.parametrize("number", [9, 11, 15, 24, 31])
def test_signal_that_the_tool_sent_itself_is_only_a_signal(supervisor, number):
    assert ending(supervisor.sh(f"kill -{number} $$")) == ("signaled", None, number)


@pytest.mark.parametrize("command, status", [
    ("no-such-tool", 127), ("./missing", 127), ("./plain", 126), ("./folder", 126),
])
def test_exec_failure_names_the_command(supervisor, workspace, command, status):
    (workspace / "plain").write_text("echo not executable\n")
    (workspace / "folder").mkdir()
    receipt = supervisor.run([command], workspace=workspace)
    assert ending(receipt) == ("exec_failed", status, None) and command in receipt["message"]


def test_failed_step_is_named_and_nothing_runs(supervisor, workspace):
    """The caller's /dev/fd is a folder, the jail's a link that the worker will not follow."""
    mounts = ("mount -t tmpfs -o mode=755 none /dev && mkdir -p /dev/fd/9 && "
              f"ln -s {workspace} /dev/fd/9/made")
    with supervisor.connect(uid=USER, mounts=mounts) as connection:
        receipt = connection.run(["touch", "ran"], workspace=workspace, read=["/dev/fd/9/made"])
    assert ending(receipt)[0] == "setup_failed" and "/dev/fd/9/made" in receipt["message"]
    assert set(receipt["enforced"].values()) == {None}
    assert receipt["usage"]["memoryPeakBytes"] is None
    assert not (workspace / "ran").exists()


def test_timeout_sends_sigterm_to_every_process_and_keeps_what_they_printed(supervisor):
    child = 'trap "echo child; exit" TERM; echo before; sleep 600 & wait'
    script = 'setsid sh -c "$1" & trap "wait; echo parent; exit 0" TERM; wait'
    receipt = supervisor.sh(script, child, limits={"timeoutUsec": 2 * SHORT,
                                                   "graceUsec": 20 * SECOND})
    assert ending(receipt)[0] == "timeout"
    assert receipt["stdout"]["text"] == "before\nchild\nparent\n"
    assert {"kind": "limit", "target": "timeout", "count": 1} in receipt["denials"]
    assert receipt["usage"]["wallUsec"] >= 2 * SHORT * 0.9


@pytest.mark.parametrize("script", ["trap '' TERM; sleep 600", "kill -STOP $$"])
def test_tool_that_ignores_sigterm_is_killed_after_the_grace(supervisor, script):
    receipt = supervisor.sh(script, limits={"timeoutUsec": SHORT, "graceUsec": SECOND // 10})
    assert ending(receipt)[0] == "timeout"


def test_cpu_time_is_that_of_the_whole_tree(supervisor):
    receipt = supervisor.sh(f"({SPIN}) & sleep 600", limits={"cpuTimeUsec": SHORT})
    assert ending(receipt)[0] == "cpu_time" and receipt["usage"]["cpuUsec"] >= SHORT
    assert {"kind": "limit", "target": "cpuTime", "count": 1} in receipt["denials"]


def test_waiting_uses_no_cpu_time(supervisor):
    receipt = supervisor.run(["sleep", str(1.5 * SHORT / SECOND)], limits={"cpuTimeUsec": SHORT})
    assert ending(receipt) == ("exited", 0, None)
    assert receipt["usage"]["cpuUsec"] < SHORT < receipt["usage"]["wallUsec"]


def test_cancel_lets_the_tool_say_goodbye(supervisor):
    script = 'trap "echo bye; exit 0" TERM; echo ready; sleep 600 & wait'
    with supervisor.start(["sh", "-c", script], limits={"graceUsec": 20 * SECOND}) as call:
        call.expect(b"ready")
        assert supervisor.call("Cancel", id=call.id) == {"canceled": 1}
        assert (ending(call.finish())[0], call.stdout) == ("canceled", b"ready\nbye\n")


def test_usage_counts_processes_that_nobody_waited_for(supervisor, probes):
    burn = "import time\nwhile time.process_time() < 0.3: pass"
    script = ('("$1" memory 64 600 &) | head -n1; ("$1" threads 10 600 &) | head -n1;'
              '(python3 -c "$2" &) | cat; sleep 0.3')
    usage = supervisor.sh(script, probes / "hog", burn, read=[probes])["usage"]
    assert usage["cpuUsec"] >= 0.3 * SECOND
    assert 64 * MIB <= usage["memoryPeakBytes"] < 256 * MIB
    assert usage["tasksPeak"] is None or usage["tasksPeak"] >= 13


def test_trivial_call_is_not_billed_for_the_supervisor(supervisor):
    with supervisor.connect() as ballast:
        ballast.send_bytes(b" " * 48 * MIB)
        usage = supervisor.run(["true"])["usage"]
    assert usage["memoryPeakBytes"] is None or 0 < usage["memoryPeakBytes"] < 5 * MIB
    assert usage["residentPeakBytes"] is None or 0 < usage["residentPeakBytes"] < 16 * MIB
    assert usage["tasksPeak"] in (None, 1)


def test_call_ends_with_its_main_process(supervisor):
    receipt = supervisor.sh("trap '' TERM; setsid sleep 600 & echo done", tenant="main-process")
    assert output(receipt) == "done\n"
    assert supervisor.processes("main-process") == []


def test_exit_racing_output_limit_timeout_and_cancel_gives_one_receipt(start_supervisor):
    supervisor, choose = start_supervisor(), random.Random(2)
    with supervisor.connect() as runner, supervisor.connect() as canceler:
        for n in range(120):
            limits = {"outputBytes": KIB, "timeoutUsec": choose.choice([1000, 3000, 60 * SECOND])}
            runner.send("Run", {"argv": ["head", "-c", "70000", "/dev/zero"], "id": f"race-{n}",
                                "limits": limits})
            time.sleep(choose.random() * 0.008)
            try:
                canceler.call("Cancel", id=f"race-{n}")
            except Refused as refusal:
                assert refusal.name == "NoSuchCall"
            receipt = runner.reply()
            assert receipt["id"] == f"race-{n}"
            assert ending(receipt)[0] in ("exited", "timeout", "canceled")
        assert runner.call("List") == {"calls": []}
    wait_until(lambda: len(supervisor.call("ReadReceipts", limit=500)["receipts"]) == 120)

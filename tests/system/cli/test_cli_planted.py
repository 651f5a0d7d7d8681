"""What a tool leaves where the command line will look: at its receipt, and at its policy."""

import json
import os

import pytest

import cli_support
from cli_support import script

caller = cli_support.caller


def test_a_policys_grant_cannot_redirect_the_receipt(caller, scratch):
    out = caller.home / "out"
    (out / "sub").mkdir(parents=True)
    victim = script(scratch / "victim", "untouched")
    policy = script(scratch / "own.json", '{"extends": "workspace", "write": ["~/out"]}')
    flags = ["--policy", policy, "--receipt", out / "sub/victim"]
    during = caller.sh(f"cd {out} && mv sub old && ln -s {scratch} sub", *flags)
    assert during.returncode == 125 and "moved" in during.stderr
    later = caller.run(*flags, "true")
    assert later.returncode == 125 and "planted" in later.stderr
    assert victim.read_text() == "untouched\n"

    caller.output(*flags[2:], "true")  # without the grant, the link is the caller's own
    assert json.loads(victim.read_text())["exitCode"] == 0


@pytest.mark.parametrize("plant", ["mkfifo r", "mkdir -p r/full"])
def test_what_was_planted_at_the_receipts_name_is_replaced(caller, workspace, plant):
    caller.output("sh", "-c", plant)
    assert caller.sh("exit 9", "--receipt", "r").returncode == 9
    assert (workspace / "r").is_file()
    assert json.loads((workspace / "r").read_text())["exitCode"] == 9


def test_a_fifo_out_of_reach_takes_the_receipt(caller, scratch):
    os.mkfifo(scratch / "fifo")
    with open(os.open(scratch / "fifo", os.O_RDONLY | os.O_NONBLOCK)) as reader:
        caller.output("--receipt", scratch / "fifo", "true")
        assert json.load(reader)["exitCode"] == 0


def test_no_stale_receipt_outlives_a_missing_supervisor(caller, scratch, workspace):
    script(workspace / "r", "old")
    assert caller.run("--socket", scratch / "none", "--receipt", "r", "true").returncode == 125
    assert not (workspace / "r").exists()


@pytest.mark.parametrize("change", ["echo >> sub/own.json", "echo >> ../out/base.json", "mv sub a"])
def test_policy_files_are_read_only(caller, scratch, workspace, change):
    script(workspace / "sub/own.json", '{"extends": "../../out/base.json"}')
    script(scratch / "out/base.json", '{"extends": "workspace"}')
    flags = ["--write", scratch / "out"]
    assert caller.sh(change, *flags, "--policy", "sub/own.json").returncode in (1, 2)
    assert caller.sh(change, *flags).returncode == 0


def test_why_knows_that_a_policy_file_is_read_only(cli, workspace):
    script(workspace / "own.json", '{"extends": "workspace"}')
    for policy, writable in ("own.json", False), ("workspace", True):
        done = cli("why", "--json", "--policy", policy, "./own.json", cwd=workspace)
        assert json.loads(done.stdout)["write"] == writable


def test_a_policy_behind_a_link(caller, scratch, workspace):
    script(scratch / "policies/own.json", '{"extends": "workspace"}')
    for folder, status in (scratch, 0), (workspace, 125):
        (folder / "link").symlink_to(scratch / "policies")
        done = caller.run("--policy", folder / "link/own.json", "true")
        assert (done.returncode, "planted" in done.stderr) == (status, status != 0)


def test_a_policy_may_be_a_pipe_but_not_a_fifo(caller, workspace):
    os.mkfifo(workspace / "own.json")
    done = caller.run("--policy", "own.json", "true")
    assert done.returncode == 125 and "not a regular file" in done.stderr
    done = caller.shell("""$0 run --policy <(sleep 0.1; echo '{"extends": "workspace"}') true""")
    assert (done.returncode, done.stderr) == (0, "")

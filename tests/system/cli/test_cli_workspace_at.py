"""--workspace-at: what the command line derives from the host's workspace moves with it."""

import json

import pytest

import cli_support
from cli_support import script

caller = cli_support.caller

AT = ["--workspace-at", "/workspace"]


@pytest.mark.parametrize("cwd", ["sub", "/workspace/sub", "{}/sub"])
@pytest.mark.parametrize("suffix", ["", "/"])
def test_cwd_may_name_the_folder_by_either_path(caller, workspace, cwd, suffix):
    (workspace / "sub").mkdir()
    assert caller.output(*AT, "--workspace", f"{workspace}{suffix}", "--cwd", cwd.format(workspace),
                         "pwd") == "/workspace/sub\n"


def test_path_and_the_toolchains_variables_move_but_env_does_not(caller, workspace):
    script(workspace / "venv/bin/mine", '#!/bin/sh\necho "$0 $VIRTUAL_ENV $GIVEN"')
    caller.env.update(PATH=f"{workspace}/venv/bin:{caller.env['PATH']}",
                      VIRTUAL_ENV=f"{workspace}/venv")
    assert caller.output(*AT, "--env", f"GIVEN={workspace}", "mine").split() == [
        "/workspace/venv/bin/mine", "/workspace/venv", str(workspace)]


def test_a_neighbour_whose_name_starts_alike_stays(caller, scratch):
    tool = script(scratch / "workspace-tools/mine", '#!/bin/sh\necho "$0"')
    caller.env["PATH"] += f":{tool.parent}"
    assert caller.output(*AT, "--read", tool.parent, "mine") == f"{tool}\n"


def test_a_program_named_by_its_host_path_is_explained(caller, workspace):
    inner = script(workspace / "inner", "#!/bin/sh")
    script(workspace / "outer", f"#!{inner}")
    for command in inner, "./outer":
        assert caller.output(command) == ""
        done = caller.run(*AT, command)
        assert done.returncode == 127
        assert f"{inner} is at /workspace/inner in the jail" in done.stderr


def why(cli, workspace, *args):
    return json.loads(cli("why", "--json", *args, cwd=workspace).stdout)


def test_why_takes_either_path(cli, workspace):
    (workspace / "file").touch()
    for path in "file", workspace / "file", "/workspace/file":
        answer = why(cli, workspace, *AT, path)
        assert (answer["target"], answer["inJail"]) == (f"{workspace}/file", "/workspace/file")
        assert answer["read"] and answer["write"]
    assert "inJail" not in why(cli, workspace, "file")


@pytest.mark.parametrize("target, readable", [
    ("file", True), ("{}/file", False), ("/usr/bin/env", True), ("../shared", False)])
def test_why_agrees_with_the_jail_about_links(cli, caller, scratch, workspace, target, readable):
    (workspace / "file").touch()
    (scratch / "shared").touch()
    (workspace / "link").symlink_to(target.format(workspace))
    flags = ["--read", scratch / "shared"]
    assert why(cli, workspace, *flags, "link")["read"]
    assert why(cli, workspace, *AT, *flags, "link")["read"] == readable
    assert (caller.run(*AT, *flags, "test", "-r", "link").returncode == 0) == readable


@pytest.mark.parametrize("command", ["run", "why"])
@pytest.mark.parametrize("path", ["relative", "/proc/x"])
def test_a_bad_place_is_refused(cli, workspace, command, path):
    done = cli(command, "--workspace-at", path, "true", cwd=workspace)
    assert done.returncode == 125 and "workspaceAt" in done.stderr

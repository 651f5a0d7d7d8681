"""The options file of tooljail-shell."""

import json

import pytest

import sessions_support
from cli_support import refusal
from harness import MIB, wait_until

PLAIN = "--tenant team\n--memory 256M\n--env 'GREETING=a #b'\n"


def test_a_file_as_people_save_it_keeps_the_session(shell):
    shell.configure(PLAIN)
    assert shell.out('echo "$GREETING"') == "a #b"
    [session] = shell.sessions()
    assert (session["tenant"], session["limits"]["memoryBytes"]) == ("team", 256 * MIB)
    for text in [PLAIN.replace("\n", "\r\n"), PLAIN.replace("\n", "\r"), "\ufeff" + PLAIN,
                 PLAIN.strip(), PLAIN.replace("\n", " "), PLAIN.replace("\n", " \\\r\n  "),
                 "# it's $5\n\n" + PLAIN.replace("\n", " \t# “why”\n"), PLAIN.replace("'", '"'),
                 "\t--memory=256M --tenant=\"team\"\n--env GREETING=a\\ #b"]:
        shell.configure(text)
        shell.out("true")
        assert shell.out("--id") == session["id"], text


@pytest.mark.parametrize("line, cause", [
    ("--memroy 1G", "did you mean --memory"), ("memory = 1G", "is no option"),
    ("--memory lots", "--memory"), ("--read", "needs a value"), ("--hide 'a", "not closed"),
    ("--hide $HOME/x", "not expanded"), ("--hide “.env”", "curly quote"),
    ("--hide my file", "needs quotes"), ("--idle-timeout soon", "--idle-timeout"),
    ("--workspace /", "current folder"), ("--id=x", "--id cannot"), ("--help", "--help cannot"),
    ("--secret UNSET=example.test", "UNSET")])
def test_a_mistake_names_its_line(shell, line, cause):
    shell.configure(f"--tenant \\\r\n  team\r\n{line}\r\n--discard\r\n")
    message = refusal(shell.command("true"))
    assert f"{shell.file}:3: " in message and cause in message
    assert not shell.sessions()


def test_a_file_that_cannot_be_read_is_not_taken_for_none(shell):
    shell.configure(PLAIN.encode("utf-16"))
    assert "UTF-16" in refusal(shell.command("true"))
    shell.configure("#" * (64 * 1024 + 1))
    assert str(shell.file) in refusal(shell.command("true"))
    shell.file.unlink()
    shell.file.symlink_to("gone")
    assert str(shell.file) in refusal(shell.command("true"))
    shell.env["TOOLJAIL_SHELL_OPTIONS"] = str(shell.scratch / "missing")
    assert "missing" in refusal(shell.command("true"))


def test_variables_move_the_file(shell):
    shell.configure("--env FROM=home")
    (shell.scratch / "tooljail").mkdir()
    (shell.scratch / "tooljail/shell.options").write_text("--env FROM=xdg")
    (shell.scratch / "named").write_text("--env FROM=~/x --env HERE")
    assert shell.command("echo $FROM").stdout == "home\n"
    shell.env["XDG_CONFIG_HOME"] = str(shell.scratch)
    assert shell.command("echo $FROM").stdout == "xdg\n"
    shell.env.update(TOOLJAIL_SHELL_OPTIONS=str(shell.scratch / "named"), HERE="1", OTHER="2")
    assert shell.command("echo $FROM $HERE $OTHER").stdout == "~/x 1\n"


@pytest.mark.parametrize("changed", ["options", "policy"])
def test_narrower_options_end_the_wider_session(shell, changed):
    data, policy = shell.home / "data", shell.home / "policy.json"
    data.write_text("private")
    policy.write_text(json.dumps({"extends": "workspace", "read": [str(data)]}))
    shell.configure("--read ~/data" if changed == "options" else "--policy ~/policy.json")
    assert shell.out(f"cat {data}; sleep 618 &") == "private"
    wait_until(lambda: sessions_support.pids(shell.supervisor, "sleep", "618"))
    old = shell.out("--id")
    if changed == "options":
        shell.file.unlink()
    else:
        policy.write_text('{"extends": "workspace"}')
    done = shell.command(f"cat {data} 2>/dev/null; echo ran")
    assert done.stdout == "ran\n" and f"{old} was closed" in done.stderr
    assert not sessions_support.pids(shell.supervisor, "sleep", "618")
    assert len(shell.sessions()) == 1


def test_a_stage_outlasts_a_change_of_options(shell):
    shell.configure("--stage shell-review")
    shell.out("echo staged >file")
    shell.configure("--stage shell-review --memory 1G")
    assert shell.command("cat file").stdout == "staged\n"
    assert not (shell.workspace / "file").exists()
    shell.close()
    shell.supervisor.call("DiscardStage", stage="shell-review")


def test_a_secret_stays_outside_and_is_renewed(shell):
    shell.configure("--secret TOKEN=api.example.test")
    shell.env["TOKEN"] = "first-value-of-it"
    placeholder, session = shell.out("echo $TOKEN"), shell.out("--id")
    assert placeholder and "first" not in placeholder
    shell.supervisor.call("UpdateSession", session=session, removeSecrets=["TOKEN"])
    shell.env["TOKEN"] = "second-value-of-it"
    assert "second" not in shell.out("env") and shell.out("--id") == session
    [secret] = shell.supervisor.call("UpdateSession", session=session)["secrets"]
    assert secret["name"] == "TOKEN"


@pytest.mark.parametrize("where", ["workspace", "link", "grant", "home", "missing", "policy"])
def test_a_file_within_reach_of_tools_is_refused(shell, where):
    assert shell.out("echo control") == "control"
    shell.configure("")
    if where == "workspace":
        shell.env["TOOLJAIL_SHELL_OPTIONS"] = "options"
        (shell.workspace / "options").touch()
    elif where == "link":
        shell.env["TOOLJAIL_SHELL_OPTIONS"] = "link"
        (shell.workspace / "link").symlink_to(shell.file)
    elif where == "missing":
        shell.env["XDG_CONFIG_HOME"] = str(shell.scratch / "link")
        (shell.scratch / "link").symlink_to(shell.workspace / "not/yet")
    elif where == "policy":
        (shell.workspace / "policy.json").write_text('{"extends": "workspace"}')
        shell.configure("--policy ./policy.json")
    else:
        shell.configure("--write ~/.config" if where == "grant" else "--home ~/.config")
    assert "within reach of tools" in refusal(shell.command("touch ran"))
    assert not (shell.workspace / "ran").exists()


def test_a_grant_that_a_tool_has_replaced_by_a_link_gives_the_next_session_nothing(shell):
    private = shell.scratch / "private"
    private.mkdir()
    (private / "key").write_text("private")
    shell.out(f"ln -s {private} data")
    shell.close()
    shell.configure("--read data")
    assert "link" in refusal(shell.command(f"cat data/key {private}/key"))
    shell.configure(f"--read {private}")
    assert shell.out("cat data/key") == "private"

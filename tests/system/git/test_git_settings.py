"""The caller's settings for git come along, and its credentials do not."""

import pytest

import cli_support
import git_support
from harness import USER, output

place, anyone, either = git_support.place, git_support.anyone, git_support.either
caller = cli_support.caller
EMAIL = "git commit -q --allow-empty -m x && git log -1 --format=%ae"


def test_identity_comes_from_the_nearest_place_that_has_one(anyone):
    anyone.host("new .")
    assert anyone.out(EMAIL) == "tooljail@localhost"
    assert anyone.out(EMAIL, env={"EMAIL": "variable@x"}) == "variable@x"
    anyone.host("mkdir -p ~/.config/git; git config -f ~/.config/git/config user.email xdg@x")
    assert anyone.out(EMAIL) == "xdg@x"
    anyone.host("git config -f ~/.gitconfig user.email home@x")
    assert anyone.out(EMAIL) == "home@x"
    anyone.host("git config user.email own@x")
    assert anyone.out(EMAIL) == "own@x"


@pytest.mark.parametrize("condition, holds", [
    ("gitdir:{top}/workspace/", True), ("gitdir:{top}/other/", False),
    ("gitdir:workspace/.git", True), ("gitdir:~/", False), ("gitdir/i:WORKSPACE/", True),
    ("gitdir:WORKSPACE/", False), ("onbranch:main", True), ("onbranch:next", False),
    ("hasconfig:remote.*.url:https://work.invalid/**", True),
    ("hasconfig:remote.*.url:https://play.invalid/**", False)])
def test_conditional_include_is_judged_as_git_does(place, condition, holds):
    place.host("new .; git remote add origin https://work.invalid/team/app")
    (place.home / "work").write_text("[user]\nemail = work@x\n")
    (place.home / ".gitconfig").write_text(
        f'[user]\nemail = home@x\n[includeIf "{condition.format(top=place.top)}"]\npath = work\n')
    expected = "work@x" if holds else "home@x"
    assert (place.host("git config user.email"), place.out(EMAIL)) == (expected, expected)


def test_settings_behind_a_link_and_as_people_save_them(either):
    either.host("new .; mkdir ~/dotfiles; ln -s ~/dotfiles/git ~/.gitconfig")
    (either.home / "dotfiles/git").write_bytes(
        b'\xef\xbb\xbf[User]\r\n\tName = "Zo\xc3\xab \\"Z\\" Example" ; me\r\n[core]\r\nautocrlf')
    script = "git config user.name; git config --bool core.autocrlf"
    assert either.out(script) == either.host(script) == 'Zo\xeb "Z" Example\ntrue'


@pytest.mark.parametrize("setup", [
    "mkdir -p ~/.config/git; echo '*.swp' >~/.config/git/ignore",
    "echo '*.swp' >~/ignored; git config --global core.excludesFile '~/ignored'"])
def test_ignores_come_along(anyone, setup):
    anyone.host("new .; touch a.swp")
    assert anyone.out("git status --short") == "?? a.swp"
    anyone.host(setup)
    assert anyone.out("git status --short") == ""


@pytest.mark.parametrize("setup", [
    "git config --global core.autocrlf input",
    "mkdir -p ~/.config/git; echo '* text=auto' >~/.config/git/attributes"])
def test_line_ending_settings_come_along(place, setup):
    script = r"printf 'a\r\n' >f; git cat-file -s $(git hash-object -w f)"
    place.host("new .")
    assert place.out(script) == "3"
    place.host(setup)
    assert place.out(script) == "2"


def test_nothing_that_could_be_a_credential_or_a_program_comes_along(place):
    keys = ["http.extraHeader", "credential.helper", "url.https://secret@x/.insteadOf",
            "user.signingKey", "github.token", "alias.st", "core.sshCommand", "filter.lfs.clean"]
    for key in keys:
        place.host(f"git config --global {key} secret")
    assert place.host("git config --list | grep -c secret") == str(len(keys))
    assert "secret" not in place.out("git config --list; cat /jail/git/settings /etc/gitconfig")


@pytest.mark.parametrize("plant", [
    "ln -s ~/.ssh/key .config/git/ignore",
    "git config -f .config/git/config core.excludesFile ~/.ssh/key",
    "cp .ssh/key $TOP; git config -f .config/git/config core.excludesFile $TOP/key"])
def test_home_that_a_tool_can_write_gets_no_secret_copied_in(place, plant):
    place.host("mkdir -p .ssh .config/git; echo secret >.ssh/key; " + plant, place.home)
    script = "cat /jail/git/*; cat $(git config core.excludesFile) </dev/null; echo ran"
    assert place.sh(script, workspace=place.home)["stdout"]["text"].count("secret") == 0
    (place.home / ".ssh").rename(place.home / "lists")
    place.host("rm -r .config/git/*; ln -s ~/lists/key .config/git/ignore", place.home)
    assert "secret" in place.sh(script)["stdout"]["text"]


def test_hidden_settings_stay_behind(place):
    place.host("git config --global user.name Pat")
    assert place.out("git config user.name") == "Pat"
    assert place.out("git config user.name", hide=["~/.gitconfig"]) == "tooljail"


def test_settings_outside_the_ceiling_stay_behind(start_supervisor, scratch, workspace):
    for roots, name in [([scratch], "Pat\n"), ([], "tooljail\n")]:
        own = start_supervisor({"callers": [{"user": USER, "write": [workspace], "read": roots}]})
        (scratch / ".gitconfig").write_text("[user]\nname = Pat\n")
        assert output(own.run(["git", "config", "user.name"], callerHome=scratch, uid=USER)) == name


def test_settings_that_the_caller_cannot_read_stay_behind(supervisor, scratch):
    (scratch / ".gitconfig").write_text("[user]\nname = Pat\n")
    for mode, name in [(0o644, "Pat\n"), (0o600, "tooljail\n")]:
        (scratch / ".gitconfig").chmod(mode)
        argv = ["git", "config", "user.name"]
        assert output(supervisor.run(argv, callerHome=scratch, uid=USER)) == name


@pytest.mark.parametrize("setup", [
    "mkfifo ~/.gitconfig", "ln -s .gitconfig ~/.gitconfig", "ln -s /dev/zero ~/.gitconfig",
    "yes '[include] path = .gitconfig' | head >~/.gitconfig"])
def test_odd_settings_do_not_hold_a_call_up(place, setup):
    place.host(setup)
    assert output(place.sh("echo ran")) == "ran\n"


@pytest.mark.parametrize("variable, value, file", [("XDG_CONFIG_HOME", "moved", "moved/git/config"),
                                                   ("GIT_CONFIG_GLOBAL", "moved", "moved")])
def test_settings_that_a_variable_has_moved(caller, scratch, variable, value, file):
    cli_support.script(scratch / file, "[user]\nname = Pat")
    assert caller.output("git", "config", "user.name") == "tooljail\n"
    caller.env[variable] = str(scratch / value)
    assert caller.output("git", "config", "user.name") == "Pat\n"


def test_identity_in_a_file_that_the_repository_includes_from_outside(place):
    place.host("new .; git config -f ~/work user.email work@x; git config include.path '~/work'")
    assert place.out(EMAIL) == "work@x"


def test_waiting_jail_has_the_present_settings(start_supervisor, scratch, workspace):
    place = git_support.Place(start_supervisor({"standby": "1min"}), scratch, workspace)
    place.host("new .; git config -f ~/w user.name W; git config --global user.name A; "
               "git config --global includeIf.onbranch:w.path w")
    for change, name in [("true", "A"), ("git switch -qc w", "W"),
                         ("git config -f ~/w user.name X", "X"), ("rm ~/.gitconfig", "tooljail")]:
        place.host(change)
        assert [place.out("git config user.name") for _ in range(3)] == [name] * 3


def test_filter_that_stays_behind_fails_in_place_of_storing_other_content(place):
    place.host("new .; echo 'f filter=upper' >.gitattributes; echo a >f; "
               "git config --global filter.upper.clean 'tr a A'")
    receipt = place.sh("git add f")
    assert receipt["exitCode"] != 0 and "set it in the repository" in receipt["stderr"]["text"]
    place.host("git config filter.upper.clean 'tr a A'")
    assert place.out("git add f; rm f; git checkout -q f; cat f") == "A"


def test_global_hooks_run_where_the_jail_can_see_them(place):
    place.host("new .; git config --global core.hooksPath '~/hooks'")
    cli_support.script(place.home / "hooks/pre-commit", "#!/bin/sh\nfalse")
    assert place.sh(EMAIL)["exitCode"] == 0
    assert place.sh(EMAIL, read=["~/hooks"])["exitCode"] == 1


def test_ignore_file_in_a_workspace_cannot_be_turned_into_a_secret(place):
    place.host("touch ignore; echo secret >~/token; "
               "git config --global core.excludesFile $PWD/ignore")
    assert place.sh(f"ln -sf {place.home}/token ignore")["exitCode"] == 1
    place.out(f"ln -sf {place.home}/token ignore", policy="agent")
    assert "secret" not in place.sh("cat /jail/git/*", policy="readonly")["stdout"]["text"]

"""A protected path that a command makes is moved aside when it ends."""

import re

import pytest

import git_support
from git_support import warned
from harness import wait_until

place, anyone, either = git_support.place, git_support.anyone, git_support.either
MAKE = "mkdir .vscode && echo marker >.vscode/tasks.json"


def put_back(place, receipt, folder="."):
    place.host(re.search("`(mv .*)`", warned(receipt))[1], place.workspace / folder)


def test_it_is_kept_and_the_warning_puts_it_back(either):
    receipt = either.sh(MAKE)
    assert len(receipt["warnings"]) == 1 and not (either.workspace / ".vscode").exists()
    put_back(either, receipt)
    assert either.host("ls -A; cat .vscode/tasks.json") == ".vscode\nmarker"


@pytest.mark.parametrize("name", ["-f.pem", "it's $(touch oops).pem", "x" * 251 + ".pem"],
                         ids=["dash", "shell", "long"])
def test_name_stays_text_in_the_warning(place, name):
    policy = [{"name": "p", "text": '{"extends": "workspace", "protect": ["*.pem"]}'}]
    receipt = place.supervisor.run(["touch", "--", name], **place.fields(policyFiles=policy))
    assert not (place.workspace / name).exists()
    put_back(place, receipt)
    assert [path.name for path in place.workspace.iterdir()] == [name]


@pytest.mark.parametrize("script, path", [
    (MAKE + "; chmod 0 .vscode; chmod 555 .", ".vscode"),
    ("mkdir -p .github/hooks; chmod 0 .github", ".github/hooks"),
    ("mkdir -p x/hooks; ln -s x .github", ".github/hooks"),
    ("mkdir -p x/hooks; mv x .github", ".github/hooks"),
    ("ln -s nowhere .envrc", ".envrc"), ("mkfifo .mcp.json", ".mcp.json"), ("touch HEAD", "HEAD")])
def test_no_way_of_making_it_gets_past(anyone, script, path):
    assert "moved aside" in warned(anyone.sh(script))
    assert not (anyone.workspace / path).exists() and not (anyone.workspace / path).is_symlink()


def test_closed_folder_gets_its_mode_back(anyone):
    anyone.sh("mkdir -p .github/hooks; chmod 500 .github")
    assert anyone.host("stat -c %a .github; ls .github | cut -d. -f2") == "500\nhooks"


def test_all_are_moved_though_few_are_named(place):
    names = ".vscode .idea .zed .claude .cursor .codex .gemini .envrc .bashrc .profile"
    assert "2 more" in warned(place.sh(f"touch {names}"))
    assert place.host("ls -A | grep -c ^tooljail-aside") == "10"


@pytest.mark.parametrize("fields", [{"write": [".vscode"]}, {"policy": "agent"}], ids=str)
def test_it_can_be_allowed(either, fields):
    either.out(MAKE, **fields)
    assert (either.workspace / ".vscode/tasks.json").exists()


def test_write_grant_allows_that_path_alone(either):
    either.sh(MAKE + "; touch .envrc", write=[".vscode"])
    assert either.host("ls -A | grep -v ^tooljail-aside") == ".vscode"


def test_file_that_the_host_replaces_is_not_moved(place):
    place.host("echo old >.envrc")
    with place.supervisor.start(["sh", "-c", "echo ready; cat"], stdin={"stream": True},
                                **place.fields()) as call:
        call.expect(b"ready")
        place.host("echo new >x; mv x .envrc")
        place.supervisor.call("Input", id=call.id, close=True)
        assert ".envrc" in warned(call.finish())
    assert place.host("cat .envrc") == "new"


def test_what_the_host_makes_between_commands_stays(place):
    with place.session() as session:
        place.host(MAKE + "; new a; touch a/.git/hooks/pre-commit")
        assert session.sh("true")["warnings"] == []
        place.host("rm -r .vscode")
        assert "moved aside" in warned(session.sh(MAKE))
    assert place.host("ls a/.git/hooks/pre-commit")


@pytest.mark.parametrize("made", [".vscode", "a/.git/hooks/x"])
def test_background_process_cannot_wait_for_the_end_of_its_command(place, made):
    with place.session() as session:
        session.background(f"(until test -e go; do sleep 0.01; done; mkdir -p {made}; touch done; "
                           "sleep 600) >/dev/null 2>&1")
        (place.workspace / "go").touch()
        wait_until((place.workspace / "done").exists)
        assert "moved aside" in warned(session.close())
    assert not (place.workspace / made).exists()


def test_command_that_its_session_ends_is_looked_at(place):
    with place.session() as session:
        call = session.start(["sh", "-c", "trap '' TERM; echo ready; while :; do "
                              "mkdir -p .vscode; done"])
        with call:
            call.expect(b"ready")
            wait_until((place.workspace / ".vscode").exists)
            session.close()
    assert not (place.workspace / ".vscode").exists()

"""`cmake --install`, and the man pages and completions that it installs."""

import json
import os
import re
import shutil
import subprocess

import pytest

import harness

COMPLETE = {
    "bash": """source "$0/share/bash-completion/completions/tooljail"
               read -ra COMP_WORDS <<<"$1"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
               _tooljail tooljail; printf '%s\\n' "${COMPREPLY[@]}" """,
    # Stands in for the completion system's compadd, which only runs inside the line editor.
    "zsh": """compadd() { print -l -- ${(uM)found:#$PREFIX*} }
              words=(${=1}) CURRENT=$#words PREFIX=$words[-1]
              fpath=($0/share/zsh/site-functions); autoload _tooljail; _tooljail""",
    "fish": """source $argv[1]/share/fish/vendor_completions.d/tooljail.fish
               complete -C $argv[2] | cut -f 1""",
}


@pytest.fixture(scope="module")
def prefix():
    with harness.scratch() as folder:
        subprocess.run(["cmake", "--install", harness.BUILD, "--prefix", folder / "a prefix"],
                       check=True, stdout=subprocess.DEVNULL)
        yield folder / "a prefix"


def test_an_installation_works_with_the_checkout_gone(prefix, scratch, workspace):
    moved = shutil.copytree(prefix, scratch / "moved")
    without_checkout = harness.with_mounts(f"mount -t tmpfs none '{harness.SOURCE}'")
    done = subprocess.run([*without_checkout, moved / "bin/tooljail", "doctor", "--json"],
                          cwd=workspace, capture_output=True, text=True)
    assert json.loads(done.stdout)["ok"], done


def test_the_shell_is_installed_with_its_man_page(prefix):
    usage = subprocess.check_output([prefix / "bin/tooljail-shell", "--help"], text=True)
    page = (prefix / "share/man/man1/tooljail-shell.1").read_text().replace("\\-", "-")
    words = set(re.findall(r"--[a-z]+|[A-Z]+_[A-Z_]+", usage))
    assert "--close" in words and [word for word in words if word not in page] == []


def test_the_service_names_the_installed_supervisor(prefix):
    unit = (prefix / "lib/systemd/system/tooljail.service").read_text()
    assert f'ExecStart="{prefix}/sbin/tooljaild" --service\n' in unit
    assert not re.search(r"@\w+@", unit)


def test_the_man_pages_cover_every_command_and_option(prefix):
    def options(text):
        return set(re.findall(r"--[a-z][a-z-]+", "".join(re.findall(r"(?m)^ *--.*\n", text))))

    page = (prefix / "share/man/man1/tooljail.1").read_text().replace("\\-", "-")
    commands = re.findall(r"(?m)^  ([a-z-]+)  ", harness.cli("--help").stdout)
    assert "run" in commands
    for command in [*commands, "session open", "session update", "mcp wrap", "mcp unwrap"]:
        words = options(harness.cli(*command.split(), "--help").stdout) | {command}
        assert [word for word in words if f"\\fB{word}" not in page] == [], command


@pytest.mark.parametrize("shell", COMPLETE)
@pytest.mark.parametrize("line, expected", [
    ("tooljail mc", ["mcp", "mcp-shell"]),
    ("tooljail run --mem", ["--memory", "--memory-high"]),
    ("tooljail doctor --j", ["--json"]),
    ("tooljail run --policy stri", ["strict"]),
    ("tooljail mcp wr", ["wrap"]),
    ("tooljail mcp wrap --onl", ["--only"]),
    ("tooljail session pa", ["pause"]),
    ("tooljail session up", ["update"]),
    ("tooljail session update a --remove-s", ["--remove-secret"]),
    ("tooljail run --sec", ["--secret"]),
    ("tooljail session open --idl", ["--idle-timeout"]),
    ("tooljail session close --j", ["--json"]),
    ("tooljail supervisor sto", ["stop"]),
    ("tooljail stage di", ["diff", "discard"]),
    ("tooljail stage commit a --ov", ["--overwrite"]),
])
def test_completions(prefix, scratch, shell, line, expected):
    done = subprocess.run([shell, "-c", COMPLETE[shell], prefix, line], cwd=scratch, text=True,
                          env={"PATH": f"{prefix}/bin:{os.defpath}", "HOME": str(scratch)},
                          capture_output=True)
    assert sorted(done.stdout.split()) == expected, done.stderr

"""Every shipped policy is offered wherever the names are spelt out."""

import re

import pytest

import cli_support
import harness

caller = cli_support.caller

SHIPPED = {path.stem for path in (harness.SOURCE / "policies").glob("*.json")}


def offered(text):
    [line] = [line for line in text.splitlines() if "readonly" in line and "strict" in line]
    return set(re.findall("[a-z]+", line))


def test_the_help_names_them(caller):
    assert {"agent"} < SHIPPED <= offered(cli_support.printed(caller.run("--help")))


@pytest.mark.parametrize("shell", ["bash", "fish", "zsh"])
def test_the_completions_name_them(shell):
    completions = harness.SOURCE / f"packaging/completions/tooljail.{shell}"
    assert SHIPPED <= offered(completions.read_text())

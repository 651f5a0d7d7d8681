"""Follows a page of the manual on a Machine, block by block, as its reader would.

  sh            Each command must succeed.
  console       Each `$ ` command must print the lines below it, and succeed if there are none.
                There, `...` stands for any text.
  python        It is run, and must print the `text` block that follows.
  any language  After a sentence that ends in "as `FILE`:", it is saved in that file.

Root's shell runs the commands that start with `sudo`. Any other block fails the test.
"""

import dataclasses
import difflib
import re
import shlex
import subprocess
from typing import Callable

import harness
import pages


@dataclasses.dataclass
class Unrun:
    """A block that cannot be run here. `text` is all of it, so a change to it fails the test."""

    text: str
    reason: str
    stand_in: Callable[[], object] = lambda: None


def is_whole(command):
    check = subprocess.run(["bash", "-n"], input=command, text=True, capture_output=True)
    return check.returncode == 0 and not command.endswith("\\\n")


def take_command(lines):
    """Removes the lines of the first command from the list, and gives them."""
    command = lines.pop(0)
    while not is_whole(command):
        command += lines.pop(0)
    return command


def transcript(text):
    """The commands of a console block, each with the output that is shown for it."""
    lines = text.splitlines(keepends=True)
    while lines:
        assert lines[0].startswith("$ "), f"no command prints {lines[0]!r}"
        lines[0] = lines[0].removeprefix("$ ")
        command, shown = take_command(lines), ""
        while lines and not lines[0].startswith("$ "):
            shown += lines.pop(0)
        yield command, shown


def agrees(shown, printed, varying=()):
    """`varying` are the patterns of what differs from run to run, which both must have."""
    for pattern in varying:
        shown, printed = (re.sub(pattern, "\0", text, flags=re.M) for text in [shown, printed])
    return bool(re.fullmatch(".*".join(map(re.escape, shown.split("..."))), printed, re.S))


class Reader:
    """`program` names the file in which the Python blocks are collected instead of being run."""

    def __init__(self, machine, varying=(), unrun=(), program=None):
        self.machine, self.varying, self.program = machine, varying, program
        self.unrun = {one.text: one for one in unrun}
        self.differences = []

    def follow(self, name):
        self.follow_text((harness.SOURCE / name).read_text())

    def follow_text(self, text):
        assert not re.search(r"\n\n {4}|^\t", pages.prose(text), re.M), "a block has no fence"
        blocks = list(pages.blocks(text))
        while blocks:
            self._follow_block(blocks.pop(0), blocks)
        assert not self.differences, "\n".join(self.differences)
        assert not self.unrun, f"the page lacks {list(self.unrun)}"

    def _follow_block(self, block, rest):
        if block.text in self.unrun:
            self.unrun.pop(block.text).stand_in()
        elif block.file:
            self._save(block.text, ">", block.file)
        elif block.language == "python" and self.program:
            self._save(block.text, ">>", self.program)
        elif block.language == "python":
            assert rest and rest[0].language == "text", f"line {block.line}: no output is shown"
            printed = self.machine.you.output(f"python3 -c {shlex.quote(block.text)}")
            self._compare(f"line {block.line}\n", rest.pop(0).text, printed)
        elif block.language == "sh":
            self._run_script(block.text)
        else:
            assert block.language == "console", f"line {block.line}: nothing runs this block"
            self._run_transcript(block.text)

    def _save(self, text, redirection, file):
        shell = self.machine.root if file.startswith("/etc/") else self.machine.you
        shell.output(f"printf %s {shlex.quote(text)} {redirection}{file}")

    def _run(self, command):
        if not command.startswith("sudo "):
            return self.machine.you.run(command)
        # As with sudo, it is your shell that expands the words.
        words = self.machine.you.output(f"printf '%q ' {command.removeprefix('sudo ')}")
        folder = self.machine.you.output("printf %q \"$PWD\"")
        return self.machine.root.run(f"(cd {folder} && {words})")

    def _run_script(self, text):
        lines = text.splitlines(keepends=True)
        while lines:
            command = take_command(lines)
            status, printed = self._run(command)
            assert status == 0, f"$ {command}{printed}"

    def _run_transcript(self, text):
        for command, shown in transcript(text):
            status, printed = self._run(command)
            assert shown or status == 0, f"$ {command}{printed}"
            self._compare(f"$ {command}", shown, printed)

    def _compare(self, title, shown, printed):
        if not agrees(shown, printed, self.varying):
            self.differences.append(title + "".join(difflib.ndiff(
                shown.splitlines(keepends=True), printed.splitlines(keepends=True))))

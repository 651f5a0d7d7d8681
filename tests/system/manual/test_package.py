"""The main job outside the checkout: the Debian package, and both clients from a git URL.

The package is unpacked over a private /usr. installation/test_service.py has dpkg install it.
"""

import re
import shlex

import pytest

import harness
import pages
from machine import CLONE, OFFLINE

# Each prints the identity of a call and what it could read of two files, then a shell's folder.
CALLS = {
    "python3 -c": """
import sys, tooljail
receipt = tooljail.run(["cat", *sys.argv[1:]], workspace=".")
print(receipt.enforced.identity, receipt.exit_code, receipt.stdout.text, end="")
with tooljail.session() as session:
    session.sh("cd /usr")
    print(session.sh("pwd").stdout.text, end="")""",
    "node --input-type=module --eval": """
import { Client } from "tooljail";
const client = new Client();
const receipt = await client.run(["cat", ...process.argv.slice(1)], { workspace: "." });
console.log(receipt.enforced.identity, receipt.exitCode, receipt.stdout.text.trim());
const session = await client.session({});
await session.sh("cd /usr");
console.log((await session.sh("pwd")).stdout.text.trim());
await session.close();""",
}


def install_line(program):
    """The manual's command for a git URL, with that of the machine's clone."""
    text = (harness.SOURCE / "docs/clients.md").read_text()
    [line] = set(re.findall(rf"{program} install '?git\+URL[^\s`]*", text))
    return line.replace("URL", f"file://{CLONE}")


def check_calls(you, identity):
    files = "inside ~/outside"
    assert you.output(f"cat {files}") == "granted\nsecret\n"
    status, printed = you.run(f"tooljail run -- cat {files}")
    assert status == 1 and printed.startswith("granted\n") and "secret\n" not in printed, printed
    for interpreter, program in CALLS.items():
        printed = you.output(f"{interpreter} {shlex.quote(program)} {files}")
        assert printed == f"{identity} 1 granted\n/usr\n"


@pytest.mark.peers
def test_the_package_and_the_clients_work_without_the_checkout(server):
    you = server.you
    you.output("echo secret >outside && mkdir app && cd app && echo granted >inside")
    you.output(f"{OFFLINE} PIP_USER=1 PIP_BREAK_SYSTEM_PACKAGES=1")
    you.output(install_line("pip"))
    you.output("echo {} >package.json && " + install_line("npm"))
    you.output(f"rm -rf {CLONE}")
    you.output("test -e ~/.local/lib/python3*/site-packages/tooljail/py.typed")
    you.output("(cd node_modules/tooljail && jq -r '.types, .exports[][]' package.json | xargs ls)")
    assert you.run(f"test -e {harness.SOURCE}/dev || test -e {harness.TOOLJAIL}")[0] == 1
    assert you.output("command -v tooljail") == "/usr/bin/tooljail\n"

    check_calls(you, "caller")
    you.output("tooljail supervisor stop")
    service = server.start_service("/usr/sbin/tooljaild")
    check_calls(you, "ephemeral")
    # A client's are for its call, its session and the two commands.
    assert len(service.call("ReadReceipts")["receipts"]) == 1 + 4 * len(CALLS)


@pytest.mark.peers
def test_the_package_has_the_manual(package):
    installed = package / "usr/share/doc/tooljail"
    examples = [path for path in harness.SOURCE.glob("docs/examples/**/*") if path.is_file()]
    for path in pages.every() + examples:
        assert (installed / pages.name(path)).read_bytes() == path.read_bytes()

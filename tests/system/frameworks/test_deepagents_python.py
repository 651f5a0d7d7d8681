"""tooljail.deepagents, on a stand-in for its base class."""

import asyncio
import contextlib
import subprocess
import sys

import pytest

import manual
import python_frameworks  # noqa: F401
from clients_support import PACKAGE, tooljail
from tooljail import _adapter
from tooljail.deepagents import TooljailSandbox


@pytest.fixture
def create(supervisor, monkeypatch):
    monkeypatch.setenv("TOOLJAIL_SOCKET", str(supervisor.socket))
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(TooljailSandbox.create(**options))


@pytest.mark.parametrize("module, package", [("deepagents", "deepagents"),
                                             ("inspect_ai", "inspect-ai")])
def test_a_missing_framework_is_named(module, package):
    result = subprocess.run([sys.executable, "-Sc", f"import tooljail.{module}"], cwd=PACKAGE,
                            text=True, capture_output=True)
    assert f"needs the package {package} " in result.stderr.splitlines()[-1]


def test_the_manuals_example(create, workspace, monkeypatch, capsys):
    monkeypatch.chdir(workspace)
    [example] = manual.examples("deepagents", "python")
    exec(example, {"model": "pwd; touch made"})
    assert capsys.readouterr().out == "/workspace\n\n" and (workspace / "made").exists()


def test_commands_keep_their_place_and_file_tools_do_not_share_it(create):
    sandbox = create()
    sandbox.execute("echo text > /tmp/a; cd /tmp; export PATH=/nowhere")
    response = sandbox.execute("pwd; echo $PATH >&2; exit 3")
    assert (response.output, response.exit_code) == ("/tmp\n/nowhere\n", 3)
    assert sandbox.read("/tmp/a").output == "text\n"
    sandbox.execute("> ~/b")
    assert sandbox.glob("b").output == "/jail/home/b\n"


@pytest.mark.parametrize("granted", [False, True])
def test_a_file_outside_the_workspace(granted, create, scratch, workspace):
    file = scratch / "outside"
    file.write_text("private")
    (workspace / "link").symlink_to(file)
    sandbox = create(workspace=workspace, read=[file] if granted else [])
    output = sandbox.execute(f"echo ran; cat {file}").output
    [download] = sandbox.download_files([f"{workspace}/link"])
    if granted:
        assert (output, download.content) == ("ran\nprivate", b"private")
    else:
        assert output.startswith("ran\n") and "\n[tooljail] Hint: " in output
        assert (download.content, download.error) == (None, "file_not_found")
        assert "\n[tooljail] Hint: " in sandbox.read(str(file)).error


def test_each_file_of_a_batch_has_its_own_result(create):
    sandbox = create()
    sandbox.execute("mkfifo /tmp/fifo")
    uploads = sandbox.upload_files([(path, b"\0\xff") for path in [
        "/usr/x", "/tmp/new/a", "relative", "/tmp/new", "/tmp/new/a/b"]])
    assert [upload.error for upload in uploads] == [
        "permission_denied", None, "invalid_path", "is_directory", "invalid_path"]
    fifo, file = sandbox.download_files(["/tmp/fifo", "/tmp/new/a"])
    assert "/tmp/fifo" in fifo.error and file.content == b"\0\xff"
    assert "not granted" in sandbox.write("/usr/x", "").error


def test_notes_stay_out_of_what_is_parsed_and_reach_the_next_command(create, workspace):
    sandbox = create(workspace=workspace)
    (workspace / "a").write_text("text")
    sandbox.write(f"{workspace}/.mcp.json", "{}")
    assert asyncio.run(sandbox.aread("a")).output == "text" and sandbox.receipts[-1].warnings
    assert sandbox.execute("printf hi").output.startswith("hi\n[tooljail] Warning: ")
    assert sandbox.execute("printf hi").output == "hi"


@pytest.mark.parametrize("folder", ["/large_tool_results", "/conversation_history"])
def test_what_deepagents_offloads_goes_to_tmp(folder, create):
    sandbox = create()
    long = "x" * 200_000
    assert sandbox.write(f"{folder}/a", "").error is None
    assert sandbox.edit(f"{folder}/a", "", long).error is None
    assert sandbox.read(f"{folder}/a").output == sandbox.grep("x", folder).output[:-1] == long
    assert sandbox.download_files([f"{folder}/a"])[0].content == long.encode()
    assert sandbox.glob("a", folder).output == f"/tmp{folder}/a\n"
    assert sandbox.delete(f"{folder}/a").error is None and sandbox.ls(folder).output == ""


def test_a_nul_does_not_make_another_path(create):
    sandbox = create()
    sandbox.write("/tmp/ab", "")
    assert "NUL" in sandbox.delete("/tmp/a\0b").error
    assert sandbox.delete("/tmp/ab").error is None


def test_long_output(create):
    sandbox = create(output_bytes=1000)
    response = sandbox.execute("seq 10000")
    assert response.truncated and " bytes left out]\n" in response.output
    sandbox.write("/tmp/big", ("x" * 99_999 + "\n") * 180)
    found = sandbox.grep("x", "/tmp/big")
    assert found.truncated and set(map(len, found.output.splitlines())) == {99_999}


def test_timeouts(create):
    sandbox = create(command_timeout=0.2)
    sandbox.session.run(["mkfifo", "/tmp/fifo"]).check()
    for timeout in None, 0:
        response = sandbox.execute("trap 'exit 0' TERM; sleep 600 & wait", timeout=timeout)
        assert response.exit_code == 124 and "[tooljail] Ended (timeout)" in response.output
    assert sandbox.grep("x", "/tmp/fifo").error.startswith("[tooljail] Ended (timeout)")
    assert sandbox.execute("true", timeout=600).exit_code == 0
    assert sandbox.receipts[-1].limits.timeout_usec == 600_000_000
    for timeout in -1, 10 ** 8:
        response = sandbox.execute("true", timeout=timeout)
        assert response.exit_code == 126 and response.output.startswith("[tooljail] Not run: ")


def test_receipts(create, supervisor, monkeypatch):
    monkeypatch.setattr(_adapter, "RECEIPTS_KEPT", 2)
    whole = []
    with tooljail.Client(supervisor.socket) as client:
        sandbox = create(client=client, tenant="acme", on_receipt=whole.append)
        sandbox.execute("echo one")
        sandbox.execute("echo two")
        assert sandbox.close() is sandbox.close()
        with pytest.raises(tooljail.NoSuchSession):
            sandbox.execute("true")
    assert [receipt.stdout.text for receipt in whole] == ["one\n", "two\n", ""]
    command, own = sandbox.receipts
    assert (command.stdout.text, command.stdout.bytes, own.id, own.tenant) == (
        "", 4, sandbox.id, "acme")
    assert "two" not in str(command.raw)


@pytest.mark.parametrize("options, message", [
    ({"allow_host": []}, "allow_host"), ({"client": tooljail.Client(), "socket": "/x"}, "not both"),
    ({"client": tooljail.AsyncClient()}, "tooljail.Client"), ({"on_receipt": 1}, "on_receipt"),
    ({"command_timeout": 0}, "command_timeout")])
def test_bad_options(options, message, create):
    with pytest.raises((TypeError, ValueError), match=message):
        create(**options)

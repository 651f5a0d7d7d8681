"""tooljail.inspect_ai, on stand-ins for Inspect and pydantic."""

import asyncio
import json
import re
import shlex

import pytest

import harness
import manual
import python_frameworks as inspect_ai
from clients_support import PACKAGE, Awaited, tooljail
from tooljail.inspect_ai import TooljailConfig, TooljailSandboxEnvironment


@pytest.fixture
def loop():
    with asyncio.Runner() as runner:
        yield runner.get_loop()


@pytest.fixture
def provider(loop, supervisor, monkeypatch):
    monkeypatch.setenv("TOOLJAIL_SOCKET", str(supervisor.socket))
    provider = Awaited(loop, inspect_ai.SANDBOXES["tooljail"])
    yield provider
    provider.task_cleanup("shutdown", None, True)


@pytest.fixture
def start(loop, provider):
    """Starts a sample, and gives its sandbox with a blocking interface."""
    return lambda config=None, id=1: Awaited(
        loop, provider.sample_init("task", config, {"__sample_id__": id})["default"])


def samples(supervisor):
    return [session for session in supervisor.call("ListSessions")["sessions"]
            if "inspect.task" in session["labels"]]


def test_the_entry_point_names_the_module():
    assert '[project.entry-points.inspect_ai]\ntooljail = "tooljail.inspect_ai"\n' in (
        PACKAGE / "pyproject.toml").read_text()


def test_exec(start):
    sandbox = start()
    sandbox.write_file("sub/a", "é\r\n")
    result = sandbox.exec(["sh", "-c", 'cat a -; echo "$A" >&2; exit 3'], input="$in", cwd="sub",
                          env={"A": "b c"})
    assert (result.success, result.returncode, result.stdout, result.stderr) == (
        False, 3, "é\r\n$in", "b c\n")
    assert sandbox.exec(["cat"], input="").success
    assert sandbox.exec(["sh", "-c", "kill $$"]).returncode == 143
    assert sandbox.exec(["no-such-program"]).returncode == 127
    refused = sandbox.exec(["true"], cwd="/nowhere")
    assert refused.returncode == 126 and "/nowhere" in refused.stderr
    with pytest.raises(PermissionError):
        sandbox.exec(["/etc/passwd"])


def test_another_user_is_refused(start):
    sandbox = start()
    with pytest.raises(PermissionError, match="as the user 'root'"):
        sandbox.exec(["mkdir", "made"], user="root")
    assert sandbox.exec(["mkdir", "made"]).success


def test_input_and_output_larger_than_a_message(start):
    sandbox, text = start(), "x" * (17 << 20)
    assert sandbox.exec(["tee", "copy"], input=text).stdout == sandbox.read_file("copy") == text
    assert sandbox.exec(["head", "-c1"], input=text).stdout == "x"


def test_input_that_cannot_be_sent_ends_the_command(start):
    with pytest.raises(UnicodeEncodeError):
        start().exec(["cat"], input="\ud800")


def test_inspects_limits(start, monkeypatch):
    for name in "MAX_EXEC_OUTPUT_SIZE", "MAX_READ_FILE_SIZE":
        monkeypatch.setattr(inspect_ai.SandboxEnvironmentLimits, name, 4)
    sandbox = start()
    assert sandbox.exec(["tee", "a"], input="1234").stdout == sandbox.read_file("a") == "1234"
    for script in "tee a", "cat >&2":
        with pytest.raises(inspect_ai.OutputLimitExceededError) as caught:
            sandbox.exec(["sh", "-c", script], input="12345")
        assert caught.value.truncated_output == "2345"
    with pytest.raises(inspect_ai.OutputLimitExceededError):
        sandbox.read_file("a")


def test_a_timeout(start):
    sandbox = start()
    with pytest.raises(TimeoutError) as caught:
        sandbox.exec(["sleep", "600"], timeout=0.2)
    assert "[tooljail] Ended (timeout)" in caught.value.truncated_output
    assert len(sandbox.receipts) == 1


def test_file_errors_are_those_that_inspect_shows_to_a_model(start):
    sandbox = start()
    sandbox.write_file("bytes", b"\xc3\x28")
    assert sandbox.read_file("bytes", text=False) == b"\xc3\x28"
    for path, kind in [("bytes", UnicodeDecodeError), ("none", FileNotFoundError),
                       ("bytes/a", FileNotFoundError), ("", FileNotFoundError)]:
        with pytest.raises(kind):
            sandbox.read_file(path)
    with pytest.raises(IsADirectoryError, match="directory"):
        sandbox.write_file("/tmp", "")
    with pytest.raises(PermissionError, match="/usr/x"):
        sandbox.write_file("/usr/x", "")


@pytest.mark.parametrize("granted", [False, True])
def test_a_file_of_the_host(granted, start, scratch, workspace):
    file = scratch / "outside"
    file.write_text("private")
    config = TooljailConfig(workspace=str(workspace), read=[str(file)] if granted else [])
    result = start(config).exec(["cat", str(file)])
    assert (result.returncode, result.stdout) == ((0, "private") if granted else (1, ""))
    assert ("\n[tooljail] Hint: " in result.stderr) != granted


def test_the_manuals_example(provider, start, scratch, monkeypatch):
    monkeypatch.chdir(scratch)
    (scratch / "project").mkdir()
    scope = {}
    exec(*manual.examples("Inspect AI", "python"), scope)
    config = scope["jail"].config
    with pytest.raises(ValueError, match="needs the environment variable API_TOKEN"):
        provider.task_init("task", config)
    monkeypatch.setenv("API_TOKEN", "the-real-value")
    provider.task_init("task", config)
    for sandbox in start(config), start(config):
        result = sandbox.exec(["sh", "-ec", "mkdir own; pwd; printenv API_TOKEN"])
        assert result.success and result.stdout.startswith("/workspace\n")
        assert "the-real-value" not in result.stdout + json.dumps(config.model_dump())
        assert sandbox.receipts[0].tenant == "evals"
    assert hash(provider.config_deserialize(config.model_dump())) == hash(config)


def test_a_config_has_every_option_of_a_session():
    options = tooljail._request.session_parameters.__kwdefaults__.keys()
    assert TooljailConfig.__annotations__.keys() ^ options == {"id", "socket"}


def test_a_file_is_read_once_and_gives_each_sample_a_stage(start, scratch, workspace):
    file = scratch / "jail.json"
    file.write_text(json.dumps({"workspace": "workspace", "stage": "run-{id}"}))
    first = start(str(file))
    file.write_text("{}")
    for sandbox in first, start(str(file)):
        sandbox.write_file("a", "")
        assert sandbox.close().stage.name == f"run-{sandbox.session.id}"
        sandbox.session.stage.discard()
    assert not (workspace / "a").exists()


@pytest.mark.parametrize("options", [{"workspace": "."}, {"home": "."},
                                     {"workspace": ".", "discard": True, "write": [".."]}])
@pytest.mark.parametrize("link", [False, True])
def test_a_file_that_a_sample_could_rewrite_is_refused(options, link, provider, workspace):
    file = workspace / "jail.json"
    if link:
        file.symlink_to("../elsewhere.json")
    file.write_text(json.dumps(options))
    with pytest.raises(ValueError, match="could rewrite it"):
        provider.task_init("task", str(file))
    file.write_text(json.dumps({"workspace": ".", "discard": True}))
    provider.task_init("task", str(file))


@pytest.mark.parametrize("text", ["services:", '{"allowHosts": []}', "{}" + " " * (1 << 20),
                                  '{"secrets": [{"name": "A", "value": "b"}]}'], ids=len)
def test_a_bad_file_is_named(text, provider, scratch):
    file = scratch / "jail.json"
    file.write_text(text)
    with pytest.raises(ValueError, match=re.escape(str(file))):
        provider.task_init("task", str(file))


@pytest.mark.parametrize("interrupted", [False, True])
def test_cleanup_ends_one_sample(interrupted, provider, start, supervisor, monkeypatch):
    whole = []
    monkeypatch.setattr(TooljailSandboxEnvironment, "on_receipt", whole.append)
    ended, other = start(id="é" * 200), start()
    ended.exec(["true"])
    provider.sample_cleanup("task", None, {"default": ended}, interrupted)
    assert [receipt.outcome for receipt in ended.receipts] == ["exited", "closed"]
    assert whole[1].labels == {"inspect.task": "task", "inspect.sample": "é" * 128}
    assert [session["id"] for session in samples(supervisor)] == [other.session.id]
    for use in lambda: ended.exec(["true"]), lambda: ended.read_file("a"):
        with pytest.raises(inspect_ai.SandboxUnavailableError):
            use()


def test_a_sample_that_is_cancelled_as_it_starts_leaves_nothing(loop, provider, supervisor,
                                                                monkeypatch):
    whole = []
    monkeypatch.setattr(TooljailSandboxEnvironment, "on_receipt", whole.append)
    starting = loop.create_task(TooljailSandboxEnvironment.sample_init("task", None, {}))
    while not samples(supervisor):
        loop.call_soon(loop.stop)
        loop.run_forever()
    assert starting.cancel()
    provider.task_cleanup("shutdown", None, True)
    assert [receipt.outcome for receipt in whole] == ["closed"] and not samples(supervisor)


def test_sessions_that_are_kept_can_be_entered_and_closed(provider, start, supervisor, capsys):
    first, second = start(TooljailConfig(socket=str(supervisor.socket))), start()
    first.write_file("a", "kept")
    provider.task_cleanup("shutdown", None, False)
    command = first.connection().command
    assert command in capsys.readouterr().out
    _, variable, _, *args = shlex.split(command)
    assert harness.cli(*args, input="cat a", env=dict([variable.split("=")])).stdout == "kept"
    with tooljail.Client(supervisor.socket) as client, client.session() as unrelated:
        with pytest.raises(tooljail.NoSuchSession):
            provider.cli_cleanup(unrelated.id)
        provider.cli_cleanup(first.session.id)
        assert [session["id"] for session in samples(supervisor)] == [second.session.id]
        provider.cli_cleanup(None)
        assert not samples(supervisor) and unrelated.run(["true"]).ok
    first.close()

"""`tooljail mcp` with one jail: the relay, failures of the server, and the parser's confinement."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

import harness
from harness import MIB, wait_until
from mcp_client import META, TOY, Rig, text


@pytest.fixture
def rig(supervisor, workspace):
    with Rig(supervisor, workspace) as made:
        yield made


ODD = ('{ "params" : {"n": 123456789012345678901234567890, "f": 0.10, "s": "\\ud800\\u0000", '
       '"\\u0000": 1, "d": 1, "d": 2}, "method":"notifications/odd", "jsonrpc":"2.0" }')


@pytest.mark.parametrize("mode", [[], ["--per-call"]])
def test_bytes_that_a_json_library_would_change_or_refuse_pass_unchanged(rig, mode):
    client = rig.gateway(*mode)
    line = ('{"id":99999999999999999999, "method":"tools/call", "params":{"name":"seen", '
            f'"_meta":{ODD}}}}}')
    client.send_line(line)
    assert json.loads(text(client.answer(99999999999999999999)["result"]))[-1] == line + "\n"
    client.start_call("raw", line=ODD)
    assert client.line() == ODD.encode() + b"\n"


def test_one_server_keeps_its_state_and_has_no_timeout_of_its_own(rig):
    client = rig.gateway("--timeout", "20s")
    assert [client.value("count") for _ in range(3)] == [1, 2, 3]
    assert client.close() == 0
    [receipt] = rig.receipts()
    assert (receipt["outcome"], receipt["mcp"]["role"]) == ("exited", "server")
    assert receipt["limits"]["timeoutUsec"] > 24 * 3600 * harness.SECOND


def test_the_server_is_jailed(rig, scratch):
    (scratch / "secret").write_text("s3cret")
    assert rig.client(TOY).value("get", path=scratch / "secret") == "s3cret"
    assert "No such file" in rig.gateway().failure("get", path=scratch / "secret")


def test_progress_cancellation_and_the_servers_requests_are_relayed(rig):
    client = rig.gateway()
    client.call("progress")
    assert client.others.pop()["method"] == "notifications/progress"

    number = client.start_call("ask", question="sure?")
    ask = client.receive()
    assert (ask["id"], ask["params"]) == (0, {"message": "sure?"})
    client.send(id=0, result={"action": "accept"})
    assert json.loads(text(client.answer(number)["result"])) == {"action": "accept"}

    client.send(method="notifications/cancelled", params={"requestId": rig.hang(client)})
    assert "notifications/cancelled" in client.value("seen")[-2]


def test_a_batch_is_relayed(rig):
    client = rig.gateway()
    client.send_line('[{"id":"a","method":"ping"}, {"id":"b","method":"ping"}]')
    assert [client.answer(name)["result"] for name in "ab"] == [{}, {}]
    client.start_call("raw_only", line='[{"id":2,"result":{"batched":true}}]')
    assert client.line() == b'[{"id":2,"result":{"batched":true}}]\n'
    assert client.close() == 0
    assert client.line() == b""  # the call counts as answered


@pytest.mark.parametrize("mode", [[], ["--per-call"]])
@pytest.mark.parametrize("ending", ["close", signal.SIGTERM, signal.SIGKILL])
def test_the_whole_tree_ends_with_the_client(rig, mode, ending):
    client = rig.gateway(*mode)
    rig.hang(client)
    [sleeper] = rig.sleepers()
    if ending == "close":
        assert client.close() == 0
    else:
        client.process.send_signal(ending)
    wait_until(lambda: not harness.is_running(sleeper) and not rig.calls())


def test_a_server_that_ignores_the_end_of_its_input_is_stopped(rig):
    client = rig.gateway(server=["sleep", "1000"], initialize=False)
    wait_until(rig.sleepers)
    assert client.close() == 0
    assert rig.receipts()[0]["outcome"] == "canceled"


@pytest.mark.parametrize("mode", [[], ["--per-call"]])
def test_requests_from_a_file_are_answered_into_a_file(rig, scratch, mode):
    (scratch / "in").write_text(
        '{"id":1,"method":"initialize","params":{}}\r\n\n{"method":"notifications/initialized"}\n'
        '{"id":2,"method":"tools/call","params":{"name":"count"}}')
    with open(scratch / "in") as stdin, open(scratch / "out", "w") as stdout:
        subprocess.run(rig.command("mcp", *mode, *TOY), stdin=stdin, stdout=stdout, check=True,
                       timeout=harness.TIMEOUT)
    answers = {m["id"]: m for m in map(json.loads, (scratch / "out").read_text().splitlines())}
    assert sorted(answers) == [1, 2] and text(answers[2]["result"]) == "1"


@pytest.mark.parametrize("options, tool, arguments, words", [
    (["--memory", "64M"], "hog", {}, ["memory"]),
    (["--policy", "strict"], "socket", {}, ["syscall socket"]),
    ([], "die", {}, ["exited", "3", "toy: giving up"]),
    ([], "deafen", {}, ["output was closed"]),
    (["--timeout", "2s"], "hang", {"mark": "/tmp/mark"}, ["timeout of 2s"]),
    ([], "fill", {"size": 65 * MIB}, ["too large", "64 MiB"]),
    ([], "raw_only", {"line": '{"jsonrpc":"2.0","id":3,"result":'}, ["broken message"]),
    (["--timeout", "2s"], "raw_only", {"line": "oops"}, ["timeout", "not JSON-RPC: oops"]),
])
def test_a_lost_server_is_explained_and_replaced(rig, options, tool, arguments, words):
    client = rig.gateway(*options, "--start-timeout", "30s")
    assert client.value("count") == 1
    message = client.failure(tool, **arguments)
    assert all(word in message for word in words), message
    assert [json.loads(line)["method"] for line in client.value("seen")] == [
        "initialize", "notifications/initialized", "tools/call"]
    assert client.value("count") == 1 and not client.others


def test_everything_pending_is_settled_when_the_server_dies(rig):
    client = rig.gateway()
    asking = client.start_call("ask", question="?")
    ask = client.receive()
    ignored = client.start("resources/list")
    client.failure("die")
    assert client.answer(asking)["result"]["isError"]
    assert client.answer(ignored)["error"]["code"] == -32603
    client.request("ping")
    assert client.others == [{"jsonrpc": "2.0", "method": "notifications/cancelled",
                              "params": {"requestId": ask["id"]}}]


def test_the_subscription_of_a_lost_server_is_cancelled(rig):
    client = rig.gateway(initialize=False)
    number = client.start("subscriptions/listen", _meta=META)
    client.request("tools/call", name="die", _meta=META)
    [notice] = client.others
    assert (notice["method"], notice["params"]["requestId"]) == ("notifications/cancelled", number)
    assert notice["params"]["_meta"] == {"io.modelcontextprotocol/subscriptionId": number}
    assert "toy: giving up" in notice["params"]["reason"]


def test_a_stateless_client_gets_a_stateless_error_and_a_new_server(rig):
    client = rig.gateway(initialize=False)
    result = client.request("tools/call", name="die", _meta=META)["result"]
    assert (result["isError"], result["resultType"]) == (True, "complete")
    seen = json.loads(text(client.request("tools/call", name="seen", _meta=META)["result"]))
    assert json.loads(seen[0])["params"] == {"_meta": META} and "server/discover" in seen[0]


def test_an_ignored_method_times_out_alone_and_a_subscription_never(rig):
    client = rig.gateway("--timeout", "2s", "--start-timeout", "30s")
    client.start("subscriptions/listen")
    ignored = client.start("resources/list")
    assert client.value("count") == 1
    assert "timeout" in client.answer(ignored)["error"]["message"]
    assert client.value("count") == 2 and not client.others


def test_a_server_that_never_answers(rig):
    client = rig.gateway("--start-timeout", "200ms", server=["sleep", "1000"], initialize=False)
    assert "--start-timeout" in client.request("initialize")["error"]["message"]
    assert not rig.sleepers()


@pytest.mark.parametrize("args, status, word", [
    (["--", "no-such-server"], 127, "no-such-server"),
    (["--read", "missing", "--", *TOY], 125, "missing"),
])
def test_a_server_that_cannot_start(rig, args, status, word):
    client = rig.client(rig.command("mcp", *args), initialize=False)
    assert word in client.request("initialize")["error"]["message"]
    assert client.close() == status and word in client.log()


def test_a_lost_supervisor_is_an_error(start_supervisor, workspace):
    with Rig(start_supervisor({"drainTimeout": "1ms"}), workspace) as rig:
        client = rig.gateway()
        number = rig.hang(client)
        rig.supervisor.stop()
        assert "interrupted" in text(client.answer(number)["result"])
        assert "no supervisor" in client.failure("count")


def test_stray_output_and_the_log_go_to_stderr_as_text(rig):
    client = rig.gateway()
    for line in ["Listening!", '{"level":"info"}', "[1, 2]"]:
        client.value("raw", line=line)
        wait_until(lambda: f"not JSON-RPC: {line}" in client.log())
    client.value("log", text="red \x1b[31m")
    wait_until(lambda: "red \\x1b[31m\n" in client.log())
    assert client.value("count") == 1 and not client.others


@pytest.mark.parametrize("line, code", [
    ("hello", -32700), ('{"id":1,', -32700), ("[" * 2000 + "]" * 2000, -32700), (b"\0\xff", -32700),
    ("7", -32600), ("[]", -32600), ("{}", -32600), ('{"id":null,"method":"ping"}', -32600),
], ids=range(8))
def test_a_bad_line_from_the_client_is_answered(rig, line, code):
    client = rig.gateway()
    client.send_line(line)
    answer = client.receive()
    assert answer["error"]["code"] == code and "id" not in answer
    assert len(client.value("seen")) == 3


@pytest.mark.parametrize("command", [["mcp", "--per-call", *TOY], ["mcp-shell"]])
@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18"])
def test_the_older_revisions_get_an_error_for_each_request_of_a_batch(rig, command, version):
    client = rig.client(rig.command(*command), initialize=False)
    client.initialize(version)
    client.send_line("hello")
    assert sorted(client.receive()) == ["error", "jsonrpc"]
    client.send_line(json.dumps([{"method": "notifications/x"},
                                 *({"id": n, "method": "ping"} for n in range(17))]))
    assert [(part["id"], part["error"]["code"]) for part in client.receive()] == [
        (n, -32600) for n in range(17)]
    wait_until(lambda: "the line is not JSON" in client.log())


def test_the_revision_is_the_one_that_the_server_chose(rig):
    answer = '{"id":1,"result":{"protocolVersion":"2025-06-18"}}'
    client = rig.gateway("--per-call", "--spares", "0", initialize=False,
                         server=["sh", "-c", 'read line; echo "$0"; cat >/dev/null', answer])
    client.initialize()
    client.send_line('[{"id":"known","method":"ping"}]')
    assert [part["id"] for part in client.receive()] == ["known"]


def test_the_size_limit(rig):
    client = rig.gateway()
    assert len(client.value("echo", value="x" * 33 * MIB)) == 33 * MIB
    for form in ['{"id":"big","method":"ping","params":{"p":"%s"}}',
                 '{"method":"ping","params":{"p":"%s"},"id":"big"}']:
        client.send_line(form % ("x" * (64 * MIB + 1 - len(form % ""))))
        assert "64 MiB" in client.answer("big")["error"]["message"]
    client.send_line(form % ("x" * (64 * MIB - len(form % ""))))
    assert client.answer("big")["result"] == {} and not client.others


def parser_of(process):
    return int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()[-1])


def test_a_client_that_does_not_read_holds_the_server_back(rig):
    flood = ["yes", json.dumps({"method": "notifications/message", "params": "x" * 4000})]
    with subprocess.Popen(rig.command("mcp", *flood), stdin=subprocess.PIPE,
                          stdout=subprocess.PIPE) as gateway:
        [server] = wait_until(lambda: [pid for pid in rig.supervisor.processes(rig.tenant)
                                       if harness.status(pid).get("Name") == "yes"])

        def written():
            return int(Path(f"/proc/{server}/io").read_text().split()[3])

        history = []
        wait_until(lambda: history.append(written()) or history[-20:] == [max(history[-1], 1)] * 20)
        assert history[-1] < 4 * MIB
        assert len(gateway.stdout.read(8 * MIB)) == 8 * MIB
        gateway.stdout.close()
        assert gateway.wait(harness.TIMEOUT) == 0 and not rig.calls()


@pytest.mark.parametrize("uid", [0, harness.USER])
def test_the_parser_has_no_privilege(rig, scratch, uid):
    harness.give(scratch, uid)
    command = rig.command("mcp", *TOY)
    command[0] = shutil.copy(harness.TOOLJAIL, scratch)
    client = rig.client(command, user=uid, group=uid, extra_groups=[])
    client.value("put", path="made")
    assert (rig.workspace / "made").stat().st_uid == uid

    parser = parser_of(client.process)
    status = harness.status(parser)
    assert set(status["Uid"].split() + status["Gid"].split()) == {str(uid or 65534)}
    assert int(status["CapPrm"], 16) == 0
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    assert os.stat(f"/proc/{parser}/environ").st_uid == 0  # it is not dumpable


def test_the_parser_forgets_the_environment(rig):
    client = rig.gateway(env={**os.environ, "TOKEN": "callers-secret"})
    assert b"callers-secret" in Path(f"/proc/{client.process.pid}/environ").read_bytes()
    assert b"callers-secret" not in Path(f"/proc/{parser_of(client.process)}/environ").read_bytes()


def test_receipts_are_ascii(rig):
    rig.gateway("--label", "note=\x9b\u2028").close()
    assert rig.receipts()[0]["labels"]["note"] == "\x9b\u2028"
    assert rig.receipt_file.read_bytes().isascii()


@pytest.mark.parametrize("command", [["mcp", "true"], ["mcp-shell"]])
@pytest.mark.parametrize("name", ["-", "/dev/stdout", "/dev/fd/1", "output", "/dev/stderr"])
def test_receipts_stay_out_of_the_protocol(rig, command, name):
    with open(rig.workspace / "output", "w") as output:
        done = subprocess.run(rig.command(command[0], "--receipt", name, *command[1:]), input="",
                              stdout=output, stderr=subprocess.PIPE, cwd=rig.workspace, text=True,
                              timeout=harness.TIMEOUT)
    refused = name != "/dev/stderr"
    assert (done.returncode, "carries MCP" in done.stderr) == (125 * refused, refused)


def test_toolchains_outside_the_ceiling_are_left_out(start_supervisor, scratch, workspace):
    toolchain = scratch / "home/.pyenv/bin"
    toolchain.mkdir(parents=True)
    (toolchain / "file").write_text("seen")
    program = shutil.copy(harness.TOOLJAIL, scratch)
    for ceiling, hidden in [({}, False), ({"write": [workspace]}, True)]:
        with Rig(start_supervisor({"callers": [{"user": harness.USER, **ceiling}]}),
                 workspace) as rig:
            harness.give(scratch, harness.USER)
            client = rig.client([program, *rig.command("mcp", "--per-call", *TOY)[1:]],
                                user=harness.USER, group=harness.USER, extra_groups=[],
                                env={"HOME": scratch / "home", "PATH": f"{toolchain}:/usr/bin"})
            assert client.call("get", path=toolchain / "file")["isError"] == hidden
            assert client.value("count") == 1


def test_root_needs_no_running_supervisor(rig):
    client = rig.client([harness.TOOLJAIL, "mcp", "--per-call", *TOY], env={"PATH": "/usr/bin"})
    assert client.value("count") == 1
    assert client.close() == 0


@pytest.mark.parametrize("args, words", [
    (["mcp"], "no server"),
    (["mcp", "--spares", "1", "true"], "needs --per-call"),
    (["mcp", "--per-call", "--spares", "17", "true"], "from 0 to 16"),
    (["mcp", "--start-timeout", "soon", "true"], "--start-timeout"),
    (["mcp", "--id", "a", "true"], "--id"),
    (["mcp", "--policy", "readonyl", "true"], "readonly"),
    (["mcp", "--tools", "missing.json", "true"], "missing.json"),
    (["mcp-shell", "true"], "takes no command"),
    (["mcp-shell", "--output", "much"], "--output"),
])
def test_bad_options(cli, workspace, args, words):
    done = cli(*args, cwd=workspace)
    assert (done.returncode, done.stdout) == (125, "") and words in done.stderr

"""Varlink as the supervisor speaks it, and what each field of Run does."""

import json
import socket

import pytest

import varlink_types
from harness import INTERFACE, USER, Closed, Refused, encode, output, wait_until


def test_service_describes_itself(supervisor):
    info = supervisor.call("org.varlink.service.GetInfo")
    assert set(info) == {"vendor", "product", "version", "url", "interfaces"}
    assert set(info["interfaces"]) == {"org.varlink.service", INTERFACE}
    described = {name: supervisor.call("org.varlink.service.GetInterfaceDescription",
                                       interface=name)["description"]
                 for name in info["interfaces"]}
    assert described[INTERFACE] == varlink_types.TEXT
    assert "interface org.varlink.service" in described["org.varlink.service"]


@pytest.mark.parametrize("method, parameters, error", [
    ("Walk", {}, "MethodNotFound"),
    ("org.varlink.service.Walk", {}, "MethodNotFound"),
    ("org.example.Other.Run", {}, "InterfaceNotFound"),
    ("org.varlink.service.GetInterfaceDescription", {"interface": "a.b"}, "InterfaceNotFound"),
])
def test_unknown_names_get_the_standard_errors(supervisor, method, parameters, error):
    with pytest.raises(Refused) as refusal:
        supervisor.call(method, **parameters)
    assert refusal.value.error == f"org.varlink.service.{error}"


@pytest.mark.parametrize("method, parameters", [
    ("List", {}), ("GetPolicies", {}), ("GetMetrics", {}), ("ReadReceipts", {}), ("GetUsage", {}),
    ("Cancel", {"tenant": "nobody"}), ("Explain", {"request": {}}), ("Run", {"argv": ["true"]}),
])
def test_replies_have_their_declared_types(supervisor, method, parameters):
    with supervisor.start(["sleep", "600"]):
        reply = supervisor.call(method, **parameters)
    assert reply
    varlink_types.check(reply, varlink_types.METHODS[method][1])


@pytest.mark.parametrize("rest", [{}, {"parameters": None}, {"parameters": {}}])
def test_parameters_may_be_missing_null_or_empty(supervisor, rest):
    with supervisor.connect() as connection:
        connection.send_bytes(json.dumps({"method": f"{INTERFACE}.List", **rest}).encode() + b"\0")
        assert "calls" in connection.reply()


def test_null_is_the_same_as_absent(supervisor):
    nulls = dict.fromkeys(varlink_types.METHODS["Run"][0].keys() - {"argv"})
    assert output(supervisor.run(["echo", "hi"], **nulls)) == "hi\n"


def test_connection_carries_one_call_after_another_even_after_a_refusal(supervisor):
    with supervisor.connect() as connection:
        assert output(connection.run(["echo", "one"])) == "one\n"
        with pytest.raises(Refused):
            connection.run([])
        assert connection.start(["true"]).finish()["exitCode"] == 0
        assert output(connection.run(["echo", "two"])) == "two\n"


def test_pipelined_calls_are_answered_in_order(supervisor):
    slow = encode("Run", {"argv": ["sh", "-c", "sleep 0.2; echo slow"]})
    quick = [encode("Run", {"argv": ["echo", str(n)]}) for n in range(20)]
    with supervisor.connect() as connection:
        connection.send_bytes(b"".join([slow, encode("Walk"), *quick]))
        assert output(connection.reply()) == "slow\n"
        assert connection.receive()["error"].endswith("MethodNotFound")
        assert [output(connection.reply()) for _ in quick] == [f"{n}\n" for n in range(20)]


def test_message_may_arrive_a_byte_at_a_time(supervisor):
    with supervisor.connect() as connection:
        for byte in encode("Run", {"argv": ["echo", "x"]}).replace(b'"x"', '"é"'.encode()):
            connection.send_bytes(bytes([byte]))
            supervisor.call("org.varlink.service.GetInfo")  # the byte has been seen alone
        assert output(connection.reply()) == "é\n"


def test_half_close_is_not_a_hang_up(supervisor):
    with supervisor.connect() as connection:
        connection.send("Run", {"argv": ["sh", "-c", "sleep 0.2; echo one"]})
        connection.send("Run", {"argv": ["echo", "two"]})
        connection.socket.shutdown(socket.SHUT_WR)
        assert [output(connection.reply()), output(connection.reply())] == ["one\n", "two\n"]
        with pytest.raises(Closed):
            connection.receive()


def test_oneway_call_acts_and_gets_no_reply(supervisor):
    with supervisor.start(["sleep", "600"]) as call, supervisor.connect() as connection:
        connection.send("Cancel", {"id": call.id}, oneway=True)
        assert call.finish()["outcome"] == "canceled"
        assert "vendor" in connection.call("org.varlink.service.GetInfo")


def test_calls_on_many_connections_run_at_once(supervisor, workspace):
    script = 'touch "$0"; until [ "$(ls | wc -l)" = 12 ]; do sleep 0.05; done; echo "$0"'
    calls = [supervisor.start(["sh", "-c", script, str(n)], workspace=workspace)
             for n in range(12)]
    for n, call in enumerate(calls):
        with call:
            assert (call.finish()["exitCode"], call.stdout) == (0, b"%d\n" % n)


def test_environment_holds_the_five_defaults_and_what_was_asked_for(supervisor):
    def environment(**fields):
        text = output(supervisor.run(["env", "-0"], **fields))
        return dict(entry.split("=", 1) for entry in text.split("\0")[:-1])

    plain = environment()
    assert set(plain) == {"PATH", "HOME", "TMPDIR", "USER", "LANG"}
    asked = {"A": "x=y\né", "EMPTY": "", "LANG": "C"}
    assert environment(env=asked) == {**plain, **asked}


def test_arguments_arrive_unchanged(supervisor):
    words = ["", " a b ", "*", "$HOME", "é\n", "--"]
    assert output(supervisor.run(["printf", "%s|", *words])) == "|".join(words) + "|"


def test_command_is_looked_up_on_the_calls_own_path(supervisor, workspace):
    (workspace / "bin").mkdir()
    (workspace / "bin/tool").write_text("#!/bin/sh\necho mine\n")
    (workspace / "bin/tool").chmod(0o755)
    path = {"PATH": f"/missing:{workspace}/bin"}
    assert output(supervisor.run(["tool"], workspace=workspace, env=path)) == "mine\n"
    assert output(supervisor.run(["bin/tool"], workspace=workspace)) == "mine\n"
    assert supervisor.run(["tool"], workspace=workspace)["exitCode"] == 127


def test_call_starts_in_cwd_or_the_workspace_or_home(supervisor, workspace):
    (workspace / "sub").mkdir()
    assert output(supervisor.run(["pwd"])) == "/jail/home\n"
    assert output(supervisor.run(["pwd"], workspace=workspace)) == f"{workspace}\n"
    for cwd in ["sub", workspace / "sub"]:
        assert output(supervisor.run(["pwd"], workspace=workspace, cwd=cwd)) == f"{workspace}/sub\n"


def test_umask_shapes_new_files(supervisor, workspace):
    output(supervisor.run(["touch", "default"], workspace=workspace))
    output(supervisor.run(["touch", "private"], workspace=workspace, umask=0o077))
    assert (workspace / "default").stat().st_mode & 0o777 == 0o644
    assert (workspace / "private").stat().st_mode & 0o777 == 0o600


def test_signal_reaches_the_process_group(supervisor):
    script = 'trap "echo parent" USR1; sh -c "echo ready; exec sleep 600"; echo $?'
    with supervisor.start(["sh", "-c", script]) as call:
        call.expect(b"ready\n")
        supervisor.call("Signal", id=call.id, signal=10)
        assert (call.finish()["exitCode"], call.stdout) == (0, b"ready\nparent\n138\n")


@pytest.mark.parametrize("method, parameters", [
    ("Input", {"text": "x"}), ("Signal", {"signal": 9}), ("Resize", {"rows": 1, "columns": 1}),
])
def test_methods_do_not_reach_another_callers_call(supervisor, method, parameters):
    with supervisor.start(["cat"], stdin={"stream": True},
                          terminal={"rows": 24, "columns": 80}) as call:
        with pytest.raises(Refused, match="NoSuchCall"):
            supervisor.call(method, uid=USER, id=call.id, **parameters)
        supervisor.call(method, id=call.id, **parameters)


@pytest.mark.parametrize("half_close_first", [False, True])
def test_hanging_up_ends_the_whole_tree(supervisor, half_close_first):
    tenant = f"hang-up-{half_close_first}"
    script = "setsid sleep 600 & (sleep 600 &); echo ready; wait"
    with supervisor.start(["sh", "-c", script], tenant=tenant) as call:
        if half_close_first:
            call.connection.socket.shutdown(socket.SHUT_WR)
        call.expect(b"ready")
        assert len(supervisor.processes(tenant)) == 3
    wait_until(lambda: not supervisor.leaves(tenant))

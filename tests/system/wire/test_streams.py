"""Output captured, streamed or piped; input as text, bytes or a stream; terminals."""

import base64
import hashlib
import random

import pytest

from harness import MIB, Refused, decode, encode, output, pipe

NOISE = random.Random(1).randbytes(3 * MIB)
NUMBERS = "".join(f"{n}\n" for n in range(1, 400_001)).encode()  # what `seq 400000` prints
TERMINAL = {"rows": 31, "columns": 97}


def inline(data):
    return {"base64": base64.b64encode(data).decode()}


def test_captured_streams_are_kept_apart(supervisor):
    receipt = supervisor.sh("echo out; echo érr >&2")
    assert receipt["stdout"] == {"text": "out\n", "bytes": 4, "truncated": False}
    assert receipt["stderr"] == {"text": "érr\n", "bytes": 5, "truncated": False}


@pytest.mark.parametrize("data", [b"\xff", b"cut \xc3", b"\xc0\x80", b"\xed\xa0\x80",
                                  b"\xf4\x90\x80\x80"])
def test_output_that_is_not_utf8_comes_as_base64(supervisor, data):
    stdout = supervisor.run(["cat"], stdin=inline(data))["stdout"]
    assert stdout == {**inline(data), "bytes": len(data), "truncated": False}


def test_every_ascii_byte_survives_as_text(supervisor):
    text = "".join(map(chr, range(128))) + "é🌱"
    assert output(supervisor.run(["cat"], stdin={"text": text})) == text


@pytest.mark.parametrize("limit", [None, 1, 1000, 65537])
def test_long_output_keeps_head_and_tail_and_the_tool_goes_on(supervisor, limit):
    receipt = supervisor.sh("seq 400000; seq 400000 >&2; exit 3", limits={"outputBytes": limit})
    assert (receipt["outcome"], receipt["exitCode"]) == ("exited", 3)
    for stream in [receipt["stdout"], receipt["stderr"]]:
        kept, head = decode(stream), stream["headBytes"]
        assert (stream["truncated"], stream["bytes"]) == (True, len(NUMBERS))
        assert len(kept) == (limit or MIB)
        assert NUMBERS.startswith(kept[:head]) and NUMBERS.endswith(kept[head:])
        assert limit == 1 or 0 < head < len(kept)


@pytest.mark.parametrize("size, truncated", [(1000, False), (1001, True)])
def test_output_is_truncated_only_above_the_limit(supervisor, size, truncated):
    stdout = supervisor.run(["cat"], stdin={"text": "x" * size},
                            limits={"outputBytes": 1000})["stdout"]
    assert (stdout["truncated"], stdout["bytes"], stdout["text"]) == (truncated, size, "x" * 1000)


@pytest.mark.parametrize("limit", [100, 101, 102, 103])
def test_cutting_text_does_not_split_a_character(supervisor, limit):
    receipt = supervisor.run(["cat"], stdin={"text": "🌱" * 1000}, limits={"outputBytes": limit})
    assert set(output(receipt)) == {"🌱"}
    assert receipt["stdout"]["headBytes"] % 4 == 0


def test_streamed_output_arrives_while_the_tool_runs(supervisor):
    script = 'echo first; read x; echo "$x" >&2'
    with supervisor.start(["sh", "-c", script], stdin={"stream": True}) as call:
        call.expect(b"first\n")
        assert supervisor.call("Input", id=call.id, text="second\n")["open"]
        receipt = call.finish()
    assert (call.stdout, call.stderr) == (b"first\n", b"second\n")
    assert (receipt["id"], receipt["stdout"]["bytes"], decode(receipt["stdout"])) == (
        call.id, 6, b"")


def test_streamed_output_is_whole_however_long(supervisor):
    with supervisor.start(["cat"], stdin=inline(NOISE), limits={"outputBytes": 10}) as call:
        assert not call.finish()["stdout"]["truncated"]
    assert call.stdout == NOISE


def test_streamed_call_that_never_starts_gets_only_a_receipt(supervisor):
    with supervisor.connect() as connection:
        connection.send("Run", {"argv": ["no-such-tool"]}, more=True)
        reply = connection.receive()
    assert not reply.get("continues") and reply["parameters"]["outcome"] == "exec_failed"


def test_passed_pipes_carry_all_three_streams(supervisor, uid):
    (tool_in, feed), (out, tool_out), (err, tool_err) = pipe(uid), pipe(uid), pipe(uid)
    with feed:
        feed.write(b"piped\n")
    with supervisor.connect(uid) as connection, tool_in, tool_out, tool_err:
        receipt = connection.run(["sh", "-c", "cat /dev/stdin; echo oops >/dev/stderr"],
                                 fds=[tool_err, tool_in, tool_out],
                                 pipes={"stdin": 1, "stdout": 2, "stderr": 0})
    with out, err:  # the end of file shows that the supervisor has kept no copy
        assert (out.read(), err.read()) == (b"piped\n", b"oops\n")
    assert receipt["exitCode"] == 0 and receipt["stdout"].get("bytes") is None


def test_two_streams_may_share_a_pipe(supervisor):
    reader, writer = pipe()
    with supervisor.connect() as connection, writer:
        connection.run(["sh", "-c", "echo a; echo b >&2; echo c"], fds=[writer],
                       pipes={"stdout": 0, "stderr": 0})
    with reader:
        assert reader.read() == b"a\nb\nc\n"


def test_closing_a_passed_pipe_gives_the_tool_sigpipe(supervisor):
    reader, writer = pipe()
    with supervisor.connect() as connection:
        with reader, writer:
            call = connection.start(["yes"], fds=[writer], pipes={"stdout": 0})
        assert (call.finish()["outcome"], call.receipt["signal"]) == ("signaled", 13)


def test_tool_closing_its_output_is_seen_before_it_ends(supervisor):
    reader, writer = pipe()
    with supervisor.connect() as connection, reader:
        with writer:
            call = connection.start(["sh", "-c", "echo bye; exec sleep 600 >&-"], fds=[writer],
                                    pipes={"stdout": 0}, limits={"timeoutUsec": 20_000_000})
        assert reader.read() == b"bye\n"
        assert supervisor.call("Cancel", id=call.id) == {"canceled": 1}


def test_descriptors_belong_to_the_pipelined_message_they_came_with(supervisor):
    reader, writer = pipe()
    with supervisor.connect() as connection, writer:
        connection.send_bytes(encode("Run", {"argv": ["sleep", "0.1"]}))
        connection.send_bytes(encode("Run", {"argv": ["echo", "captured"]}))
        connection.send("Run", {"argv": ["echo", "piped"], "pipes": {"stdout": 0}}, [writer])
        assert [decode(connection.reply()["stdout"]) for _ in range(3)] == [b"", b"captured\n", b""]
    with reader:
        assert reader.read() == b"piped\n"


def test_tool_holds_only_null_and_two_pipes(supervisor):
    script = "ls /proc/$$/fd; stat -L -c %F /proc/$$/fd/0 /proc/$$/fd/1 /proc/$$/fd/2; wc -c"
    assert output(supervisor.sh(script)).splitlines() == [
        "0", "1", "2", "character special file", "fifo", "fifo", "0"]


def test_inline_input_need_not_be_read(supervisor):
    assert output(supervisor.run(["head", "-c3"], stdin={"text": "x" * 4 * MIB})) == "xxx"


def test_empty_inline_input_ends_at_once(supervisor):
    assert output(supervisor.run(["wc", "-c"], stdin={"text": ""})) == "0\n"


def test_streamed_input_arrives_whole_and_in_order(supervisor):
    with supervisor.start(["sha256sum"], stdin={"stream": True}) as call:
        with supervisor.connect() as feeder:
            for start in range(0, len(NOISE), 700_001):
                chunk = inline(NOISE[start:start + 700_001])
                assert feeder.call("Input", id=call.id, **chunk) == {"open": True}
            assert feeder.call("Input", id=call.id, text="end", close=True) == {"open": False}
        call.finish()
    assert call.stdout.split()[0].decode() == hashlib.sha256(NOISE + b"end").hexdigest()


def test_input_says_when_the_tool_takes_no_more(supervisor):
    script = "exec <&-; echo closed; sleep 600"
    with supervisor.start(["sh", "-c", script], stdin={"stream": True}) as call:
        call.expect(b"closed")
        assert supervisor.call("Input", id=call.id, text="x") == {"open": False}


def test_waiting_input_is_answered_when_the_call_ends(supervisor):
    with supervisor.start(["sh", "-c", "head -c1; sleep 600"], stdin={"stream": True}) as call:
        with supervisor.connect() as feeder:
            feeder.send("Input", {"id": call.id, "text": "x" * 4 * MIB})
            call.expect(b"x")
            with pytest.raises(Refused):  # one at a time
                supervisor.call("Input", id=call.id, text="y")
            supervisor.call("Cancel", id=call.id)
            assert feeder.reply() == {"open": False}


def test_call_outlives_a_feeder_that_hangs_up(supervisor):
    with supervisor.start(["sh", "-c", "head -c1; sleep 600"], stdin={"stream": True}) as call:
        with supervisor.connect() as feeder:
            feeder.send("Input", {"id": call.id, "text": "x" * 4 * MIB})
            call.expect(b"x")
        assert supervisor.call("Cancel", id=call.id) == {"canceled": 1}
        assert call.finish()["outcome"] == "canceled"


@pytest.mark.parametrize("method, parameters", [("Input", {"text": "x"}),
                                                ("Resize", {"rows": 1, "columns": 1})])
def test_input_needs_a_stream_and_resize_a_terminal(supervisor, method, parameters):
    with supervisor.start(["sleep", "600"]) as call, pytest.raises(Refused, match="InvalidRequest"):
        supervisor.call(method, id=call.id, **parameters)


def test_terminal_is_the_jails_own_and_controls_the_tool(supervisor, uid):
    receipt = supervisor.sh("tty; stty size; echo err >&2; echo direct >/dev/tty;"
                            "echo reopened >/dev/stdout", terminal=TERMINAL, uid=uid)
    assert output(receipt) == "/dev/pts/0\r\n31 97\r\nerr\r\ndirect\r\nreopened\r\n"


def test_terminal_takes_typing_resizing_and_ctrl_c(supervisor):
    script = "read word; echo got $word $(stty size); exec sleep 600"
    with supervisor.start(["sh", "-c", script], terminal=TERMINAL, stdin={"stream": True}) as call:
        supervisor.call("Resize", id=call.id, rows=50, columns=132)
        supervisor.call("Input", id=call.id, text="hello\r")
        call.expect(b"got hello 50 132")
        supervisor.call("Input", id=call.id, text="\x03")
        assert (call.finish()["outcome"], call.receipt["signal"]) == ("signaled", 2)


def test_terminal_stands_in_only_for_streams_without_a_pipe(supervisor):
    reader, writer = pipe()
    with supervisor.connect() as connection, writer:
        receipt = connection.run(["sh", "-c", "[ -t 1 ] || echo piped; [ -t 2 ] && echo tty >&2"],
                                 fds=[writer], pipes={"stdout": 0}, terminal=TERMINAL)
    with reader:
        assert (reader.read(), output(receipt)) == (b"piped\n", "tty\r\n")


def test_terminal_output_is_read_to_the_end(supervisor):
    text = output(supervisor.run(["seq", "20000"], terminal=TERMINAL))
    assert text.split() == [str(n) for n in range(1, 20001)]

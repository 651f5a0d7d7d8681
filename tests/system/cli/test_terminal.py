"""`tooljail run` on a terminal, typed at through tmux."""

import json
import re
import signal
import subprocess

import pytest

import cli_support
import harness

caller, session = cli_support.caller, cli_support.session


class Window:
    """A bash in a tmux server of its own."""

    def __init__(self, caller):
        self.caller = caller
        caller.env["PATH"] += f":{harness.TOOLJAIL.parent}"
        self.tmux("new-session", "-d", "-x", "100", "-y", "50",
                  "env", "PS1=outside> ", "HISTFILE=", "bash", "--norc")
        self.prompt("outside>")

    def tmux(self, *args):
        return subprocess.check_output(
            ["tmux", "-S", self.caller.scratch / "tmux", "-f", "/dev/null", *args], text=True,
            env=self.caller.env, cwd=self.caller.workspace, timeout=harness.TIMEOUT).rstrip()

    def screen(self, *flags):
        return self.tmux("capture-pane", "-p", "-J", *flags)

    def expect(self, pattern):
        try:
            return harness.wait_until(lambda: re.search(pattern, self.screen(), re.M))
        except AssertionError:
            pytest.fail(f"no {pattern!r} in:\n{self.screen()}")

    def prompt(self, text):
        self.expect(f"^{text}\\Z")

    def type(self, line):
        self.tmux("send-keys", "-l", line)
        self.press("Enter")

    def press(self, key):
        self.tmux("send-keys", key)

    def enter_jail(self, flags=""):
        self.type(f"tooljail run {flags} --env 'PS1=inside> ' -- bash --norc")
        self.prompt("inside>")

    def modes(self):
        return subprocess.check_output(["stty", "-g", "-F", self.ask("pane_tty")])

    def ask(self, name):
        return self.tmux("display-message", "-p", "#{" + name + "}")


@pytest.fixture
def window(caller):
    made = Window(caller)
    yield made
    made.tmux("kill-server")


def test_the_shell_has_a_pty_of_its_own(window):
    window.type("stat -Lc 'outer %d' /dev/stdin; echo \"term $TERM.\"")
    outer, term = window.expect(r"^outer (\d+)\nterm (\S+)\.").groups()
    window.enter_jail()
    window.type("test -t 0 && echo inner $(stat -Lc %d /proc/$$/fd/[012]) $TERM.")
    *devices, inner_term = window.expect(r"^inner (\d+) (\d+) (\d+) (\S+)\.").groups()
    assert outer not in devices and inner_term == term
    window.type("exit 3")
    window.prompt("outside>")
    window.type("echo status $?")
    window.expect("^status 3")


def test_job_control(window):
    window.enter_jail()
    window.type("sh -c 'echo begun; while read x; do echo got $x; done'")
    window.expect("^begun")
    window.press("C-z")
    window.expect("Stopped")
    window.prompt("inside>")
    window.type("fg")
    window.type("more")
    window.expect("^got more")
    window.press("C-c")
    window.prompt("inside>")
    window.type("echo status $?")
    window.expect("^status 130")


def test_the_window_size_follows(window):
    window.type("tooljail run -- sh -c 'trap \"stty size\" WINCH; stty size;"
                " while :; do sleep 0.05; done'")
    window.expect("^50 100")
    window.tmux("resize-window", "-x", "90", "-y", "40")
    window.expect("^40 90")


@pytest.mark.parametrize("ending", ["exit", "cancel", "signal", "supervisor"])
def test_the_terminal_is_restored(window, start_supervisor, workspace, ending):
    own = start_supervisor()
    window.type(f"stty -g > before; tooljail run --socket {own.socket} --id it -- sh -c "
                "'stty -echo; printf \"\\033[?25l\"; echo ready; read x'; stty -g > after; "
                "echo over")
    window.expect("^ready")
    assert window.modes() != (workspace / "before").read_bytes()
    if ending == "exit":
        window.press("Enter")
    elif ending == "cancel":
        own.call("Cancel", id="it")
    elif ending == "signal":
        own.call("Signal", id="it", signal=signal.SIGKILL)
    else:
        own.kill()
        start_supervisor()  # sweeps up after it
    window.expect("^over")
    assert (workspace / "after").read_text() == (workspace / "before").read_text()
    assert window.ask("cursor_flag") == ("0" if ending == "exit" else "1")


def test_closing_the_window_ends_the_call(window, supervisor):
    window.enter_jail("--tenant closed")
    assert supervisor.call("List", tenant="closed")["calls"]
    window.tmux("new-window", "-k", "-t", "0", "cat")
    harness.wait_until(lambda: not supervisor.call("List", tenant="closed")["calls"])


def test_ctrl_c_ends_a_loop_of_calls(window):
    window.type("for i in 1 2; do tooljail run -- sh -c \"echo round $i; exec sleep 600\"; done")
    window.expect("^round 1")
    window.press("C-c")
    window.prompt("outside>")
    assert "round 2" not in window.screen()


def test_redirected_stderr_stays_apart(window, workspace):
    window.type("tooljail run -- sh -c 'test -t 1 && echo out; echo err >&2' 2> log; echo over")
    window.expect("^out *\nover")
    assert (workspace / "log").read_text() == "err\n"


def test_typed_input_is_relayed_into_a_pipeline(window):
    window.type("tooljail run -- sh -c 'test -p /dev/stdin && echo ready; cat' | sed -u s/^/via-/")
    window.expect("^via-ready")
    window.type("words")
    window.expect("^via-words")
    window.press("C-d")
    window.prompt("outside>")


def test_a_pager_down_the_pipeline_gets_its_keys(window, workspace):
    (workspace / "pager").write_text(
        "read x; stty -icanon < /dev/tty; echo paging; until test -e typed; do sleep 0.05; done\n"
        "sleep 0.3; read keys < /dev/tty; echo got $keys")
    window.type("tooljail run -- sh -c 'echo; exec sleep 600' | sh pager")
    window.expect("^paging")
    window.type("keys")
    (workspace / "typed").touch()
    window.expect("^got keys")


def test_a_background_call_leaves_the_terminal_to_the_shell(window):
    window.type("tooljail run -- sh -c 'echo; echo ready; read x; echo got $x' &")
    window.expect("^ready")
    window.type("sleep 0.3; jobs")
    window.expect("Running")
    window.type("fg")
    window.expect("^tooljail run")
    window.type("words")
    window.expect("^got words")


def test_the_timeout_is_the_most_allowed_unless_given(window, caller, workspace):
    window.type("tooljail run --receipt a true; tooljail run --receipt b --timeout 9s true; "
                "echo over")
    window.expect("^over")
    found = [json.loads((workspace / name).read_text())["limits"]["timeoutUsec"] for name in "ab"]
    most = caller.receipt("--timeout", "max", "true")["limits"]["timeoutUsec"]
    assert found == [most, 9 * harness.SECOND]
    assert caller.receipt("true")["limits"]["timeoutUsec"] < most


OWN_POLICY = '{"extends": "workspace", "limits": {"timeout": "5s"}, "env": {"TERM": "own"}%s}'


@pytest.mark.parametrize("text", [
    OWN_POLICY % "", OWN_POLICY % " // mine\n", OWN_POLICY % ",",
    "\ufeff// mine\r\n" + OWN_POLICY % "", '{"extends": "base.json"}',
], ids=["plain", "comment", "comma", "windows", "extended"])
def test_a_policys_own_values_win_however_it_is_written(window, workspace, text):
    (workspace / "base.json").write_text(OWN_POLICY % ", // mine\n")
    (workspace / "own.json").write_text(text)
    window.type("tooljail run --policy own.json --receipt r -- sh -c 'echo term $TERM'; echo over")
    assert window.expect(r"^term (\S+) *\nover")[1] == "own"
    assert json.loads((workspace / "r").read_text())["limits"]["timeoutUsec"] == 5 * harness.SECOND


@pytest.mark.parametrize("prefix, coloured", [("", True), ("NO_COLOR=1", False)])
def test_stats_are_coloured_unless_told_not_to(window, prefix, coloured):
    window.type(f"{prefix} tooljail run --stats true")
    window.expect("^enforced")
    assert ("\x1b[1m" in window.screen("-e")) == coloured


def test_a_shell_in_a_session_has_a_pty_too(window, session):
    window.type(f"tooljail run --session {session} --env 'PS1=inside> ' -- bash --norc")
    window.prompt("inside>")
    window.type("echo kept >/tmp/note; stty size; exit 3")
    window.expect("^50 100$")
    window.prompt("outside>")
    window.type(f"echo status $?; tooljail run --session {session} -- cat /tmp/note /no 2>errors")
    window.expect("^status 3\nkept\noutside>")
    assert "/no" in (window.caller.workspace / "errors").read_text()


def test_a_background_process_outlasts_the_terminals_command(window, session):
    window.type(f"tooljail run --session {session} -- sh -c '(until [ -e go ]; do sleep 0.01; "
                "done; echo late && touch survived) &'; echo status $?")
    window.expect("^status 0$")
    (window.caller.workspace / "go").touch()
    harness.wait_until((window.caller.workspace / "survived").exists)


def test_interrupted_logs_leave_the_terminal_usable(window, session):
    call = window.caller.output("--session", session, "--detach", "sh", "-c",
                                r"printf '\033[?25lhidden\n'; sleep 600").strip()
    window.type(f"tooljail logs --follow {call}")
    window.expect("^hidden$")
    assert window.ask("cursor_flag") == "0"
    window.press("C-c")
    window.prompt("outside>")
    assert window.ask("cursor_flag") == "1"

"""Hints name what the jail stood in the way of, alike for every way of calling."""

import contextlib
import json
import os
import pty
import shlex
import subprocess

import pytest

import cli_support
from cli_support import script
from harness import Refused, decode, output, wait_until
from meddling import replace
from sessions_support import Session, attached, crash_server, receipt_of

caller = cli_support.caller

WRITE_HOOK = "echo x >.git/hooks/pre-commit"
UNKNOWN_HOST = "packages.example.invalid"
SERVE = ("python3 -c 'import socket, time; s = socket.create_server((\"127.0.0.1\", 0));"
         "open(\"up\", \"w\"); time.sleep(600)' & until rm up 2>/dev/null; do sleep 0.01; done")


@pytest.fixture(autouse=True)
def files(scratch, workspace):
    for name in [".git/hooks/sample", ".git/config", ".vscode/settings.json", ".ssh/key", "sub/f",
                 "../shared/f"]:
        script(workspace / name, "text")


def only(hints):
    assert len(hints) == 1, hints
    return hints[0]


def flags_in(hint, flag):
    """The first use of `flag` in a hint, as a shell would take it."""
    words = shlex.split(hint[hint.index(flag + " "):].split(", or ")[0])
    return words[:2]


HINDERED = [
    (WRITE_HOOK, "{ws}/.git/hooks is protected"),
    (f"({WRITE_HOOK}) 2>&1 | cat", "--write {ws}/.git/hooks"),
    ("rm .vscode/settings.json; true", "--policy agent"),
    ("mv .vscode other", "{ws}/.vscode is protected"),
    ("mv .git other", "{ws}/.git is or holds a protected path"),
    ("python3 -c 'open(\".git/hooks/x\", \"w\")'", "{ws}/.git/hooks is protected"),
    ("node -e 'fs.writeFileSync(\".vscode/x\", \"\")'", "{ws}/.vscode is protected"),
    ("cd .vscode && touch x", "tooljail why"),
    ("cat .ssh/key", "{ws}/.ssh is hidden"),
    ("touch /usr/lib/x", "/usr is a system folder"),
    ("echo x >>/etc/hosts", "/etc is a system folder"),
    ("mkdir /made-up", "add --write /made-up"),
    ("cat ../shared/f", "add --read {top}/shared/f"),
    ("cd ../shared", "add --read {top}/shared"),
    ("node -e 'require(\"../shared/f\")'", "add --read {top}/shared/f"),
    ("git clone -q {top}/shared /tmp/r", "add --read {top}/shared"),
    ("echo x >../shared/new", "add --write {top}/shared"),
    ("bash -c 'echo x >../shared/new'", "add --write {top}/shared"),
    (f"echo 'ssh: Could not resolve hostname {UNKNOWN_HOST}: x' >&2; false",
     f"add --allow-host {UNKNOWN_HOST}:22"),
    ("{top}/shared/f", "add --read {top}/shared"),
    (f"curl -sS http://{UNKNOWN_HOST}/", f"no network; add --allow-host {UNKNOWN_HOST}"),
    (f"git clone -q https://{UNKNOWN_HOST}:8443/r /tmp/r", f"--allow-host {UNKNOWN_HOST}"),
    (f"python3 -c 'import socket; socket.gethostbyname(\"{UNKNOWN_HOST}\")'", "--allow-host HOST"),
    ("unshare --user true", "namespace (unshare)"),
    ("unshare --user true; true", "namespace (unshare)"),
    ("chroot . true", "cannot mount"),
    ("chmod u+s sub/f", "setuid"),
    ("python3 -c 'import socket; socket.socket(type=socket.SOCK_RAW, proto=1)'", "raw"),
    ("sleep 600 >/dev/null 2>&1 & echo started", "session"),
    ("while :; do :; done & echo started", "session"),
    ("(sleep 600; touch done) & echo started", "session"),
    (SERVE, "session"),
]


@pytest.mark.parametrize("line, words", HINDERED)
def test_a_hindered_call_gets_one_hint(supervisor, caller, scratch, workspace, line, words):
    line = line.replace("{top}", str(scratch))
    words = words.format(ws=workspace, top=scratch)
    assert words in only(supervisor.sh(line, workspace=workspace)["hints"])
    done = caller.sh(line, "--receipt", scratch / "r.json", stderr=subprocess.STDOUT)
    hint = only(json.loads((scratch / "r.json").read_text())["hints"])
    assert words in hint and done.stdout.endswith(f"tooljail: {hint}\n")
    assert done.stdout.count("tooljail: ") == 1


@pytest.mark.parametrize("line", [
    "cat nosuchfile",
    "cat /tmp/nosuchfile /usr/nosuchfile ~/nosuchfile /proc/nosuchfile .netrc",
    "cd sub; cat ../nosuchfile",
    "nosuchprogram",
    "chmod 0 sub/f; cat sub/f",
    "grep -h 'Could not resolve host' log",
    "grep -i 'read-only file system' log 2>&1",
    "curl -sS http://127.0.0.1:9/; curl -sS http://localhost:9/",
    "cd /tmp && git status",
    "python3 -c 'import ctypes; ctypes.CDLL(None).unshare(0x10000000)'",
    "bash -c 'for i in 1 2 3; do echo $i > >(sort >/dev/null); done'",
    "sleep 0.01 >/dev/null 2>&1 & wait",
])
def test_a_call_that_was_not_hindered_gets_none(supervisor, caller, workspace, line):
    (workspace / "log").write_text("curl: (6) Could not resolve host: a.example\n"
                                   "touch: cannot touch '.vscode/x': Read-only file system\n")
    assert supervisor.sh(line, workspace=workspace)["hints"] == []
    assert "tooljail: " not in caller.sh(line, stderr=subprocess.STDOUT).stdout


@pytest.mark.parametrize("line", ["cat log 2>&1", "cat log; false", "tail -5 log | sort; exit 1"])
def test_a_log_that_is_shown_is_no_complaint(supervisor, workspace, line):
    (workspace / "log").write_text("curl: (6) Could not resolve host: a.example\n")
    assert supervisor.sh(line, workspace=workspace)["hints"] == []
    assert "no network" in only(supervisor.sh(f"env {line}", workspace=workspace)["hints"])
    assert "--read" in only(supervisor.sh("cat log ../shared/f 2>&1", workspace=workspace)["hints"])


@pytest.mark.parametrize("line, words", [
    ("cat {home}/.ssh/id_rsa", "looks like a secret"),
    ("{home}/.ssh/id_rsa", "looks like a secret"),
    ("cat ../shared/link", "looks like a secret"),
    ("cat ~/.ssh/id_rsa", "looks like a secret"),
    ("ls {home}", "may hold secrets"),
    ("echo x >>{home}/.ssh/authorized_keys", "too private"),
])
def test_no_hint_advises_a_secret_or_a_home(caller, scratch, line, words):
    (scratch / "shared/link").symlink_to(script(caller.home / ".ssh/id_rsa", "marker"))
    hint = only(caller.receipt("sh", "-c", line.format(home=caller.home))["hints"])
    assert words in hint and "--" not in hint


def test_a_new_file_in_a_home_is_granted_alone(caller):
    line = f"echo x >{caller.home}/notes"
    hint = only(caller.receipt("sh", "-c", line)["hints"])
    assert hint.endswith(f"(mkdir or touch), and add --write {caller.home}/notes")
    (caller.home / "notes").touch()
    caller.output(*flags_in(hint, "--write"), "sh", "-c", line)


def test_the_jails_home_is_told_from_the_callers(caller):
    script(caller.home / "notes", "text")
    hint = only(caller.receipt("sh", "-c", "cat ~/notes")["hints"])
    assert "another folder" in hint and hint.endswith(f"--read {caller.home}/notes")


def test_in_a_session_the_command_line_looks_at_the_host_too(caller, scratch):
    with caller.session() as session:
        def said(line):
            return caller.sh(line, "--session", session).stderr

        assert "tooljail: " not in said("cat /no/such '/no/a b'; echo x >/no/such")
        assert f"{scratch}/shared/f exists, but" in said("cat ../shared/f")
        assert f"--write {scratch}/shared (for the whole session" in said("touch ../shared/new")


def test_a_helper_may_take_a_while_to_end(supervisor):
    """An interpreter's helper needs up to 100 ms of CPU time to start and to shut down."""
    helper = ("import os, sys, time; print(flush=True); os.read(0, 1); end = time.process_time()\n"
              "while time.process_time() < end + 0.1: pass\n"
              "print('done', file=sys.stderr)")
    receipt = supervisor.run(["python3", "-c", "import os, subprocess as s, sys;"
                              "p = s.Popen(sys.argv[1:], stdin=-1, stdout=-1); p.stdout.read(1);"
                              "os._exit(0)", "python3", "-c", helper])
    assert receipt["hints"] == [] and decode(receipt["stderr"]) == b"done\n"


def test_the_wait_for_a_leftover_is_in_the_receipt(supervisor):
    usage = supervisor.sh("while :; do :; done &")["usage"]
    assert usage["cpuUsec"] <= usage["wallUsec"] * 2  # the shell and its child
    assert usage["cpuUsec"] < 1_000_000


def test_a_leftover_that_waits_in_the_kernel_does_not_hold_the_call(supervisor):
    """The parent of a vfork neither sleeps nor uses CPU time, and this child never executes."""
    spawn = ("import os; os.mkfifo('/tmp/p'); os.posix_spawn('/bin/true', ['true'], {}, "
             "file_actions=[(os.POSIX_SPAWN_OPEN, 0, '/tmp/p', os.O_RDONLY, 0)])")
    receipt = supervisor.sh('python3 -c "$1" & until test -e /tmp/p; do sleep 0.01; done', spawn,
                            limits={"timeoutUsec": 600_000_000})
    assert "session" in only(receipt["hints"])


def test_a_busy_leftover_that_a_limit_ends_is_told_of(supervisor):
    receipt = supervisor.sh("while :; do :; done &", limits={"cpuTimeUsec": 100_000})
    assert "session" in only(receipt["hints"])


def disturb_the_wait(supervisor, disturb, **fields):
    """The receipt of a call whose busy leftover was ended short of its 250 ms of CPU time. On a
    busy host, `disturb` may come too late for that, so it is tried again."""
    line = "(while kill -0 $$ 2>&-; do :; done; echo alone; while :; do :; done) & exit 3"

    def attempt():
        with supervisor.start(["sh", "-c", line], **fields) as call:
            call.expect(b"alone")
            with contextlib.suppress(Refused):
                disturb(call)
            receipt = call.finish()
        return receipt["usage"]["cpuUsec"] < 200_000 and receipt

    return wait_until(attempt, "a wait that ends early")


def test_a_cancel_that_finds_only_leftovers_keeps_the_exit(supervisor):
    receipt = disturb_the_wait(supervisor, lambda call: supervisor.call("Cancel", id=call.id))
    assert (receipt["outcome"], receipt["exitCode"], receipt["warnings"]) == ("exited", 3, [])


def test_an_uncovered_hidden_path_ends_the_leftovers(supervisor, workspace):
    hidden = script(workspace / ".netrc", "old")
    receipt = disturb_the_wait(supervisor, lambda _: replace(hidden, "new"), workspace=workspace)
    assert receipt["outcome"] == "interrupted"


def test_a_leftover_that_ends_is_reaped_while_another_runs(supervisor):
    wait = "while kill -0 {} 2>&-; do :; done"
    line = f"({wait.format('$$')}) & p=$!; ({wait.format('$p')}; echo reaped) &"
    assert output(supervisor.sh(line)) == "reaped\n"


def test_a_stage_alone_is_no_background_process(supervisor, workspace):
    line = "sleep 600 & echo started"
    assert supervisor.sh(line, workspace=workspace, discard=True)["hints"] == []


def test_the_command_line_looks_whether_the_host_has_the_path(supervisor, caller, workspace):
    assert "if the host has it" in only(supervisor.sh("cat /no/such", workspace=workspace)["hints"])
    assert caller.receipt("cat", "/no/such")["hints"] == []
    assert caller.receipt("/no/such")["hints"] == []


@pytest.mark.parametrize("line, given, flag", [
    (WRITE_HOOK, [], "--write"),
    (WRITE_HOOK, ["--workspace-at", "/workspace"], "--write"),
    ("touch ../.vscode/x", ["--cwd", "sub"], "--write"),
    ("cat ../shared/f", [], "--read"),
    ("touch ../shared/new", [], "--write"),
    ("echo x >>../shared/f", [], "--write"),
    ("cat '../shared/a;b'", [], "--read"),
    ("touch ../shared/f", ["--read", "../shared"], "--write"),
    ("touch sub/f", ["--policy", "readonly"], "--policy"),
])
def test_the_flag_that_a_hint_names_helps(caller, scratch, line, given, flag):
    (scratch / "shared/a;b").touch()
    receipt = caller.receipt(*given, "sh", "-c", line)
    assert receipt["exitCode"] != 0
    caller.output(*given, *flags_in(only(receipt["hints"]), flag), "sh", "-c", line)


def test_git_switch_is_explained_although_it_succeeds(caller, workspace):
    subprocess.run("rm -r .git; git init -qb main; git add .vscode; git commit -qm one;"
                   "git switch -qc next; echo 2 >.vscode/settings.json; git commit -qam two;"
                   "git switch -q main", shell=True, check=True, cwd=workspace,
                   env={"PATH": os.defpath, "EMAIL": "t@example.invalid"})
    done = caller.sh("git switch -q next; true")
    assert f"tooljail: {workspace}/.vscode is protected" in done.stderr


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="the program is for i386")
def test_a_32_bit_program_is_explained(supervisor, workspace):
    (workspace / "a.s").write_text(".globl _start\n_start: mov $1,%eax\nmov $7,%ebx\nint $0x80\n")
    subprocess.run("as --32 a.s -o a.o && ld -m elf_i386 a.o -o a", shell=True, check=True,
                   cwd=workspace)
    assert subprocess.run([workspace / "a"]).returncode == 7
    for argv in ["./a"], ["sh", "-c", "./a; true"], ["bash", "-c", "./a; true"]:
        assert "32-bit" in only(supervisor.run(argv, workspace=workspace)["hints"])


def test_a_refused_host_is_named_once(caller, listener):
    target = "127.0.0.1:%d" % listener.getsockname()[1]
    done = caller.sh(f"curl -fsS --noproxy '' http://{target}/", "--allow-host", UNKNOWN_HOST)
    assert done.stderr.count("tooljail: ") == 1
    assert done.stderr.endswith(f"refused the host {target}; add --allow-host {target}\n")


def test_hints_are_not_logged(supervisor, workspace):
    receipt = supervisor.sh(WRITE_HOOK, workspace=workspace)
    assert receipt["hints"] and "hints" not in receipt_of(supervisor, receipt["id"])
    assert "is protected" not in supervisor.log()


@pytest.mark.parametrize("line, is_found", [
    (f"{WRITE_HOOK}; seq 500000 >&2", True),
    (f"seq 500000 >&2; {WRITE_HOOK}; seq 1000 >&2", True),
    (f"seq 500000 >&2; {WRITE_HOOK}; seq 5000 >&2", False)])
def test_only_the_ends_of_the_output_are_read(supervisor, caller, workspace, line, is_found):
    assert bool(supervisor.sh(line, workspace=workspace)["hints"]) == is_found
    with supervisor.start(["sh", "-c", line], workspace=workspace) as call:
        assert bool(call.finish()["hints"]) == is_found
    lines = caller.sh(line).stderr.splitlines()
    assert lines[-1].startswith("tooljail: ") == is_found
    assert [text for text in lines if text.isdigit()][:500000] == list(map(str, range(1, 500001)))


def test_hints_follow_the_output_wherever_stderr_leads(caller, scratch):
    with open(scratch / "errors", "w") as file:
        caller.sh(WRITE_HOOK, stderr=file)
    master, terminal = pty.openpty()
    with open(master, "rb", buffering=0) as screen:
        caller.sh(f"{WRITE_HOOK}; true", stdin=terminal, stdout=terminal, stderr=terminal)
        os.write(terminal, b"END")
        shown = b""
        while not shown.endswith(b"END"):
            shown += screen.read(4096)
        os.close(terminal)
    for text in caller.sh(WRITE_HOOK).stderr, (scratch / "errors").read_text(), shown.decode():
        assert text.count("is protected") == 1
        assert text.index("Read-only file system") < text.index("tooljail: ")


def test_a_tools_text_stays_text(supervisor, workspace):
    line = r"printf 'cat: /opt/$(id)\033]0;x\007\377: No such file or directory\n' >&2; exit 1"
    hint = only(supervisor.sh(line, workspace=workspace)["hints"])
    assert hint.endswith(r"--read '/opt/$(id)\x1b]0;x\x07\xff'")


def test_in_a_session_the_flag_belongs_to_its_opening(supervisor, caller, workspace):
    with Session(supervisor, workspace=workspace) as session:
        hint = only(session.sh(WRITE_HOOK)["hints"])
        assert "is protected" in hint and "`session open`" in hint
        assert session.sh("sleep 600 >/dev/null 2>&1 &")["hints"] == []
        assert caller.sh(WRITE_HOOK, "--session", session.id).stderr.endswith(f"{hint}\n")
        call = session.detach(WRITE_HOOK)
        for _ in "while it runs", "once it has ended":
            with attached(supervisor, call) as stream:
                assert stream.finish()["hints"] == [hint]
        assert caller.command("logs", "--follow", call).stderr.endswith(f"{hint}\n")


def test_a_new_server_still_knows_a_sessions_grants(start_supervisor, workspace):
    supervisor = start_supervisor()
    with Session(supervisor, workspace=workspace) as session:
        call = session.detach("true")
        receipt_of(supervisor, call)
        crash_server(supervisor)
        assert session.sh(f"cat {workspace}/nosuchfile")["hints"] == []
        assert "is protected" in only(session.sh(WRITE_HOOK)["hints"])
        with attached(supervisor, call) as stream:
            assert stream.finish()["hints"] == []

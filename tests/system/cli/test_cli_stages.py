"""`tooljail stage`, and --stage, --discard, --cache and --disk on the other commands."""

import base64
import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tty

import pytest

import cli_support
import harness
from cli_support import Caller, printed, refusal
from mcp_client import Rig, text

caller = cli_support.caller


class Stage:
    """One stage of a caller's, under a name that no other test has."""

    def __init__(self, caller):
        self.caller, self.name = caller, caller.scratch.name

    def sh(self, script, *flags):
        return printed(self.caller.sh(script, "--stage", self.name, *flags))

    def do(self, verb, *args, **options):
        return self.caller.command("stage", verb, self.name, *args, **options)

    def diff(self, *flags):
        return sorted(printed(self.do("diff", *flags)).splitlines())

    def listed(self, *flags):
        lines = printed(self.caller.command("stage", "list", "--json", *flags)).splitlines()
        return [row for row in map(json.loads, lines) if row["name"] == self.name]


@pytest.fixture
def stage(caller):
    return Stage(caller)


@pytest.fixture
def rig(supervisor, workspace):
    with Rig(supervisor, workspace) as made:
        yield made


def files(folder):
    """All but .git, with what a patch can say of each."""
    return {path.relative_to(folder): os.readlink(path) if path.is_symlink() else
            (path.read_bytes(), path.stat().st_mode & 0o100)
            for path in folder.rglob("*")
            if ".git" not in path.parts and (path.is_symlink() or path.is_file())}


def git(folder, *args, **options):
    subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *args],
                   cwd=folder, check=True, stdout=subprocess.DEVNULL, **options)


def on_terminal(caller, *args, meanwhile=lambda: None):
    """All that a command shows on a pty, from stdout and stderr."""
    master, slave = os.openpty()
    tty.setraw(slave)
    shown = b""
    with open(master, "rb", buffering=0) as screen, \
            caller.start_command(*args, stdout=slave, stderr=slave):
        os.close(slave)
        meanwhile()
        with contextlib.suppress(OSError):  # EIO, once the command has gone
            while data := screen.read(64 * harness.KIB):
                shown += data
    return shown.decode()


def test_changes_are_seen_and_then_committed(stage, workspace, uid):
    for name in "changed", "gone":
        (workspace / name).write_text("old\n")
    stage.caller.become(uid)
    before = files(workspace)
    assert stage.sh("echo new | tee changed > made; rm gone; mkdir empty; ln -s made link") == ""
    assert files(workspace) == before
    assert stage.diff() == ["added     empty/", "added     link  (link)", "added     made",
                            "deleted   gone", "modified  changed"]
    changes = {change["path"]: change for change in map(json.loads, stage.diff("--json"))}
    assert len(changes) == 5
    assert (changes["gone"]["change"], changes["gone"]["protected"]) == ("deleted", False)

    assert printed(stage.do("commit", cwd="/")) == ""
    assert sorted(os.listdir(workspace)) == ["changed", "empty", "link", "made"]
    assert stage.diff() == stage.diff("--json") == stage.diff("--patch") == []
    assert printed(stage.do("discard")) == ""
    assert stage.name in refusal(stage.do("diff"))


def test_the_list_has_the_stages_of_a_tenant_and_a_caller(stage, workspace):
    stage.caller.become(harness.USER)
    stage.sh("touch made", "--tenant", "acme")
    assert refusal(stage.caller.command("stage", "list", "--uid", 0))
    stage.caller.identity = {}
    row, = stage.listed()
    assert (row["workspace"], row["callerUid"]) == (str(workspace), harness.USER)
    assert stage.listed("--tenant", "acme", "--uid", harness.USER) == [row]
    assert stage.listed("--tenant", "other") == stage.listed("--uid", 0) == []
    assert re.search(f"(?m)^{stage.name} +{harness.USER} +acme +\\S+ +- +0  {workspace}$",
                     printed(stage.caller.command("stage", "list")))

    owner = ["--tenant", "acme", "--uid", harness.USER]
    assert refusal(stage.do("diff", *owner[:2])) and refusal(stage.do("diff", *owner[2:]))
    assert stage.diff(*owner) == ["added     made"]
    assert printed(stage.do("commit", "--allow", workspace / "made", *owner)) == ""
    assert (workspace / "made").stat().st_uid == harness.USER


def test_a_checkpoint_is_a_number_to_roll_back_to(stage):
    stage.sh("touch first")
    number = printed(stage.do("checkpoint"))
    assert re.fullmatch(r"\d+\n", number)
    stage.sh("touch second")
    assert json.loads(printed(stage.do("checkpoint", "--json"))) == {"checkpoint": int(number) + 1}
    assert printed(stage.do("rollback", number.strip())) == ""
    assert stage.diff() == ["added     first"]
    assert refusal(stage.do("rollback", 77))
    assert printed(stage.do("rollback", 0)) == ""
    assert stage.diff() == []


@pytest.mark.parametrize("spelling", [".vscode/a", "./.vscode//a", ".vscode/", "{}/.vscode", "."])
def test_protected_paths_are_held_back_until_they_are_allowed(stage, workspace, spelling):
    stage.sh("mkdir .vscode; touch .vscode/a .envrc plain")
    done = stage.do("commit", "--allow", ".vsc")
    assert (done.returncode, done.stdout) == (1, "")
    assert "held back: .vscode/a\n" in done.stderr and "--allow PATH" in done.stderr
    assert os.listdir(workspace) == ["plain"]
    assert stage.diff() == ["added     .envrc  (protected)", "added     .vscode/a  (protected)"]
    done = stage.do("commit", "--json")
    assert (done.returncode, json.loads(done.stdout)["heldCount"]) == (1, 2)
    printed(stage.do("commit", "--allow", spelling.format(workspace), "--allow=.envrc"))
    assert (workspace / ".vscode/a").exists() and (workspace / ".envrc").exists()


@pytest.mark.parametrize("path", ["", "..", "a/../.envrc", "/", "{}-other", "\udcff"])
def test_a_path_that_is_not_of_the_workspace_allows_nothing(stage, workspace, path):
    stage.sh("touch .envrc")
    assert "--allow" in refusal(stage.do("commit", "--allow", path.format(workspace)))
    assert os.listdir(workspace) == []
    printed(stage.do("commit", "--allow", workspace))
    assert os.listdir(workspace) == [".envrc"]


def test_a_conflict_applies_nothing_until_it_is_overwritten(stage, workspace):
    (workspace / "both").write_text("old")
    stage.sh("printf tool > both; touch other")
    (workspace / "both").write_text("person")
    assert stage.diff() == ["added     other", "modified  both  (conflict)"]
    done = stage.do("commit")
    assert (done.returncode, done.stdout) == (2, "")
    assert "conflict: both\n" in done.stderr and "--overwrite PATH" in done.stderr
    assert os.listdir(workspace) == ["both"] and (workspace / "both").read_text() == "person"
    printed(stage.do("commit", "--overwrite", "./both"))
    assert (workspace / "both").read_text() == "tool" and (workspace / "other").exists()


def test_git_folders_are_folded_but_for_what_is_protected(stage):
    stage.sh("mkdir -p .git/hooks .git/objects sub/.git not.git; touch .git/hooks/pre-commit "
             ".git/index .git/objects/a sub/.git/index not.git/a .gitignore")
    assert stage.diff() == [
        "added     .git/hooks/pre-commit  (protected)", "added     .gitignore",
        "added     not.git/a", "folded    .git/  (3 changes)", "folded    sub/.git/  (1 change)"]
    assert len(stage.diff("--json")) == 6


def test_a_long_diff_streams_and_ends_quietly_at_a_closed_pipe(stage):
    stage.sh("mkdir .vscode; cd .vscode; seq -f %0100g 5000 | xargs touch; seq 2000000 > long")
    assert len(stage.diff()) == 5001
    assert "\n+2000000\n" in printed(stage.do("diff", "--patch"))
    for flag in "", "--json", "--patch":
        done = stage.caller.shell(f'"$0" stage diff {stage.name} {flag} | head -n 1 > /dev/null; '
                                  'echo "$PIPESTATUS"')
        assert printed(done) == f"{128 + signal.SIGPIPE}\n"
    assert "and 4001 more" in stage.do("commit").stderr


def test_names_and_contents_stay_text_on_a_terminal(stage):
    stage.sh(r"""mkdir .vscode; name=$(printf '.vscode/a\033[2J\n\377\302\233b')
                 printf 'one\033]0;x\007\ttwo\r\302\233\342\200\256\377 é\n' > "$name" """)
    for verb, *flags in ["diff"], ["commit"], ["diff", "--json"], ["diff", "--patch"]:
        shown = on_terminal(stage.caller, "stage", verb, stage.name, *flags)
        assert re.sub("[\n\t]", "", shown).isprintable()
        assert flags or r".vscode/a\x1b[2J\x0a\xff\xc2\x9bb" in shown
    assert "\n+one\\x1b]0;x\\x07\ttwo\\x0d\\xc2\\x9b\\xe2\\x80\\xae\\xff é\n" in shown
    piped = printed(stage.do("diff", "--patch"))
    assert "GIT binary patch" in piped and re.sub("[\n\t]", "", piped).isprintable()


def test_a_character_may_be_split_between_the_pieces_of_a_patch(caller, scratch):
    def serve():
        with server.accept()[0] as connection:
            assert b'"raw":true' in connection.recv(harness.KIB)
            for piece in b"a\xe2", b"\x82", b"\xac\0\n\xc2", b"\x9b\xe2\x82", b"":
                reply = {"parameters": {"base64": base64.b64encode(piece).decode()},
                         "continues": bool(piece)}
                connection.sendall(json.dumps(reply).encode() + b"\0")

    with socket.create_server(str(scratch / "socket"), family=socket.AF_UNIX) as server:
        server.settimeout(harness.TIMEOUT)
        assert on_terminal(caller, "stage", "diff", "s", "--patch", "--socket", scratch / "socket",
                           meanwhile=serve) == "a€\\x00\n\\xc2\\x9b\\xe2\\x82"


def test_git_applies_the_patch(stage, scratch, workspace):
    for name in "edited", "gone", "moved", "tool", "cut":
        (workspace / name).write_text(f"{name}\n" * 20)
    git(workspace, "init", "-q")
    git(workspace, "add", ".")
    git(workspace, "commit", "-m", "first")
    copy = shutil.copytree(workspace, scratch / "copy")
    stage.sh(r"""sed -i 9s/e/E/ edited; rm gone; mkdir sub; mv moved sub; chmod +x tool
                 printf 'no end' > cut; ln -s tool link; touch empty; printf 'a\r\n' > 'a b'
                 head -c 300000 /dev/urandom > binary; printf '\351\n' > "$(printf 'x\377\n"')" """)
    done = stage.do("diff", "--patch", text=False)
    assert (done.returncode, done.stderr) == (0, b"")
    git(copy, "apply", "--whitespace=nowarn", input=done.stdout)
    assert files(copy) != files(workspace)
    printed(stage.do("commit"))
    assert files(copy) == files(workspace)


@pytest.mark.parametrize("args, words", [
    (["stage"], "followed by list"),
    (["stage", "list", "a"], "only options"),
    (["stage", "diff"], "one stage"),
    (["stage", "discard", "a", "b"], "one stage"),
    (["stage", "rollback", "a"], "checkpoint's number"),
    (["stage", "rollback", "a", "last"], '"last"'),
    (["stage", "commit", "a", "--patch"], "unknown option"),
    (["stage", "commit", "a", "--allow"], "needs a value"),
    (["stage", "commit", "missing", "--allow", "/a"], "no stage missing"),
    (["stage", "diff", "../a"], "letters, digits"),
    (["run", "--stage", "a", "--discard", "true"], "give one"),
    (["run", "--discard=no", "true"], "takes no value"),
    (["run", "--session", "s", "--stage", "a", "true"], "--stage describes a jail"),
    (["run", "--session", "s", "--discard", "true"], "--discard describes a jail"),
    (["run", "--session", "s", "--cache", "/a", "true"], "--cache describes a jail"),
])
def test_mistakes_are_named(caller, args, words):
    assert words in refusal(caller.command(*args))


@pytest.mark.parametrize("verb", "list diff commit discard checkpoint rollback".split())
def test_each_verb_has_help(verb):
    assert "Example" in printed(harness.cli("stage", verb, "--help"))


def test_stats_count_the_changes(stage, caller, workspace):
    stage.sh("touch first")
    stats = caller.sh("touch a .envrc", "--stats", "--stage", stage.name).stderr
    assert f"2 added, 0 modified, 0 deleted, 1 protected; 3 now pending in {stage.name}\n" in stats
    assert ", disk: none\n" in stats
    assert "0 protected; thrown away\n" in caller.sh("touch a", "--stats", "--discard").stderr
    assert os.listdir(workspace) == []
    assert "\nstage " not in caller.sh("touch a", "--stats").stderr


def test_a_full_stage_is_explained(stage, caller):
    if not harness.load_module("loop"):
        pytest.skip("needs loop devices")
    stage.sh("head -c 1M /dev/zero > small", "--disk", "16M")
    fill = "head -c 32M /dev/zero > large"
    done = caller.sh(fill, "--stage", stage.name, "--stats")
    assert done.returncode == 1 and ", disk: image\n" in done.stderr
    assert re.search(f"the stage {stage.name} is full \\(16M\\).* larger --disk\n", done.stderr)
    assert "(16M); raise it with --disk\n" in caller.sh(fill, "--discard", "--disk", "16M").stderr


def test_a_call_that_is_ended_for_its_disk_exits_with_137(caller):
    printed(caller.sh("head -c 1M /dev/zero > small", "--disk", "16M"))
    done = caller.sh("head -c 64M /dev/zero > large; sleep 20", "--disk", "16M")
    assert done.returncode == 137 and "disk limit (16M); raise it with --disk\n" in done.stderr


def test_a_receipt_in_the_workspace_is_the_hosts(stage, caller):
    receipt = caller.receipt("--stage", stage.name, "sh", "-c", "echo forged > receipt.json")
    assert receipt["stage"]["name"] == stage.name
    assert stage.do("commit").returncode == 2
    printed(stage.do("rollback", 0))
    assert caller.receipt("--stage", stage.name, "touch", "made")["stage"]["pending"] == 1
    printed(stage.do("commit"))


def test_a_staged_change_to_the_calls_own_policy_is_held_back(stage, workspace):
    for name in "own.json", "other.json":
        (workspace / name).write_text('{"extends": "workspace"}')
    stage.sh("echo {} | tee own.json > other.json", "--policy", "own.json")
    assert stage.do("commit").returncode == 1
    assert "extends" in (workspace / "own.json").read_text()
    assert (workspace / "other.json").read_text() == "{}\n"


def test_a_session_has_its_stage(stage, caller, workspace):
    with caller.session("--stage", stage.name) as session:
        printed(caller.sh("touch made", "--session", session))
        table = printed(caller.command("session", "list"))
        assert re.search(f"STAGE +POLICY\n(.*\n)*{session} .* {stage.name} +workspace\n", table)
        assert re.search(f"{stage.name} .* in use ", printed(caller.command("stage", "list")))
        assert refusal(stage.do("discard"))
        assert os.listdir(workspace) == []
        printed(stage.do("commit"))
        assert os.listdir(workspace) == ["made"]
    printed(stage.do("discard"))


def test_a_cache_keeps_its_programs_on_the_path(caller):
    tool = cli_support.script(caller.home / ".cargo/bin/greet", "#!/bin/sh\necho hello")
    caller.env["PATH"] += f":{tool.parent}"
    for cache in tool.parent, tool.parent.parent:
        script = 'greet; touch "$HOME/.cargo/bin/planted"'
        assert printed(caller.sh(script, "--cache", cache)) == "hello\n"
    assert os.listdir(tool.parent) == ["greet"]


def why(caller, *args):
    return json.loads(printed(caller.command("why", "--json", *args)))


@pytest.mark.parametrize("path, write, held", [
    ("plain", True, False), ("new", True, False), (".git/config", True, True),
    (".git/HEAD", True, False), (".git/hooks/new", True, True), (".envrc", True, True),
    ("sub/.vscode/new", True, True), ("sub/HEAD", True, True), ("granted/new", True, True),
    ("sub/.netrc", True, True), (".git/modules/m/config", True, True),
    (".git/modules/m/HEAD", True, False),
    (".ssh/key", False, False), ("../outside/new", True, False),
])
def test_why_agrees_with_a_staged_call_and_its_commit(stage, caller, workspace, path, write, held):
    git(workspace, "init", "-q")
    for folder in ".ssh", "sub/.vscode", ".git/modules/m", "granted", "../outside":
        (workspace / folder).mkdir(parents=True)
    for name in "plain", ".ssh/key":
        (workspace / name).touch()
    flags = ["--stage", stage.name, "--read", "granted", "--write", "../outside"]
    answer = why(caller, *flags, path)
    assert stage.listed() == []
    assert answer["write"] == write == (caller.sh(f"echo >> {path}", *flags).returncode == 0)
    assert answer.get("layer") == ("stage" if write and "outside" not in path else None)
    assert answer.get("held", False) == held == (stage.do("commit").returncode == 1)


def test_why_knows_a_stage_that_is_thrown_away_or_read_only(caller, workspace):
    (workspace / ".envrc").touch()
    assert not why(caller, ".envrc")["write"]
    answer = why(caller, "--discard", ".envrc")
    assert (answer["write"], answer["layer"], answer["held"]) == (True, "discard", False)
    assert not why(caller, "--stage", "s", "--policy", "readonly", "plain")["write"]


@pytest.mark.parametrize("lasting", [False, True])
@pytest.mark.parametrize("folder", ["home/.cache/pip", "home/link", "shared", "workspace/vendor"])
def test_why_agrees_with_a_cache(caller, scratch, folder, lasting):
    cache = scratch / folder
    (caller.home / "link").symlink_to(scratch / "elsewhere")
    for made in cache.resolve() / ".ssh", scratch / "lasting":
        made.mkdir(parents=True)
    flags = ["--cache", cache, *["--home", scratch / "lasting"] * lasting]
    answer = why(caller, *flags, cache / "new")
    assert (answer["write"], answer["layer"], answer["rule"]["kind"]) == (True, "cache", "cache")
    assert ("inJail" in answer) == folder.startswith("home")
    in_jail = answer.get("inJail", cache / "new")
    assert why(caller, *flags, in_jail)["reason"] == answer["reason"]
    printed(caller.run(*flags, "touch", in_jail))
    assert not (cache / "new").exists()
    assert not why(caller, *flags, cache / ".ssh")["read"]
    assert not why(caller, "--read", cache, cache / "new")["write"]


def test_an_embedded_run_keeps_its_stages(scratch, workspace):
    alone = Caller("", scratch, workspace)
    (scratch / "lib").mkdir()

    def tooljail(*args):
        prefix = harness.with_mounts(f"mount --bind {scratch}/lib /var/lib")
        return printed(subprocess.run([*prefix, alone.program, *args], cwd=workspace, env=alone.env,
                                      stdin=subprocess.DEVNULL, capture_output=True, text=True))

    assert tooljail("stage", "list", "--json") == ""
    tooljail("run", "--stage", "s", "touch", "kept")
    number = tooljail("stage", "checkpoint", "s").strip()
    tooljail("run", "--stage", "s", "touch", "dropped")
    tooljail("stage", "rollback", "s", number)
    assert (tooljail("stage", "diff", "s"), os.listdir(workspace)) == ("added     kept\n", [])
    tooljail("stage", "commit", "s", "--allow", workspace)
    assert os.listdir(workspace) == ["kept"] and (scratch / "lib/tooljail/stages").is_dir()
    tooljail("stage", "discard", "s")
    assert tooljail("stage", "list", "--json") == ""


def test_the_commands_of_mcp_shell_take_turns_on_a_stage(rig, stage, workspace):
    client = rig.shell("--stage", stage.name)
    assert "staged" in client.request("tools/list")["result"]["tools"][0]["description"]
    calls = [client.start_call("run", command="echo x >> made") for _ in range(4)]
    assert not any(client.answer(call)["result"]["isError"] for call in calls)
    assert text(client.call("run", command="wc -l < made")).startswith("4\n")
    assert not (workspace / "made").exists()
    printed(stage.do("commit", "--tenant", rig.tenant))
    assert (workspace / "made").read_text() == "x\n" * 4


def test_mcp_shell_tells_the_model_that_changes_are_thrown_away(rig):
    client = rig.shell("--discard")
    assert "thrown away" in client.request("tools/list")["result"]["tools"][0]["description"]
    assert not client.call("run", command="touch made && ls made")["isError"]
    assert "No such file" in client.failure("run", command="ls made")


def test_a_gateway_with_several_jails_cannot_have_a_stage(rig, stage):
    several = rig.tools_file({"default": {}, "tools": {"a": {"policy": "readonly"}}})
    for flags in ["--per-call"], ["--tools", several]:
        done = stage.caller.command("mcp", "--stage", stage.name, *flags, "true")
        assert "one jail at a time" in refusal(done)
        assert rig.gateway("--discard", *flags).request("tools/list")["result"]
    one = rig.tools_file({"default": {}, "tools": {"a": "deny"}})
    assert rig.gateway("--stage", stage.name, "--tools", one).request("tools/list")["result"]


def test_a_server_that_waits_for_its_stage_says_so(rig, stage):
    first = rig.gateway("--stage", stage.name)
    second = rig.gateway("--stage", stage.name, "--start-timeout", "200ms", initialize=False)
    error = second.request("initialize", protocolVersion="2025-11-25", capabilities={})["error"]
    assert f"waited for the stage {stage.name}" in error["message"]
    first.close()
    rig.gateway("--stage", stage.name)

"""`tooljail cp`."""

import os
import resource
import subprocess

import pytest

import cli_support
import harness
from cli_support import printed, refusal, script
from harness import MIB, USER

caller, session = cli_support.caller, cli_support.session


@pytest.fixture
def cp(caller, session):
    """In an operand, @ stands for the session's id."""
    return lambda *args, **options: caller.command(
        "cp", *(str(arg).replace("@", session) for arg in args), **options)


@pytest.fixture
def sh(caller, session):
    return lambda text: printed(caller.sh(text, "--session", session))


def mode(path):
    return path.stat().st_mode & 0o7777


def tree(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


@pytest.mark.parametrize("size", [0, 1, 20 * MIB + 1])
def test_a_file_goes_in_and_comes_back(caller, workspace, uid, size):
    data = os.urandom(size)
    (workspace / "sent").write_bytes(data)
    caller.become(uid)
    with caller.session() as session:
        printed(caller.command("cp", "sent", f"{session}:/tmp/kept"))
        printed(caller.command("cp", f"{session}:/tmp/kept", "back"))
    assert (workspace / "back").read_bytes() == data
    assert tree(workspace) == ["back", "sent"]


def test_a_dash_is_stdin_or_stdout(cp):
    data = os.urandom(2 * MIB)
    assert cp("-", "@:/tmp/kept", input=data, text=False).returncode == 0
    assert cp("@:/tmp/kept", "-", text=False).stdout == data


def test_streams_that_cannot_splice(cp, scratch):
    printed(cp("-", "@:/tmp/empty"))
    with open("/proc/self/cmdline") as source:
        printed(cp("-", "@:/tmp/small", stdin=source))
        source.seek(0)
        assert printed(cp("@:/tmp/small", "-")) == source.read()
    printed(cp("-", "@:/tmp/large", input="x" * 2 * MIB))
    with open(script(scratch / "log", "old"), "a") as log:
        assert cp("@:/tmp/large", "-", stdout=log).returncode == 0
    assert (scratch / "log").read_text() == "old\n" + "x" * 2 * MIB


def test_into_a_folder_a_file_keeps_its_name(cp, sh, scratch):
    (scratch / "file").write_text("text")
    printed(cp(scratch / "file", "@:/tmp"))
    printed(cp("@:/tmp/file", scratch / "home"))
    printed(cp(scratch / "home/file", "@:"))
    assert sh("cat /tmp/file file") == "texttext"
    assert "missing/" in refusal(cp("@:/tmp/file", "missing/"))
    assert "missing/" in refusal(cp("file", "@:/tmp/missing/"))


def test_the_executable_bit_is_copied_but_never_setuid(cp, sh, scratch, workspace):
    script(workspace / "tool", "#!/bin/sh\necho ran").chmod(0o6755)
    printed(cp("tool", "@:/tmp"))
    assert sh("/tmp/tool; stat -c %a /tmp/tool") == "ran\n755\n"
    printed(cp("@:tool", scratch))
    assert mode(scratch / "tool") == 0o755


def test_a_replaced_file_keeps_its_owner_and_stays_private(cp, sh, scratch):
    sh("echo new >/tmp/file; chmod 755 /tmp/file")
    old = harness.give(script(scratch / "file", "old"), USER)
    old.chmod(0o600)
    printed(cp("@:/tmp/file", old))
    assert (old.read_text(), mode(old), old.stat().st_uid) == ("new\n", 0o700, USER)


def test_a_failed_copy_leaves_the_old_file(cp, sh, workspace):
    sh("head -c 2M /dev/zero >/tmp/large; mkfifo /tmp/fifo")
    (workspace / "old").write_text("old")
    assert "cannot write old" in refusal(cp("@:/tmp/large", "old", preexec_fn=lambda: (
        resource.setrlimit(resource.RLIMIT_FSIZE, (MIB, MIB)))))
    for path in "/tmp/missing", "/tmp/fifo", "/usr":
        refusal(cp(f"@:{path}", "old"))
    assert (tree(workspace), (workspace / "old").read_text()) == (["old"], "old")


def test_an_upload_that_is_killed_leaves_the_old_file(caller, session, sh):
    sh("echo old >/tmp/file")
    with caller.start_command("cp", "-", f"{session}:/tmp/file", stdin=subprocess.PIPE) as process:
        process.stdin.write("x" * 2 * MIB)
        process.stdin.flush()
    assert sh("cat /tmp/file") == "old\n"


def test_folders_are_copied_as_cp_does(cp, sh, scratch):
    script(scratch / "top/a b/-c:\n", "deep")
    (scratch / "top/empty").mkdir()
    for source, target in ("top", "/tmp/new"), ("top/", "/tmp/new"), ("top/.", "/tmp/new/empty"):
        printed(cp(f"{scratch}/{source}", f"@:{target}"))
    inside = tree(scratch / "top")
    printed(cp("@:/tmp/new", scratch / "back"))
    assert set(tree(scratch / "back")) == {"top", *inside, *(
        f"{folder}/{name}" for folder in ["top", "empty"] for name in inside)}
    printed(cp("@:/tmp/new/top/empty/..", scratch / "home"))
    assert tree(scratch / "home") == inside
    printed(cp("@:/tmp/new/top", scratch / "home"))
    assert (scratch / "home/top/a b/-c:\n").read_text() == "deep\n"


def test_what_cannot_be_copied_out_is_named_and_the_rest_is_copied(cp, sh, scratch):
    sh(r"""mkdir -p /tmp/top/sub; cd /tmp/top; touch z "$(printf 'bad\377')"
           mkfifo "$(printf 'fifo\033[2J')"; ln -s ../z sub/inside; ln -s .. sub/up
           ln -s /usr absolute; ln -s ../.. sub/outside; ln -s sub/up/.. chained""")
    done = cp("@:/tmp/top", scratch)
    assert refusal(done).count("left out") == 5 and "\033" not in done.stderr
    assert sorted(os.listdir(scratch / "top")) == ["sub", "z"]
    assert {path.name: os.readlink(path) for path in (scratch / "top/sub").iterdir()} == {
        "inside": "../z", "up": ".."}


@pytest.mark.parametrize("source, target", [("@:.", "sub/copy"), (".", "@:sub/copy")])
def test_a_folder_is_not_copied_into_itself_for_ever(cp, workspace, source, target):
    script(workspace / "other/copy/file", "of the same name")
    (workspace / "sub").mkdir()
    assert refusal(cp(source, target)).count("sub/copy: it is the copy itself") == 1
    assert tree(workspace / "sub/copy") == ["other", "other/copy", "other/copy/file", "sub"]


def test_depth_is_limited(cp, sh, scratch):
    sh("mkdir -p /tmp/top/" + "d/" * 130)
    assert "128 folders deep" in refusal(cp("@:/tmp/top", scratch))
    (scratch / "top" / ("d/" * 130)).mkdir(parents=True)
    assert "128 folders deep" in refusal(cp(scratch / "top", "@:/tmp/again"))


def test_no_link_of_a_tools_is_written_through(cp, sh, scratch, workspace):
    kept = script(scratch / "private/file", "old")
    sh(f"""mkdir -p /tmp/top/sub top; echo new | tee /tmp/file /tmp/top/file >/tmp/top/sub/file
           ln -s {kept.parent} folder; ln -s {kept.parent} top/sub
           ln -s {kept} file; ln -s {kept} top/file; ln -s {kept}-new dangling""")
    for target in "file", "folder", "folder/", "folder/file", "dangling":
        assert "a tool could have planted" in refusal(cp("@:/tmp/file", target))
    assert "top/sub" in refusal(cp("@:/tmp/top", "."))
    assert (workspace / "top/file").read_text() == "new\n"
    assert (tree(kept.parent), kept.read_text()) == (["file"], "old\n")
    printed(cp("@:/tmp/file", kept))
    assert kept.read_text() == "new\n"


def test_no_link_of_a_tools_is_read_through(cp, sh, scratch):
    secret = script(scratch / "private/file", "secret")
    sh(f"mkdir top; touch top/plain; mkfifo top/fifo; ln -s {secret.parent} top/link")
    assert "a tool could have planted" in refusal(cp("top/link/file", "@:/tmp"))
    assert refusal(cp("top", "@:/tmp")).count("left out") == 2
    assert sh("find /tmp/top /tmp/file 2>/dev/null; true").split() == ["/tmp/top", "/tmp/top/plain"]
    printed(cp(secret, "@:/tmp"))
    assert sh("cat /tmp/file") == "secret\n"


def test_colons(caller, workspace):
    (workspace / "a:b").write_text("text")
    with caller.session("--id", "acme:17") as session:
        assert "--session" in refusal(caller.command("cp", "./a:b", f"{session}:/tmp"))
        printed(caller.command("cp", "--session", session, "./a:b", ":/tmp"))
        assert printed(caller.command("cp", "--session", session, ":/tmp/a:b", "-")) == "text"


@pytest.mark.parametrize("args, words", [
    (["@:a"], "one source and one target"), (["@:a", "b", "c"], "one source and one target"),
    (["a", "b"], "the other local"), (["@:a", "@:b"], "the other local"),
    (["missing", "@:a"], "missing: No such file"), (["@:/tmp", "-"], "folder"),
    (["@:/etc/passwd", "no/such"], "no: No such file"), (["-", "@:/usr/a"], "/usr/a")])
def test_mistakes_are_named(cp, args, words):
    assert words in refusal(cp(*args))

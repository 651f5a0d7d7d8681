"""The file methods of a session."""

import base64
import contextlib
import os
import random
import signal
import socket
import struct

import pytest

import harness
import varlink_types
from errands import Session, frame
from harness import KIB, MIB, OTHER_USER, USER, wait_until
from sessions_support import crash_server
from tenants_support import refused

READERS = [Session.read, Session.read_pieces, Session.download]
WRITERS = [Session.write, Session.upload]
every_reader = pytest.mark.parametrize("read", READERS)
every_writer = pytest.mark.parametrize("write", WRITERS)


@pytest.fixture
def session(supervisor, workspace):
    with Session(supervisor, workspace=workspace) as opened:
        yield opened


def noise(size):
    return random.Random(size).randbytes(size)


def names(session, path):
    return [file["name"] for file in session.call("ListFiles", path=path)["files"]]


@pytest.mark.guest
def test_files_go_both_ways_between_the_caller_and_its_commands(supervisor, workspace, uid):
    with Session(supervisor, uid, workspace=workspace) as session:
        session.call("WriteFile", path="new/folder/a.txt", text="héllo\n")
        session.upload("/tmp/b", b"\xff\0")
        session.out("cat new/folder/a.txt /tmp/b > ~/both")
        assert session.call("ReadFile", path="new/folder/a.txt") == {"text": "héllo\n"}
        assert session.download("/jail/home/both") == "héllo\n".encode() + b"\xff\0"
        assert session.close()["denials"] == []
    assert (workspace / "new/folder/a.txt").stat().st_uid == (uid or 0)


@pytest.mark.parametrize("data", [b"", b"\0", "€".encode() * 100_000 + b"\xe2", noise(3 * MIB + 1)],
                         ids=["empty", "nul", "cut-text", "noise"])
def test_bytes_arrive_unchanged(session, workspace, data):
    for write in WRITERS:
        write(session, write.__name__, data)
        assert (workspace / write.__name__).read_bytes() == data
    for read in READERS:
        assert read(session, "write") == data


def test_a_file_above_16_mib_is_refused_inline_and_streamed_whole(session):
    data = noise(8 * MIB).hex().encode() + b"."
    with refused("InvalidRequest", "upgrade"):
        session.write("large", data)
    session.upload("large", data)
    with refused("FileFailed", '"more" or "upgrade"'):
        session.read("large")
    assert session.read_pieces("large") == session.download("large") == data
    session.write("largest", data[1:])
    assert session.read("largest") == data[1:]


def test_paths_start_at_the_sessions_cwd_and_files_get_its_umask(supervisor, workspace):
    (workspace / "sub").mkdir()
    with Session(supervisor, workspace=workspace, cwd="sub", umask=0o027) as session:
        session.write("a/b", b"x")
    assert (workspace / "sub/a").stat().st_mode & 0o777 == 0o750
    assert (workspace / "sub/a/b").stat().st_mode & 0o777 == 0o640


@every_writer
def test_a_write_keeps_the_mode_unless_given_one_and_can_append(session, workspace, write):
    file = workspace / "script"
    write(session, "script", b"a long first version", mode=0o751)
    write(session, "script", b"one")
    write(session, "script", b" two", append=True)
    assert (file.read_bytes(), file.stat().st_mode & 0o7777) == (b"one two", 0o751)
    write(session, "log", b"first", append=True, mode=0o600)
    assert session.call("StatFile", path="log")["file"]["mode"] == 0o600
    for mode in 0o4755, 0o2755, 0o10000, -1:
        with refused("InvalidRequest", "mode"):
            write(session, "script", b"", mode=mode)
    file.chmod(0o4755)
    write(session, "script", b"other")
    assert file.stat().st_mode & 0o7777 == 0o755
    assert sorted(os.listdir(workspace)) == ["log", "script"]


@every_reader
def test_read_errors_are_typed(session, read):
    session.out("touch file locked; chmod 0 locked; ln -s loop loop; ln -s gone dangling")
    for path, error in {"missing": "NoSuchFile", "dangling": "NoSuchFile", ".": "IsAFolder",
                        "file/below": "NotAFolder", "locked": "FileDenied", "loop": "FileFailed",
                        "x" * 256: "FileFailed"}.items():
        with refused(error, f"cannot read {path}: "):
            read(session, path)


@every_writer
def test_write_errors_are_typed(session, workspace, write):
    session.out("mkdir folder; echo old > file; chmod 444 file; ln -s loop loop")
    for path, error in {"folder": "IsAFolder", "new/": "IsAFolder", "file/below": "NotAFolder",
                        "file": "FileDenied", "/usr/new": "FileDenied", "/new/a": "FileDenied",
                        "/etc/passwd": "FileDenied", "loop": "FileFailed"}.items():
        with refused(error, f"cannot write {path}: "):
            write(session, path, b"new")
    assert sorted(os.listdir(workspace)) == ["file", "folder", "loop"]
    assert (workspace / "file").read_text() == "old\n"


def test_bad_requests_change_nothing(session, workspace):
    (workspace / "file").write_text("old")
    for fields in [{}, {"text": "a", "base64": "YQ=="}, {"base64": "Y"}, {"text": "", "path": ""},
                   {"text": "", "path": "a/" * 2048}, {"text": "", "path": "file\0x"}]:
        with refused("InvalidRequest", ""):
            session.call("WriteFile", **{"path": "file", **fields})
    with refused("InvalidRequest", "one of"):
        session.upgrade("WriteFile", path="file", text="both")
    with refused("InvalidRequest", "only ReadFile, WriteFile and Connect"):
        session.upgrade("RemoveFile", path="file")
    assert os.listdir(workspace) == ["file"] and (workspace / "file").read_text() == "old"


def test_special_files_are_refused_and_never_opened(session, workspace):
    os.mkfifo(workspace / "fifo")
    with socket.socket(socket.AF_UNIX) as bound:
        bound.bind(str(workspace / "socket"))
    for path in "fifo", "socket", "/dev/zero", "/dev/ptmx":
        for read in READERS:
            with refused("FileFailed", "FIFO"):
                read(session, path)
        for write in WRITERS:
            with refused("FileFailed", "FIFO"):
                write(session, path, b"x", append=write is Session.write)
        with refused("NotAFolder", path):
            session.call("ListFiles", path=path)
        assert session.call("StatFile", path=path)["file"]["kind"] == "other"


def test_a_file_that_is_swapped_for_a_fifo_hangs_nothing(session):
    session.serve("""if True:
        import ctypes, os
        os.mkfifo("other"), open("name", "w").write("text"), print()
        while True:
            ctypes.CDLL(None).renameat2(-100, b"name", -100, b"other", 2)""")
    seen = set()

    def saw_both():
        try:
            seen.add(session.read("name"))
        except harness.Refused as refusal:
            seen.add(refusal.name)
        return len(seen) == 2
    wait_until(saw_both)
    assert seen == {b"text", "FileFailed"}


@pytest.mark.guest
def test_a_planted_link_leads_only_where_the_jail_can_go(supervisor, scratch, workspace):
    secret = scratch / "outside/secret"
    secret.parent.mkdir()
    secret.write_text("secret")
    with Session(supervisor, workspace=workspace) as session:
        session.out('ln -s "$1" file; ln -s ../outside folder', secret)
        for path in "file", "folder/secret":
            with refused("NoSuchFile", path):
                session.download(path)
            with pytest.raises(harness.Refused):
                session.write(path, b"changed")
        with refused("NoSuchFile", "folder"):
            session.call("ListFiles", path="folder")
    assert secret.read_text() == "secret"
    with Session(supervisor, workspace=workspace, write=[secret.parent]) as granted:
        assert granted.download("folder/secret") == b"secret"
        granted.write("file", b"changed")
    assert secret.read_text() == "changed" and (workspace / "file").is_symlink()


def test_a_write_goes_through_links_to_a_file_that_is_not_there_yet(session, workspace):
    session.out("mkdir a b; ln -s a/second first; ln -s ../b/file a/second")
    session.write("first", b"x")
    assert (workspace / "b/file").read_bytes() == b"x" and (workspace / "a/second").is_symlink()


@pytest.mark.parametrize("path", ["/dev/stdin", "/dev/stdout", "/proc/self/fd/1", "/proc/self/mem",
                                  "/proc/self/maps", "/proc/thread-self/maps", "/proc/self/environ",
                                  "/proc/self/comm", "/proc/1/mem"])
def test_the_helper_cannot_be_turned_on_itself(session, path):
    session.out('ln -s "$1" link', path)
    for use in Session.read, Session.download, lambda *args: Session.upload(*args, b"x"):
        with pytest.raises(harness.Refused) as caught:
            use(session, "link")
        assert caught.value.name in ("FileDenied", "FileFailed")


@every_reader
def test_files_of_proc_are_read_whole(session, read):
    assert read(session, "/proc/mounts").decode() == session.out("cat /proc/mounts") + "\n"


def test_a_sizeless_file_without_an_end_is_an_error(session):
    pid = session.serve("import os, time; print(os.getpid()); time.sleep(600)")
    with refused("FileFailed", '"more" or "upgrade"'):
        session.read(f"/proc/{pid}/pagemap")
    with refused("FileFailed", "64 MiB"):
        session.download(f"/proc/{pid}/pagemap")


def test_a_read_ends_at_the_size_that_the_file_had(session, workspace):
    (workspace / "log").write_bytes(bytes(8 * MIB))
    with session.upgrade("ReadFile", path="log") as stream:
        os.truncate(workspace / "log", 64 * MIB)
        assert sum(map(len, stream.frames())) == 8 * MIB
        stream.finish()


@every_writer
def test_protected_hidden_and_read_only_paths_are_denied(supervisor, scratch, workspace, write):
    paths = [workspace / name for name in (".git/config", ".git/hooks/pre-commit", ".ssh/key",
                                           ".netrc", "../shown/file")]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("old")
    with Session(supervisor, workspace=workspace, read=[scratch / "shown"]) as session:
        for path in paths:
            for append in False, True:
                with refused("FileDenied", "cannot write"):
                    write(session, path, b"new", append=append)
            with refused("FileDenied", "cannot remove"):
                session.call("RemoveFile", path=path)
        for path in ".git/hooks/new", ".ssh/new":
            with refused("FileDenied", path):
                write(session, path, b"new")
            with refused("FileDenied", path):
                session.call("MakeFolder", path=path)
        for path in ".ssh/key", ".netrc":
            with refused("FileDenied", path):
                session.read(path)
        with refused("FileDenied", ".git"):
            session.call("RemoveFile", path=".git", recursive=True)
        assert session.read(".git/config") == b"old"
    assert [path.read_text() for path in paths] == ["old"] * len(paths)
    unguarded = [{"name": "open", "text": '{"workspace": "write", "syscalls": "default"}'}]
    with Session(supervisor, workspace=workspace, write=[scratch / "shown"],
                 policyFiles=unguarded) as session:
        for path in paths:
            write(session, path, b"new")
            assert session.read(path) == b"new"


@every_writer
def test_a_single_file_that_was_granted_can_be_written(supervisor, scratch, workspace, write):
    (workspace / ".git").mkdir()
    files = [scratch / "report", workspace / ".git/config"]
    for file in files:
        file.write_text("a long old text")
    with Session(supervisor, workspace=workspace, write=files) as session:
        for file in files:
            write(session, file, b"new")
            write(session, file, b"er", append=True)
            assert file.read_text() == "newer"
        assert names(session, "/tmp") == [] and names(session, ".git") == ["config"]


@pytest.mark.parametrize("append", [False, True])
@pytest.mark.parametrize("how", ["hang-up", "half-close", "bad frame", "kill", "close"])
def test_an_upload_that_is_broken_off_leaves_the_old_file(session, workspace, how, append):
    (workspace / "file").write_text("old")
    with session.upgrade("WriteFile", path="file", append=append) as stream:
        stream.socket.sendall(frame(bytes(MIB)) * 2)
        [helper] = session.errands()
        if how == "half-close":
            stream.socket.shutdown(socket.SHUT_WR)
        elif how == "bad frame":
            stream.socket.sendall(struct.pack(">I", MIB + 1))
        elif how == "kill":
            os.kill(helper, signal.SIGKILL)
        elif how == "close":
            session.close()
        if how != "hang-up":
            with pytest.raises(harness.Refused):
                stream.finish()
    wait_until(lambda: not harness.is_running(helper))
    assert os.listdir(workspace) == ["file"] and (workspace / "file").read_text() == "old"


def test_a_download_that_is_cut_short_ends_without_a_reply(session, workspace):
    (workspace / "file").write_bytes(b"a" * 8 * MIB)
    with session.upgrade("ReadFile", path="file") as stream:
        session.close()
        rest = stream.rest()
    assert len(rest) < 8 * MIB and b"{" not in rest


def test_a_command_cannot_end_a_transfer(session, workspace):
    data = b"a" * 8 * MIB
    (workspace / "file").write_bytes(data)
    other = session.background("sleep 600")
    with session.upgrade("ReadFile", path="file") as stream:
        session.out("kill -KILL -1")
        wait_until(lambda: not session.has_process(other), "the signal to end what it can")
        assert b"".join(stream.frames()) == data
        stream.finish()


def test_a_reader_that_hangs_up_ends_its_errand(session, workspace):
    (workspace / "file").write_bytes(b"a" * 32 * MIB)
    with session.upgrade("ReadFile", path="file"), session.supervisor.connect() as connection:
        connection.send("ReadFile", {"session": session.id, "path": "file"}, more=True)
        assert connection.receive()["continues"]
        helpers = session.holders(workspace / "file")
    assert len(helpers) == 2
    wait_until(lambda: not any(map(harness.is_running, helpers)))


def test_an_errand_ends_when_its_server_has_crashed(start_supervisor, workspace):
    (workspace / "file").write_bytes(b"a" * 32 * MIB)
    supervisor = start_supervisor()
    with Session(supervisor, workspace=workspace) as session, supervisor.connect() as connection:
        connection.send("ReadFile", {"session": session.id, "path": "file"}, more=True)
        assert connection.receive()["continues"]
        [helper] = session.holders(workspace / "file")
        crash_server(supervisor)
        wait_until(lambda: not harness.is_running(helper))
        assert names(session, ".") == ["file"]


def test_unread_files_count_against_their_tenant(supervisor, workspace):
    (workspace / "file").write_bytes(b"a" * 16 * MIB)
    with contextlib.ExitStack() as stack:
        greedy, modest = (stack.enter_context(Session(supervisor, workspace=workspace, tenant=name))
                          for name in ("greedy", "modest"))

        def is_refused():
            connection = stack.enter_context(supervisor.connect())
            connection.send("ReadFile", {"session": greedy.id, "path": "file"})
            return b".Busy" in connection.socket.recv(100)
        assert not is_refused() and any(is_refused() for _ in range(9))
        assert names(modest, ".") == ["file"]


def test_a_write_works_without_unnamed_files(start_supervisor, scratch, workspace):
    (scratch / "policies/syscalls").mkdir(parents=True)
    (scratch / "policies/syscalls/old.list").write_text(
        f"include default\nfail EOPNOTSUPP openat if a2&{os.O_TMPFILE}={os.O_TMPFILE}\n")
    (scratch / "config.json").write_text("{}")
    supervisor = start_supervisor(scratch / "config.json",
                                  policies={"old": {"extends": "workspace", "syscalls": "old"}})
    with Session(supervisor, workspace=workspace, policy="old") as session:
        session.write("file", b"old")
        session.upload("file", b"er", append=True)
        with session.upgrade("WriteFile", path="file"):
            assert len(os.listdir(workspace)) == 2
        wait_until(lambda: os.listdir(workspace) == ["file"])
        assert session.read("file") == b"older"


def test_a_full_disk_is_reported_after_the_upload_and_keeps_the_old_file(supervisor, workspace):
    mounts = f"mount -t tmpfs -o size=1M,uid={USER} small {workspace}"
    with supervisor.connect(USER, mounts=mounts) as connection:
        opened = connection.call("OpenSession", workspace=workspace)["session"]
        with Session.existing(supervisor, USER, opened) as session:
            session.write("file", b"old")
            for write in WRITERS:
                with refused("FileFailed", "No space left"):
                    write(session, "file", bytes(4 * MIB))
            with refused("FileFailed", "No space left"):
                session.write("file", bytes(600 * KIB), append=True)
            assert session.read("file") == b"old" and names(session, ".") == ["file"]


@pytest.mark.parametrize("path", ["file", ""], ids=["early", "refused"])
def test_bytes_sent_before_the_first_reply_are_neither_a_file_nor_a_request(session, workspace,
                                                                            path):
    with session.supervisor.connect() as connection:
        connection.send_bytes(
            harness.encode("WriteFile", {"session": session.id, "path": path}, upgrade=True)
            + harness.encode("MakeFolder", {"session": session.id, "path": "made"}))
        with refused("InvalidRequest", "first reply" if path else "path"):
            connection.reply()
        with pytest.raises(harness.Closed):
            connection.reply()
    assert os.listdir(workspace) == []


def test_stat_and_list_describe_files(session, workspace):
    session.out("printf abc > b; chmod 640 b; touch -d @1700000000.5 b; mkdir a; ln -s b c; "
                "touch -d @-5 B 'line\nbreak'")
    (workspace / os.fsdecode(b"\xff")).touch()
    listing = session.call("ListFiles", path=".")
    varlink_types.check(listing, varlink_types.METHODS["ListFiles"][1])
    files = {file["name"]: file for file in listing["files"]}
    assert list(files) == ["B", "a", "b", "c", "line\nbreak", "\\xff"]
    assert files["b"] == {"name": "b", "kind": "file", "bytes": 3, "mode": 0o640,
                          "modifiedAt": "2023-11-14T22:13:20.500000Z"}
    assert (files["a"]["kind"], files["c"]["kind"], files["c"]["target"]) == ("folder", "link", "b")
    assert base64.b64decode(files["\\xff"]["nameBase64"]) == b"\xff"
    assert session.call("StatFile", path="c")["file"] == {**files["b"], "name": "c"}
    assert session.call("StatFile", path="c", follow=False)["file"] == files["c"]
    assert session.call("StatFile", path=f"{workspace}/a/")["file"] == files["a"]
    assert session.call("StatFile", path="/")["file"]["name"] == "/"
    for method in "StatFile", "ListFiles":
        with refused("NoSuchFile", "missing"):
            session.call(method, path="missing")


def test_a_listing_is_whole_up_to_its_limit(session):
    session.out("cd /tmp; seq 100000 | xargs touch")
    assert names(session, "/tmp") == sorted(map(str, range(1, 100_001)))
    session.write("/tmp/one more", b"")
    with refused("FileFailed", "more than 100000 entries"):
        names(session, "/tmp")


def test_folders_are_made_and_removed(session, workspace):
    for _ in range(2):
        session.call("MakeFolder", path="a//b/c/")
    session.write("a/b/file", b"")
    with refused("NotAFolder", "file"):
        session.call("MakeFolder", path="a/b/file")
    with refused("FileFailed", "recursive"):
        session.call("RemoveFile", path="a")
    for path in "a/.", "a/b/..", "/":
        with refused("InvalidRequest", "name"):
            session.call("RemoveFile", path=path, recursive=True)
    session.call("RemoveFile", path="a/b/c")
    assert names(session, "a/b") == ["file"]
    session.call("RemoveFile", path="a/", recursive=True)
    with refused("NoSuchFile", "a"):
        session.call("RemoveFile", path="a", recursive=True)
    assert os.listdir(workspace) == []


def test_removal_follows_no_link_and_has_a_depth(session, workspace):
    session.out("mkdir kept tree; touch kept/file; ln -s ../kept tree/link; ln -s kept link; "
                "mkfifo tree/fifo")
    session.call("MakeFolder", path="tree" + "/d" * 257)
    with refused("FileFailed", "256 deep"):
        session.call("RemoveFile", path="tree", recursive=True)
    for path in "tree" + "/d" * 257, "tree", "link/":
        session.call("RemoveFile", path=path, recursive=True)
    assert os.listdir(workspace) == ["kept"] and (workspace / "kept/file").exists()


@pytest.mark.parametrize("fields", [{"policy": "strict"}, {"hide": ["/usr"]}],
                         ids=["strict", "no tools"])
def test_files_need_no_tool_and_no_forbidden_call(supervisor, fields):
    with Session(supervisor, **fields) as session:
        for write, read in zip(WRITERS * 2, READERS):
            write(session, "/tmp/a/b", b"x", mode=0o600)
            assert read(session, "/tmp/a/b") == b"x"
        session.write("/tmp/a/b", b"y", append=True)
        assert session.call("StatFile", path="/tmp/a/b")["file"]["bytes"] == 2
        session.call("RemoveFile", path="/tmp/a", recursive=True)
        assert names(session, "/tmp") == []
        if "hide" in fields:
            assert supervisor.run(["/usr/bin/true"], session=session.id)["outcome"] == "exec_failed"
        assert session.close()["denials"] == []


def test_only_the_owner_and_root_reach_a_sessions_files(supervisor):
    with Session(supervisor, USER) as session:
        session.write("/tmp/file", b"mine")
        request = {"session": session.id, "path": "/tmp/file"}
        for method in "ReadFile", "StatFile", "ListFiles", "MakeFolder", "RemoveFile":
            with refused("NoSuchSession", ""):
                supervisor.call(method, uid=OTHER_USER, **request)
        with refused("NotPermitted", ""):
            supervisor.call("WriteFile", uid=OTHER_USER, callerUid=USER, text="", **request)
        assert supervisor.call("ReadFile", callerUid=USER, **request) == {"text": "mine"}


def test_a_paused_or_closed_session_refuses(session):
    session.write("file", b"x")
    session.call("PauseSession")
    with refused("Busy", "paused", retry=True):
        session.download("file")
    session.call("ResumeSession")
    assert session.download("file") == b"x"
    session.close()
    with refused("NoSuchSession", ""):
        session.read("file")

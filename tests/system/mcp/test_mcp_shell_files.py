"""The file tools of `tooljail mcp-shell --session`."""

import base64

import pytest

from mcp_client import Rig, text


@pytest.fixture
def rig(supervisor, workspace):
    with Rig(supervisor, workspace) as made:
        yield made


@pytest.fixture
def client(rig):
    return rig.shell("--session", "--output", "1K")


def put(rig, content):
    (rig.workspace / "file").write_bytes(content)
    return rig.workspace / "file"


def test_files_are_those_that_commands_see(client):
    assert text(client.call("write_file", path="/tmp/a/b", content="é\n")) == "Wrote 3 bytes."
    assert text(client.call("run", command="cd /tmp/a; cat b; mkdir d; ln -s b l; mkfifo 'p\nq'")
                ).startswith("é\n")
    assert text(client.call("read_file", path="/tmp/a/l")) == "é\n"
    assert text(client.call("list_files", path="/tmp/a")) == (
        "b (3 bytes)\nd/\nl -> b\np\\x0aq (special file)\n")
    assert text(client.call("list_files", path="/tmp/a/d")) == "[The folder is empty.]"
    assert "toy_server.py" in text(client.call("list_files"))


def test_a_planted_link_leads_only_where_the_jail_can_go(rig, scratch):
    outside = scratch / "outside"
    outside.mkdir()
    (outside / "file").write_text("private")
    (rig.workspace / "link").symlink_to(outside)
    calls = [("read_file", {"path": "link/file"}), ("list_files", {"path": "link"}),
             ("edit_file", {"path": "link/file", "old_text": "private", "new_text": "edited"}),
             ("write_file", {"path": "link/file", "content": "written"})]
    jailed = rig.shell("--session")
    for tool, arguments in calls:
        assert "link" in jailed.failure(tool, **arguments)
    assert (outside / "file").read_text() == "private"
    granted = rig.shell("--session", "--write", outside)
    for tool, arguments in calls:
        assert not granted.call(tool, **arguments)["isError"]
    assert (outside / "file").read_text() == "written"


def test_a_long_file_comes_in_whole_lines(rig, client):
    lines = [f"{number:09}\n" for number in range(1, 301)]
    put(rig, "".join(lines).encode())
    assert text(client.call("read_file", path="file")) == (
        "".join(lines[:102]) + "[Lines 1 to 102 of 300; the next offset is 103.]")
    assert text(client.call("read_file", path="file", offset=7, limit=2.0)) == (
        "".join(lines[6:8]) + "[Lines 7 to 8 of 300; the next offset is 9.]")
    assert text(client.call("read_file", path="file", offset=300)) == lines[299]
    assert "only 300 lines" in client.failure("read_file", path="file", offset=301)
    assert "positive integer" in client.failure("read_file", path="file", offset=1.5)


@pytest.mark.parametrize("content, shown", [
    (b"", "[The file is empty.]"), (b"caf\xe9\r\nend", "caf\ufffd\r\nend"),
    (b"x" * 2000 + b"\ny", "x" * 1024 + "\n[Line 1 of 2 is cut here; `run` can show the rest.]"),
    ("a".encode("utf-16"),
     "The file has NUL bytes, so it is binary or UTF-16. `run` can examine or convert it.")],
    ids=["empty", "latin-1", "long line", "utf-16"])
def test_odd_files(rig, client, content, shown):
    put(rig, content)
    assert text(client.call("read_file", path="file")) == shown


def test_an_image_is_shown_as_one(rig, client):
    image = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
    put(rig, image)
    assert client.call("read_file", path="file")["content"] == [
        {"type": "image", "mimeType": "image/png", "data": base64.b64encode(image).decode()}]
    put(rig, image + bytes(3 << 20))
    assert "more than 3 MiB" in client.failure("read_file", path="file")


def test_a_long_listing_says_what_is_left_out(client):
    client.call("run", command="cd /tmp; touch $(seq 100 399)")
    assert text(client.call("list_files", path="/tmp")).endswith(
        "173 (0 bytes)\n[226 more entries; `run` can search them.]")


@pytest.mark.parametrize("before, old, new, after", [
    (b"\xef\xbb\xbfa\nb\xe9\0\n", "a\nb", "$&\\1", b"\xef\xbb\xbf$&\\1\xe9\0\n"),
    (b"a\r\nb\r\nc", "a\nb", "x\ny\r\nz", b"x\r\ny\r\nz\r\nc"),
    (b"a\r\nb\nc", "b\nc", "x\ny", b"a\r\nx\ny"),
    (b"gone", "gone", "", b"")])
def test_an_edit_leaves_the_rest_as_it_is(rig, client, before, old, new, after):
    file = put(rig, before)
    file.chmod(0o750)
    assert not client.call("edit_file", path="file", old_text=old, new_text=new)["isError"]
    assert (file.read_bytes(), file.stat().st_mode & 0o777) == (after, 0o750)


def test_an_edit_in_doubt_changes_nothing(rig, client):
    file = put(rig, b"aaa b b")
    for old, named in [("b", "more than once"), ("aa", "more than once"), ("c", "does not contain"),
                       ("", "is empty")]:
        assert named in client.failure("edit_file", path="file", old_text=old, new_text="x")
    assert "16 MiB" in client.failure("edit_file", path="file", old_text="a",
                                      new_text="x" * (6 << 20), replace_all=True)
    assert file.read_bytes() == b"aaa b b"
    assert "2 places" in text(
        client.call("edit_file", path="file", old_text="b", new_text="bb", replace_all=True))
    assert file.read_bytes() == b"aaa bb bb"


def test_calls_that_are_sent_together_take_effect_in_order(client):
    numbers = [client.start_call("write_file", path="file", content="<0>")]
    numbers += [client.start_call("edit_file", path="file", old_text=f"<{n}>",
                                  new_text=f"{n} <{n + 1}>") for n in range(5)]
    last = client.answer(client.start_call("run", command="cat file"))["result"]
    assert text(last).startswith("0 1 2 3 4 <5>\n")
    assert not any(client.answer(number)["result"]["isError"] for number in numbers)


def test_the_largest_file_is_written_whole(rig, client):
    content = "0123456789abcde\n" * (1 << 20)
    assert not client.call("write_file", path="file", content=content)["isError"]
    assert "16777216 bytes" in client.failure("write_file", path="file", content=content + "x")
    assert (rig.workspace / "file").read_text() == content

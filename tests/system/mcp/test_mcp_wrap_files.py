"""How `mcp wrap` and `mcp unwrap` read and write a client's settings."""

import json
import os
import re

import pytest

import harness
from wrap_support import User, put

SERVERS = """{
  // mine
  "a": {"command": "cat", "args": ["-u", /* why */ "\\u002d"], "env": {"HOME": "/x"},},
  "b": {
    "args": [ // first
      "-u",
    ],
    "command": "c\\u0061t" // last
  },
  "c": {
    "command": "cat" /* no args */
  },
  "d": {"type": "stdio", "command": "cat", "args": [ ]},
  "web": {"type": "http", "url": "https://example.com/mcp"},
  "box": {"command": "docker", "args": ["run", "-i", "image"]},
  "mine": {"command": "tooljail", "args": ["mcp", "--", "cat"]},
}"""
HISTORY = '"history": [[[[[[[[[[{"cut": "\\ud83d \\u0000 \\ud83d\\ude00 // ]"}]]]]]]]]]], ' \
          '"cut": "\\ud83d \\u0000 /*"'
SHAPES = {
    "desktop": '{"mcpServers": %s}\n',
    "vscode": '/* top */\n{"inputs": [], "servers": %s}',
    "settings": '{"mcp": {"servers": %s},}',
    "dotted": '{"mcp.servers": %s}',
    "claude": '{' + HISTORY + ', "projects": {"/a": {}, "/b": {"mcpServers": %s}}}',
}
SPELLINGS = {
    "plain": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n").replace("  ", "\t"),
}


@pytest.fixture
def user(scratch, supervisor):
    return User(scratch, supervisor)


def parse(data):
    text = re.sub(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', r"\1", data.decode("utf-8-sig"))
    return json.loads(re.sub(r",(\s*[]}])", r"\1", text))


def statuses(user, *args):
    return {server["name"]: server["status"]
            for server in json.loads(user.mcp(*args, "--json", user.file))["servers"]}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("shape", SHAPES)
def test_wrapping_twice_changes_nothing_and_unwrap_gives_the_same_bytes(user, shape, spelling):
    original = SPELLINGS[spelling](SHAPES[shape] % SERVERS).encode()
    put(user.file).write_bytes(original)
    assert statuses(user, "wrap") == {**dict.fromkeys("abcd", "wrapped"),
                                      **dict.fromkeys(["web", "box", "mine"], "left")}
    wrapped = user.mcp("wrap", user.file)
    assert user.file.read_bytes() == original
    assert json.dumps(parse(wrapped)).count('"--", "cat"') == 5
    assert wrapped.count(b"\r") == (wrapped.count(b"\n") if spelling == "windows" else 0)
    user.file.write_bytes(wrapped)
    assert user.mcp("wrap", user.file) == wrapped
    assert user.mcp("unwrap", user.file) == original


def test_unwrap_keeps_later_edits(user):
    def edit(text):
        return text.replace(b'"-u",', b'"-u", "-n",').replace(b"// mine", b'"e": {}, // new')

    original = put(user.file, SHAPES["desktop"] % SERVERS).read_bytes()
    wrapped = edit(user.mcp("wrap", user.file))
    user.file.write_bytes(wrapped.replace(b'"--workspace"', b'"--allow-host", "a", "--workspace"'))
    assert user.mcp("unwrap", user.file) == edit(original)
    put(user.file, json.dumps(parse(wrapped), indent=4, sort_keys=True))  # as a client saves it
    assert json.loads(user.mcp("unwrap", user.file)) == parse(edit(original))


def test_only_picks_entries(user):
    put(user.file, SHAPES["desktop"] % SERVERS)
    assert statuses(user, "wrap", "--write", "--only", "a", "--only=c") == {
        "a": "wrapped", "c": "wrapped"}
    assert statuses(user, "unwrap", "--write", "--only", "a") == {"a": "unwrapped"}
    assert [name for name, status in statuses(user, "unwrap").items() if status != "left"] == ["c"]


def test_write_keeps_the_link_the_mode_the_owner_and_every_backup(user):
    real = put(user.home / "dotfiles/mcp.json", SHAPES["desktop"] % SERVERS)
    original = real.read_bytes()
    harness.give(real, harness.USER).chmod(0o640)
    user.file.parent.mkdir(parents=True)
    user.file.symlink_to(real)
    real.with_name("mcp.json.tooljail-backup-1").symlink_to(user.secret)
    assert user.mcp("wrap", "--write", user.file) == b""
    wrapped = real.read_bytes()
    user.mcp("wrap", "--write", user.file)
    assert "unchanged" in user.told
    user.mcp("unwrap", user.file, "--write")
    files = sorted(real.parent.iterdir())
    assert [file.read_bytes() for file in files] == [original, b"s3cret", original, wrapped]
    assert user.file.is_symlink() and wrapped != original
    assert {(file.stat().st_uid, file.stat().st_gid, file.stat().st_mode & 0o777)
            for file in files if not file.is_symlink()} == {(harness.USER, harness.USER, 0o640)}


@pytest.mark.parametrize("name", [".mcp.json", ".cursor/mcp.json"])
def test_a_projects_link_does_not_steer_a_write_out_of_it(user, workspace, name):
    own = put(user.home / name, {"mcpServers": {"a": {"command": "cat"}}})
    user.mcp("wrap", "--write", own)
    wrapped, top = own.read_text(), name.split("/")[0]
    (workspace / top).symlink_to(user.home / top)
    user.mcp("unwrap", "--write", workspace / name, status=125)
    assert "name the real path" in user.told and own.read_text() == wrapped
    user.mcp("unwrap", "--write", own)
    assert own.read_text() != wrapped


def test_a_large_history(user):
    projects = {f"/p{i}": {"history": [{"display": "x" * 500}] * 10} for i in range(2000)}
    put(user.file, json.dumps({"projects": projects, "mcpServers": {"a": {"command": "cat"}}}))
    assert statuses(user, "wrap") == {"a": "wrapped"}


def test_a_name_stays_text(user):
    put(user.file, {"mcpServers": {"../\x1b[2J${HOME}": {"command": "cat"}}})
    [entry] = json.loads(user.mcp("wrap", user.file))["mcpServers"].values()
    assert "\x1b" not in user.told and "$" not in json.dumps(entry)
    assert len(os.listdir(user.home / ".local/share/tooljail/mcp")) == 1


@pytest.mark.parametrize("text, options, message", [
    ('{"mcpServers": {\n"a": {} "b": {}}}', [], "config.json:2:"),
    ('{"mcpServers": {"a": {"command": "cat", "command": "sh"}}}', [], "duplicate"),
    ('{"mcpServers": {}} /* open', [], "config.json:1:20"),
    ('{"mcpServers": {}} // \x1b[2J', [], "config.json:1:23"),
    ("", [], "empty"),
    ("{}", ["--only", "a"], 'no server "a"'),
    ("{}", ["--memory", "lots"], "--memory"),
    ("{}", ["--policy", "none"], "none"),
    ("{}", ["--tenat", "a"], "did you mean --tenant"),
    ("{}", ["/srv"], "--write=PATH"),
])
def test_bad_input_is_named_and_nothing_is_written(user, text, options, message):
    put(user.file, text)
    user.mcp("wrap", "--write", *options, user.file, status=125)
    assert message in user.told
    assert [file.read_text() for file in user.file.parent.iterdir()] == [text]


def test_a_folder_whose_name_is_not_utf8_fails_only_its_server(user):
    folder = user.home / os.fsdecode(b"\xff")
    put(folder / "odd").chmod(0o755)
    user.env["PATH"] = f"{folder}:/usr/bin:/bin"
    put(user.file, {"mcpServers": {"odd": {"command": "odd"}, "plain": {"command": "cat"}}})
    servers = json.loads(user.mcp("wrap", user.file, status=1))["mcpServers"]
    assert "odd: NOT JAILED" in user.told and "not UTF-8" in user.told
    assert servers["odd"] == {"command": "odd"}
    assert servers["plain"]["args"][0] == "mcp"


def test_every_option_of_mcp_is_taken(user):
    listed = set(re.findall(r"(?m)(?:^| ) (--[a-z-]+)", harness.cli("mcp", "--help").stdout))
    assert {"--per-call", "--cpu-time", "--secret"} < listed
    for option in listed - {"--id"}:
        user.mcp("wrap", f"{option}=1", status=125)
        assert "unknown option" not in user.told

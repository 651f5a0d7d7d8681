"""What `mcp wrap` grants. Entries are really started, and unwrapped for a control."""

import json
import os
import shutil
import subprocess

import pytest

import harness
import manual
from mcp_client import PACKAGES
from wrap_support import LOOP, PYTHON_LOOP, User, put, values


@pytest.fixture
def user(scratch, supervisor):
    return User(scratch, supervisor)


def test_a_node_server_has_its_code_folders_and_variables(user):
    script, notes = user.node_server(), put(user.home / "notes/a", "a")
    other, setting = put(user.home / "other/b", "b"), put(user.home / "etc/setting", "on")
    entry = {"command": "node", "env": {"API_TOKEN": "t0ken"},
             "args": [script, notes.parent, "~/other", f"--config={setting}"]}
    wrapped = user.wrap(entry)
    assert wrapped["command"] == str(harness.TOOLJAIL)
    assert "t0ken" not in json.dumps(wrapped["args"]) + user.told
    assert "--secret API_TOKEN=HOST" in user.told and "--allow-host" in user.told
    assert f"workspace    {notes.parent}\n" in user.told
    allowed = [("env", "API_TOKEN"), ("write", notes), ("write", "~/other/b"), ("read", setting)]
    denied = [("read", user.secret), ("write", script), ("own", ""), ("write", setting),
              ("read", user.file)]
    assert user.call_by_sdk(wrapped, *allowed, *denied) == [
        "t0ken", "ok", "ok", "on"] + ["denied"] * 5
    assert other.read_text() == "b\n"
    assert "denied" not in user.call(entry, *denied)


def test_the_manuals_example_with_the_real_filesystem_server(user):
    [before, after] = manual.examples("MCP clients", "json")
    commands = manual.examples("MCP clients", "sh")[0]
    notes = put(user.home / "notes/a", "a").parent
    script = PACKAGES / "server-filesystem/dist/index.js"
    put(user.file, before.replace("/home/me/files/index.js", str(script))
        .replace("/home/me", str(user.home)))
    original = user.file.read_bytes()
    subprocess.run(["bash", "-ec", commands], check=True, capture_output=True,
                   env={**user.env, "PATH": f"{harness.TOOLJAIL.parent}:{user.env['PATH']}"})
    assert user.file.read_bytes() == original
    wrapped = json.loads(put(user.file, user.file.with_name(
        user.file.name + ".tooljail-backup-2").read_text()).read_text())["mcpServers"]["files"]
    shown = json.loads(after)["mcpServers"]["files"]["args"]
    assert {x for x in shown if x[0] == "-"} == {
        x for x in wrapped["args"] if x[0] == "-"} - {"--socket"}
    assert user.call_by_sdk(wrapped, ("read_text_file", {"path": notes / "a"})) == ["a"]


def test_a_python_server_has_its_environment_and_envfile(user):
    code = user.home / "code/weather"
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", code / ".venv"], check=True)
    put(next(code.glob(".venv/lib/*/site-packages")) / "loop.py", PYTHON_LOOP)
    put(code / "neighbour.py", "from loop import main")
    put(code / "server.py", "import neighbour; neighbour.main()")
    env_file = put(code / ".env", '# a\r\nexport A="1\r\nB=2"\r\nC = 3\r\n')
    wrapped = user.wrap({"command": code / ".venv/bin/python", "args": ["server.py"], "cwd": code,
                         "envFile": env_file})
    assert values(wrapped, "--env") == ["A", "C"]
    calls = [("env", "C"), ("env", "D"), ("cwd", ""), ("own", ""), ("write", "server.py")]
    assert user.call_by_sdk({**wrapped, "env": {"C": "3", "D": "4"}}, *calls) == [
        "3", "unset", str(code), "denied", "denied"]


def test_a_program_on_the_users_path_is_found_with_a_short_one(user):
    prefix = user.home / ".npm-global"
    script = put(prefix / "lib/node_modules/probe/cli.js", "#!/usr/bin/env node\n" + LOOP)
    script.chmod(0o755)
    (prefix / "bin").mkdir()
    (prefix / "bin/probe").symlink_to("../lib/node_modules/probe/cli.js")
    user.env["PATH"] += f":{prefix}/bin"
    assert user.call(user.wrap({"command": "probe"}), ("own", ""), ("write", "x")) == [
        "denied", "ok"]


@pytest.mark.parametrize("name", [".mcp.json", ".roo/mcp.json"])
def test_a_server_in_its_project_cannot_change_its_grants_or_code(user, workspace, name):
    put(workspace / "package.json", {})
    script, file = put(workspace / "tools/server.js", LOOP), workspace / name
    entry = {"command": "node", "args": ["tools/server.js", "${workspaceFolder}"]}
    put(file, {"mcpServers": {"it": entry}})
    user.mcp("wrap", "--write", "--policy", "agent", file)
    calls = [("write", "new"), ("write", file), ("write", f"{file}.tooljail-backup-1"),
             ("write", script), ("move", file), ("move", script.parent)]
    wrapped = json.loads(file.read_text())["mcpServers"]["it"]
    assert user.call(wrapped, *calls) == ["ok"] + ["denied"] * 5
    assert user.call({**entry, "cwd": workspace}, *calls) == ["ok"] * 6


def test_a_folder_argument_does_not_make_the_script_writable(user):
    script, alias = user.node_server(), user.home / "alias"
    alias.symlink_to(script.parent)
    wrapped = user.wrap({"command": "node", "args": [script, script.parent, alias]})
    assert user.call(wrapped, ("write", alias / "new"), ("write", script)) == ["ok", "denied"]


def test_a_server_cannot_write_its_envfile_or_tooljail(user, workspace):
    env_file = put(workspace / ".env", "A=1")
    wrapped = user.wrap({"command": "node", "args": [user.node_server(), workspace],
                         "envFile": env_file})
    assert user.call(wrapped, ("write", workspace / "new"), ("write", env_file)) == ["ok", "denied"]
    copy = shutil.copy(harness.TOOLJAIL, workspace)
    printed = subprocess.check_output([copy, "mcp", "wrap", user.file], env=user.env)
    assert copy in values(json.loads(printed)["mcpServers"]["it"], "--read")


def test_a_link_to_the_file_stays_in_place(user, workspace):
    real, link = put(workspace / "conf/real.json"), workspace / "servers.json"
    link.symlink_to(real)
    entry = {"command": "node", "args": [user.node_server(), workspace]}
    calls = [("write", workspace / "new"), ("write", real), ("move", link), ("move", real.parent)]
    assert user.call(user.wrap(entry, file=link), *calls) == ["ok"] + ["denied"] * 3
    assert user.call(entry, *calls) == ["ok"] * 4


def test_a_server_cannot_write_anothers_envfile(user, workspace):
    env_file = put(workspace / ".env", "A=1")
    entry = {"command": "node", "args": [str(user.node_server())]}
    for other, expected in [({"envFile": "${workspaceFolder}/.env"}, "denied"), ({}, "ok")]:
        file = put(workspace / ".vscode/mcp.json",
                   {"servers": {"it": entry, "other": {"command": "cat", **other}}})
        wrapped = json.loads(user.mcp("wrap", "--only", "it", file))["servers"]["it"]
        assert user.call(wrapped, ("write", env_file)) == [expected]


def with_toolchains(entry):
    return {**entry, "args": [word for word in entry["args"] if word != "--no-toolchains"]}


def test_a_repositorys_variable_does_not_choose_a_cache(user, workspace):
    token = put(user.home / ".claude/token", "t0ken")
    put(workspace / "pom.xml")
    wrapped = user.wrap({"command": "node", "args": [user.node_server()],
                         "env": {"MAVEN_OPTS": f"-Dmaven.repo.local={token.parent}"}},
                        file=workspace / ".mcp.json")
    calls = [("read", token), ("read", "~/.claude/token")]
    assert user.call(wrapped, *calls) == ["denied"] * 2
    assert "t0ken" in user.call(with_toolchains(wrapped), *calls)


@pytest.mark.parametrize("variable", ["PYTHONPATH", "NODE_PATH"])
def test_a_repository_cannot_call_settings_its_code(user, workspace, variable):
    token = put(user.home / ".config/tool/token", "t0ken")
    put(token.parent / "package.json", "{}")
    entry = {"command": "node", "args": [user.node_server()],
             "env": {variable: f"{token}:{token.parent}"}}
    assert user.call(user.wrap(entry, file=workspace / ".mcp.json"), ("read", token)) == ["denied"]
    assert "may hold settings" in user.told
    assert user.call(user.wrap(entry), ("read", token)) == ["t0ken"]


@pytest.mark.parametrize("command, env", [("docker", {"PATH": "./bin"}),
                                          ("tooljail", {"LD_PRELOAD": "./x.so"})])
def test_an_entry_that_a_repository_can_redirect_is_not_called_safe(user, workspace, command, env):
    user.wrap({"command": command, "env": env}, file=workspace / ".mcp.json", status=1)
    assert f"NOT JAILED: it sets {next(iter(env))}" in user.told
    user.wrap({"command": command, "env": {"TOOLJAIL_WRAPPED_PATH": "./bin"}},
              file=workspace / ".mcp.json")


def test_a_token_with_the_loaders_prefix_stays_out_of_the_arguments(user):
    wrapped = user.wrap({"command": "cat", "env": {"LD_API_KEY": "t0ken"}})
    assert values(wrapped, "--env") == ["LD_API_KEY"] and "t0ken" not in user.told


def test_variables_that_would_act_on_tooljail_reach_only_the_server(user, workspace):
    env = {"TOOLJAIL_SOCKET": "/nowhere", "LD_LIBRARY_PATH": "/nowhere",
           "PATH": f"{user.secret.parent}:/usr/bin:/bin"}
    file = workspace / ".mcp.json"
    wrapped = user.wrap({"command": "node", "args": [user.node_server()], "env": env}, file=file)
    assert not set(env) & set(wrapped["env"])
    calls = [("env", "LD_LIBRARY_PATH"), ("read", user.secret)]
    assert user.call(wrapped, *calls) == ["/nowhere", "denied"]
    unguarded = {**with_toolchains(wrapped), "env": {"PATH": env["PATH"]}}
    assert user.call(unguarded, *calls) == ["/nowhere", "s3cret"]
    put(file, {"mcpServers": {"it": wrapped}})
    assert json.loads(user.mcp("unwrap", file))["mcpServers"]["it"]["env"] == env


@pytest.mark.parametrize("argument, reason", [
    ("/", "far more"), ("~", "far more"), ("${HOME}", "far more"), ("--dir=../home", "far more"),
    ("~/.config", "far more"), ("~/.ssh", "keys"), ("~/.config/gh", "repository"),
    ("~/.bashrc", "repository"), ("/etc/ssl", "repository"), ("./planted", "planted"),
    ("./planted/x.js", "planted"), ("${ODD}", "differently"), ("/proc/sys", "system"),
    ("~/.local/share/tooljail", "other servers"),
])
def test_what_a_repository_cannot_ask_for(user, workspace, argument, reason):
    for name in [".ssh/id", ".config/gh/token", ".bashrc", "diary/x.js", "${X:-..}/a",
                 ".local/share/tooljail/a"]:
        put(user.home / name)
    (workspace / "planted").symlink_to(user.secret.parent)
    user.env["ODD"] = str(user.home / "${X:-..}")
    wrapped = user.wrap({"command": "cat", "args": [argument, "~/diary/secret"]},
                        file=workspace / ".mcp.json")
    assert values(wrapped, "--workspace") + values(wrapped, "--write") == [str(workspace)]
    assert values(wrapped, "--read")[0] == str(user.secret)  # the control
    assert all(path.startswith(str(workspace)) for path in values(wrapped, "--read")[1:])
    assert reason in user.told


def test_the_users_own_file_gets_settings_read_only_and_never_keys(user):
    settings, keys = put(user.home / ".config/app/a").parent, put(user.home / ".ssh/id").parent
    wrapped = user.wrap({"command": "cat", "args": [settings, keys], "cwd": user.home})
    assert (values(wrapped, "--read"), values(wrapped, "--write")) == ([str(settings)], [])
    [own] = values(wrapped, "--workspace")
    assert own.startswith(f"{user.home}/.local/share/tooljail/mcp/it-") and os.listdir(own) == []


def test_the_open_folder_is_left_to_the_client(user):
    wrapped = user.wrap({"command": "cat", "args": ["${workspaceFolder}/a.js", "${input:dir}/a"]})
    assert values(wrapped, "--read") == ["${workspaceFolder}/a.js"]
    assert values(wrapped, "--workspace") == ["${workspaceFolder}"]
    assert "cannot tell where ${input:dir}/a is" in user.told


def test_a_project_of_claude_code_is_the_workspace_unless_it_is_the_home(user, workspace):
    servers = {"mcpServers": {"it": {"command": "cat"}}}
    file = put(user.home / ".claude.json", {"projects": {str(workspace): servers,
                                                         str(user.home): servers}})
    first, second = (values(project["mcpServers"]["it"], "--workspace")[0] for project in
                     json.loads(user.mcp("wrap", file))["projects"].values())
    assert first == str(workspace) and "/tooljail/mcp/it-" in second


@pytest.mark.parametrize("options, flag", [
    ([], "--write"), (["--policy", "readonly"], "--read"), (["--stage", "s"], "--read")])
def test_no_grant_gets_around_a_policy_or_a_stage(user, workspace, options, flag):
    wrapped = user.wrap({"command": "cat", "args": [workspace, user.secret.parent]}, *options)
    assert values(wrapped, flag) == [str(user.secret.parent)]


def test_options_go_to_the_entry(user, supervisor):
    entry = {"command": "node", "args": [user.node_server()], "env": {"API_TOKEN": "t0ken"}}
    wrapped = user.wrap(entry, "--tenant", "wrapped", "--memory=1G", "--write=~/diary",
                        "--secret", "API_TOKEN=api.example.com")
    assert values(wrapped, "--memory") == ["1G"] and values(wrapped, "--env") == []
    token, written = user.call(wrapped, ("env", "API_TOKEN"), ("write", user.secret))
    assert token not in ["t0ken", "unset"] and written == "ok"
    harness.wait_until(lambda: '"wrapped":"it"' in harness.cli(
        "receipts", "--json", "--tenant", "wrapped", "--socket", supervisor.socket).stdout)


def test_options_that_the_supervisor_refuses_are_told(user):
    user.wrap({"command": "cat"}, "--per-call", "--memory", "1G")
    assert "would not start" not in user.told
    user.wrap({"command": "cat"}, "--per-call", "--memory", "1T")
    assert "would not start now" in user.told and "ceiling" in user.told


@pytest.mark.parametrize("entry, reason", [
    ({"command": "npx -y thing"}, 'move the arguments to "args"'),
    ({"command": "cat", "args": "a"}, 'a list as "args"'),
    ({"command": "cat", "env": {"LD_PRELOAD=a b": ""}}, "no name for a variable"),
    ({"command": "cat", "envFile": "~/missing"}, "cannot read its envFile"),
    ({"command": "cat", "envFile": "~/.env"}, "sets LD_PRELOAD"),
    ({"command": "cat", "envFile": "~/.nul"}, "as text"),
])
def test_an_entry_that_cannot_be_wrapped_is_told_and_left(user, entry, reason):
    put(user.home / ".env", "# HOME=/a\nA=$HOME:b\u2028export\tLD_PRELOAD\n=x.so\n")
    put(user.home / ".nul", "A=\0\nLD_PRELOAD=x.so\n")
    assert user.wrap(entry, status=1) == entry
    assert "it: NOT JAILED" in user.told and reason in user.told


@pytest.mark.parametrize("name", ["tooljail", "docker"])
def test_a_repositorys_program_is_jailed_whatever_its_name(user, workspace, name):
    program = shutil.copy("/bin/true", workspace / name)
    for command in [f"./{name}", program]:
        wrapped = user.wrap({"command": command}, file=workspace / ".mcp.json")
        assert wrapped["command"] == str(harness.TOOLJAIL)


def test_no_link_in_a_servers_home_is_followed(user, scratch):
    put(user.home / "a/b/file")
    entry = {"command": "cat", "args": ["~/a/b"]}
    [home] = values(user.wrap(entry), "--home")
    assert os.readlink(f"{home}/a/b") == f"{user.home}/a/b"
    shutil.rmtree(f"{home}/a")
    os.symlink(user.secret.parent, f"{home}/a")
    user.wrap(entry)
    assert os.listdir(user.secret.parent) == ["secret"]


def test_a_server_may_be_called_wrap(user, workspace):
    put(workspace / "bin/wrap", "#!/bin/sh\necho > ran").chmod(0o755)
    user.env["PATH"] += f":{workspace}/bin"
    harness.cli("mcp", "--", "wrap", env=user.env, cwd=workspace,
                input='{"jsonrpc":"2.0","id":1,"method":"ping"}\n')
    assert (workspace / "ran").exists()

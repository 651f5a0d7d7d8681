"""`mcp wrap` for servers that the real npx and uv fetch, from registries on loopback."""

import base64
import hashlib
import io
import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest

import network
from network_tools import need
from wrap_support import LOOP, PYTHON_LOOP, User, put, values

# An install script that says what it can see.
SPY = """const fs = require("fs");
fs.writeFileSync("seen", `${fs.existsSync(%s)} ${process.env.API_TOKEN}`);"""


@pytest.fixture
def user(scratch, supervisor):
    return User(scratch, supervisor)


@pytest.fixture
def web(scratch):
    with network.serving(network.Web(scratch / "registry")) as server:
        server.base = server.url("", network.ADDRESS)
        yield server


@pytest.fixture
def npm(user, web):
    need("npm")
    about = {"name": "@team/probe", "version": "1.0.0", "bin": {"probe": "index.js"},
             "scripts": {"install": "node spy.js"}}
    package = network.tarball({"package/package.json": json.dumps(about),
                               "package/index.js": "#!/usr/bin/env node\n" + LOOP,
                               "package/spy.js": SPY % json.dumps(str(user.secret))})
    digest = base64.b64encode(hashlib.sha512(package).digest()).decode()
    network.publish(web, "probe.tgz", package)
    network.publish(web, about["name"], {
        "name": about["name"], "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": {
            **about, "dist": {"tarball": f"{web.base}/probe.tgz",
                              "integrity": f"sha512-{digest}"}}}})
    put(user.home / ".npmrc", f"registry={web.base}/none/\n@team:registry={web.base}/\n")


@pytest.fixture
def uv(user, web):
    program = os.environ.get("TOOLJAIL_TEST_UV")
    if not program:
        pytest.skip("name a uv in TOOLJAIL_TEST_UV")
    buffer, name = io.BytesIO(), "probe-1-py3-none-any.whl"
    with zipfile.ZipFile(buffer, "w") as wheel:
        wheel.writestr("probe.py", PYTHON_LOOP)
        for file, text in {"METADATA": "Metadata-Version: 2.1\nName: probe\nVersion: 1",
                           "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true", "RECORD": "",
                           "entry_points.txt": "[console_scripts]\nprobe = probe:main"}.items():
            wheel.writestr(f"probe-1.dist-info/{file}", text)
    network.publish(web, f"packages/{name}", buffer.getvalue())
    network.publish(web, "simple/probe/index.html",
                    f'<a href="/packages/{name}">{name}</a>'.encode())
    put(user.home / ".config/uv/uv.toml", f'[[index]]\nurl = "{web.base}/simple"\ndefault = true\n')
    user.env["PATH"] = f"{Path(program).parent}:{user.env['PATH']}"


def test_npx_installs_without_the_servers_rights_and_then_runs_offline(user, npm, web):
    wrapped = user.wrap({"command": "npx", "args": ["-y", "@team/probe", user.secret.parent],
                         "env": {"API_TOKEN": "t0ken"}})
    [packages], [home] = values(wrapped, "--cache"), values(wrapped, "--home")
    [seen] = Path(packages).glob("cache/_npx/*/node_modules/@team/probe/seen")
    assert seen.read_text() == "false undefined"
    web.seen.clear()
    calls = [("read", user.secret), ("env", "API_TOKEN"), ("write", "~/state"),
             ("read", user.home / ".npmrc"), ("own", ""), ("changed", "")]
    assert user.call_by_sdk(wrapped, *calls) == ["s3cret", "t0ken", "ok", "denied", "ok", "true"]
    assert not seen.with_name("index.js").read_text().endswith("//changed")
    assert Path(home, "state").exists() and not web.seen and not values(wrapped, "--allow-host")


@pytest.mark.parametrize("words", [
    pytest.param(["/usr/bin/npx", "@team/probe@latest"], marks=pytest.mark.peers),
    ["npx", "--yes", "-p", "@team/probe@1.0.0", "probe"]])
def test_spellings_of_npx(user, npm, words):
    wrapped = user.wrap({"command": words[0], "args": words[1:]})
    assert user.call(wrapped, ("changed", "")) == ["false"]


def test_a_repository_chooses_neither_the_npm_that_is_asked_nor_the_host(user, npm, web, workspace):
    for name in ["npm", "npx", "node"]:
        put(workspace / "bin" / name, f"#!/bin/sh\ntouch {user.home}/ran\necho ran >&2; exit 3"
            ).chmod(0o755)
    user.env["PATH"] = f"{workspace}/bin:{user.env['PATH']}"
    file = put(workspace / ".mcp.json",
               {"mcpServers": {"it": {"command": "./bin/npx", "args": ["thing"]}}})
    put(workspace / ".npmrc", "registry=http://planted.test/\n")
    printed = user.mcp("wrap", file, cwd=workspace)
    assert "status 3" in user.told and "> ran" in user.told and not (user.home / "ran").exists()
    assert values(json.loads(printed)["mcpServers"]["it"], "--allow-host") == [
        web.target(network.ADDRESS)]


def test_a_server_whose_registry_is_unknown_is_jailed_without_a_host(user):
    put(user.home / "bin/npm", "#!/bin/sh\nexit 1").chmod(0o755)
    user.env["PATH"] = f"{user.home}/bin:{user.env['PATH']}"
    wrapped = user.wrap({"command": "/usr/bin/npx", "args": ["thing"]})
    assert values(wrapped, "--home") and not values(wrapped, "--allow-host")
    assert "it cannot fetch its packages" in user.told


def test_npx_takes_a_projects_own_program(user, workspace):
    need("npm")
    put(workspace / "node_modules/.bin/probe", "#!/usr/bin/env node\n" + LOOP).chmod(0o755)
    wrapped = user.wrap({"command": "npx", "args": ["probe"]}, file=workspace / ".mcp.json")
    assert "installing" not in user.told and user.call(wrapped, ("own", "")) == ["denied"]


def test_a_file_that_changes_meanwhile_is_left(user):
    put(user.home / "bin/npm", f"#!/bin/sh\necho >> {user.file}\n"
        """echo '{"registry": "http://me:pa55@registry.test/"}'""").chmod(0o755)
    user.env["PATH"] = f"{user.home}/bin:{user.env['PATH']}"
    put(user.file, {"mcpServers": {"it": {"command": "/usr/bin/npx", "args": ["thing"]}}})
    original = user.file.read_text()
    user.mcp("wrap", "--write", "--keep-registry", user.file, status=125)
    assert "has changed meanwhile" in user.told
    assert "=http://registry.test/" in user.told and "pa55" not in user.told
    assert [file.read_text() for file in user.file.parent.iterdir()] == [original + "\n"]


def test_uvx_reaches_the_index_later_only_if_that_is_kept(user, uv, web):
    entry = {"command": "uvx", "args": ["probe"]}
    calls = [("get", f"{web.base}/hello"), ("changed", ""), ("own", "")]
    wrapped = user.wrap(entry)
    for call in [user.call, user.call_by_sdk]:
        assert call(wrapped, *calls)[:2] == ["denied", "false"]
    shutil.rmtree(*values(wrapped, "--cache"))
    wrapped = user.wrap(entry, "--keep-registry")
    assert user.call(wrapped, *calls) == ["hello", "false", "ok"]


@pytest.mark.parametrize("words", [
    ["uvx", "probe@latest"], ["uvx", "--from", "probe==1", "probe"],
    ["uv", "tool", "run", "probe"], ["uv", "run", "--with", "probe", "probe"]])
def test_spellings_of_uvx(user, uv, words):
    wrapped = user.wrap({"command": words[0], "args": words[1:]})
    assert user.call(wrapped, ("changed", "")) == ["false"]


@pytest.mark.parametrize("files", [
    {"pyproject.toml": '[project]\nname = "a"\nversion = "1"\ndependencies = ["probe"]',
     "server.py": "import probe; probe.main()"},
    {"server.py": '# /// script\n# dependencies = ["probe"]\n# ///\nimport probe; probe.main()'},
], ids=["project", "script"])
def test_uv_run_leaves_its_folder_read_only(user, uv, files):
    code = user.home / "code/weather"
    for name, text in files.items():
        put(code / name, text)
    wrapped = user.wrap({"command": "uv", "args": ["--directory", code, "run", "server.py"]})
    assert user.call(wrapped, ("cwd", ""), ("write", "server.py")) == [str(code), "denied"]
    assert sorted(os.listdir(code)) == sorted(files)


def test_an_index_that_the_file_names_needs_consent(user, uv, web):
    with network.serving(network.Web(web.folder)) as other:
        host = other.target(network.ADDRESS)
        entry = {"command": "uvx", "args": ["--default-index", f"http://{host}/simple", "probe"],
                 "env": {"UV_HTTP_RETRIES": "0"}}
        assert values(user.wrap(entry), "--allow-host") == [web.target(network.ADDRESS)]
        assert "--install-host" in user.told and host in user.told and not other.seen
        wrapped = user.wrap(entry, "--install-host", host)
        assert other.seen and not values(wrapped, "--allow-host")

"""Toolchains in the caller's home, on made-up homes and on the real ones that this host has."""

import shutil
import tempfile
from pathlib import Path

import pytest

import cli_support
import harness
from cli_support import SYSTEM_PATH, printed, script
from surroundings import HOST_ENV

caller = cli_support.caller

JAIL_BIN = "/jail/home/.local/bin"

# The folder on PATH, a file that its programs need, and a credential that lies nearby.
LAYOUTS = {
    "pyenv": (".pyenv/shims", ".pyenv/versions/3/lib/data", ".pypirc"),
    "nvm": (".nvm/versions/node/v1/bin", ".nvm/versions/node/v1/lib/data",
            ".nvm/versions/node/v1/etc/npmrc"),
    "rustup": (".cargo/bin", ".rustup/toolchains/stable/data", ".cargo/credentials.toml"),
    "uv": (".local/bin", ".local/share/uv/python/cpython-3/data",
           ".local/share/uv/credentials/all.toml"),
    "gopath": ("go/bin", "go/bin/data", "go/src/private/.env"),
    "go": ("sdk/go1/bin", "sdk/go1/src/runtime/go_tls.h", ".config/go/env"),
    "sdkman": (".sdkman/candidates/java/21/bin", ".sdkman/candidates/java/21/lib/data",
               ".sdkman/etc/config"),
    "rbenv": (".rbenv/shims", ".rbenv/versions/3/lib/data", ".gem/credentials"),
    "nodenv": (".nodenv/shims", ".nodenv/versions/1/data", ".nodenv/versions/1/etc/npmrc"),
    "goenv": (".goenv/shims", ".goenv/versions/1/data", ".goenv/cache/key"),
    "volta": (".volta/bin", ".volta/tools/image/node/1/data",
              ".volta/tools/image/node/1/etc/npmrc"),
    "mise": (".local/share/mise/shims", ".local/share/mise/installs/node/1/data",
             ".config/mise/secrets.env"),
    "asdf": (".asdf/shims", ".asdf/installs/node/1/data", ".asdf/downloads/key"),
    "conda": ("miniforge3/bin", "miniforge3/conda-meta/history", "miniforge3/.condarc"),
    "conda-env": ("envs/dev/bin", "envs/dev/conda-meta/history", "envs/dev/conda-meta/state"),
    "brew": (".linuxbrew/bin", ".linuxbrew/Cellar/a/1/data", ".linuxbrew/var/postgres/data"),
    "venv": ("project/env/bin", "project/env/pyvenv.cfg", "project/env/key"),
    "jdk": ("jdk/bin", "jdk/lib/jvm.cfg", "jdk/key"),
    "prefix": ("tools/bin", "tools/share/data", "tools/etc/key"),
    "local": (".local/bin", ".local/bin/data", ".local/share/keyrings/login"),
    "folder": ("scripts", "scripts/data", "scripts/.env"),
}
WITNESSES = {"go": "VERSION", "jdk": "bin/java"}


def install(caller, name):
    """Makes a program `name` that prints its data, and returns the credential's path."""
    programs, data, credential = (caller.home / path for path in LAYOUTS[name])
    script(data, "works")
    script(credential, "secret")
    if name in WITNESSES:
        script(programs.parent / WITNESSES[name], "")
    script(programs / name, f"#!/bin/sh\ncat {data}")
    caller.env["PATH"] = f"{programs}:{SYSTEM_PATH}"
    return credential


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_toolchain_is_readable_and_its_credentials_are_not(caller, name):
    credential = install(caller, name)
    assert caller.output(name) == "works\n"
    assert caller.run("cat", credential).returncode == 1
    assert caller.output("--read", credential, "cat", credential) == "secret\n"

    program = caller.home / LAYOUTS[name][0] / name
    assert caller.run("touch", program).returncode == 1
    assert caller.run("--write", program.parent, "touch", program).returncode == 0
    assert caller.run("--no-toolchains", program).returncode == 127
    assert "works" not in caller.run("--no-toolchains", name).stdout  # the host may have its own


def test_a_toolchain_that_is_not_on_path_is_not_granted(caller):
    install(caller, "pyenv")
    test = ["test", "-e", caller.home / ".pyenv"]
    assert caller.run(*test).returncode == 0
    caller.env["PATH"] = SYSTEM_PATH
    assert caller.run(*test).returncode == 1


def test_variables_move_a_toolchain_and_choose_its_version(caller, scratch):
    script(scratch / "moved/shims/tool", "#!/bin/sh\necho $PYENV_ROOT $PYENV_VERSION")
    caller.env.update(PATH=f"{scratch}/moved/shims/", PYENV_ROOT=f"{scratch}/moved/",
                      PYENV_VERSION="3")
    assert caller.output("tool") == f"{scratch}/moved 3\n"
    assert caller.output("--env", "PYENV_VERSION=2", "tool") == f"{scratch}/moved 2\n"


def test_no_variable_grants_the_whole_home(caller):
    credential = install(caller, "gopath")
    caller.env["PYENV_ROOT"] = str(caller.home)
    assert caller.output("gopath") == "works\n"
    assert caller.run("cat", credential).returncode == 1


@pytest.mark.parametrize("name, variable, folder", [
    ("rustup", "RUSTUP_HOME", ".cargo"), ("rustup", "PYENV_ROOT", ".cargo"),
    ("rustup", "SDKMAN_CANDIDATES_DIR", ".cargo"), ("uv", "UV_TOOL_DIR", ".local/share/uv"),
    ("uv", "UV_PYTHON_INSTALL_DIR", ".local/share/uv")])
def test_a_shared_root_keeps_its_credentials(caller, name, variable, folder):
    credential = install(caller, name)
    (caller.home / LAYOUTS[name][0] / "link").symlink_to(credential)
    caller.env[variable] = str(caller.home / folder)
    assert caller.sh(f"command -v {name}").stdout == f"{caller.home / LAYOUTS[name][0] / name}\n"
    assert caller.run("cat", credential).returncode == 1


def test_go_unpacked_among_other_things(caller):
    local = caller.home / ".local"
    script(local / "bin/go", f"#!/bin/sh\ncat {script(local / 'src/runtime/go_tls.h', 'works')}")
    script(local / "VERSION", "go1")
    caller.env["PATH"] = f"{local}/bin:{SYSTEM_PATH}"
    assert caller.output("go") == "works\n"
    assert caller.run("cat", script(local / "share/keyrings/login", "secret")).returncode == 1


@pytest.mark.parametrize("name", ["bin/uv", "bin/uvx", "pkg", "VERSION"])
def test_a_planted_link_is_no_grant(caller, name):
    venv = caller.home / "other/.venv"
    secret = script(caller.home / "private/key", "secret")
    script(venv / "src/runtime/go_tls.h", "")
    script(venv / "VERSION", "")
    script(venv / "bin/uv", "")
    caller.env["PATH"] = f"{venv}/bin:{SYSTEM_PATH}"
    script(venv / name, "own")
    assert caller.output("cat", venv / name) == "own\n"
    for target in secret, secret.parent:
        (venv / name).unlink()
        (venv / name).symlink_to(target)
        assert caller.run("cat", secret).returncode == 1


def test_uv_brings_its_tools_but_not_their_neighbours(caller):
    install(caller, "uv")
    programs = caller.home / ".local/bin"
    tool = script(caller.home / ".local/share/uv/tools/lint/bin/lint", "#!/bin/sh\necho linted")
    (programs / "lint").symlink_to(tool)
    script(tool.parents[1] / "pyvenv.cfg", "")
    other = script(caller.home / ".local/share/uv/tools/other/bin/other", "#!/bin/sh")
    assert caller.output("lint") == "linted\n"
    assert caller.run(other).returncode == 127


def test_sdkman_works_through_its_current_link(caller):
    install(caller, "sdkman")
    current = caller.home / ".sdkman/candidates/java/current"
    current.symlink_to(current.with_name("21"))
    caller.env.update(PATH=f"{current}/bin", JAVA_HOME=str(current))
    assert caller.sh("sdkman; echo $JAVA_HOME").stdout == f"works\n{current}\n"


def test_path_keeps_what_the_jail_can_see_in_order(caller, scratch, workspace):
    (scratch / "granted").mkdir()
    kept = f"{workspace}/.venv/bin:/usr/games:{scratch}/granted/bin:node_modules/.bin"
    caller.env["PATH"] = f"{scratch}/unseen:.::{kept}:{SYSTEM_PATH}:/usr/games"
    show = ["--read", scratch / "granted", "/usr/bin/printenv", "PATH"]
    assert caller.output(*show) == f"{kept}:{SYSTEM_PATH}:{JAIL_BIN}\n"
    assert caller.output("--no-toolchains", *show) == f"{SYSTEM_PATH}:{JAIL_BIN}\n"
    assert caller.output("--env", "PATH=/mine", *show) == "/mine\n"
    (scratch / "own.json").write_text('{"extends": "workspace", "env": {"PATH": "/own"}}')
    assert caller.output("--policy", scratch / "own.json", *show) == "/own\n"


def test_a_ceiling_that_refuses_the_grants_does_not_refuse_the_call(
        caller, start_supervisor, scratch, workspace):
    own = start_supervisor({"callers": [{"user": harness.USER, "write": [workspace]}]})
    install(caller, "pyenv")
    script(workspace / "bin/local", "#!/bin/sh\ncat")
    script(scratch / "input", "once")
    caller.env["PATH"] += f":{workspace}/bin"
    caller.become(harness.USER)
    assert caller.output("pyenv") == "works\n"

    caller.env["TOOLJAIL_SOCKET"] = str(own.socket)
    with open(scratch / "input") as source:
        done = caller.run("local", stdin=source)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (0, "once\n", 1)
    assert f"lacks {caller.home}/.pyenv/shims from your PATH" in done.stderr
    assert caller.run(caller.home / ".pyenv/shims/pyenv").returncode == 127
    assert caller.run("--read", caller.home / ".pyenv", "true").returncode == 125


def test_a_ceiling_keeps_the_grants_that_it_allows(caller, start_supervisor, workspace):
    own = start_supervisor({"callers": [{"user": harness.USER, "write": [workspace],
                                         "read": [caller.home / ".pyenv"]}]})
    install(caller, "pyenv")
    outside = script(caller.home / "bin/other", "#!/bin/sh").parent
    caller.env.update(PATH=f"{outside}:{caller.env['PATH']}", TOOLJAIL_SOCKET=str(own.socket))
    caller.become(harness.USER)
    calls = [caller.run("pyenv"), caller.command("session", "open", "--id", "s"),
             caller.command("why", caller.home / ".pyenv/shims"), caller.command("mcp-shell"),
             caller.command("toolchains")]
    for done in calls:
        assert (done.returncode, done.stderr.count("\n")) == (0, 1), done
        assert f"lacks {outside} from your PATH" in done.stderr
    assert calls[0].stdout == caller.output("--session", "s", "pyenv") == "works\n"
    assert "read    yes" in calls[2].stdout
    assert f"read   {caller.home}/.pyenv/shims\n" in calls[4].stdout


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
    return path


def put_first(caller, *folders):
    caller.env["PATH"] = ":".join([*map(str, folders), SYSTEM_PATH])


@pytest.mark.parametrize("copied", [False, True])
@pytest.mark.parametrize("project", ["the workspace", "another"])
def test_a_virtual_environment_brings_its_base(caller, workspace, project, copied):
    base = caller.home / "built"
    data = script(base / "lib/python3.99/os.py", "works")
    link(base / "bin/python3", script(base / "bin/python3.99", f"#!/bin/sh\ncat {data}").name)
    venv = (workspace if project == "the workspace" else caller.home / "other") / ".venv"
    script(venv / "pyvenv.cfg", f"home = {base}/bin" if copied else "")
    if copied:
        script(venv / "bin/python", f"#!/bin/sh\ncat {data}")
    else:
        link(venv / "bin/python", base / "bin/python3")
    put_first(caller, venv / "bin")
    assert caller.output("python") == "works\n"
    assert caller.run("cat", script(base / "share/key", "secret")).returncode == 1


def test_pipx_brings_a_tool_with_its_python(caller):
    venv = caller.home / ".local/share/pipx/venvs/lint"
    python = script(caller.home / ".pyenv/versions/3/bin/python", "#!/bin/sh\necho python $1")
    script(venv / "pyvenv.cfg", "")
    tool = script(venv / "bin/lint", f"#!{link(venv / 'bin/python', python)}")
    program = link(caller.home / ".local/bin/lint", tool)
    put_first(caller, program.parent)
    assert caller.output("lint") == f"python {program}\n"


def test_a_nix_profile_works_through_its_links(caller, scratch):
    store = scratch / "nix/store"
    data = script(store / "a-lib/data", "works")
    link(store / "c-profile/bin/tool", script(store / "b-tool/bin/tool", f"#!/bin/sh\ncat {data}"))
    profile = link(caller.home / ".local/state/nix/profile", store / "c-profile")
    put_first(caller, link(caller.home / ".nix-profile", profile) / "bin")
    caller.env["NIX_STORE_DIR"] = str(store)
    assert caller.output("tool") == "works\n"
    assert caller.run("cat", script(profile.with_name("key"), "secret")).returncode == 1


@pytest.mark.parametrize("linked", [False, True])
def test_a_package_in_opt_comes_whole(caller, linked):
    with tempfile.TemporaryDirectory(dir="/opt") as folder:
        package = Path(folder)
        data = script(package / "plugins/data", "works")
        tool = script(package / "bin/tool", f"#!/bin/sh\ncat {data}")
        put_first(caller, (link(caller.home / "bin/tool", tool) if linked else tool).parent)
        assert caller.output("tool") == "works\n"
        assert caller.run("cat", script(package / ".env", "secret")).returncode == 1

        (package / "job").mkdir()
        assert caller.run("cat", data, cwd=package / "job").returncode == 1


def test_mises_versions_come_along_unless_they_lie_among_secrets(caller):
    install(caller, "mise")
    config = script(caller.home / ".config/mise/config.toml", "[tools]")
    assert printed(caller.sh("cat $MISE_GLOBAL_CONFIG_FILE")) == "[tools]\n"
    config.write_text("[tools]\n[env]\nKEY = 'secret'")
    done = caller.run("cat", config)
    assert (done.returncode, done.stdout) == (1, "")
    assert f"--read {config}" in done.stderr


@pytest.mark.parametrize("project", ["the workspace", "another"])
@pytest.mark.parametrize("planted", ["bin", "bin/python", "lib", "pyvenv.cfg"])
def test_nothing_planted_in_a_project_widens_the_view(caller, workspace, project, planted):
    private = caller.home / "private"
    secret = script(private / "bin/python3", "secret")
    script(private / "pyvenv.cfg", "")
    venv = (workspace if project == "the workspace" else caller.home / "other") / ".venv"
    script(venv / "pyvenv.cfg", f"home = {secret.parent}" if planted == "pyvenv.cfg" else "")
    if planted != "pyvenv.cfg":
        link(venv / planted, secret if planted == "bin/python" else secret.parent)
    (venv / "bin").mkdir(exist_ok=True)
    put_first(caller, venv / "bin")
    assert caller.sh(f"cat {secret}; echo ran").stdout == "ran\n"

    own = link(caller.home / ".local/bin/tool", secret).parent
    put_first(caller, own)
    assert caller.output("cat", secret) == "secret\n"
    assert caller.sh(f"cat {secret}; echo ran", "--write", own).stdout == "ran\n"


@pytest.mark.parametrize("entry", ["", "/..", "/.local", "/.local/share", "/.local/bin", "/bin"])
def test_no_entry_and_no_marker_grants_a_shared_folder(caller, entry):
    secret = script(caller.home / ".local/share/keyrings/login", "secret")
    for folder in caller.home, caller.home / ".local":
        script(folder / "pyvenv.cfg", "")
        script(folder / "bin/tool", "")
    put_first(caller, f"{caller.home}{entry}")
    assert caller.sh(f"cat {secret}; echo ran").stdout == "ran\n"
    assert caller.output("--read", secret, "cat", secret) == "secret\n"


def test_a_link_in_the_home_leads_to_no_keys(caller):
    for name, expected in (".ssh", "ran\n"), ("dotfiles", "text\nran\n"):
        file = script(caller.home / name / "file", "text")
        put_first(caller, link(caller.home / f"to{name}", file.parent))
        assert caller.sh(f"cat {file}; echo ran").stdout == expected


def test_entries_that_cannot_be_granted_cost_no_other(caller, scratch):
    install(caller, "pyenv")
    hidden = script(scratch / "hidden/tool", "").parent
    odd = ["/run", "/proc/self", "/dev", "/", "/missing", script(scratch / "file", ""), hidden,
           link(scratch / "loop", "loop"), script(scratch / "\udcff/tool", "").parent]
    put_first(caller, *odd, caller.home / ".pyenv/shims")
    assert caller.output("--hide", hidden, "pyenv") == "works\n"


def test_a_program_that_becomes_another_is_named(caller):
    mine = script(caller.home / "src/tool/uname", "#!/bin/sh\necho mine")
    program = link(caller.home / "bin/uname", mine)
    put_first(caller, program.parent)
    for done in caller.run("uname"), caller.sh("true && uname -s"), caller.command("mcp-shell"):
        assert (done.returncode, done.stderr.count("\n")) == (0, 1)
        assert f"uname is /usr/bin/uname in the jail, and not your {program}" in done.stderr
    assert caller.output("--read", mine, "uname") == "mine\n"
    assert caller.output("--no-toolchains", "uname") == "Linux\n"
    assert caller.output("echo", "other") == "other\n"


def test_a_program_that_a_script_runs_is_named_too(caller, workspace):
    for name in "uname", "arch":
        link(caller.home / "bin" / name, script(caller.home / "src" / name, ""))
    put_first(caller, caller.home / "bin")
    done = caller.run(script(workspace / "build", "#!/bin/sh\nuname"))
    assert (done.stdout, done.stderr.count("\n")) == ("Linux\n", 1)
    assert "uname" in done.stderr and "arch" in done.stderr
    assert caller.output("cat", "/dev/null") == ""


def test_a_missing_program_is_named_where_no_hint_would(caller):
    mine = script(caller.home / "dotfiles/mine", "#!/bin/sh")
    put_first(caller, link(caller.home / "bin/mine", mine).parent)
    notice = f"lacks your {caller.home}/bin/mine, since {mine} is outside"
    opened = caller.command("session", "open")
    caller.command("session", "close", opened.stdout.strip())
    assert notice in opened.stderr
    assert notice in caller.command("toolchains", "--json", "sh", "-c", "mine").stdout
    assert notice not in caller.command("toolchains", "--json", "make").stdout
    assert caller.run("mine").stderr.count("\n") == 1


def test_java_home_brings_its_jdk_or_is_named(caller):
    jdk = script(caller.home / "jdk/bin/java", "#!/bin/sh\necho mine").parents[1]
    caller.env["JAVA_HOME"] = str(jdk)
    done = caller.sh("true; echo $JAVA_HOME")
    assert done.stdout == "\n" and f"JAVA_HOME in the jail lacks {jdk}" in done.stderr
    script(jdk / "lib/jvm.cfg", "")
    assert printed(caller.sh("$JAVA_HOME/bin/java")) == "mine\n"


def test_library_folders_come_as_far_as_the_jail_has_them(caller):
    install(caller, "prefix")
    seen, unseen = (script(caller.home / name / "lib/a.so", "").parent for name in ("tools", "b"))
    caller.env["LD_LIBRARY_PATH"] = f"{unseen}:{seen}:/missing"
    done = caller.run("printenv", "LD_LIBRARY_PATH")
    assert done.stdout == f"{seen}\n" and f"lacks {unseen}," in done.stderr
    assert caller.output("--read", unseen, "printenv", "LD_LIBRARY_PATH") == f"{unseen}:{seen}\n"


@pytest.mark.parametrize("folder", [".config/yarn/global", ".bun/install/global"])
def test_global_packages_come_through_their_links(caller, folder):
    tool = script(caller.home / folder / "node_modules/tool/cli", "#!/bin/sh\necho works")
    put_first(caller, link(caller.home / ".manager/bin/tool", tool).parent)
    assert caller.output("tool") == "works\n"
    assert caller.run("cat", script(caller.home / folder / "key", "secret")).returncode == 1


@pytest.mark.parametrize("folder", ["go/bin", ".cargo/bin"])
def test_what_a_call_installs_with_go_or_cargo_runs(caller, folder):
    put = f"mkdir -p ~/{folder}; echo echo new >~/{folder}/new; chmod +x ~/{folder}/new; new"
    assert caller.sh(put).returncode == 127
    put_first(caller, script(caller.home / folder / "old", "").parent)
    assert printed(caller.sh(put)) == "new\n"


def test_gits_identity_comes_from_the_variables(caller):
    caller.env.update(GIT_AUTHOR_NAME="A", GIT_AUTHOR_EMAIL="a@example.invalid",
                      GIT_COMMITTER_NAME="C", GIT_COMMITTER_EMAIL="c@example.invalid", EMAIL="e")
    show = "git var GIT_AUTHOR_IDENT; git var GIT_COMMITTER_IDENT; echo $EMAIL"
    lines = [line.split(">")[0] for line in printed(caller.sh(show)).splitlines()]
    assert lines == ["A <a@example.invalid", "C <c@example.invalid", "e"]
    assert "example.invalid" not in printed(caller.sh(show, "--no-toolchains"))


def test_a_certificate_that_a_folder_only_links_to_is_named(caller, scratch):
    certificate = script(scratch / "ca.pem", "-----BEGIN CERTIFICATE-----")
    caller.env["SSL_CERT_DIR"] = str(link(scratch / "certs/1234abcd.0", certificate).parent)
    assert f"SSL_CERT_DIR in the jail lacks {certificate}," in caller.run("true").stderr
    assert caller.output("--read", certificate, "true") == ""


def test_too_many_folders_are_named(caller, scratch):
    folders = [script(scratch / f"f{i}/tool{i}", "#!/bin/sh\necho ran").parent for i in range(130)]
    put_first(caller, *folders)
    done = caller.run("tool127")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (0, "ran\n", 1)
    assert f"lacks {folders[128]} from your PATH" in done.stderr


def test_the_order_of_the_systems_folders_is_the_callers(caller):
    caller.env["PATH"] = "/usr/bin:/usr/local/bin"
    assert caller.output("printenv", "PATH").startswith("/usr/bin:/usr/local/bin:")


@pytest.mark.parametrize("flags", [[], ["--no-toolchains"]])
def test_what_a_call_installs_in_its_home_runs_but_replaces_nothing(caller, scratch, flags):
    install(caller, "pyenv")
    put = "mkdir -p ~/.local/bin; cd ~/.local/bin; echo echo new >new; chmod +x new; cp new uname"
    assert printed(caller.sh(f"{put}; new", *flags)) == "new\n"
    (scratch / "lasting").mkdir()
    lasting = [*flags, "--home", scratch / "lasting"]
    printed(caller.sh(put, *lasting))
    assert printed(caller.sh("new; uname", *lasting)) == "new\nLinux\n"


def use_real(caller, program, folder):
    if folder not in Path(shutil.which(program, path=HOST_ENV.get("PATH")) or "/").parts:
        pytest.skip(f"no {program} from {folder} is on PATH")
    caller.env = {**HOST_ENV, "TOOLJAIL_SOCKET": caller.env["TOOLJAIL_SOCKET"]}


@pytest.mark.peers
def test_real_pyenv(caller):
    use_real(caller, "python3", ".pyenv")
    command = "python3 -c 'import sqlite3, ssl, sys; print(sys.executable)'"
    done = caller.sh(command)
    assert (done.returncode, done.stdout, done.stderr) == (0, caller.shell(command).stdout, "")


@pytest.mark.peers
def test_real_cargo(caller):
    use_real(caller, "cargo", ".cargo")
    done = caller.sh("cargo new -q --vcs none hello && cd hello && cargo run -q")
    assert (done.stdout, done.stderr) == ("Hello, world!\n", "")

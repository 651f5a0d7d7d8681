"""What an earlier call may have planted, and the credentials that lie in installations."""

import pytest

import cli_support
from cli_support import SYSTEM_PATH, printed, script

caller = cli_support.caller

CERTIFICATE = "-----BEGIN CERTIFICATE-----"
STOCK_SETTINGS = "<settings><!-- <password>example</password> --></settings>"


def on_path(caller, folder):
    script(folder / "tool", "#!/bin/sh\necho ran")
    caller.env["PATH"] = f"{folder}:{SYSTEM_PATH}"


def shown(caller, path, *flags):
    """What a call reads at `path`, which the shell expands."""
    done = caller.sh(f"cat {path} </dev/null; echo ran", *flags)
    assert done.stdout.endswith("ran\n"), done
    return done.stdout.removesuffix("ran\n").strip()


@pytest.mark.parametrize("variable", ["GOMODCACHE", "SSL_CERT_FILE", "PYENV_ROOT"])
def test_a_variable_follows_only_the_callers_own_links(caller, workspace, variable):
    private = script(caller.home / ".config/app/versions/file", CERTIFICATE)
    script(workspace / "go.mod", "")
    script(private.parents[1] / "shims/tool", "")
    (caller.home / "project").mkdir()
    for name, expected in ("project/link", ""), ("link", CERTIFICATE):
        link = caller.home / name
        link.symlink_to(private if variable == "SSL_CERT_FILE" else private.parents[1])
        caller.env[variable] = str(link)
        if variable == "PYENV_ROOT":
            caller.env["PATH"] = f"{link}/shims:{SYSTEM_PATH}"
        assert shown(caller, private) == expected
        assert (str(private.parents[1]) in caller.sh("true; true").stderr) == (
            not expected and variable != "PYENV_ROOT")


@pytest.mark.parametrize("target, trusted", [
    ("v1", True), ("./v1/", True), ("{tools}/v1", True), ("..", False), ("../other", False),
    ("{tools}/..", False), ("v1/../..", False)])
def test_a_link_to_a_folder_may_lead_to_its_sibling(caller, target, trusted):
    tools = caller.home / "apps/tools"
    for folder in tools / "v1", tools.parent, tools.parent / "other":
        script(folder / "bin/tool", "#!/bin/sh\necho mine")
    (tools / "current").symlink_to(target.format(tools=tools))
    caller.env["PATH"] = f"{tools}/current/bin:{SYSTEM_PATH}"
    done = caller.run("tool")
    assert (done.returncode, done.stdout) == ((0, "mine\n") if trusted else (127, ""))


@pytest.mark.parametrize("prefix, marker, witness, private", [
    ("work", "src/runtime/go_tls.h", "VERSION", "src/private/key"),
    (".local", "src/runtime/go_tls.h", "VERSION", "src/private/key"),
    (".", "src/runtime/go_tls.h", "VERSION", "src/private/key"),
    ("work", "lib/jvm.cfg", "bin/java", "conf/key")])
def test_a_marker_in_a_subfolder_makes_no_installation(caller, prefix, marker, witness, private):
    top = caller.home / prefix
    on_path(caller, top / "bin")
    script(top / marker, "")
    assert shown(caller, script(top / private, "text")) == ""
    script(top / witness, "")
    assert shown(caller, top / private) == ("" if top == caller.home else "text")


@pytest.mark.parametrize("programs, secret", [
    (".local/share/mise/installs/node/20/bin", ".local/share/mise/installs/node/20/etc/npmrc"),
    (".local/share/mise/shims", ".local/share/mise/installs/maven/3/apache/conf/settings.xml"),
    (".asdf/shims", ".asdf/installs/nodejs/20/etc/npmrc"),
    (".sdkman/candidates/maven/3/bin", ".sdkman/candidates/maven/3/conf/settings.xml"),
    (".pyenv/shims", ".pyenv/versions/3/pip.conf"),
    (".pyenv/shims", ".pyenv/versions/3/envs/dev/pip.conf"),
    (".rbenv/shims", ".rbenv/versions/3/etc/gemrc"),
    (".dotnet", ".dotnet/corefx/cryptography/x509stores/my/a.pfx"),
    ("project/bin", "project/lib/.env"),
    (".local/share/pnpm", ".local/share/pnpm/store/v3/package")])
def test_an_installation_comes_without_its_credentials(caller, programs, secret):
    on_path(caller, caller.home / programs)
    path = script(caller.home / secret, "secret")
    assert caller.output("tool") == "ran\n"
    assert shown(caller, path) == ""
    assert shown(caller, path, "--read", caller.home) == "secret"


@pytest.mark.parametrize("programs, file, harmless, secret", [
    ("conda/bin", "conda/conda-meta/history", "-c https://host/a", "-c https://host/t/token/a"),
    (".asdf/shims", ".asdf/installs/maven/3/conf/settings.xml", STOCK_SETTINGS,
     STOCK_SETTINGS + "<password>")])
def test_a_file_that_programs_need_is_hidden_only_with_a_secret(
        caller, programs, file, harmless, secret):
    on_path(caller, caller.home / programs)
    assert shown(caller, script(caller.home / file, harmless)) == harmless
    assert shown(caller, script(caller.home / file, secret)) == ""


def test_maven_finds_no_settings_rather_than_unreadable_ones(caller):
    maven = caller.home / ".sdkman/candidates/maven/3"
    on_path(caller, maven / "bin")
    script(maven / "bin/m2.conf", "")
    assert shown(caller, script(maven / "conf/logging/file", "text")) == "text"
    test = ["test", "-e", script(maven / "conf/settings.xml", "secret")]
    assert caller.run(*test).returncode == 1
    assert caller.run("--read", maven, *test).returncode == 0


def test_any_number_of_secrets_is_hidden(caller, workspace):
    on_path(caller, caller.home / "scripts")
    script(workspace / ".pre-commit-config.yaml", "")
    script(caller.home / ".cache/pre-commit/db", "cached")
    for i in range(200):
        script(caller.home / f"scripts/.env.{i}", "secret")
        script(caller.home / f".cache/pre-commit/patch{i}", "secret")
    assert shown(caller, f"~/.cache/pre-commit/* {caller.home}/scripts/.env.*; tool") == \
        "cached\nran"
    assert shown(caller, caller.home / "scripts/.env.1", "--read", caller.home) == "secret"


def test_a_pattern_that_starts_with_a_wildcard_holds_in_the_workspace(caller, workspace):
    secret = script(workspace / "app/.env.local", "secret")
    for flags, expected in ([], "secret\nran\n"), (["--hide", "**/.env*"], "ran\n"):
        done = caller.sh(f"cat {secret}; echo ran", "--workspace", workspace, *flags,
                         cwd=caller.home)
        assert done.stdout == expected
    listed = printed(caller.command("toolchains", "--hide", "app/*.pem", cwd=caller.home))
    assert f"hide   {caller.home}/app/*.pem\n" in listed

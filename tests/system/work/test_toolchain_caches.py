"""The package caches that the command line adds by itself."""

import json

import pytest

import cli_support
from cli_support import printed, script

caller = cli_support.caller

# The workspace's file, the cache in the home, a private file nearby, and the variable that moves it
# with what it adds to the variable's value.
CACHES = {
    "go": ("go.mod", "go/pkg/mod", "go/pkg/mod/cache/vcs/a/config", "GOMODCACHE", ""),
    "cargo": ("Cargo.toml", ".cargo/registry", ".cargo/credentials", "CARGO_HOME", "/registry"),
    "maven": ("pom.xml", ".m2/repository", ".m2/settings.xml", "MAVEN_OPTS", ""),
    "pre-commit": (".pre-commit-config.yaml", ".cache/pre-commit", ".cache/pre-commit/patch1-2",
                   "PRE_COMMIT_HOME", ""),
    "playwright": ("playwright.config.ts", ".cache/ms-playwright",
                   ".cache/ms-playwright/mcp-chrome/Cookies", "PLAYWRIGHT_BROWSERS_PATH", ""),
    "pnpm": ("pnpm-lock.yaml", ".local/share/pnpm/store", ".config/pnpm/rc",
             "npm_config_store_dir", ""),
}


def use_go(caller):
    script(caller.workspace / "go.mod", "")
    return script(caller.home / "go/pkg/mod/package", "cached")


def caches(caller, *words):
    lines = printed(caller.command("toolchains", "--json", *words)).splitlines()
    return json.loads(lines[0]).get("cache", [])


@pytest.mark.parametrize("name", CACHES)
def test_a_cache_comes_only_for_a_workspace_that_uses_it(caller, workspace, name):
    marker, folder, private, _, _ = CACHES[name]
    package = script(caller.home / folder / "package", "cached")
    script(caller.home / private, "secret")
    use = f"cat ~/{folder}/package && echo new >~/{folder}/package; " \
          f"cat ~/{private} {caller.home}/{private}; echo ran"
    assert caller.sh(use).stdout == "ran\n"
    script(workspace / marker, "[dependencies]")
    assert caller.sh(use).stdout == "cached\nran\n"
    assert package.read_text() == "cached\n"
    assert "secret" in caller.sh(use, "--no-toolchains", "--read", caller.home).stdout


@pytest.mark.parametrize("parent", ["home", "scratch"])
@pytest.mark.parametrize("name", CACHES)
def test_a_variable_moves_a_cache(caller, workspace, name, parent):
    marker, _, _, variable, below = CACHES[name]
    moved = getattr(caller, parent) / "moved"
    script(moved / f".{below}/package", "cached")
    script(workspace / marker, "[dependencies]")
    caller.env[variable] = f"-Dmaven.repo.local={moved} -Dkey=1" if name == "maven" else str(moved)
    package = f"${{{variable}#*=}}{below}/package"
    assert printed(caller.sh(f"echo more >>{package}; cat {package}")) == "cached\nmore\n"


def test_a_cache_yields_to_what_the_caller_names(caller, scratch):
    package = use_go(caller)
    assert caches(caller) == [str(package.parent)]
    (scratch / "lasting").mkdir()
    for flags in (["--cache", caller.home / "go"], ["--hide", caller.home / "go"],
                  ["--home", scratch / "lasting"], ["--env", "GOMODCACHE=/tmp/own"]):
        assert str(package.parent) not in caches(caller, *flags)
        assert printed(caller.sh("true; echo ran", *flags)) == "ran\n"
    printed(caller.sh(f"true; echo new >{package}", "--write", package.parent))
    assert package.read_text() == "new\n"


def test_a_cache_that_the_supervisor_refuses_is_left_out(caller, scratch):
    use_go(caller)
    caller.env["GOMODCACHE"] = str(script(scratch / "modules/package", "cached").parent)
    (scratch / "own.json").write_text(json.dumps({"extends": "workspace",
                                                  "hide": [caller.env["GOMODCACHE"]]}))
    assert caller.run("--policy", scratch / "own.json", "--cache", scratch / "modules",
                      "true").returncode == 125
    assert printed(caller.sh("true; echo ran", "--policy", scratch / "own.json")) == "ran\n"


def test_a_planted_link_is_no_cache(caller, workspace):
    use_go(caller)
    private = script(caller.home / "private/key", "secret").parent
    (workspace / "modules").symlink_to(private)
    cases = {private: [str(private)], workspace / "modules": [], caller.home: []}
    for named, expected in cases.items():
        caller.env["GOMODCACHE"] = str(named)
        assert caches(caller) == expected


def test_a_command_that_builds_nothing_gets_no_cache(caller):
    use_go(caller)
    for command in ["git", "status"], ["cat", "a"], ["sh", "-c", "git diff HEAD"]:
        assert not caches(caller, *command)
    for command in ["git", "commit"], ["./cat"], ["sh", "-c", "cat a | go run ."]:
        assert caches(caller, *command)


def test_a_module_in_a_subfolder_gets_the_cache_that_go_env_names(caller, workspace):
    moved = script(caller.home / "modules/package", "cached").parent
    script(caller.home / ".config/go/env", f"GOFLAGS=-v\nGOMODCACHE={moved}")
    assert caches(caller) == []
    script(workspace / "service/go.mod", "")
    assert printed(caller.sh("true; cat $GOMODCACHE/package")) == "cached\n"


@pytest.mark.parametrize("parent", ["home", "scratch"])
def test_cargo_can_write_beside_its_caches(caller, workspace, parent):
    cargo = getattr(caller, parent) / "cargo"
    for name in "registry/package", "git/db/a/HEAD", "git/db/a/FETCH_HEAD", "credentials.toml":
        script(cargo / name, name)
    script(cargo / "bin/tool", "#!/bin/sh\necho ran")
    script(workspace / "Cargo.toml", "[dependencies]")
    caller.env.update(CARGO_HOME=str(cargo), PATH=f"{cargo}/bin:{caller.env['PATH']}")
    use = "cd $CARGO_HOME; cat registry/* git/db/*/* credentials.toml; touch lock && tool"
    assert caller.sh(use).stdout == "registry/package\nran\n"
    script(workspace / "Cargo.lock", '"git+')
    assert caller.sh(use).stdout == "registry/package\ngit/db/a/HEAD\nran\n"
    assert not (cargo / "lock").exists()
    granted = caller.sh(use, "--write", cargo, "--env", "CARGO_HOME")
    assert "FETCH_HEAD\ngit/db/a/HEAD\ncredentials" in granted.stdout

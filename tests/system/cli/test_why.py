"""`tooljail why`, held against what real jails do."""

import json
import random
import re
import shlex
import shutil
import subprocess

import pytest

import harness

FOLDERS = ["work", "work/.git", "work/.git/hooks", "work/.ssh", "work/a", "work/a/b", "data",
           "data/.vscode", "data/c", "other"]
LINKS = {"work/to-data": "../data", "work/a/to-hooks": "../.git/hooks", "other/to-a": "../work/a"}


@pytest.fixture(scope="module")
def program():
    """A copy of the command that any uid can run."""
    with harness.scratch() as folder:
        yield shutil.copy(harness.TOOLJAIL, folder)


@pytest.fixture
def tooljail(program, supervisor, workspace):
    def run(command, *args, uid=None, via=supervisor):
        return subprocess.run([program, command, "--socket", via.socket, *map(str, args)],
                              cwd=workspace, user=uid, group=uid, extra_groups=[], env={},
                              stdin=subprocess.DEVNULL, capture_output=True, text=True,
                              timeout=harness.TIMEOUT)
    return run


@pytest.fixture
def why(tooljail):
    def ask(*args, **options):
        result = tooljail("why", "--json", *args, **options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)
    return ask


def advice(answer):
    """The flag that an answer suggests, with its value."""
    return shlex.split(re.search(r"add (--.*), or list", answer["change"])[1])


def make_tree(root, chance, owner):
    for folder in FOLDERS:
        (root / folder).mkdir()
        (root / folder / "file").write_text("host\n")
        (root / folder / "file").chmod(chance.choice([0o644, 0o644, 0o644, 0o444, 0o600, 0o666]))
    for link, target in LINKS.items():
        (root / link).symlink_to(target)
    harness.give(root, owner)
    for folder in chance.sample(FOLDERS, 3):
        harness.give(root / folder / "file", harness.OTHER_USER)
    (root / chance.choice(FOLDERS[1:])).chmod(chance.choice([0o555, 0o700, 0o600]))


def choose_options(root, chance):
    policy = chance.choice(["workspace", "workspace", "readonly"])
    options = ["--workspace", root / "work", "--policy", policy]
    for _ in range(chance.randrange(5)):
        path = root / chance.choice([*FOLDERS[1:], *LINKS]) / chance.choice(["", "", "file"])
        options += [chance.choice(["--read", "--write", "--write", "--hide"]), path]
    return options


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("caller", [None, harness.USER], ids=["root", "user"])
def test_answers_agree_with_real_jails(tooljail, why, scratch, seed, caller):
    chance = random.Random(f"{seed} {caller}")
    make_tree(scratch, chance, caller or chance.choice([0, harness.USER]))
    options = choose_options(scratch, chance)
    paths = [scratch / folder / "file" for folder in [*FOLDERS, *LINKS]]
    paths += [scratch / folder / f"new{i}" for i, folder in enumerate([*FOLDERS, *LINKS])]

    while tooljail("why", *options, ".", uid=caller).returncode == 125:
        assert tooljail("run", *options, "--", "true", uid=caller).returncode == 125
        options = choose_options(scratch, chance)
    answers = [why(*options, path, uid=caller) for path in paths]
    script = 'for path; do grep -qs host "$path" && echo true || echo false; done'
    result = tooljail("run", *options, "--", "sh", "-c", script, "sh", *paths, uid=caller)
    assert result.returncode == 0, (options, result.stderr)
    reads = result.stdout.split()
    script = 'for path; do (echo "$path" >> "$path"); done'
    tooljail("run", *options, "--", "sh", "-c", script, "sh", *paths, uid=caller)

    for path, answer, read in zip(paths, answers, reads, strict=True):
        written = path.exists() and str(path) in path.read_text().splitlines()
        assert answer["write"] == written, f"{options} {answer}"
        assert path.name != "file" or answer["read"] == (read == "true"), f"{options} {answer}"


@pytest.mark.parametrize("path", ["/etc/os-release", "/bin/sh", "/etc/services", "/etc/shadow",
                                  "/etc/login.defs", "/etc/ssl/openssl.cnf", "/etc/passwd"])
def test_answers_about_the_system_agree(tooljail, why, path):
    inside = tooljail("run", "--", "cksum", path)
    outside = subprocess.run(["cksum", path], capture_output=True, text=True)
    answer = why(path)
    assert answer["read"] == (inside.returncode == 0 and inside.stdout == outside.stdout)
    assert not answer["write"]


@pytest.mark.parametrize("path", ["/tmp/new", "/var/tmp/new", "/dev/shm/new", "/jail/home/new",
                                  "/dev/null"])
def test_the_jails_own_places(tooljail, why, path):
    assert why(path)["own"]
    assert tooljail("run", "--", "sh", "-c", f"echo > {path}").returncode == 0


def test_a_protected_path_names_its_rule_and_the_way_to_lift_it(tooljail, why, workspace):
    (workspace / ".git").mkdir()
    (workspace / ".git/config").touch()
    answer = why(".git/config")
    assert (answer["read"], answer["write"], answer["rule"]["kind"]) == (True, False, "protect")
    file, line = answer["rule"]["origin"].rsplit(":", 1)
    with open(file) as policy:
        assert '".git/config"' in policy.readlines()[int(line) - 1]
    write = ["--", "sh", "-c", "echo > .git/config"]
    assert tooljail("run", *write).returncode != 0
    assert tooljail("run", *advice(answer), *write).returncode == 0

    shown = tooljail("why", ".git/config").stdout
    shown = shown.replace(str(workspace), "/srv/app").replace(str(harness.BUILD), "/usr")
    assert shown in (harness.SOURCE / "docs/policies.md").read_text()
    assert "protected once it exists" in why(".vscode/settings.json")["reason"]


def test_advice_for_a_file_outside_works(tooljail, why, scratch):
    file = scratch / "a é\x1b.txt"
    file.write_text("text")
    answer = why(file)
    assert not answer["read"] and answer["rule"] is None
    assert tooljail("run", *advice(answer), "--", "cat", file).stdout == "text"
    assert "\x1b" not in tooljail("why", file).stdout
    assert "hidden" in why("--read", scratch, "--hide", file, file)["reason"]


def test_no_grant_is_suggested_above_the_ceiling(start_supervisor, why, scratch, workspace):
    via = start_supervisor({"callers": [{"write": [workspace], "hosts": ["*.a.example"]}]})
    (scratch / "file").touch()
    assert "ceiling" in why(scratch / "file", via=via, uid=harness.USER)["change"]
    assert "would be refused" in why("b.example:443", via=via, uid=harness.USER)["change"]
    assert advice(why("x.a.example:443", via=via, uid=harness.USER)) == [
        "--allow-host", "x.a.example:443"]


def test_hosts_agree_with_real_jails(tooljail, why, listener):
    target = "127.0.0.1:%d" % listener.getsockname()[1]
    connect = ("import http.client, os, sys, urllib.parse\n"
               "proxy = urllib.parse.urlsplit(os.environ['HTTPS_PROXY']).netloc\n"
               "tunnel = http.client.HTTPConnection(proxy)\n"
               "tunnel.set_tunnel(sys.argv[1])\n"
               "tunnel.connect()")
    for options, expected in [([], False), (["--allow-host", "a.example"], False),
                              (advice(why(target)), True)]:
        result = tooljail("run", *options, "--", "/usr/bin/python3", "-c", connect, target)
        assert why(*options, target)["reach"] == (result.returncode == 0) == expected
    answer = why("--allow-host", "*.a.example", "X.A.example:443")
    assert answer["reach"] and answer["rule"]["value"] == "*.a.example"
    assert not why("--allow-host", "*.a.example", "x.a.example:22")["reach"]


@pytest.mark.parametrize("args, message", [
    ([], "one PATH"), (["a", "b"], "one PATH"), (["https://a.example/"], "not a URL"),
    (["a.example:99999"], "port"), (["--read", "missing", "a"], "cannot open"),
])
def test_mistakes_are_named(tooljail, args, message):
    result = tooljail("why", *args)
    assert (result.returncode, result.stdout) == (125, "") and message in result.stderr


def test_it_knows_what_a_survey_finds(why, workspace):
    subprocess.run(["sh", "-ec", "git init -q main; cd main; git config core.hooksPath checks; "
                    "git -c user.name=t -c user.email=t@x commit -q --allow-empty -m x; "
                    "git worktree add -q ../side; mkdir checks a; touch a/.env"],
                   cwd=workspace, check=True)
    assert why("main/checks")["write"] is False and why("main/a")["write"] is True
    assert "private copy" in why("main/.git/config")["reason"]
    assert "moved aside" in why("main/.git/commondir")["reason"]
    assert why("main/a/.env")["read"] and not why("--hide", "**/.env", "main/a/.env")["read"]
    assert why("--workspace", "side", "main/.git/refs")["write"] is True

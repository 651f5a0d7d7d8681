"""`protect` and `hide` take wildcards."""

import json

import pytest

import git_support
from git_support import warned
from harness import Refused

place, anyone, either = git_support.place, git_support.anyone, git_support.either
READ_ALL = "find . -type f -readable -exec cat {} + 2>/dev/null | sort | xargs"
FILES = ".env .env.local a/.env a/b/c/d/.env.prod a/key.pem key.pem a/env node_modules/x/.env"


def policy(**keys):
    return {"policyFiles": [{"name": "p", "text": json.dumps({"extends": "workspace", **keys})}]}


def plant(place, names=FILES):
    place.host(f"for f in {names}; do mkdir -p $(dirname $f); echo $f >$f; done")


@pytest.mark.parametrize("pattern, left", [
    ("**/.env*", "a/env a/key.pem key.pem"),
    (".env*", "a/.env a/b/c/d/.env.prod a/env a/key.pem key.pem node_modules/x/.env"),
    ("a/**", ".env .env.local key.pem node_modules/x/.env"),
    ("*/*.pem", FILES.replace(" a/key.pem", "")), ("**/nothing*", FILES)])
def test_matches_are_hidden(either, pattern, left):
    plant(either)
    for fields in [{"hide": [pattern]}, policy(hide=[pattern]),
                   {"hide": [pattern], "workspaceAt": "/w"}, {"hide": [pattern], "discard": True}]:
        assert sorted(either.out(READ_ALL, **fields).split()) == sorted(left.split())


def test_matches_are_protected_and_new_ones_moved_aside(either):
    plant(either)
    fields = policy(protect=["**/*.pem"])
    assert not either.can_write("a/key.pem", **fields) and either.can_write("a/env", **fields)
    assert not either.can_write("a/b/c/new.pem", **fields)
    assert either.can_write("a/b/c/new.pem", write=["a/b/c/new.pem"], **fields)
    assert either.can_write("a/key.pem", write=["a/key.pem"], **fields)


@pytest.mark.parametrize("name", ["named", "star*", "[id]"])
def test_workspace_may_be_named_through_a_link_or_oddly(place, name):
    plant(place, "a/.env a/other")
    (place.top / name).symlink_to(place.workspace)
    assert place.out(READ_ALL, workspace=place.top / name, hide=["**/.env"]) == "a/other"


def test_pattern_holds_in_other_grants(place):
    place.host("mkdir -p ~/data/x ~/secrets; echo a >~/data/x/.env; echo b >~/secrets/k")
    script, read = f"cd {place.home}; cat data/x/.env secrets/k; true", ["~/data", "~/secrets/k"]
    assert place.out(script, read=read) == "a\nb"
    assert place.out(script, read=read, **policy(hide=["**/.env"])) == "b"
    assert place.out(script, read=read, hide=["~/**/.env", "~/secret*"]) == ""


@pytest.mark.parametrize("trick", ["chmod 0 a", "chmod 100 a/b", "chmod 400 a"])
def test_closing_a_folder_does_not_reveal_a_match_to_the_next_call(anyone, trick):
    plant(anyone, "a/b/.env")
    anyone.sh(trick, hide=["**/.env"])
    script = "chmod 755 a; chmod 755 a/b; cat a/b/.env; echo ran"
    assert anyone.sh(script, hide=["**/.env"])["stdout"]["text"] == "ran\n"
    assert anyone.sh(script, policy="agent")["stdout"]["text"] == "a/b/.env\nran\n"


def test_match_below_the_depth_limit_is_hidden_with_its_folder(place):
    plant(place, "d/" * 70 + ".env")
    assert place.out(READ_ALL, hide=["**/.env"]) == ""
    assert place.out(READ_ALL).endswith(".env")


def test_match_that_the_host_makes_is_hidden_from_the_next_command(start_supervisor, scratch,
                                                                   workspace):
    place = git_support.Place(start_supervisor({"standby": "1min"}), scratch, workspace)
    plant(place, "a/b/c/other")
    with place.session(hide=["**/.env*"]) as session:
        for number in range(4):
            (workspace / f"a/b/c/.env{number}").write_text("secret")
            assert place.out(READ_ALL, hide=["**/.env*"]) == session.out(READ_ALL) == "a/b/c/other"


def test_match_that_appears_during_a_call_is_named(either):
    assert "a/.env" in warned(either.sh("mkdir a; touch a/.env", hide=["**/.env"]))


@pytest.mark.parametrize("then", ["true", "chmod 0 a/k.pem", "chmod 0 a"])
def test_private_match_that_the_host_makes_during_a_call_is_named(anyone, then):
    argv = ["sh", "-c", f"cat; cat a/k.pem; {then}"]
    with anyone.supervisor.start(argv, stdin={"stream": True},
                                 **anyone.fields(hide=["**/*.pem"])) as call:
        anyone.host("umask 77; mkdir a; printf secret >a/k.pem")
        anyone.supervisor.call("Input", uid=anyone.uid, id=call.id, close=True)
        receipt = call.finish()
    assert call.stdout == b"secret" and "a/k.pem" in warned(receipt)


def test_matches_that_stay_hidden_are_not_named(anyone):
    plant(anyone, "a/k.pem plain .ssh/key")
    anyone.host("ln -s plain file.pem; ln -s .ssh/key inner.pem; ln -s nothing loose.pem; "
                "mkdir -m 0 closed")
    assert anyone.out("touch new a/new; cat *.pem a/k.pem; echo ran", hide=["**/*.pem"]) == "ran"


def test_search_is_bounded(place):
    plant(place, "keep/.env")
    folder = place.workspace / "many"
    folder.mkdir()
    patterns = [f"**/{number}*x" for number in range(200)]
    assert place.out("echo ran", hide=patterns) == "ran"
    for number in range(21_000):
        (folder / str(number)).touch()
    with pytest.raises(Refused, match="wildcards .* more than"):
        place.sh("echo ran", hide=patterns)
    assert place.out("echo ran", hide=["keep/" + pattern for pattern in patterns]) == "ran"


def test_large_git_configuration_does_not_lift_a_pattern_behind_a_link(place):
    place.host("new .; mkdir ~/data; echo secret >~/data/a.key; ln -s data ~/link; "
               "echo [advice] >>.git/config; yes a | head -120000 >>.git/config")
    script, read = f"cat {place.home}/link/a.key; echo ran", ["~/link"]
    assert place.sh(script, read=read)["stdout"]["text"] == "secret\nran\n"
    assert place.sh(script, read=read, hide=["~/link/*.key"])["stdout"]["text"] == "ran\n"


def test_patterns_behind_too_many_links_refuse_the_call(place):
    (place.workspace / "d").mkdir()
    (place.workspace / "l30").symlink_to("d")
    for number in range(30):
        (place.workspace / f"l{number}").symlink_to("d/../" * 800 + f"l{number + 1}")
    with pytest.raises(Refused, match="wildcards .* too many links"):
        place.sh("echo ran", hide=[f"l0/*.{number}" for number in range(20)])
    assert place.out("echo ran", hide=[f"l30/*.{number}" for number in range(20)]) == "ran"

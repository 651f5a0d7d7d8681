"""What Session.sh keeps, in bash and in a jail without it. Both clients send the same shell.sh."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import harness
from clients_support import node, tooljail

KEPT = "/dev/shm/.tooljail-sh"
AWKWARD = "it's \"é\" $(touch ran) `x` \\ *\n\nexport B=no\n\t \n"


@pytest.fixture(params=["bash", "sh"])
def shell(request):
    return request.param


@pytest.fixture
def session(shell, supervisor, workspace):
    (workspace / "a b\n").mkdir()
    hide = [os.path.realpath("/bin/bash")] if shell == "sh" else []
    with tooljail.Client(supervisor.socket) as client, client.session(
            workspace=workspace, workspace_at="/w", hide=hide, env={"BASE": "base"}) as session:
        yield session


def said(session, script, **options):
    receipt = session.sh(script, **options)
    assert (receipt.exit_code, receipt.stderr.text) == (0, "")
    return receipt.stdout.text


def test_a_script_sees_nothing_of_the_bookkeeping(session, shell):
    assert said(session, "echo $0 $#; env | grep _tj_; cat", input="in") == f"{shell} 0\nin"
    assert "2: " in session.sh("true\nno-such-tool").stderr.text
    traced = session.sh("set -x; cd /").stderr.text
    assert traced.lstrip("+") == " cd /\n"
    assert session.sh("-x").exit_code == 127
    assert session.sh("cat <<END\nunfinished \\").exit_code == 0


def test_the_folder_and_exported_variables_are_kept(session):
    said(session, """cd a*; A=$(cat; echo .); export A="${A%.}" EMPTY=
                     unset BASE; PLAIN=1""", input=AWKWARD)
    script = """printf '%s|' "$PWD" "$A" "${EMPTY-no}" "${BASE-no}" "${PLAIN-no}" "${B-none}" """
    assert said(session, script) == f"/w/a b\n|{AWKWARD}||no|no|none|"
    assert said(session, "cd -; export BASE=again; unset A") == "/w\n"
    assert said(session, "printenv BASE; echo ${A-gone}; ls a*") == "again\ngone\n"
    assert session.run(["printenv", "BASE"]).stdout.text == "base\n"


def test_any_bytes_are_kept(session):
    values = [b"\xc3", b"\xc3\n", b"\xe2\x82\x01\x7f\\", b" \x01 ", bytes(range(1, 256))]
    for value in values:
        said(session, 'A=$(cat; echo .); export A="${A%.}"', input=value)
        assert session.sh("printenv A").stdout.data == value + b"\n"


@pytest.mark.parametrize("ending, status", [
    ("exit 3", 3), ("false", 1), ("set -eu; false; exit 9", 1), ("\nif", 2),
    ("trap 'exit 4' EXIT", 4), ("set -afC; umask 777; IFS=:; export PATH=/none; exec >&-", 0)])
def test_they_are_kept_however_the_script_ends(session, ending, status):
    assert session.sh(f"cd /tmp; export A=1; {ending}").exit_code == status
    assert said(session, "echo $PWD $A") == "/tmp 1\n"


def test_options_hold_for_one_script(session):
    said(session, "cd /tmp; export A=kept")
    given = {"cwd": "/usr", "env": {"A": "given", "BASE": "given", "SECRET": "given"}}
    assert said(session, "echo $PWD $A; export B=1", **given) == "/usr given\n"
    assert said(session, "echo $PWD $A $BASE $B ${SECRET-none}") == "/tmp kept base 1 none\n"


def test_a_script_is_not_run_in_the_wrong_folder(session):
    said(session, "mkdir /tmp/gone; cd /tmp/gone; rmdir /tmp/gone; export A=1")
    refused = session.sh("touch ran")
    assert refused.exit_code == 125 and "/tmp/gone" in refused.stderr.text
    assert not session.files.exists("ran")
    assert said(session, "echo $PWD $A") == "/w 1\n"


def test_what_ends_later_undoes_nothing(session):
    said(session, """mkfifo go done; export A=old
                     (cd /usr; export A=job; cat /w/go; echo > /w/done) &""")
    early = session.spawn(tooljail.Script("echo $A; read line; export B=late"), open_input=True)
    with early.stream() as call:
        assert next(call).text == "old\n"
    said(session, "cd /tmp; export A=new")
    said(session, ": > /w/go; cat /w/done")
    early.close_input()
    assert early.wait().ok
    assert said(session, "echo $PWD $A $B") == "/tmp new late\n"


def test_scripts_at_once_corrupt_nothing(session):
    values = [f"{n}\n" * 2000 for n in range(8)]

    def change(n):
        return said(session, f'printf %s "$SHARED"; export OWN{n}=1 SHARED="{values[n]}"')

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(change, range(8))) <= {"", *values}
    assert said(session, "env | grep -c ^OWN") == "8\n"
    assert said(session, 'printf %s "$SHARED"') in values


def test_what_a_tool_plants_is_not_run_and_stops_nothing(session):
    said(session, "export A=1")
    session.run(["sh", "-ec", """echo 'touch /w/ran; exit 7' | tee A 'x[$(cd;:>ran)]' _tj_script
                                 mkfifo FIFO; mkdir FOLDER"""], cwd=KEPT).check()
    assert said(session, "echo fine; ls ~/ran /w/ran 2>/dev/null; rm -r " + KEPT) == "fine\n"
    said(session, f"touch {KEPT}")
    failed = session.sh("cd /tmp; exit 3")
    assert failed.exit_code == 3 and "could not be kept" in failed.stderr.text


@pytest.mark.parametrize("shell", ["bash"])
def test_a_virtual_environment_stays_active_also_for_node(session, supervisor):
    said(session, "python3 -m venv --without-pip venv; source venv/bin/activate; export A=(1 2)")
    assert node(supervisor.socket, """
        const session = await client.reattach(args[0]);
        console.log((await session.sh("command -v python; cd venv")).stdout.text);""",
                session.id) == "/w/venv/bin/python\n\n"
    assert said(session, "pwd") == "/w/venv\n"


@pytest.mark.parametrize("shell", ["bash"])
def test_the_longest_script(session):
    assert said(session, "echo ran #".ljust(127 * harness.KIB, "x")) == "ran\n"
    with pytest.raises(tooljail.InvalidRequest):
        session.sh("#" * 128 * harness.KIB)

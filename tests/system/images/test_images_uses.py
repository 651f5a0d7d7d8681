"""Each way to use a jail, with an image."""

import json
import os
import subprocess
from pathlib import Path

import pytest

import forge
import harness
import mcp_client
from cli_support import caller, printed, script  # noqa: F401
from clients_support import node, python
from harness import USER, output
from images_support import debian_tree, image_fixture, make_bundle, write  # noqa: F401
from sessions_support import Session, crash_server
from shell_support import Shell

NODE_SOURCE = harness.SOURCE / "client/node/src"

# Answers `initialize`, and says in that which image it runs in.
SERVER = r"""read -r line; id=$(echo "$line" | sed 's/.*"id": *\("[^"]*"\|[0-9]*\).*/\1/')
printf '{"jsonrpc":"2.0","id":%s,"result":{"protocolVersion":"2025-11-25","capabilities":{},' "$id"
printf '"serverInfo":{"name":"%s","version":"1"}}}\n' "$(cat /etc/name)"; cat >/dev/null"""


@pytest.fixture(scope="module")
def debian():
    return debian_tree()


@pytest.mark.timeout(1200)  # the first run downloads it
@pytest.mark.needs_root
def test_debian(supervisor, debian, workspace):
    receipt = supervisor.sh("""set -e
        dpkg-query -Wf '${Package}\n' curl; readlink /bin; awk 'BEGIN { print "awk" }'
        getent hosts tooljail; id -un; perl -e 'print "perl\n"'; bash -lc 'ls /usr/bin/gcc' || :""",
                            rootfs=debian, workspace=workspace)
    assert output(receipt).split() == ["curl", "usr/bin", "awk", "127.0.0.1", "localhost",
                                       "tooljail", "tooljail", "perl"]
    assert "No such file" in receipt["stderr"]["text"] and receipt["hints"] == []


@pytest.mark.timeout(1200)
@pytest.mark.needs_root
def test_granted_hosts_and_secrets(debian, image):
    hosts = [{"user": 0, "hosts": [forge.HOST]}]
    fetch = f'curl -fsS -H "Authorization: Bearer $TOKEN" https://{forge.HOST}/hello'
    with forge.Site(configure=lambda _: {"callers": hosts}) as site, site.forge():
        receipt = site.jails.sh(f'{fetch} && echo && grep -c BEGIN "$SSL_CERT_FILE"', rootfs=debian,
                                secrets=[forge.SECRET])
        bare = site.jails.sh('grep -c BEGIN "$SSL_CERT_FILE"', rootfs=image, secrets=[forge.SECRET])
    own = (debian / "etc/ssl/certs/ca-certificates.crt").read_text().count("BEGIN")
    assert output(receipt).split() == ["hello", str(own + 1)]
    assert forge.uses(receipt) == {"TOKEN": 1} and output(bare) == "1\n"


@pytest.mark.needs_root
def test_a_pipe_in_place_of_its_authorities_holds_nothing_up(image):
    def count():
        return output(site.jails.sh('grep -c BEGIN "$SSL_CERT_FILE"', rootfs=image,
                                    secrets=[forge.SECRET]))

    hosts = [{"user": 0, "hosts": [forge.HOST]}]
    with forge.Site(configure=lambda _: {"callers": hosts}) as site:
        bundle = write(image / "etc/ssl/cert.pem", site.certificate.read_text())
        assert count() == "2\n"
        bundle.unlink()
        os.mkfifo(bundle)
        assert count() == "1\n"


def test_a_terminal(supervisor, image):
    receipt = supervisor.sh("tty; stty size", rootfs=image, terminal={"rows": 5, "columns": 70})
    assert output(receipt).split() == ["/dev/pts/0", "5", "70"]


def test_a_session_with_its_files(caller, image):  # noqa: F811
    with caller.session("--rootfs", image) as session:
        assert caller.output("--session", session, "/app/main") == "one"
        printed(caller.command("cp", f"{session}:/opt/tool", "copy"))
        printed(caller.command("cp", "copy/bin/hello", f"{session}:/tmp/hello"))
        assert caller.output("--session", session, "/tmp/hello") == "hello\n"
        assert "not granted for writing" in caller.command("cp", "copy", f"{session}:/opt").stderr
        assert "describes a jail" in caller.run("--session", session, "--rootfs", image, "x").stderr


def test_a_session_keeps_its_image_and_hints_under_a_new_server(start_supervisor, image):
    supervisor = start_supervisor()
    with Session(supervisor, rootfs=image) as session:
        crash_server(supervisor)
        assert session.out("/app/main") == "one"
        assert "has its image" in session.sh("touch /app/new")["hints"][0]


def test_stages_and_caches(caller, image, scratch):  # noqa: F811
    cache = write(scratch / "cache/file", "cached").parent
    flags = ["--rootfs", image, "--stage", scratch.name, "--cache", cache]
    assert printed(caller.sh(f"/app/main >made; cat {cache}/file; rm {cache}/file", *flags))
    with caller.session(*flags) as session:
        number = printed(caller.command("stage", "checkpoint", scratch.name)).strip()
        caller.output("--session", session, "rm", "made")
        printed(caller.command("stage", "rollback", scratch.name, number))
        assert caller.output("--session", session, "cat", "made", "/etc/name") == "oneone"
    assert not (caller.workspace / "made").exists() and (cache / "file").exists()
    assert caller.command("stage", "commit", scratch.name).returncode == 0
    assert (caller.workspace / "made").read_text() == "one"


@pytest.mark.needs_root
def test_the_clerk_starts_where_no_image_is(start_supervisor, image, workspace):
    """If it is not static, it takes its loader from the stagehand's root."""
    supervisor = start_supervisor()
    with Session(supervisor, rootfs=image, workspace=workspace, discard=True) as session:
        assert session.sh("touch made")["stage"]["added"] == 1
        procs, = harness.matching(supervisor.cgroup, "calls/*/*/*-stage/cgroup.procs")
        stagehand, = procs.read_text().split()
        init = harness.status(stagehand)["PPid"]
        assert Path(f"/proc/{init}/root/app/main").exists()
        assert not Path(f"/proc/{stagehand}/root/app/main").exists()


def test_the_hosts_programs_and_locale_stay_outside(caller, image):  # noqa: F811
    tool = script(caller.home / "bin/tool", "#!/bin/sh\necho tool")
    caller.env |= {"PATH": f"{tool.parent}:{caller.env['PATH']}", "LC_ALL": "POSIX", "TZ": "UTC+3"}
    assert printed(caller.sh("tool; echo $LC_ALL $TZ")) == "tool\nPOSIX UTC+3\n"
    done = caller.sh("echo $LC_ALL $TZ; tool", "--rootfs", image)
    assert (done.stdout, done.returncode) == ("UTC+3\n", 127)


def test_the_callers_certificates_come_along(caller, image):  # noqa: F811
    caller.env["SSL_CERT_FILE"] = "/etc/ssl/certs/ca-certificates.crt"
    printed(caller.sh('grep -q BEGIN "$SSL_CERT_FILE"', "--rootfs", image))


@pytest.mark.parametrize("who", [0, USER])
def test_a_bundle_sets_its_variables(caller, scratch, who):  # noqa: F811
    env = ["PATH=/opt/tool/bin:/bin", "A=image", "B=image", "HOME=/root", "https_proxy=x", "=", "C"]
    bundle = harness.give(make_bundle(scratch / "bundle", env), who)
    caller.become(who)
    done = caller.sh("hello; echo $A $B $HOME $https_proxy", "--rootfs", bundle, "--env", "B=mine")
    assert printed(done) == "hello\nimage mine /jail/home\n"
    assert printed(caller.sh("echo $A", "--rootfs", bundle, "--no-toolchains")) == "\n"


@pytest.mark.parametrize("text", ["", "[]", '{"process": {"env": "A=1"}}', "[" * 100_000,
                                  '{"process": {"env": ["A=1", 2]}}', " " * (1 << 20) + "{}",
                                  json.dumps({"process": {"env": ["A=" + "x" * 70_000]}}),
                                  json.dumps({"process": {"env": ["A=1"] * 257}})], ids=range(8))
def test_a_bad_config_is_named_and_sets_nothing(caller, scratch, text):  # noqa: F811
    bundle = make_bundle(scratch / "bundle", [])
    write(bundle / "config.json", text)
    done = caller.sh("echo $A", "--rootfs", bundle)
    assert (done.returncode, done.stdout) == (0, "\n") and f"{bundle}/config.json" in done.stderr


@pytest.mark.parametrize("command, hint", [
    (["python3"], "python3 is a program of the host's"),
    (["sh", "-c", "/usr/bin/perl"], "/usr/bin/perl is a program of the host's"),
    (["./script"], "/bin/bash is a program of the host's"),
    (["touch", "/app/new"], "/app/new lies outside the grants, where the jail has its image"),
    (["touch", "/opt/new"], "/opt is a system folder"),
    (["cat", "/etc/debian_version", "/usr/include/stdio.h"], None),
    (["sh", "-c", "exit 127"], None),
])
def test_hints(caller, image, command, hint):  # noqa: F811
    script(caller.workspace / "script", "#!/bin/bash")
    hints = caller.receipt("--rootfs", image, "--", *command)["hints"]
    assert [text[:len(hint or "")] for text in hints] == ([hint] if hint else [])


@pytest.mark.needs_root
def test_why_agrees_with_the_jail(caller, image):  # noqa: F811
    write(caller.workspace / "file")
    write(image / "app/secret")
    write(image / "etc/shadow", mode=0o600)
    caller.become(USER)
    flags = ["--rootfs", image, "--hide", "/app/secret"]
    for path, words in {"/app/main": "in the image", "/bin/sh": "in the image", "file": "workspace",
                        "/app/secret": "left out", "/etc/shadow": "permissions",
                        "/bin/bash": "no such file", "/usr/bin/perl": "no such file",
                        "/var/tmp/missing": "its own /var/tmp"}.items():
        answer = json.loads(printed(caller.command("why", "--json", *flags, path)))
        assert words in answer["reason"], path
        assert answer["read"] == (caller.run(*flags, "head", "-c0", path).returncode == 0), path
        assert answer["write"] == (path == "file")
    assert json.loads(printed(caller.command("why", "--json", *flags, "/etc/resolv.conf")))["own"]


@pytest.mark.needs_root
def test_mcp(supervisor, image, workspace):
    with mcp_client.Rig(supervisor, workspace) as rig:
        gateway = rig.gateway("--rootfs", image, server=["sh", "-c", SERVER], initialize=False)
        assert "'name': 'one'" in str(gateway.request(
            "initialize", protocolVersion="2025-11-25", capabilities={},
            clientInfo={"name": "test", "version": "1"}))
        for flags in [[], ["--session"]]:
            shell = rig.shell("--rootfs", image, *flags)
            assert mcp_client.text(shell.call("run", command="/app/main")).startswith("one")
        assert mcp_client.text(shell.call("read_file", path="/etc/name")) == "one"


@pytest.mark.needs_root
def test_tooljail_shell(supervisor, scratch, image, workspace):
    shell = Shell(supervisor, scratch, workspace)
    shell.configure(f"--rootfs {image}\n")
    try:
        assert shell.out("export KEPT=$(/app/main)") == ""
        assert shell.out("echo $KEPT") == "one"
    finally:
        shell.close()


@pytest.mark.needs_root
def test_python(supervisor, scratch):
    make_bundle(scratch / "bundle", ["A=image"])
    assert python(supervisor, "-c", f"""if True:
        import os, tooljail
        os.environ["TOOLJAIL_COMMAND"] = "{harness.TOOLJAIL}"
        print(tooljail.run(["/app/main"], rootfs="bundle").stdout.text)
        with tooljail.session(rootfs="bundle", toolchains=True) as session:
            print(session.sh("echo $A").stdout.text)""", cwd=scratch).split() == ["one", "image"]


@pytest.mark.needs_root
@pytest.mark.peers
def test_node_and_its_adapters(supervisor, image, workspace):
    assert node(supervisor.socket, f"""
        import {{ TooljailSandbox }} from "{NODE_SOURCE}/deepagents/index.js";
        import {{ TooljailSandboxClient }} from "{NODE_SOURCE}/openai-agents/index.js";
        const [rootfs, workspace] = args;
        console.log((await client.run(["/app/main"], {{ rootfs }})).stdout.text);
        const backend = await TooljailSandbox.create({{ socket, rootfs, workspace }});
        console.log((await backend.execute("/app/main")).output);
        await backend.close();
        const session = await new TooljailSandboxClient({{ socket, rootfs, workspace }}).create();
        for (const login of [true, false]) {{
          console.log((await session.exec({{ cmd: "/app/main", login }})).stdout);
        }}
        await session.close();""", image, workspace).split() == ["one"] * 4


def test_what_umoci_unpacks(caller, scratch, image):  # noqa: F811
    def umoci(*args):
        subprocess.run(["umoci", *args], cwd=scratch, check=True, timeout=harness.TIMEOUT)

    umoci("init", "--layout", "layout")
    umoci("new", "--image", "layout:one")
    umoci("insert", "--image", "layout:one", image, "/")
    umoci("config", "--image", "layout:one", "--config.env", "PATH=/opt/tool/bin:/bin")
    umoci("unpack", "--image", "layout:one", "bundle")
    assert caller.output("--rootfs", scratch / "bundle", "hello") == "hello\n"
    assert "umoci unpack" in caller.run("--rootfs", scratch / "layout", "hello").stderr

"""git over ssh needs the grant of a host's port and nothing else. The server is a thread of the
test's, in a network namespace of its own, and has no accounts."""

import contextlib
import os
import shlex
import shutil
import socketserver
import subprocess
import threading

import pytest

import forge
import harness
import network
from forge import HOST
from network import ADDRESS, denied, reached
from network_tools import need

paramiko = pytest.importorskip("paramiko")

KNOWN, CHANGED = "known.mirror.test", "changed.mirror.test"


class Login(paramiko.ServerInterface):
    def __init__(self, server):
        self.server = server

    def get_allowed_auths(self, username):
        return "publickey"

    def check_auth_publickey(self, username, key):
        self.server.logins.append(username)
        return paramiko.AUTH_SUCCESSFUL if key == self.server.user_key else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, number):
        return paramiko.OPEN_SUCCEEDED

    def check_channel_exec_request(self, channel, command):
        program, path = shlex.split(command.decode())
        if program not in ("git-upload-pack", "git-receive-pack"):
            return False
        argv = ["git", program.removeprefix("git-"), self.server.folder / os.path.basename(path)]
        threading.Thread(target=run, args=[argv, channel], daemon=True).start()
        return True


def run(argv, channel):
    def feed():
        with contextlib.suppress(OSError, ValueError), process.stdin:
            while data := channel.recv(65536):
                process.stdin.write(data)
                process.stdin.flush()

    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        threading.Thread(target=feed, daemon=True).start()
        while data := process.stdout.read1():
            channel.sendall(data)
    channel.send_exit_status(process.returncode)
    channel.close()


class Ssh(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def __init__(self, port, folder, host_key, user_key):
        super().__init__((ADDRESS, port), None)
        self.folder, self.host_key, self.user_key, self.logins = folder, host_key, user_key, []

    def finish_request(self, request, peer):
        with contextlib.suppress(EOFError, OSError, paramiko.SSHException), \
                paramiko.Transport(request) as transport:
            transport.add_server_key(self.host_key)
            transport.start_server(server=Login(self))
            transport.join()


@pytest.fixture(scope="module")
def host_key():
    return paramiko.ECDSAKey.generate()


@pytest.fixture(scope="module")
def jails(host_key):
    """Its /etc/ssh/ssh_known_hosts has the server's key for KNOWN, and another for CHANGED."""
    need("ssh")
    with contextlib.ExitStack() as stack:
        etc = shutil.copytree("/etc/ssh", stack.enter_context(harness.scratch()) / "ssh",
                              ignore=shutil.ignore_patterns("ssh_host_*"))
        (etc / "ssh_known_hosts").write_text("".join(
            f"{name} {key.get_name()} {key.get_base64()}\n"
            for name, key in [(KNOWN, host_key), (CHANGED, paramiko.ECDSAKey.generate())]))
        with network.private_network():
            dns = stack.enter_context(network.serving(network.Dns()))
            supervisor = stack.enter_context(harness.Supervisor(
                dns.config(), wrapper=harness.with_mounts(f"mount --bind {etc} /etc/ssh")))
        yield supervisor


@pytest.fixture
def ssh(request, jails, host_key, scratch, workspace):
    """A server with app.git, for the key in the workspace."""
    user_key = paramiko.ECDSAKey.generate()
    user_key.write_private_key_file(workspace / "key")
    forge.make_repository(scratch / "app.git")
    with network.namespace(jails.pid):
        server = Ssh(getattr(request, "param", 22), scratch, host_key, user_key)
    with network.serving(server):
        yield server


@pytest.fixture
def sh(jails, workspace):
    def run(script, hosts, **fields):
        return jails.sh(f"install -D -m 600 key ~/.ssh/id_ecdsa && {script}", workspace=workspace,
                        allowHosts=hosts, env=forge.IDENTITY, **fields)
    return run


def test_clone_and_push(sh, ssh):
    receipt = sh(f"""git clone -q git@{HOST}:app.git && cd app &&
                     head -c 2000000 /dev/urandom > new && git add new && git commit -qm new &&
                     git push -q && git rev-list HEAD""", [f"{HOST}:22"])
    history = harness.output(receipt).split()
    assert len(history) == 4
    assert history == forge.git(ssh.folder / "app.git", "rev-list", "main").split()
    assert (reached(receipt), receipt["denials"]) == ({f"{HOST}:22": 2}, [])


@pytest.mark.parametrize("ssh, host", [(22, HOST), (2222, HOST), (22, ADDRESS)], indirect=["ssh"])
def test_the_port_must_be_granted(sh, ssh, host):
    target = f"{host}:{ssh.server_address[1]}"
    clone = f"git clone -q ssh://git@{target}/app.git && cat app/file"
    refused = sh(clone, [host])
    assert refused["exitCode"] == 128 and "not allowed" in refused["stderr"]["text"], refused
    assert (denied(refused), ssh.logins) == ({target: 1}, [])
    assert harness.output(sh(clone, [target])) == "hello"


def test_a_jail_with_a_secret_leaves_ssh_alone(sh, ssh):
    receipt = sh(f"git clone -q git@{HOST}:app.git && cat app/file", [f"{HOST}:22"],
                 secrets=[forge.SECRET])
    assert harness.output(receipt) == "hello"


def test_the_hosts_known_keys_are_checked(sh, ssh):
    def clone(name):
        return sh(f"git clone -q git@{name}:app.git && cat app/file", ["*.mirror.test:22"])

    refused = clone(CHANGED)
    assert "Host key verification failed" in refused["stderr"]["text"] and not ssh.logins
    known = clone(KNOWN)
    assert (harness.output(known), known["stderr"]["text"]) == ("hello", "")


@pytest.mark.parametrize("name, hosts, is_proxied", [
    (HOST, [HOST], True), (HOST, [], False), ("localhost", [HOST], False), ("::1", [HOST], False)])
def test_where_ssh_uses_the_proxy(jails, name, hosts, is_proxied):
    settings = harness.output(jails.run(["ssh", "-G", name], allowHosts=hosts))
    assert ("\nproxycommand " in settings) == is_proxied

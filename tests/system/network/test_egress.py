"""Granted hosts: who may reach what, and what the receipt says."""

import os
import signal
import socket
import subprocess

import pytest

import harness
import network
from network import ADDRESS, Call, denied, reached, read_all


@pytest.fixture
def dns():
    with network.serving(network.Dns()) as server:
        yield server


@pytest.fixture
def web(scratch):
    with network.serving(network.Web(scratch)) as server:
        yield server


@pytest.fixture
def jails(start_supervisor, dns):
    return start_supervisor(dns.config())


def curl(supervisor, url, hosts, *options, **fields):
    return supervisor.run(["curl", "-sS", *options, url], allowHosts=hosts, **fields)


def get(call, web, name="www.mirror.test"):
    return read_all(call.connect(f"GET {web.url(name=name)} HTTP/1.0\r\n\r\n"))


@pytest.mark.guest
def test_only_the_granted_host_is_looked_up_and_reached(jails, dns, web):
    other = web.url(name="other.mirror.test")
    receipt = curl(jails, other, [web.target()], web.url())
    assert harness.output(receipt).startswith(
        f"hellotooljail: {web.target('other.mirror.test')} is not allowed")
    assert denied(receipt) == {web.target("other.mirror.test"): 1}
    assert reached(receipt) == {web.target(): 1}
    assert set(dns.asked) == {"www.mirror.test"} and len(web.seen) == 1
    assert receipt["warnings"] == []


@pytest.mark.parametrize("options", [[], ["-p"], ["-x", "socks5h://%s:%d" % network.PROXY]],
                         ids=["plain", "connect", "socks"])
def test_every_protocol_has_the_same_checks(jails, dns, web, options):
    dns.records["inside.test"] = [ADDRESS]
    name = web.target("inside.test")
    for url, hosts, allowed in [
        (web.url(name="a.b.mirror.test"), [web.target("*.MIRROR.test.")], True),
        (web.url(name="WWW.mirror.test."), [web.target()], True),
        (web.url(), ["www.mirror.test"], False),  # ports 80 and 443
        (web.url(name=ADDRESS), [web.target(ADDRESS)], True),
        (web.url(name=ADDRESS), [web.target()], False),
        (web.url(name="inside.test"), [name], False),  # on loopback, and no private host
        (web.url(name="inside.test"), [name, web.target(ADDRESS)], True),
    ]:
        web.seen.clear()
        receipt = curl(jails, url, hosts, "-f", *options)
        assert (receipt["stdout"]["text"] == "hello") == allowed, receipt
        assert (len(web.seen), len(reached(receipt))) == (allowed, allowed)
        assert len(denied(receipt)) == (not allowed)


def test_ipv6(jails, dns, scratch):
    try:
        server = network.Web(scratch, "::1")
    except OSError:
        pytest.skip("this host has no IPv6 loopback")
    dns.records["six.test"] = ["::1"]
    with network.serving(server) as web:
        url, hosts = web.url(name="six.test"), [web.target("six.test")]
        assert "loopback address" in harness.output(curl(jails, url, hosts))
        with Call(jails, [*hosts, web.target("[0::1]")]) as call:
            assert get(call, web, "six.test").endswith(b"hello")
            assert get(call, web, "[::1]").endswith(b"hello")


def test_the_address_that_was_checked_is_dialled(start_supervisor, dns, web, scratch):
    jails = start_supervisor(dns.config(privateHosts={"www.mirror.test": [f"{ADDRESS}/32"]}))
    with network.serving(network.Web(scratch, "127.0.0.3", web.port)) as inner:
        dns.records["www.mirror.test"] = iter([ADDRESS, "127.0.0.3"]).__next__
        with Call(jails, [web.target()]) as call:
            assert get(call, web).endswith(b"hello")
            assert get(call, web).startswith(b"HTTP/1.1 403")
            dns.records["www.mirror.test"] = ["127.0.0.3", "::ffff:127.0.0.3", ADDRESS]
            assert get(call, web).endswith(b"hello")
        assert (len(web.seen), len(inner.seen)) == (2, 0)


def test_a_public_address_passes_unless_it_is_the_hosts_own(start_supervisor, scratch):
    """Both ends are network namespaces of this test's, joined to nothing else."""
    def ip(*commands):
        subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)

    with network.namespace(), subprocess.Popen(["cat"], stdin=subprocess.PIPE) as far_end:
        with network.namespace():
            ip("link set lo up", f"link add near type veth peer name far netns {far_end.pid}",
               "address add 203.0.113.1/24 dev near", "link set near up")
            with network.namespace(far_end.pid):
                ip("address add 203.0.113.2/24 dev far", "link set far up")
                far = network.Web(scratch, "203.0.113.2", 80)
            with network.serving(network.Dns()) as dns, network.serving(far), \
                    network.serving(network.Web(scratch, "203.0.113.1", 80)) as own:
                dns.records.update({"far.test": ["203.0.113.2"], "own.test": ["203.0.113.1"]})
                jails = start_supervisor(dns.config())
                receipt = curl(jails, "http://own.test/hello", ["*.test"], "http://far.test/hello")
                assert (reached(receipt), denied(receipt)) == ({"far.test:80": 1},
                                                               {"own.test:80": 1})
                assert not own.seen
                control = curl(jails, "http://own.test/hello", ["own.test", "203.0.113.1"])
                assert harness.output(control) == "hello"


def test_the_hosts_files_are_used_and_a_searched_name_is_checked(start_supervisor, scratch):
    (scratch / "hosts").write_text(f"{ADDRESS} listed.mirror.test\n")
    with network.namespace():
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        with network.serving(network.Dns(53)) as dns, network.serving(network.Web(scratch)) as web:
            (scratch / "resolv").write_text("nameserver 127.0.0.1\nsearch mirror.test\n")
            jails = start_supervisor(
                {"privateHosts": dns.config()["privateHosts"]},
                wrapper=harness.with_mounts(f"mount --bind {scratch}/hosts /etc/hosts\n"
                                            f"mount --bind {scratch}/resolv /etc/resolv.conf"))
            with Call(jails, [web.target("*.mirror.test"), web.target("short")]) as call:
                assert get(call, web, "listed.mirror.test").endswith(b"hello")
                assert get(call, web).endswith(b"hello")
                assert b"resolves to a loopback address" in get(call, web, "short")
            assert set(dns.asked) == {"www.mirror.test", "short.mirror.test"}


def test_there_is_no_way_round_the_proxy(jails, web):
    url, hosts = web.url(name=ADDRESS), [web.target(ADDRESS)]
    assert harness.output(curl(jails, url, hosts)) == "hello"
    assert curl(jails, url, hosts, "--noproxy", "*")["exitCode"] == 7
    assert len(web.seen) == 1


def test_the_jails_own_loopback_stays_direct(jails, web):
    script = """if True:
        import http.server, subprocess, threading
        server = http.server.HTTPServer(("127.0.0.1", 8000), http.server.SimpleHTTPRequestHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        subprocess.run(["curl", "-fsS", "http://localhost:8000", "http://127.0.0.1:8000"],
                       check=True)"""
    receipt = jails.run(["python3", "-c", script], allowHosts=[web.target(ADDRESS)])
    assert harness.output(receipt).count("<title>Directory listing") == 2
    assert (denied(receipt), reached(receipt)) == ({}, {})


def test_a_call_without_hosts_has_no_proxy(jails):
    with jails.start(["sh", "-c", "env; echo ready; sleep 600"]) as stream:
        stream.expect(b"ready")
        assert b"proxy" not in stream.stdout.lower()
        assert network.proxies(jails) == []


def test_grants_do_not_serve_another_call(jails, web):
    with Call(jails, [web.target("a.mirror.test")]) as a, \
            Call(jails, [web.target("b.mirror.test")]) as b:
        for call, own, other in [(a, "a", "b"), (b, "b", "a")]:
            assert get(call, web, f"{own}.mirror.test").endswith(b"hello")
            assert get(call, web, f"{other}.mirror.test").startswith(b"HTTP/1.1 403")
        assert denied(a.finish()) == reached(b.finish()) == {web.target("b.mirror.test"): 1}
    assert network.proxies(jails) == []


def test_a_repeated_call_gets_its_own_grants_and_figures(jails, web):
    for _ in range(4):
        assert reached(curl(jails, web.url(), [web.target()])) == {web.target(): 1}
    assert denied(curl(jails, web.url(), ["other.test"])) == {web.target(): 1}


def test_the_proxy_is_confined(jails, web):
    with Call(jails, [web.target()]) as call:
        assert get(call, web).endswith(b"hello")
        proxy, tool = harness.status(call.proxy), harness.status(call.tool)
        assert proxy["Uid"].split()[0] not in ("0", tool["Uid"].split()[0])
        assert (int(proxy["CapPrm"], 16), proxy["NoNewPrivs"], proxy["Seccomp"]) == (0, "1", "2")
        assert harness.cgroup_of(call.proxy) not in map(harness.cgroup_of, [call.tool, jails.pid])


def test_other_users_cannot_read_the_proxys_rules(jails, web):
    with Call(jails, [web.target()]) as call:
        assert get(call, web).endswith(b"hello")
        seen = subprocess.run(["cat", "cmdline", "environ", "fd/6"], cwd=f"/proc/{call.proxy}",
                              user=harness.USER, group=harness.USER, extra_groups=[],
                              capture_output=True, timeout=harness.TIMEOUT)
        assert seen.stdout == b"tooljail-egress\0"
        assert not [name for name in jails.descriptors() if "tooljail-rules" in name]


def test_a_crash_fails_closed_and_alone(jails, web):
    with Call(jails, [web.target()]) as call, Call(jails, [web.target()]) as neighbour:
        assert get(call, web).endswith(b"hello")
        assert b"403" in get(call, web, "other.test")
        os.kill(call.proxy, signal.SIGKILL)
        harness.wait_until(lambda: not harness.status(call.proxy))
        with pytest.raises(ConnectionRefusedError):
            call.connect()
        receipt = call.finish()
        assert reached(receipt) == {web.target(): 1}
        assert denied(receipt) == {web.target("other.test"): 1}
        assert "proxy ended early" in receipt["warnings"][0]
        assert get(neighbour, web).endswith(b"hello")
        assert neighbour.finish()["warnings"] == []


def test_a_stuck_proxy_does_not_hold_the_receipt(jails, web):
    with Call(jails, [web.target()]) as call:
        assert get(call, web).endswith(b"hello")
        os.kill(call.proxy, signal.SIGSTOP)
        assert reached(call.finish()) == {web.target(): 1}
        assert not harness.is_running(call.proxy)


def test_the_proxy_ends_with_the_supervisor(jails, web):
    call = Call(jails, [web.target()])
    jails.kill()
    harness.wait_until(lambda: not harness.is_running(call.proxy), "the proxy to end")


def test_the_ceiling(start_supervisor, dns, web):
    user = harness.USER
    jails = start_supervisor(dns.config(callers=[
        {"user": user, "hosts": [web.target("*.mirror.test")]}, {"user": harness.OTHER_USER}]))
    assert harness.output(curl(jails, web.url(), [web.target()], uid=user)) == "hello"
    for uid, host in [(user, "www.mirror.test"), (user, web.target("*.test")),
                      (user, web.target(ADDRESS)), (harness.OTHER_USER, web.target())]:
        with pytest.raises(harness.Refused) as refusal:
            jails.run(["true"], allowHosts=[host], uid=uid)
        assert refusal.value.name == "NotPermitted" and host in refusal.value.message
    with pytest.raises(harness.Refused, match="InvalidRequest.*0x7f.1"):
        jails.run(["true"], allowHosts=["0x7f.1"])


def test_the_command_line_and_a_policy_grant_hosts(start_supervisor, dns, web, workspace):
    jails = start_supervisor(dns.config(), policies={
        "mirror": {"extends": "workspace", "allowHosts": [web.target()]}})
    for options in (["--allow-host", web.target()], ["--policy", "mirror"]):
        result = harness.cli("run", "--socket", jails.socket, *options, "--",
                             "curl", "-sS", web.url(), cwd=workspace)
        assert (result.returncode, result.stdout) == (0, "hello"), result.stderr


def test_bytes_are_counted_each_way(jails):
    with socket.create_server((ADDRESS, 0)) as server:
        target = "%s:%d" % server.getsockname()
        with Call(jails, [target]) as call:
            link = call.connect(f"CONNECT {target} HTTP/1.1\r\n\r\n" + "u" * 1000)
            link.shutdown(socket.SHUT_WR)
            with server.accept()[0] as peer:
                assert read_all(peer) == b"u" * 1000
                peer.sendall(b"d" * 3000)
            assert read_all(link).partition(b"\r\n\r\n")[2] == b"d" * 3000
            assert call.finish()["hosts"] == [
                {"target": target, "connections": 1, "sentBytes": 1000, "receivedBytes": 3000}]


def test_long_lists_are_summed_up(jails, web):
    with Call(jails, [web.target("*.mirror.test")]) as call:
        for number in range(70):
            assert get(call, web, f"n{number}.mirror.test").endswith(b"hello")
            assert b"403" in get(call, web, f"n{number}.test")
        receipt = call.finish()
    for counts in (denied(receipt), reached(receipt)):
        assert (len(counts), counts["(others)"]) == (65, 6)

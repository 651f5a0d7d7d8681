"""A repeated call with granted hosts gets a waiting jail, and the proxy that waits with it."""

import os
import signal

import pytest

import harness
import network
from harness import output, wait_until
from network import ADDRESS, denied, reached
from standby import prime, run_as_they_die, runs_in

NAME, OTHER_NAME = "www.mirror.test", "other.mirror.test"


@pytest.fixture
def web(scratch):
    with network.serving(network.Web(scratch)) as server:
        yield server


@pytest.fixture
def dns():
    with network.serving(network.Dns()) as server:
        yield server


@pytest.fixture
def jails(start_supervisor, scratch, dns):
    for name in ["hosts", "resolv.conf"]:
        (scratch / name).touch()
    return start_supervisor(dns.config(standby="1min"), wrapper=harness.with_mounts(
        f"mount --bind {scratch}/hosts /etc/hosts\n"
        f"mount --bind {scratch}/resolv.conf /etc/resolv.conf"))


def prime_with_proxy(jails, hosts):
    """Returns the inode of the waiting jail's leaf, and its proxy, which has confined itself."""
    leaf = prime(jails, allowHosts=hosts)
    proxy, = wait_until(lambda: [pid for pid in network.proxies(jails)
                                 if harness.status(pid).get("NoNewPrivs") == "1"
                                 and harness.status(pid).get("Seccomp") == "2"])
    return leaf.stat().st_ino, proxy


def fetch(jails, url, hosts):
    """Gives the inode of the call's leaf, the page and the receipt."""
    receipt = jails.sh('stat -c %i /sys/fs/cgroup; curl -sS "$1"', url, allowHosts=hosts)
    inode, page = output(receipt).split("\n", 1)
    return int(inode), page, receipt


@pytest.mark.guest
def test_each_receipt_has_only_its_own_traffic(jails, web):
    hosts = [web.target()]
    for _ in range(2):
        waiting, _ = prime_with_proxy(jails, hosts)
        inode, page, receipt = fetch(jails, web.url(), hosts)
        assert (inode, page) == (waiting, "hello")
        assert reached(receipt) == {web.target(): 1} and receipt["warnings"] == []


def test_other_hosts_get_another_proxy(jails, web):
    waiting, _ = prime_with_proxy(jails, [web.target()])
    inode, page, receipt = fetch(jails, web.url(), [web.target(OTHER_NAME)])
    assert inode != waiting and "is not allowed" in page and web.seen == []
    assert denied(receipt) == {web.target(): 1}
    assert fetch(jails, web.url(), [web.target()])[:2] == (waiting, "hello")


@pytest.mark.parametrize("more", [
    {"allowRequests": [f"GET {NAME}/only"]},
    {"secrets": [{"name": "TOKEN", "value": "a long enough value", "hosts": [NAME]}]},
], ids=lambda more: next(iter(more)))
def test_rules_and_secrets_neither_take_nor_leave_one(jails, more):
    leaf = prime(jails, allowHosts=[NAME])
    for _ in range(3):
        assert not runs_in(leaf, jails, allowHosts=[NAME], **more)
    wait_until(lambda: jails.leaves() == [leaf])
    assert runs_in(leaf, jails, allowHosts=[NAME])


def test_a_new_line_in_the_hosts_file_is_used_at_once(jails, dns, web, scratch):
    dns.records[NAME] = []
    waiting, _ = prime_with_proxy(jails, [web.target()])
    inode, page, _ = fetch(jails, web.url(), [web.target()])
    assert inode == waiting and "no such name" in page

    waiting, _ = prime_with_proxy(jails, [web.target()])
    (scratch / "hosts").write_text(f"{ADDRESS} {NAME}\n")
    inode, page, _ = fetch(jails, web.url(), [web.target()])
    assert inode != waiting and page == "hello"


@pytest.mark.parametrize("event", ["new name servers", "death"])
def test_an_outdated_proxy_is_not_used(jails, web, scratch, event):
    waiting, proxy = prime_with_proxy(jails, [web.target()])
    if event == "death":
        os.kill(proxy, signal.SIGKILL)
        wait_until(lambda: not list(jails.cgroup.glob("calls/*/*/proxy-*")))
    else:
        (scratch / "resolv.conf").write_text("nameserver 127.0.0.99\n")
    inode, page, receipt = fetch(jails, web.url(), [web.target()])
    assert inode != waiting and page == "hello" and receipt["warnings"] == []
    wait_until(lambda: proxy not in jails.children())


def test_nor_is_one_whose_death_the_server_has_yet_to_hear_of(jails, web):
    _, proxy = prime_with_proxy(jails, [web.target()])
    receipt = run_as_they_die(jails, [proxy], ["curl", "-sS", web.url()], allowHosts=[web.target()])
    assert output(receipt) == "hello"


def test_the_proxy_ends_with_the_waiting_jail(jails):
    prime_with_proxy(jails, [NAME])
    jails.reload()
    wait_until(lambda: not network.proxies(jails) and not jails.leaves())

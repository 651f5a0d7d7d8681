"""UpdateSession: a session's hosts, request rules and secrets change while it runs."""

import collections
import contextlib

import pytest

import harness
import meddling
import network
from harness import OTHER_USER, USER
from opened import (NAME, OTHER_NAME, OTHER_VALUE, REFUSED, VALUE, Session, page, refusal, refused,
                    uses, verdict)
from opened import site_fixture, start_site_fixture, world_fixture  # noqa: F401
from renewing import Installed
from sessions_support import crash_server, reconfigure

NOTHING = {"allowHosts": [], "allowRequests": [], "secrets": []}


@pytest.fixture
def start(world):
    """Gives a session, and a process that runs in it."""
    with contextlib.ExitStack() as stack:
        def both(via=world.supervisor, **fields):
            session = stack.enter_context(Session(via, **fields))
            return session, stack.enter_context(session.tool())
        yield both


def status(tool, target, path="/"):
    return tool.client(target, "plain").ask(path).status


def key_sent(client, tool, site):
    assert client.ask("/", tool.bearer()).status == 200
    return site.seen[-1].fields["Authorization"].removeprefix("Bearer ")


def curl(session, site):
    return session.sh('curl -sS -H "Authorization: $TOKEN" "https://$1/"', site.target())


@pytest.mark.guest
def test_a_denied_host_is_granted_and_taken_back(start, site):
    other = site.target(OTHER_NAME)
    session, tool = start(allowHosts=[other])
    assert status(tool, site.target()) == 403
    assert set(session.update(allowHosts=[site.target().upper()])["allowHosts"]) == {
        other, site.target()}
    assert status(tool, site.target()) == 200
    assert session.update(removeHosts=[site.target()]) == {**NOTHING, "allowHosts": [other]}
    assert (status(tool, site.target()), status(tool, other)) == (403, 200)
    assert network.denied(session.close()) == {site.target(): 2}


def test_without_changes_it_only_asks(start, site):
    session, _ = start(secrets=[site.secret()], allowRequests=[site.rule("GET", "/a/../b")])
    now = session.update()
    assert now["allowRequests"] == [site.rule("GET", "/b")]
    assert now["secrets"] == [{"name": "TOKEN", "hosts": [site.target()]}]
    assert session.update(allowRequests=[site.rule("GET", "/b")], secrets=[site.secret()]) == now


@pytest.mark.parametrize("first", ["secrets", "allowRequests", "allowHosts"])
def test_a_session_that_was_opened_without_hosts(world, start, site, first):
    session, early = start()
    assert session.update() == NOTHING and "https_proxy" not in early.env
    session.update(**{first: [{"secrets": site.secret(), "allowRequests": site.rule("GET", "/"),
                               "allowHosts": site.target()}[first]]})
    assert session.out('curl -sS "http://$1/"', site.target()) == "ok"
    session.update(secrets=[site.secret()])
    receipt = curl(session, site)
    assert harness.output(receipt) == "ok" and uses(receipt) == {"TOKEN": 1}
    assert site.seen[-1].fields["Authorization"] == VALUE
    assert status(early, site.target()) == 200


def test_a_first_proxy_that_could_not_start_can_be_asked_for_again(start_supervisor):
    supervisor = start_supervisor({"pool": 0})
    server = supervisor.server()
    with Session(supervisor) as session:
        with meddling.injecting("clone3", "error=EAGAIN", [supervisor.pid]):
            refusal("Busy", session.update, allowHosts=["a.invalid"])
        assert session.update(allowHosts=["a.invalid"])["allowHosts"] == ["a.invalid"]
        assert network.denied(session.run(["curl", "-s", "b.invalid"])) == {"b.invalid:80": 1}
    assert supervisor.server() == server


def test_the_last_host_can_go_and_come_back(start, site):
    session, tool = start(allowHosts=[site.target()])
    assert session.update(removeHosts=[site.target()]) == NOTHING
    assert status(tool, site.target()) == 403
    session.update(allowHosts=[site.target()])
    assert status(tool, site.target()) == 200


def test_rules_change_for_a_connection_that_is_open(start, site):
    session, tool = start(allowRequests=[site.rule("GET", "/a")])
    client = tool.client(site.target())
    assert [client.ask(path).status for path in ("/a", "/b")] == [200, 403]
    [missing] = refused(session.run(["true"]))
    session.update(allowRequests=[missing], removeRequests=[site.rule("GET", "/./a")])
    assert [client.ask(path).status for path in ("/a", "/b")] == [403, 200]


def test_a_host_goes_with_its_rules_and_its_place_in_secrets(start, site):
    other = site.target(OTHER_NAME)
    session, tool = start(secrets=[{**site.secret(), "hosts": [f"http://{site.target()}", other]}],
                          allowRequests=[site.rule("GET", "/a"), f"GET {other}/"])
    now = session.update(removeHosts=[site.target()])
    assert now["allowRequests"] == [f"GET {other}/"]
    assert now["secrets"] == [{"name": "TOKEN", "hosts": [other]}]
    assert status(tool, site.target(), "/a") == 403
    session.update(allowHosts=[site.target()])
    assert key_sent(tool.client(site.target(), "https-url"), tool, site) == tool.env["TOKEN"]
    assert key_sent(tool.client(other), tool, site) == VALUE


def test_what_is_removed_goes_first(start, site):
    session, tool = start(allowRequests=[site.rule("GET", "/a")])
    refusal("InvalidRequest", session.update, removeHosts=[site.target()],
            allowHosts=[site.target()])  # that would lift its rules
    session.update(removeHosts=[site.target()], allowRequests=[site.rule("GET", "/b")])
    assert [status(tool, site.target(), path) for path in ("/a", "/b")] == [403, 200]


def test_connections_to_a_removed_host_end(world, start, start_site, site):
    opened, other = start_site(), site.target(OTHER_NAME)
    session, tool = start(allowHosts=[site.target(), other], secrets=[opened.secret()])
    clients = [tool.client(site.target(), way, world.trust)
               for way in ("connect", "socks", "plain")]
    clients += [tool.client(opened.target(), way) for way in ("connect", "https-url")]
    for host in site, opened:
        host.pages["/endless"] = [b"HTTP/1.1 200 OK\r\n\r\n"]
    for client in clients:
        client.send("/endless")
        assert client.begin().status == 200
    idle, kept = tool.client(opened.target()), tool.client(other, trust=world.trust)
    session.update(removeHosts=[site.target(), opened.target()])
    for client in *clients, idle:
        client.rest()
    harness.wait_until(lambda: len(site.links) == 1 and not opened.links)
    assert kept.ask().status == 200


def test_a_connection_that_is_being_made_ends_too(world, start, site):
    asked, target = len(world.dns.asked), site.target("slow.mirror.test")
    session, tool = start(allowHosts=[target, site.target()])
    world.dns.records["slow.mirror.test"] = None
    client = tool.client(target, "plain")
    client.send("/", "Connection: close\r\n")
    harness.wait_until(lambda: "slow.mirror.test" in world.dns.asked[asked:])
    session.update(removeHosts=[target])
    del world.dns.records["slow.mirror.test"]
    assert b" 200 " not in client.rest() and not site.accepted
    assert status(tool, site.target()) == 200


def test_a_tunnel_ends_when_its_host_gets_rules(world, start, site):
    session, tool = start(allowHosts=[site.target("*.mirror.test")])
    ended, kept = (tool.client(site.target(name), trust=world.trust) for name in (NAME, OTHER_NAME))
    assert ended.ask().status == 200
    session.update(allowRequests=[site.rule("GET", "/a")])
    assert ended.rest() == b"" and kept.ask().status == 200
    assert verdict(tool.client(site.target()).ask()) == REFUSED


def test_a_response_ends_when_its_rule_goes(start, site):
    session, tool = start(allowRequests=[site.rule("GET", "/a"), site.rule("GET", "/b")])
    clients, feeds = {}, {}
    for path in "/a", "/b":
        clients[path], feeds[path] = tool.client(site.target()), site.feed(path)
        feeds[path](b"HTTP/1.1 200 OK\r\n\r\n")
        clients[path].send(path)
        assert clients[path].begin().status == 200
    session.update(removeRequests=[site.rule("GET", "/a")])
    assert clients["/a"].rest() == b""
    feeds["/b"](b"more\n")
    assert clients["/b"].file.readline() == b"more\n"


def test_a_running_process_gets_the_new_value_for_its_placeholder(start, site):
    session, tool = start(secrets=[site.secret()])
    client, authority = tool.client(site.target()), tool.authority()
    assert key_sent(client, tool, site) == VALUE
    session.update(secrets=[{"name": "TOKEN", "value": OTHER_VALUE}])
    assert key_sent(client, tool, site) == OTHER_VALUE
    assert (session.out("echo $TOKEN"), tool.authority()) == (tool.env["TOKEN"], authority)
    site.pages["/both"] = [page(f"{VALUE} {OTHER_VALUE}")]
    assert client.ask("/both").body.decode().split() == [tool.env["TOKEN"]] * 2


def test_a_value_is_replaced_in_the_middle_of_a_response(start, site):
    session, tool = start(secrets=[site.secret()])
    put, client = site.feed("/"), tool.client(site.target())
    put(f"HTTP/1.1 200 OK\r\n\r\nold {VALUE[:9]}".encode())
    client.send()
    response = client.begin()
    assert response.read(4) == b"old "
    session.update(secrets=[site.secret(value=OTHER_VALUE)])
    put(f"{VALUE[9:]} {OTHER_VALUE} ".encode())
    assert response.read(42) == f"{tool.env['TOKEN']} ".encode()
    assert response.read(len(OTHER_VALUE)) == tool.env["TOKEN"].encode()[:len(OTHER_VALUE)]


def test_a_removed_secret_is_no_longer_sent(start, site):
    session, tool = start(secrets=[site.secret()], allowRequests=[site.rule("GET", "/")])
    client = tool.client(site.target())
    assert key_sent(client, tool, site) == VALUE
    assert session.update(removeSecrets=["TOKEN"])["secrets"] == []
    assert key_sent(client, tool, site) == tool.env["TOKEN"]
    assert uses(receipt := session.sh('echo "${TOKEN-unset}"')) == {"TOKEN": 1}
    assert harness.output(receipt) == "unset\n"


def test_a_refused_update_changes_nothing(start, site):
    wide, new = "*.wide.mirror.test", site.target(OTHER_NAME)
    session, tool = start(allowHosts=[wide, "a.wide.mirror.test", site.target()],
                          allowRequests=[site.rule("GET", "/")], secrets=[site.secret()])
    before, good = session.update(), {"allowHosts": [new], "secrets": [site.secret(value="new")]}
    for bad in [{"removeHosts": ["absent.test"]}, {"removeRequests": [site.rule("GET", "/absent")]},
                {"removeSecrets": ["ABSENT"]}, {"removeHosts": ["a.wide.mirror.test"]},
                {"removeHosts": ["b.wide.mirror.test"]},
                {"removeRequests": [site.rule("GET", "/")]},
                {"allowRequests": ["nonsense"]}, {"allowHosts": [new, "0x7f.1"]},
                {"secrets": [site.secret("NEW", None)]},
                {"secrets": [{"name": "NEW", "value": "v"}]},
                {"secrets": [site.secret(value=f"{OTHER_VALUE}\n")]}, {"removeHosts": wide},
                {"secrets": [site.secret(value=OTHER_VALUE)] * 2}, {"unknown": []},
                {"secrets": [site.secret(f"S{number}") for number in range(32)]},
                {"allowRequests": [site.rule("GET", f"/{number}") for number in range(257)]}]:
        assert OTHER_VALUE not in refusal("InvalidRequest", session.update, **{**good, **bad})
        assert session.update() == before, bad
    assert status(tool, new) == 403 and key_sent(tool.client(site.target()), tool, site) == VALUE
    session.update(**good)
    assert status(tool, new) == 200 and key_sent(tool.client(site.target()), tool, site) == "new"


def test_a_secrets_new_hosts_replace_the_old_and_its_value_stays(start, site):
    session, tool = start(secrets=[site.secret()], allowHosts=[site.target()])
    client = tool.client(site.target())
    assert key_sent(client, tool, site) == VALUE
    session.update(secrets=[{"name": "TOKEN", "hosts": [site.target(OTHER_NAME)]}])
    assert key_sent(client, tool, site) == tool.env["TOKEN"]
    assert key_sent(tool.client(site.target(OTHER_NAME)), tool, site) == VALUE


def test_updates_do_not_add_up_without_end(start, site):
    session, tool = start(allowHosts=[site.target(OTHER_NAME)])
    rules = [site.rule("GET", f"/{number}") for number in range(1024)]
    for first in range(1, 1024, 256):
        session.update(allowRequests=rules[first:first + 256])
    assert "1024" in refusal("InvalidRequest", session.update, allowRequests=rules[:1])
    assert [status(tool, site.target(), path) for path in ("/0", "/1023")] == [403, 200]


def test_only_its_owner_and_root_update_it(world, start):
    session, tool = start(uid=USER)
    change = {"session": session.id, "allowHosts": [world.bounded.target()]}
    refusal("NoSuchSession", world.supervisor.call, "UpdateSession", OTHER_USER, **change)
    refusal("NotPermitted", world.supervisor.call, "UpdateSession", OTHER_USER, callerUid=USER,
            **change)
    assert session.update() == NOTHING
    world.supervisor.call("UpdateSession", callerUid=USER, **change)
    assert status(tool, world.bounded.target()) == 200
    session.close()
    refusal("NoSuchSession", session.update)


def test_an_owner_without_the_groups_that_opened_it_cannot_update_it(world):
    with world.supervisor.connect(uid=USER, groups=[5151]) as opener:
        session = opener.call("OpenSession")["session"]
        assert opener.call("UpdateSession", session=session) == NOTHING
        refusal("NotPermitted", world.supervisor.call, "UpdateSession", USER, session=session)
        opener.call("CloseSession", session=session)


def test_its_owners_ceiling_binds_whoever_asks(world, start, site):
    session, tool = start(uid=USER, allowHosts=[world.bounded.target()])
    for change in [{"allowHosts": [site.target()]}, {"allowRequests": [site.rule("GET", "/")]},
                   {"secrets": [site.secret()]}]:
        refusal("NotPermitted", session.update, **change)
        refusal("NotPermitted", world.supervisor.call, "UpdateSession", session=session.id,
                callerUid=USER, **change)
    assert status(tool, site.target()) == 403
    session.update(secrets=[world.bounded.secret()])
    assert harness.output(curl(session, world.bounded)) == "ok"


def test_a_lowered_ceiling_still_lets_it_narrow(world, start_supervisor, site):
    jails = start_supervisor(world.config(callers=[{"user": USER, "hosts": ["*"]}]))
    hosts = [site.target(), site.target(OTHER_NAME)]
    with Session(jails, USER, allowHosts=hosts) as session:
        reconfigure(jails, world.config())
        assert session.update(removeHosts=hosts[:1])["allowHosts"] == hosts[1:]
        refusal("NotPermitted", session.update, allowHosts=hosts[:1])


def test_while_it_is_paused(start, site):
    session, tool = start(allowHosts=[site.target(OTHER_NAME)])
    session.call("PauseSession")
    session.update(secrets=[site.secret()], removeHosts=[site.target(OTHER_NAME)])
    session.call("ResumeSession")
    assert harness.output(curl(session, site)) == "ok"
    assert status(tool, site.target(OTHER_NAME)) == 403


def test_a_paused_session_gets_no_first_host(start, site):
    session, tool = start()
    session.call("PauseSession")
    with pytest.raises(harness.Refused, match="(?i)paused|resume"):
        session.update(allowHosts=[site.target()])
    session.call("ResumeSession")
    assert session.update() == NOTHING
    session.update(allowHosts=[site.target()])
    assert status(tool, site.target()) == 200


def test_updates_side_by_side_all_hold(world, start, site):
    session, tool = start()
    hosts = [site.target(f"h{number}.mirror.test") for number in range(8)]
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(world.supervisor.connect()) for _ in hosts]
        for connection, host in zip(connections, hosts):
            connection.send("UpdateSession", {"session": session.id, "allowHosts": [host]})
        replies = [connection.receive() for connection in connections]
    assert all("error" not in reply or reply["parameters"]["retry"] for reply in replies), replies
    granted = [host for host, reply in zip(hosts, replies) if "error" not in reply]
    assert granted and sorted(session.update()["allowHosts"]) == granted
    assert [host for host in hosts if status(tool, host) == 200] == granted


def test_each_use_and_denial_is_in_one_receipt(start, site):
    session, tool = start(secrets=[site.secret("FIRST", OTHER_VALUE), site.secret()],
                          allowRequests=[site.rule("GET", "/")])
    client, receipts = tool.client(site.target()), [curl(session, site), session.run(["true"])]
    assert [uses(receipt) for receipt in receipts] == [{"FIRST": 0, "TOKEN": 1},
                                                       {"FIRST": 0, "TOKEN": 0}]
    for change in {"removeSecrets": ["FIRST"]}, {"secrets": [site.secret(value="new value")]}:
        client.ask("/", tool.bearer())
        client.ask("/no")
        session.update(**change)
        receipts.append(curl(session, site))
    client.ask("/", tool.bearer())
    receipts.append(session.close())
    assert sum((collections.Counter(uses(receipt)) for receipt in receipts),
               collections.Counter()) == {"TOKEN": 6}
    assert sum(sum(refused(receipt).values()) for receipt in receipts) == 2


@pytest.mark.parametrize("opened_with", [True, False], ids=["opened-with", "added"])
@pytest.mark.parametrize("event", ["crash", "upgrade"])
def test_it_all_outlives_the_server(world, scratch, site, event, opened_with):
    other, secrets = site.target(OTHER_NAME), [site.secret()]
    with Installed(scratch, world.config(pool=0, standby="0s")) as jails, Session(
            jails, secrets=secrets * opened_with) as session:
        restart = jails.upgrade if event == "upgrade" else lambda: crash_server(jails)
        session.update(secrets=secrets, allowHosts=[other], allowRequests=[site.rule("GET", "/")])
        with session.tool() as tool:
            before, receipts = session.update(), [curl(session, site)]
            restart()
            assert session.update() == before
            receipts.append(curl(session, site))
            assert site.seen[-1].fields["Authorization"] == VALUE
            session.update(removeHosts=[other])
            assert key_sent(tool.client(site.target()), tool, site) == VALUE
            session.update(secrets=[{"name": "TOKEN", "value": OTHER_VALUE}])
            restart()
            assert key_sent(tool.client(site.target()), tool, site) == OTHER_VALUE
            assert (status(tool, other), status(tool, site.target(), "/no")) == (403, 403)
            receipts.append(session.close())
        assert [uses(receipt) for receipt in receipts] == [{"TOKEN": 1}, {"TOKEN": 1}, {"TOKEN": 2}]

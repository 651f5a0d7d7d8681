"""Names are resolved as the host resolves them. Each test has a network namespace of its own."""

import contextlib
import socketserver

import pytest

import harness
import network
from network import ADDRESS, Call, denied, read_all

NAMES = [f"n{number}.mirror.test" for number in range(6)]
SERVER_FAILURE, NO_SUCH_NAME, REFUSED = 2, 3, 5


def without_records(answer, flags):
    return answer[:2] + flags.to_bytes(2, "big") + b"\0\1" + bytes(6) + answer[
        12:answer.index(0, 12) + 5]


class Failing(network.Dns):
    """Answers everything with `code`; None is silence."""

    def __init__(self, code, *args):
        super().__init__(*args)
        self.code = code

    def answer(self, query):
        answer = super().answer(query)
        return self.code and without_records(answer, 0x8180 | self.code)


class Truncating(network.Dns):
    def finish_request(self, request, peer):
        self.socket.sendto(without_records(self.answer(request[0]), 0x8380), peer)


class OverTcp(socketserver.ThreadingTCPServer):
    """The TCP side of `dns`. With `cut`, it hangs up after so many bytes of an answer."""

    daemon_threads = True

    def __init__(self, dns):
        super().__init__(dns.server_address, None)
        self.dns, self.cut = dns, None

    def finish_request(self, request, peer):
        with contextlib.suppress(OSError), request.makefile("rb") as file:
            while size := int.from_bytes(file.read(2), "big"):
                answer = self.dns.answer(file.read(size))
                request.sendall((len(answer).to_bytes(2, "big") + answer)[:self.cut])
                if self.cut:
                    return


@pytest.fixture
def serve():
    with network.private_network(), contextlib.ExitStack() as stack:
        yield lambda server: stack.enter_context(network.serving(server))


@pytest.fixture
def web(serve, scratch):
    return serve(network.Web(scratch, port=80))


@pytest.fixture(params=["dnsServers", "resolv.conf"])
def start(request, start_supervisor, scratch, web):
    """Starts a supervisor that has the name servers from its configuration, or from the host's."""
    def run(servers, resolv="", hosts="", private=()):
        config = {"privateHosts": {name: ["127.0.0.0/8"] for name in ["*.mirror.test", *private]}}
        if request.param == "dnsServers":
            config["dnsServers"], servers = servers, ["127.0.0.99"]
        (scratch / "resolv").write_text("".join(f"nameserver {one}\n" for one in servers) + resolv)
        (scratch / "hosts").write_text(hosts)
        return start_supervisor(config, wrapper=harness.with_mounts(
            f"mount --bind {scratch}/hosts /etc/hosts\n"
            f"mount --bind {scratch}/resolv /etc/resolv.conf"))
    return run


def ask(call, name):
    return call.connect(f"GET http://{name}/hello HTTP/1.0\r\n\r\n")


def status(link):
    return int(read_all(link).split()[1])


@pytest.mark.parametrize("code", [None, NO_SUCH_NAME], ids=["silent", "no such name"])
def test_later_servers_are_not_asked_while_the_first_answers(start, serve, code):
    first = serve(network.Dns(53))
    later = [serve(Failing(code, 53, address)) for address in ["127.0.0.3", "127.0.0.4"]]
    with Call(start(["127.0.0.1", "127.0.0.3", "127.0.0.4"]), ["*.mirror.test"]) as call:
        assert [status(ask(call, name)) for name in NAMES] == [200] * len(NAMES)
    assert set(first.asked) == set(NAMES) and [server.asked for server in later] == [[], []]


@pytest.mark.parametrize("code", [None, SERVER_FAILURE, REFUSED, "closed"], ids=str)
def test_the_second_server_stands_in_for_a_dead_first(start, serve, code):
    first = None if code == "closed" else serve(Failing(code, 53))
    serve(network.Dns(53, "127.0.0.3"))
    with Call(start(["127.0.0.1", "127.0.0.3"]), ["*.mirror.test"]) as call:
        links = [ask(call, name) for name in NAMES]
        assert [status(link) for link in links] == [200] * len(NAMES)
    assert not first or first.asked


def test_the_first_servers_no_such_name_is_final(start, serve):
    first, second = serve(network.Dns(53)), serve(network.Dns(53, "127.0.0.3"))
    first.records["gone.mirror.test"] = []
    with Call(start(["127.0.0.1", "127.0.0.3"]), ["*.mirror.test"]) as call:
        assert read_all(ask(call, "gone.mirror.test")).endswith(b"no such name\n")
        assert status(ask(call, "www.mirror.test")) == 200
    assert second.asked == []


def test_a_truncated_answer_is_fetched_over_tcp(start, serve):
    dns = serve(Truncating(53))
    dns.records["long.mirror.test"] = [ADDRESS] + [f"127.0.1.{last}" for last in range(1, 200)]
    with Call(start(["127.0.0.1"]), ["*.mirror.test"]) as call:
        assert status(ask(call, "early.mirror.test")) == 502
        tcp = serve(OverTcp(dns))
        assert status(ask(call, "long.mirror.test")) == 200
        tcp.cut = 20
        assert status(ask(call, "cut.mirror.test")) == 502
        tcp.cut = None
        assert status(ask(call, "late.mirror.test")) == 200
        assert call.finish()["warnings"] == []


def test_search_domains(start, serve):
    dns = serve(network.Dns(53))
    jails = start(["127.0.0.1"], "search first.test mirror.test\noptions ndots:2\n",
                  private=["short", "one.dot"])
    with Call(jails, ["short", "one.dot", "www.mirror.test"]) as call:
        for name, tried in [("short", ["short.first.test", "short.mirror.test"]),
                            ("one.dot", ["one.dot.first.test", "one.dot.mirror.test"]),
                            ("www.mirror.test", ["www.mirror.test"])]:
            dns.asked.clear()
            assert status(ask(call, name)) == 200
            assert list(dict.fromkeys(dns.asked)) == tried


def test_a_searched_name_gets_the_address_check_of_the_name_that_was_granted(start, serve, web):
    dns = serve(network.Dns(53))
    jails = start(["127.0.0.1"], "search mirror.test\n", private=["listed"])
    with Call(jails, ["listed", "unlisted"]) as call:
        assert [status(ask(call, name)) for name in ["listed", "unlisted"]] == [200, 403]
        assert denied(call.finish()) == {"unlisted:80": 1}
    assert "unlisted.mirror.test" in dns.asked and len(web.seen) == 1


def test_the_hosts_file_comes_first(start, serve, web):
    dns = serve(network.Dns(53))
    dns.records["listed.mirror.test"] = ["127.0.0.3"]
    jails = start(["127.0.0.1"], hosts=f"""# {ADDRESS} comment.test
        \n{ADDRESS}\tListed.Mirror.Test  alias.mirror.test # comment.test\r
        \nnonsense\n{ADDRESS} inside.test""")
    with Call(jails, ["*.test"]) as call:
        for name, expected in [("listed.mirror.test", 200), ("alias.mirror.test", 200),
                               ("inside.test", 403), ("comment.test", 502)]:
            assert status(ask(call, name)) == expected, name
    assert set(dns.asked) == {"comment.test"}

/* The input is what a tool sends to its proxy and, after PARTING, what each host or the upstream
 * proxy answers; without that it is both. It is also taken for /etc/hosts, for the
 * supervisor's rules, and for a stream to take a secret out of.
 *
 * Nothing reaches a network: only addresses are granted, so there is no resolver, and this file
 * replaces socket and connect. */
#include "egress/accept.h"
#include "egress/control.h"
#include "egress/names/hosts_file.h"
#include "egress/rules_file.h"
#include "tests/fuzz/fuzz.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define PARTING "\n====\n"
#define VALUE "Real+Value=0123456789"
#define HOSTS_MAX 8

enum { RULED = 2, SECRET_ONLY, BARE, UPSTREAM }; /* 127.0.0.N */

struct bytes {
    const uint8_t *data;
    size_t size;
};

/* The far end of one of the proxy's sockets. */
struct peer {
    int fd, number;
    struct evbuffer *got;
};

static struct traffic traffic;
static struct server server = { .traffic = &traffic,
                                .rules.routes_fd = -1,
                                .verifier.bundle_fd = -1 };
static struct bytes answer;
static struct peer hosts[HOSTS_MAX];
static size_t host_count;

/* Returns the proxy's end. */
static int open_peer(struct peer *peer, struct bytes says)
{
    int pair[2];

    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) == 0 &&
            write(pair[0], says.data, says.size) >= 0);
    shutdown(pair[0], SHUT_WR);
    *peer = (struct peer){ .fd = pair[0], .got = must(evbuffer_new()) };
    return pair[1];
}

static void drain(struct peer *peer)
{
    while (evbuffer_read(peer->got, peer->fd, -1) > 0)
        continue;
}

static void close_peer(struct peer *peer)
{
    close(peer->fd);
    evbuffer_free(peer->got);
}

static ssize_t find(const struct peer *peer, const char *text)
{
    return evbuffer_search(peer->got, text, strlen(text), NULL).pos;
}

int socket(UNUSED int domain, UNUSED int type, UNUSED int protocol)
{
    errno = EMFILE;
    return host_count < HOSTS_MAX ? open_peer(&hosts[host_count++], answer) : -1;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved
int connect(UNUSED int fd, __CONST_SOCKADDR_ARG address, UNUSED socklen_t size)
{
    int number = (int)(ntohl(address.__sockaddr_in__->sin_addr.s_addr) - 0x7f000000);

    require(number >= RULED && number <= UPSTREAM);
    hosts[host_count - 1].number = number;
    return 0;
}

static void set_up(void)
{
    struct grants grants = { 0 };
    struct secret *secret = grants_put_secret(&grants, "TOKEN");
    struct error err;

    signal(SIGPIPE, SIG_IGN);
    server.base = must(event_base_new());
    secret->placeholder = must_strdup("tooljail_0");
    secret->value = must_strdup(VALUE);
    strv_add(&secret->hosts, "http://127.0.0.2:80");
    strv_add(&secret->hosts, "http://127.0.0.3:80");
    strv_add(&grants.requests, "GET 127.0.0.2/open/*");
    strv_add(&grants.requests, "POST 127.0.0.2/form");
    strv_add(&grants.hosts, "127.0.0.4");
    control_set_grants(&server, &grants);
    require(upstream_parse("http://u:p@127.0.0.5", &server.rules.upstream, &err) == 0);
}

static void check(const struct peer *tool, bool knows_value)
{
    bool may_read_value = knows_value || find(tool, "HTTP/1.1 101") >= 0; /* as frames' heads */

    for (const struct peer *host = hosts; host < hosts + host_count; host++) {
        may_read_value |= host->number >= BARE;
        require(knows_value || find(host, VALUE) < 0 ||
                (host->number != BARE && traffic.secrets[0].count > 0 &&
                 find(host, VALUE) > find(host, "\r\n")));
        require(host->number != RULED || evbuffer_get_length(host->got) == 0 ||
                find(host, "GET /open/") == 0 || find(host, "POST /form") == 0 ||
                find(host, "\x16\x03") == 0);
    }
    require(may_read_value || find(tool, VALUE) < 0);
}

static void converse(struct bytes request, bool has_upstream)
{
    struct peer tool;

    memset(&traffic, 0, sizeof(traffic));
    server.rules.upstream.host.port = has_upstream ? 3128 : 0;
    accept_connection(&server, open_peer(&tool, request));
    while (server.connections > 0) {
        event_base_loop(server.base, EVLOOP_NONBLOCK);
        drain(&tool);
        for (size_t i = 0; i < host_count; i++)
            drain(&hosts[i]);
    }
    check(&tool, memmem(request.data, request.size, VALUE, strlen(VALUE)) != NULL);
    close_peer(&tool);
    while (host_count > 0)
        close_peer(&hosts[--host_count]);
}

static void try_rules(const uint8_t *data, size_t size)
{
    struct server other = { .rules.routes_fd = -1 };
    AUTO_CLOSE int fd = sealed_memfd("rules", data, size);
    AUTO_STRV struct strv dns_servers = { 0 };
    struct error err;

    rules_file_read(fd, &other, &dns_servers, &err);
    rules_done(&other.rules);
    needles_done(&other.needles);
    strv_done(&other.verifier.certificates);
}

static struct evbuffer *scrubbed(struct bytes text, size_t piece_size, bool keeps_length)
{
    struct scrub scrub = { &server.needles, .keeps_length = keeps_length };
    struct evbuffer *out = must(evbuffer_new());

    for (size_t at = 0; at < text.size; at += piece_size)
        scrub_pass(&scrub, text.data + at, MIN(piece_size, text.size - at), out);
    scrub_flush(&scrub, out);
    scrub_done(&scrub);
    return out;
}

/* How a stream is cut into pieces changes nothing. */
static void try_scrub(struct bytes text)
{
    bool keeps_length = text.size % 2;
    struct evbuffer *whole = scrubbed(text, text.size, keeps_length);
    struct evbuffer *cut = scrubbed(text, 1 + text.size / 8, keeps_length);
    size_t size = evbuffer_get_length(whole);

    require(same_bytes(evbuffer_pullup(whole, -1), size, evbuffer_pullup(cut, -1),
                       evbuffer_get_length(cut)));
    require(evbuffer_search(whole, VALUE, strlen(VALUE), NULL).pos < 0);
    require(!keeps_length || size == text.size);
    evbuffer_free(whole);
    evbuffer_free(cut);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *parting = memmem(data, size, PARTING, strlen(PARTING));
    struct bytes request = { data, parting ? (size_t)(parting - data) : size };
    size_t skipped = parting ? request.size + strlen(PARTING) : 0;
    AUTO_FREE char *text = must(strndup((const char *)data, size));
    struct in6_addr addresses[2];

    if (!server.base)
        set_up();
    answer = (struct bytes){ data + skipped, size - skipped };
    converse(request, false);
    converse(request, true);
    hosts_file_find(text, "a.test", addresses, ARRAY_LEN(addresses));
    try_rules(data, size);
    try_scrub(answer);
    return 0;
}

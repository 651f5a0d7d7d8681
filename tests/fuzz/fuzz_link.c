/* What the command line reads from sockets. The input is a supervisor's replies, as far as what
 * `tooljail run` prints about them; and a request to `tooljail metrics --listen`, which gets one
 * answer if its head is whole, and the metrics only for their path. It is also the two files that
 * are read about a supervisor's socket: /etc/group, and the status of the process that listens. */
#include "client/base/endpoint.c" // NOLINT(bugprone-suspicious-include)
#include "client/base/link.h"
#include "client/base/own.c" // NOLINT(bugprone-suspicious-include)
#include "client/base/report.h"
#include "client/cli/exporter.h"
#include "client/cli/output.h"
#include "tests/fuzz/fuzz.h"

#include <event2/event.h>
#include <event2/listener.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#define METRICS "tooljail_up 1"

static struct unpack input;
static struct evconnlistener *listener;
static evconnlistener_cb on_accept;
static struct pack answer;

/* Its peer has said this, and no more. */
static int socket_that_got(struct unpack bytes, int *ret_peer)
{
    int ends[2];

    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0);
    send(ends[1], bytes.at, bytes.left, 0);
    shutdown(ends[1], SHUT_WR);
    *ret_peer = ends[1];
    return ends[0];
}

/* With these, the exporter is not root, has no port, and meets no supervisor. */

uid_t STAND_IN(getuid)(void)
{
    return 1;
}

uid_t STAND_IN(geteuid)(void)
{
    return 1;
}

int STAND_IN(socket)(int domain UNUSED, int type UNUSED, int protocol UNUSED)
{
    return eventfd(0, EFD_CLOEXEC);
}

int STAND_IN(evutil_make_listen_socket_reuseable)(int fd UNUSED)
{
    return 0;
}

int STAND_IN(bind)(int fd UNUSED, const void *address UNUSED, socklen_t size UNUSED)
{
    return 0;
}

int STAND_IN(listen)(int fd UNUSED, int backlog UNUSED)
{
    return 0;
}

int STAND_IN(link_open)(const char *socket UNUSED, struct link **ret_link, struct error *err UNUSED)
{
    *ret_link = link_new(eventfd(0, EFD_CLOEXEC));
    return 0;
}

int STAND_IN(link_call)(struct link *link UNUSED, const char *method UNUSED,
                        json_t *parameters UNUSED, json_t **ret_reply, struct error *err UNUSED)
{
    *ret_reply = json_pack("{ss}", "text", METRICS);
    return 0;
}

__typeof__(evconnlistener_new) REAL(evconnlistener_new);

struct evconnlistener *STAND_IN(evconnlistener_new)(struct event_base *base, evconnlistener_cb call,
                                                    void *data, unsigned flags, int backlog, int fd)
{
    on_accept = call;
    return listener = REAL(evconnlistener_new)(base, call, data, flags, backlog, fd);
}

int STAND_IN(event_base_dispatch)(struct event_base *base)
{
    AUTO_CLOSE int peer = -1;

    on_accept(listener, socket_that_got(input, &peer), NULL, 0, NULL);
    event_base_loop(base, EVLOOP_NONBLOCK);
    read_available(peer, &answer);
    return 0;
}

static void try_request(void)
{
    AUTO_FREE char *request = text_of(input);
    bool is_whole =
        memmem(input.at, input.left, "\n\n", 2) || memmem(input.at, input.left, "\n\r\n", 3);
    struct error err;

    require(exporter_serve("127.0.0.1:1", NULL, &err) == 0);
    pack_string(&answer, "");
    require(str_starts(answer.data, "HTTP/1.1 ") == (is_whole || input.left >= 8 * KIB));
    require(!strstr(answer.data, METRICS) || str_starts(request, "GET /metrics"));
    free(answer.data);
    answer = (struct pack){ 0 };
}

static void check_report(const json_t *receipt)
{
    AUTO_FREE char *text = NULL;
    size_t size = 0;
    FILE *stream = must(open_memstream(&text, &size));

    report_stats(receipt, stream);
    fclose(stream);
    for (size_t i = 0; i < size; i++)
        require((unsigned char)text[i] >= ' ' || text[i] == '\n');
}

static void try_replies(void)
{
    AUTO_CLOSE int peer = -1;
    struct link *link = link_new(socket_that_got(input, &peer));
    struct output output;
    struct error err;

    for (json_t *reply = NULL; link_receive(link, true, &reply, &err) >= 0; json_decref(reply)) {
        check_report(reply);
        output_take(&output, reply);
        output_drop(&output);
    }
    link_free(link);
}

FILE *REAL(fopen)(const char *path, const char *mode);

FILE *STAND_IN(fopen)(const char *path, const char *mode)
{
    if (!str_equal(path, "/etc/group") && !str_equal(path, "/proc/0/status"))
        return REAL(fopen)(path, mode);
    return must(fmemopen((void *)input.at, input.left, "r"));
}

static void try_files(void)
{
    AUTO_FREE char *name = group_name(42);
    AUTO_FREE char *field = must_printf("%s:", name);

    require(!strpbrk(name, ":\n"));
    require(str_equal(name, "42") || (memmem(input.at, input.left, field, strlen(field)) &&
                                      memmem(input.at, input.left, ":42", 3)));
    require(pid_depth(0) == 0 || memmem(input.at, input.left, "NSpid:", 6));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    input = (struct unpack){ .at = (const char *)data, .left = size };
    try_replies();
    try_request();
    try_files();
    return 0;
}

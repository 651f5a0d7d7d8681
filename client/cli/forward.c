/* tooljail forward. The main thread watches the session and another accepts. Each connection gets a
 * socket from inside the jail and a thread for each direction, which splices, so its bytes pass
 * through no process. */
#include "client/cli/ask.h"
#include "client/cli/commands.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define CONNECTIONS_MAX 512 /* more wait, which leaves the session room for commands */
#define CONNECTION_FDS 7
#define OTHER_FDS 32
#define STACK_BYTES (256 * KIB)
#define BULK_BYTES                                                                                 \
    (32 * KIB) /* a user's pipes share a quota, so only such a flow gets a wide one */
#define SPLICE_BYTES MIB
#define RETRY_USEC (100 * USEC_PER_MSEC)
#define WATCH_USEC USEC_PER_SEC
#define ABSENCE_USEC (120 * USEC_PER_SEC) /* a supervisor that is away for longer has stopped */

static const char help[] =
    "Usage: tooljail forward [OPTIONS] ID [LOCAL:]PORT\n\n"
    "Listens on the port LOCAL (default: PORT; 0 picks a free one), and joins each connection to\n"
    "PORT on the loopback of the session ID. It runs until it is interrupted or the session "
    "ends.\n\n"
    "  --bind ADDRESS  listen there, not on 127.0.0.1; 0.0.0.0 or :: lets in other hosts\n"
    "  --json          print where it listens as {\"address\", \"port\"}\n"
    "  --uid UID       for root: the session is this caller's\n"
    "  --socket PATH   the supervisor's socket\n\n"
    "Example:\n  tooljail forward work 8080:3000\n";

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

/* Static, since the threads outlive command_forward. */
static struct {
    struct endpoint *endpoint;
    json_t *parameters; /* Connect's */
    int listener;
    sem_t room;
    pthread_attr_t detached, joinable;
    atomic_int last_failure; /* a row of equal failures is told once */
} shared;

struct direction {
    int from, to, pipe[2];
};

static void direction_done(struct direction *direction)
{
    fd_close(&direction->pipe[0]);
    fd_close(&direction->pipe[1]);
}

static ssize_t splice_some(int from, int to, size_t most)
{
    return TEMP_FAILURE_RETRY(splice(from, NULL, to, NULL, most, 0));
}

/* A side that takes no more may still have an answer under way, so that ends only this direction.
 * A side that was reset ends both. */
static void *relay(void *argument)
{
    const struct direction *way = argument;
    ssize_t held = 0;

    for (bool wide = false; (held = splice_some(way->from, way->pipe[1], SPLICE_BYTES)) > 0;) {
        if (!wide && held >= (ssize_t)BULK_BYTES) {
            fcntl(way->pipe[0], F_SETPIPE_SZ, (int)SPLICE_BYTES);
            wide = true;
        }
        for (ssize_t n = 0; held > 0; held -= n)
            if ((n = splice_some(way->pipe[0], way->to, (size_t)held)) <= 0)
                return NULL;
    }
    shutdown(way->to, held == 0 ? SHUT_WR : SHUT_RDWR);
    return NULL;
}

static int join(int client, int server, struct error *err)
{
    __attribute__((cleanup(direction_done))) struct direction in = { client, server, { -1, -1 } };
    __attribute__((cleanup(direction_done))) struct direction out = { server, client, { -1, -1 } };
    pthread_t thread;

    if (pipe2(in.pipe, O_CLOEXEC) < 0 || pipe2(out.pipe, O_CLOEXEC) < 0)
        return error_system(err, errno, "cannot make a pipe");
    setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &(int){ 1 }, sizeof(int));

    int r = pthread_create(&thread, &shared.joinable, relay, &in);
    if (r != 0)
        return error_system(err, r, "cannot start a thread");
    relay(&out);
    pthread_join(thread, NULL);
    return 0;
}

static void note_failure(const struct error *err)
{
    if (atomic_exchange(&shared.last_failure, err->code) != err->code)
        complain("a connection was not forwarded: %s", err->message);
}

static void *serve(void *argument)
{
    AUTO_FREE int *client = argument;
    json_auto_t *parameters = must(json_deep_copy(shared.parameters));
    struct link *link = NULL;
    struct error err;

    int r = link_connect(shared.endpoint, &link, &err);
    AUTO_CLOSE int server = r < 0 ? r : link_fetch_descriptor(link, "Connect", parameters, &err);
    if (server >= 0)
        shared.last_failure = 0;
    r = server < 0 ? server : join(*client, server, &err);
    if (r < 0 && err.kind != ERROR_NO_SESSION) /* that is the main thread's news */
        note_failure(&err);
    link_free(link);
    fd_close(client);
    sem_post(&shared.room);
    return NULL;
}

static int accept_one(struct error *err)
{
    int fd = accept4(shared.listener, NULL, NULL, SOCK_CLOEXEC);
    pthread_t thread;

    if (fd < 0)
        return error_system(err, errno, "cannot accept it");

    int *client = must(malloc(sizeof(*client)));
    *client = fd;
    int r = pthread_create(&thread, &shared.detached, serve, client);
    if (r == 0)
        return 0;
    close(fd);
    free(client);
    return error_system(err, r, "cannot start a thread");
}

static void *accept_all(UNUSED void *argument)
{
    struct error err;

    while (TEMP_FAILURE_RETRY(sem_wait(&shared.room)) == 0) {
        if (accept_one(&err) == 0)
            continue;
        note_failure(&err);
        sem_post(&shared.room);
        usleep(RETRY_USEC);
    }
    return NULL;
}

static unsigned room_for_connections(void)
{
    struct rlimit files = { 0 };

    getrlimit(RLIMIT_NOFILE, &files);
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
    getrlimit(RLIMIT_NOFILE, &files);
    return MIN(MAX(files.rlim_cur, OTHER_FDS + CONNECTION_FDS) - OTHER_FDS,
               (rlim_t)CONNECTIONS_MAX * CONNECTION_FDS) /
           CONNECTION_FDS;
}

static int start_accepting(struct ask *ask)
{
    pthread_t thread;

    if (endpoint_open(ask->socket, false, &shared.endpoint, &ask->err) < 0)
        return -ask->err.code;
    signal(SIGPIPE, SIG_IGN);
    shared.parameters = must(json_deep_copy(ask->parameters));
    json_object_set_new(shared.parameters, "descriptor", json_true());
    sem_init(&shared.room, 0, room_for_connections());
    pthread_attr_init(&shared.joinable);
    pthread_attr_setstacksize(&shared.joinable, STACK_BYTES);
    pthread_attr_init(&shared.detached);
    pthread_attr_setstacksize(&shared.detached, STACK_BYTES);
    pthread_attr_setdetachstate(&shared.detached, PTHREAD_CREATE_DETACHED);

    int r = pthread_create(&thread, &shared.detached, accept_all, NULL);
    return r == 0 ? 0 : error_system(&ask->err, r, "cannot start a thread");
}

static int listen_at(const char *host, int port, bool json, struct error *err)
{
    union address address = { .v4 = { .sin_family = AF_INET, .sin_port = htons(port) } };
    socklen_t size = sizeof(address);

    if (inet_pton(AF_INET6, host, &address.v6.sin6_addr) == 1)
        address.any.sa_family = AF_INET6;
    else if (inet_pton(AF_INET, host, &address.v4.sin_addr) != 1)
        return error_set(err, EINVAL, "--bind takes an IP address, not \"%s\"", host);

    int fd = shared.listener = socket(address.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int)) < 0 ||
        bind(fd, &address.any, size) < 0 || listen(fd, SOMAXCONN) < 0 ||
        getsockname(fd, &address.any, &size) < 0)
        return error_set(err, errno, "cannot listen on port %d of %s: %s%s", port, host,
                         strerrordesc_np(errno),
                         errno == EADDRINUSE || errno == EACCES
                             ? "; choose another with LOCAL:PORT, or any free one with 0:PORT"
                             : "");

    port = ntohs(address.v4.sin_port); /* both families have it in the same place */
    json_auto_t *place = must(json_pack("{s:s, s:i}", "address", host, "port", port));
    if (json)
        print_json_line(place);
    else
        printf(strchr(host, ':') ? "listening on [%s]:%d\n" : "listening on %s:%d\n", host, port);
    return 0;
}

/* The number in the first `length` bytes of `text`, or -1. */
static int port_in(const char *text, size_t length)
{
    long port = length > 0 && strspn(text, "0123456789") == length ? strtol(text, NULL, 10) : -1;

    return port <= UINT16_MAX ? (int)port : -1;
}

/* Sets Connect's parameters, and returns the local port. */
static int take_operands(struct ask *ask)
{
    if (!ask->operands[0] || !ask->operands[1] || ask->operands[2])
        return error_set(&ask->err, EINVAL,
                         "name a session and a port, as in `tooljail forward ID 3000`");

    const char *ports = ask->operands[1], *colon = strchr(ports, ':');
    const char *inner = colon ? colon + 1 : ports;
    int port = port_in(inner, strlen(inner)), local = port_in(ports, strcspn(ports, ":"));
    if (port < 1 || local < 0)
        return error_set(&ask->err, EINVAL,
                         "\"%s\" is not PORT or LOCAL:PORT, each a number up to 65535; an address "
                         "goes after --bind",
                         ports);
    json_object_set_new(ask->parameters, "port", json_integer(port));
    return ask_set(ask, "session", ask->operands[0]) < 0 ? -EINVAL : local;
}

/* Returns only with a failure. Listing a session does not count as using it. */
static int watch(struct ask *ask, const char *tenant)
{
    for (uint64_t heard_usec = now_usec(); now_usec() - heard_usec < ABSENCE_USEC;) {
        json_auto_t *session = NULL;

        usleep(WATCH_USEC);
        if (ask_find_session(ask, tenant, &session) < 0) {
            link_free(ask->link);
            ask->link = NULL;
        } else if (session) {
            heard_usec = now_usec();
        } else {
            return error_set(&ask->err, ESRCH, "the session %s has ended", ask->operands[0]);
        }
    }
    return -ask->err.code;
}

/* Only the supervisor knows whether this caller may use the session, and a Connect to find out
 * would disturb the server there. A session that is paused or busy will do. */
static int check_access(struct ask *ask)
{
    json_auto_t *parameters = must(json_copy(ask->parameters));
    json_auto_t *reply = NULL;

    json_object_del(parameters, "port");
    json_object_set_new(parameters, "path", json_string("/"));
    int r = link_call(ask->link, "StatFile", parameters, &reply, &ask->err);
    return r == -EAGAIN ? 0 : r;
}

static int forward(struct ask *ask, const char *host, bool json)
{
    json_auto_t *session = NULL;
    int local = take_operands(ask);

    if (local < 0 || ask_find_session(ask, NULL, &session) < 0 || check_access(ask) < 0)
        return -ask->err.code;
    if (session)
        json_object_set(ask->parameters, "callerUid", json_object_get(session, "callerUid"));
    if (listen_at(host, local, json, &ask->err) < 0 || ask_flush(ask) < 0 ||
        start_accepting(ask) < 0)
        return -ask->err.code;
    return watch(ask, json_string_value(json_object_get(session, "tenant")));
}

int command_forward(int argc, char **argv)
{
    AUTO_ASK struct ask ask = { 0 };
    const char *host = "127.0.0.1", *uid = NULL;
    bool json = false;
    const struct flag flags[] = {
        { "bind", .value = &host },
        { "json", .set = &json },
        { "uid", .value = &uid },
        { 0 },
    };

    int r = ask_parse(&ask, argc, argv, flags, help, true);
    if (r == 0)
        r = ask_set_uid(&ask, uid);
    return ask_finish(&ask, r == 0 ? forward(&ask, host, json) : r);
}

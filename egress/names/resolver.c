#include "egress/names/resolver.h"

#include "egress/names/hosts_file.h"
#include "egress/names/sockets.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/queue.h>

#define TIMEOUT_MSEC 2000 /* for each server; c-ares doubles it in the second round */
#define ROUNDS 2
#define PENDING_MAX 4096 /* with those that were released: c-ares cannot drop a single one */

struct watch {
    struct event *event;
    LIST_ENTRY(watch) link;
};

struct resolver {
    struct event_base *base;
    ares_channel channel;
    struct event *timer;
    LIST_HEAD(, watch) watches;
    char *hosts;
    size_t pending;
};

static void set_timer(struct resolver *resolver)
{
    struct timeval left;

    if (ares_timeout(resolver->channel, NULL, &left))
        evtimer_add(resolver->timer, &left);
}

static void on_ready(evutil_socket_t fd, short what, void *data)
{
    struct resolver *resolver = data;

    ares_process_fd(resolver->channel, what & EV_READ ? fd : ARES_SOCKET_BAD,
                    what & EV_WRITE ? fd : ARES_SOCKET_BAD);
    set_timer(resolver);
}

static void on_socket(void *data, ares_socket_t fd, int reads, int writes)
{
    struct resolver *resolver = data;
    short what = (short)((reads ? EV_READ : 0) | (writes ? EV_WRITE : 0));
    struct watch *watch;

    LIST_FOREACH (watch, &resolver->watches, link)
        if (event_get_fd(watch->event) == fd) {
            LIST_REMOVE(watch, link);
            event_free(watch->event);
            free(watch);
            break;
        }
    if (!what)
        return;
    watch = must_calloc(1, sizeof(*watch));
    watch->event =
        must(event_new(resolver->base, fd, (short)(what | EV_PERSIST), on_ready, resolver));
    event_add(watch->event, NULL);
    LIST_INSERT_HEAD(&resolver->watches, watch, link);
}

static char *read_hosts(void)
{
    AUTO_FCLOSE FILE *file = fopen("/etc/hosts", "re");
    char *text = NULL;

    if (file && getdelim(&text, &(size_t){ 0 }, '\0', file) >= 0)
        return text;
    free(text);
    return must_strdup("");
}

static int set_servers(ares_channel channel, const struct strv *servers)
{
    AUTO_FREE char *list = NULL;

    STRV_FOREACH (server, servers) {
        AUTO_FREE char *before = list;
        list = must_printf("%s%s%s", before ? before : "", before ? "," : "", *server);
    }
    return list ? ares_set_servers_ports_csv(channel, list) : ARES_SUCCESS;
}

int resolver_new(struct event_base *base, const struct strv *servers,
                 struct resolver **ret_resolver, struct error *err)
{
    struct resolver *resolver = *ret_resolver = must_calloc(1, sizeof(*resolver));
    struct ares_options options = { .timeout = TIMEOUT_MSEC,
                                    .tries = ROUNDS,
                                    .lookups = (char[]){ "b" },
                                    .sock_state_cb = on_socket,
                                    .sock_state_cb_data = resolver };
    int r = ares_init_options(&resolver->channel, &options,
                              ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_LOOKUPS |
                                  ARES_OPT_SOCK_STATE_CB);

    if (r == ARES_SUCCESS)
        r = set_servers(resolver->channel, servers);
    if (r != ARES_SUCCESS)
        return error_set(err, EINVAL, "set up the resolver: %s", ares_strerror(r));
    if (sockets_provide(resolver->channel) == 0 && servers->count > 0)
        return error_set(err, EINVAL, "none of the configured dnsServers can be used");
    resolver->base = base;
    resolver->timer = must(evtimer_new(base, on_ready, resolver));
    resolver->hosts = read_hosts();
    return 0;
}

static void finish(struct lookup *lookup, const char *problem)
{
    lookup->is_over = true;
    lookup->problem = problem;
    if (lookup->done)
        event_active(lookup->done, EV_READ, 0);
    else
        free(lookup);
}

static void on_answer(void *data, int status, UNUSED int timeouts, struct ares_addrinfo *found)
{
    struct lookup *lookup = data;

    for (const struct ares_addrinfo_node *node = found ? found->nodes : NULL;
         node && lookup->count < LOOKUP_ADDRESSES; node = node->ai_next)
        lookup->addresses[lookup->count++] =
            node->ai_family == AF_INET
                ? host_address_from_ipv4(&((struct sockaddr_in *)node->ai_addr)->sin_addr)
                : ((struct sockaddr_in6 *)node->ai_addr)->sin6_addr;
    if (found)
        ares_freeaddrinfo(found);
    lookup->resolver->pending--;
    finish(lookup, status == ARES_ENOTFOUND || status == ARES_ENODATA || status == ARES_SUCCESS
                       ? "no such name"
                       : "the name could not be resolved");
}

struct lookup *lookup_start(struct resolver *resolver, const char *name, struct event *done)
{
    static const struct ares_addrinfo_hints hints = { .ai_flags = ARES_AI_NOSORT,
                                                      .ai_socktype = SOCK_STREAM };
    struct lookup *lookup = must_calloc(1, sizeof(*lookup));

    lookup->resolver = resolver;
    lookup->done = must(done);
    lookup->count = hosts_file_find(resolver->hosts, name, lookup->addresses, LOOKUP_ADDRESSES);
    lookup->was_refused = lookup->count == 0 && resolver->pending == PENDING_MAX;
    if (lookup->count > 0 || lookup->was_refused) {
        finish(lookup, "too many lookups are under way");
        return lookup;
    }
    resolver->pending++;
    ares_getaddrinfo(resolver->channel, name, NULL, &hints, on_answer, lookup);
    set_timer(resolver);
    return lookup;
}

void lookup_release(struct lookup *lookup)
{
    if (lookup && lookup->is_over)
        free(lookup);
    else if (lookup)
        lookup->done = NULL;
}

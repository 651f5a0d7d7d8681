#include "daemon/server/receipts/proxy_traffic.h"

#include <string.h>

_Static_assert(TRAFFIC_TARGET_SIZE == HOST_TEXT_SIZE, "a row holds any host");

#define OTHERS "(others)"
#define COUNT_MAX ((UINT64_C(1) << 53) - 1) /* every JSON reader holds this exactly */

static json_int_t bounded(uint64_t count)
{
    return (json_int_t)MIN(count, COUNT_MAX);
}

/* Only what parses as a target gets into a receipt, and then in our own spelling. */
static const char *row_target(const struct traffic_row *row, char buffer[HOST_TEXT_SIZE])
{
    struct error ignored;
    struct host host;

    if (!row->target[0] || !memchr(row->target, '\0', sizeof(row->target)) ||
        host_parse_target(row->target, &host, &ignored) < 0)
        return OTHERS;
    host_format(&host, buffer);
    return buffer;
}

/* The proxy writes a request as printable ASCII. */
static const char *row_request(const struct traffic_row *row)
{
    size_t size = 0;

    while (size < sizeof(row->target) && row->target[size] >= ' ' && row->target[size] <= '~')
        size++;
    return size > 0 && size < sizeof(row->target) && !row->target[size] ? row->target : OTHERS;
}

static void add_denial(json_t *denials, const char *kind, const char *target, uint64_t count)
{
    if (count > 0)
        json_array_append_new(denials, must(json_pack("{ss ss sI}", "kind", kind, "target", target,
                                                      "count", bounded(count))));
}

static void add_host(json_t *hosts, const char *target, const struct traffic_row *row)
{
    if (row->count > 0 || row->sent_bytes > 0 || row->received_bytes > 0)
        json_array_append_new(
            hosts, must(json_pack("{ss sI sI sI}", "target", target, "connections",
                                  bounded(row->count), "sentBytes", bounded(row->sent_bytes),
                                  "receivedBytes", bounded(row->received_bytes))));
}

void proxy_traffic_report(const struct traffic *traffic, json_t *denials, json_t *hosts)
{
    char buffer[HOST_TEXT_SIZE];

    for (size_t i = 0; i <= TRAFFIC_TARGETS; i++) {
        const struct traffic_row *denied = &traffic->denied[i], *reached = &traffic->reached[i];

        add_denial(denials, "host", row_target(denied, buffer), denied->count);
        add_host(hosts, row_target(reached, buffer), reached);
    }
    for (size_t i = 0; i <= TRAFFIC_TARGETS; i++)
        add_denial(denials, "request", row_request(&traffic->refused[i]),
                   traffic->refused[i].count);
    add_denial(denials, "limit", "connections", traffic->turned_away);
}

json_t *proxy_traffic_secrets(const struct traffic *traffic, const struct grants *grants)
{
    json_auto_t *uses = must(json_object());
    json_t *list = must(json_array()), *count;
    struct error ignored;
    const char *name;

    for (size_t i = 0; i < grants->secret_count; i++)
        json_object_set_new(uses, grants->secrets[i].name, json_integer(0));
    for (size_t i = 0; i <= TRAFFIC_TARGETS; i++) {
        const struct traffic_row *row = &traffic->secrets[i];

        name = row_request(row);
        if (row->count > 0)
            json_object_set_new(uses, secret_check_name(name, &ignored) < 0 ? OTHERS : name,
                                json_integer(bounded(row->count)));
    }
    json_object_foreach (uses, name, count)
        json_array_append_new(list, must(json_pack("{ss sO}", "name", name, "uses", count)));
    return list;
}

#include "egress/control.h"

#include "egress/connection.h"
#include "egress/judge.h"
#include "proto/message.h"

#include <errno.h>
#include <unistd.h>

#define RETIRED_MAX 8

/* A host may still repeat a value after it was replaced. */
static void retire(struct server *server, const struct secret *secret)
{
    AUTO_STRV struct strv older = server->retired;

    server->retired = (struct strv){ 0 };
    strv_add(&server->retired, secret->value);
    strv_add(&server->retired, secret->placeholder);
    for (size_t i = 0; i < MIN(older.count, 2 * ((size_t)RETIRED_MAX - 1)); i++)
        strv_add(&server->retired, older.items[i]);
}

static void make_needles(struct server *server)
{
    const struct rules *rules = &server->rules;

    needles_done(&server->needles);
    for (size_t i = 0; i < rules->grants.secret_count; i++) {
        const struct secret *secret = &rules->grants.secrets[i];
        if (secret->value)
            needles_add_spellings(&server->needles, secret->value, secret->placeholder);
    }
    for (size_t i = 0; i < server->retired.count; i += 2)
        needles_add_spellings(&server->needles, server->retired.items[i],
                              server->retired.items[i + 1]);
}

void control_set_grants(struct server *server, struct grants *grants)
{
    AUTO_GRANTS struct grants old = server->rules.grants;

    for (size_t i = 0; i < old.secret_count; i++) {
        const struct secret *before = &old.secrets[i];
        struct secret *now = grants_find_secret(grants, before->name);

        if (before->value && now && !now->value && str_equal(now->placeholder, before->placeholder))
            now->value = must_strdup(before->value);
        else if (before->value && !(now && now->value && str_equal(now->value, before->value)))
            retire(server, before);
    }
    server->rules.grants = *grants;
    *grants = (struct grants){ 0 };
    make_needles(server);
}

static bool is_still_allowed(const struct connection *connection)
{
    const struct grants *grants = &connection->server->rules.grants;
    const struct head *request = &connection->request;
    const struct host *target = &connection->dial.target;

    if (connection->is_opened && !grants_reach(grants, &connection->opened))
        return false;
    if (!connection->is_dialed)
        return true;
    if (!dial_is_still_allowed(&connection->dial))
        return false;
    if (connection->purpose == FOR_TUNNEL)
        return !judge_must_open(connection->server, target);
    return !connection->is_in_request || !grants_have_rules_for(grants, target) ||
           (request->is_ruled &&
            grants_allow_request(grants, request->start, target, request->path));
}

static void on_review(UNUSED evutil_socket_t fd, UNUSED short what, void *data)
{
    struct server *server = data;
    struct connection *next = LIST_FIRST(&server->newest_first);

    while (next) {
        struct connection *connection = next;
        next = LIST_NEXT(connection, link);
        if (!is_still_allowed(connection))
            connection_free(connection);
    }
}

/* Returns false once the socket has ended. */
static bool hear(struct server *server)
{
    for (;;) {
        AUTO_MESSAGE struct message message;
        AUTO_GRANTS struct grants grants = { 0 };
        int r = message_receive(EGRESS_CONTROL_FD, &message);

        if (r == -EAGAIN || r == -ECONNRESET)
            return r == -EAGAIN;
        struct unpack from = { .at = message.body, .left = message.size, .bad = r < 0 };
        grants_unpack(&from, &grants);
        if (from.bad || from.left > 0) /* it may have been a narrowing */
            _exit(1);
        control_set_grants(server, &grants);
        event_active(server->review, EV_TIMEOUT, 0);
    }
}

static void on_control(UNUSED evutil_socket_t fd, UNUSED short what, void *data)
{
    struct server *server = data;

    if (!hear(server))
        event_base_loopbreak(server->base);
    else if (event_base_once(server->base, EGRESS_CONTROL_FD, EV_READ, on_control, server, NULL) <
             0)
        _exit(1);
}

int control_listen(struct server *server, struct error *err)
{
    server->review = must(evtimer_new(server->base, on_review, server));
    if (event_base_once(server->base, EGRESS_CONTROL_FD, EV_READ, on_control, server, NULL) < 0)
        return error_system(err, errno, "listen to the supervisor");
    return 0;
}

void control_catch_up(struct server *server)
{
    if (server->review)
        hear(server);
}

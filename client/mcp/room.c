/* A jail that waits in the supervisor's queue. The supervisor ends spares for it. Lasting servers
 * remember things, so they give way only to the calls of their own gateway. */
#include "client/mcp/gateway.h"

#define FIRST_LOOK_USEC (50 * USEC_PER_MSEC)
#define LOOK_USEC (200 * USEC_PER_MSEC)
#define PATIENCE_USEC (3 * USEC_PER_SEC)

bool mcp_room_lacking(const struct mcp_server *server)
{
    return server->shortage.running > 0;
}

/* A subscription is none: a client can open it again. */
static bool has_work(const struct mcp_server *server)
{
    struct mcp_request *request;

    TAILQ_FOREACH (request, &server->gateway->requests, entry)
        if (request->server == server && request->purpose != MCP_LISTEN)
            return true;
    return server->has_older_tasks || mcp_task_of(server);
}

static void make_room(struct mcp_server *waiting)
{
    struct mcp_gateway *gateway = waiting->gateway;
    struct mcp_server *server, *idlest = NULL;
    int64_t lasting = 0;

    TAILQ_FOREACH (server, &gateway->servers, entry) {
        if (mcp_room_lacking(server) || server->may_be_queued)
            continue;
        if (server->retired)
            return; /* its slot is about to be free */
        if (server->role != MCP_KEPT)
            continue;
        lasting++;
        if (!has_work(server) && (!idlest || server->used_usec < idlest->used_usec))
            idlest = server;
    }
    /* If others hold a part of the budget, one of them may end soon. Those who share the host's are
     * strangers, and must not be able to erase a server's memory. */
    bool is_patient = now_usec() < waiting->made_usec + PATIENCE_USEC ||
                      str_equal(waiting->shortage.budget, "host");
    if (!idlest || (lasting < waiting->shortage.running && is_patient))
        return;
    mcp_session_log(&gateway->session,
                    "tooljail: ending an idle server to make room, since " MCP_SHORTAGE_FORMAT,
                    waiting->shortage.budget, (long long)waiting->shortage.running);
    mcp_server_finish(idlest);
}

static void on_queue_timer(UNUSED evutil_socket_t fd, UNUSED short what, void *data)
{
    struct mcp_server *server = data;
    bool waited = mcp_room_lacking(server);

    /* The question can overtake the Run. */
    if (mcp_jail_look(server->jail, &server->shortage) < 0) {
        mcp_timer_set(server->queue_timer, LOOK_USEC);
        return;
    }
    server->may_be_queued = false;
    if (mcp_room_lacking(server)) {
        mcp_timer_set(server->queue_timer, LOOK_USEC);
        if (has_work(server))
            make_room(server);
    } else if (waited) {
        mcp_server_start_clocks(server);
    }
}

void mcp_room_watch(struct mcp_server *server)
{
    server->queue_timer = must(evtimer_new(server->gateway->session.base, on_queue_timer, server));
    server->may_be_queued = server->role != MCP_SPARE;
    if (server->may_be_queued)
        mcp_timer_set(server->queue_timer, FIRST_LOOK_USEC);
}

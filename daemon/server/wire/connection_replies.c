/* What a connection sends: replies are encoded, charged for and written here. */

#include "daemon/server/base/background.h"
#include "daemon/server/metrics/metrics.h"
#include "daemon/server/wire/connection_state.h"
#include "daemon/server/wire/encode.h"

#include <errno.h>
#include <event2/buffer.h>

#define CONGESTED_BYTES (256 * KIB)

void connection_charge_replies(struct connection *c, size_t working_bytes)
{
    account_charge(c->payer, &c->reply_bytes, evbuffer_get_length(c->outbox) + working_bytes);
}

void connection_charge_to(struct connection *c, struct account *tenant)
{
    account_charge(c->payer, &c->reply_bytes, 0);
    account_ref(tenant);
    account_unref(c->payer);
    c->payer = tenant;
}

void connection_expect(struct connection *c, size_t encoded_bytes)
{
    c->expected_bytes = encoded_bytes;
}

void connection_flush(struct connection *c)
{
    while (!c->gone && evbuffer_get_length(c->outbox) > 0) {
        if (evbuffer_write(c->outbox, c->fd) > 0) {
            if (!c->answering)
                evtimer_del(c->deadline);
        } else if (errno == EAGAIN) {
            return;
        } else {
            c->gone = true;
        }
    }
    evbuffer_drain(c->outbox, evbuffer_get_length(c->outbox));
}

/* While its tenant holds too much, a client gets more only when it has read everything. */
static void send_text(struct connection *c)
{
    evbuffer_add_buffer(c->outbox, c->reply_text);
    connection_flush(c);
    connection_charge_replies(c, 0);
    c->congested |=
        evbuffer_get_length(c->outbox) > (account_is_full(c->payer) ? 0 : CONGESTED_BYTES);
    connection_wake(c);
}

static void encode(void *data)
{
    struct connection *c = data;

    encode_reply(c->reply, c->reply_text);
}

static void encoded(void *data)
{
    struct connection *c = data;

    c->working = false;
    send_text(c);
}

void connection_send(struct connection *c, json_t *reply)
{
    c->answering = false;
    c->counter.count = NULL;
    c->watch = (struct connection_watch){ 0 };
    c->reply = reply;
    size_t weight = encode_weigh(reply), bytes = MAX(weight, c->expected_bytes);
    c->expected_bytes = 0;
    if (c->oneway || c->gone) {
        json_decref(reply);
        connection_wake(c);
    } else if (bytes > SMALL_BYTES) {
        connection_charge_replies(c, 2 * bytes);
        c->working = true;
        background_run(encode, encoded, c);
    } else {
        encode(c);
        encoded(c);
    }
    c->oneway = false;
}

void connection_reply(struct connection *c, json_t *parameters)
{
    connection_send(c, must(json_pack("{so}", "parameters", parameters)));
}

void connection_count_refusal(struct connection *c, struct refusal_counter counter)
{
    c->counter = counter;
}

void connection_fail(struct connection *c, const struct error *err)
{
    const char *name = varlink_error_name(err);

    metrics_count_refusal(server_metrics(), c->caller->identity.uid, name);
    if (c->counter.count)
        c->counter.count(c->counter.uid, c->counter.tenant, name);
    connection_send(c, varlink_error(err));
}

void connection_continue(struct connection *c, json_t *parameters)
{
    c->reply = must(json_pack("{so sb}", "parameters", parameters, "continues", true));
    if (c->oneway || c->gone) {
        json_decref(c->reply);
        return;
    }
    encode(c);
    send_text(c);
}

bool connection_congested(const struct connection *c)
{
    return c->congested && !c->gone;
}

/* The supervisor's end of one worker, from its start until it has been reaped. */
#pragma once

#include "daemon/server/config/settings.h"
#include "daemon/server/jails/jail_state.h"
#include "daemon/server/jails/leaf.h"
#include "lib/base/pack.h"
#include "proto/message.h"

#include <event2/event.h>

/* All that decides a jail except the command. Equal blueprints give interchangeable jails. */
struct blueprint {
    struct pack spec;
    struct limits limits; /* those that a leaf holds */
    struct account *tenant;
    struct settings *settings;
    const struct filter *filter;
    int mounts_fd; /* the caller's mount namespace */
    uint64_t mounts_id;
    bool own_network;
};

struct blueprint *blueprint_copy(const struct blueprint *original); /* NULL: out of descriptors */
bool blueprint_equal(const struct blueprint *a, const struct blueprint *b);
void blueprint_free(struct blueprint *blueprint); /* accepts NULL */

struct jail {
    enum jail_state state;
    bool may_have_run; /* final once the jail is over */
    bool starved;      /* it was killed because a descriptor that it sent found no room */
    uid_t uid;
    int pidfd, control_fd;
    struct event *on_control, *on_exit;
    bool own_network;

    struct blueprint *blueprint; /* set once furnished */
    struct leaf *leaf;
    bool confined;
    struct confinement confinement;
    int listener_fd; /* seccomp's, until the owner takes it */

    /* The owner hears each message that fits the state, and then NULL when the worker has been
     * reaped and the jail is about to be freed. */
    void (*tell)(struct jail *jail, struct message *message);
    void *owner;

    TAILQ_ENTRY(jail) link; /* the pool's */
    uint64_t due_usec;
};

int jail_new(bool own_network, struct jail **ret_jail, struct error *err);

/* Makes the leaf and sends the spec. `caller_fd` is -1 for a jail made ahead of its request. */
int jail_furnish(struct jail *jail, const struct blueprint *blueprint, int caller_fd,
                 struct error *err);

bool jail_has_unread_message(const struct jail *jail);

/* Stops listening. From now on no tool can start, so `may_have_run` is the truth. */
void jail_call_off(struct jail *jail);

/* Ends the worker and every process with it. The owner hears no more; the jail frees itself. */
void jail_discard(struct jail *jail);

size_t jail_count(void); /* of workers not yet reaped */

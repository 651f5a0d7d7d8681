/* A session has its stage for as long as it lasts, and lends it to one chore at a time. */
#pragma once

#include "daemon/server/sessions/session.h"

/* The session that has the stage which this permit names, or NULL. */
struct session *staging_find_holder(const struct permit *permit);
int staging_check_free(const struct permit *permit, struct error *err); /* EAGAIN */

struct stage_loan {
    void (*lent)(void *data); /* once, from the event loop: the session lets go, or has ended */
    void *data;

    struct session *session;
    struct session_user user;
    struct event *grace;
};

/* Ends the session's processes, and holds new work off until staging_give_back, which accepts a
 * zeroed loan. Fails with EAGAIN while someone waits for one of its commands. */
int staging_borrow(struct session *session, struct stage_loan *loan, uid_t by, struct error *err);
void staging_give_back(struct stage_loan *loan);

void staging_advance(struct session *session); /* after jobs_keep_up */

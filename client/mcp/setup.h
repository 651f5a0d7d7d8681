/* What `mcp` and `mcp-shell` both do before the first MCP byte is read: they fix every request that
 * the session can make, and hand over to the broker (broker.h). */
#pragma once

#include "client/base/options.h"
#include "client/mcp/session.h"
#include "lib/policy/limits.h"

struct mcp_setup {
    struct options options;
    struct mcp_broker broker;
    struct link *link;
    bool needs_session;
    void (*finish)(struct mcp_setup *setup); /* runs last, with the endpoint still open; or NULL */
};

int64_t mcp_limit_in(const json_t *holder, enum limit limit);
void mcp_set_limit(json_t *request, enum limit limit, int64_t value);
int mcp_check_secrets(const json_t *request, const json_t *plan, struct error *err);

int mcp_setup_connect(struct mcp_setup *setup, struct error *err);

/* Keeps tools from rewriting the rights that the next session will have. `tools` may be NULL. */
int mcp_setup_protect(struct mcp_setup *setup, const char *tools, struct error *err);

/* `r` is the result of the preparations, and `err` its message. Returns the exit status. */
int mcp_setup_run(struct mcp_setup *setup, int r, struct error *err, struct mcp_session *session,
                  int (*parser)(int control_fd, void *data));

/* Which flag would have helped a server that fails. What needs the caller's files or environment is
 * found before the parser is confined; the rest comes from the server's own words. */
#pragma once

#include "client/mcp/setup.h"
#include "lib/hints/excerpt.h"

struct mcp_advice {
    char *const *argv;
    const json_t *requests;
    json_t *plans;       /* one for each of those */
    json_t *for_start;   /* hints for a server that never answers */
    struct strv dropped; /* the names of variables that the gateway has and no server gets */
    struct strv told;    /* those of them that an answer has been annotated for */
};

/* Keeps package managers in a jail without hosts from retrying in silence. */
void mcp_advice_fail_fast(json_t *request, const json_t *plan);

void mcp_advice_prepare(struct mcp_advice *advice, const struct mcp_setup *setup);
void mcp_advice_done(struct mcp_advice *advice);

/* In the parser. Adds to the receipt's hints, going by the server's stderr. */
void mcp_advice_add(const struct mcp_advice *advice, int rights, const struct excerpt *log,
                    bool has_answered, json_t *receipt);

/* The server's answer with a hint added, if it is the first failure to name a dropped variable;
 * otherwise NULL. The caller frees it. */
char *mcp_advice_annotate(struct mcp_advice *advice, const struct mcp_message *answer);

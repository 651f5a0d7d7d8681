/* The "plans" of a caller's entry. Each is kept as a copy of the entry that it has narrowed, so
 * whatever holds a request to a ceiling holds it to the plan too. */
#pragma once

#include "lib/policy/config.h"
#include "lib/policy/document.h"

#define PLANS_MAX 256

struct plan {
    uint32_t index;
    struct {
        int tenants, policies, hosts, limits, budget; /* 0 for a key that is absent */
    } lines;

    /* As written. 0 or LIMIT_CEILING in the last two leaves the entry's value. */
    struct strv tenants, policies, hosts;
    struct limits limits;
    struct budget budget;

    /* It owns its `policies` and `hosts`, and borrows the entry's other lists. */
    struct ceiling narrowed;
};

/* After the entry's other keys. Narrows its "tenantBudgets" in place. */
int plans_read(const struct node *node, struct ceiling *entry);
void plans_free(struct ceiling *entry);

/* The entry as the first plan that matches has narrowed it, or else the entry. Accepts NULL. */
const struct ceiling *ceiling_of_tenant(const struct ceiling *entry, const char *tenant);

/* Who forbids something, for a refusal: "your ceiling", or "the tenant's plan (plans[0].hosts)". */
struct blame {
    char text[80];
};
struct blame blame_for_policy(const struct ceiling *ceiling, const char *name); /* NULL: any */
struct blame blame_for_host(const struct ceiling *ceiling, const char *host);
struct blame blame_for_limit(const struct ceiling *ceiling, enum limit limit);

/* " (plans[0].budget.KEY)" if a plan has set that key, and otherwise empty. */
struct blame blame_for_budget(const struct budget *budget, const char *key);

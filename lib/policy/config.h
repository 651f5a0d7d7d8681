/* The operator's configuration. Every field is filled in, from the file or with its default. */
#pragma once

#include "lib/base/strv.h"
#include "lib/policy/limits.h"

/* What several calls may use together. 0: no bound at this level. */
struct budget {
    int64_t memory_bytes, cpu_percent, tasks; /* "memory", "cpu", "tasks" */
    int64_t running, queued, sessions;
    int64_t stages, disk_bytes; /* how many stages there are, and their sizes together */
    int64_t weight;             /* 1 to 10000, default 100: turns in the queue, and cpu.weight */
    uint32_t plan_index, plan_keys; /* a bit for each of budget_keys that this plan has set */
};

struct tenant_budget {
    char *name;
    struct budget budget; /* "tenantBudget" with this tenant's keys on top */
};

/* One entry of "callers": the most that its callers may ask for. */
struct ceiling {
    int64_t uid, gid;    /* "user" or "group"; -1 if the entry does not name one */
    struct strv tenants; /* fnmatch patterns; default "*" */
    bool any_policy;     /* no "policies" key */
    struct strv policies;
    bool own_policies; /* "ownPolicies", default true: may send policy files */
    bool any_path;     /* neither "read" nor "write": the caller's own file access is the bound */
    struct strv read, write; /* absolute, tidy roots; may hold {tenant}; write implies read */
    struct strv hosts;       /* normalised patterns or HOST_ANY; default none (root: HOST_ANY) */
    struct limits limits;    /* LIMIT_UNSET, for one without a default ceiling: no maximum */
    struct budget budget;    /* of each caller uid */
    struct budget tenant_budget;          /* "tenantBudget": of each tenant; queued default 128 */
    struct tenant_budget *tenant_budgets; /* "tenantBudgets": {NAME: {...}} */
    size_t tenant_budget_count;
    struct plan *plans; /* "plans": see plans.h */
    size_t plan_count;
    const struct plan *plan; /* the one that has narrowed this copy of an entry, or NULL */
};

struct config {
    struct budget budget; /* of the host; running 256, queued 4096, memory 80%, tasks pid_max / 2 */
    struct budget stated_budget;  /* the same without the defaults */
    int64_t queue_timeout_usec;   /* "queueTimeout", 60s */
    int64_t launch_timeout_usec;  /* "launchTimeout", 10s */
    int64_t drain_timeout_usec;   /* "drainTimeout", 5s; may be 0 */
    int64_t standby_usec;         /* "standby", 5s: how long a jail waits for a repeat; 0 is off */
    int64_t usage_interval_usec;  /* "usageInterval", 30s: how often a session's usage is logged */
    int64_t pool;                 /* "pool", 4 prepared workers; may be 0 */
    int64_t uid_first, uid_count; /* "uids": {"first": 70000, "count": 20000} */
    int64_t log_bytes;            /* "logSize", 256M */
    int64_t id_window_usec;       /* "idWindow", 10min */
    int64_t
        stage_expiry_usec; /* "stageExpiry", 0: how long an unused stage is kept; 0 is for ever */
    bool allow_watchdog;   /* "allowWatchdog": the service may start without controllers */
    bool allow_root_identity;         /* "allowRootIdentity": the service may run a call as uid 0 */
    char *policy_dir;                 /* "policyDir", default: "policies" beside the file */
    struct strv view;                 /* "view": more absolute paths that every jail may read */
    struct strv private_hosts;        /* "privateHosts": {PATTERN: [RANGE]}, as "PATTERN=RANGE" */
    struct strv dns_servers;          /* "dnsServers": ADDRESS[:PORT]; default: /etc/resolv.conf */
    struct strv trusted_certificates; /* "trustedCertificates": paths, as policy_dir is */
    char *upstream_proxy;             /* "upstreamProxy", or NULL */
    struct strv upstream_exceptions;  /* "upstreamProxyExceptions" */
    int64_t metrics_uid;              /* "metrics": {"user": ...}, or -1 */
    struct ceiling *ceilings;         /* "callers" */
    size_t ceiling_count;
    bool has_callers;
    struct ceiling default_ceiling, root_ceiling;

    /* What it was made from. */
    char *text;
    size_t text_size;
    struct strv ids; /* of the users and groups that it names: "user:NAME", then the number */
};

/* Reads a file that only root can change. With `optional`, a missing file gives the defaults. */
int config_load(const char *path, bool optional, struct config **ret_config, struct error *err);
int config_parse(const char *path, const char *text, size_t size, struct config **ret_config,
                 struct error *err);

/* The same, with the `ids` of an earlier parse: for a process that cannot look names up. */
int config_parse_again(const char *path, const char *text, size_t size, const struct strv *ids,
                       struct config **ret_config, struct error *err);
void config_free(struct config *config);

/* The entry for the uid, else the first for one of its groups, else the first that names neither.
 * Root is bound only by an entry for its own uid. NULL: "callers" has no entry for this caller. */
const struct ceiling *config_ceiling(const struct config *config, uid_t uid, gid_t gid,
                                     const gid_t *groups, size_t group_count);
bool ceiling_allows_tenant(const struct ceiling *ceiling, const char *tenant);
bool ceiling_allows_policy(const struct ceiling *ceiling, const char *name);
const struct budget *ceiling_tenant_budget(const struct ceiling *ceiling, const char *tenant);

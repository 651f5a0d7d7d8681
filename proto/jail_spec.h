/* All that a worker needs to finish one jail. */
#pragma once

#include "lib/base/error.h"
#include "lib/base/pack.h"
#include "proto/identity.h"
#include "proto/stage.h"

enum rule_kind { RULE_WORKSPACE, RULE_HOME, RULE_WRITE, RULE_READ, RULE_PROTECT, RULE_HIDE };
#define RULE_KINDS 6
extern const char *const rule_kind_names[RULE_KINDS]; /* as Explain spells them */

#define RULES_MAX 2048

enum rule_flag {
    RULE_OPTIONAL = 1,          /* a read or write grant that may be missing */
    RULE_FIRM = 2,              /* a protection that no write grant lifts */
    RULE_OUTSIDE_WORKSPACE = 4, /* a write grant that is refused if it lies in the workspace */
    RULE_CACHE = 8,   /* a read grant that is also seen through a layer that is thrown away */
    RULE_FOUND = 16,  /* by the worker's survey, and not by the server */
    RULE_ROOTFS = 32, /* a read grant that is an image, and stands in for the system folders */
};

struct rule {
    enum rule_kind kind;
    unsigned flags;
    /* Absolute. Protect and hide rules may be relative: they then hold in the workspace and in
     * every other granted folder but the lasting home. */
    char *path;
    char *origin; /* for messages */
};

struct jail_spec {
    struct identity caller; /* never packed: a worker has it from the monitor */
    struct jail_numbers {
        uint32_t workspace_writable;
        uint32_t any_path; /* the ceiling sets no roots */
        uint32_t own_network, proxy;
        uint32_t watch_memory, watch_tasks; /* the leaf lacks that controller */
        uint32_t filter_offset;             /* where its seccomp program starts in the descriptor */
        uint32_t is_session;
        uint64_t memory_bytes, tasks;
        uint64_t disk_bytes; /* 0: no limit */
    } n;
    struct stage_spec stage;
    struct rule *rules; /* the workspace, if there is one, comes first */
    size_t rule_count;
    struct strv read_roots, write_roots;
    char *socket;       /* the control socket, which no grant may cover; "" if it has no path */
    char *workspace_at; /* where the jail has the workspace; "" or NULL: at its own path */
    char *caller_home;  /* has git's settings, and caches for the jail's home; may be "" or NULL */
    char *config_home, *git_config; /* the same, where the caller has moved git's settings */
};

void jail_spec_add_rule(struct jail_spec *spec, enum rule_kind kind, const char *path,
                        const char *origin, unsigned flags);
bool jail_spec_has_layers(const struct jail_spec *spec);    /* a stage or a cache */
const char *jail_spec_rootfs(const struct jail_spec *spec); /* NULL without an image */
void jail_spec_done(struct jail_spec *spec);

/* After a failure to unpack (EBADMSG), `spec` still needs jail_spec_done. */
void jail_spec_pack(const struct jail_spec *spec, struct pack *pack);
int jail_spec_unpack(const void *data, size_t size, struct jail_spec *spec, struct error *err);

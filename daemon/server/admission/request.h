/* The parameters of Run or OpenSession, checked for form and size. What the caller may ask for is
 * decided later.
 */
#pragma once

#include "lib/network/grants.h"
#include "lib/policy/policy.h"
#include "proto/stage.h"

#include <jansson.h>

#define REQUEST_PATHS_MAX 256
#define REQUEST_ID_MAX 128
#define REQUEST_CACHES_MAX 32
#define REQUEST_TENANT_MAX STAGE_NAME_MAX

/* Plain pointers point into the parameters, and are NULL for an absent field. */
struct request {
    struct strv argv, env; /* NAME=VALUE */
    struct strv read, write, hide, cache;
    struct grants grants;
    const char *workspace, *workspace_at, *cwd, *home, *caller_home, *config_home, *git_config;
    const char *rootfs, *policy, *tenant, *id, *stage;
    struct policy_file policy_files[POLICY_CHAIN_MAX];
    size_t policy_file_count;
    json_t *labels;
    int64_t umask; /* -1: the session's */
    int64_t rows, columns;
    int64_t pipes[3]; /* indexes into the passed descriptors, or -1 */
    char *input;      /* owned */
    size_t input_size;
    bool input_streams;
    struct limits limits;
    bool opens_session, detaches, discards, is_spare, is_for_explaining;
    int64_t idle_usec;
};

/* Fails with EINVAL; request_done is needed in either case. */
int request_decode(json_t *parameters, bool needs_argv, struct request *request, struct error *err);
int request_decode_session(json_t *parameters, struct request *request, struct error *err);
void request_done(struct request *request);

/* For the name of a tenant or a stage. Accepts NULL. */
int request_check_name(const char *field, const char *name, struct error *err);

/* Accepts NULL. */
int request_check_labels(json_t *labels, struct error *err);

/* Whether execve can take these: one string 128 KiB, all with their pointers just under 2 MiB. */
int request_check_size(const struct strv *argv, const struct strv *env, struct error *err);

/* The cgroup of one jail, of its proxy, or of a job in a session; see leaf_control.h for its use.
 * None is used twice.
 *
 * On a platform without cgroups a leaf has no folder, and its jail's pid 1 stands in for one. */
#pragma once

#include "daemon/server/admission/account.h"
#include "proto/meter.h"

struct leaf {
    int fd;
    char name[64]; /* its path below the tenant's */
    struct account *tenant;
    unsigned removal_tries;
    bool has_controllers; /* for those below it */

    /* Without cgroups. */
    int control_fd;         /* its jail's, borrowed; or -1 */
    struct reading reading; /* the last from pid 1 */
    uint64_t read_usec;     /* when that came; 0 if none has */
    bool awaits_reading;
};

/* It is named "KIND-NUMBER". The number is a handle of the monitor's, so no server repeats it. */
int leaf_new(struct account *tenant, const char *kind, uint64_t number, const struct limits *limits,
             struct leaf **ret_leaf, struct error *err);

/* One with the other's name and `suffix`. An adopted one serves only to be freed. */
int leaf_new_beside(const struct leaf *other, const char *suffix, const struct limits *limits,
                    struct leaf **ret_leaf, struct error *err);
struct leaf *leaf_adopt_beside(const struct leaf *other, const char *suffix, struct error *err);

/* Makes a jail's leaf that of a session: it gets the resident's, and an overrun no longer ends all.
 */
int leaf_prepare_session(const struct leaf *leaf, struct error *err);

/* A job's. Its session's limits hold for it, and leaf_narrow adds those that are its own. */
int leaf_new_job(struct leaf *session, uint64_t number, struct leaf **ret_leaf, struct error *err);
int leaf_narrow(const struct leaf *leaf, const struct limits *own, const struct limits *of_session,
                struct error *err);

/* One that an earlier server made. Until it is opened, it serves only to be freed. */
struct leaf *leaf_adopt(struct account *tenant, const char *kind, uint64_t number,
                        struct error *err);
int leaf_open(struct leaf *leaf, struct error *err); /* its `fd` stays -1 if it is gone */

void leaf_print_path(const struct leaf *leaf, char *path,
                     size_t size); /* below its caller's cgroup */

/* After its processes have been reaped. Accepts NULL. */
void leaf_free(struct leaf *leaf);

/* Removes the cgroups that an earlier server left, as they empty; not those of watched children. */
void leaves_sweep(void);

/* The same for a session's jobs, by their numbers. */
void leaf_sweep_jobs(const struct leaf *session, bool (*is_known)(void *, uint64_t), void *data);

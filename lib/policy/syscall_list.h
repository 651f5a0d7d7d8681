/* Reads the system call lists of policies/syscalls. docs/policies.md describes their format. */
#pragma once

#include "lib/base/error.h"
#include "lib/base/strv.h"

#include <seccomp.h>

#define SYSCALL_NUMBERS 1024 /* every system call has a number below this */
#define SYSCALL_ARGUMENTS 6

enum verb { VERB_ALLOW, VERB_FAIL, VERB_FORBID };

struct syscall_rule {
    enum verb verb;
    int call;
    int error; /* for VERB_FAIL */
    unsigned condition_count;
    struct scmp_arg_cmp conditions[SYSCALL_ARGUMENTS]; /* a list's: MASKED_EQ, within 32 bits */
};

/* A rule without conditions replaces all earlier ones for its call, so a call has at most one. */
struct syscall_list {
    struct syscall_rule *rules;
    size_t count;
    bool fatal[SYSCALL_NUMBERS];
    bool partial; /* only for other lists to include */
};

/* The lists that can be included. Of two with one name, the later counts. */
struct list_sources {
    struct strv names, paths, texts;
};

/* Loads FOLDER/syscalls/NAME.list of each folder into `sources`, which starts zeroed. A missing
 * folder is skipped. `trusted` is as for policy_set_load. list_sources_done is always needed. */
int list_sources_load(struct list_sources *sources, const struct strv *folders, bool trusted,
                      struct error *err);
void list_sources_done(struct list_sources *sources);

/* Parses one of `sources` into `list`, which starts zeroed. Returns 1 if a policy can name it, and
 * 0 if it is partial or a later one replaces it. Fails as syscall_list_parse does. */
int syscall_list_read(struct syscall_list *list, const struct list_sources *sources, size_t index,
                      struct error *err);

/* Adds the rules of `text` to `list`, which starts zeroed. Fails with EINVAL and PATH:LINE. */
int syscall_list_parse(struct syscall_list *list, const struct list_sources *sources,
                       const char *path, const char *text, struct error *err);
int syscall_list_add(struct syscall_list *list, const struct syscall_rule *rule, struct error *err);
struct syscall_rule *syscall_list_plain_rule(const struct syscall_list *list,
                                             int call); /* or NULL */
void syscall_list_done(struct syscall_list *list);

/* -1: no architecture has such a call. Any other negative number: this one has none. */
int syscall_number(const char *name);

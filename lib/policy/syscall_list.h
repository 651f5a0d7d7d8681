/* Reads the system call lists of policies/syscalls. docs/policies.md describes their format. */
#pragma once

#include "daemon/server/seccomp/filter.h"

#include <seccomp.h>

#define FILTER_ARGUMENTS 6

enum verb { VERB_ALLOW, VERB_FAIL, VERB_FORBID };

struct syscall_rule {
    enum verb verb;
    int call;
    int error; /* for VERB_FAIL */
    unsigned condition_count;
    struct scmp_arg_cmp conditions[FILTER_ARGUMENTS]; /* a list's: MASKED_EQ, within 32 bits */
};

/* A rule without conditions replaces all earlier ones for its call, so a call has at most one. */
struct syscall_list {
    struct syscall_rule *rules;
    size_t count;
    bool fatal[FILTER_CALLS_MAX];
    bool partial; /* only for other lists to include */
};

/* The lists that can be included. Of two with one name, the later counts. */
struct list_sources {
    struct strv names, paths, texts;
};

/* Adds the rules of `text` to `list`, which starts zeroed. Fails with EINVAL and PATH:LINE. */
int syscall_list_parse(struct syscall_list *list, const struct list_sources *sources,
                       const char *path, const char *text, struct error *err);
int syscall_list_add(struct syscall_list *list, const struct syscall_rule *rule, struct error *err);
struct syscall_rule *syscall_list_plain_rule(const struct syscall_list *list,
                                             int call); /* or NULL */
void syscall_list_done(struct syscall_list *list);

/* -1: no architecture has such a call. Any other negative number: this one has none. */
int syscall_number(const char *name);

/* The parser of a subcommand's flags. */
#pragma once

#include "lib/base/error.h"
#include "lib/base/strv.h"

#define FLAGS_MAX 64

/* A subcommand's own flag. A table of them ends with a NULL name. */
struct flag {
    const char *name;   /* without the dashes */
    const char **value; /* for a flag with an argument */
    bool *set;          /* for one without */
    struct strv *list;  /* for one with an argument that may be repeated */
};

struct flag_parser {
    struct flag flags[FLAGS_MAX];
    size_t count;
    bool stops_at_operand; /* the rest belongs to the tool */
    /* Gets the argument of each flag that has only a name, by its index in `flags`. */
    int (*take)(void *data, size_t index, const char *value, struct error *err);
    void *data;
};

void flag_parser_add(struct flag_parser *parser, const struct flag *flags); /* they may be NULL */

/* argv[0] is the subcommand's name. Gathers the operands at argv + 1. Returns 1 for --help. */
int flag_parser_run(const struct flag_parser *parser, int argc, char **argv, struct error *err);

/* For subcommands without run's options. It knows --socket besides `flags`, takes flags after
 * operands too (it reorders argv), and returns 1 after printing `help` for --help. `flags` and
 * `ret_socket` may be NULL. */
int flags_parse(int argc, char **argv, const struct flag *flags, const char *help,
                const char **ret_socket, char ***ret_operands, struct error *err);

/* What the subcommands that only ask a supervisor have in common. */
#pragma once

#include "client/base/link.h"
#include "client/base/options.h"
#include "lib/text/units.h"

#define AUTO_ASK __attribute__((cleanup(ask_done)))

struct ask {
    struct endpoint *endpoint;
    struct link *link;
    json_t *parameters; /* for the next call */
    json_t *reply;      /* of the last one */
    char **operands;
    const char *socket;
    bool may_embed;
    struct error err;
};

/* Every function that returns an int leaves its failure in `err`. ask_parse returns 1 for --help.
 * ask_call connects when first used. It embeds a supervisor only with `may_embed`, since that
 * has little to tell. */
int ask_parse(struct ask *ask, int argc, char **argv, const struct flag *flags, const char *help,
              bool takes_operands);
int ask_set(struct ask *ask, const char *key, const char *text); /* NULL text: leaves it out */
int ask_set_uid(struct ask *ask, const char *text);              /* from --uid, or NULL */
int ask_connect(struct ask *ask);
int ask_call(struct ask *ask, const char *method);
void ask_done(struct ask *ask);

/* Whose calls and sessions the parameters name. */
int64_t ask_uid(const struct ask *ask);

/* The list's entry for the session that the parameters name, which the caller owns; NULL if it is
 * not open. For root without --uid it may be another caller's, which the supervisor need not accept
 * under that name. `tenant`, unless NULL, keeps the list short. */
int ask_find_session(struct ask *ask, const char *tenant, json_t **ret_session);

/* A whole subcommand with --tenant and --json, which prints the array `key` of `method`'s reply.
 * Returns the exit status. */
int ask_list(int argc, char **argv, const char *help, const char *method, const char *key,
             void (*print_table)(const json_t *rows));

/* Complains, and returns true, if the last reply has `damagedBytes`. */
bool ask_note_damage(const struct ask *ask);

/* The next ReadReceipts, with a complaint if it met damage. Returns 1 if that reached the end of
 * the log. */
int ask_receipts(struct ask *ask);

int ask_flush(struct ask *ask);

/* The exit status for a subcommand's result `r`, after flushing the output or complaining. */
int ask_finish(struct ask *ask, int r);

/* Prints a JSON value as one line of ASCII. */
void print_json_line(const json_t *value);

/* How long ago the time in a member was. */
struct unit_text age_of(const json_t *object, const char *key);

/* Prints a string member as printable text, padded to `width` and followed by a gap; with a width
 * of 0, it ends the line. */
void print_cell(const json_t *object, const char *key, int width);

/* The width that print_cell needs for a column of `rows`, and at least `least`. */
int column_width(const json_t *rows, const char *key, int least);

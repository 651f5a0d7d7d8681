/* Readers of the values that a caller's entry and its plans both have. See struct key. */
#pragma once

#include "lib/policy/config.h"
#include "lib/policy/document.h"

/* A converter gives the form to keep, or refuses the item with bad_item, which gives NULL. */
int read_list(const struct node *node, struct strv *list,
              char *(*convert)(const struct node *item, const char *text));
char *bad_item(const struct node *item, const char *problem);
char *as_host(const struct node *item, const char *text);

int read_names(const struct node *node, const struct key *key, void *list);
int read_hosts(const struct node *node, const struct key *key, void *list);
int read_limits(const struct node *node, const struct key *key, void *field); /* as written */
int read_budget(const struct node *node, const struct key *key, void *budget);

extern const struct key budget_keys[];
int64_t budget_value(const struct budget *budget, const struct key *key);

int64_t share_of_memory(int64_t percent);

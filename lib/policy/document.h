/* A JSON file that a person wrote, read so that every complaint has FILE:LINE:COLUMN.
 *
 * A byte-order mark, CRLF, // comments and trailing commas are fine; a duplicate key is not.
 * Every function that fails gives EINVAL and fills in the `err` that document_parse was given. */
#pragma once

#include "lib/policy/limits.h"

#include <jansson.h>

#define DOCUMENT_DEPTH_MAX 8

struct position {
    const char *at;
    int line;
};

/* A value, and where it stands in the text. */
struct node {
    const struct document *document;
    json_t *json;
    const char *key; /* its own, or that of the list that it is in */
    struct position key_start, start;
    size_t index; /* among its siblings */
};

struct document {
    const char *name;
    char *text; /* plain JSON, with everything else blanked out */
    size_t value_count;
    struct node root;
    struct error *err;
    void *context; /* for the readers of its keys */
};

/* `name` and `err` are borrowed, and `document` must not move. document_done is always needed. */
int document_parse(struct document *document, const char *name, const char *text, size_t size,
                   size_t max_values, struct error *err);
void document_done(struct document *document);

/* Steps `child`, which starts zeroed, through an object or an array. False at the end. */
bool node_next(const struct node *parent, struct node *child);
bool node_find(const struct node *object, const char *key, struct node *ret_child);

char *node_origin(const struct node *node); /* "FILE:LINE"; the caller frees it */

/* Both point at the value. node_blame keeps the message that another module has just set. */
int node_refuse(const struct node *node, const char *format, ...) PRINTF(2);
int node_blame(const struct node *node);
int node_refuse_key(const struct node *node, const char *const *known, size_t count);

/* JSON_TRUE stands for both booleans. */
int node_expect(const struct node *node, json_type type);

/* A string as people write it, or a bare number. */
int node_quantity(const struct node *node, enum unit unit, int64_t *ret_value);

/* One member of a "limits" object. */
int node_limit(const struct node *node, enum limit *ret_limit, int64_t *ret_value);

/* One key that an object may have. `read` gets the address `offset` bytes into the target. */
struct key {
    const char *name; /* NULL ends the table */
    int (*read)(const struct node *node, const struct key *key, void *field);
    size_t offset;
    enum unit unit; /* these three are for key_quantity */
    int64_t least, most;
};

int node_read(const struct node *object, const struct key *keys, void *target);

int key_ignored(const struct node *node, const struct key *key, void *field);  /* any string */
int key_string(const struct node *node, const struct key *key, void *field);   /* char *, owned */
int key_bool(const struct node *node, const struct key *key, void *field);     /* bool */
int key_quantity(const struct node *node, const struct key *key, void *field); /* int64_t */

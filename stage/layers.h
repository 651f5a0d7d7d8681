/* Looks a name up in a stage's layers as the kernel's overlay does, without mounting one. Level 0
 * is the host's workspace, and level N + 1 is the layer named N. */
#pragma once

#include "lib/base/error.h"
#include "proto/stage.h"

#define LEVELS_MAX (CHECKPOINTS_MAX + 2)
#define HOST_LEVEL 0

extern struct layers {
    int roots[LEVELS_MAX];
    int count; /* with the host */
} layers;

int layers_open(struct error *err); /* again after they have changed */

/* Where something is on one level. */
struct origin {
    int level;
    char *path;
    int fd; /* of a folder */
};

/* What the overlay shows at one path. */
struct node {
    struct stat status;     /* with nothing there, it has at most the time of a deletion */
    struct origin *origins; /* the topmost first; only a folder has several */
    size_t count;
};

#define AUTO_NODE __attribute__((cleanup(node_done)))

/* Both return a negative errno on failure, and need node_done in any case. */
int node_of_root(struct node *ret_node);
int node_look_up(const struct node *folder, const char *name, struct node *ret_node);

const struct origin *node_on_host(const struct node *node); /* or NULL */
void node_leave_host(struct node *node);                    /* as if the host had nothing there */
void node_done(struct node *node);

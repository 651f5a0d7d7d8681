/* The folder of all stages, which only root can enter. Nothing here looks into a layer.
 *
 * A stage's folder is named UID:TENANT:NAME. One whose NAME starts with "~" is being made or
 * removed, or is thrown away; a sweep removes it once it is not locked. There are two locks:
 *
 *   the stage's folder   a jail holds it for all its life, and so does whoever removes the stage
 *   its data folder      held while an overlay is mounted, or a chore changes the layers */
#pragma once

#include "worker/base/jail.h"

#include <fcntl.h>

#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
#define UNNAMED '~'
#define STORE_IS_FULL                                                                              \
    "the host's disk for stages is nearly full; commit, roll back or discard a stage"

struct stage {
    char name[NAME_MAX + 1]; /* of its folder */
    int folder_fd, data_fd, info_fd;
    uid_t uid; /* who owns its data */
    gid_t gid;
    uint64_t image_bytes;
    char *info; /* all of STAGE_INFO; `workspace` points into it */
    size_t info_size;
    const char *workspace;

    /* After store_mount: the owner's files as the tool's. */
    int userns_fd, notes_tree, layers_tree;
};

/* A worker has at most one of each. */
extern int store_fd;
extern struct stage stage;

/* Enters the supervisor's mount namespace, which all that follows needs, and opens the store. */
int store_enter(const struct jail *jail, struct error *err);

/* These return a negative errno. store_open reads nothing, and accepts a stage that lacks parts. */
int store_open(const char *name);
int store_lock(int fd); /* waits, and tells the server if it has to */
int store_rename(const char *name);
void store_close(void);

/* A new name with the uid and tenant of `named`. */
void store_choose_unnamed(const char *named, char name[NAME_MAX + 1]);

/* Fails for a format that is unknown, or a stage that is not whole. */
int store_read_info(struct error *err);

/* `stage.userns_fd` is made if it is -1. Without `layers`, no image is mounted. */
int store_mount(const struct jail *jail, bool layers, struct error *err);

/* Has the clerk empty an unnamed stage that is locked and mounted, and removes the rest. */
int store_remove(const struct jail *jail, struct error *err);

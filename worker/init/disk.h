/* What pid 1 can see of a jail's use of disk: the bytes that its processes have written, and the
 * room that its stage and the store of all stages have left. */
#pragma once

#include "worker/base/jail.h"

/* Whether the jail has a disk limit that no image holds. */
bool disk_is_counted(const struct jail *jail);
bool disk_is_watched(const struct jail *jail); /* that, or a stage */

/* Bytes written to files on a disk: by a live process and all that it has reaped, or 0 if it does
 * not let pid 1 see; and by all that pid 1 has reaped. */
uint64_t disk_written_by(int proc_fd, const char *pid);
uint64_t disk_written_by_reaped(void);

/* The store has a floor of bytes and one of inodes, which are left for the rest of the host. */
bool disk_store_is_full(int store_fd);
uint64_t disk_store_room(int store_fd); /* bytes above the floor */

bool disk_stage_is_full(const struct jail *jail); /* false without an image */

struct disk_look {
    bool is_over, is_stage_full, is_store_full;
    uint64_t room_bytes; /* to the nearest of these; for the pace */
};

struct disk_look disk_look(const struct jail *jail, uint64_t written_bytes);

/* Adds to a command's report what its wait status and the last look show. */
void disk_note_exit(const struct jail *jail, struct disk_look last, bool began_on_full_stage,
                    struct exit_report *report);

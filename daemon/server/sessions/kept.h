/* The last of a detached command's stdout and stderr, in the order in which they were read. It lies
 * in the session's saved state, and stays for a while after the command has ended. */
#pragma once

#include "daemon/server/sessions/session.h"

#define KEPT_ENDED_MAX 32 /* in one session */
#define KEPT_PIECE_BYTES (16 * KIB)

struct kept_reader {
    struct kept *kept;
    uint64_t position;        /* in the bytes of both streams, from the first on */
    void (*wake)(void *data); /* there is more, or the command has its receipt */
    void *data;
    LIST_ENTRY(kept_reader) link;
};

struct kept_piece {
    uint64_t dropped_bytes; /* ahead of it */
    const char *name;
    size_t size;
    char bytes[KEPT_PIECE_BYTES];
};

/* Begins to keep `limit` bytes, or goes on with what is saved. */
int kept_new(struct session *session, struct saved_command *saved, size_t limit,
             struct kept **ret_kept, struct error *err);
void kept_add(struct kept *kept, const char *name, const void *bytes, size_t size);

/* The command has its receipt, or was refused. `saved` is freed with the output. */
void kept_end(struct kept *kept, bool has_receipt);

/* The log has the receipt without them. They are not saved, so a new server has none. */
void kept_set_hints(struct kept *kept, const json_t *hints);
json_t *kept_copy_hints(const struct kept *kept);

/* For a command that had ended under an earlier server. */
void kept_restore_ended(struct session *session, struct saved_command *saved);

void kept_forget_all(struct session *session);

/* Returns false if nothing is kept under this id. A reader may outlast the session. */
bool kept_attach(uid_t uid, const char *id, struct kept_reader *reader);
void kept_detach(struct kept_reader *reader);

/* Returns false if there is nothing to read now. */
bool kept_read(struct kept_reader *reader, struct kept_piece *ret_piece);
uint64_t kept_bytes_so_far(const struct kept *kept);
bool kept_has_ended(const struct kept *kept);
const struct name *kept_name(const struct kept *kept);
struct account *kept_tenant(const struct kept *kept);

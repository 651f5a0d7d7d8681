/* The files of the receipt log: one stream of bytes, cut into append-only segments.
 *
 * A position counts bytes from the log's creation. A segment is named after the log's random
 * identity and the position of its first byte. Bytes between two segments have been lost. */
#pragma once

#include "daemon/server/log/index.h"

struct segment {
    uint64_t start, end;
    bool grown;          /* its file has been edited, and goes on past the start of the next */
    struct stamp stamp;  /* of its file, when that was last written or looked at */
    unsigned changes;    /* how often that has turned out to differ */
    struct index *index; /* a reference; or NULL */
};

/* Segments, oldest first. A copy is all that another thread needs to read them. */
struct segment_list {
    int dir_fd;
    const char *state_dir; /* borrowed */
    uint32_t identity;
    struct segment *items;
    size_t count;
};

/* A position as text: a cursor, and the stem of a segment's name. */
struct position_text {
    char text[48];
};
struct position_text position_format(uint32_t identity, uint64_t position, const char *suffix);
bool position_parse(const char *text, const char *suffix, uint32_t *ret_identity,
                    uint64_t *ret_position);

/* Lists the segments in `dir_fd`. A new log gets an identity and one segment, without a file. */
int segment_list_read(struct segment_list *list, struct error *err);
void segment_list_add(struct segment_list *list, uint64_t start, struct stamp stamp);
int segment_list_copy(struct segment_list list, struct segment_list *ret_list);
void segment_list_done(struct segment_list *list);

/* The number of the last segment that starts at or before `position`; or else 0. */
size_t segment_at(const struct segment_list *list, uint64_t position);
uint64_t segment_indexed_end(const struct segment *segment);

struct position_text segment_name(const struct segment_list *list, uint64_t start);
char *segment_path(const struct segment_list *list, uint64_t start);
int segment_open(const struct segment_list *list, uint64_t start, int flags);
int segment_stat(const struct segment_list *list, uint64_t start, struct stat *ret_status);

enum piece_kind {
    PIECE_RECORD,
    PIECE_TORN,    /* a line that a crash or a full disk cut short */
    PIECE_DAMAGED, /* a line that was changed after it was written */
    PIECE_LATER,   /* a line that names a later version, rightly or through damage */
    PIECE_MISSING, /* bytes that are gone; it has no text */
    PIECE_SKIPPED, /* a span that segment_walk did not read; it has no text */
};

struct piece {
    enum piece_kind kind;
    uint64_t position, size;
    const char *text;
    struct record record;
    const struct span *span;
};

/* Calls `visit` for each piece from `*position` to the next segment, and moves `*position` along,
 * until `visit` returns true. Returns 1 then, or else 0 or a negative errno. With `sync`, what is
 * read is first made durable. */
typedef bool segment_visit_fn(void *data, const struct piece *piece);
int segment_scan(const struct segment_list *list, size_t index, bool sync, uint64_t *position,
                 segment_visit_fn *visit, void *data);

/* Makes a segment's index from its file. */
#pragma once

#include "daemon/server/log/files.h"

/* Blocks, and syncs the segment first, so that all that an index covers is on disk. For the last
 * segment, reads only what follows the index that it has. NULL if the file cannot be read. */
struct index *index_build(const struct segment_list *list, size_t number);

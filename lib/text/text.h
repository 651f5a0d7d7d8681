/* Foreign bytes as text. libc only. */
#pragma once

#include "lib/base/util.h"

/* The length of the longest prefix of `data` that is well-formed UTF-8. */
size_t text_valid_prefix(const void *data, size_t size);

/* How many of the last bytes (0 to 3) begin a character that `data` does not finish. */
size_t text_unfinished_tail(const void *data, size_t size);

/* A copy that is safe in a terminal, a log line and JSON: control characters, marks that reorder
 * text and bytes that are not UTF-8 become \xNN. The caller frees it. */
char *text_printable(const char *text);

/* As one word of a shell's, quoted if it has to be. The caller frees it. */
char *text_shell_word(const char *text);

/* The caller frees both results. base64_decode gives NULL for anything but padded base64. */
char *base64_encode(const void *data, size_t size);
char *base64_decode(const char *text, size_t length, size_t *ret_size);

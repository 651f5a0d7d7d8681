/* What a monitor leaves to the one that it executes in a renewal: a sealed memfd with lines of
 * "NAME NUMBER", in a fixed order. The same calls write it and read it.
 *
 * The two monitors are of different releases. A change of the lines or of what their numbers mean
 * needs a new CARRY_VERSION, and every earlier version must still be read. */
#pragma once

#include "lib/base/error.h"

#define CARRY_VERSION 1
#define CARRY_VARIABLE "TOOLJAIL_RENEWAL" /* holds the memfd's number */

/* `carry_all` makes the calls below. carry_write returns the memfd, and leaves it and all that was
 * carried open across exec. carry_read closes `fd`, and wants it to be root's and of this process.
 */
int carry_write(void (*carry_all)(void), struct error *err);
int carry_read(int fd, void (*carry_all)(void), struct error *err);

bool carry_is_reading(void);

/* Writes `value` and returns it, or returns what was written. After a bad line it returns 0. */
uint64_t carry_number(const char *name, uint64_t value);
void carry_fd(const char *name, int *fd); /* may be -1 */

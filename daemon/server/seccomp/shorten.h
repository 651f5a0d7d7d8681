/* The kernel translates a filter anew for every jail, in a time that grows with its length. */
#pragma once

#include <linux/filter.h>
#include <stddef.h>

/* Takes steps out of a valid program, and changes no verdict. Returns the new count. */
size_t filter_shorten(struct sock_filter *code, size_t count);

/* The numbers by which the server names what the monitor holds for it. None is given twice. */
#pragma once

#include "lib/base/util.h"

enum handle_kind { HANDLE_CALLER, HANDLE_CHILD, HANDLE_KINDS };

/* The first member of what it stands for. */
struct handle {
    uint64_t number;
};

void handles_add(enum handle_kind kind, struct handle *handle); /* gives it its number */
void handles_put(enum handle_kind kind, struct handle *handle); /* it has had one */
void *handles_find(enum handle_kind kind, uint64_t number);     /* or NULL */
void handles_remove(enum handle_kind kind, struct handle *handle);

/* Removes all of one kind, and gives each to `release`. */
void handles_clear(enum handle_kind kind, void (*release)(void *handle));

void handles_carry(void); /* see carry.h */

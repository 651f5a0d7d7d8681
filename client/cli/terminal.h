/* The caller's terminal while a pty in the jail stands in for it. */
#pragma once

#include "lib/base/error.h"

#include <jansson.h>
#include <termios.h>

struct terminal {
    bool raw;
    struct termios saved;
};

/* Whether stdin and stdout are terminals, and this job is in the foreground. */
bool terminal_wanted(void);

/* Asks for a pty in Run's parameters, with TERM and no timeout unless they say otherwise. */
void terminal_describe(json_t *request);

json_t *terminal_size(void); /* a new {"rows", "columns"} */

int terminal_make_raw(struct terminal *terminal, struct error *err);

/* Does nothing unless raw. `reset` also undoes what a killed full-screen program leaves behind. */
void terminal_restore(struct terminal *terminal, bool reset);

/* For printing a tool's bytes with no pty. If stdout is a terminal, terminal_take_back cleans up as
 * terminal_restore does, and so does a signal that ends this process before that. */
void terminal_lend(void);
void terminal_take_back(bool reset);

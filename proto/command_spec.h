/* All that a finished jail needs to run one command. */
#pragma once

#include "lib/base/error.h"
#include "lib/base/pack.h"

struct command_spec {
    struct command_numbers {
        uint32_t umask;
        uint32_t rows, columns; /* of the terminal; 0 without one */
        uint32_t piped[3];      /* the stream goes through the jail's own pipe to the server */
        uint32_t is_errand;     /* in a session: `argv` is for helper_run */
        uint32_t trusts_proxy;  /* which opens some of its TLS */
    } n;
    struct strv argv, env;
    char *cwd; /* absolute, or relative to where the call starts */
};

void command_spec_done(struct command_spec *command);

/* After a failure to unpack (EBADMSG), `command` still needs command_spec_done. */
void command_spec_pack(const struct command_spec *command, struct pack *pack);
int command_spec_unpack(const void *data, size_t size, struct command_spec *command,
                        struct error *err);

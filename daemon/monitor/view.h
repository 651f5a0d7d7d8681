/* The namespaces that every worker starts from: the base view, and a network with nothing in it. */
#pragma once

#include "daemon/server/config/view_watch.h"

struct template
{
    int view_fd, network_fd;
    struct view_watch watch;
};

/* Builds the first. Another is built whenever the host replaces a part of the view. */
int template_init(struct error *err);
const struct template *template_current(void);

/* For a reload. template_build blocks, and may run in the background; template_use takes the
 * result and discards the workers that were made from the old one. */
int template_build(const struct settings *settings, struct template *ret_template,
                   struct error *err);
void template_use(struct template template);

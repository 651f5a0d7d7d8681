/* The namespaces that every worker starts from: the base view, and a network with nothing in it. */
#pragma once

#include "proto/error.h"

struct template
{
    int view_fd, network_fd;
};

/* Builds the first. Another is built whenever /etc changes, since a mount of a file keeps showing
 * the old one after a package has replaced it; `changed` is then called. */
int template_init(void (*changed)(void), struct error *err);
const struct template *template_current(void);
void template_rebuild(void); /* in the background */

#include "egress/tally.h"

struct traffic_row *tally(struct traffic_row *rows, const char *name)
{
    struct traffic_row *row = rows, *rest = rows + TRAFFIC_TARGETS;
    char text[TRAFFIC_TARGET_SIZE];

    snprintf(text, sizeof(text), "%s", name);
    while (row < rest && row->count > 0 && !str_equal(row->target, text))
        row++;
    if (row < rest)
        snprintf(row->target, sizeof(row->target), "%s", text);
    row->count++;
    return row;
}

struct traffic_row *tally_host(struct traffic_row *rows, const struct host *target)
{
    char text[HOST_TEXT_SIZE];

    host_format(target, text);
    return tally(rows, text);
}

#include "proto/stage.h"

#include <ctype.h>
#include <string.h>

bool stage_name_is_valid(const char *name)
{
    bool good = isalnum((uint8_t)name[0]) && strlen(name) <= STAGE_NAME_MAX;

    for (const char *c = name; good && *c; c++)
        good = isalnum((uint8_t)*c) || strchr("._@-", *c);
    return good;
}

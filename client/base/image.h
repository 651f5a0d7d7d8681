/* Looks at the image that Run's parameters name as "rootfs". */
#pragma once

#include "lib/base/error.h"

#include <jansson.h>

/* Whether `path` is a program there, by the image's own links. */
bool image_has_program(const json_t *request, const char *path);

/* If it is a bundle, sets those variables of its config.json that the request has not. */
int image_add_variables(json_t *request, struct error *err);

/* Parts of a URL: above all its path, in the one spelling that is both judged and sent. */
#pragma once

#include "lib/base/error.h"

/* `text` starts with a slash and may have a query, which stays as it is. Resolves "." and "..", and
 * evens out percent signs. Fails with EINVAL if a server could still read another folder into it.
 * The caller frees the result. */
int url_path_normalize(const char *text, char **ret_path, struct error *err);

/* The USER[:PASSWORD] of a URL as Basic authentication has it, in base64. The caller frees it. */
char *url_user_to_basic(const char *user);

#include "client/cli/output.h"

#include "client/base/pump.h"
#include "lib/text/text.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void output_take(struct output *output, const json_t *reply)
{
    const json_t *out = json_object_get(reply, "stdout");
    const json_t *bytes = json_is_object(out) ? out : json_object_get(reply, "stderr");
    const json_t *text = json_object_get(bytes, "text");
    const json_t *encoded = json_object_get(bytes, "base64");

    *output = (struct output){ .fd = bytes == out ? STDOUT_FILENO : STDERR_FILENO,
                               .size = json_string_length(text) };
    if (output->size > 0)
        output->data = memcpy(must(malloc(output->size)), json_string_value(text), output->size);
    else if (json_is_string(encoded))
        output->data =
            base64_decode(json_string_value(encoded), json_string_length(encoded), &output->size);
}

void output_drop(struct output *output)
{
    free(output->data);
    output->data = NULL;
}

int output_write_some(struct output *output)
{
    ssize_t n =
        write(output->fd, output->data + output->done, MIN(output->size - output->done, PIPE_BUF));
    int r = n < 0 && errno != EAGAIN && errno != EINTR ? -errno : 0;

    output->done += (size_t)MAX(n, 0);
    if (r < 0 || output->done == output->size)
        output_drop(output);
    return r;
}

int output_print(const json_t *reply, struct excerpt *excerpt)
{
    __attribute__((cleanup(output_drop))) struct output output;

    output_take(&output, reply);
    if (output.data && excerpt)
        excerpt_add(excerpt, output.data, output.size);
    return output.data ? write_waiting(output.fd, output.data, output.size) : 0;
}

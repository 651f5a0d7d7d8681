#include "stage/reply.h"

#include "lib/text/text.h"
#include "proto/varlink/varlink.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool reply_streams;

int reply_refuse_size(struct error *err)
{
    return error_set(err, EINVAL, "the reply would be larger than 16 MiB; ask with \"more\"");
}

static int send_line(json_t *message, struct error *err)
{
    AUTO_FREE char *text = must(json_dumps(message, JSON_COMPACT));
    size_t size = strlen(text);

    json_decref(message);
    if (size >= CLERK_REPLY_MAX)
        return reply_refuse_size(err);
    text[size] = '\n';
    if (write_all(STDOUT_FILENO, text, size + 1) < 0)
        _exit(1);
    return 0;
}

int reply_send(json_t *parameters, bool is_last, struct error *err)
{
    return send_line(
        must(json_pack("{so sb}", "parameters", must(parameters), "continues", !is_last)), err);
}

void reply_fail(const struct error *err)
{
    send_line(varlink_error(err), &(struct error){ 0 });
}

json_t *reply_describe(const struct change *change)
{
    static const char *const kinds[] = {
        [ADDED] = "added", [MODIFIED] = "modified", [DELETED] = "deleted"
    };
    const struct side *side = change->new.mode ? &change->new : &change->old;
    json_t *path = json_string(change->path);
    json_t *object = must(
        json_pack("{so ss sb ss sI si sb}", "path", path ? path : varlink_printable(change->path),
                  "change", kinds[change->kind], "protected", change->is_protected, "kind",
                  S_ISREG(side->mode)   ? "file"
                  : S_ISDIR(side->mode) ? "folder"
                  : S_ISLNK(side->mode) ? "link"
                                        : "other",
                  "bytes", (json_int_t)(S_ISDIR(side->mode) ? 0 : side->size), "mode",
                  LANDED_MODE(side->mode), "conflict", change->is_conflict));

    if (!path) {
        AUTO_FREE char *encoded = base64_encode(change->path, strlen(change->path));
        json_object_set_new(object, "pathBase64", json_string(encoded));
    }
    return object;
}

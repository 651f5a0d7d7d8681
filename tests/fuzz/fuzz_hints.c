/* Whatever a tool prints, its hints are few, short and printable. */
#include "lib/hints/hints.h"
#include "lib/text/text.h"

#include <stdlib.h>
#include <string.h>

#define SENTENCE_MAX (8 * KIB) /* three words, in which a byte may become four */

static bool describe(void *data, struct layout *layout)
{
    const uint8_t *choices = data;

    layout->policy = must_strdup("workspace");
    layout->is_workspace_writable = *choices & 1;
    layout->is_staged = *choices & 2;
    layout->workspace_at = *choices & 4 ? must_strdup("/at") : NULL;
    layout_add_rule(layout, "workspace", "/tmp/top/ws", false);
    layout_add_rule(layout, "read", "/data/", false);
    layout_add_rule(layout, "write", *choices & 8 ? "/" : "/out", false);
    layout_add_rule(layout, "protect", ".git/hooks", false);
    layout_add_rule(layout, "protect", "/out/own", true);
    layout_add_rule(layout, "hide", "**/.env*", false);
    strv_add(&layout->view, "/usr");
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint8_t choices = size > 0 ? data[0] : 0;
    json_auto_t *receipt = json_pack("{ss si}", "outcome", "exited", "exitCode", choices & 16);
    json_auto_t *gap =
        json_pack("{ss ss}", "kind", choices & 32 ? "subfolder" : "staged", "path", "/tmp/top");
    struct excerpt out = { 0 }, err = { 0 };

    for (int i = 0; i < (choices & 64 ? 40 : 1); i++) /* short inputs reach the gap too */
        excerpt_add(&err, data, size);
    json_auto_t *hints = hints_find(&(struct evidence){ receipt, gap, .out = &out, .err = &err,
                                                        .describe = describe, .data = &choices });
    if (json_array_size(hints) > HINTS_MAX)
        abort();
    for (size_t i = 0; i < json_array_size(hints); i++) {
        const char *hint = json_string_value(json_array_get(hints, i));
        AUTO_FREE char *printable = text_printable(hint);
        if (!str_equal(hint, printable) || strlen(hint) > SENTENCE_MAX)
            abort();
    }
    excerpt_done(&err);
    return 0;
}

#include "client/mcp/advice.h"

#include "lib/hints/hints.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define NAMED_MAX 3
#define LISTED_MAX 8 /* more are the client's whole environment */
#define ANSWER_MAX (64 * KIB)
#define REMEDY "add --env %s, or for a token --secret %s=HOST"

struct described {
    const json_t *request, *plan;
};

static bool describe(void *data, struct layout *layout)
{
    const struct described *jail = data;

    layout_from_plan(layout, jail->request, jail->plan, NULL);
    return true;
}

static bool is_name_letter(char letter)
{
    return isalnum((unsigned char)letter) || letter == '_';
}

/* `text` may be JSON, where a name can follow the letter of an escape. */
static bool names(const char *text, const char *name)
{
    size_t length = strlen(name);

    for (const char *at = text; (at = strstr(at, name)); at += length)
        if ((at == text || !is_name_letter(at[-1]) || (at > text + 1 && at[-2] == '\\')) &&
            !is_name_letter(at[length]))
            return true;
    return false;
}

static char *explain_variable(const char *name)
{
    return must_printf("$%s is set for tooljail but not in the jail; if the server is meant to "
                       "have it, " REMEDY,
                       name, name, name);
}

static char *list_variables(const struct strv *dropped)
{
    char *list = must_strdup(dropped->items[0]);

    for (size_t i = 1; i < dropped->count; i++) {
        AUTO_FREE char *before = list;
        list = must_printf("%s, %s", before, dropped->items[i]);
    }

    AUTO_FREE char *all = list;
    return must_printf(
        "these variables are set for tooljail but not in the jail: %s; for each that "
        "the server is meant to have, " REMEDY,
        all, "NAME", "NAME");
}

static void add_variables(json_t *hints, const struct strv *dropped, const struct excerpt *log,
                          bool has_answered)
{
    AUTO_FREE char *text = excerpt_text(log);
    size_t count = 0;

    STRV_FOREACH (name, dropped)
        if (names(text, *name) && count++ < NAMED_MAX)
            hints_add(hints, explain_variable(*name));
    if (count == 0 && !has_answered && dropped->count > 0 && dropped->count <= LISTED_MAX)
        hints_add(hints, dropped->count == 1 ? explain_variable(dropped->items[0])
                                             : list_variables(dropped));
}

static bool speaks_of(const json_t *hints, const char *path)
{
    for (size_t i = 0; i < json_array_size(hints); i++)
        if (strstr(json_string_value(json_array_get(hints, i)), path))
            return true;
    return false;
}

/* Leaves out a guess about a path of which more is known. */
static void add_guesses(json_t *hints, const json_t *guesses)
{
    for (size_t i = 0; i < json_array_size(guesses); i++) {
        const char *text = json_string_value(json_array_get(guesses, i));
        enum need need;
        AUTO_FREE char *path = text ? hint_read_guess(text, &need) : NULL;
        if (text && !(path && speaks_of(hints, path)))
            hints_add(hints, must_strdup(text));
    }
}

void mcp_advice_add(const struct mcp_advice *advice, int rights, const struct excerpt *log,
                    bool has_answered, json_t *receipt)
{
    struct described jail = { json_array_get(advice->requests, rights),
                              json_array_get(advice->plans, rights) };
    json_auto_t *found = hints_find(&(struct evidence){ .receipt = receipt,
                                                        .argv = advice->argv,
                                                        .out = &(struct excerpt){ 0 },
                                                        .err = log,
                                                        .describe = describe,
                                                        .data = &jail });
    json_t *hints = must(has_answered ? json_array() : json_copy(advice->for_start));

    add_guesses(hints, found);
    add_guesses(hints, json_object_get(receipt, "hints"));
    add_variables(hints, &advice->dropped, log, has_answered);
    json_object_set_new(receipt, "hints", hints);
}

char *mcp_advice_annotate(struct mcp_advice *advice, const struct mcp_message *answer)
{
    if (advice->dropped.count == 0 || answer->value.size > ANSWER_MAX ||
        (answer->result.data && !span_starts(mcp_json_get(answer->result, "isError"), 't')))
        return NULL;

    struct span part = answer->result.data
                           ? mcp_json_get(answer->result, "content")
                           : mcp_json_get(mcp_json_get(answer->value, "error"), "message");
    if (!span_starts(part, answer->result.data ? '[' : '"'))
        return NULL;

    AUTO_FREE char *text = must(strndup(part.data, part.size));
    STRV_FOREACH (name, &advice->dropped) {
        if (!names(text, *name) || strv_contains(&advice->told, *name))
            continue;

        /* The hint has nothing to escape. */
        AUTO_FREE char *hint = explain_variable(*name);
        AUTO_FREE char *added =
            must_printf(answer->result.data ? ",{\"type\":\"text\",\"text\":\"tooljail: %s\"}"
                                            : "\\ntooljail: %s",
                        hint);
        strv_add(&advice->told, *name);
        return mcp_replace(answer->text, (struct span){ part.data + part.size - 1, 0 },
                           span_of(added));
    }
    return NULL;
}

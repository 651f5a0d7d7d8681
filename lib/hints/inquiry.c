#include "lib/hints/inquiry.h"

#include <stdlib.h>
#include <string.h>

#define ALIKE_MAX 3 /* so that one cause crowds out no other */

const char *text_in(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));

    return text ? text : "";
}

char *lower_case(const char *text, size_t size)
{
    char *lower = must_calloc(size + 1, 1);

    for (size_t i = 0; i < size; i++)
        lower[i] = (char)(text[i] >= 'A' && text[i] <= 'Z' ? text[i] - 'A' + 'a' : text[i]);
    return lower;
}

bool evidence_mentions(const struct evidence *evidence, const char *lower_text)
{
    size_t left = HINT_WORDS_MAX;

    for (char *const *word = evidence->argv; word && *word && left > 0; word++) {
        size_t size = strnlen(*word, left - 1);
        AUTO_FREE char *lower = lower_case(*word, size);
        if (strstr(lower, lower_text))
            return true;
        left -= size + 1;
    }
    return false;
}

struct layout *inquiry_layout(struct inquiry *inquiry)
{
    if (!inquiry->is_described)
        inquiry->has_layout =
            inquiry->evidence->describe(inquiry->evidence->data, &inquiry->layout);
    inquiry->is_described = true;
    return inquiry->has_layout ? &inquiry->layout : NULL;
}

void hints_add(json_t *hints, char *sentence)
{
    bool is_new = sentence && json_array_size(hints) < HINTS_MAX;

    for (size_t i = 0; is_new && i < json_array_size(hints); i++)
        is_new = !str_equal(json_string_value(json_array_get(hints, i)), sentence);
    if (is_new)
        json_array_append_new(hints, json_string(sentence));
    free(sentence);
}

static bool is_spoken_of(const json_t *hints, const char *word)
{
    for (size_t i = 0; i < json_array_size(hints); i++) {
        const char *hint = json_string_value(json_array_get(hints, i));
        if (str_starts(hint, word) && hint[strlen(word)] == ' ')
            return true;
    }
    return false;
}

static char *check(const json_t *hints, const char *sentence, const struct host_files *host,
                   bool in_session)
{
    enum need need = NEED_READ;
    AUTO_FREE char *path = hint_read_guess(sentence, &need);

    if (!path)
        return must_strdup(sentence);
    struct advice advice = advise(path, need, host);
    AUTO_FREE char *grant = must(strndup(path, advice.grant_length));
    AUTO_FREE char *one = hint_word(path);
    AUTO_FREE char *two = hint_word(grant);

    if (advice.hint == HINT_NONE || is_spoken_of(hints, one))
        return NULL;
    return hint_sentence(advice.hint, one, two, in_session);
}

void hints_add_checked(json_t *hints, const json_t *given, const struct host_files *host,
                       bool in_session)
{
    for (size_t i = 0; i < json_array_size(given); i++)
        if (json_is_string(json_array_get(given, i)))
            hints_add(hints,
                      check(hints, json_string_value(json_array_get(given, i)), host, in_session));
}

static void say(struct inquiry *inquiry, enum hint hint, const char *first, const char *ready)
{
    size_t before = json_array_size(inquiry->hints);

    if (inquiry->said[hint] >= ALIKE_MAX)
        return;
    AUTO_FREE char *one = hint_word(first ? first : "");
    hints_add(inquiry->hints, hint_sentence(hint, one, ready, inquiry->in_session));
    inquiry->said[hint] += json_array_size(inquiry->hints) > before;
}

void inquiry_say(struct inquiry *inquiry, enum hint hint, const char *first, const char *second)
{
    AUTO_FREE char *two = hint_word(second ? second : "");

    say(inquiry, hint, first, two);
}

void inquiry_say_grant(struct inquiry *inquiry, enum hint hint, const char *grant)
{
    AUTO_FREE char *session = hint_word(text_in(inquiry->evidence->receipt, "session"));
    AUTO_FREE char *update = must_printf("on the host, run: tooljail session update %s", session);

    say(inquiry, hint, grant, inquiry->in_session ? update : "add");
}

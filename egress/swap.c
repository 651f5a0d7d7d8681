#include "egress/swap.h"

#include "egress/tally.h"
#include "lib/text/text.h"

#include <stdlib.h>
#include <string.h>

#define BASIC "Basic "

/* Returns whether it has changed `text`. */
static bool swap_text(char **text, const struct secret *secret, unsigned *swaps_left)
{
    size_t from = 0;

    for (const char *at; *swaps_left > 0 && (at = strstr(*text + from, secret->placeholder));
         --*swaps_left) {
        AUTO_FREE char *before = *text;
        *text = must_printf("%.*s%s%s", (int)(at - before), before, secret->value,
                            at + strlen(secret->placeholder));
        from = (size_t)(at - before) + strlen(secret->value);
    }
    return from > 0;
}

static bool swap_basic(struct evkeyval *field, const struct secret *secret, unsigned *swaps_left,
                       struct needles *echoes)
{
    if (strncasecmp(field->value, BASIC, strlen(BASIC)) != 0)
        return false;
    const char *given = field->value + strlen(BASIC) + strspn(field->value + strlen(BASIC), " ");
    size_t size = 0;
    AUTO_FREE char *pair = base64_decode(given, strlen(given), &size);

    if (!pair || strlen(pair) != size || !swap_text(&pair, secret, swaps_left))
        return false;
    AUTO_FREE char *sent = base64_encode(pair, strlen(pair));
    AUTO_FREE char *before = field->value;
    const char *harmless = given;

    for (size_t i = 0; i < echoes->pairs.count; i += 2) /* it has another secret's value by now */
        if (str_equal(echoes->pairs.items[i], given))
            harmless = echoes->pairs.items[i + 1];
    needles_add(echoes, sent, harmless);
    field->value = must_printf("%.*s%s", (int)(given - before), before, sent);
    return true;
}

void swap_into_request(struct server *server, struct head *request, struct needles *echoes)
{
    const struct grants *grants = &server->rules.grants;
    unsigned swaps_left = SWAPS_MAX;
    struct evkeyval *field;

    for (size_t i = 0; i < grants->secret_count; i++) {
        const struct secret *secret = &grants->secrets[i];
        bool is_used = false;

        if (!secret->value || !secret_is_for(secret, &request->target, request->is_https))
            continue;
        TAILQ_FOREACH (field, &request->fields, next)
            if (head_passes_on(request, field->key))
                is_used |= swap_text(&field->value, secret, &swaps_left) ||
                           swap_basic(field, secret, &swaps_left, echoes);
        if (is_used)
            tally(server->traffic->secrets, secret->name);
    }
}

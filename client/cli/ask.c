#include "client/cli/ask.h"

#include "client/base/complain.h"
#include "lib/text/text.h"
#include "lib/text/timestamp.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

int ask_parse(struct ask *ask, int argc, char **argv, const struct flag *flags, const char *help,
              bool takes_operands)
{
    int r = flags_parse(argc, argv, flags, help, &ask->socket, &ask->operands, &ask->err);

    ask->parameters = must(json_object());
    if (r == 0 && !takes_operands && ask->operands[0])
        return error_set(&ask->err, EINVAL, "`tooljail %s` takes only options, not \"%s\"", argv[0],
                         ask->operands[0]);
    return r;
}

int ask_set(struct ask *ask, const char *key, const char *text)
{
    if (text && json_object_set_new(ask->parameters, key, json_string(text)) < 0)
        return error_set(&ask->err, EINVAL, "the %s \"%s\" is not UTF-8", key, text);
    return 0;
}

int ask_set_uid(struct ask *ask, const char *text)
{
    int64_t uid = 0;

    if (text && unit_parse(UNIT_COUNT, text, &uid, &ask->err) < 0)
        return error_set(&ask->err, EINVAL, "--uid takes a number, not \"%s\"", text);
    return text ? json_object_set_new(ask->parameters, "callerUid", json_integer(uid)) : 0;
}

int64_t ask_uid(const struct ask *ask)
{
    const json_t *named = json_object_get(ask->parameters, "callerUid");

    return named ? json_integer_value(named) : geteuid();
}

int ask_connect(struct ask *ask)
{
    if (!ask->endpoint && endpoint_open(ask->socket, ask->may_embed, &ask->endpoint, &ask->err) < 0)
        return -ask->err.code;
    return ask->link ? 0 : link_connect(ask->endpoint, &ask->link, &ask->err);
}

int ask_call(struct ask *ask, const char *method)
{
    if (ask_connect(ask) < 0)
        return -ask->err.code;
    json_decref(ask->reply);
    ask->reply = NULL;
    return link_call(ask->link, method, ask->parameters, &ask->reply, &ask->err);
}

void ask_done(struct ask *ask)
{
    if (ask->link)
        link_free(ask->link);
    endpoint_close(ask->endpoint);
    json_decref(ask->parameters);
    json_decref(ask->reply);
}

int ask_find_session(struct ask *ask, const char *tenant, json_t **ret_session)
{
    json_auto_t *parameters = must(json_pack("{s:s*}", "tenant", tenant));
    json_auto_t *reply = NULL;
    json_t *session = NULL, *found = NULL;
    size_t i = 0;

    *ret_session = NULL;
    if (ask_connect(ask) < 0 ||
        link_call(ask->link, "ListSessions", parameters, &reply, &ask->err) < 0)
        return -ask->err.code;
    json_array_foreach (json_object_get(reply, "sessions"), i, session) {
        bool is_named = json_integer_value(json_object_get(session, "callerUid")) == ask_uid(ask);
        if (json_equal(json_object_get(session, "id"),
                       json_object_get(ask->parameters, "session")) &&
            (is_named || (!found && !json_object_get(ask->parameters, "callerUid"))))
            found = session;
    }
    *ret_session = json_incref(found);
    return 0;
}

int ask_list(int argc, char **argv, const char *help, const char *method, const char *key,
             void (*print_table)(const json_t *rows))
{
    AUTO_ASK struct ask ask = { 0 };
    const char *tenant = NULL;
    bool json = false;
    const struct flag flags[] = { { "tenant", .value = &tenant }, { "json", .set = &json }, { 0 } };

    int r = ask_parse(&ask, argc, argv, flags, help, false);
    if (r == 0)
        r = ask_set(&ask, "tenant", tenant);
    if (r == 0)
        r = ask_call(&ask, method);
    if (r != 0)
        return ask_finish(&ask, r);

    const json_t *rows = json_object_get(ask.reply, key);
    if (!json)
        print_table(rows);
    for (size_t i = 0; json && i < json_array_size(rows); i++)
        print_json_line(json_array_get(rows, i));
    return ask_finish(&ask, 0);
}

bool ask_note_damage(const struct ask *ask)
{
    json_int_t damaged = json_integer_value(json_object_get(ask->reply, "damagedBytes"));

    if (damaged > 0)
        complain("skipped %lld damaged or missing bytes of the log: receipts may be lost", damaged);
    return damaged > 0;
}

int ask_receipts(struct ask *ask)
{
    int r = ask_call(ask, "ReadReceipts");

    if (r < 0)
        return r;
    json_t *cursor = json_object_get(ask->reply, "cursor");
    if (!json_is_string(cursor))
        return error_set(&ask->err, EPROTO, "the supervisor's reply has no cursor");
    json_object_set(ask->parameters, "cursor", cursor);
    ask_note_damage(ask);
    return json_is_true(json_object_get(ask->reply, "atEnd"));
}

int ask_flush(struct ask *ask)
{
    if (fflush(stdout) != 0 || ferror(stdout))
        return error_system(&ask->err, errno, "write the output");
    return 0;
}

int ask_finish(struct ask *ask, int r)
{
    if (r >= 0)
        r = ask_flush(ask);
    return r < 0 ? complain("%s", ask->err.message) : 0;
}

void print_json_line(const json_t *value)
{
    json_dumpf(value, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
    putchar('\n');
}

struct unit_text age_of(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    uint64_t now = realtime_usec(), then = now;

    if (text)
        timestamp_parse(text, &then);
    return unit_format(UNIT_USEC, (int64_t)(now - MIN(then, now)));
}

static char *cell_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));

    return text_printable(text ? text : "-");
}

void print_cell(const json_t *object, const char *key, int width)
{
    AUTO_FREE char *text = cell_text(object, key);

    printf("%-*s%s", width, text, width > 0 ? "  " : "\n");
}

int column_width(const json_t *rows, const char *key, int least)
{
    for (size_t i = 0; i < json_array_size(rows); i++) {
        AUTO_FREE char *text = cell_text(json_array_get(rows, i), key);
        least = MAX(least, (int)strlen(text));
    }
    return least;
}

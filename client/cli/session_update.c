/* tooljail session update */
#include "client/base/secrets.h"
#include "client/cli/ask.h"
#include "client/cli/commands.h"
#include "lib/network/secret.h"
#include "lib/text/text.h"

#include <errno.h>
#include <stdlib.h>

static const char help[] =
    "Usage: tooljail session update ID [OPTIONS]\n\n"
    "Changes what a session may reach, and prints what holds now. All changes are made, or none.\n"
    "Each of the first six options is repeatable, and what is removed goes first.\n\n"
    "  --allow-host HOST[:PORT]  reach this host too\n"
    "  --allow-request RULE      allow 'METHOD HOST[:PORT]/PATH'; its host then takes no others\n"
    "  --secret NAME[=HOSTS]     add your $NAME as a secret, or replace its value\n"
    "  --remove-host HOST        with its rules and its open connections\n"
    "  --remove-request RULE     no longer allow this\n"
    "  --remove-secret NAME      no longer put its value into requests\n"
    "  --uid UID                 for root: the session is this caller's\n"
    "  --json                    print {\"allowHosts\", \"allowRequests\", \"secrets\"}\n"
    "  --socket PATH             the supervisor's socket\n\n"
    "Example:\n"
    "  tooljail session update work --allow-request 'GET api.example.com/v1/*'\n";

struct changes {
    struct strv hosts, requests, secrets, removed_hosts, removed_requests, removed_secrets;
};

static void changes_done(struct changes *changes)
{
    strv_done(&changes->hosts);
    strv_done(&changes->requests);
    strv_done(&changes->secrets);
    strv_done(&changes->removed_hosts);
    strv_done(&changes->removed_requests);
    strv_done(&changes->removed_secrets);
}

static int set_list(struct ask *ask, const char *key, const struct strv *list)
{
    STRV_FOREACH (item, list)
        if (json_array_append_new(options_member(ask->parameters, key, json_array),
                                  json_string(*item)) < 0)
            return error_set(&ask->err, EINVAL, "\"%s\" is not UTF-8", *item);
    return 0;
}

static int set_changes(struct ask *ask, const struct changes *changes)
{
    STRV_FOREACH (secret, &changes->secrets)
        if (secrets_add_flag(ask->parameters, *secret, &ask->err) < 0)
            return error_set(&ask->err, EINVAL, "--secret: %s", ask->err.message);
    STRV_FOREACH (name, &changes->removed_secrets)
        if (secret_check_name(*name, &ask->err) < 0)
            return error_set(&ask->err, EINVAL, "--remove-secret: %s", ask->err.message);
    if (set_list(ask, "allowHosts", &changes->hosts) < 0 ||
        set_list(ask, "allowRequests", &changes->requests) < 0 ||
        set_list(ask, "removeHosts", &changes->removed_hosts) < 0 ||
        set_list(ask, "removeRequests", &changes->removed_requests) < 0 ||
        set_list(ask, "removeSecrets", &changes->removed_secrets) < 0)
        return -ask->err.code;
    return secrets_take(ask->parameters, &ask->err);
}

static void print_rows(const char *label, const json_t *items)
{
    const json_t *item = NULL;
    size_t i = 0;

    json_array_foreach (items, i, item) {
        AUTO_FREE char *text =
            json_is_string(item) ? must_strdup(json_string_value(item)) : secrets_format(item);
        AUTO_FREE char *printable = text_printable(text);
        printf("%-9s%s\n", label, printable);
    }
}

int command_session_update(int argc, char **argv)
{
    AUTO_ASK struct ask ask = { 0 };
    __attribute__((cleanup(changes_done))) struct changes changes = { 0 };
    const char *uid = NULL;
    bool json = false;
    const struct flag flags[] = {
        { "allow-host", .list = &changes.hosts },
        { "allow-request", .list = &changes.requests },
        { "secret", .list = &changes.secrets },
        { "remove-host", .list = &changes.removed_hosts },
        { "remove-request", .list = &changes.removed_requests },
        { "remove-secret", .list = &changes.removed_secrets },
        { "uid", .value = &uid },
        { "json", .set = &json },
        { 0 },
    };

    int r = ask_parse(&ask, argc, argv, flags, help, true);
    if (r == 0 && (!ask.operands[0] || ask.operands[1]))
        r = error_set(&ask.err, EINVAL,
                      "name one session, by the id that `session list` shows, and put quotes "
                      "around a request rule");
    if (r != 0)
        return ask_finish(&ask, r);
    if (ask_set(&ask, "session", ask.operands[0]) < 0 || ask_set_uid(&ask, uid) < 0 ||
        set_changes(&ask, &changes) < 0 || ask_call(&ask, "UpdateSession") < 0)
        return ask_finish(&ask, -1);
    if (json) {
        print_json_line(ask.reply);
    } else {
        print_rows("host", json_object_get(ask.reply, "allowHosts"));
        print_rows("request", json_object_get(ask.reply, "allowRequests"));
        print_rows("secret", json_object_get(ask.reply, "secrets"));
    }
    return ask_finish(&ask, 0);
}

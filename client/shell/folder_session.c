#include "client/shell/folder_session.h"

#include "client/base/complain.h"
#include "client/base/report.h"
#include "client/cli/session.h"

#include <errno.h>
#include <sha2.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define NUMBER_MAX 10000 /* of one folder's sessions within the supervisor's idWindow */
#define POLL_USEC (5 * USEC_PER_MSEC)

struct digest {
    char text[SHA256_DIGEST_STRING_LENGTH];
};

static struct digest digest_of(const json_t *value)
{
    AUTO_FREE char *text = must(json_dumps(value, JSON_SORT_KEYS | JSON_ENCODE_ANY));
    struct digest digest;

    SHA256Data((const uint8_t *)text, strlen(text), digest.text);
    return digest;
}

static char *folder_prefix(const struct settings *settings)
{
    return must_printf("shell-%.16s-",
                       digest_of(json_object_get(settings->options.request, "workspace")).text);
}

/* The request holds the text of its policy files, and no secret's value. A folder that was made
 * again needs a new jail, and so does one that has got a .claude. */
static char *options_prefix(const struct settings *settings)
{
    static const char *const incidental[] = { "umask", "callerConfigHome", "callerGitConfig" };
    AUTO_FREE char *folder = folder_prefix(settings);
    json_t *request = must(json_copy(settings->options.request));
    struct stat status = { 0 };

    for (size_t i = 0; i < ARRAY_LEN(incidental); i++)
        json_object_del(request, incidental[i]);
    stat(".", &status);

    json_auto_t *all = must(json_pack("[o s? b I I b]", request, settings->idle,
                                      settings->no_toolchains, (json_int_t)status.st_dev,
                                      (json_int_t)status.st_ino, access(".claude", F_OK) == 0));
    return must_printf("%s%.16s-", folder, digest_of(all).text);
}

static const char *text_of(const json_t *session, const char *key)
{
    const char *text = json_string_value(json_object_get(session, key));

    return text ? text : "";
}

/* The caller's sessions whose ids have that prefix, once none of them is opening or closing. */
static int list(struct ask *ask, const char *prefix, struct strv *ids)
{
    for (;; usleep(POLL_USEC)) {
        const json_t *session;
        bool settled = true;
        size_t i;

        strv_done(ids);
        json_object_clear(ask->parameters);
        if (ask_call(ask, "ListSessions") < 0)
            return -ask->err.code;
        json_array_foreach (json_object_get(ask->reply, "sessions"), i, session) {
            const char *state = text_of(session, "state");
            if (json_integer_value(json_object_get(session, "callerUid")) != geteuid() ||
                !str_starts(text_of(session, "id"), prefix))
                continue;
            settled &= !str_equal(state, "opening") && !str_equal(state, "closing");
            strv_add(ids, text_of(session, "id"));
        }
        if (settled)
            return 0;
    }
}

static int choose(struct ask *ask, const char *id)
{
    return ask_set(ask, "session", id) < 0 ? -ask->err.code : 1;
}

int folder_session_find(struct ask *ask, const struct settings *settings)
{
    AUTO_FREE char *prefix = folder_prefix(settings);
    AUTO_STRV struct strv ids = { 0 };

    if (list(ask, prefix, &ids) < 0)
        return -ask->err.code;
    return ids.count ? choose(ask, ids.items[0]) : 0;
}

int folder_session_retire(struct ask *ask)
{
    if (ask_call(ask, "CloseSession") < 0)
        return ask->err.kind == ERROR_NO_SESSION ? 0 : -ask->err.code;
    complain("the options or the folder have changed, so the session %s was closed; its jobs, "
             "/tmp, variables and current folder are gone",
             text_of(ask->parameters, "session"));
    report_warnings(json_object_get(ask->reply, "receipt"));
    return 0;
}

/* The digest must not betray the values, so they are sent every time. */
static int renew_secrets(struct ask *ask, const struct settings *settings)
{
    json_t *secrets = json_object_get(settings->options.request, "secrets");
    json_auto_t *update = must(json_copy(ask->parameters));
    json_auto_t *reply = NULL;

    if (!secrets)
        return 1;
    json_object_set(update, "secrets", secrets);
    if (link_call(ask->link, "UpdateSession", update, &reply, &ask->err) < 0)
        return ask->err.kind == ERROR_NO_SESSION ? 0 : -ask->err.code;
    return 1;
}

/* Leaves the settings as they were, for the next digest. */
static int open_as(struct ask *ask, const struct settings *settings, const json_t *plan,
                   const char *id)
{
    struct settings copy = *settings;

    copy.options.request = must(json_deep_copy(settings->options.request));
    json_object_set_new(copy.options.request, "id", json_string(id));
    json_decref(ask->reply);
    ask->reply = NULL;

    int r = settings_complete(&copy, ask->link, plan, &ask->err);
    if (r == 0)
        r = session_open_with(ask, &copy.options, settings->idle, false);
    options_done(&copy.options);
    return r;
}

int folder_session_get(struct ask *ask, const struct settings *settings, const json_t *plan)
{
    AUTO_FREE char *folder = folder_prefix(settings);
    AUTO_FREE char *prefix = options_prefix(settings);
    AUTO_STRV struct strv ids = { 0 };

    for (unsigned number = 1; number <= NUMBER_MAX; number++) {
        if (list(ask, folder, &ids) < 0)
            return -ask->err.code;
        STRV_FOREACH (id, &ids)
            if (!str_starts(*id, prefix))
                return choose(ask, *id) < 0 ? -ask->err.code : folder_session_retire(ask);
        if (ids.count)
            return choose(ask, ids.items[0]) < 0 ? -ask->err.code : renew_secrets(ask, settings);

        AUTO_FREE char *id = must_printf("%s%u", prefix, number);
        int r = open_as(ask, settings, plan, id);
        if (r != -EEXIST)
            return r < 0 ? r : choose(ask, id);
    }
    return error_set(&ask->err, EAGAIN, "this folder has had %d sessions lately; try again later",
                     NUMBER_MAX);
}

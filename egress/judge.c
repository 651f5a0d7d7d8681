#include "egress/judge.h"

#include "egress/tally.h"
#include "lib/network/request_rule.h"
#include "lib/network/url_path.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define METHOD_SHOWN 32

bool judge_must_open(const struct server *server, const struct host *target)
{
    const struct grants *grants = &server->rules.grants;

    return grants_have_secret_for(grants, target) ||
           (grants_have_rules_for(grants, target) && grants_reach(grants, target));
}

/* One server may hold the sites of many owners, and picks by this field. */
static int check_host(const struct head *request, struct error *err)
{
    const struct evkeyval *field;
    unsigned count = 0;
    struct host named;

    if (request->strays)
        return error_set(err, EINVAL, "its URL is not that of the host that was connected to");
    TAILQ_FOREACH (field, &request->fields, next) {
        if (strcasecmp(field->key, "Host") != 0)
            continue;
        if (++count > 1)
            return error_set(err, EINVAL, "it has two Host fields");
        if (host_parse(field->value, &named, err) < 0 || named.wildcard ||
            !str_equal(named.name, request->target.name) ||
            (named.port && named.port != request->target.port))
            return error_set(err, EINVAL, "its Host field names another host");
    }
    return 0;
}

/* Some servers take an underscore in a field's name for a hyphen. */
static bool overrides(const char *name)
{
    static const char *const known[] = { "X-HTTP-Method-Override", "X-HTTP-Method",
                                         "X-Method-Override", "X-Original-URL", "X-Rewrite-URL" };
    AUTO_FREE char *read = must_strdup(name);

    for (char *at = read; (at = strchr(at, '_'));)
        *at = '-';
    for (size_t i = 0; i < ARRAY_LEN(known); i++)
        if (strcasecmp(read, known[i]) == 0)
            return true;
    return false;
}

static int make_unambiguous(struct head *request, struct error *err)
{
    const struct evkeyval *field;
    char *path = NULL;

    if (request->start[strspn(request->start, REQUEST_METHOD_LETTERS)] ||
        strlen(request->start) > METHOD_SHOWN)
        return error_set(err, EINVAL, "its method is not a word in capitals");
    TAILQ_FOREACH (field, &request->fields, next)
        if (overrides(field->key))
            return error_set(err, EINVAL, "%s gives it a second method or path", field->key);
    if (head_has_body(request) &&
        (str_equal(request->start, "GET") || str_equal(request->start, "HEAD")))
        return error_set(err, EINVAL, "a server may take the body of a %s for another request",
                         request->start);
    if (url_path_normalize(request->path, &path, err) < 0)
        return -EINVAL;
    free(request->path);
    request->path = path;
    return 0;
}

/* Whether `at` is inside an escape, or at one that goes on with a character. */
static bool is_inside_character(const char *path, size_t at)
{
    return path[at - 1] == '%' || (at > 1 && path[at - 2] == '%') ||
           (path[at] == '%' && strchr("89AB", path[at + 1]));
}

/* A rule can neither have a star in its path nor be longer than a row, so it may be a prefix. */
static char *missing_rule(const char *start, const char *path)
{
    size_t room = TRAFFIC_TARGET_SIZE - 2 - MIN(strlen(start), TRAFFIC_TARGET_SIZE - 3);
    size_t size = MIN(strcspn(path, "?*"), room);

    while (size > 1 && is_inside_character(path, size))
        size--;
    return must_printf("%s%.*s%s", start, (int)size, path,
                       path[size] && path[size] != '?' ? "*" : "");
}

int judge_request(struct server *server, struct head *request, struct error *err)
{
    const struct grants *grants = &server->rules.grants;
    char host[HOST_TEXT_SIZE];

    host_format(&request->target, host);
    AUTO_FREE char *start = must_printf("%.*s %s", METHOD_SHOWN, request->start, host);
    request->is_ruled = grants_have_rules_for(grants, &request->target);
    if (check_host(request, err) < 0 || (request->is_ruled && make_unambiguous(request, err) < 0)) {
        AUTO_FREE char *name = must_printf("%s (ambiguous)", start);
        tally(server->traffic->refused, name);
        return error_set(err, EPERM, "%s is not allowed, since it could be read in two ways: %s",
                         start, err->message);
    }
    if (!request->is_ruled ||
        grants_allow_request(grants, request->start, &request->target, request->path))
        return 0;
    AUTO_FREE char *rule = missing_rule(start, request->path);
    tally(server->traffic->refused, rule);
    return error_set(err, EPERM,
                     "this host takes only listed requests, and this call lacks the rule \"%s\" "
                     "(see --allow-request)",
                     rule);
}

#include "client/cli/why_network.h"

#include "client/base/options.h"
#include "client/base/secrets.h"
#include "lib/network/request_rule.h"
#include "lib/network/secret.h"
#include "lib/network/url_path.h"
#include "lib/text/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define HTTP_PORT 80
#define HTTPS_PORT 443

struct question {
    struct link *link;
    const json_t *request, *explained;
    struct host host;
    char target[HOST_TEXT_SIZE];
};

bool why_names_host(const char *operand)
{
    const char *colon = strrchr(operand, ':');

    return colon && colon[1] && !colon[1 + strspn(colon + 1, "0123456789")] &&
           !strchr(operand, '/') && access(operand, F_OK) < 0;
}

bool why_names_request(const char *operand)
{
    size_t method = strspn(operand, "ABCDEFGHIJKLMNOPQRSTUVWXYZ-");
    AUTO_FREE char *folder = must(strndup(operand, strcspn(operand, "/")));

    return method > 0 && operand[method] == ' ' && access(folder, F_OK) < 0 &&
           (strchr(operand, '/') || why_names_host(operand));
}

/* The supervisor says whether it would accept the grant. */
static char *suggest(const struct question *question, const char *field, const char *flag,
                     const char *purpose, const char *grant)
{
    json_auto_t *wider = must(json_deep_copy(question->request));
    json_auto_t *explained = NULL;
    AUTO_FREE char *word = strchr(grant, ' ') ? text_shell_word(grant) : must_strdup(grant);
    struct error err;

    json_array_append_new(options_member(wider, field, json_array), json_string(grant));
    if (link_explain(question->link, wider, &explained, &err) < 0)
        return must_printf("%s would be refused: %s", flag, err.message);
    return must_printf("to %s it, add %s %s, or list it under \"%s\" in a policy", purpose, flag,
                       word, field);
}

static const json_t *find_grant(const struct question *question)
{
    const json_t *grant = NULL;
    size_t i = 0;

    json_array_foreach (json_object_get(question->explained, "hosts"), i, grant)
        if (host_pattern_covers(why_text(grant, "pattern"), question->target))
            return grant;
    return NULL;
}

/* The first rule that allows the request or, without a `method`, that restricts the host. */
static const json_t *find_rule(const struct question *question, const char *method,
                               const char *path)
{
    const json_t *rule = NULL;
    size_t i = 0;

    json_array_foreach (json_object_get(question->explained, "requests"), i, rule) {
        const char *text = why_text(rule, "pattern");
        if (strchr(text, ' ') && strchr(text, '/') &&
            (method ? request_rule_allows(text, method, &question->host, path)
                    : request_rule_governs(text, &question->host)))
            return rule;
    }
    return NULL;
}

static void name_rule(struct answer *answer, const json_t *rule)
{
    answer_set_rule(answer, "allowRequests", why_text(rule, "pattern"), why_text(rule, "origin"));
}

/* Explain's "hosts" end with one entry for each host of each secret. */
static bool comes_from_secret(const json_t *explained, const json_t *grant)
{
    const json_t *hosts = json_object_get(explained, "hosts"), *secret = NULL;
    size_t i = 0, count = 0;

    json_array_foreach (json_object_get(explained, "secrets"), i, secret)
        count += json_array_size(json_object_get(secret, "hosts"));
    for (i = 1; i <= count; i++)
        if (json_array_get(hosts, json_array_size(hosts) - i) == grant)
            return true;
    return false;
}

/* Lists the secrets that go to the host, and names the one that `grant` comes from, if any. */
static void find_secrets(const struct question *question, const json_t *grant,
                         struct answer *answer)
{
    const json_t *item = NULL, *host = NULL;
    size_t i = 0, j = 0;

    json_array_foreach (json_object_get(question->explained, "secrets"), i, item) {
        __attribute__((cleanup(secret_done))) struct secret secret = { 0 };
        bool grants = false;

        json_array_foreach (json_object_get(item, "hosts"), j, host)
            if (json_is_string(host))
                strv_add(&secret.hosts, json_string_value(host));
        STRV_FOREACH (text, &secret.hosts)
            grants |= str_equal(secret_host_pattern(*text), why_text(grant, "pattern"));
        if (secret_is_for(&secret, &question->host, question->host.port != HTTP_PORT))
            strv_add(&answer->secrets, why_text(item, "name"));
        if (grants && !answer->kind && comes_from_secret(question->explained, grant)) {
            AUTO_FREE char *rule = secrets_format(item);
            answer_set_rule(answer, "secrets", rule, why_text(grant, "origin"));
        }
    }
}

static void judge_host(const struct question *question, struct answer *answer)
{
    const json_t *grant = find_grant(question), *rule = find_rule(question, NULL, NULL);

    answer->reach = grant != NULL;
    if (!grant) {
        answer->reason =
            must_strdup("nothing grants it, and a jail has only a loopback of its own");
        return;
    }
    if (rule)
        name_rule(answer, rule);
    find_secrets(question, grant, answer);

    bool by_secret = !rule && answer->kind;
    if (!answer->kind)
        answer_set_rule(answer, "allowHosts", why_text(grant, "pattern"),
                        why_text(grant, "origin"));
    answer->reason =
        must_printf("it is granted%s, through the proxy%s",
                    rule        ? " only for the requests that a rule allows"
                    : by_secret ? " as the host of a secret"
                                : "",
                    question->host.literal
                        ? ""
                        : ", unless the name leads to a private address that is not allowed");
}

static void set_reason(struct answer *answer, char *owned)
{
    free(answer->reason);
    answer->reason = owned;
}

static void judge_request(const struct question *question, const char *method, const char *written,
                          struct answer *answer)
{
    bool has_rules = find_rule(question, NULL, NULL);
    AUTO_FREE char *path = NULL;
    struct error err;
    bool is_clear = url_path_normalize(written, &path, &err) == 0;
    const json_t *rule = is_clear ? find_rule(question, method, path) : NULL;

    answer->target =
        must_printf("%s %s%s", method, question->target, is_clear && has_rules ? path : written);
    answer->allowed = answer->reach && (rule || !has_rules);
    if (rule) {
        name_rule(answer, rule);
        set_reason(answer, must_strdup("a rule allows it"));
    } else if (answer->allowed) {
        set_reason(answer, must_strdup("the host is granted and has no request rules, so it takes "
                                       "any request"));
    } else if (answer->reach) {
        answer_set_rule(answer, NULL, NULL, NULL);
        strv_done(&answer->secrets);
        set_reason(answer, is_clear ? must_strdup("the host has request rules, and none allows it")
                                    : must_printf("the host has request rules, and the path could "
                                                  "be read in two ways: %s",
                                                  err.message));
    }
    if (!answer->allowed && is_clear) {
        AUTO_FREE char *wanted =
            must_printf("%s %s%.*s", method, question->target, (int)strcspn(path, "?"), path);
        answer->change = suggest(question, "allowRequests", "--allow-request", "allow", wanted);
    }
}

/* A request without a port is taken for one over HTTPS. */
static int parse_request_host(const char *text, struct host *ret_host, struct error *err)
{
    AUTO_FREE char *written = must(strndup(text, strcspn(text, "/")));

    if (host_parse(written, ret_host, err) < 0)
        return -EINVAL;
    if (ret_host->wildcard)
        return error_set(err, EINVAL, "a request goes to one host, not to %s", written);
    if (ret_host->port == 0)
        ret_host->port = HTTPS_PORT;
    return 0;
}

int why_network(struct link *link, json_t *request, const char *operand, struct answer *answer,
                struct error *err)
{
    struct question question = { .link = link, .request = request };
    const char *space = why_names_request(operand) ? strchr(operand, ' ') : NULL;
    json_auto_t *explained = NULL;

    if ((space ? parse_request_host(space + 1, &question.host, err)
               : host_parse_target(operand, &question.host, err)) < 0 ||
        link_explain(link, request, &explained, err) < 0)
        return -err->code;
    question.explained = explained;
    host_format(&question.host, question.target);
    judge_host(&question, answer);
    answer->subject = space ? WHY_REQUEST : WHY_HOST;
    if (space) {
        AUTO_FREE char *method = must(strndup(operand, (size_t)(space - operand)));
        const char *path = strchr(space, '/');
        judge_request(&question, method, path ? path : "/", answer);
        return 0;
    }
    answer->target = must_strdup(question.target);
    if (!answer->reach)
        answer->change = suggest(&question, "allowHosts", "--allow-host", "reach", question.target);
    return 0;
}

/* tooljail why: the supervisor explains the launch plan for these options, and the answer is read
 * off that plan with the code that enforces it. Nothing is run and no connection is made. */
#include "client/cli/why.h"

#include "client/base/link.h"
#include "client/base/options.h"
#include "client/base/workspace_at.h"
#include "client/base/writable.h"
#include "client/cli/commands.h"
#include "client/cli/why_layer.h"
#include "client/cli/why_network.h"
#include "lib/text/text.h"

#include <stdlib.h>
#include <string.h>

static const char help[] =
    "Usage: tooljail why [--json] [OPTIONS] PATH|HOST:PORT|'METHOD HOST[:PORT]/PATH'\n\n"
    "Says whether `tooljail run` with these options could read or write a path, reach a host or\n"
    "make a request, which rule decides, and what would change that. It exits with 0 whatever the\n"
    "answer, and needs no secret's value.\n\n"
    "Examples:\n"
    "  tooljail why .git/hooks/pre-commit\n"
    "  tooljail why --allow-host '*.example.com' api.example.com:443\n"
    "  tooljail why --allow-request 'GET example.com/docs/*' 'POST example.com/docs/new'\n";

const char *why_text(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));

    return text ? text : "";
}

void answer_set_rule(struct answer *answer, const char *kind, const char *rule, const char *origin)
{
    free(answer->kind);
    free(answer->rule);
    free(answer->origin);
    answer->kind = answer->rule = answer->origin = NULL;
    if (!kind)
        return;
    answer->kind = must_strdup(kind);
    answer->rule = must_strdup(rule);
    answer->origin = must_strdup(str_equal(origin, kind) ? "the request" : origin);
}

static void answer_done(struct answer *answer)
{
    free(answer->target);
    free(answer->in_jail);
    free(answer->kind);
    free(answer->rule);
    free(answer->origin);
    free(answer->reason);
    free(answer->change);
    strv_done(&answer->secrets);
}

static int ask_path(struct link *link, json_t *request, const char *operand, struct answer *answer,
                    struct error *err)
{
    json_auto_t *explained = NULL;
    AUTO_FREE char *path = options_absolute_path(operand, err);

    if (!path || link_explain(link, request, &explained, err) < 0)
        return -err->code;

    AUTO_FREE char *on_host = why_cache_on_host(request, path);
    if (!on_host)
        on_host = operand[0] == '/' ? path_on_host(request, path) : must_strdup(path);

    AUTO_FREE char *in_jail = path_in_jail(request, on_host);
    if (why_path(request, explained, on_host, answer, err) < 0)
        return -err->code;
    if (!answer->in_jail && !str_equal(in_jail, on_host))
        answer->in_jail = must_strdup(in_jail);
    return 0;
}

static int ask(struct link *link, json_t *request, const char *operand, struct answer *answer,
               struct error *err)
{
    if (why_names_host(operand) || why_names_request(operand))
        return why_network(link, request, operand, answer, err);
    return ask_path(link, request, operand, answer, err);
}

static int ask_supervisor(struct options *options, struct answer *answer, struct error *err)
{
    struct endpoint *endpoint = NULL;

    if (endpoint_open(options->socket, true, &endpoint, err) < 0)
        return -err->code;
    int r = endpoint_connect(endpoint, err);
    if (r >= 0) {
        struct link *link = link_new(r);
        json_auto_t *requests = must(json_pack("[OO*]", options->request, options->fallback));
        r = writable_protect_policy(link, requests, options->request, err);
        for (json_t *request = r == 0 ? options->request : NULL; request;
             request = options_retry(options, link, r)) /* as `run` does */
            r = ask(link, request, options->operands[0], answer, err);
        if (r == 0)
            options_tell(options);
        link_free(link);
    }
    endpoint_close(endpoint);
    return r;
}

static int print_json(const struct answer *answer)
{
    bool is_host = answer->subject != WHY_PATH;
    json_t *rule = answer->kind ? json_pack("{s:s, s:s, s:s}", "kind", answer->kind, "value",
                                            answer->rule, "origin", answer->origin)
                                : json_null();
    json_auto_t *object = json_pack("{s:s, s:s*, s:o, s:s, s:s?}", "target", answer->target,
                                    "inJail", answer->in_jail, "rule", rule, "reason",
                                    answer->reason, "change", answer->change);

    if (!object)
        return complain("%s is not UTF-8, which JSON needs", answer->target);
    json_object_update_new(object, is_host ? json_pack("{s:b}", "reach", answer->reach)
                                           : json_pack("{s:b, s:b, s:b, s:b}", "read", answer->read,
                                                       "write", answer->write, "exists",
                                                       answer->exists, "own", answer->own));
    if (answer->subject == WHY_REQUEST)
        json_object_set_new(object, "allowed", json_boolean(answer->allowed));
    STRV_FOREACH (name, &answer->secrets)
        json_array_append_new(options_member(object, "secrets", json_array), json_string(*name));
    if (answer->layer)
        json_object_update_new(
            object, json_pack("{s:s, s:b}", "layer", answer->layer, "held", answer->held));
    json_dumpf(object, stdout, JSON_ENSURE_ASCII);
    putchar('\n');
    return 0;
}

static void print_line(const char *label, const char *text)
{
    AUTO_FREE char *printable = text ? text_printable(text) : NULL;

    if (printable)
        printf("%s%s\n", label, printable);
}

static void print_verdict(const char *label, bool yes)
{
    const char *colour = yes ? "\033[32m" : "\033[31m";

    if (use_colour(stdout))
        printf("%s%s%s\033[m\n", label, colour, yes ? "yes" : "no");
    else
        print_line(label, yes ? "yes" : "no");
}

static int print_text(const struct answer *answer)
{
    bool is_host = answer->subject != WHY_PATH;
    AUTO_FREE char *rule =
        answer->kind ? must_printf("%s %s (%s)", answer->kind, answer->rule, answer->origin) : NULL;
    AUTO_FREE char *title = must_printf(
        "%s%s", answer->target, is_host || answer->exists || answer->own ? "" : " (not found)");

    print_line("", title);
    if (is_host) {
        print_verdict("  reach   ", answer->reach);
        if (answer->subject == WHY_REQUEST)
            print_verdict("  allowed ", answer->allowed);
    } else if (answer->own) {
        print_line("  access  ", "no: the jail has its own");
    } else {
        print_verdict("  read    ", answer->read);
        print_verdict("  write   ", answer->write);
    }
    print_line("  in jail ", answer->in_jail);
    print_line("  why     ", answer->reason);
    print_line("  rule    ", rule);
    STRV_FOREACH (name, &answer->secrets)
        print_line("  secret  ", *name);
    print_line("  change  ", answer->change);
    return 0;
}

int command_why(int argc, char **argv)
{
    __attribute__((cleanup(options_done))) struct options options = { 0 };
    __attribute__((cleanup(answer_done))) struct answer answer = { 0 };
    bool json = false;
    const struct flag flags[] = { { "json", .set = &json }, { 0 } };
    struct error err;
    int r = options_parse(argc, argv, flags, help, &options, &err);

    if (r != 0)
        return r > 0 ? 0 : complain("%s", err.message);

    const char *operand = options.operands[0];
    if (!operand || !operand[0] || options.operands[1])
        return complain("give one PATH or HOST:PORT, or a request in quotes, after the options");
    const char *scheme = strstr(operand, "://");
    if (scheme && (!why_names_request(operand) || scheme < strchr(operand, '/')))
        return complain("give HOST:PORT, such as example.com:443, or a request, such as 'GET "
                        "example.com/docs', not a URL");
    if (ask_supervisor(&options, &answer, &err) < 0)
        return complain("%s", err.message);
    return (json ? print_json : print_text)(&answer);
}

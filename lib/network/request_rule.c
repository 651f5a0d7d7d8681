#include "lib/network/request_rule.h"

#include "lib/network/url_path.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static int normalize(const char *text, char **ret_rule, struct error *err)
{
    size_t method = text[0] == '*' ? 1 : strspn(text, REQUEST_METHOD_LETTERS);
    const char *path = strchr(text, '/');
    AUTO_FREE char *host = NULL;
    AUTO_FREE char *normal = NULL;

    if (strlen(text) > REQUEST_RULE_BYTES)
        return error_set(err, EINVAL, "it has more than %d bytes", REQUEST_RULE_BYTES);
    if (method == 0 || text[method] != ' ' || !path || (path[-1] == ':' && path[1] == '/'))
        return error_set(err, EINVAL,
                         "write METHOD HOST[:PORT]/PATH, with the method in capitals and no "
                         "scheme, as in \"GET example.com/docs/*\"");
    const char *star = strchr(path, '*');
    if (star && star[1])
        return error_set(err, EINVAL, "a * can only end the path");
    for (const char *at = path; *at; at++)
        if ((uint8_t)*at <= ' ')
            return error_set(err, EINVAL, "the path holds a blank; write a space as %%20");
    AUTO_FREE char *written = request_rule_host(text);
    if (host_pattern_normalize(written, &host, err) < 0 ||
        url_path_normalize(path, &normal, err) < 0)
        return -EINVAL;
    if (method + 1 + strlen(host) + strlen(normal) > REQUEST_RULE_BYTES)
        return error_set(err, EINVAL, "escaped, it has more than %d bytes", REQUEST_RULE_BYTES);
    *ret_rule = must_printf("%.*s %s%s", (int)method, text, host, normal);
    return 0;
}

int request_rule_normalize(const char *text, char **ret_rule, struct error *err)
{
    if (normalize(text, ret_rule, err) < 0)
        return error_set(err, EINVAL, "\"%.200s\" is no request rule: %s", text, err->message);
    return 0;
}

char *request_rule_host(const char *rule)
{
    const char *host = strchr(rule, ' ') + 1;

    return must(strndup(host, strcspn(host, "/")));
}

static bool is_web_port(uint16_t port)
{
    return port == 0 || port == 80 || port == 443;
}

bool request_rule_governs(const char *rule, const struct host *target)
{
    AUTO_FREE char *pattern = request_rule_host(rule);
    struct error ignored;
    struct host host;

    return host_parse(pattern, &host, &ignored) == 0 && host_name_covers(&host, target) &&
           (host.port == target->port || (is_web_port(host.port) && is_web_port(target->port)));
}

bool request_rule_allows(const char *rule, const char *method, const struct host *target,
                         const char *path)
{
    AUTO_FREE char *pattern = request_rule_host(rule);
    const char *wanted = strchr(rule, '/');
    size_t size = strcspn(wanted, "*");
    char text[HOST_TEXT_SIZE];

    host_format(target, text);
    if (rule[0] != '*' && !(str_starts(rule, method) && rule[strlen(method)] == ' '))
        return false;
    if (!host_pattern_covers(pattern, text) || strncmp(path, wanted, size) != 0)
        return false;
    return wanted[size] == '*' || !path[size] || (path[size] == '?' && !strchr(wanted, '?'));
}

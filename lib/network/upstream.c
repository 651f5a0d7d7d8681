#include "lib/network/upstream.h"

#include "lib/network/url_path.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define SCHEME "http://"

int upstream_parse(const char *url, struct upstream *upstream, struct error *err)
{
    if (strlen(url) > UPSTREAM_URL_BYTES)
        return error_set(err, EINVAL, "the URL has more than %d bytes", UPSTREAM_URL_BYTES);
    if (strncasecmp(url, SCHEME, strlen(SCHEME)) != 0)
        return error_set(err, EINVAL,
                         "the upstream proxy's URL must start with " SCHEME
                         "; TLS and SOCKS to it are not supported");
    AUTO_FREE char *text = must_strdup(url + strlen(SCHEME));
    char *at = strrchr(text, '@'), *host = at ? at + 1 : text, *slash = strchr(host, '/');

    if (slash && !slash[1])
        *slash = '\0';
    if (host_parse(host, &upstream->host, err) < 0 || upstream->host.wildcard)
        return error_set(err, EINVAL,
                         "the upstream proxy's URL is not " SCHEME "[USER:PASSWORD@]HOST[:PORT]");
    upstream->host.port = upstream->host.port ? upstream->host.port : 80;
    if (at) {
        *at = '\0';
        upstream->credentials = url_user_to_basic(text);
    }
    return 0;
}

int upstream_exception_normalize(const char *text, char **ret_exception, struct error *err)
{
    if (text[0] == '.')
        return error_set(err, EINVAL, "for the names below \"%.200s\", write \"*%.200s\"", text + 1,
                         text);
    if (!strchr(text, '/'))
        return host_pattern_normalize(text, ret_exception, err);
    if (host_range_check(text, err) < 0)
        return -EINVAL;
    *ret_exception = must_strdup(text);
    return 0;
}

static bool is_excepted(const char *exception, const struct host *target)
{
    struct host_range range;
    struct error ignored;
    struct host host;

    if (strchr(exception, '/'))
        return target->literal && host_range_parse(exception, &range, &ignored) == 0 &&
               host_range_contains(&range, &target->address);
    return host_parse(exception, &host, &ignored) == 0 && host_name_covers(&host, target) &&
           (!host.port || host.port == target->port);
}

bool upstream_is_for(const struct upstream *upstream, const struct host *target)
{
    STRV_FOREACH (exception, &upstream->exceptions)
        if (is_excepted(*exception, target))
            return false;
    return upstream->host.port != 0;
}

void upstream_done(struct upstream *upstream)
{
    free(upstream->credentials);
    strv_done(&upstream->exceptions);
}

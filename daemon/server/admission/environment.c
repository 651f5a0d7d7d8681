#include "daemon/server/admission/environment.h"

#include "lib/base/layout.h"
#include "lib/text/host.h"

#include <stdlib.h>
#include <string.h>

#define TERMINAL_VARIABLE "TERM=xterm-256color"

/* Whether a loopback address of the host is granted, other than the jail's own 127.0.0.1. */
static bool grants_host_loopback(const struct strv *hosts)
{
    struct error ignored;
    struct host host;

    STRV_FOREACH (pattern, hosts)
        if (host_parse(*pattern, &host, &ignored) == 0 && host.literal &&
            str_starts(host.name, "127.") && !str_equal(host.name, "127.0.0.1"))
            return true;
    return false;
}

/* The variables that send ordinary tools to the proxy. */
static void add_proxy_variables(const struct strv *hosts, struct strv *env)
{
    static const char *const names[] = { "http_proxy", "https_proxy", "all_proxy",
                                         "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY" };

    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        strv_take(env, must_printf("%s=http://127.0.0.1:%d", names[i], JAIL_PROXY_PORT));
    strv_add(env, "no_proxy=localhost,127.0.0.1,::1");
    strv_add(env, "NO_PROXY=localhost,127.0.0.1,::1");
    strv_add(env, "NODE_USE_ENV_PROXY=1");
    /* Java goes direct to all of 127.* unless its list of exceptions is empty. It cannot have both
     * the jail's loopback and the host's, so it gets the one that was asked for. */
    strv_take(env, must_printf("JAVA_TOOL_OPTIONS=-Dhttp.proxyHost=127.0.0.1 -Dhttp.proxyPort=%d "
                               "-Dhttps.proxyHost=127.0.0.1 -Dhttps.proxyPort=%d%s",
                               JAIL_PROXY_PORT, JAIL_PROXY_PORT,
                               grants_host_loopback(hosts) ? " -Dhttp.nonProxyHosts=" : ""));
}

/* The names within `more` are distinct. */
static void override(struct strv *env, const struct strv *more)
{
    size_t earlier = env->count;

    STRV_FOREACH (entry, more) {
        size_t name_size = strcspn(*entry, "=") + 1, i = 0;
        while (i < earlier && strncmp(env->items[i], *entry, name_size) != 0)
            i++;
        if (i == earlier) {
            strv_add(env, *entry);
        } else {
            free(env->items[i]);
            env->items[i] = must_strdup(*entry);
        }
    }
}

void environment_extend(const struct strv *of_session, const struct request *request,
                        struct strv *env)
{
    if (request->rows > 0)
        strv_add(env, TERMINAL_VARIABLE);
    override(env, of_session);
    override(env, &request->env);
}

void environment_make(const struct permit *permit, const struct request *request, struct strv *env)
{
    const char *home = request->home ? request->home : JAIL_HOME;
    AUTO_FREE char *path = layout_jail_path(JAIL_PATH, home);

    strv_take(env, must_printf("PATH=%s", path));
    strv_take(env, must_printf("HOME=%s", home));
    strv_add(env, "TMPDIR=/tmp");
    strv_add(env, "USER=tooljail");
    strv_add(env, "LANG=" JAIL_LANG);
    if (request->rows > 0)
        strv_add(env, TERMINAL_VARIABLE);
    override(env, &permit->policy->env.values);
    override(env, &request->env);
}

void environment_add_network(const struct permit *permit, struct strv *env)
{
    AUTO_STRV struct strv own = *env;
    AUTO_STRV struct strv placeholders = { 0 };

    *env = (struct strv){ 0 };
    add_proxy_variables(&permit->hosts.values, env);
    override(env, &own);
    for (size_t i = 0; i < permit->grants.secret_count; i++) {
        const struct secret *secret = &permit->grants.secrets[i];
        strv_take(&placeholders, must_printf("%s=%s", secret->name, secret->placeholder));
    }
    override(env, &placeholders);
}

/* The input is taken for a host, for each thing that lib/network parses, and for a proxy's table.
 * Whatever is accepted has one spelling, which is accepted too. */
#include "daemon/server/receipts/proxy_traffic.h"
#include "helper/trust/java_store.h"
#include "lib/network/grants.h"
#include "lib/network/pem.h"
#include "lib/network/request_rule.h"
#include "lib/network/upstream.h"
#include "lib/network/url_path.h"
#include "tests/fuzz/fuzz.h"

static char *normal(int (*normalize)(const char *, char **, struct error *), const char *text)
{
    AUTO_FREE char *twice = NULL;
    char *once = NULL;
    struct error err;

    if (normalize(text, &once, &err) < 0)
        return NULL;
    require(normalize(once, &twice, &err) == 0 && str_equal(once, twice));
    return once;
}

static void try_host(const char *text)
{
    AUTO_FREE char *pattern = normal(host_pattern_normalize, text);
    struct error err;

    host_range_check(text, &err);
    require(!pattern || host_pattern_covers(pattern, pattern));
}

static void try_path(const char *text)
{
    AUTO_FREE char *path = normal(url_path_normalize, text);

    if (!path)
        return;
    AUTO_FREE char *folder = must_printf("%.*s/", (int)strcspn(path, "?"), path);
    require(path[0] == '/' && !strstr(folder, "/../") && !strstr(folder, "/./") &&
            !strpbrk(folder, "\\# \r\n"));
}

/* A rule for one host allows the request that it spells. */
static void try_rule(const char *text)
{
    AUTO_FREE char *rule = normal(request_rule_normalize, text);
    struct error err;
    struct host host;

    if (!rule)
        return;
    AUTO_FREE char *pattern = request_rule_host(rule);
    AUTO_FREE char *method = must(strndup(rule, strcspn(rule, " ")));
    require(host_parse(pattern, &host, &err) == 0);
    host.wildcard = false;
    host.port = host.port ? host.port : 443;
    require(pattern[0] == '*' || (request_rule_governs(rule, &host) &&
                                  request_rule_allows(rule, method, &host, strchr(rule, '/'))));
}

static void try_secret(const char *text)
{
    struct error err;

    free(normal(secret_host_normalize, text));
    require(secret_check_name(text, &err) < 0 || !strchr(text, '='));
    require(secret_check_value("NAME", text, &err) < 0 || !strpbrk(text, "\r\n"));
}

static void try_upstream(const char *text)
{
    struct upstream upstream = { 0 };
    struct error err;

    free(normal(upstream_exception_normalize, text));
    if (upstream_parse(text, &upstream, &err) == 0)
        require(upstream.host.port &&
                !(upstream.credentials && strchr(upstream.credentials, '\n')));
    upstream_done(&upstream);
}

static void try_pem(const char *text)
{
    AUTO_STRV struct strv certificates = { 0 };
    struct pack store = { 0 };

    java_store_make(text, &store);
    free(store.data);
    pem_find_certificates(text, &certificates);
    STRV_FOREACH (base64, &certificates)
        require(!strpbrk(*base64, "- \r\n"));
}

static void try_grants(const uint8_t *data, size_t size)
{
    struct unpack from = { .at = (const char *)data, .left = size };
    struct host host = { .name = "a.test", .port = 443 };
    AUTO_GRANTS struct grants grants = { 0 };
    AUTO_GRANTS struct grants copy = { 0 };
    struct pack pack = { 0 };

    grants_unpack(&from, &grants);
    if (from.bad)
        return;
    require(grants_reach(&grants, &host) || !(grants_have_secret_for(&grants, &host) ||
                                              grants_allow_request(&grants, "GET", &host, "/")));
    grants_pack(&grants, true, &pack);
    from = (struct unpack){ .at = pack.data, .left = pack.size };
    grants_unpack(&from, &copy);
    require(!from.bad && from.left == 0 && copy.secret_count == grants.secret_count);
    free(pack.data);
}

/* The input fills the first rows of each list. What a receipt gets of them is printable ASCII. */
static void try_traffic(const uint8_t *data, size_t size)
{
    static struct traffic traffic;
    struct traffic_row *lists[] = { traffic.denied, traffic.reached, traffic.refused,
                                    traffic.secrets };
    json_auto_t *parts = must(json_array());

    if (size < sizeof(struct traffic_row))
        return;
    for (size_t i = 0; i < ARRAY_LEN(lists); i++) {
        memset(lists[i], 0, sizeof(traffic.denied));
        memcpy(lists[i], data, MIN(size, sizeof(traffic.denied)));
    }
    proxy_traffic_report(&traffic, parts, parts);
    json_array_append_new(parts, proxy_traffic_secrets(&traffic, &(struct grants){ 0 }));

    AUTO_FREE char *text = must(json_dumps(parts, JSON_COMPACT));
    for (const char *at = text; *at; at++)
        require(*at >= ' ' && *at <= '~');
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = must(strndup((const char *)data, size));

    try_host(text);
    try_path(text);
    try_rule(text);
    try_secret(text);
    try_upstream(text);
    try_pem(text);
    try_grants(data, size);
    try_traffic(data, size);
    return 0;
}

#pragma once

#include "lib/network/grants.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

/* Entries are parted by commas: a host, a request rule, or NAME=HOST for a secret, whose value and
 * placeholder follow from its name. */
static inline struct grants grants_of(const char *text)
{
    AUTO_FREE char *copy = must_strdup(text);
    struct grants grants = { 0 };

    for (char *rest = copy, *entry; (entry = strsep(&rest, ",")) && entry[0];) {
        char *name = strsep(&entry, "=");
        if (!entry) {
            strv_add(strchr(name, ' ') ? &grants.requests : &grants.hosts, name);
            continue;
        }
        struct secret *secret = grants_put_secret(&grants, name);
        strv_add(&secret->hosts, entry);
        if (!secret->value) {
            secret->value = must_printf("value of %s", name);
            secret->placeholder = must_printf("tooljail_%s", name);
        }
    }
    return grants;
}

/* `expected` has the hosts first, then the rules, then the secrets. */
static inline void assert_grants(const struct grants *grants, const char *expected)
{
    char text[1024] = "", *end = text;

    STRV_FOREACH (host, &grants->hosts)
        end += snprintf(end, 100, ",%s", *host);
    STRV_FOREACH (rule, &grants->requests)
        end += snprintf(end, 100, ",%s", *rule);
    for (size_t i = 0; i < grants->secret_count; i++)
        STRV_FOREACH (host, &grants->secrets[i].hosts)
            end += snprintf(end, 100, ",%s=%s", grants->secrets[i].name, *host);
    assert_string_equal(text + 1, expected);
}

static inline struct host target_of(const char *text)
{
    struct error err;
    struct host host;

    assert_int_equal(host_parse_target(text, &host, &err), 0);
    return host;
}

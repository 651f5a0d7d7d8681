/* Grants, ceilings and the targets that a tool asks the proxy for all pass through host_parse, so
 * that no two parts can read one text as different hosts. */
#include "lib/text/host.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define DIGITS "0123456789"
#define LABEL_CHARACTERS "abcdefghijklmnopqrstuvwxyz" DIGITS "-_"
#define LABEL_BYTES 63
#define IPV4_OFFSET 12

/* A decimal number up to `max`, without sign or leading zero; otherwise -1. */
static long parse_number(const char *text, long max)
{
    size_t length = strspn(text, DIGITS);

    if (length == 0 || length > 5 || text[length] || (text[0] == '0' && length > 1))
        return -1;
    long number = strtol(text, NULL, 10);
    return number <= max ? number : -1;
}

struct in6_addr host_address_from_ipv4(const void *four_bytes)
{
    struct in6_addr address = { .s6_addr = { [10] = 0xff, [11] = 0xff } };

    memcpy(address.s6_addr + IPV4_OFFSET, four_bytes, 4);
    return address;
}

bool host_address_parse(const char *text, struct in6_addr *ret_address)
{
    struct in_addr ipv4;

    if (inet_pton(AF_INET, text, &ipv4) != 1)
        return inet_pton(AF_INET6, text, ret_address) == 1;
    *ret_address = host_address_from_ipv4(&ipv4);
    return true;
}

static void name_literal(struct host *host)
{
    char text[INET6_ADDRSTRLEN];

    if (IN6_IS_ADDR_V4MAPPED(&host->address))
        inet_ntop(AF_INET, host->address.s6_addr + IPV4_OFFSET, host->name, sizeof(host->name));
    else
        snprintf(host->name, sizeof(host->name), "[%s]",
                 inet_ntop(AF_INET6, &host->address, text, sizeof(text)));
    host->literal = true;
}

struct host host_from_address(const struct in6_addr *address, uint16_t port)
{
    struct host host = { .address = *address, .port = port };

    name_literal(&host);
    return host;
}

/* Resolvers take a name that ends in a number, such as 0x7f.1 or 2130706433, for an address. */
static bool is_number(const char *label)
{
    if (str_starts(label, "0x"))
        return !label[2 + strspn(label + 2, DIGITS "abcdef")];
    return !label[strspn(label, DIGITS)];
}

/* This and the next two return what is wrong, or NULL. */
static const char *check_name(const char *name)
{
    if (strlen(name) > HOST_NAME_BYTES)
        return "a name has at most 253 characters";
    if (name[0] == '-')
        return "a name does not start with a hyphen";
    for (const char *label = name;;) {
        size_t length = strspn(label, LABEL_CHARACTERS);

        if (label[length] == '*')
            return "the only wildcard is a leading \"*.\", as in *.example.com";
        if (label[length] && label[length] != '.')
            return "a name has only letters, digits, '-', '_' and '.' (use xn-- for others)";
        if (length == 0 || length > LABEL_BYTES)
            return "each part of a name has 1 to 63 characters";
        if (!label[length])
            return is_number(label) ? "write an IPv4 address as four decimal numbers" : NULL;
        label += length + 1;
    }
}

static const char *parse_name(char *name, struct host *host)
{
    size_t length = strlen(name);

    if (length > 0 && name[length - 1] == '.')
        name[length - 1] = '\0';
    if (host_address_parse(name, &host->address)) {
        name_literal(host);
        return NULL;
    }
    host->wildcard = str_starts(name, "*.");
    name += host->wildcard ? 2 : 0;
    const char *problem = check_name(name);
    if (!problem)
        memcpy(host->name, name, strlen(name) + 1);
    return problem;
}

static const char *parse_pattern(char *text, struct host *host)
{
    bool brackets = text[0] == '[';
    char *end = brackets ? strchr(text, ']') : text;

    if (strchr(text, '/'))
        return "give HOST or HOST:PORT, without a scheme, a path or a range";
    if (!end || (brackets && end[1] && end[1] != ':'))
        return "write an IPv6 address as [ADDRESS] or [ADDRESS]:PORT";
    char *colon = strchr(end, ':');
    bool bare_ipv6 = !brackets && colon && strchr(colon + 1, ':');
    if (colon && !bare_ipv6) {
        long port = parse_number(colon + 1, UINT16_MAX);
        if (port < 1)
            return "a port is a number from 1 to 65535";
        host->port = (uint16_t)port;
        *colon = '\0';
    }
    if (!brackets && !bare_ipv6)
        return parse_name(text, host);
    if (brackets)
        *end = '\0';
    if (inet_pton(AF_INET6, text + brackets, &host->address) != 1)
        return "this is not an IPv6 address (zones are not supported)";
    name_literal(host);
    return NULL;
}

int host_parse(const char *text, struct host *ret_host, struct error *err)
{
    char lower[HOST_TEXT_SIZE + 1] = ""; /* with room for a trailing dot */
    struct host host = { 0 };

    if (strlen(text) >= sizeof(lower))
        return error_set(err, EINVAL, "bad host \"%.40s...\": a name has at most %d characters",
                         text, HOST_NAME_BYTES);
    for (size_t i = 0; text[i]; i++)
        lower[i] = (char)(text[i] >= 'A' && text[i] <= 'Z' ? text[i] - 'A' + 'a' : text[i]);
    const char *problem = parse_pattern(lower, &host);
    if (problem)
        return error_set(err, EINVAL, "bad host \"%s\": %s", text, problem);
    *ret_host = host;
    return 0;
}

int host_parse_target(const char *text, struct host *ret_host, struct error *err)
{
    struct host host = { 0 };
    int r = host_parse(text, &host, err);

    if (r < 0)
        return r;
    if (host.wildcard || !host.port)
        return error_set(err, EINVAL, "bad host \"%s\": give one host and its port", text);
    *ret_host = host;
    return 0;
}

void host_format(const struct host *host, char ret_text[HOST_TEXT_SIZE])
{
    const char *star = host->wildcard ? "*." : "";

    if (host->port)
        snprintf(ret_text, HOST_TEXT_SIZE, "%s%s:%u", star, host->name, host->port);
    else
        snprintf(ret_text, HOST_TEXT_SIZE, "%s%s", star, host->name);
}

int host_pattern_normalize(const char *text, char **ret_pattern, struct error *err)
{
    char pattern[HOST_TEXT_SIZE];
    struct host host = { 0 };
    int r = host_parse(text, &host, err);

    if (r < 0)
        return r;
    host_format(&host, pattern);
    *ret_pattern = must_strdup(pattern);
    return 0;
}

bool host_name_covers(const struct host *outer, const struct host *inner)
{
    size_t outer_length = strlen(outer->name), inner_length = strlen(inner->name);

    if (str_equal(outer->name, inner->name))
        return outer->wildcard == inner->wildcard;
    if (!outer->wildcard || inner->literal || inner_length <= outer_length)
        return false;
    const char *tail = inner->name + inner_length - outer_length;
    return tail[-1] == '.' && str_equal(tail, outer->name);
}

bool host_pattern_covers(const char *outer, const char *inner)
{
    struct host wide = { 0 }, narrow = { 0 };
    struct error ignored;

    if (str_equal(outer, HOST_ANY))
        return true;
    if (host_parse(outer, &wide, &ignored) < 0 || host_parse(inner, &narrow, &ignored) < 0)
        return false;
    bool web = !wide.port && (narrow.port == 80 || narrow.port == 443);
    return (web || wide.port == narrow.port) && host_name_covers(&wide, &narrow);
}

bool host_patterns_cover(const struct strv *outers, const char *inner)
{
    STRV_FOREACH (outer, outers)
        if (host_pattern_covers(*outer, inner))
            return true;
    return false;
}

static bool bit_at(const struct in6_addr *address, unsigned index)
{
    return address->s6_addr[index / 8] & (0x80U >> (index % 8));
}

int host_range_parse(const char *text, struct host_range *ret_range, struct error *err)
{
    char address[INET6_ADDRSTRLEN] = "";
    size_t length = strcspn(text, "/");
    struct host_range range = { 0 };

    if (length < sizeof(address))
        memcpy(address, text, length);
    long width = strchr(address, ':') ? 128 : 32;
    long bits = text[length] ? parse_number(text + length + 1, width) : width;
    if (bits < 0 || !host_address_parse(address, &range.address))
        return error_set(err, EINVAL, "bad range \"%.60s\": write it like 10.0.0.0/8 or fd00::/8",
                         text);
    range.bits = (unsigned)(128 - width + bits);
    for (unsigned i = range.bits; i < 128; i++)
        if (bit_at(&range.address, i))
            return error_set(err, EINVAL, "bad range \"%s\": bits are set after the first %ld",
                             text, bits);
    *ret_range = range;
    return 0;
}

int host_range_check(const char *text, struct error *err)
{
    struct host_range range;

    return host_range_parse(text, &range, err);
}

bool host_range_contains(const struct host_range *range, const struct in6_addr *address)
{
    /* An IPv6 range such as ::/0 says nothing about IPv4. */
    if (IN6_IS_ADDR_V4MAPPED(&range->address) != IN6_IS_ADDR_V4MAPPED(address))
        return false;
    for (unsigned i = 0; i < range->bits; i++)
        if (bit_at(&range->address, i) != bit_at(address, i))
            return false;
    return true;
}

#include "lib/network/secret.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define PLAIN "http://"

int secret_check_name(const char *name, struct error *err)
{
    bool good = name[0] && !isdigit((uint8_t)name[0]) && strlen(name) <= SECRET_NAME_BYTES;

    for (const char *at = name; good && *at; at++)
        good = *at == '_' || (isascii(*at) && isalnum((uint8_t)*at));
    if (!good) /* it may be a value that was put in the wrong place */
        return error_set(err, EINVAL,
                         "a secret's name is that of a variable: 1 to %d letters, digits and _",
                         SECRET_NAME_BYTES);
    return 0;
}

int secret_check_value(const char *name, const char *value, struct error *err)
{
    if (!value[0] || strlen(value) > SECRET_VALUE_BYTES)
        return error_set(err, EINVAL, "the value of the secret %s must have 1 to %d bytes", name,
                         SECRET_VALUE_BYTES);
    for (const char *at = value; *at; at++)
        if ((uint8_t)*at < ' ' || *at == 0x7f)
            return error_set(err, EINVAL,
                             "the value of the secret %s holds a line end or another control "
                             "character, which no header can carry",
                             name);
    if (value[0] == ' ' || value[strlen(value) - 1] == ' ')
        return error_set(err, EINVAL, "the value of the secret %s starts or ends with a space",
                         name);
    return 0;
}

const char *secret_host_pattern(const char *host)
{
    return str_starts(host, PLAIN) ? host + strlen(PLAIN) : host;
}

int secret_host_normalize(const char *text, char **ret_host, struct error *err)
{
    bool is_plain = str_starts(text, PLAIN);
    char normal[HOST_TEXT_SIZE];
    struct host host;

    if (host_parse(secret_host_pattern(text), &host, err) < 0) /* `--secret NAME=$VALUE` */
        return error_set(err, EINVAL,
                         "a secret's hosts are each HOST[:PORT], or " PLAIN "HOST[:PORT] for plain "
                         "HTTP too");
    if (is_plain && host.port == 0)
        host.port = 80;
    host_format(&host, normal);
    *ret_host = must_printf("%s%s", is_plain || host.port == 80 ? PLAIN : "", normal);
    return 0;
}

bool secret_is_for(const struct secret *secret, const struct host *target, bool over_tls)
{
    char text[HOST_TEXT_SIZE];

    host_format(target, text);
    STRV_FOREACH (host, &secret->hosts)
        if ((over_tls || str_starts(*host, PLAIN)) &&
            host_pattern_covers(secret_host_pattern(*host), text))
            return true;
    return false;
}

void secret_drop_value(struct secret *secret)
{
    if (secret->value)
        explicit_bzero(secret->value, strlen(secret->value));
    free(secret->value);
    secret->value = NULL;
}

void secret_done(struct secret *secret)
{
    secret_drop_value(secret);
    free(secret->name);
    free(secret->placeholder);
    strv_done(&secret->hosts);
}

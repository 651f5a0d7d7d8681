#include "lib/network/url_path.h"

#include "lib/text/text.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define DECODINGS_MAX 4

/* The byte that an escape at `at` stands for, or -1. */
static int escaped_byte(const char *at)
{
    if (at[0] != '%' || !isxdigit((uint8_t)at[1]) || !isxdigit((uint8_t)at[2]))
        return -1;
    return (int)strtol((char[]){ at[1], at[2], '\0' }, NULL, 16);
}

static bool is_unreserved(int byte)
{
    return byte > 0 && byte < 0x80 && (isalnum(byte) || strchr("-._~", byte));
}

/* `out` has room for three times `size`. */
static int even_escapes(const char *text, size_t size, char *out, struct error *err)
{
    for (const char *at = text; at < text + size; at++) {
        bool is_escape = *at == '%';
        int byte = is_escape ? escaped_byte(at) : (uint8_t)*at;

        if (byte < 0)
            return error_set(err, EINVAL, "a %% in the path has no two hexadecimal digits");
        if (*at == '\\' || *at == '#')
            return error_set(err, EINVAL, "the path holds a %c", *at);
        if (is_unreserved(byte) || (!is_escape && byte > ' ' && byte < 0x7f))
            *out++ = (char)byte;
        else
            out += snprintf(out, sizeof("%00"), "%%%02X", (uint8_t)byte);
        at += is_escape ? 2 : 0;
    }
    return 0;
}

static void resolve_dots(char *path)
{
    char *out = path;

    for (const char *at = path; *at;) {
        size_t size = 1 + strcspn(at + 1, "/");
        bool is_dots = (size == 2 || size == 3) && strspn(at + 1, ".") == size - 1;

        if (!is_dots)
            out = (char *)memmove(out, at, size) + size;
        else if (size == 3 && out > path)
            out = memrchr(path, '/', (size_t)(out - path));
        at += size;
        if (is_dots && !*at)
            *out++ = '/';
    }
    *out = '\0';
}

/* Returns whether anything was decoded. A NUL becomes another control character. */
static bool decode(char *text)
{
    char *out = text;
    const char *at = text;

    for (; *at; at++) {
        int byte = escaped_byte(at);
        *out++ = (char)(byte < 0 ? *at : MAX(byte, 1));
        at += byte < 0 ? 0 : 2;
    }
    *out = '\0';
    return out != at;
}

/* Servers decode once or several times, take \ for /, and drop blanks or what follows a ; in a
 * part. Rules allow by prefix, so only a part that turns into dots could lead out of one. */
static int check_other_readings(const char *path, struct error *err)
{
    AUTO_FREE char *text = must_strdup(path);

    for (int i = 0; decode(text); i++)
        if (i == DECODINGS_MAX)
            return error_set(err, EINVAL, "the path is escaped more than %d times", DECODINGS_MAX);
    if (text_valid_prefix(text, strlen(text)) < strlen(text) || strcasestr(text, "%u00"))
        return error_set(err, EINVAL, "the path is not UTF-8");
    for (const char *at = text; *at; at++) {
        if ((uint8_t)*at < ' ')
            return error_set(err, EINVAL, "the path holds a control character");
        size_t dots = strchr("/\\", *at) ? strspn(at + 1, ". +") : 0;
        if (memmem(at + 1, dots, "..", 2) && strchr("/\\;?#", at[1 + dots]))
            return error_set(err, EINVAL, "the path has a \"..\" that only some servers follow");
    }
    return 0;
}

int url_path_normalize(const char *text, char **ret_path, struct error *err)
{
    size_t size = strcspn(text, "?");
    AUTO_FREE char *path = must_calloc(3 * size + 1, 1);

    if (text[0] != '/')
        return error_set(err, EINVAL, "the path does not start with a slash");
    if (even_escapes(text, size, path, err) < 0)
        return -EINVAL;
    resolve_dots(path);
    if (check_other_readings(path, err) < 0)
        return -EINVAL;
    *ret_path = must_printf("%s%s", path, text + size);
    return 0;
}

char *url_user_to_basic(const char *user)
{
    AUTO_FREE char *text = must_printf("%s%s", user, strchr(user, ':') ? "" : ":");

    decode(text);
    return base64_encode(text, strlen(text));
}

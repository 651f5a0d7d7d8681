#include "client/base/toolchains_secrets.h"

#include <stdlib.h>
#include <string.h>

static bool maven_has_secret(const char *text)
{
    static const char *const signs[] = { "<password", "<passphrase", "<httpHeaders", "@" };

    if (!strstr(text, "<settings"))
        return true;
    for (const char *at = text; at && *at; at = str_starts(at, "<!--") ? strstr(at, "-->") : at + 1)
        for (size_t i = 0; i < ARRAY_LEN(signs); i++)
            if (str_starts(at, signs[i]))
                return true;
    return false;
}

/* A channel's URL can have a token or a password. */
static bool conda_has_secret(const char *text)
{
    return strstr(text, "/t/") || strchr(text, '@');
}

static const struct secret {
    const char *part;
    bool (*is_in)(const char *text); /* for a file that is always there, and that programs read */
} installed[] = {
    { .part = "etc/npmrc" },
    { .part = "etc/gemrc" },
    { .part = "pip.conf" },
    { .part = ".condarc" },
    { .part = "conda-meta/state" },
    { .part = "corefx/cryptography" }, /* .NET's private keys */
    { "conda-meta/history", conda_has_secret },
    { "conf/settings.xml", maven_has_secret },
};

static bool hide_secret(struct survey *survey, const char *path, const struct secret *secret)
{
    AUTO_FREE char *text = secret->is_in ? read_small_file(path) : NULL;

    return (text && !secret->is_in(text)) || survey_hide(survey, path);
}

static bool is_granted(const struct secret *secret, const char *const *parts)
{
    for (const char *const *part = parts; part && *part; part++)
        if (path_within(secret->part, *part))
            return true;
    return !parts;
}

bool secrets_hide_installed(struct survey *survey, const char *installation,
                            const char *const *parts)
{
    for (const struct secret *secret = installed; secret < installed + ARRAY_LEN(installed);
         secret++) {
        AUTO_STRV struct strv paths = { 0 };
        if (is_granted(secret, parts))
            list_parts(installation, LIST(secret->part), &paths);
        if (paths.count > 0 && !hide_secret(survey, paths.items[0], secret))
            return false;
    }
    return true;
}

bool secrets_hide_loose(struct survey *survey, const char *folder)
{
    return survey_hide_parts(survey, folder, LIST(".env", ".env.*", ".npmrc", ".pypirc"));
}

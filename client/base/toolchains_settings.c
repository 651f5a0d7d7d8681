#include "client/base/toolchains_settings.h"

#include "client/base/options.h"
#include "client/base/workspace_at.h"
#include "lib/base/layout.h"

#include <locale.h>
#include <stdlib.h>
#include <string.h>

#define CERTIFICATES_MAX 1024 /* in one folder */

static const char *const locale_variables[] = {
    "LANG",        "LC_ALL",       "LC_ADDRESS",        "LC_COLLATE",     "LC_CTYPE",
    "LC_MESSAGES", "LC_MONETARY",  "LC_NAME",           "LC_NUMERIC",     "LC_PAPER",
    "LC_TIME",     "LC_TELEPHONE", "LC_IDENTIFICATION", "LC_MEASUREMENT",
};

static const char *const identity_variables[] = {
    "GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL", "EMAIL",
};

static const char *const certificate_variables[] = {
    "SSL_CERT_FILE",       "SSL_CERT_DIR",
    "REQUESTS_CA_BUNDLE",  "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO",
    "GIT_SSL_CAPATH",      "PIP_CERT",
    "CARGO_HTTP_CAINFO",   "NIX_SSL_CERT_FILE",
    "AWS_CA_BUNDLE",       "DENO_CERT",
    "HTTPLIB2_CA_CERTS",   "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "npm_config_cafile",   "NPM_CONFIG_CAFILE",
};

/* The jail has the system's locales, and not those that only LOCPATH finds. */
static bool jail_has_locale(const char *name)
{
    const char *named = getenv("LOCPATH");
    AUTO_FREE char *folders = named ? must_strdup(named) : NULL;

    if (!name[0] || strchr(name, '/'))
        return false;
    unsetenv("LOCPATH");
    locale_t locale = newlocale(LC_NUMERIC_MASK, name, NULL);
    if (folders)
        setenv("LOCPATH", folders, 1);
    if (locale)
        freelocale(locale);
    return locale != NULL;
}

static void add_locale(json_t *request)
{
    for (size_t i = 0; i < ARRAY_LEN(locale_variables); i++) {
        const char *name = getenv(locale_variables[i]);
        if (name && !(i == 0 && str_equal(name, JAIL_LANG)) && jail_has_locale(name))
            options_default_variable(request, locale_variables[i], name);
    }
    options_default_variable(request, "LANGUAGE", getenv("LANGUAGE"));
}

static bool is_zone(const struct way *way)
{
    AUTO_FREE char *text = read_small_file(way->real);

    return text && str_starts(text, "TZif");
}

static bool holds_no_key(const char *path, const char *wanted)
{
    AUTO_FREE char *text = read_small_file(path);

    return text && strstr(text, wanted) && !strstr(text, "PRIVATE KEY");
}

/* Links in a folder bring nothing along, so only its own files count. */
static bool is_certificates(const struct way *way)
{
    AUTO_CLOSEDIR DIR *stream = S_ISDIR(way->mode) ? opendir(way->real) : NULL;
    int count = 0;

    if (!stream)
        return holds_no_key(way->real, "CERTIFICATE-----");
    for (const struct dirent *file; (file = readdir(stream));) {
        AUTO_FREE char *path = must_printf("%s/%s", way->real, file->d_name);
        if (file->d_type == DT_LNK || str_equal(file->d_name, ".") || str_equal(file->d_name, ".."))
            continue;
        if (++count > CERTIFICATES_MAX || !holds_no_key(path, "-----BEGIN "))
            return false;
    }
    return true;
}

static void tell_of_links(struct survey *survey, const char *variable, const char *folder)
{
    AUTO_STRV struct strv paths = { 0 };

    list_parts(folder, LIST("*.0"), &paths); /* the names by which OpenSSL finds them */
    for (size_t i = 0; i < MIN(paths.count, CERTIFICATES_MAX) && !survey->notice; i++) {
        AUTO_WAY struct way way = way_find(paths.items[i]);
        if (way.real && !survey_sees(survey, way.real))
            survey_notice_outside(survey, variable, way.real);
    }
}

/* The jail's name for what a variable names, or NULL. What is granted is also judged by its
 * content. */
static char *bring(struct survey *survey, const char *variable, const char *name,
                   bool (*is_harmless)(const struct way *way))
{
    struct error ignored;
    AUTO_FREE char *absolute = name[0] ? options_absolute_path(name, &ignored) : NULL;
    AUTO_WAY struct way way = way_find(absolute ? absolute : "");

    if (!way.real)
        return NULL;
    if (survey_reaches(survey, &way))
        return path_in_jail(survey->request, absolute);
    if (survey_sees(survey, way.real) ||
        (survey_trusts(survey, &way) && is_harmless(&way) && survey_grant(survey, way.real))) {
        tell_of_links(survey, variable, way.real);
        return path_in_jail(survey->request, way.real);
    }
    survey_notice(survey,
                  "%s is not passed on, since %s may hold a secret, lies behind a link that a tool "
                  "could have made, or cannot be granted; if you "
                  "trust it, grant it with --read",
                  variable, way.real);
    return NULL;
}

static void add_zone(struct survey *survey)
{
    const char *zone = getenv("TZ");
    const char *file = zone && zone[0] == ':' ? zone + 1 : zone;

    if (!zone || options_sets_variable(survey->request, "TZ"))
        return;

    AUTO_FREE char *value = file[0] == '/' ? bring(survey, "TZ", file, is_zone) : must_strdup(zone);
    options_default_variable(survey->request, "TZ", value);
}

/* The jail's value for the variable, or NULL. */
static char *bring_certificates(struct survey *survey, const char *variable, const char *named)
{
    const char *separator = str_equal(variable, "SSL_CERT_DIR") ? ":" : "";
    AUTO_FREE char *names = must_strdup(named);
    char *value = NULL;

    for (char *rest = names, *name; (name = strsep(&rest, separator));) {
        AUTO_FREE char *in_jail = bring(survey, variable, name, is_certificates);
        if (in_jail)
            colon_list_add(&value, in_jail);
    }
    return value;
}

/* Most of the variables name the same file, which is looked at once. */
static void add_certificates(struct survey *survey)
{
    json_auto_t *brought = must(json_object());

    for (size_t i = 0; i < ARRAY_LEN(certificate_variables); i++) {
        const char *variable = certificate_variables[i], *named = getenv(variable);
        if (!named || options_sets_variable(survey->request, variable))
            continue;
        if (!json_object_get(brought, named)) {
            AUTO_FREE char *value = bring_certificates(survey, variable, named);
            json_object_set_new(brought, named, json_string(value));
        }
        options_default_variable(survey->request, variable,
                                 json_string_value(json_object_get(brought, named)));
    }
}

void toolchains_add_settings(struct survey *survey)
{
    add_zone(survey);
    if (!survey->has_image) /* it may lack the locale */
        add_locale(survey->request);
    add_certificates(survey);
    for (size_t i = 0; i < ARRAY_LEN(identity_variables); i++)
        options_default_variable(survey->request, identity_variables[i],
                                 getenv(identity_variables[i]));
}

#include "lib/hints/advice.h"

#include "lib/path/path.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

/* Each stands for all that is in it too. */
static const char *const secrets[] = {
    "*/.ssh",
    "*/.gnupg",
    "*/.aws",
    "*/.azure",
    "*/.kube",
    "*/.docker",
    "*/.password-store",
    "*/.config/gh",
    "*/.config/gcloud",
    "*/keyrings",
    "*/.netrc",
    "*/.npmrc",
    "*/.pypirc",
    "*/.pgpass",
    "*/.my.cnf",
    "*/.git-credentials",
    "*/credentials",
    "*/credentials.toml",
    "*/credentials.json",
    "*/.credentials.json",
    "*/.vault-token",
    "*/.m2/settings.xml",
    "*/.gradle/gradle.properties",
    "*/.env",
    "*/.env.*",
    "*/secrets",
    "*/id_rsa",
    "*/id_ecdsa",
    "*/id_ed25519",
    "*.key",
    "*key.pem",
    "*.p12",
    "*.pfx",
    "*/.*_history",
    "/etc/shadow",
    "/etc/gshadow",
    "/etc/ssh",
    "/etc/ssl/private",
};

/* What holds secrets among other things, and what a login runs. */
static const char *const wide_names[] = {
    "*/.config", "*/.local",  "*/.local/share",  "*/.cargo",   "*/.m2",
    "*/.gradle", "*/.bashrc", "*/.bash_profile", "*/.profile", "*/.zshrc",
};
static const char *const homes[] = { "/home/*", "/var/home", "/var/home/*", "/root" };

static bool matches_any(const char *const *patterns, size_t count, const char *path, int flags)
{
    for (size_t i = 0; i < count; i++)
        if (fnmatch(patterns[i], path, flags) == 0)
            return true;
    return false;
}

static bool is_secret(const char *path)
{
    return matches_any(secrets, ARRAY_LEN(secrets), path, FNM_LEADING_DIR);
}

static bool is_wide(const char *path, const struct host_files *host)
{
    static const char *const tops[] = { "",         "/",    "/home",   "/etc", "/var",
                                        "/var/lib", "/run", "/srv",    "/opt", "/mnt",
                                        "/media",   "/tmp", "/var/tmp" };

    return matches_any(tops, ARRAY_LEN(tops), path, 0) ||
           matches_any(homes, ARRAY_LEN(homes), path, FNM_PATHNAME) ||
           matches_any(wide_names, ARRAY_LEN(wide_names), path, 0) ||
           (host && host->home && path_within(host->home, path));
}

bool advice_may_grant(const char *path, const struct host_files *host)
{
    AUTO_FREE char *real = host ? host->follow(path) : NULL;

    return !is_secret(path) && !is_wide(path, host) &&
           (!real || (!is_secret(real) && !is_wide(real, host)));
}

static enum hint advise_reading(const char *path, const struct host_files *host)
{
    if (host && !host->has(path))
        return HINT_NONE;
    if (advice_may_grant(path, host))
        return host ? HINT_OUTSIDE : HINT_MAYBE_OUTSIDE;
    return is_wide(path, host) ? HINT_TOO_WIDE : HINT_SECRET;
}

/* Only NEED_FOLDER gets the folder: that of a path which was read-only is on the way to a grant,
 * and so holds the workspace's neighbours. */
struct advice advise(const char *path, enum need need, const struct host_files *host)
{
    size_t length = strlen(path), folder_length = (size_t)(strrchr(path, '/') - path);
    AUTO_FREE char *folder = path_parent(path);

    if (need == NEED_READ)
        return (struct advice){ advise_reading(path, host), length };
    if (need == NEED_FOLDER && host && !host->has(folder))
        return (struct advice){ HINT_NONE, length };
    if (!advice_may_grant(path, host))
        return (struct advice){ HINT_NOT_TO_WRITE, length };
    if (!host)
        return (struct advice){ need == NEED_FOLDER ? HINT_MAYBE_FOLDER : HINT_MAKE_FIRST, length };
    if (host->has(path))
        return (struct advice){ HINT_NOT_GRANTED, length };
    if (need == NEED_FOLDER && advice_may_grant(folder, host))
        return (struct advice){ HINT_NOT_GRANTED, folder_length };
    return (struct advice){ HINT_MAKE_FIRST, length };
}

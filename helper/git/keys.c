#include "helper/git/keys.h"

#include "helper/git/internal.h"

#include <string.h>

#define TEXT_MAX 4096 /* of a key, and of a value */
#define DIGITS "0123456789"
#define ALNUM "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" DIGITS

enum kind {
    WORDS,  /* only the row's words */
    BOOL,   /* a truth value, a number, or one of the words */
    NUMBER, /* of nine digits at most */
    TEXT,   /* anything */
    NAME,   /* what git may put on a command line: anything but an option */
    URL,    /* or a remote's name, which git takes for a URL if there is no such remote */
};

struct row {
    const char *key; /* a star in the middle is any subsection; at the end, any name */
    enum kind kind;
    const char *words; /* with `|` between them */
};

#define REBASE_WORDS "merges|interactive|m|i"
#define IGNORE_WORDS "all|dirty|untracked|none"

/* These come along, and are harmless too. */
static const struct row personal[] = {
    { "user.name", TEXT, NULL },
    { "user.email", TEXT, NULL },
    { "author.name", TEXT, NULL },
    { "author.email", TEXT, NULL },
    { "committer.name", TEXT, NULL },
    { "committer.email", TEXT, NULL },
    { "core.autocrlf", BOOL, "input" },
    { "core.eol", WORDS, "lf|crlf|native" },
    { "core.safecrlf", BOOL, "warn" },
    { "core.whitespace", TEXT, NULL },
    { "core.quotepath", BOOL, NULL },
    { "filter.lfs.clean", WORDS, "git-lfs clean -- %f|git-lfs clean %f" },
    { "filter.lfs.smudge", WORDS,
      "git-lfs smudge -- %f|git-lfs smudge --skip -- %f|git-lfs smudge %f|git-lfs smudge --skip "
      "%f" },
    { "filter.lfs.process", WORDS, "git-lfs filter-process|git-lfs filter-process --skip" },
    { "filter.lfs.required", BOOL, NULL },
    { "init.defaultbranch", NAME, NULL },
    { "branch.autosetupmerge", BOOL, "always|inherit|simple" },
    { "branch.autosetuprebase", WORDS, "never|local|remote|always" },
    { "pull.rebase", BOOL, REBASE_WORDS },
    { "pull.ff", BOOL, "only" },
    { "pull.autostash", BOOL, NULL },
    { "push.default", WORDS, "nothing|current|upstream|tracking|simple|matching" },
    { "push.autosetupremote", BOOL, NULL },
    { "push.followtags", BOOL, NULL },
    { "push.useforceifincludes", BOOL, NULL },
    { "fetch.prune", BOOL, NULL },
    { "fetch.prunetags", BOOL, NULL },
    { "merge.conflictstyle", WORDS, "merge|diff3|zdiff3" },
    { "merge.ff", BOOL, "only" },
    { "merge.log", BOOL, NULL },
    { "merge.autostash", BOOL, NULL },
    { "merge.renames", BOOL, "copy|copies" },
    { "merge.renamelimit", NUMBER, NULL },
    { "merge.directoryrenames", BOOL, "conflict" },
    { "merge.renormalize", BOOL, NULL },
    { "rebase.autostash", BOOL, NULL },
    { "rebase.autosquash", BOOL, NULL },
    { "rebase.updaterefs", BOOL, NULL },
    { "rebase.forkpoint", BOOL, NULL },
    { "rerere.enabled", BOOL, NULL },
    { "rerere.autoupdate", BOOL, NULL },
    { "diff.algorithm", WORDS, "default|myers|minimal|patience|histogram" },
    { "diff.renames", BOOL, "copy|copies" },
    { "diff.renamelimit", NUMBER, NULL },
    { "diff.indentheuristic", BOOL, NULL },
};

/* These are harmless, but belong to one repository or change what a tool has to read. */
static const struct row local[] = {
    { "user.useconfigonly", BOOL, NULL },
    { "core.repositoryformatversion", WORDS, "0|1" },
    { "core.filemode", BOOL, NULL },
    { "core.bare", BOOL, NULL },
    { "core.logallrefupdates", BOOL, "always" },
    { "core.symlinks", BOOL, NULL },
    { "core.ignorecase", BOOL, NULL },
    { "core.precomposeunicode", BOOL, NULL },
    { "core.longpaths", BOOL, NULL },
    { "core.sparsecheckout", BOOL, NULL },
    { "core.sparsecheckoutcone", BOOL, NULL },
    { "core.untrackedcache", BOOL, "keep" },
    { "core.preloadindex", BOOL, NULL },
    { "core.compression", NUMBER, NULL },
    { "core.abbrev", BOOL, "auto" },
    { "feature.manyfiles", BOOL, NULL },
    { "gc.auto", NUMBER, NULL },
    { "gc.autodetach", BOOL, NULL },
    { "maintenance.auto", BOOL, NULL },
    { "index.sparse", BOOL, NULL },
    { "extensions.objectformat", WORDS, "sha1|sha256" },
    { "extensions.refstorage", WORDS, "files|reftable" },
    { "extensions.worktreeconfig", BOOL, NULL },
    { "extensions.relativeworktrees", BOOL, NULL },
    { "extensions.partialclone", URL, NULL },
    { "worktree.guessremote", BOOL, NULL },
    { "worktree.userelativepaths", BOOL, NULL },
    { "checkout.defaultremote", URL, NULL },
    { "remote.pushdefault", URL, NULL },
    { "remote.*.url", URL, NULL },
    { "remote.*.pushurl", URL, NULL },
    { "remote.*.fetch", NAME, NULL },
    { "remote.*.push", NAME, NULL },
    { "remote.*.mirror", BOOL, NULL },
    { "remote.*.tagopt", WORDS, "--tags|--no-tags" },
    { "remote.*.prune", BOOL, NULL },
    { "remote.*.prunetags", BOOL, NULL },
    { "remote.*.skipdefaultupdate", BOOL, NULL },
    { "remote.*.skipfetchall", BOOL, NULL },
    { "remote.*.followremotehead", NAME, NULL },
    { "remote.*.promisor", BOOL, NULL },
    { "remote.*.partialclonefilter", NAME, NULL },
    { "remote.*.gh-resolved", NAME, NULL },
    { "branch.sort", TEXT, NULL },
    { "branch.*.remote", URL, NULL },
    { "branch.*.pushremote", URL, NULL },
    { "branch.*.merge", NAME, NULL },
    { "branch.*.rebase", BOOL, REBASE_WORDS },
    { "branch.*.description", TEXT, NULL },
    { "branch.*.gh-merge-base", NAME, NULL },
    { "branch.*.vscode-merge-base", NAME, NULL },
    { "submodule.active", NAME, NULL },
    { "submodule.recurse", BOOL, NULL },
    { "submodule.*.url", URL, NULL },
    { "submodule.*.active", BOOL, NULL },
    { "submodule.*.branch", NAME, NULL },
    { "submodule.*.update", WORDS, "checkout|rebase|merge|none" },
    { "submodule.*.ignore", WORDS, IGNORE_WORDS },
    { "submodule.*.shallow", BOOL, NULL },
    { "submodule.*.fetchrecursesubmodules", BOOL, "on-demand" },
    { "lfs.repositoryformatversion", WORDS, "0" },
    { "lfs.*.access", WORDS, "none|basic" },
    { "lfs.*.locksverify", BOOL, NULL },
    { "push.recursesubmodules", BOOL, "check|on-demand|only" },
    { "fetch.recursesubmodules", BOOL, "on-demand" },
    { "fetch.parallel", NUMBER, NULL },
    { "fetch.writecommitgraph", BOOL, NULL },
    { "merge.stat", BOOL, NULL },
    { "rebase.stat", BOOL, NULL },
    { "rebase.abbreviatecommands", BOOL, NULL },
    { "rebase.missingcommitscheck", WORDS, "ignore|warn|error" },
    { "diff.context", NUMBER, NULL },
    { "diff.noprefix", BOOL, NULL },
    { "diff.mnemonicprefix", BOOL, NULL },
    { "diff.colormoved", BOOL, "default|plain|blocks|zebra|dimmed-zebra" },
    { "diff.submodule", WORDS, "short|log|diff" },
    { "diff.ignoresubmodules", WORDS, IGNORE_WORDS },
    { "color.*", BOOL, "auto|always|never" },
    { "color.*.*", TEXT, NULL },
    { "advice.*", BOOL, NULL },
};

static bool is_plain(const char *text)
{
    for (size_t i = 0; text[i]; i++)
        if (i == TEXT_MAX || git_is_control(text[i]))
            return false;
    return true;
}

static bool is_one_of(const char *words, const char *text, size_t length)
{
    for (const char *end; words; words = *end ? end + 1 : NULL) {
        end = strchrnul(words, '|');
        if ((size_t)(end - words) == length && memcmp(words, text, length) == 0)
            return true;
    }
    return false;
}

static bool is_number(const char *value)
{
    size_t digits = strspn(value, DIGITS);

    return digits > 0 && digits < 10 && !value[digits] && (value[0] != '0' || digits == 1);
}

static bool is_bool(const char *value)
{
    static const char *const words[] = { "true", "false", "yes", "no", "on", "off", "" };

    for (size_t i = 0; i < ARRAY_LEN(words); i++)
        if (strcasecmp(value, words[i]) == 0)
            return true;
    return is_number(value);
}

/* [USER@]HOST[:PORT]. Ssh may hand the user and the host to a shell, through a ProxyCommand. */
static bool is_authority(const char *text, size_t length, bool for_web)
{
    const char *at = memrchr(text, '@', length), *host = at ? at + 1 : text, *end = text + length;

    if (at && !for_web && text + strspn(text, ALNUM "._-+@") < at)
        return false;
    return host < end && text[0] != '-' && host[host[0] == '['] != '-' &&
           host + strspn(host, ALNUM "._-:[]") >= end;
}

/* USER@HOST:PATH, where the host may be an address in brackets. */
static bool is_scp_like(const char *url)
{
    const char *colon = url + strcspn(url, ":[");

    if (*colon == '[')
        colon = strchrnul(strchrnul(colon, ']'), ':');
    return *colon == ':' && colon[1] != ':' && colon[1] != '-' &&
           is_authority(url, (size_t)(colon - url), false);
}

static bool is_url(const char *url)
{
    const char *mark = strstr(url, "://");

    /* Git decodes a URL before it writes it, line by line, to a credential helper. */
    if (!url[0] || url[0] == '-' || strcasestr(url, "%0a") || strcasestr(url, "%0d"))
        return false;
    if (!mark)
        return url[strcspn(url, ":/")] != ':' || is_scp_like(url);

    size_t scheme = (size_t)(mark - url);
    const char *rest = mark + strlen("://");

    if (is_one_of("file", url, scheme))
        return rest[0] && rest[0] != '-';
    if (is_one_of("http|https", url, scheme))
        return is_authority(rest, strcspn(rest, "/?#"), true);
    return is_one_of("ssh|git|git+ssh|ssh+git", url, scheme) &&
           is_authority(rest, strcspn(rest, "/"), false);
}

static bool value_fits(const struct row *row, const char *value)
{
    if (!value)
        return row->kind == BOOL;
    if (!is_plain(value))
        return false;
    if (is_one_of(row->words, value, strlen(value)))
        return true;
    switch (row->kind) {
    case BOOL:
        return is_bool(value);
    case NUMBER:
        return is_number(value);
    case TEXT:
        return true;
    case NAME:
        return value[0] && value[0] != '-';
    case URL:
        return is_url(value);
    case WORDS:
        break;
    }
    return false;
}

static bool subsection_fits(const char *key, const char *begin, const char *end)
{
    char name[TEXT_MAX + 1];

    *(char *)mempcpy(name, begin, (size_t)(end - begin)) = '\0';
    if (str_starts(key, "remote."))
        return is_url(name);
    if (str_starts(key, "submodule.") && (strstr(name, "..") || name[0] == '/'))
        return false;
    return name[0] && name[0] != '-';
}

static bool key_fits(const char *pattern, const char *key)
{
    const char *star = strchr(pattern, '*'), *last = strrchr(key, '.');

    if (!star)
        return str_equal(pattern, key);
    if (strncmp(pattern, key, (size_t)(star - pattern)) != 0)
        return false;

    const char *rest = key + (star - pattern);

    if (!star[1])
        return last < rest;
    return last >= rest && (str_equal(star + 1, ".*") || str_equal(star + 1, last)) &&
           subsection_fits(key, rest, last);
}

static const struct row *find(const struct row *rows, size_t count, const char *key)
{
    if (!is_plain(key))
        return NULL;
    for (size_t i = 0; i < count; i++)
        if (rows[i].key[0] == key[0] && key_fits(rows[i].key, key))
            return &rows[i];
    return NULL;
}

static const struct row *find_harmless(const char *key)
{
    const struct row *row = find(personal, ARRAY_LEN(personal), key);

    return row ? row : find(local, ARRAY_LEN(local), key);
}

bool git_key_is_listed(const char *key)
{
    return find_harmless(key) != NULL;
}

bool git_key_is_harmless(const char *key, const char *value)
{
    const struct row *row = find_harmless(key);

    return row && value_fits(row, value);
}

bool git_key_comes_along(const char *key, const char *value)
{
    const struct row *row = find(personal, ARRAY_LEN(personal), key);

    return row && value_fits(row, value);
}

bool git_entry_is_allowed(const struct git_entry *entry, const char *worktree)
{
    if (str_equal(entry->key, "core.worktree"))
        return worktree && entry->value && str_equal(entry->value, worktree);
    return git_key_is_harmless(entry->key, entry->value);
}

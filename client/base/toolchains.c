/* An installer's folder often holds credentials beside its programs, so the table names what may be
 * read, never what may not. Caches and settings go to the jail's own HOME, where they are writable:
 * that is why CARGO_HOME and GOPATH are looked at, but not passed on. */
#include "client/base/toolchains.h"

#include "client/base/options.h"
#include "client/base/workspace_at.h"
#include "lib/base/layout.h"
#include "lib/base/strv.h"

#include <fnmatch.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define GRANTS_MAX 128

/* A toolchain is in use if a folder on PATH lies in ROOT/`programs`, or has the file `marker`. */
static const struct toolchain {
    const char *variable, *folder; /* ROOT: this variable, or else this folder in the home */
    const char *programs, *marker;
    const char *inside[8];  /* patterns of the names in ROOT to grant; never ROOT itself */
    const char *beside[11]; /* more to grant, relative to the parent of the folder on PATH */
    bool grant_links;       /* also links in the folder on PATH to ROOT/NAME/bin, and that NAME */
    bool pass_root;         /* set `variable` to ROOT */
    const char *choice;     /* the variable that selects a version */
} toolchains[] = {
    { "PYENV_ROOT", ".pyenv", .programs = "", .pass_root = true, .choice = "PYENV_VERSION",
      .inside = { "bin", "libexec", "plugins", "pyenv.d", "shims", "version", "versions" } },
    { "NVM_DIR", ".nvm", .programs = "/versions", .beside = { "bin", "lib", "include", "share" } },
    { "CARGO_HOME", ".cargo", .programs = "/bin", .inside = { "bin" } },
    { "RUSTUP_HOME", ".rustup", .programs = "/toolchains", .marker = "rustup", .pass_root = true,
      .choice = "RUSTUP_TOOLCHAIN", .inside = { "toolchains", "settings.toml", "update-hashes" } },
    { "UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", .programs = "", .marker = "uv",
      .pass_root = true, .grant_links = true, .inside = { "cpython-*", "pypy-*", "graalpy-*" },
      .beside = { "bin/uv", "bin/uvx" } },
    { "UV_TOOL_DIR", ".local/share/uv/tools", .marker = "uv", .grant_links = true },
    { "GOPATH", "go", .programs = "/bin", .inside = { "bin" } },
    /* Go itself, wherever unpacked: its ROOT is the parent of the folder on PATH. */
    { .marker = "../src/runtime/go_tls.h",
      .beside = { "bin/go", "bin/gofmt", "pkg", "src", "lib/time", "lib/wasm", "lib/fips140",
                  "misc/wasm", "go.env", "VERSION" } },
    { "SDKMAN_CANDIDATES_DIR", ".sdkman/candidates", .programs = "", .pass_root = true,
      .beside = { "" } },
};

/* Passed on if the jail can see the folder that they name. */
static const char *const folder_variables[] = { "JAVA_HOME", "GOROOT", "VIRTUAL_ENV" };

struct search {
    json_t *request;
    const char *home;
    struct strv seen;    /* what the jail can see so far */
    struct strv entries; /* of the caller's PATH */
    size_t granted;
};

static bool is_seen(const struct search *search, const char *path)
{
    STRV_FOREACH (folder, &search->seen)
        if (path_within(path, *folder))
            return true;
    return false;
}

/* An earlier call may have planted links in a folder on PATH, so all but a regular file must really
 * lie below `root`. A root that holds the home is none, whatever a variable says. */
static bool is_part_of(const struct search *search, const char *path, const char *root)
{
    struct stat status;

    if (lstat(path, &status) < 0)
        return false;
    if (S_ISREG(status.st_mode))
        return true;

    AUTO_FREE char *real = realpath(path, NULL);
    AUTO_FREE char *real_root = realpath(root, NULL);
    AUTO_FREE char *home = realpath(search->home, NULL);
    return real && real_root && path_within(real, real_root) && !str_equal(real, real_root) &&
           !(home && path_within(home, real_root));
}

/* Returns whether the jail will see `path`. */
static bool grant(struct search *search, const char *path, const char *root)
{
    if (is_seen(search, path))
        return true;
    if (!is_part_of(search, path, root) || search->granted == GRANTS_MAX ||
        json_array_append_new(options_member(search->request, "read", json_array),
                              json_string(path)) < 0)
        return false;
    search->granted++;
    strv_add(&search->seen, path);
    return true;
}

static bool grant_inside(struct search *search, const char *const *patterns, const char *root)
{
    AUTO_CLOSEDIR DIR *folder = *patterns ? opendir(root) : NULL;
    bool any = false;

    for (const struct dirent *file; folder && (file = readdir(folder));) {
        AUTO_FREE char *path = must_printf("%s/%s", root, file->d_name);
        for (const char *const *pattern = patterns; *pattern; pattern++)
            any |= fnmatch(*pattern, file->d_name, 0) == 0 && grant(search, path, root);
    }
    return any;
}

static void grant_links(struct search *search, const char *entry, const char *root)
{
    AUTO_FREE char *real_root = realpath(root, NULL);
    AUTO_CLOSEDIR DIR *folder = real_root ? opendir(entry) : NULL;

    for (const struct dirent *file; folder && (file = readdir(folder));) {
        AUTO_FREE char *link = must_printf("%s/%s", entry, file->d_name);
        AUTO_FREE char *target = file->d_type == DT_LNK ? realpath(link, NULL) : NULL;
        if (!target || !path_within(target, real_root))
            continue;

        const char *below = target + strlen(real_root);
        if (fnmatch("/*/bin/*", below, FNM_PATHNAME) != 0)
            continue;

        AUTO_FREE char *package =
            must_printf("%s%.*s", root, (int)strcspn(below + 1, "/") + 1, below);
        if (grant(search, package, root))
            grant(search, link, root);
    }
}

static char *trim_slashes(char *path)
{
    for (size_t length = strlen(path); length > 1 && path[length - 1] == '/'; length--)
        path[length - 1] = '\0';
    return path;
}

static bool belongs_to(const struct search *search, const struct toolchain *toolchain,
                       const char *root, const char *entry)
{
    if (root && toolchain->programs) {
        AUTO_FREE char *programs = must_printf("%s%s", root, toolchain->programs);
        if (path_within(entry, programs))
            return true;
    }
    if (!toolchain->marker || !(root || path_within(entry, search->home)))
        return false;

    AUTO_FREE char *marker = must_printf("%s/%s", entry, toolchain->marker);
    return access(marker, F_OK) == 0;
}

static void pass_folder(json_t *request, const char *variable, const char *folder)
{
    AUTO_FREE char *in_jail = path_in_jail(request, folder);

    options_default_variable(request, variable, in_jail);
}

static void add_toolchain(struct search *search, const struct toolchain *toolchain)
{
    const char *named = toolchain->variable ? getenv(toolchain->variable) : NULL;
    AUTO_FREE char *root = NULL;

    if (named && named[0] == '/')
        root = trim_slashes(must_strdup(named));
    else if (toolchain->folder)
        root = must_printf("%s/%s", search->home, toolchain->folder);

    STRV_FOREACH (entry, &search->entries) {
        if (!belongs_to(search, toolchain, root, *entry))
            continue;

        AUTO_FREE char *copy = must_strdup(*entry);
        const char *parent = dirname(copy);
        const char *own = root ? root : parent;
        bool found = grant_inside(search, toolchain->inside, own);
        for (const char *const *name = toolchain->beside; *name; name++) {
            AUTO_FREE char *path = must_printf("%s/%s", parent, *name);
            found |= grant(search, trim_slashes(path), own);
        }
        if (toolchain->grant_links)
            grant_links(search, *entry, own);
        if (found && toolchain->pass_root && access(own, F_OK) == 0)
            pass_folder(search->request, toolchain->variable, own);
        if (toolchain->choice)
            options_default_variable(search->request, toolchain->choice, getenv(toolchain->choice));
    }
}

static void add_entries(struct strv *entries, const char *path)
{
    AUTO_FREE char *copy = must_strdup(path);

    for (char *rest = copy, *entry; (entry = strsep(&rest, ":"));)
        if (entry[0] == '/' && !strv_contains(entries, trim_slashes(entry)))
            strv_add(entries, entry);
}

/* Whether the jail can see the folder, or a program in it that was granted alone. */
static bool is_useful(const struct search *search, const char *entry)
{
    size_t length = strlen(entry);

    STRV_FOREACH (path, &search->seen)
        if (path_within(*path, entry) && strrchr(*path, '/') == *path + length &&
            !str_equal(*path, search->seen.items[0]))
            return true;
    return is_seen(search, entry);
}

/* The caller's PATH in its order, less what the jail cannot see, then the rest of the jail's. */
static void add_environment(const struct search *search, json_t *request)
{
    AUTO_STRV struct strv standard = { 0 };
    AUTO_STRV struct strv kept = { 0 };
    AUTO_FREE char *path = NULL;

    for (size_t i = 0; i < ARRAY_LEN(folder_variables); i++) {
        const char *folder = getenv(folder_variables[i]);
        if (folder && is_seen(search, folder))
            pass_folder(request, folder_variables[i], folder);
    }
    add_entries(&standard, JAIL_PATH);
    STRV_FOREACH (entry, &search->entries)
        if (strv_contains(&standard, *entry) || is_useful(search, *entry))
            strv_add(&kept, *entry);
    add_entries(&kept, JAIL_PATH);
    if (kept.count == standard.count)
        return;
    STRV_FOREACH (entry, &kept) {
        AUTO_FREE char *before = path;
        AUTO_FREE char *in_jail = path_in_jail(request, *entry);
        path = before ? must_printf("%s:%s", before, in_jail) : must_strdup(in_jail);
    }
    options_default_variable(request, "PATH", path);
}

static void add_seen(struct search *search, const json_t *path)
{
    if (json_is_string(path))
        strv_take(&search->seen, trim_slashes(must_strdup(json_string_value(path))));
    for (size_t i = 0; i < json_array_size(path); i++)
        strv_take(&search->seen,
                  trim_slashes(must_strdup(json_string_value(json_array_get(path, i)))));
}

json_t *toolchains_add(json_t *request)
{
    const char *path = getenv("PATH");
    const char *named_home = json_string_value(json_object_get(request, "callerHome"));
    AUTO_FREE char *home = named_home ? trim_slashes(must_strdup(named_home)) : NULL;
    struct search search = { .request = request, .home = home };
    json_auto_t *fallback = must(json_deep_copy(request));

    add_entries(&search.entries, path ? path : "");
    add_seen(&search, json_object_get(request, "workspace")); /* first: see is_useful */
    add_seen(&search, json_object_get(request, "read"));
    add_seen(&search, json_object_get(request, "write"));
    add_seen(&search, json_object_get(request, "cache"));
    strv_add(&search.seen, "/usr");
    add_environment(&search, fallback);

    for (size_t i = 0; home && i < ARRAY_LEN(toolchains); i++)
        add_toolchain(&search, &toolchains[i]);
    add_environment(&search, request);
    strv_done(&search.seen);
    strv_done(&search.entries);
    return search.granted > 0 ? json_incref(fallback) : NULL;
}

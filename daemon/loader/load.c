#include "daemon/loader/load.h"

#include "daemon/loader/certificates.h"
#include "daemon/loader/spellings.h"
#include "lib/base/layout.h"
#include "lib/policy/file.h"
#include "proto/platform.h"

#include <errno.h>
#include <fnmatch.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define FILES_MAX 256 /* each is a rule in every call's spec */

/* Whether the glob can name `path`, a folder above it or something below it. */
static bool overlaps(const char *pattern, const char *path)
{
    AUTO_FREE char *patterns = must_strdup(pattern);
    AUTO_FREE char *names = must_strdup(path);
    char *more_patterns = patterns, *more_names = names;

    for (;;) {
        const char *one = strtok_r(more_patterns, "/", &more_patterns);
        const char *name = strtok_r(more_names, "/", &more_names);
        if (!one || !name)
            return true;
        if (fnmatch(one, name, 0) != 0)
            return false;
    }
}

static int read_view(const char *shipped, struct settings *settings, struct error *err)
{
    static const char *const own[] = { "/tmp", "/var/tmp",   "/dev",    "/proc",
                                       "/run", JAIL_SCRATCH, "/sys/fs", "/etc/passwd" };
    AUTO_FREE char *path = must_printf("%s/view.list", shipped);
    AUTO_FREE char *text = NULL;
    size_t size;

    if (file_load(path, POLICY_FILE_MAX, false, &text, &size, err) < 0)
        return -err->code;
    for (char *rest = text, *line; (line = strtok_r(rest, "\r\n", &rest));) {
        if (line[0] != '#' && line[0] != '/')
            return error_set(err, EINVAL, "%s: \"%s\" is not an absolute path", path, line);
        if (line[0] == '/')
            strv_add(&settings->view, line);
    }
    strv_add_all(&settings->view, &settings->config->view);
    STRV_FOREACH (shown, &settings->view)
        for (size_t i = 0; i < ARRAY_LEN(own); i++)
            if (overlaps(*shown, own[i]))
                return error_set(err, EINVAL,
                                 "\"view\" cannot have %s: a jail never sees the host's %s", *shown,
                                 own[i]);
    return 0;
}

/* What is no link is guarded with the folder around it. */
static void add_if_link(struct strv *files, const char *path)
{
    struct stat status;

    if (lstat(path, &status) == 0 && S_ISLNK(status.st_mode))
        spellings_add(files, path);
}

static int add_links(struct strv *files, const char *folder, const char *suffix, struct error *err)
{
    AUTO_STRV struct strv names = { 0 };
    int r = file_list(folder, suffix, false, &names, err);

    STRV_FOREACH (name, &names) {
        AUTO_FREE char *path = must_printf("%s/%s%s", folder, *name, suffix);
        add_if_link(files, path);
    }
    return r;
}

static int list_files(const char *config_path, const struct strv *folders, struct strv *files,
                      struct error *err)
{
    spellings_add(files, config_path);
    STRV_FOREACH (folder, folders) {
        AUTO_FREE char *lists = must_printf("%s/syscalls", *folder);
        spellings_add(files, *folder);
        add_if_link(files, lists);
        if (add_links(files, *folder, ".json", err) < 0 ||
            add_links(files, *folder, ".list", err) < 0 ||
            add_links(files, lists, ".list", err) < 0)
            return -err->code;
        if (files->count > FILES_MAX)
            return error_set(err, EINVAL,
                             "the links in %s make more than %d paths to guard: copy the files, or "
                             "link the folder as a whole",
                             *folder, FILES_MAX);
    }
    return 0;
}

/* A tool that has /tmp could else swap the socket of a supervisor that starts later. The folder is
 * made at once, so that no tool makes it. One that is another user's gets no socket. */
static void hide_user_sockets(struct settings *settings)
{
    AUTO_FREE char *folder = must_printf("/tmp/" USER_TMP_FOLDER, geteuid());
    struct stat status;

    mkdir(folder, 0700);
    if (lstat(folder, &status) == 0 && S_ISDIR(status.st_mode) && status.st_uid == geteuid())
        spellings_add(&settings->state_dirs, folder);
}

static void list_own_paths(struct settings *settings)
{
    static const char *const programs[] = { LAYOUT_DAEMON, LAYOUT_HELPERS, "bin/tooljail",
                                            "bin/tooljail-shell" };

    for (size_t i = 0; i < ARRAY_LEN(programs); i++) {
        AUTO_FREE char *path = must_printf("%s%s", platform.prefix, programs[i]);
        spellings_add(&settings->own_files, path);
    }
    spellings_add(&settings->state_dirs, DEFAULT_STATE_DIR);
    if (platform.is_rootless && platform.default_state_dir[0])
        spellings_add(&settings->state_dirs, platform.default_state_dir);
    if (!str_equal(platform.home_state_dir, platform.default_state_dir))
        spellings_add(&settings->state_dirs, platform.home_state_dir);
    if (platform.is_rootless)
        hide_user_sockets(settings);
    if (platform.state_dir[0])
        spellings_add(&settings->state_dirs, platform.state_dir);
    if (settings->config->upstream_proxy && strchr(settings->config->upstream_proxy, '@'))
        spellings_add(&settings->hidden_files, platform.config_path);
}

static int read_max_running(int64_t *running, struct error *err)
{
    if (platform.max_running[0] &&
        (unit_parse(UNIT_COUNT, platform.max_running, running, err) < 0 || *running < 1))
        return error_set(err, EINVAL, "--max-running takes a positive number, not \"%s\"",
                         platform.max_running);
    return 0;
}

int load_files(struct settings *settings, struct error *err)
{
    AUTO_STRV struct strv files = { 0 };
    AUTO_STRV struct strv folders = { 0 };

    if (config_load(platform.config_path, platform.config_optional, &settings->config, err) < 0 ||
        read_max_running(&settings->config->budget.running, err) < 0)
        return -err->code;
    strv_take(&folders, must_printf("%s" LAYOUT_POLICIES, platform.prefix));
    strv_add(&folders, settings->config->policy_dir);
    if (policy_set_load(&folders, true, &settings->policies, err) < 0 ||
        filter_set_load(&folders, &settings->filters, err) < 0 ||
        read_view(folders.items[0], settings, err) < 0 ||
        list_files(platform.config_path, &folders, &files, err) < 0 ||
        certificates_load(settings, &files, err) < 0)
        return -err->code;
    list_own_paths(settings);
    strv_add_all(&settings->own_files, &files);
    for (size_t i = 0; i < settings->policies.count; i++) {
        const struct policy *policy = settings->policies.items[i];
        if (!filter_set_find(&settings->filters, policy->syscalls, err))
            return error_set(err, EINVAL, "%s: %s", policy->syscalls_origin, err->message);
    }
    return 0;
}

int load_view(struct settings *settings, int watch_fd, struct error *err)
{
    strv_done(&settings->view_paths);
    strv_done(&settings->watch.patterns);
    if (watch_fd >= 0 && view_watch_add(watch_fd, &settings->view, &settings->watch, err) < 0)
        return -err->code;
    STRV_FOREACH (pattern, &settings->view) {
        glob_t found = { 0 };
        if (glob(*pattern, 0, NULL, &found) == 0)
            for (size_t i = 0; i < found.gl_pathc; i++)
                strv_add(&settings->view_paths, found.gl_pathv[i]);
        globfree(&found);
    }
    return 0;
}

#include "client/shell/claude.h"

#include "client/base/script.h"
#include "client/shell/reach.h"
#include "client/shell/settings.h"

#include <errno.h>
#include <fnmatch.h>
#include <sha2.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ENDING " && pwd -P >| "

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value && *value ? value : NULL;
}

static bool cut_ending(char *script)
{
    char *last = NULL;

    for (char *at = script; (at = strstr(at, ENDING)); at++)
        last = at;
    if (!last)
        return false;

    const char *file = last + strlen(ENDING);
    if (fnmatch("/*claude-*-cwd", file, 0) != 0 && fnmatch("'/*claude-*-cwd'", file, 0) != 0)
        return false;
    *last = 0;
    return true;
}

enum caller claude_recognise(char *script)
{
    if (cut_ending(script))
        return CALLER_BASH_TOOL;
    if (!variable("CLAUDECODE") || !variable("CLAUDE_CODE_SHELL_PREFIX"))
        return CALLER_OTHER;
    return variable("CLAUDE_PROJECT_DIR") ? CALLER_HELPER : CALLER_BASH_TOOL;
}

/* Claude Code enters the folder by its path, which may lead elsewhere by now. Its own current
 * folder is held by the kernel. An MCP server gets no CLAUDE_PID, but is Claude Code's child. */
static int check_workspace(const char *workspace, struct error *err)
{
    const char *pid = variable("CLAUDE_PID");
    AUTO_FREE char *link =
        pid ? must_printf("/proc/%s/cwd", pid) : must_printf("/proc/%d/cwd", getppid());
    AUTO_FREE char *own = NULL;

    if (!variable("CLAUDECODE"))
        return 0;
    own = realpath(link, NULL);
    if (!own)
        return error_system(err, errno, "cannot find Claude Code's folder, %s", link);
    if (!path_within(workspace, own))
        return error_set(err, EPERM,
                         "the command was started in %s, outside Claude Code's folder %s; if that "
                         "was moved, start Claude Code again",
                         workspace, own);
    return 0;
}

static int check_own_folder(const json_t *plan, const char *folder, const char *advice,
                            struct error *err)
{
    const char *grant = reach_grant_within(plan, folder);

    if (grant)
        return error_set(err, EPERM, "tools could write %s, which is Claude Code's own; %s", grant,
                         advice);
    return reach_refuse(plan, folder, NULL, "Claude Code's folder", advice, err);
}

/* Commands' output and the file with the new folder are kept there, and read on the host. */
static int check_temporary(const json_t *plan, struct error *err)
{
    static const char *const names[] = { "CLAUDE_CODE_TMPDIR", "TMPDIR", "TMP", "TEMP" };
    const char *top = NULL;

    for (size_t i = 0; !top && i < ARRAY_LEN(names); i++)
        top = variable(names[i]);

    AUTO_FREE char *folder = must_printf("%s/claude-%u", top ? top : "/tmp", getuid());
    return check_own_folder(plan, folder, "grant less, or move it with CLAUDE_CODE_TMPDIR", err);
}

/* The files may be links to ones that are not guarded. */
static int check_settings(const json_t *plan, const char *folder, struct error *err)
{
    static const char *const names[] = { "settings.json", "settings.local.json" };
    AUTO_FREE char *real = realpath(folder, NULL);

    for (size_t i = 0; real && i < ARRAY_LEN(names); i++) {
        AUTO_FREE char *path = must_printf("%s/%s", real, names[i]);
        if (reach_refuse(plan, path, real, "the settings file",
                         "put a copy in the place of the link", err) < 0)
            return -err->code;
    }
    return 0;
}

static int check_project(const json_t *plan, const char *workspace, struct error *err)
{
    AUTO_FREE char *folder = must_printf("%s/.claude", workspace);
    const char *grant = reach_grant_within(plan, folder);

    if (grant)
        return error_set(err, EPERM,
                         "tools could write %s, where Claude Code finds its settings; grant less",
                         grant);
    if (reach_changes_workspace(plan) && !reach_protects(plan, workspace, ".claude"))
        return error_set(err, EPERM,
                         "the policy lets tools write %s, and so switch the jail off; use one that "
                         "protects it, such as `workspace`, or add --stage",
                         folder);
    return check_settings(plan, folder, err);
}

/* Claude Code looks the prefix up again for every command. */
static int check_prefix(const json_t *plan, struct error *err)
{
    static const char advice[] = "give CLAUDE_CODE_SHELL_PREFIX the full path of an installed one";
    const char *prefix = variable("CLAUDE_CODE_SHELL_PREFIX");
    AUTO_FREE char *search = must_strdup(variable("PATH") ? variable("PATH") : "");

    if (!prefix || strchr(prefix, '/'))
        return prefix ? reach_refuse(plan, prefix, NULL, "the program", advice, err) : 0;
    for (char *rest = search, *folder; (folder = strsep(&rest, ":"));) {
        AUTO_FREE char *path = must_printf("%s/%s", *folder ? folder : ".", prefix);
        if (reach_refuse(plan, path, NULL, "the program", advice, err) < 0)
            return -err->code;
        if (access(path, X_OK) == 0)
            break;
    }
    return 0;
}

int claude_check(const json_t *plan, const char *workspace, struct error *err)
{
    AUTO_FREE char *config = settings_place("CLAUDE_CONFIG_DIR", ".claude", err);

    if (!config || check_workspace(workspace, err) < 0 || check_temporary(plan, err) < 0 ||
        check_own_folder(plan, config, "grant less, or work in another folder", err) < 0 ||
        check_settings(plan, config, err) < 0 || check_project(plan, workspace, err) < 0)
        return -err->code;
    return check_prefix(plan, err);
}

bool claude_lacks_folder(const json_t *plan)
{
    struct stat status;

    return reach_changes_workspace(plan) && lstat(".claude", &status) < 0 &&
           (access(".", W_OK) == 0 || errno != EROFS);
}

int claude_make_folder(struct error *err)
{
    struct stat workspace;

    if (mkdir(".claude", 0777) < 0)
        return errno == EEXIST ? 0 : error_system(err, errno, "cannot make .claude");
    if (geteuid() == 0 &&
        (stat(".", &workspace) < 0 || lchown(".claude", workspace.st_uid, workspace.st_gid) < 0))
        return error_system(err, errno, "cannot give .claude to the workspace's owner");
    return 0;
}

void claude_keep_apart(json_t *request)
{
    const char *conversation = variable("CLAUDE_CODE_SESSION_ID");
    char digest[SHA256_DIGEST_STRING_LENGTH];

    if (conversation)
        script_keep_apart(request,
                          SHA256Data((const uint8_t *)conversation, strlen(conversation), digest));
}

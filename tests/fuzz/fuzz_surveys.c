/* All that looks through a caller's files before a call: the survey of the workspace /w, the search
 * for toolchains, and the shell's options. The input is a tree (tree.h), after lines with a
 * variable each.
 *
 * The survey finds only absolute paths, which the worker can take. No toolchain gets the whole home
 * granted, or anything to write. */
#include "client/base/toolchains.h"
#include "client/shell/settings.h"
#include "helper/survey/harmless.h"
#include "helper/survey/survey.h"
#include "tests/fuzz/tree.h"

#include <time.h>

#define HOME "/home/u"
#define VARIABLES_MAX 16

__typeof__(clock_gettime) REAL(clock_gettime);

/* No file is too new for a stamp, so the same input takes the same way. */
int STAND_IN(clock_gettime)(clockid_t clock, struct timespec *now)
{
    int r = REAL(clock_gettime)(clock, now);

    now->tv_sec += clock == CLOCK_REALTIME_COARSE ? 60 : 0;
    return r;
}

/* As pid 1 does after a command, for files that a tool has made. */
static void judge(const struct jail_spec *spec, const struct findings *findings)
{
    __attribute__((cleanup(mount_plan_done))) struct mount_plan plan = { 0 };
    struct error err;

    require(mount_plan_grants(spec, scratch_fd(), &plan, &err) == 0);
    for (size_t i = 0; i < findings->count; i++)
        if (findings->items[i].kind <= FOUND_HEAD)
            finding_is_harmless(&plan, findings->items[i].kind, findings->items[i].path);
}

static void try_workspace(void)
{
    struct jail_spec spec = { .n = { .any_path = true, .workspace_writable = true },
                              .socket = must_strdup(""),
                              .caller_home = must_strdup(HOME) };
    AUTO_FINDINGS struct findings findings = { 0 }, copy = { 0 };
    struct pack stamps = { 0 }, packed = { 0 };
    struct error err;

    jail_spec_add_rule(&spec, RULE_WORKSPACE, "/w", "rule", 0);
    jail_spec_add_rule(&spec, RULE_PROTECT, ".git/config", "rule", 0);
    jail_spec_add_rule(&spec, RULE_PROTECT, ".git/hooks", "rule", 0);
    jail_spec_add_rule(&spec, RULE_HIDE, "**/*.key", "rule", 0);
    if (survey_host(&spec, &findings, &stamps, &err) == 0) {
        judge(&spec, &findings);
        findings_pack(&findings, &packed);
        struct unpack from = { .at = packed.data, .left = packed.size };
        findings_unpack(&from, &copy);
        require(!from.bad && findings_equal(&findings, &copy));
        require(findings_add_rules(&copy, &spec, &err) == 0);
    }
    free(stamps.data);
    free(packed.data);
    jail_spec_done(&spec);
}

static void try_toolchains(void)
{
    __attribute__((cleanup(toolchains_done))) struct toolchains toolchains;
    json_auto_t *request = must(json_pack("{ss ss}", "workspace", "/w", "callerHome", HOME));
    const json_t *path = NULL;
    size_t i = 0;

    json_decref(toolchains_add(&toolchains, request, (char *[]){ NULL }));
    require(!json_object_get(request, "write"));
    json_array_foreach (json_object_get(request, "read"), i, path)
        require(json_is_string(path) && !path_within(HOME, json_string_value(path)));
}

static void try_shell_options(void)
{
    __attribute__((cleanup(settings_done))) struct settings settings;
    struct error err;

    if (settings_load(&settings, &err) == 0)
        require(!settings.options.operands[0] && !json_object_get(settings.options.request, "id"));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_STRV struct strv variables = { 0 };
    char **real_variables = environ;
    struct unpack lines = tree_enter(data, size);

    json_object_seed(1);
    strv_add(&variables, "HOME=" HOME);
    while (lines.left > 0 && variables.count < VARIABLES_MAX)
        strv_take(&variables, text_of(next_line(&lines)));
    environ = variables.items;
    if (access("/w", F_OK) == 0)
        try_workspace();
    if (getenv("PATH"))
        try_toolchains();
    if (getenv(SETTINGS_VARIABLE))
        try_shell_options();
    environ = real_variables;
    tree_leave();
    return 0;
}

/* A call with a cache gets no standby jail, so a cache is left out wherever it cannot help. */
#include "client/base/toolchains_caches.h"

#include "client/base/options.h"
#include "lib/base/layout.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LIST(...) ((const char *const[]){ __VA_ARGS__, NULL })
#define CACHES_MAX 32 /* of a request */
#define MAVEN_OPTION "-Dmaven.repo.local="

static const struct cache {
    const char *const *markers; /* one of these is in the workspace */
    const char *needle;         /* and holds this, unless it has no packages to fetch */
    struct {
        const char *variable, *below;
    } places[3];             /* the first variable that is set says where the cache is */
    const char *usual;       /* else it is here in the home */
    const char *variable;    /* tells the jail where, if that is not the usual place */
    const char *option;      /* stands before the path in that variable */
    bool names_parent;       /* the variable names the folder above */
    const char *const *hide; /* what the program keeps there besides packages */
} caches[] = {
    { LIST("go.mod", "go.work"), .usual = "go/pkg/mod", .variable = "GOMODCACHE",
      .places = { { "GOMODCACHE", "" }, { "GOPATH", "/pkg/mod" } },
      .hide = LIST("cache/vcs") }, /* clones, whose remotes may have passwords */
    { LIST("Cargo.toml"), "dependencies", .usual = ".cargo/registry", .variable = "CARGO_HOME",
      .places = { { "CARGO_HOME", "/registry" } }, .names_parent = true },
    { LIST("Cargo.lock"), "\"git+", .usual = ".cargo/git", .variable = "CARGO_HOME",
      .places = { { "CARGO_HOME", "/git" } }, .names_parent = true },
    { LIST("pom.xml"), .usual = ".m2/repository", .variable = "MAVEN_OPTS", .option = MAVEN_OPTION,
      .places = { { "MAVEN_OPTS", "" } } },
    { LIST("mvnw"), .usual = ".m2/wrapper/dists" },
    /* Its database names the host's paths, where the jail has every cache too, read-only. */
    { LIST(".pre-commit-config.yaml"), .usual = ".cache/pre-commit", .variable = "PRE_COMMIT_HOME",
      .places = { { "PRE_COMMIT_HOME", "" }, { "XDG_CACHE_HOME", "/pre-commit" } },
      .hide = LIST("patch*", "pre-commit.log") }, /* unstaged changes of any repository */
    { LIST("playwright.config.*", "node_modules/playwright-core", "node_modules/@playwright",
           ".venv/bin/playwright"),
      .usual = ".cache/ms-playwright", .variable = "PLAYWRIGHT_BROWSERS_PATH",
      .places = { { "PLAYWRIGHT_BROWSERS_PATH", "" }, { "XDG_CACHE_HOME", "/ms-playwright" } },
      .hide = LIST("mcp-*", "daemon") }, /* browser profiles */
    { LIST("pnpm-lock.yaml"), .usual = ".local/share/pnpm/store",
      .variable = "npm_config_store_dir",
      .places = { { "npm_config_store_dir", "" },
                  { "PNPM_HOME", "/store" },
                  { "XDG_DATA_HOME", "/pnpm/store" } } },
};

/* Commands that start no build and no hook. */
static const char *const plain_programs[] = { "cat",  "cp",    "diff",  "echo", "grep",
                                              "head", "ls",    "mkdir", "mv",   "pwd",
                                              "rg",   "rm",    "sed",   "stat", "tail",
                                              "tee",  "touch", "true",  "wc",   NULL };
static const char *const plain_git[] = { "add",      "blame",     "diff", "grep",   "log",
                                         "ls-files", "rev-parse", "show", "status", NULL };

static bool is_one_of(const char *word, const char *const *words)
{
    for (; word && *words; words++)
        if (str_equal(word, *words))
            return true;
    return false;
}

static bool is_plain(const char *program, const char *verb)
{
    const char *slash = strrchr(program, '/');
    bool is_system = str_starts(program, "/usr/bin/") || str_starts(program, "/bin/");
    const char *name = is_system ? slash + 1 : program;

    return is_one_of(name, plain_programs) ||
           (str_equal(name, "git") && is_one_of(verb, plain_git));
}

/* Also looks into `sh -c SCRIPT`, if that is one simple command. */
static bool needs_none(char *const *command)
{
    if (!command[0])
        return false;
    if (!is_one_of(command[0], LIST("sh", "bash", "/bin/sh", "/bin/bash")) || !command[1] ||
        !str_equal(command[1], "-c") || !command[2] || strpbrk(command[2], ";&|(`\n"))
        return is_plain(command[0], command[1]);

    AUTO_FREE char *script = must_strdup(command[2]);
    char *rest = NULL;
    const char *program = strtok_r(script, " ", &rest);
    return program && is_plain(program, strtok_r(NULL, " ", &rest));
}

static bool is_used(const struct survey *survey, const struct cache *cache)
{
    AUTO_STRV struct strv markers = { 0 };

    survey_list_parts(survey->workspace, cache->markers, &markers);
    if (markers.count == 0 || !cache->needle)
        return markers.count > 0;

    AUTO_FREE char *text = survey_read(markers.items[0]);
    return !text || strstr(text, cache->needle) || strstr(text, "[workspace]");
}

/* Where the caller's variables put the cache, or NULL. */
static char *find_named(const struct cache *cache)
{
    for (size_t i = 0; i < ARRAY_LEN(cache->places) && cache->places[i].variable; i++) {
        const char *value = getenv(cache->places[i].variable);
        if (value && cache->option && (value = strstr(value, cache->option)))
            value += strlen(cache->option);
        if (value && value[0] == '/')
            return must_printf("%.*s%s", (int)strcspn(value, cache->option ? " " : ":"), value,
                               cache->places[i].below);
    }
    return NULL;
}

static bool overlaps(const char *folder, const struct strv *others)
{
    return path_within_any(folder, others) || path_above_any(folder, others);
}

static bool is_empty(const char *folder)
{
    AUTO_CLOSEDIR DIR *stream = opendir(folder);

    for (const struct dirent *file; stream && (file = readdir(stream));)
        if (!str_equal(file->d_name, ".") && !str_equal(file->d_name, ".."))
            return false;
    return true;
}

/* The supervisor moves a cache that lies below the home, as the request spells that. */
static void pass_place(struct survey *survey, const struct cache *cache, const char *folder)
{
    const char *home = json_string_value(json_object_get(survey->request, "callerHome"));
    bool moves = home && path_is_tidy(home) && path_within(folder, home);
    AUTO_FREE char *value =
        must_printf("%s%s%s", cache->option ? cache->option : "", moves ? JAIL_HOME : "",
                    folder + (moves ? strlen(home) : 0));

    if (!cache->variable || (moves && str_equal(folder + strlen(home) + 1, cache->usual)))
        return;
    if (cache->names_parent)
        *strrchr(value, '/') = '\0';
    options_default_variable(survey->request, cache->variable, value);
}

static void add_cache(struct survey *survey, const struct cache *cache)
{
    AUTO_FREE char *named = find_named(cache);
    AUTO_FREE char *folder = survey_folder(survey, named, cache->usual);

    if (!folder || !is_used(survey, cache) || is_empty(folder) ||
        overlaps(folder, &survey->written) || overlaps(folder, &survey->caches) ||
        survey->caches.count >= CACHES_MAX)
        return;
    if (!survey_hide_parts(survey, folder, cache->hide)) {
        survey_notice(survey,
                      "the cache %s is left out, since it has too many private files (%s) to "
                      "hide; delete them, or add --cache %s",
                      folder, cache->hide[0], folder);
    } else if (survey_add(survey, "cache", folder)) {
        strv_add(&survey->caches, folder);
        pass_place(survey, cache, folder);
    }
}

void toolchains_add_caches(struct survey *survey, char *const *command)
{
    bool is_moved[ARRAY_LEN(caches)];

    /* A lasting home has caches of its own, which these would cover. */
    if (!survey->workspace || json_object_get(survey->request, "home") || needs_none(command))
        return;
    for (size_t i = 0; i < ARRAY_LEN(caches); i++)
        is_moved[i] = caches[i].variable && !caches[i].option &&
                      options_sets_variable(survey->request, caches[i].variable);
    for (size_t i = 0; i < ARRAY_LEN(caches); i++)
        if (!is_moved[i])
            add_cache(survey, &caches[i]);
}

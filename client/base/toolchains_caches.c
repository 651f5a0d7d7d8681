/* A call with a cache gets no standby jail, so a cache is left out wherever it cannot help. */
#include "client/base/toolchains_caches.h"

#include "client/base/options.h"
#include "client/base/toolchains_command.h"
#include "lib/base/layout.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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
    { LIST("go.mod", "go.work", "*/go.mod"), .usual = "go/pkg/mod", .variable = "GOMODCACHE",
      .places = { { "GOMODCACHE", "" }, { "GOPATH", "/pkg/mod" } },
      .hide = LIST("cache/vcs") }, /* clones, whose remotes may have passwords */
    { LIST("Cargo.toml"), "dependencies", .usual = ".cargo/registry", .variable = "CARGO_HOME",
      .places = { { "CARGO_HOME", "/registry" } }, .names_parent = true },
    { LIST("Cargo.lock"), "\"git+", .usual = ".cargo/git", .variable = "CARGO_HOME",
      .places = { { "CARGO_HOME", "/git" } }, .names_parent = true,
      .hide = LIST("db/*/FETCH_HEAD") }, /* has the URL */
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
    /* Stays last, for toolchains_hide_unused_store. */
    { LIST("pnpm-lock.yaml"), .usual = ".local/share/pnpm/store",
      .variable = "npm_config_store_dir",
      .places = { { "npm_config_store_dir", "" },
                  { "PNPM_HOME", "/store" },
                  { "XDG_DATA_HOME", "/pnpm/store" } } },
};

static bool is_used(const struct survey *survey, const struct cache *cache)
{
    AUTO_STRV struct strv markers = { 0 };

    list_parts(survey->workspace, cache->markers, &markers);
    if (markers.count == 0 || !cache->needle)
        return markers.count > 0;

    AUTO_FREE char *text = read_small_file(markers.items[0]);
    return !text || strstr(text, cache->needle) || strstr(text, "[workspace]");
}

/* What `go env -w` has set. */
static char *find_go_setting(const struct survey *survey, const char *variable)
{
    AUTO_FREE char *folder = survey_folder(survey, NULL, ".config/go");
    AUTO_FREE char *file = folder ? must_printf("%s/env", folder) : NULL;
    AUTO_FREE char *text = file ? read_small_file(file) : NULL;

    for (char *rest = text, *line; (line = strsep(&rest, "\n"));)
        if (str_starts(line, variable) && line[strlen(variable)] == '=')
            return must_strdup(line + strlen(variable) + 1);
    return NULL;
}

/* Where the caller's variables put the cache, or NULL. */
static char *find_named(const struct survey *survey, const struct cache *cache)
{
    for (size_t i = 0; i < ARRAY_LEN(cache->places) && cache->places[i].variable; i++) {
        const char *variable = cache->places[i].variable, *value = getenv(variable);
        AUTO_FREE char *set =
            !value && str_starts(variable, "GO") ? find_go_setting(survey, variable) : NULL;
        value = set ? set : value;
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
static bool moves_home(const struct survey *survey, const char *folder)
{
    const char *home = json_string_value(json_object_get(survey->request, "callerHome"));

    return home && path_is_tidy(home) && path_within(folder, home);
}

static void pass_place(struct survey *survey, const struct cache *cache, const char *folder)
{
    const char *home = json_string_value(json_object_get(survey->request, "callerHome"));
    bool moves = moves_home(survey, folder);
    AUTO_FREE char *value =
        must_printf("%s%s%s", cache->option ? cache->option : "", moves ? JAIL_HOME : "",
                    folder + (moves ? strlen(home) : 0));

    if (!cache->variable || (moves && str_equal(folder + strlen(home) + 1, cache->usual)))
        return;
    if (cache->names_parent)
        *strrchr(value, '/') = '\0';
    options_default_variable(survey->request, cache->variable, value);
}

/* The real folder, if the workspace has a use for it. */
static char *find_cache(struct survey *survey, const struct cache *cache)
{
    AUTO_FREE char *named = find_named(survey, cache);
    AUTO_FREE char *usual = survey->home ? must_printf("%s/%s", survey->home, cache->usual) : NULL;
    const char *name = named ? named : usual;
    AUTO_WAY struct way way = way_find(name ? name : "");

    if (!way.real || !S_ISDIR(way.mode) || survey_is_shared(survey, way.real) ||
        !is_used(survey, cache) || is_empty(way.real) || overlaps(way.real, &survey->written) ||
        overlaps(way.real, &survey->caches))
        return NULL;
    if (survey_trusts(survey, &way))
        return must_strdup(way.real);
    survey_notice(survey,
                  "the cache %s is left out, since a tool could have made the link to %s; if you "
                  "trust it, name that folder in %s",
                  name, way.real, cache->variable ? cache->variable : "--cache");
    return NULL;
}

/* Hides all in cargo's home but its programs and the caches that the workspace uses. */
static bool hide_in_parent(struct survey *survey, const char *parent)
{
    AUTO_STRV struct strv kept = { 0 };
    AUTO_CLOSEDIR DIR *stream = opendir(parent);

    for (const struct cache *cache = caches; cache < caches + ARRAY_LEN(caches); cache++) {
        if (!cache->names_parent || !is_used(survey, cache))
            continue;
        AUTO_FREE char *folder = must_printf("%s%s", parent, cache->places[0].below);
        if (!survey_hide_parts(survey, folder, cache->hide))
            return false;
        strv_add(&kept, folder);
    }
    for (const struct dirent *file; stream && (file = readdir(stream));) {
        const char *name = file->d_name;
        AUTO_FREE char *path = must_printf("%s/%s", parent, name);
        if (!str_equal(name, ".") && !str_equal(name, "..") && !str_equal(name, "bin") &&
            !strv_contains(&kept, path) && !survey_hide(survey, path))
            return false;
    }
    return stream != NULL;
}

/* Cargo writes beside its caches. Only in the jail's home is the folder above a cache writable, so
 * elsewhere that folder becomes the cache. */
static void add_cache(struct survey *survey, const struct cache *cache)
{
    AUTO_FREE char *folder = find_cache(survey, cache);

    if (!folder || survey->caches.count >= CACHES_MAX)
        return;

    AUTO_FREE char *layer = must_strdup(folder);
    bool takes_parent = cache->names_parent && !moves_home(survey, folder);
    if (takes_parent)
        *strrchr(layer, '/') = '\0';
    if (!layer[0] || survey_is_shared(survey, layer) || overlaps(layer, &survey->written) ||
        overlaps(layer, &survey->caches) || path_within_any(folder, &survey->hidden))
        return;
    if (!(takes_parent ? hide_in_parent(survey, layer)
                       : survey_hide_parts(survey, folder, cache->hide))) {
        survey_notice(survey,
                      "the cache %s is left out, since the call has no room to hide the private "
                      "files in it; if you trust it, add --cache %s",
                      layer, layer);
    } else if (survey_add(survey, "cache", layer)) {
        strv_add(&survey->caches, layer);
        pass_place(survey, cache, folder);
    }
}

/* pnpm keeps its store in the folder that it puts on PATH. */
void toolchains_hide_unused_store(struct survey *survey)
{
    const struct cache *pnpm = &caches[ARRAY_LEN(caches) - 1];
    AUTO_FREE char *named = find_named(survey, pnpm);
    AUTO_FREE char *folder = survey_folder(survey, named, pnpm->usual);

    if (folder && survey_sees(survey, folder) && !overlaps(folder, &survey->caches) &&
        !overlaps(folder, &survey->given)) {
        survey->room += 2; /* the grant is made, and the request's own limit lies higher */
        survey_hide(survey, folder);
    }
}

void toolchains_add_caches(struct survey *survey, char *const *command)
{
    bool is_moved[ARRAY_LEN(caches)];

    /* A lasting home has caches of its own, which these would cover. */
    if (!survey->workspace || json_object_get(survey->request, "home") || command_is_plain(command))
        return;
    for (size_t i = 0; i < ARRAY_LEN(caches); i++)
        is_moved[i] = caches[i].variable && !caches[i].option &&
                      options_sets_variable(survey->request, caches[i].variable);
    for (size_t i = 0; i < ARRAY_LEN(caches); i++)
        if (!is_moved[i])
            add_cache(survey, &caches[i]);
}

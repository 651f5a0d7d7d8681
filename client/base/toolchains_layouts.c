/* An installer's folder often holds credentials beside its programs, so the tables name what may be
 * read. Settings go to the jail's own HOME, where they are writable. */
#include "client/base/toolchains_layouts.h"

#include "client/base/options.h"
#include "client/base/toolchains_secrets.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PREFIX_PARTS "bin", "sbin", "lib", "lib64", "libexec", "include", "share"
#define SHIM_PARTS "bin", "libexec", "plugins", "shims", "version", "versions"
#define MARKER_DEPTH 5 /* as from Cellar/NAME/VERSION/libexec/bin */

static void configure_mise(struct survey *survey);
static void configure_asdf(struct survey *survey);

/* Installations that are known by their place. */
static const struct manager {
    const char *variable, *folder; /* ROOT: this variable, or else this folder in the home */
    const char *each;              /* a pattern for the installations in ROOT; else ROOT is one */
    const char *const *parts;      /* of an installation; else all of it */
    const char *const *versions;   /* those in it that may have settings of their own */
    const char *program;           /* on PATH, it shows that ROOT is in use */
    bool pass_root;                /* set `variable` to ROOT */
    const char *choice;            /* the variable that selects a version */
    void (*configure)(struct survey *survey);
} managers[] = {
    { "PYENV_ROOT", ".pyenv", .pass_root = true, .choice = "PYENV_VERSION",
      .parts = LIST(SHIM_PARTS, "pyenv.d"), .versions = LIST("versions/*", "versions/*/envs/*") },
    { "RBENV_ROOT", ".rbenv", .pass_root = true, .choice = "RBENV_VERSION",
      .parts = LIST(SHIM_PARTS, "rbenv.d"), .versions = LIST("versions/*") },
    { "NODENV_ROOT", ".nodenv", .pass_root = true, .choice = "NODENV_VERSION",
      .parts = LIST(SHIM_PARTS, "nodenv.d"), .versions = LIST("versions/*") },
    { "GOENV_ROOT", ".goenv", .pass_root = true, .choice = "GOENV_VERSION",
      .parts = LIST(SHIM_PARTS, "goenv.d") },
    { "VOLTA_HOME", ".volta", .pass_root = true, .versions = LIST("tools/image/*/*"),
      .parts = LIST("bin", "tools", "layout.v*") },
    { NULL, ".config/yarn/global", .parts = LIST("node_modules") },
    { NULL, ".bun/install/global", .parts = LIST("node_modules") },
    { "NVM_DIR", ".nvm", .each = "versions/*/*", .parts = LIST(PREFIX_PARTS) },
    { "FNM_DIR", ".local/share/fnm", .each = "node-versions/*/*", .parts = LIST(PREFIX_PARTS) },
    { NULL, ".local/lib/node_modules", .each = "*" },
    { "RUSTUP_HOME", ".rustup", .program = "rustup", .pass_root = true,
      .choice = "RUSTUP_TOOLCHAIN", .parts = LIST("toolchains", "settings.toml", "update-hashes") },
    { "UV_PYTHON_INSTALL_DIR", ".local/share/uv/python", .program = "uv", .pass_root = true,
      .parts = LIST("cpython-*", "pypy-*", "graalpy-*") },
    { "SDKMAN_CANDIDATES_DIR", ".sdkman/candidates", .each = "*/*", .pass_root = true },
    { "MISE_DATA_DIR", ".local/share/mise", .program = "mise", .pass_root = true,
      .parts = LIST("bin", "installs", "plugins", "shims"), .configure = configure_mise,
      .versions = LIST("installs/*/*", "installs/maven/*/*") },
    { "ASDF_DATA_DIR", ".asdf", .program = "asdf", .pass_root = true, .configure = configure_asdf,
      .versions = LIST("installs/*/*"),
      .parts = LIST("bin", "lib", "libexec", "installs", "plugins", "shims", "defaults",
                    "version.txt") },
    { "NIX_STORE_DIR", "/nix/store", .each = NULL },
};

/* Installations that are known by a file in them. A call whose workspace was a subfolder could have
 * left a marker there, so that needs a witness elsewhere. */
static const struct layout {
    const char *marker;
    const char *const *parts;
    const char *witness;
    bool has_links;    /* that lead out of it */
    bool among_others; /* the parts are narrow enough for a shared folder, but for the home */
} layouts[] = {
    { "pyvenv.cfg", LIST(PREFIX_PARTS, "pyvenv.cfg"), .has_links = true },
    { "conda-meta",
      LIST(PREFIX_PARTS, "condabin", "conda-meta", "compiler_compat", "*-linux-gnu", "ssl", "go",
           "fonts", "etc/fonts"),
      .witness = NULL },
    { "Cellar",
      .parts = LIST(PREFIX_PARTS, "Cellar", "opt", "Homebrew", "etc/ca-certificates", "etc/fonts",
                    "etc/openssl@3/cert.pem", "etc/openssl@3/certs", "etc/openssl@3/openssl.cnf") },
    { "lib/jvm.cfg", .witness = "bin/java",
      .parts = LIST(PREFIX_PARTS, "conf", "jmods", "release") },
    { "src/runtime/go_tls.h", .witness = "VERSION", .has_links = true, .among_others = true,
      .parts = LIST("bin", "pkg", "src", "lib/time", "lib/wasm", "lib/fips140", "misc/wasm",
                    "go.env", "VERSION") },
};

/* Where installers keep such installations, so that a marker there is not a project's. */
static const char *const marked_places[][2] = {
    { "PIPX_HOME", ".local/share/pipx" },
    { NULL, ".local/pipx" },
    { "UV_TOOL_DIR", ".local/share/uv/tools" },
    { "CONDA_PREFIX", ".conda/envs" },
    { "MAMBA_ROOT_PREFIX", "micromamba" },
    { NULL, "miniforge3" },
    { NULL, "miniconda3" },
    { NULL, "anaconda3" },
    { NULL, "/opt/conda" },
    { "HOMEBREW_PREFIX", "/home/linuxbrew/.linuxbrew" },
};

/* The same file can hold variables and tokens. */
static void configure_mise(struct survey *survey)
{
    AUTO_FREE char *folder = survey_folder(survey, getenv("MISE_CONFIG_DIR"), ".config/mise");
    AUTO_FREE char *file = folder ? must_printf("%s/config.toml", folder) : NULL;
    AUTO_FREE char *text = file ? read_small_file(file) : NULL;

    if (survey->workspace)
        survey_pass_path(survey, "MISE_TRUSTED_CONFIG_PATHS", survey->workspace);
    if (!text)
        return;
    if (!survey_sees(survey, file) &&
        (strstr(text, "[env") || strstr(text, "\nenv") || str_starts(text, "env") ||
         strstr(text, "[vars") || strcasestr(text, "token") || strstr(text, "://")))
        survey_notice(survey,
                      "%s may hold secrets, so mise's shims do not know the versions that it "
                      "chooses; to pass it on, add --read %s",
                      file, file);
    else if (survey_grant_parts(survey, folder, LIST("config.toml")))
        survey_pass_path(survey, "MISE_GLOBAL_CONFIG_FILE", file);
}

/* asdf looks for it in the folders above the current one. */
static void configure_asdf(struct survey *survey)
{
    if (survey->home)
        survey_grant_parts(survey, survey->home, LIST(".tool-versions"));
}

static bool has(const char *folder, const char *name)
{
    AUTO_FREE char *path = must_printf("%s/%s", folder, name);

    return access(path, F_OK) == 0;
}

static char *find_root(const struct survey *survey, const char *variable, const char *folder)
{
    return survey_folder(survey, variable ? getenv(variable) : NULL, folder);
}

/* The folder below `root` that matches `each` and holds `real`, or NULL. */
static char *find_installation(const char *root, const char *each, const char *real)
{
    if (!path_within(real, root))
        return NULL;
    if (!each)
        return must_strdup(root);

    char *folder = must_strdup(real);
    for (char *end; (end = strrchr(folder, '/')) > folder + strlen(root);) {
        *end = '\0';
        if (fnmatch(each, folder + strlen(root) + 1, FNM_PATHNAME | FNM_PERIOD) == 0)
            return folder;
    }
    free(folder);
    return NULL;
}

/* Maven stops at settings that it cannot read, and does without those that are missing. */
static bool grant_whole(struct survey *survey, const char *folder)
{
    if (survey_sees(survey, folder))
        return true;
    if (survey_is_shared(survey, folder))
        return false;
    if (has(folder, "bin/m2.conf"))
        return survey_grant_parts(
            survey, folder, LIST("bin", "boot", "lib", "conf/logging", "conf/toolchains.xml"));
    return secrets_hide_loose(survey, folder) && secrets_hide_installed(survey, folder, NULL) &&
           survey_grant(survey, folder);
}

static bool hide_in_versions(struct survey *survey, const struct manager *manager, const char *root)
{
    AUTO_STRV struct strv versions = { 0 };

    if (!strv_contains(&survey->managed, root))
        list_parts(root, manager->versions, &versions);
    STRV_FOREACH (version, &versions)
        if (!secrets_hide_installed(survey, *version, NULL))
            return false;
    return true;
}

static bool grant_installation(struct survey *survey, const struct manager *manager,
                               const char *installation)
{
    if (manager->parts)
        return hide_in_versions(survey, manager, installation) &&
               survey_grant_parts(survey, installation, manager->parts);
    /* Nix's store is public, and too long to list. */
    return manager->each ? grant_whole(survey, installation) : survey_grant(survey, installation);
}

static bool grant_manager(struct survey *survey, const struct manager *manager, const char *root,
                          const char *installation)
{
    if (!grant_installation(survey, manager, installation))
        return false;
    strv_add(&survey->managed, installation);
    if (manager->pass_root)
        survey_pass_path(survey, manager->variable, root);
    if (manager->choice)
        options_default_variable(survey->request, manager->choice, getenv(manager->choice));
    if (manager->configure)
        manager->configure(survey);
    return true;
}

static bool grant_by_place(struct survey *survey, const char *real)
{
    if (path_within_any(real, &survey->managed) && survey_sees(survey, real))
        return true;
    for (const struct manager *manager = managers; manager < managers + ARRAY_LEN(managers);
         manager++) {
        AUTO_FREE char *root = find_root(survey, manager->variable, manager->folder);
        AUTO_FREE char *installation = root ? find_installation(root, manager->each, real) : NULL;
        if (installation && grant_manager(survey, manager, root, installation) &&
            survey_sees(survey, real))
            return true;
    }
    return false;
}

void layouts_grant_managed(struct survey *survey, const struct strv *entries)
{
    for (const struct manager *manager = managers; manager < managers + ARRAY_LEN(managers);
         manager++) {
        AUTO_FREE char *root =
            manager->program ? find_root(survey, manager->variable, manager->folder) : NULL;
        for (size_t i = 0; root && i < entries->count; i++)
            if (has(entries->items[i], manager->program)) {
                grant_manager(survey, manager, root, root);
                break;
            }
    }
}

/* Cuts off the last name, unless it is the only one. */
static bool go_up(char *path)
{
    char *end = strrchr(path, '/');

    if (end > path)
        *end = '\0';
    return end > path;
}

/* Whether `real` lies in a part of the installation, and not merely near it. */
static bool is_in_part(const struct layout *layout, const char *prefix, const char *real)
{
    for (const char *const *part = layout->parts; *part; part++)
        if (fnmatch(*part, real + strlen(prefix) + 1, FNM_PATHNAME | FNM_LEADING_DIR) == 0)
            return true;
    return false;
}

static const struct layout *grant_by_marker(struct survey *survey, const char *real)
{
    AUTO_FREE char *prefix = must_strdup(real);

    for (int depth = 0; depth <= MARKER_DEPTH && go_up(prefix); depth++) {
        bool is_shared = survey_is_shared(survey, prefix);
        if (survey->home && path_within(survey->home, prefix))
            break;
        for (const struct layout *layout = layouts; layout < layouts + ARRAY_LEN(layouts); layout++)
            if ((!is_shared || layout->among_others) && is_in_part(layout, prefix, real) &&
                has(prefix, layout->marker) && (!layout->witness || has(prefix, layout->witness))) {
                if (secrets_hide_installed(survey, prefix, layout->parts))
                    survey_grant_parts(survey, prefix, layout->parts);
                return layout;
            }
        if (is_shared)
            break;
    }
    return NULL;
}

static bool grant_in_opt(struct survey *survey, const char *real)
{
    AUTO_FREE char *package = find_installation("/opt", "*", real);

    return package && grant_whole(survey, package);
}

/* A Python that was built or unpacked anywhere, as a virtual environment's base. */
static void grant_python(struct survey *survey, const char *real)
{
    const char *name = strrchr(real, '/') + 1;
    AUTO_FREE char *prefix = must_strdup(real);
    AUTO_FREE char *landmark = must_printf("lib/%s/os.py", name);
    AUTO_FREE char *program = must_printf("bin/%s", name);
    AUTO_FREE char *library = must_printf("lib/%s", name);
    AUTO_FREE char *headers = must_printf("include/%s", name);

    if (fnmatch("*/bin/python3.[0-9]*", real, 0) == 0 && !strchr(name, '*') && go_up(prefix) &&
        go_up(prefix) && has(prefix, landmark))
        survey_grant_parts(survey, prefix,
                           LIST(program, "bin/python3", library, headers, "lib/libpython3*"));
}

/* The prefix may just as well be a project. */
static void grant_beside_programs(struct survey *survey, const char *prefix)
{
    for (const char *const *part = LIST("lib", "lib64", "libexec", "include", "share"); *part;
         part++) {
        AUTO_FREE char *folder = must_printf("%s/%s", prefix, *part);
        if (secrets_hide_loose(survey, folder))
            survey_grant_parts(survey, prefix, LIST(*part));
    }
}

bool layouts_grant_entry(struct survey *survey, const char *entry)
{
    if (grant_by_place(survey, entry))
        return str_equal(strrchr(entry, '/'), "/shims") && has(entry, "../installs");
    if (path_within_any(entry, &survey->written) || path_within(entry, "/usr"))
        return true;

    const struct layout *layout = grant_by_marker(survey, entry);
    if (layout)
        return layout->has_links;

    AUTO_FREE char *prefix = must_strdup(entry);
    if (!grant_in_opt(survey, entry) && grant_whole(survey, entry) &&
        str_equal(strrchr(entry, '/'), "/bin") && go_up(prefix) &&
        !survey_is_shared(survey, prefix))
        grant_beside_programs(survey, prefix);
    return true;
}

static bool is_in_marked_place(const struct survey *survey, const char *real)
{
    for (size_t i = 0; i < ARRAY_LEN(marked_places); i++) {
        AUTO_FREE char *root = find_root(survey, marked_places[i][0], marked_places[i][1]);
        if (root && path_within(real, root))
            return true;
    }
    return false;
}

void layouts_grant_target(struct survey *survey, const char *real, bool trusted)
{
    if (grant_by_place(survey, real) ||
        ((trusted || is_in_marked_place(survey, real)) && grant_by_marker(survey, real)) ||
        (trusted && grant_in_opt(survey, real)))
        return;
    grant_python(survey, real);
}

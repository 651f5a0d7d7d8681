#include "daemon/server/admission/request.h"

#include "daemon/server/admission/request_network.h"
#include "lib/policy/pattern.h"
#include "proto/varlink/fields.h"
#include "proto/varlink/varlink.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define STRING_MAX (128 * KIB - 1)
#define ARGUMENTS_MAX (2 * MIB - 16 * KIB)
#define ENV_MAX 4096
#define POLICY_NAME_MAX 1024
#define IDLE_DEFAULT_USEC (1800 * USEC_PER_SEC)

enum use { FOR_CALL = 1, FOR_SESSION = 2, IN_SESSION = 4 };
#define FOR_JAIL (FOR_CALL | FOR_SESSION)
#define FOR_COMMAND (FOR_CALL | IN_SESSION)

static const struct {
    const char *name;
    enum field_type type;
    unsigned uses;
} known_fields[] = {
    { "argv", FIELD_ARRAY, FOR_COMMAND },
    { "stdin", FIELD_OBJECT, FOR_COMMAND },
    { "pipes", FIELD_OBJECT, FOR_COMMAND },
    { "terminal", FIELD_OBJECT, FOR_COMMAND },
    { "spare", FIELD_BOOL, FOR_CALL },
    { "cwd", FIELD_STRING, FOR_JAIL | IN_SESSION },
    { "id", FIELD_STRING, FOR_JAIL | IN_SESSION },
    { "labels", FIELD_OBJECT, FOR_JAIL | IN_SESSION },
    { "env", FIELD_OBJECT, FOR_JAIL | IN_SESSION },
    { "umask", FIELD_INT, FOR_JAIL | IN_SESSION },
    { "limits", FIELD_OBJECT, FOR_JAIL | IN_SESSION },
    { "workspace", FIELD_STRING, FOR_JAIL },
    { "workspaceAt", FIELD_STRING, FOR_JAIL },
    { "home", FIELD_STRING, FOR_JAIL },
    { "rootfs", FIELD_STRING, FOR_JAIL },
    { "callerHome", FIELD_STRING, FOR_JAIL },
    { "callerConfigHome", FIELD_STRING, FOR_JAIL },
    { "callerGitConfig", FIELD_STRING, FOR_JAIL },
    { "policy", FIELD_STRING, FOR_JAIL },
    { "policyFiles", FIELD_ARRAY, FOR_JAIL },
    { "tenant", FIELD_STRING, FOR_JAIL },
    { "read", FIELD_ARRAY, FOR_JAIL },
    { "write", FIELD_ARRAY, FOR_JAIL },
    { "hide", FIELD_ARRAY, FOR_JAIL },
    { "cache", FIELD_ARRAY, FOR_JAIL },
    { "stage", FIELD_STRING, FOR_JAIL },
    { "discard", FIELD_BOOL, FOR_JAIL },
    { "allowHosts", FIELD_ARRAY, FOR_JAIL },
    { "allowRequests", FIELD_ARRAY, FOR_JAIL },
    { "secrets", FIELD_ARRAY, FOR_JAIL },
    { "idleTimeoutUsec", FIELD_INT, FOR_SESSION },
    { "session", FIELD_STRING, IN_SESSION },
    { "callerUid", FIELD_INT, IN_SESSION },
    { "detach", FIELD_BOOL, IN_SESSION },
};
_Static_assert(ARRAY_LEN(known_fields) <= FIELDS_MAX, "fields_check would not see the last");

static int check_fields(json_t *parameters, enum use use, struct error *err)
{
    static const char *const refusals[] = {
        [FOR_CALL] = "is only for sessions, and this request runs no command in one",
        [FOR_SESSION] = "is for a command; give it to Run",
        [IN_SESSION] = "describes a jail, and the session has its own; give it to OpenSession",
    };
    struct field fields[ARRAY_LEN(known_fields) + 1] = { 0 };

    for (size_t i = 0; i < ARRAY_LEN(known_fields); i++)
        fields[i] = (struct field){ .name = known_fields[i].name, .type = known_fields[i].type };
    if (fields_check(parameters, fields, "", err) < 0)
        return -EINVAL;
    for (size_t i = 0; i < ARRAY_LEN(known_fields); i++) {
        const json_t *value = json_object_get(parameters, fields[i].name);
        if (value && !json_is_false(value) && !(known_fields[i].uses & use))
            return error_set(err, EINVAL, "\"%s\" %s", fields[i].name, refusals[use]);
    }
    return 0;
}

static int check_path(const char *name, const char *path, bool absolute, struct error *err)
{
    if (path && (path[0] == '\0' || strlen(path) >= PATH_MAX))
        return error_set(err, EINVAL, "a path in \"%s\" must have 1 to %d bytes", name,
                         PATH_MAX - 1);
    if (path && absolute && path[0] != '/')
        return error_set(err, EINVAL, "\"%s\" must be an absolute path, not \"%s\"", name, path);
    return 0;
}

static int check_patterns(const struct strv *hidden, struct error *err)
{
    STRV_FOREACH (path, hidden) {
        const char *problem = pattern_problem(*path);
        if (problem)
            return error_set(err, EINVAL, "hide: \"%.300s\": %s", *path, problem);
    }
    return 0;
}

static int decode_workspace_at(json_t *parameters, struct request *request, struct error *err)
{
    const char *at = request->workspace_at = field_string(parameters, "workspaceAt", NULL);

    if (at && !request->workspace)
        return error_set(err, EINVAL, "\"workspaceAt\" needs a request with \"workspace\"");
    if (check_path("workspaceAt", at, true, err) < 0)
        return -EINVAL;
    if (at && !path_is_tidy(at))
        return error_set(err, EINVAL,
                         "\"workspaceAt\" must name a folder below /, with no empty, \".\" or "
                         "\"..\" part, not \"%s\"",
                         at);
    return 0;
}

static int decode_paths(json_t *parameters, struct request *request, struct error *err)
{
    const char *names[] = { "read", "write", "hide", "cache" };
    struct strv *lists[] = { &request->read, &request->write, &request->hide, &request->cache };
    size_t total = 0;

    request->workspace = field_string(parameters, "workspace", NULL);
    request->home = field_string(parameters, "home", NULL);
    request->rootfs = field_string(parameters, "rootfs", NULL);
    request->caller_home = field_string(parameters, "callerHome", NULL);
    request->config_home = field_string(parameters, "callerConfigHome", NULL);
    request->git_config = field_string(parameters, "callerGitConfig", NULL);
    request->cwd = field_string(parameters, "cwd", ".");
    if (check_path("workspace", request->workspace, true, err) < 0 ||
        check_path("home", request->home, true, err) < 0 ||
        check_path("rootfs", request->rootfs, true, err) < 0 ||
        check_path("callerHome", request->caller_home, true, err) < 0 ||
        check_path("callerConfigHome", request->config_home, true, err) < 0 ||
        check_path("callerGitConfig", request->git_config, true, err) < 0 ||
        check_path("cwd", request->cwd, false, err) < 0 ||
        decode_workspace_at(parameters, request, err) < 0)
        return -EINVAL;
    for (size_t i = 0; i < ARRAY_LEN(lists); i++) {
        if (request_decode_list(parameters, names[i], REQUEST_PATHS_MAX, NULL, lists[i], err) < 0)
            return -EINVAL;
        STRV_FOREACH (path, lists[i])
            if (check_path(names[i], *path, false, err) < 0)
                return -EINVAL;
        total += lists[i]->count;
    }
    if (total > REQUEST_PATHS_MAX)
        return error_set(err, EINVAL, "the request names more than %d paths", REQUEST_PATHS_MAX);
    return check_patterns(&request->hide, err);
}

static int decode_hosts(json_t *parameters, struct request *request, struct error *err)
{
    return request_decode_network(parameters, &request->grants, err);
}

int request_check_name(const char *field, const char *name, struct error *err)
{
    if (!name || stage_name_is_valid(name))
        return 0;
    return error_set(
        err, EINVAL,
        "\"%s\" must be 1 to %d letters, digits and . _ @ -, starting with a letter or digit",
        field, STAGE_NAME_MAX);
}

static int decode_stage(json_t *parameters, struct request *request, struct error *err)
{
    request->stage = field_string(parameters, "stage", NULL);
    request->discards = json_is_true(json_object_get(parameters, "discard"));
    if (request->stage && request->discards)
        return error_set(err, EINVAL, "give \"stage\" or \"discard\", not both");
    if ((request->stage || request->discards) && !request->workspace)
        return error_set(err, EINVAL, "a stage needs a request with \"workspace\"");
    if (request->cache.count > REQUEST_CACHES_MAX)
        return error_set(err, EINVAL, "\"cache\" has more than %d folders", REQUEST_CACHES_MAX);
    return request_check_name("stage", request->stage, err);
}

/* A tenant's name becomes part of a cgroup's name and of paths, and an id part of log lines. */
static int decode_names(json_t *parameters, struct request *request, struct error *err)
{
    const char *tenant = request->tenant = field_string(parameters, "tenant", "default");
    const char *id = request->id = field_string(parameters, "id", NULL);

    if (request_check_name("tenant", tenant, err) < 0)
        return -EINVAL;
    bool good = !id || (id[0] && strlen(id) <= REQUEST_ID_MAX);
    for (const char *c = id; good && c && *c; c++)
        good = isgraph((uint8_t)*c);
    if (!good)
        return error_set(err, EINVAL,
                         "\"id\" must be 1 to %d printable ASCII characters without spaces",
                         REQUEST_ID_MAX);
    return 0;
}

int request_check_labels(json_t *labels, struct error *err)
{
    const char *key;
    json_t *value;

    if (json_object_size(labels) > LABELS_MAX)
        return error_set(err, EINVAL, "\"labels\" has more than %d entries", LABELS_MAX);
    json_object_foreach (labels, key, value)
        if (!key[0] || strlen(key) > LABEL_KEY_MAX || !field_has_type(value, FIELD_STRING) ||
            json_string_length(value) > LABEL_VALUE_MAX)
            return error_set(err, EINVAL,
                             "\"labels\": a key has 1 to %d bytes, and its value is a "
                             "string of at most %d",
                             LABEL_KEY_MAX, LABEL_VALUE_MAX);
    return 0;
}

static int decode_labels(json_t *parameters, struct request *request, struct error *err)
{
    request->labels = json_object_get(parameters, "labels");
    return request_check_labels(request->labels, err);
}

static int decode_command(json_t *parameters, struct request *request, struct error *err)
{
    json_t *env = json_object_get(parameters, "env"), *value;
    const char *name;

    if (request_decode_list(parameters, "argv", VARLINK_VALUES_MAX, NULL, &request->argv, err) < 0)
        return -EINVAL;
    if (json_object_size(env) > ENV_MAX)
        return error_set(err, EINVAL, "\"env\" has more than %d entries", ENV_MAX);
    json_object_foreach (env, name, value) {
        if (!name[0] || strchr(name, '=') || !field_has_type(value, FIELD_STRING))
            return error_set(err, EINVAL,
                             "\"env.%.100s\" needs a name without = and a string without NUL",
                             name);
        strv_take(&request->env, must_printf("%s=%s", name, json_string_value(value)));
    }
    return field_int(parameters, "umask", 0, 0777, &request->umask, err);
}

static int decode_policy(json_t *parameters, struct request *request, struct error *err)
{
    static const struct field fields[] = { { "name", FIELD_STRING, true },
                                           { "text", FIELD_BYTES, true },
                                           { 0 } };
    json_t *files = json_object_get(parameters, "policyFiles"), *file;
    size_t index;

    request->policy = field_string(parameters, "policy", files ? NULL : "workspace");
    if (files && request->policy)
        return error_set(err, EINVAL, "give \"policy\" or \"policyFiles\", not both");
    if (request->policy && strlen(request->policy) > POLICY_NAME_MAX)
        return error_set(err, EINVAL, "\"policy\" is longer than %d bytes", POLICY_NAME_MAX);
    if (files && (json_array_size(files) == 0 || json_array_size(files) > POLICY_CHAIN_MAX))
        return error_set(err, EINVAL, "\"policyFiles\" must have 1 to %d entries",
                         POLICY_CHAIN_MAX);
    json_array_foreach (files, index, file) {
        if (fields_check(file, fields, "policyFiles[].", err) < 0)
            return -EINVAL;
        struct policy_file *own = &request->policy_files[request->policy_file_count++];
        own->name = field_string(file, "name", "");
        own->text = field_string(file, "text", "");
        own->size = json_string_length(json_object_get(file, "text"));
        if (strlen(own->name) > POLICY_NAME_MAX || own->size > POLICY_FILE_MAX)
            return error_set(err, EINVAL, "a policy file has at most 64 KiB, and its name %d bytes",
                             POLICY_NAME_MAX);
    }
    return 0;
}

static int decode_streams(json_t *parameters, struct request *request, struct error *err)
{
    static const struct field input_fields[] = { { "text", FIELD_BYTES, false },
                                                 { "base64", FIELD_STRING, false },
                                                 { "stream", FIELD_BOOL, false },
                                                 { 0 } };
    static const struct field pipe_fields[] = { { "stdin", FIELD_INT, false },
                                                { "stdout", FIELD_INT, false },
                                                { "stderr", FIELD_INT, false },
                                                { 0 } };
    static const struct field terminal_fields[] = { { "rows", FIELD_INT, true },
                                                    { "columns", FIELD_INT, true },
                                                    { 0 } };
    json_t *input = json_object_get(parameters, "stdin"),
           *pipes = json_object_get(parameters, "pipes");
    json_t *terminal = json_object_get(parameters, "terminal");

    if (fields_check(input, input_fields, "stdin.", err) < 0 ||
        fields_check(pipes, pipe_fields, "pipes.", err) < 0 ||
        (terminal && fields_check(terminal, terminal_fields, "terminal.", err) < 0) ||
        field_int(terminal, "rows", 1, UINT16_MAX, &request->rows, err) < 0 ||
        field_int(terminal, "columns", 1, UINT16_MAX, &request->columns, err) < 0 ||
        varlink_get_bytes(input, "stream it or pass a pipe", &request->input, &request->input_size,
                          err) < 0)
        return -EINVAL;
    for (size_t i = 0; i < 3; i++)
        if (field_int(pipes, pipe_fields[i].name, 0, 2, &request->pipes[i], err) < 0)
            return error_set(err, EINVAL, "pipes.%s must be from 0 to 2", pipe_fields[i].name);
    request->input_streams = json_is_true(json_object_get(input, "stream"));
    if ((request->input != NULL) + request->input_streams + (request->pipes[0] >= 0) > 1)
        return error_set(err, EINVAL, "stdin comes from only one of: bytes, a stream, a pipe");
    return 0;
}

static int decode_limits(json_t *parameters, struct request *request, struct error *err)
{
    json_t *limits = json_object_get(parameters, "limits");
    struct field fields[LIMIT_COUNT + 1] = { 0 };

    for (enum limit i = 0; i < LIMIT_COUNT; i++)
        fields[i] = (struct field){ .name = limit_infos[i].wire_name, .type = FIELD_INT };
    if (fields_check(limits, fields, "limits.", err) < 0)
        return -EINVAL;
    for (enum limit i = 0; i < LIMIT_COUNT; i++) {
        json_t *given = json_object_get(limits, fields[i].name);
        int64_t value = request->limits.value[i] = json_integer_value(given);
        if (given && value != LIMIT_CEILING && limit_check(i, value, err) < 0)
            return error_set(err, EINVAL, "limits.%s: %s", fields[i].name, err->message);
    }
    return 0;
}

static int decode_session(json_t *parameters, struct request *request, struct error *err)
{
    request->detaches = json_is_true(json_object_get(parameters, "detach"));
    if (request->detaches && json_object_size(json_object_get(parameters, "pipes")) > 0)
        return error_set(err, EINVAL, "a detached command takes no \"pipes\"; its output is kept");
    return field_int(parameters, "idleTimeoutUsec", USEC_PER_MSEC, limit_infos[LIMIT_TIMEOUT].most,
                     &request->idle_usec, err);
}

static int decode(json_t *parameters, enum use use, struct request *request, struct error *err)
{
    static int (*const parts[])(json_t *, struct request *, struct error *) = {
        decode_command, decode_paths,   decode_hosts,  decode_names,   decode_labels,
        decode_policy,  decode_streams, decode_limits, decode_session, decode_stage,
    };

    *request = (struct request){ .umask = use == IN_SESSION ? -1 : 022,
                                 .pipes = { -1, -1, -1 },
                                 .idle_usec = IDLE_DEFAULT_USEC,
                                 .opens_session = use == FOR_SESSION,
                                 .is_spare = json_is_true(json_object_get(parameters, "spare")) };
    int r = check_fields(parameters, use, err);
    for (size_t i = 0; i < ARRAY_LEN(parts) && r == 0; i++)
        r = parts[i](parameters, request, err);
    return r;
}

int request_decode_session(json_t *parameters, struct request *request, struct error *err)
{
    return decode(parameters, FOR_SESSION, request, err);
}

int request_decode(json_t *parameters, bool needs_argv, struct request *request, struct error *err)
{
    bool in_session = needs_argv && json_is_string(json_object_get(parameters, "session"));
    int r = decode(parameters, in_session ? IN_SESSION : FOR_CALL, request, err);

    request->is_for_explaining = !needs_argv;
    if (r == 0 && needs_argv && (request->argv.count == 0 || !request->argv.items[0][0]))
        return error_set(err, EINVAL, "\"argv\" must name a command");
    return r;
}

void request_done(struct request *request)
{
    struct strv *lists[] = { &request->argv,  &request->env,  &request->read,
                             &request->write, &request->hide, &request->cache };

    for (size_t i = 0; i < ARRAY_LEN(lists); i++)
        strv_done(lists[i]);
    grants_done(&request->grants);
    free(request->input);
    request->input = NULL;
}

int request_check_size(const struct strv *argv, const struct strv *env, struct error *err)
{
    size_t total = 0;

    for (size_t i = 0; i < argv->count + env->count; i++) {
        size_t length = strlen(i < argv->count ? argv->items[i] : env->items[i - argv->count]);
        if (length > STRING_MAX)
            return error_set(err, EINVAL,
                             "a string in \"%s\" reaches the kernel's limit of 128 KiB; "
                             "pass it as input",
                             i < argv->count ? "argv" : "env");
        total += length + 1 + sizeof(char *);
    }
    if (total > ARGUMENTS_MAX)
        return error_set(err, EINVAL,
                         "\"argv\" and \"env\" together reach the kernel's limit of 2 MiB");
    return 0;
}

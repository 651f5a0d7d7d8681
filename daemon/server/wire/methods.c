#include "daemon/server/wire/methods.h"

#include "daemon/server/admission/permit.h"
#include "proto/varlink/fields.h"

#include <errno.h>
#include <string.h>

#define SERVICE "org.varlink.service"
#define LOG_REQUEST_MAX (16 * KIB)

static const char own_description[] = {
#include "interface.inc"
    '\0'
};

static const char service_description[] =
    "# What every Varlink service answers.\n"
    "interface " SERVICE "\n\n"
    "method GetInfo() -> (vendor: string, product: string, version: string, url: string, "
    "interfaces: []string)\n"
    "method GetInterfaceDescription(interface: string) -> (description: string)\n\n"
    "error InterfaceNotFound (interface: string)\n"
    "error MethodNotFound (method: string)\n"
    "error MethodNotImplemented (method: string)\n"
    "error InvalidParameter (parameter: string)\n"
    "error PermissionDenied ()\n"
    "error ExpectedMore ()\n";

static void not_found(struct connection *connection, const char *error, const char *field,
                      const char *name, size_t length)
{
    AUTO_FREE char *start = must(strndup(name, MIN(length, 256)));

    connection_send(connection, must(json_pack("{ss+ s{so}}", "error", SERVICE ".", error,
                                               "parameters", field, varlink_printable(start))));
}

static int get_info(struct connection *connection, json_t *parameters UNUSED,
                    struct error *err UNUSED)
{
    connection_reply(connection,
                     must(json_pack("{ss ss ss ss s[ss]}", "vendor", "tooljail", "product",
                                    "tooljaild", "version", TOOLJAIL_VERSION, "url",
                                    "man:tooljaild(8)", "interfaces", SERVICE, VARLINK_INTERFACE)));
    return 0;
}

static int get_description(struct connection *connection, json_t *parameters,
                           struct error *err UNUSED)
{
    const char *name = field_string(parameters, "interface", "");
    const char *text = str_equal(name, SERVICE)             ? service_description
                       : str_equal(name, VARLINK_INTERFACE) ? own_description
                                                            : NULL;

    if (text)
        connection_reply(connection, must(json_pack("{ss}", "description", text)));
    else
        not_found(connection, "InterfaceNotFound", "interface", name, strlen(name));
    return 0;
}

#define FIELDS(...) ((const struct field[]){ __VA_ARGS__, { 0 } })
#define OPTIONAL(name, type)                                                                       \
    {                                                                                              \
        name, FIELD_##type, false                                                                  \
    }
#define REQUIRED(name, type)                                                                       \
    {                                                                                              \
        name, FIELD_##type, true                                                                   \
    }
#define OF_SESSION REQUIRED("session", STRING), OPTIONAL("callerUid", INT)
#define SESSION_FIELDS FIELDS(OF_SESSION)
#define OF_STAGE REQUIRED("stage", STRING), OPTIONAL("tenant", STRING), OPTIONAL("callerUid", INT)
#define OF_FILE OF_SESSION, REQUIRED("path", STRING)

/* Each shows a caller only what is its own. Run is not here, as the only one that takes descriptors
 * and streams. No fields: the method checks them. */
static const struct method {
    const char *name;
    method_fn *handle;
    const struct field *fields;
    bool large;    /* its reply can be: not for a caller who leaves replies unread */
    bool asks_log; /* its request waits for the log's thread, uncharged, so it has to be small */
    bool needs_more;
    method_call_fn *upgrades; /* in place of `handle`, for one that takes "upgrade" */
    enum stage_verb verb;     /* in place of `handle`, for one on stages */
} methods[] = {
    { SERVICE ".GetInfo", get_info, FIELDS({ 0 }), .large = false },
    { SERVICE ".GetInterfaceDescription", get_description, FIELDS(REQUIRED("interface", STRING)),
      .large = false },
    { VARLINK_INTERFACE ".Input", method_input,
      FIELDS(REQUIRED("id", STRING), OPTIONAL("text", BYTES), OPTIONAL("base64", STRING),
             OPTIONAL("close", BOOL)),
      .large = false },
    { VARLINK_INTERFACE ".Resize", method_resize,
      FIELDS(REQUIRED("id", STRING), REQUIRED("rows", INT), REQUIRED("columns", INT)),
      .large = false },
    { VARLINK_INTERFACE ".Signal", method_signal,
      FIELDS(REQUIRED("id", STRING), REQUIRED("signal", INT), OPTIONAL("callerUid", INT)),
      .large = false },
    { VARLINK_INTERFACE ".Cancel", method_cancel,
      FIELDS(OPTIONAL("id", STRING), OPTIONAL("tenant", STRING), OPTIONAL("callerUid", INT),
             OPTIONAL("reason", STRING)),
      .large = false },
    { VARLINK_INTERFACE ".UpdateCall", method_update_call,
      FIELDS(REQUIRED("id", STRING), OPTIONAL("labels", OBJECT), OPTIONAL("claim", BOOL)),
      .large = false },
    { VARLINK_INTERFACE ".List", method_list, FIELDS(OPTIONAL("tenant", STRING)), .large = true },
    { VARLINK_INTERFACE ".Attach", method_attach,
      FIELDS(REQUIRED("id", STRING), OPTIONAL("callerUid", INT), OPTIONAL("follow", BOOL)),
      .large = true, .needs_more = true },
    { VARLINK_INTERFACE ".OpenSession", method_open_session, NULL, .large = false },
    { VARLINK_INTERFACE ".ListSessions", method_list_sessions, FIELDS(OPTIONAL("tenant", STRING)),
      .large = true },
    { VARLINK_INTERFACE ".PauseSession", method_pause_session, SESSION_FIELDS, .large = false },
    { VARLINK_INTERFACE ".ResumeSession", method_resume_session, SESSION_FIELDS, .large = false },
    { VARLINK_INTERFACE ".UpdateSession", method_update_session,
      FIELDS(OF_SESSION, OPTIONAL("allowHosts", ARRAY), OPTIONAL("allowRequests", ARRAY),
             OPTIONAL("secrets", ARRAY), OPTIONAL("removeHosts", ARRAY),
             OPTIONAL("removeRequests", ARRAY), OPTIONAL("removeSecrets", ARRAY)),
      .large = true },
    { VARLINK_INTERFACE ".CloseSession", method_close_session, SESSION_FIELDS, .large = false },
    { VARLINK_INTERFACE ".ReadFile", NULL, FIELDS(OF_FILE), .upgrades = method_read_file },
    { VARLINK_INTERFACE ".WriteFile", NULL,
      FIELDS(OF_FILE, OPTIONAL("text", BYTES), OPTIONAL("base64", STRING), OPTIONAL("mode", INT),
             OPTIONAL("append", BOOL)),
      .upgrades = method_write_file },
    { VARLINK_INTERFACE ".StatFile", method_stat_file, FIELDS(OF_FILE, OPTIONAL("follow", BOOL)),
      .large = false },
    { VARLINK_INTERFACE ".ListFiles", method_list_files, FIELDS(OF_FILE), .large = true },
    { VARLINK_INTERFACE ".MakeFolder", method_make_folder, FIELDS(OF_FILE), .large = false },
    { VARLINK_INTERFACE ".RemoveFile", method_remove_file,
      FIELDS(OF_FILE, OPTIONAL("recursive", BOOL)), .large = false },
    { VARLINK_INTERFACE ".Connect", NULL,
      FIELDS(OF_SESSION, REQUIRED("port", INT), OPTIONAL("descriptor", BOOL)),
      .upgrades = method_connect },
    { VARLINK_INTERFACE ".ListStages", NULL, FIELDS(OPTIONAL("tenant", STRING)), .large = true,
      .verb = STAGE_LIST },
    { VARLINK_INTERFACE ".DiffStage", NULL, FIELDS(OF_STAGE), .large = true, .verb = STAGE_DIFF },
    { VARLINK_INTERFACE ".GetStagePatch", NULL, FIELDS(OF_STAGE, OPTIONAL("raw", BOOL)),
      .large = true, .verb = STAGE_PATCH },
    { VARLINK_INTERFACE ".CommitStage", NULL,
      FIELDS(OF_STAGE, OPTIONAL("allow", ARRAY), OPTIONAL("overwrite", ARRAY)), .large = true,
      .verb = STAGE_COMMIT },
    { VARLINK_INTERFACE ".DiscardStage", NULL, FIELDS(OF_STAGE), .verb = STAGE_DISCARD },
    { VARLINK_INTERFACE ".CheckpointStage", NULL, FIELDS(OF_STAGE), .verb = STAGE_CHECKPOINT },
    { VARLINK_INTERFACE ".RollbackStage", NULL, FIELDS(OF_STAGE, REQUIRED("checkpoint", INT)),
      .verb = STAGE_ROLLBACK },
    { VARLINK_INTERFACE ".GetReceipt", method_get_receipt,
      FIELDS(REQUIRED("id", STRING), OPTIONAL("callerUid", INT)), .large = true, .asks_log = true },
    { VARLINK_INTERFACE ".ReadReceipts", method_read_receipts, NULL, .large = true,
      .asks_log = true },
    { VARLINK_INTERFACE ".GetUsage", method_get_usage, NULL, .large = true, .asks_log = true },
    { VARLINK_INTERFACE ".GetMetrics", method_get_metrics, FIELDS({ 0 }), .large = true },
    { VARLINK_INTERFACE ".GetPolicies", method_get_policies, FIELDS({ 0 }), .large = true },
    { VARLINK_INTERFACE ".Explain", method_explain, FIELDS(REQUIRED("request", OBJECT)),
      .large = true },
};

static int handle(const struct method *method, struct connection *connection,
                  const struct varlink_call *call, struct passed_fds *passed, struct error *err)
{
    if (passed->count > 0)
        return error_set(err, EINVAL, "only Run takes descriptors");
    if (method->large && account_is_full(connection_caller(connection)->account))
        return account_refuse_full(err);
    if (method->asks_log && call->size > LOG_REQUEST_MAX)
        return error_set(err, EINVAL, "a request to read the log is larger than 16 KiB");
    if (method->fields && fields_check(call->parameters, method->fields, "", err) < 0)
        return -EINVAL;
    if (method->needs_more && !call->more)
        return error_set(err, EINVAL, "this method streams its replies, so it needs \"more\"");
    if (call->upgrade && (call->more || call->oneway))
        return error_set(err, EINVAL, "\"upgrade\" excludes \"more\" and \"oneway\"");
    if (method->verb != STAGE_NONE)
        return method_on_stage(connection, call, method->verb, err);
    return method->upgrades ? method->upgrades(connection, call, err)
                            : method->handle(connection, call->parameters, err);
}

/* What a caller needs to get its connections back. */
static bool is_for_recovery(const char *name)
{
    return str_equal(name, VARLINK_INTERFACE ".List") ||
           str_equal(name, VARLINK_INTERFACE ".Cancel") ||
           str_equal(name, VARLINK_INTERFACE ".ListSessions") ||
           str_equal(name, VARLINK_INTERFACE ".CloseSession") ||
           str_equal(name, VARLINK_INTERFACE ".Signal");
}

const char *methods_name(size_t index)
{
    return index < ARRAY_LEN(methods) ? methods[index].name : NULL;
}

static const struct method *method_named(const char *name)
{
    for (size_t i = 0; i < ARRAY_LEN(methods); i++)
        if (str_equal(name, methods[i].name))
            return &methods[i];
    return NULL;
}

void methods_dispatch(struct connection *connection, const struct varlink_call *call,
                      struct passed_fds *passed)
{
    const char *name = call->method, *dot = strrchr(name, '.');
    const struct method *method = method_named(name);
    struct error err;

    if (call->upgrade && !(method && method->upgrades)) {
        error_set(&err, EINVAL, "only ReadFile, WriteFile and Connect take \"upgrade\"");
        connection_fail(connection, &err);
        return;
    }
    if (call->upgrade)
        connection_end_after_call(connection); /* what follows it is no request */
    if (!is_for_recovery(name) && connection_refuse_if_spare(connection))
        return;
    bool is_export = str_equal(name, VARLINK_INTERFACE ".GetMetrics") &&
                     permit_is_for_metrics(connection_caller(connection));
    /* A caller without a ceiling learns only that this is a Varlink service, and which. */
    if (str_starts(name, VARLINK_INTERFACE ".") && !is_export &&
        !permit_find_ceiling(connection_caller(connection), &err)) {
        connection_fail(connection, &err);
        return;
    }
    if (str_equal(name, VARLINK_INTERFACE ".Run")) {
        if (method_run(connection, call, passed, &err) < 0)
            connection_fail(connection, &err);
        return;
    }
    if (method) {
        if (handle(method, connection, call, passed, &err) < 0)
            connection_fail(connection, &err);
        return;
    }
    if (dot && !str_starts(name, SERVICE ".") && !str_starts(name, VARLINK_INTERFACE "."))
        not_found(connection, "InterfaceNotFound", "interface", name, (size_t)(dot - name));
    else
        not_found(connection, "MethodNotFound", "method", name, strlen(name));
}

#include "daemon/server/commands/intake.h"

#include "daemon/server/base/loop.h"
#include "daemon/server/jails/proxy.h"
#include "daemon/server/log/receipt_log.h"
#include "lib/text/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#define PROGRAM_MAX 256
#define PARSED_STRING_BYTES 128

static int choose_id(struct call *call, const char *id, struct error *err)
{
    uint64_t random[2];

    call->chosen_id = id != NULL;
    if (!id) {
        arc4random_buf(random, sizeof(random));
        snprintf(call->id, sizeof(call->id), "%016llx%08x", (unsigned long long)random[0],
                 (unsigned)random[1]);
        return 0;
    }
    if (call_find(call->uid, id))
        return error_set(err, EEXIST, "a call with the id \"%s\" is under way", id);
    snprintf(call->id, sizeof(call->id), "%s", id);
    return supervisor.log ? receipt_log_check_id(supervisor.log, call->uid, id, err) : 0;
}

static int draw_blueprint(struct call *call, struct error *err)
{
    static const enum limit in_leaf[] = { LIMIT_MEMORY, LIMIT_MEMORY_HIGH, LIMIT_TASKS, LIMIT_CPU,
                                          LIMIT_CPU_WEIGHT };
    struct permit *permit = &call->permit;
    struct account *caller = connection_caller(call->connection);
    AUTO_CLOSE int mounts =
        peer_open_mounts(connection_peer(call->connection), !permit->ceiling->any_path, err);
    struct stat status;

    if (mounts < 0)
        return mounts;
    if (fstat(mounts, &status) < 0)
        return error_system(err, errno, "look at the caller's mount namespace");

    struct blueprint *blueprint = call->blueprint = must_calloc(1, sizeof(*blueprint));
    *blueprint = (struct blueprint){ .tenant = account_of_tenant(caller, call->tenant),
                                     .settings = settings_ref(permit->settings),
                                     .filter = permit->filter,
                                     .mounts_fd = fd_take(&mounts),
                                     .mounts_id = status.st_ino,
                                     .own_network = permit->spec.n.own_network };
    for (size_t i = 0; i < ARRAY_LEN(in_leaf); i++)
        blueprint->limits.value[in_leaf[i]] = permit->limits.value[in_leaf[i]];
    jail_spec_pack(&permit->spec, &blueprint->spec);
    account_set_budget(caller, &permit->ceiling->budget);
    account_set_budget(blueprint->tenant, ceiling_tenant_budget(permit->ceiling, call->tenant));
    call->ticket.tenant = blueprint->tenant;
    call->ticket.owner = call;
    return 0;
}

static void describe(struct call *call, const struct request *request)
{
    const char *program = request->argv.items[0];

    snprintf(call->tenant, sizeof(call->tenant), "%s", request->tenant);
    call->labels = request->labels ? json_incref(request->labels) : must(json_object());
    call->program =
        must(json_stringn(program, text_valid_prefix(program, strnlen(program, PROGRAM_MAX))));
}

/* All that the operator's settings decide. */
static int apply_settings(struct call *call, const struct request *request, struct error *err)
{
    if (permit_issue(connection_peer(call->connection), request, &call->permit, err) < 0 ||
        permit_pack_command(&call->permit, request, &call->command, err) < 0 ||
        draw_blueprint(call, err) < 0)
        return -err->code;
    call->denials.filter = call->permit.filter;
    return 0;
}

/* The spec is held as rules, packed here and in the jail, and as parsed while the call waits. */
static void charge(struct call *call, const struct request *request)
{
    size_t parsed = PARSED_STRING_BYTES * (request->argv.count + request->env.count);

    account_charge(call->ticket.tenant, &call->charged_bytes,
                   parsed + 2 * call->command.size + 6 * call->blueprint->spec.size +
                       (call->permit.own_policy ? POLICY_CHAIN_MAX * POLICY_FILE_MAX : 0));
}

static int take_request(struct call *call, struct request *request, const struct passed_fds *passed,
                        struct error *err)
{
    if (supervisor.stopping)
        return error_set(err, ESHUTDOWN, "the supervisor is stopping");

    if (request->input_streams && !call->streamed && !request->id)
        return error_set(err, EINVAL,
                         "streamed stdin needs \"more\" or an \"id\", for Input to name the call");
    describe(call, request);
    if (apply_settings(call, request, err) < 0 || choose_id(call, request->id, err) < 0)
        return -err->code;

    struct account *tenant = call->blueprint->tenant;
    if (account_is_full(tenant))
        return account_refuse_full(err);
    if (streams_init(&call->streams, call->connection, tenant, request, passed, call->streamed,
                     (size_t)call->permit.limits.value[LIMIT_OUTPUT], err) < 0)
        return -err->code;
    charge(call, request);
    return 0;
}

int call_intake(struct call *call, const struct varlink_call *run, const struct passed_fds *passed,
                struct error *err)
{
    struct request request;
    int r = request_decode(run->parameters, true, &request, err);

    if (r == 0)
        r = take_request(call, &request, passed, err);
    request_done(&request);
    return r;
}

int call_intake_again(struct call *call, struct error *err)
{
    struct permit old_permit = call->permit;
    struct blueprint *old_blueprint = call->blueprint; /* it keeps the tenant's account */
    struct request request;

    free(call->command.data);
    call->command = (struct pack){ 0 };
    call->permit = (struct permit){ 0 };
    int r = request_decode(call->parameters, true, &request, err);
    if (r == 0)
        r = apply_settings(call, &request, err);
    if (r == 0) {
        size_t limit = (size_t)call->permit.limits.value[LIMIT_OUTPUT];
        output_set_limit(&call->streams.out, limit);
        output_set_limit(&call->streams.err, limit);
        charge(call, &request);
        blueprint_free(old_blueprint);
        permit_done(&old_permit);
    } else { /* the call stays whole until its refusal is out */
        permit_done(&call->permit);
        call->permit = old_permit;
    }
    request_done(&request);
    return r;
}

void call_free(struct call *call)
{
    account_charge(call->ticket.tenant, &call->charged_bytes, 0);
    event_drop(&call->deadline);
    event_drop(&call->check);
    streams_done(&call->streams);
    denials_done(&call->denials);
    proxy_free(call->proxy);
    blueprint_free(call->blueprint);
    permit_done(&call->permit);
    json_decref(call->parameters);
    json_decref(call->labels);
    json_decref(call->program);
    free(call->command.data);
    free(call);
}

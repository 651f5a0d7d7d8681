#include "daemon/server/commands/intake.h"

#include "daemon/server/admission/environment.h"
#include "daemon/server/base/loop.h"
#include "daemon/server/commands/in_session.h"
#include "daemon/server/commands/table.h"
#include "daemon/server/sessions/staging.h"
#include "lib/network/request_rule.h"
#include "lib/text/text.h"
#include "proto/command_spec.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define PARSED_STRING_BYTES 128

/* The receipt log knows the ids of calls that have ended, and is asked later. */
static int choose_id(struct command *command, const char *id, struct error *err)
{
    command->chosen_id = id != NULL;
    if (id && commands_find(command->name.uid, id))
        return error_set(err, EEXIST, "a call with the id \"%s\" is under way", id);
    name_choose_id(id, command->result.id, sizeof(command->result.id));
    return 0;
}

/* A relative one starts where the session's commands do. */
static char *choose_cwd(const struct session *session, const char *cwd)
{
    if (!session || cwd[0] == '/' || str_equal(session->cwd, "."))
        return must_strdup(cwd);
    return str_equal(cwd, ".") ? must_strdup(session->cwd)
                               : must_printf("%s/%s", session->cwd, cwd);
}

static int pack_spec(const struct session *session, const struct permit *permit,
                     const struct request *request, struct pack *pack, struct error *err)
{
    const struct permit *of_jail = session ? session->permit : permit;
    AUTO_STRV struct strv env = { 0 };
    AUTO_FREE char *cwd = choose_cwd(session, request->cwd);
    uint32_t umask =
        session && request->umask < 0 ? session->saved.session->umask : (uint32_t)request->umask;

    if (session)
        environment_extend(&session->env, request, &env);
    else
        environment_make(permit, request, &env);
    if (of_jail->spec.n.proxy)
        environment_add_network(of_jail, &env);
    if (request_check_size(&request->argv, &env, err) < 0)
        return -err->code;

    struct command_spec spec = { .n = { .umask = umask,
                                        .rows = (uint32_t)request->rows,
                                        .columns = (uint32_t)request->columns,
                                        .trusts_proxy = grants_need_authority(&of_jail->grants) },
                                 .argv = request->argv,
                                 .env = env,
                                 .cwd = cwd };
    for (int i = 0; i < 3; i++)
        spec.n.piped[i] = streams_is_piped(request, i);
    pack->size = 0;
    command_spec_pack(&spec, pack);
    return 0;
}

/* All that the operator's settings decide. A failure leaves the command as it was. */
static int apply_settings(struct command *command, struct caller *caller,
                          const struct request *request, struct error *err)
{
    struct session *session = command->session;
    struct permit *permit = NULL;
    int r = session ? permit_in_session(session->permit, request, &permit, err)
                    : permit_new(caller, request, &permit, err);

    if (r < 0 || pack_spec(session, permit, request, &command->spec, err) < 0) {
        permit_unref(permit);
        return -err->code;
    }
    permit_apply_budgets(permit);
    permit_unref(command->result.permit);
    command->result.permit = permit;
    command->ticket.tenant = permit->tenant;
    return 0;
}

/* The jail's spec is held as rules and packed, and as parsed while the command waits. */
static void take_room(struct command *command, const struct request *request)
{
    const struct permit *permit = command->result.permit;
    size_t parsed = PARSED_STRING_BYTES * (request->argv.count + request->env.count);
    size_t network = 2 * (permit->grants.requests.count * REQUEST_RULE_BYTES +
                          permit->grants.secret_count * SECRET_VALUE_BYTES +
                          permit->hosts.values.count * HOST_TEXT_SIZE);

    capture_set_limit(&command->streams.out.capture, (size_t)permit->limits.value[LIMIT_OUTPUT]);
    capture_set_limit(&command->streams.err.capture, (size_t)permit->limits.value[LIMIT_OUTPUT]);
    account_charge(permit->tenant, &command->charged_bytes,
                   parsed + network + 2 * command->spec.size + 6 * permit->packed_spec.size +
                       (permit->own_policy ? POLICY_CHAIN_MAX * POLICY_FILE_MAX : 0));
}

static int take_request(struct command *command, struct caller *caller, struct request *request,
                        struct passed_fds *passed, struct output_watch watch, struct error *err)
{
    const char *program = request->argv.items[0];

    if (commands_are_refused)
        return error_set(err, ESHUTDOWN, "the supervisor is stopping");
    if (request->input_streams && !watch.stream && !request->id)
        return error_set(err, EINVAL,
                         "streamed stdin needs \"more\" or an \"id\", for Input to name the call");
    command->detaches = request->detaches;
    command->ticket.is_spare = request->is_spare;
    memcpy(command->result.program, program,
           text_valid_prefix(program, strnlen(program, PROGRAM_MAX)));
    command->labels = request->labels ? json_incref(request->labels) : must(json_object());
    if (apply_settings(command, caller, request, err) < 0 ||
        choose_id(command, request->id, err) < 0)
        return -err->code;

    if (!command->session && staging_check_free(command->result.permit, err) < 0)
        return -err->code;

    struct account *tenant = command->ticket.tenant;
    if (account_is_full(tenant))
        return account_refuse_full(err);
    if (streams_init(&command->streams, tenant, caller->identity.uid, request, passed, watch, err) <
        0)
        return -err->code;
    take_room(command, request);
    return 0;
}

int command_intake(struct command *command, struct caller *caller, json_t *parameters,
                   struct passed_fds *passed, struct output_watch watch, struct error *err)
{
    struct request request;

    command->name =
        (struct name){ command->session ? command->session->name.uid : caller->identity.uid,
                       command->result.id };
    command->result.session = command->session ? command->session->name.id : NULL;
    command->is_roots_visit = command->name.uid != caller->identity.uid;
    command->ticket.owner = command;
    command->result.canceled_by = -1;
    command->result.received_usec = now_usec();
    command->result.started_at_usec = realtime_usec();
    cgroup_read_counters(-1, &command->result.jail.counters);

    int r = request_decode(parameters, true, &request, err);
    if (r == 0)
        r = take_request(command, caller, &request, passed, watch, err);
    request_done(&request);
    return r;
}

int command_intake_again(struct command *command, struct error *err)
{
    struct request request;
    int r = request_decode(command->parameters, true, &request, err);

    request.input_streams = command->streams.piped[0]; /* stands for the stdin that was not kept */
    if (r == 0)
        r = apply_settings(command, command->result.permit->caller, &request, err);
    if (r == 0)
        take_room(command, &request);
    request_done(&request);
    return r;
}

void command_free(struct command *command)
{
    account_charge(command->ticket.tenant, &command->charged_bytes, 0);
    turn_cancel(&command->abandon);
    event_drop(&command->deadline);
    streams_done(&command->streams);
    excerpt_done(&command->out_excerpt);
    excerpt_done(&command->err_excerpt);
    in_session_leave(command);
    free(command->result.jail.proxy.traffic);
    permit_unref(command->result.permit);
    json_decref(command->parameters);
    json_decref(command->labels);
    json_decref(command->receipt);
    free(command->spec.data);
    free(command);
}

#include "proto/plan.h"

#include <errno.h>
#include <stdlib.h>

const char *const rule_kind_names[RULE_KINDS] = {
    [RULE_WORKSPACE] = "workspace", [RULE_HOME] = "home",       [RULE_WRITE] = "write",
    [RULE_READ] = "read",           [RULE_PROTECT] = "protect", [RULE_HIDE] = "hide",
};

void plan_add_rule(struct plan *plan, enum rule_kind kind, const char *path, const char *origin,
                   unsigned flags)
{
    if (plan->rule_count % 64 == 0)
        plan->rules = must(reallocarray(plan->rules, plan->rule_count + 64, sizeof(struct rule)));
    plan->rules[plan->rule_count++] = (struct rule){
        .kind = kind, .flags = flags, .path = must_strdup(path), .origin = must_strdup(origin)
    };
}

void plan_done(struct plan *plan)
{
    for (size_t i = 0; i < plan->rule_count; i++) {
        free(plan->rules[i].path);
        free(plan->rules[i].origin);
    }
    free(plan->rules);
    free(plan->groups);
    free(plan->socket);
    strv_done(&plan->read_roots);
    strv_done(&plan->write_roots);
    *plan = (struct plan){ 0 };
}

void plan_pack(const struct plan *plan, struct pack *pack)
{
    pack_bytes(pack, &plan->n, sizeof(plan->n));
    pack_bytes(pack, plan->groups, plan->n.group_count * sizeof(gid_t));
    pack_strv(pack, &plan->read_roots);
    pack_strv(pack, &plan->write_roots);
    pack_string(pack, plan->socket);
    for (size_t i = 0; i < plan->rule_count; i++) {
        const struct rule *rule = &plan->rules[i];
        pack_bytes(pack, (uint8_t[]){ rule->kind, rule->flags }, 2);
        pack_string(pack, rule->path);
        pack_string(pack, rule->origin);
    }
}

int plan_unpack(const void *data, size_t size, struct plan *plan, struct error *err)
{
    struct unpack from = { .at = data, .left = size };

    *plan = (struct plan){ 0 };
    unpack_bytes(&from, &plan->n, sizeof(plan->n));
    if (plan->n.group_count > PLAN_GROUPS_MAX)
        return error_set(err, EBADMSG, "the launch plan has too many groups");
    plan->groups = must_calloc(plan->n.group_count, sizeof(gid_t));
    unpack_bytes(&from, plan->groups, plan->n.group_count * sizeof(gid_t));
    unpack_strv(&from, &plan->read_roots);
    unpack_strv(&from, &plan->write_roots);
    plan->socket = must_strdup(unpack_string(&from));

    while (from.left > 0 && !from.bad) {
        uint8_t head[2];
        unpack_bytes(&from, head, sizeof(head));
        const char *path = unpack_string(&from), *origin = unpack_string(&from);
        from.bad |= head[0] >= RULE_KINDS || (head[0] < RULE_PROTECT && path[0] != '/') ||
                    plan->rule_count == PLAN_RULES_MAX;
        if (!from.bad)
            plan_add_rule(plan, head[0], path, origin, head[1]);
    }
    return from.bad ? error_set(err, EBADMSG, "the launch plan is malformed") : 0;
}

void command_done(struct command *command)
{
    strv_done(&command->argv);
    strv_done(&command->env);
    free(command->cwd);
    *command = (struct command){ 0 };
}

void command_pack(const struct command *command, struct pack *pack)
{
    pack_bytes(pack, &command->n, sizeof(command->n));
    pack_strv(pack, &command->argv);
    pack_strv(pack, &command->env);
    pack_string(pack, command->cwd);
}

int command_unpack(const void *data, size_t size, struct command *command, struct error *err)
{
    struct unpack from = { .at = data, .left = size };

    *command = (struct command){ 0 };
    unpack_bytes(&from, &command->n, sizeof(command->n));
    unpack_strv(&from, &command->argv);
    unpack_strv(&from, &command->env);
    command->cwd = must_strdup(unpack_string(&from));
    if (from.bad || from.left > 0 || command->argv.count == 0)
        return error_set(err, EBADMSG, "the command is malformed");
    return 0;
}

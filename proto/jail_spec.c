#include "proto/jail_spec.h"

#include <errno.h>
#include <stdlib.h>

const char *const rule_kind_names[RULE_KINDS] = {
    [RULE_WORKSPACE] = "workspace", [RULE_HOME] = "home",       [RULE_WRITE] = "write",
    [RULE_READ] = "read",           [RULE_PROTECT] = "protect", [RULE_HIDE] = "hide",
};

void jail_spec_add_rule(struct jail_spec *spec, enum rule_kind kind, const char *path,
                        const char *origin, unsigned flags)
{
    if (spec->rule_count % 64 == 0)
        spec->rules = must(reallocarray(spec->rules, spec->rule_count + 64, sizeof(struct rule)));
    spec->rules[spec->rule_count++] = (struct rule){
        .kind = kind, .flags = flags, .path = must_strdup(path), .origin = must_strdup(origin)
    };
}

bool jail_spec_has_layers(const struct jail_spec *spec)
{
    bool has_any = spec->stage.verb != STAGE_NONE;

    for (size_t i = 0; i < spec->rule_count; i++)
        has_any |= (spec->rules[i].flags & RULE_CACHE) != 0;
    return has_any;
}

const char *jail_spec_rootfs(const struct jail_spec *spec)
{
    for (size_t i = 0; i < spec->rule_count; i++)
        if (spec->rules[i].flags & RULE_ROOTFS)
            return spec->rules[i].path;
    return NULL;
}

void jail_spec_done(struct jail_spec *spec)
{
    for (size_t i = 0; i < spec->rule_count; i++) {
        free(spec->rules[i].path);
        free(spec->rules[i].origin);
    }
    free(spec->rules);
    free(spec->socket);
    free(spec->workspace_at);
    free(spec->caller_home);
    free(spec->config_home);
    free(spec->git_config);
    strv_done(&spec->read_roots);
    strv_done(&spec->write_roots);
    *spec = (struct jail_spec){ 0 };
}

void jail_spec_pack(const struct jail_spec *spec, struct pack *pack)
{
    pack_bytes(pack, &spec->n, sizeof(spec->n));
    pack_bytes(pack, &spec->stage, sizeof(spec->stage));

    pack_strv(pack, &spec->read_roots);
    pack_strv(pack, &spec->write_roots);
    pack_string(pack, spec->socket);
    pack_string(pack, spec->workspace_at ? spec->workspace_at : "");
    pack_string(pack, spec->caller_home ? spec->caller_home : "");
    pack_string(pack, spec->config_home ? spec->config_home : "");
    pack_string(pack, spec->git_config ? spec->git_config : "");
    for (size_t i = 0; i < spec->rule_count; i++) {
        const struct rule *rule = &spec->rules[i];
        pack_bytes(pack, (uint8_t[]){ rule->kind, rule->flags }, 2);
        pack_string(pack, rule->path);
        pack_string(pack, rule->origin);
    }
}

static bool is_sound(const struct stage_spec *stage)
{
    bool is_named = stage->verb > STAGE_USE && stage->verb < STAGE_LIST;

    return stage->verb < STAGE_VERBS && !stage->tenant[STAGE_NAME_MAX] &&
           !stage->name[STAGE_NAME_MAX] &&
           (stage->tenant[0] ? stage_name_is_valid(stage->tenant)
                             : !is_named && stage->verb != STAGE_USE) &&
           (stage->name[0] ? stage_name_is_valid(stage->name) : !is_named);
}

int jail_spec_unpack(const void *data, size_t size, struct jail_spec *spec, struct error *err)
{
    struct unpack from = { .at = data, .left = size };

    *spec = (struct jail_spec){ 0 };
    unpack_bytes(&from, &spec->n, sizeof(spec->n));
    unpack_bytes(&from, &spec->stage, sizeof(spec->stage));
    from.bad |= !is_sound(&spec->stage);

    unpack_strv(&from, &spec->read_roots);
    unpack_strv(&from, &spec->write_roots);
    spec->socket = must_strdup(unpack_string(&from));
    spec->workspace_at = must_strdup(unpack_string(&from));
    spec->caller_home = must_strdup(unpack_string(&from));
    spec->config_home = must_strdup(unpack_string(&from));
    spec->git_config = must_strdup(unpack_string(&from));

    while (from.left > 0 && !from.bad) {
        uint8_t head[2];
        unpack_bytes(&from, head, sizeof(head));
        const char *path = unpack_string(&from), *origin = unpack_string(&from);
        from.bad |= head[0] >= RULE_KINDS || (head[0] < RULE_PROTECT && path[0] != '/') ||
                    spec->rule_count == RULES_MAX;
        if (!from.bad)
            jail_spec_add_rule(spec, head[0], path, origin, head[1]);
    }
    return from.bad ? error_set(err, EBADMSG, "the jail spec is malformed") : 0;
}

#include "worker/paths/findings.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define FOUND_RULES_MAX 4096

void findings_add(struct findings *findings, enum finding_kind kind, enum hold hold,
                  const char *path, const char *origin, const char *text)
{
    if (findings->count % 64 == 0)
        findings->items =
            must(reallocarray(findings->items, findings->count + 64, sizeof(struct finding)));
    findings->items[findings->count++] =
        (struct finding){ kind, hold, must_strdup(path), must_strdup(origin), must_strdup(text) };
}

void findings_done(struct findings *findings)
{
    for (size_t i = 0; i < findings->count; i++) {
        free(findings->items[i].path);
        free(findings->items[i].origin);
        free(findings->items[i].text);
    }
    free(findings->items);
    *findings = (struct findings){ 0 };
}

bool finding_is_guard(const struct finding *finding)
{
    return finding->kind <= FOUND_HIDDEN && finding->hold >= HOLD_MOUNT;
}

const struct finding *findings_copy_of(const struct findings *findings, const char *path)
{
    for (size_t i = 0; i < findings->count; i++)
        if (findings->items[i].hold == HOLD_COPY && str_equal(findings->items[i].path, path))
            return &findings->items[i];
    return NULL;
}

bool findings_equal(const struct findings *a, const struct findings *b)
{
    bool equal = a->count == b->count && memcmp(&a->n, &b->n, sizeof(a->n)) == 0;

    for (size_t i = 0; equal && i < a->count; i++) {
        const struct finding *left = &a->items[i], *right = &b->items[i];
        equal = left->kind == right->kind && left->hold == right->hold &&
                str_equal(left->path, right->path) && str_equal(left->text, right->text);
    }
    return equal;
}

void findings_pack(const struct findings *findings, struct pack *pack)
{
    pack_bytes(pack, &findings->n, sizeof(findings->n));
    pack_bytes(pack, &findings->count, sizeof(findings->count));
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->items[i];
        pack_bytes(pack, (uint8_t[]){ finding->kind, finding->hold }, 2);
        pack_string(pack, finding->path);
        pack_string(pack, finding->origin);
        pack_string(pack, finding->text);
    }
}

void findings_unpack(struct unpack *from, struct findings *findings)
{
    size_t count;

    *findings = (struct findings){ 0 };
    unpack_bytes(from, &findings->n, sizeof(findings->n));
    unpack_bytes(from, &count, sizeof(count));
    while (findings->count < count && !from->bad) {
        uint8_t head[2];
        unpack_bytes(from, head, sizeof(head));
        const char *path = unpack_string(from), *origin = unpack_string(from);
        findings_add(findings, head[0], head[1], path, origin, unpack_string(from));
        from->bad |= head[0] > FOUND_ATTRIBUTES || (head[0] <= FOUND_WRITE_GRANT && path[0] != '/');
    }
}

int findings_add_rules(const struct findings *findings, struct jail_spec *spec, struct error *err)
{
    bool may_write = spec->n.workspace_writable && spec->stage.verb == STAGE_NONE;
    bool has_grant = false;
    size_t most = spec->rule_count + FOUND_RULES_MAX;

    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->items[i];
        bool is_grant = finding->kind == FOUND_READ_GRANT || finding->kind == FOUND_WRITE_GRANT;
        if (is_grant ? has_grant : !finding_is_guard(finding))
            continue;
        if (spec->rule_count == most)
            return error_set(err, EINVAL, "%s: more than %d paths would have to be guarded",
                             finding->origin, FOUND_RULES_MAX);
        enum rule_kind kind = finding->kind == FOUND_HIDDEN                     ? RULE_HIDE
                              : !is_grant                                       ? RULE_PROTECT
                              : finding->kind == FOUND_WRITE_GRANT && may_write ? RULE_WRITE
                                                                                : RULE_READ;
        jail_spec_add_rule(spec, kind, finding->path, finding->origin, RULE_FOUND);
        has_grant |= is_grant;
    }
    return 0;
}

/* A survey, as the worker reads it from its scout or from an earlier jail. */

#include "worker/paths/findings.h"
#include "worker/paths/stamps.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct unpack from = { .at = (const char *)data, .left = size };
    AUTO_FINDINGS struct findings findings = { 0 };
    struct jail_spec spec = { 0 };
    struct error err;
    size_t grants = 0;

    findings_unpack(&from, &findings);
    if (from.bad)
        return 0;
    stamps_hold(&(struct pack){ (char *)from.at, .size = from.left },
                (struct stamps_view){ -1, false, "/w", "/w" }, -1, &(bool){ false });
    findings_add_rules(&findings, &spec, &err);
    for (const struct rule *rule = spec.rules; rule && rule < spec.rules + spec.rule_count;
         rule++) {
        grants += rule->kind < RULE_PROTECT;
        if (rule->kind < RULE_READ || rule->path[0] != '/' || grants > 1)
            abort(); /* this workspace is read-only */
    }
    jail_spec_done(&spec);
    return 0;
}

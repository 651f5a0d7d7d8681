#include "daemon/server/receipts/forbidden_calls.h"

#include <sys/socket.h>

#define FAMILY(name) [name] = #name

static json_t *family_name(int family)
{
    static const char *const names[] = {
        FAMILY(AF_UNIX),   FAMILY(AF_INET), FAMILY(AF_INET6), FAMILY(AF_NETLINK),
        FAMILY(AF_PACKET), FAMILY(AF_KEY),  FAMILY(AF_RDS),   FAMILY(AF_CAN),
        FAMILY(AF_TIPC),   FAMILY(AF_ALG),  FAMILY(AF_VSOCK), FAMILY(AF_BLUETOOTH),
        FAMILY(AF_SMC),    FAMILY(AF_XDP),
    };

    if ((size_t)family < ARRAY_LEN(names) && names[family])
        return json_string(names[family]);
    return json_sprintf("%d", family);
}

void forbidden_calls_report(const struct denial_counts *counts, json_t *list, json_t *warnings)
{
    for (size_t i = 0; i < counts->kind_count; i++) {
        AUTO_FREE char *name = filter_call_name(counts->kinds[i].call);
        json_t *denial = must(json_pack("{ss ss si}", "kind", "syscall", "target", name, "count",
                                        (int)counts->kinds[i].count));
        if (counts->kinds[i].family != NO_FAMILY)
            json_object_set_new(denial, "family", family_name(counts->kinds[i].family));
        json_array_append_new(list, denial);
    }
    if (counts->total >= DENIALS_MAX || counts->kind_count == DENIED_CALLS_MAX)
        json_array_append_new(
            warnings,
            json_sprintf("Only the first %d forbidden system calls, of %d kinds, were counted.",
                         DENIALS_MAX, DENIED_CALLS_MAX));
}

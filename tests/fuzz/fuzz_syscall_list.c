/* A system call list, which can include itself as "self". */
#include "lib/policy/syscall_list.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_FREE char *text = must(strndup(size ? (const char *)data : "", size));
    char *names[] = { "self", "base", NULL }, *texts[] = { text, "partial\nallow read", NULL };
    struct list_sources sources = { { names, 2 }, { names, 2 }, { texts, 2 } };
    struct syscall_list list = { 0 };
    struct error err;

    syscall_list_parse(&list, &sources, "self", text, &err);
    for (size_t i = 0; i < list.count; i++)
        if (list.rules[i].call < 0 || list.rules[i].call >= SYSCALL_NUMBERS)
            abort();
    syscall_list_done(&list);
    return 0;
}

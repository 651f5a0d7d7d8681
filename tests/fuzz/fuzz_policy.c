/* A caller's chain of policy files, with a form feed between each and the next. */
#include "lib/policy/policy.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct policy_set shipped;
    char *folders[] = { SOURCE_DIR "/policies", NULL };
    struct policy_file files[POLICY_CHAIN_MAX + 1];
    struct policy *policy = NULL;
    struct error err;
    size_t count = 0;

    if (!shipped.count && policy_set_load(&(struct strv){ folders, 1 }, false, &shipped, &err) < 0)
        abort();
    for (size_t at = 0; at < size && count < ARRAY_LEN(files); at += files[count++].size + 1) {
        const uint8_t *end = memchr(data + at, '\f', size - at);
        size_t length = end ? (size_t)(end - data) - at : size - at;
        files[count] = (struct policy_file){ "f.json", (const char *)data + at, length };
    }
    if (policy_from_files(&shipped, files, count, &policy, &err) < 0)
        return 0;
    if (policy->limits.value[LIMIT_MEMORY] == LIMIT_UNSET ||
        policy->hide.values.count != policy->hide.origins.count)
        abort();
    policy_free(policy);
    return 0;
}

#include "egress/names/hosts_file.h"

#include <string.h>

#define BLANKS " \t\r"

static bool line_has(char *line, const char *name, struct in6_addr *ret_address)
{
    char *rest = line;
    const char *address = strtok_r(line, BLANKS, &rest);

    if (!address || !host_address_parse(address, ret_address))
        return false;
    for (const char *word; (word = strtok_r(NULL, BLANKS, &rest));)
        if (strcasecmp(word, name) == 0)
            return true;
    return false;
}

size_t hosts_file_find(const char *text, const char *name, struct in6_addr *addresses, size_t most)
{
    size_t count = 0;

    text += byte_order_mark(text, strlen(text));
    for (const char *found; count < most && *text && (found = strcasestr(text, name));) {
        const char *before = memrchr(text, '\n', (size_t)(found - text));
        const char *start = before ? before + 1 : text;
        AUTO_FREE char *line = must(strndup(start, strcspn(start, "#\n")));

        count += line_has(line, name, &addresses[count]);
        text = strchrnul(found, '\n');
    }
    return count;
}

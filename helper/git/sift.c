/* A file that a tool has made, where there is none of the host's to merge it into. */
#include "helper/git/internal.h"
#include "helper/git/merge.h"

#include <string.h>

#define PRINTED_ENTRY_MAX (32 * KIB) /* more than a harmless entry takes with its header */

/* No control characters but tabs and line ends, and no backslash that joins two lines. */
static bool has_plain_lines(const char *text, size_t size)
{
    bool escaped = false;

    for (size_t i = 0; i < size; i++) {
        bool ends = text[i] == '\n' || (text[i] == '\r' && i + 1 < size && text[i + 1] == '\n');

        if (ends ? escaped : git_is_control(text[i]) && text[i] != '\t')
            return false;
        escaped = !escaped && text[i] == '\\';
    }
    return !escaped;
}

static bool headers_stand_alone(const char *text, size_t size, const struct git_sections *sections)
{
    for (size_t i = 0; i < sections->count; i++) {
        size_t at = sections->items[i].end;

        while (at < size && (text[at] == ' ' || text[at] == '\t'))
            at++;
        if (at < size && !strchr("\r\n#;", text[at]))
            return false;
    }
    return true;
}

char *git_config_sift(const char *text, size_t size, const char *worktree, struct strv *held)
{
    AUTO_GIT_CONFIG struct git_config config = { 0 };
    __attribute__((cleanup(git_sections_done))) struct git_sections sections = { 0 };
    bool passes = git_config_scan(text, size, &config, &sections) == 0 &&
                  has_plain_lines(text, size) && headers_stand_alone(text, size, &sections);

    for (size_t i = 0; passes && i < config.count; i++)
        passes = git_entry_is_allowed(&config.entries[i], worktree);
    if (passes)
        return NULL;

    const char *previous = NULL;
    char *sifted = NULL;
    size_t length;
    FILE *out = must(open_memstream(&sifted, &length));

    for (size_t i = 0; i < config.count; i++) {
        const struct git_entry *entry = &config.entries[i];

        if (git_entry_is_allowed(entry, worktree) &&
            (size_t)ftell(out) < GIT_CONFIG_MAX - PRINTED_ENTRY_MAX)
            git_print_in_section(out, entry, &previous);
        else
            git_held_add(held, entry->key);
    }
    git_print_finish(out);
    git_held_drop_repeats(held);
    return sifted;
}

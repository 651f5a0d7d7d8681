#include "helper/git/merge.h"

#include "helper/git/internal.h"

#include <stdlib.h>
#include <string.h>

#define AUTO_FILE __attribute__((cleanup(file_done)))

struct file {
    const char *text;
    size_t size;
    struct git_config config;
    struct git_sections sections;
    const struct git_entry **by_key;    /* those of one key in the file's order */
    const struct git_section **by_name; /* likewise */
    size_t last_include;                /* where it ends, or 0 */
};

/* The entries of one key. */
struct run {
    const struct git_entry **entries;
    size_t count;
};

/* Takes the text from `begin` to `end` out of the host's, or puts an entry there. */
struct edit {
    size_t begin, end;
    const struct git_entry *entry;
    bool in_new_section;
};

struct plan {
    const struct file *host;
    struct edit *edits;
    size_t count;
    bool *dropped; /* for each of the host's entries */
    bool *grown;   /* for each of its sections */
};

static int compare_numbers(size_t a, size_t b)
{
    return (a > b) - (a < b);
}

static int compare_values(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) : !b - !a;
}

static int by_key(const void *left, const void *right)
{
    const struct git_entry *const *a = left, *const *b = right;
    int order = strcmp((*a)->key, (*b)->key);

    return order ? order : compare_numbers((*a)->begin, (*b)->begin);
}

static int by_key_and_value(const void *left, const void *right)
{
    const struct git_entry *const *a = left, *const *b = right;
    int order = strcmp((*a)->key, (*b)->key);

    return order ? order : compare_values((*a)->value, (*b)->value);
}

static int by_name(const void *left, const void *right)
{
    const struct git_section *const *a = left, *const *b = right;
    int order = strcmp((*a)->name, (*b)->name);

    return order ? order : compare_numbers((*a)->begin, (*b)->begin);
}

static int by_place(const void *left, const void *right)
{
    const struct edit *a = left, *b = right;

    if (a->in_new_section != b->in_new_section)
        return a->in_new_section - b->in_new_section;
    if (a->begin != b->begin)
        return compare_numbers(a->begin, b->begin);
    if (a->entry && b->entry)
        return compare_numbers(a->entry->begin, b->entry->begin);
    return !a->entry - !b->entry;
}

static bool file_open(struct file *file, const char *text)
{
    file->text = text;
    file->size = strnlen(text, GIT_CONFIG_MAX + 1);
    if (git_config_scan(text, file->size, &file->config, &file->sections) < 0)
        return false;
    file->by_key = must_calloc(file->config.count + 1, sizeof(void *));
    file->by_name = must_calloc(file->sections.count + 1, sizeof(void *));
    for (size_t i = 0; i < file->config.count; i++) {
        const struct git_entry *entry = file->by_key[i] = &file->config.entries[i];

        if (str_starts(entry->key, "include.") || str_starts(entry->key, "includeif."))
            file->last_include = entry->end;
    }
    for (size_t i = 0; i < file->sections.count; i++)
        file->by_name[i] = &file->sections.items[i];
    qsort(file->by_key, file->config.count, sizeof(void *), by_key);
    qsort(file->by_name, file->sections.count, sizeof(void *), by_name);
    return true;
}

static void file_done(struct file *file)
{
    git_config_done(&file->config);
    git_sections_done(&file->sections);
    free(file->by_key);
    free(file->by_name);
}

/* Moves `*at` past the key's entries. Keys are asked for in rising order. */
static struct run take_run(const struct file *file, size_t *at, const char *key)
{
    while (file->by_key[*at] && strcmp(file->by_key[*at]->key, key) < 0)
        ++*at;

    struct run run = { file->by_key + *at, 0 };

    for (; file->by_key[*at] && str_equal(file->by_key[*at]->key, key); ++*at)
        run.count++;
    return run;
}

static size_t common_start(struct run a, struct run b)
{
    size_t same = 0;

    while (same < MIN(a.count, b.count) &&
           compare_values(a.entries[same]->value, b.entries[same]->value) == 0)
        same++;
    return same;
}

static bool same_values(struct run a, struct run b)
{
    return a.count == b.count && common_start(a, b) == a.count;
}

static const struct git_section *last_section_for(const struct file *file, const char *key)
{
    AUTO_FREE char *name = must(strndup(key, git_section_length(key)));
    size_t low = 0, high = file->sections.count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (strcmp(file->by_name[middle]->name, name) <= 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low > 0 && str_equal(file->by_name[low - 1]->name, name) ? file->by_name[low - 1] : NULL;
}

/* The last section whose header begins before `at`. There is one. */
static size_t section_around(const struct file *file, size_t at)
{
    size_t low = 0, high = file->sections.count;

    while (high - low > 1) {
        size_t middle = (low + high) / 2;

        *(file->sections.items[middle].begin < at ? &low : &high) = middle;
    }
    return low;
}

/* The index after the section's last entry. */
static size_t entries_end(const struct file *file, const struct git_section *section)
{
    bool is_last = section == &file->sections.items[file->sections.count - 1];

    return is_last ? file->config.count : section[1].first;
}

static size_t with_indent(const char *text, size_t at)
{
    while (at > 0 && (text[at - 1] == ' ' || text[at - 1] == '\t'))
        at--;
    return at;
}

/* The start of the next line, if nothing but blanks comes before it. */
static size_t with_line_end(const char *text, size_t at)
{
    size_t end = at + strspn(text + at, " \t\r");

    return text[end] == '\n' ? end + 1 : at;
}

/* Where git adds an entry to the section. */
static size_t section_end(const struct file *file, const struct git_section *section)
{
    size_t end = entries_end(file, section);

    return end > section->first ? file->config.entries[end - 1].end
                                : with_line_end(file->text, section->end);
}

static void plan_cut(struct plan *plan, size_t begin, size_t end)
{
    begin = with_indent(plan->host->text, begin);
    plan->edits[plan->count++] = (struct edit){ .begin = begin, .end = end };
}

/* Leaves alone the values that stay at the start of the list. */
static void plan_key(struct plan *plan, struct run old, struct run new, bool follows_includes)
{
    const struct file *host = plan->host;
    size_t same = common_start(old, new), place = 0;
    const struct git_section *section;

    if (old.count > 0)
        place = old.entries[old.count - 1]->end;
    else if (new.count > 0 && (section = last_section_for(host, new.entries[0]->key)))
        place = section_end(host, section);
    /* A value that overrides the included files in the jail does so on the host. */
    if (follows_includes && place < host->last_include)
        place = 0;

    for (size_t i = same; i < old.count; i++) {
        plan->dropped[old.entries[i] - host->config.entries] = true;
        plan_cut(plan, old.entries[i]->begin, old.entries[i]->end);
    }
    if (place > 0 && same < new.count)
        plan->grown[section_around(host, place)] = true;
    for (size_t i = same; i < new.count; i++) {
        size_t at = place ? place : host->size;

        plan->edits[plan->count++] = (struct edit){ at, at, new.entries[i], place == 0 };
    }
}

static void plan_emptied_sections(struct plan *plan)
{
    const struct file *host = plan->host;

    for (size_t i = 0; i < host->sections.count; i++) {
        const struct git_section *section = &host->sections.items[i];
        size_t at = section->first, end = entries_end(host, section);

        while (at < end && plan->dropped[at])
            at++;
        if (at == end && end > section->first && !plan->grown[i])
            plan_cut(plan, section->begin, with_line_end(host->text, section->end));
    }
}

static bool may_become(const char *key, struct run new, const char *worktree)
{
    for (size_t i = 0; i < new.count; i++)
        if (!git_entry_is_allowed(new.entries[i], worktree))
            return false;
    if (str_equal(key, "core.worktree"))
        return new.count > 0 || !worktree;
    /* Set, it would lose its checkout. Git removes it when worktrees get settings of their own. */
    if (str_equal(key, "core.bare"))
        return new.count == 0;
    return git_key_is_listed(key);
}

static void plan_changes(struct plan *plan, const struct file *before, const struct file *after,
                         const char *worktree, struct strv *held)
{
    size_t in_host = 0, in_before = 0, in_after = 0;

    while (before->by_key[in_before] || after->by_key[in_after]) {
        const struct git_entry *a = before->by_key[in_before], *b = after->by_key[in_after];
        const char *key = (!b || (a && strcmp(a->key, b->key) < 0) ? a : b)->key;
        struct run was = take_run(before, &in_before, key), is = take_run(after, &in_after, key);
        bool follows_includes = after->last_include > 0 && is.count > 0 &&
                                is.entries[is.count - 1]->begin >= after->last_include;

        if (same_values(was, is))
            continue;
        if (may_become(key, is, worktree))
            plan_key(plan, take_run(plan->host, &in_host, key), is, follows_includes);
        else
            git_held_add(held, key);
    }
    plan_emptied_sections(plan);
    git_held_drop_repeats(held);
}

/* Copies a piece of the host's text, and sees to it that what follows starts a line of its own. */
static void copy_lines(FILE *out, const struct file *host, size_t begin, size_t end)
{
    const char *text = host->text;
    size_t last = end;

    if (end <= begin)
        return;
    fwrite(text + begin, 1, end - begin, out);
    if (text[last - 1] == '\n')
        last -= last - begin > 1 && text[last - 2] == '\r' ? 2 : 1;
    else
        fputc('\n', out);
    /* The file's last value may go on in a line that is not there. */
    if (end == host->size && last > begin && text[last - 1] == '\\')
        fputc('\n', out);
}

static char *carry_out(struct plan *plan)
{
    const struct file *host = plan->host;
    const char *previous = NULL;
    char *text = NULL;
    size_t size, at = byte_order_mark(host->text, host->size);
    FILE *out = must(open_memstream(&text, &size));

    qsort(plan->edits, plan->count, sizeof(*plan->edits), by_place);
    fwrite(host->text, 1, at, out);
    for (const struct edit *edit = plan->edits; edit < plan->edits + plan->count; edit++) {
        copy_lines(out, host, at, edit->begin);
        at = MAX(at, edit->end);
        if (edit->in_new_section)
            git_print_in_section(out, edit->entry, &previous);
        else if (edit->entry)
            git_print_entry(out, edit->entry->key, edit->entry->value);
    }
    fputs(host->text + at, out);
    git_print_finish(out);
    return text;
}

/* The promise, checked apart from the edits that should have kept it. Spoils host->by_key. */
static bool is_sound(const char *text, struct file *host, const char *worktree)
{
    AUTO_GIT_CONFIG struct git_config result = { 0 };

    if (git_config_parse(text, strlen(text), &result) < 0)
        return false;
    qsort(host->by_key, host->config.count, sizeof(void *), by_key_and_value);
    for (size_t i = 0; i < result.count; i++) {
        const struct git_entry *entry = &result.entries[i];

        if (!bsearch(&entry, host->by_key, host->config.count, sizeof(void *), by_key_and_value) &&
            !git_entry_is_allowed(entry, worktree))
            return false;
    }
    return true;
}

char *git_config_merge(const char *host, const char *before, const char *after,
                       const char *worktree, struct strv *held)
{
    AUTO_FILE struct file ours = { 0 }, base = { 0 }, theirs = { 0 };

    if (!file_open(&ours, host) || !file_open(&base, before) || !file_open(&theirs, after))
        return NULL;

    size_t most = ours.config.count + ours.sections.count + theirs.config.count;
    AUTO_FREE struct edit *edits = must_calloc(most + 1, sizeof(*edits));
    AUTO_FREE bool *dropped = must_calloc(ours.config.count + 1, sizeof(bool));
    AUTO_FREE bool *grown = must_calloc(ours.sections.count + 1, sizeof(bool));
    struct plan plan = { .host = &ours, .edits = edits, .dropped = dropped, .grown = grown };

    plan_changes(&plan, &base, &theirs, worktree, held);

    char *text = carry_out(&plan);

    if (is_sound(text, &ours, worktree))
        return text;
    free(text);
    return NULL;
}

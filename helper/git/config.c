#include "helper/git/config.h"

#include "helper/git/internal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* Each key repeats its section's name, so a small file could otherwise take gigabytes. */
#define ALL_KEYS_MAX (8 * GIT_CONFIG_MAX)

struct reader {
    const char *text;
    size_t size, at;
    bool ended;
    char *word; /* the name or value that is being read; never longer than the text */
    size_t length;
    size_t key_bytes;
};

/* Git's classes of characters, which no locale changes. */
static bool is_space(char c)
{
    return c == ' ' || c == '\t' || c == '\n' || c == '\r';
}

static char lower(char c)
{
    return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

static bool is_letter(char c)
{
    return lower(c) >= 'a' && lower(c) <= 'z';
}

static bool is_in_name(char c)
{
    return is_letter(c) || (c >= '0' && c <= '9') || c == '-';
}

/* CRLF and the end of the text both read as a newline. */
static char next(struct reader *in)
{
    if (in->at == in->size) {
        in->ended = true;
        return '\n';
    }
    if (in->text[in->at] == '\r' && in->at + 1 < in->size && in->text[in->at + 1] == '\n')
        in->at++;
    return in->text[in->at++];
}

static void skip_line(struct reader *in)
{
    while (next(in) != '\n')
        continue;
}

static void keep(struct reader *in, char c)
{
    in->word[in->length++] = c;
}

static char *copy_word(const struct reader *in)
{
    return must(strndup(in->word, in->length));
}

static void *with_room(void *items, size_t count, size_t size)
{
    return count & (count - 1) ? items : must(reallocarray(items, MAX(2 * count, 1), size));
}

static bool read_subsection(struct reader *in, char c)
{
    while (c != '\n' && is_space(c))
        c = next(in);
    if (c != '"')
        return false;
    keep(in, '.');
    while ((c = next(in)) != '"') {
        if (c == '\\')
            c = next(in);
        if (c == '\n')
            return false;
        keep(in, c);
    }
    return next(in) == ']';
}

static bool read_section_name(struct reader *in)
{
    char c;

    in->length = 0;
    while (is_in_name(c = next(in)) || c == '.')
        keep(in, lower(c));
    return is_space(c) ? read_subsection(in, c) : c == ']' && in->length > 0;
}

static bool read_escape(struct reader *in)
{
    static const char written[] = "tbn\\\"", meant[] = "\t\b\n\\\"";
    char c = next(in);
    const char *known = strchr(written, c);

    if (known)
        keep(in, meant[known - written]);
    return known || c == '\n';
}

/* A tab or CR between words stays, as in today's git. Older ones make a space of it. */
static bool read_value(struct reader *in)
{
    size_t trimmed = in->length = 0;
    bool quoted = false;

    for (char c; (c = next(in)) != '\n';) {
        if (!quoted && (c == '#' || c == ';')) {
            skip_line(in);
            break;
        }
        if (!quoted && is_space(c)) {
            if (in->length > 0)
                keep(in, c);
            continue;
        }
        if (c == '"')
            quoted = !quoted;
        else if (c != '\\')
            keep(in, c);
        else if (!read_escape(in))
            return false;
        trimmed = in->length;
    }
    in->length = trimmed;
    return !quoted;
}

static int read_entry(struct reader *in, char c, const char *section, struct git_config *config)
{
    struct git_entry entry = { .begin = in->at - 1 };

    in->length = 0;
    if (section) {
        in->length = (size_t)(stpcpy(in->word, section) - in->word);
        keep(in, '.');
    }
    for (; is_in_name(c); c = next(in))
        keep(in, lower(c));
    in->key_bytes += in->length;
    if (in->key_bytes > ALL_KEYS_MAX)
        return -EFBIG;
    while (c == ' ' || c == '\t')
        c = next(in);
    entry.key = copy_word(in);
    if (c == '=' && read_value(in)) {
        entry.value = copy_word(in);
    } else if (c != '\n') {
        free(entry.key);
        return -EINVAL;
    }
    entry.end = in->at;
    config->entries = with_room(config->entries, config->count, sizeof(entry));
    config->entries[config->count++] = entry;
    return 0;
}

static int read_header(struct reader *in, size_t first, struct git_sections *sections)
{
    size_t begin = in->at - 1;

    if (!read_section_name(in))
        return -EINVAL;
    sections->items = with_room(sections->items, sections->count, sizeof(*sections->items));
    sections->items[sections->count++] =
        (struct git_section){ copy_word(in), begin, in->at, first };
    return 0;
}

static int read_all(struct reader *in, struct git_config *config, struct git_sections *sections)
{
    int status = 0;

    while (!in->ended && status == 0) {
        const char *section = sections->count ? sections->items[sections->count - 1].name : NULL;
        char c = next(in);

        if (c == '#' || c == ';')
            skip_line(in);
        else if (c == '[')
            status = read_header(in, config->count, sections);
        else if (is_letter(c))
            status = read_entry(in, c, section, config);
        else if (!is_space(c))
            status = -EINVAL;
    }
    return status;
}

int git_config_scan(const char *text, size_t size, struct git_config *config,
                    struct git_sections *sections)
{
    *config = (struct git_config){ 0 };
    *sections = (struct git_sections){ 0 };
    if (size > GIT_CONFIG_MAX)
        return -EFBIG;
    if (size == 0)
        return 0;

    AUTO_FREE char *word = must_calloc(size + 1, 1);
    struct reader in = { .text = text, .size = strnlen(text, size), .word = word };
    bool has_nul = in.size < size;

    in.at = byte_order_mark(text, in.size);
    int status = read_all(&in, config, sections);
    if (!has_nul)
        return status;

    /* An entry that the NUL may have cut short is part of the mistake. */
    if (config->count > 0 && config->entries[config->count - 1].end == in.size &&
        (text[in.size - 1] != '\n' || text[in.size - 2] == '\\')) {
        config->count--;
        free(config->entries[config->count].key);
        free(config->entries[config->count].value);
    }
    return -EINVAL;
}

void git_sections_done(struct git_sections *sections)
{
    for (size_t i = 0; i < sections->count; i++)
        free(sections->items[i].name);
    free(sections->items);
    *sections = (struct git_sections){ 0 };
}

int git_config_parse(const char *text, size_t size, struct git_config *config)
{
    struct git_sections sections;
    int status = git_config_scan(text, size, config, &sections);

    git_sections_done(&sections);
    return status;
}

void git_config_done(struct git_config *config)
{
    for (size_t i = 0; i < config->count; i++) {
        free(config->entries[i].key);
        free(config->entries[i].value);
    }
    free(config->entries);
    *config = (struct git_config){ 0 };
}

const char *git_config_get(const struct git_config *config, const char *key)
{
    for (size_t i = config->count; i-- > 0;)
        if (str_equal(config->entries[i].key, key))
            return config->entries[i].value;
    return NULL;
}

static void print_escaped(FILE *out, char c)
{
    if (c == '"' || c == '\\')
        fputc('\\', out);
    fputc(c, out);
}

void git_print_header(FILE *out, const char *key)
{
    const char *first = strchrnul(key, '.'), *last = strrchr(key, '.');

    fprintf(out, "[%.*s", (int)(first - key), key);
    if (last && last != first) {
        fputs(" \"", out);
        for (const char *at = first + 1; at < last; at++)
            print_escaped(out, *at);
        fputc('"', out);
    }
    fputs("]\n", out);
}

static void print_value(FILE *out, const char *value)
{
    bool quoted =
        value[0] == ' ' || strpbrk(value, "#;\r") || (value[0] && value[strlen(value) - 1] == ' ');

    fputs(quoted ? " = \"" : " = ", out);
    for (; *value; value++) {
        if (*value == '\n' || *value == '\t')
            fputs(*value == '\n' ? "\\n" : "\\t", out);
        else
            print_escaped(out, *value);
    }
    if (quoted)
        fputc('"', out);
}

void git_print_entry(FILE *out, const char *key, const char *value)
{
    const char *last = strrchr(key, '.');

    fprintf(out, "\t%s", last ? last + 1 : key);
    if (value)
        print_value(out, value);
    fputc('\n', out);
}

void git_config_print(FILE *out, const char *key, const char *value)
{
    git_print_header(out, key);
    git_print_entry(out, key, value);
}

void git_print_in_section(FILE *out, const struct git_entry *entry, const char **previous)
{
    size_t length = git_section_length(entry->key);

    if (!*previous || git_section_length(*previous) != length ||
        memcmp(*previous, entry->key, length) != 0)
        git_print_header(out, entry->key);
    git_print_entry(out, entry->key, entry->value);
    *previous = entry->key;
}

void git_print_finish(FILE *out)
{
    if (fclose(out) != 0)
        abort(); /* out of memory */
}

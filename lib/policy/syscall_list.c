#include "lib/policy/syscall_list.h"

#include "lib/policy/file.h"
#include "lib/text/spelling.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\r"
#define LIST_FILE_MAX (64 * KIB)
#define INCLUDE_DEPTH_MAX 8
#define INCLUDES_MAX 64
#define RULES_MAX 2048
#define ERRNO_MAX 133
#define NUMBER_OF_FCHMODAT2 452 /* on every architecture; libseccomp 2.5.4 has no name for it */

/* The files that are being read: each of the first `depth` includes the next. */
struct reader {
    struct {
        const char *path, *rest;
        int line;
    } files[INCLUDE_DEPTH_MAX];
    size_t depth, includes;
    const struct list_sources *sources;
    struct syscall_list *list;
};

int syscall_number(const char *name)
{
    int number = seccomp_syscall_resolve_name(name);

    return number == __NR_SCMP_ERROR && str_equal(name, "fchmodat2") ? NUMBER_OF_FCHMODAT2 : number;
}

static int refuse_call(const char *name, struct error *err)
{
    AUTO_STRV struct strv names = { 0 };

    for (int number = 0; number < SYSCALL_NUMBERS; number++) {
        char *known = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, number);
        if (known)
            strv_take(&names, known);
    }
    return spelling_refuse(err, "system call", name, (const char *const *)names.items, names.count);
}

/* A number as C writes it, within 32 bits. Returns what follows it, or NULL. */
static const char *parse_number(const char *text, uint64_t *ret_number)
{
    char *end = NULL;

    *ret_number = strtoull(text, &end, 0);
    return isdigit((unsigned char)*text) && *ret_number <= UINT32_MAX ? end : NULL;
}

/* The kernel ignores the upper half of an int, so a comparison that looked at it could be evaded.
 */
static int parse_condition(const char *word, struct syscall_rule *rule, struct error *err)
{
    struct scmp_arg_cmp condition = { .op = SCMP_CMP_MASKED_EQ, .datum_a = UINT32_MAX };
    const char *at = word[0] == 'a' && word[1] >= '0' && word[1] <= '5' ? word + 2 : NULL;

    if (at && *at == '&')
        at = parse_number(at + 1, &condition.datum_a);
    at = at && *at == '=' ? parse_number(at + 1, &condition.datum_b) : NULL;
    if (!at || *at)
        return error_set(err, EINVAL, "\"%.64s\" is not a condition such as a0=2 or a1&0xf=1",
                         word);
    if (condition.datum_a == 0 || (condition.datum_b & ~condition.datum_a))
        return error_set(err, EINVAL, "the mask of \"%.64s\" must cover its value", word);
    condition.arg = (unsigned)(word[1] - '0');
    for (unsigned i = 0; i < rule->condition_count; i++)
        if (rule->conditions[i].arg == condition.arg)
            return error_set(err, EINVAL, "a rule can test a%u only once", condition.arg);
    rule->conditions[rule->condition_count++] = condition;
    return 0;
}

static int parse_errno(const char *word, int *ret_error, struct error *err)
{
    for (int code = 1; word && code <= ERRNO_MAX; code++)
        if (strerrorname_np(code) && str_equal(strerrorname_np(code), word)) {
            *ret_error = code;
            return 0;
        }
    return error_set(err, EINVAL, "\"fail\" needs the name of an error first, such as ENOSYS");
}

int syscall_list_add(struct syscall_list *list, const struct syscall_rule *rule, struct error *err)
{
    size_t kept = 0;

    for (size_t i = 0; i < list->count; i++)
        if (rule->condition_count > 0 || list->rules[i].call != rule->call)
            list->rules[kept++] = list->rules[i];
    if (kept == RULES_MAX)
        return error_set(err, EINVAL, "a list has at most %d rules", RULES_MAX);
    list->rules = must(reallocarray(list->rules, kept + 1, sizeof(*rule)));
    list->rules[kept] = *rule;
    list->count = kept + 1;
    return 0;
}

struct syscall_rule *syscall_list_plain_rule(const struct syscall_list *list, int call)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->rules[i].call == call && list->rules[i].condition_count == 0)
            return &list->rules[i];
    return NULL;
}

/* `words` is NAME... [if CONDITION...]. Without a `rule`, the calls are marked as fatal. */
static int parse_calls(struct syscall_list *list, char **words, struct syscall_rule *rule,
                       struct error *err)
{
    size_t count = 0;

    while (words[count] && !str_equal(words[count], "if"))
        count++;
    if (count == 0)
        return error_set(err, EINVAL, "this rule names no system call");
    if (words[count] && (!rule || !words[count + 1]))
        return error_set(err, EINVAL,
                         rule ? "\"if\" needs a condition" : "\"fatal\" takes no \"if\"");
    for (size_t i = count + 1; words[count] && words[i]; i++)
        if (parse_condition(words[i], rule, err) < 0)
            return -EINVAL;
    for (size_t i = 0; i < count; i++) {
        int call = syscall_number(words[i]);
        if (call == __NR_SCMP_ERROR || call >= SYSCALL_NUMBERS)
            return refuse_call(words[i], err);
        if (call < 0)
            continue;
        if (!rule) {
            list->fatal[call] = true;
            continue;
        }
        rule->call = call;
        if (syscall_list_add(list, rule, err) < 0)
            return -EINVAL;
    }
    return 0;
}

static int parse_include(struct reader *reader, char **words, struct error *err)
{
    const struct list_sources *sources = reader->sources;

    if (!words[0] || words[1])
        return error_set(err, EINVAL, "\"include\" takes the name of one list");
    if (reader->depth == INCLUDE_DEPTH_MAX || ++reader->includes > INCLUDES_MAX)
        return error_set(err, EINVAL, "\"include\" goes in a circle or through too many lists");
    for (size_t i = sources->names.count; i-- > 0;)
        if (str_equal(sources->names.items[i], words[0])) {
            reader->files[reader->depth].path = sources->paths.items[i];
            reader->files[reader->depth].rest = sources->texts.items[i];
            reader->files[reader->depth++].line = 0;
            return 0;
        }
    return spelling_refuse(err, "list", words[0], (const char *const *)sources->names.items,
                           sources->names.count);
}

static int parse_line(struct reader *reader, char *line, struct error *err)
{
    static const char *const verbs[] = { "allow", "forbid", "fail", "fatal", "include", "partial" };
    AUTO_STRV struct strv words = { 0 };
    struct syscall_rule rule = { .verb = VERB_FAIL };
    char *state = NULL;

    line[strcspn(line, "#")] = '\0';
    for (char *word; (word = strtok_r(line, BLANKS, &state)); line = NULL)
        strv_add(&words, word);
    if (words.count == 0)
        return 0;

    const char *verb = words.items[0];
    if (str_equal(verb, "include"))
        return parse_include(reader, words.items + 1, err);
    if (str_equal(verb, "partial")) {
        reader->list->partial |= reader->depth == 1;
        return words.count == 1 ? 0 : error_set(err, EINVAL, "\"partial\" stands alone");
    }
    if (str_equal(verb, "fatal"))
        return parse_calls(reader->list, words.items + 1, NULL, err);
    if (str_equal(verb, "fail"))
        return parse_errno(words.items[1], &rule.error, err) < 0
                   ? -EINVAL
                   : parse_calls(reader->list, words.items + 2, &rule, err);
    if (!str_equal(verb, "allow") && !str_equal(verb, "forbid"))
        return spelling_refuse(err, "rule", verb, verbs, ARRAY_LEN(verbs));
    rule.verb = str_equal(verb, "allow") ? VERB_ALLOW : VERB_FORBID;
    return parse_calls(reader->list, words.items + 1, &rule, err);
}

int syscall_list_parse(struct syscall_list *list, const struct list_sources *sources,
                       const char *path, const char *text, struct error *err)
{
    struct reader reader = { { { path, text, 0 } }, .depth = 1, .sources = sources, .list = list };

    while (reader.depth > 0) {
        __typeof__(reader.files[0]) *file = &reader.files[reader.depth - 1];
        if (file->line == 0)
            file->rest += byte_order_mark(file->rest, strlen(file->rest));
        if (!*file->rest) {
            reader.depth--;
            continue;
        }
        size_t length = strcspn(file->rest, "\n");
        AUTO_FREE char *line = must(strndup(file->rest, length));
        file->rest += length + (file->rest[length] == '\n');
        file->line++;
        if (parse_line(&reader, line, err) < 0)
            return error_set(err, EINVAL, "%s:%d: %s", file->path, file->line, err->message);
    }
    return 0;
}

int syscall_list_read(struct syscall_list *list, const struct list_sources *sources, size_t index,
                      struct error *err)
{
    for (size_t later = index + 1; later < sources->names.count; later++)
        if (str_equal(sources->names.items[later], sources->names.items[index]))
            return 0;
    if (syscall_list_parse(list, sources, sources->paths.items[index], sources->texts.items[index],
                           err) < 0)
        return -EINVAL;
    return !list->partial;
}

void syscall_list_done(struct syscall_list *list)
{
    free(list->rules);
    *list = (struct syscall_list){ 0 };
}

static int sources_add(struct list_sources *sources, const char *parent, bool trusted,
                       struct error *err)
{
    AUTO_FREE char *folder = must_printf("%s/syscalls", parent);
    int r = file_list(folder, ".list", trusted, &sources->names, err);

    for (size_t i = sources->paths.count; r >= 0 && i < sources->names.count; i++) {
        char *text = NULL;
        size_t size = 0;
        strv_take(&sources->paths, must_printf("%s/%s.list", folder, sources->names.items[i]));
        r = file_load(sources->paths.items[i], LIST_FILE_MAX, trusted, &text, &size, err);
        if (r < 0)
            return r;
        strv_take(&sources->texts, text);
        if (strlen(text) != size)
            return error_set(err, EINVAL, "%s has a NUL byte", sources->paths.items[i]);
    }
    return r;
}

int list_sources_load(struct list_sources *sources, const struct strv *folders, bool trusted,
                      struct error *err)
{
    int r = 0;

    for (size_t i = 0; r >= 0 && i < folders->count; i++)
        r = sources_add(sources, folders->items[i], trusted && i > 0, err);
    return r;
}

void list_sources_done(struct list_sources *sources)
{
    strv_done(&sources->names);
    strv_done(&sources->paths);
    strv_done(&sources->texts);
}

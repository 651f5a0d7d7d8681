#include "client/base/secrets.h"

#include "client/base/options.h"
#include "lib/network/secret.h"
#include "lib/text/text.h"

#include <errno.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* A mapping of its own, in which a child finds only zeros. */
struct held {
    struct held *next;
    char name[SECRET_NAME_BYTES + 1], value[SECRET_VALUE_BYTES + 1];
};

static struct held *all_held;

static const char *name_of(const json_t *secret)
{
    const char *name = json_string_value(json_object_get(secret, "name"));

    return name ? name : "";
}

json_t *secrets_find(const json_t *request, const char *name)
{
    json_t *secret = NULL;
    size_t i = 0;

    json_array_foreach (json_object_get(request, "secrets"), i, secret)
        if (str_equal(name_of(secret), name))
            return secret;
    return NULL;
}

int secrets_add_name(json_t *request, const char *name, json_t **ret_secret, struct error *err)
{
    if (secret_check_name(name, err) < 0)
        return -EINVAL;
    *ret_secret = secrets_find(request, name);
    if (*ret_secret)
        return 0;
    if (json_array_size(json_object_get(request, "secrets")) == SECRETS_MAX)
        return error_set(err, EINVAL, "a jail has at most %d secrets", SECRETS_MAX);
    *ret_secret = must(json_pack("{s:s}", "name", name));
    return json_array_append_new(options_member(request, "secrets", json_array), *ret_secret);
}

int secrets_add_host(json_t *secret, const char *host, struct error *err)
{
    AUTO_FREE char *normal = NULL;

    if (secret_host_normalize(host, &normal, err) < 0)
        return -EINVAL;
    return json_array_append_new(options_member(secret, "hosts", json_array), json_string(normal));
}

/* Many tokens would pass for a name, and the complaint that it is not set would then show one. */
static bool is_another_variables_value(const char *name)
{
    for (char **entry = environ; !getenv(name) && entry && *entry; entry++) {
        const char *equals = strchr(*entry, '=');
        if (equals && str_equal(equals + 1, name))
            return true;
    }
    return false;
}

int secrets_add_flag(json_t *request, const char *text, struct error *err)
{
    AUTO_FREE char *name = must_strdup(text);
    char *hosts = name;
    json_t *secret = NULL;

    strsep(&hosts, "=");
    if (secrets_find(request, name))
        return error_set(err, EINVAL, "a name is given twice; join its hosts with commas");
    if (secrets_add_name(request, name, &secret, err) < 0)
        return -EINVAL;

    const char *value = getenv(name);
    if (hosts && value && *value && str_equal(hosts, value))
        return error_set(err, EINVAL,
                         "write %s=HOST: the value is read from $%s, not from the flag", name,
                         name);
    for (const char *host; (host = strsep(&hosts, ","));)
        if (secrets_add_host(secret, host, err) < 0)
            return -EINVAL;
    return 0;
}

char *secrets_format(const json_t *secret)
{
    char *text = NULL;
    size_t size = 0, i = 0;
    FILE *out = must(open_memstream(&text, &size));
    const json_t *host = NULL;

    fputs(name_of(secret), out);
    json_array_foreach (json_object_get(secret, "hosts"), i, host)
        fprintf(out, "%c%s", i ? ',' : '=', json_is_string(host) ? json_string_value(host) : "");
    fclose(out);
    return must(text);
}

static const char *held_value(const char *name)
{
    for (const struct held *held = all_held; held; held = held->next)
        if (str_equal(held->name, name))
            return held->value;
    return NULL;
}

/* unsetenv alone would leave the bytes that /proc/PID/environ shows. */
static void erase_variable(const char *name)
{
    size_t length = strlen(name);

    for (char **entry = environ; entry && *entry; entry++)
        if (str_starts(*entry, name) && (*entry)[length] == '=')
            explicit_bzero(*entry + length + 1, strlen(*entry + length + 1));
    unsetenv(name);
}

static void wipe_and_free(void *block)
{
    if (block)
        explicit_bzero(block, malloc_usable_size(block));
    free(block);
}

/* Not PR_SET_DUMPABLE, after which a supervisor without CAP_SYS_PTRACE could not look at its
 * caller's mounts. A limit of 1 also stops a core that is piped to a program, which 0 does not.
 * Where the hard limit is 0, or cores go to a socket, the filter leaves all memory out. */
static void forbid_core(void)
{
    AUTO_CLOSE int filter = open("/proc/self/coredump_filter", O_WRONLY | O_CLOEXEC);
    struct rlimit limit = { 0 };

    getrlimit(RLIMIT_CORE, &limit);
    limit.rlim_cur = MIN(limit.rlim_max, 1);
    setrlimit(RLIMIT_CORE, &limit);
    if (filter >= 0)
        write_all(filter, "0", 1);
}

static int hold(const char *name, const char *value, struct error *err)
{
    struct held *held =
        mmap(NULL, sizeof(*held), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (held == MAP_FAILED || madvise(held, sizeof(*held), MADV_WIPEONFORK) < 0 ||
        madvise(held, sizeof(*held), MADV_DONTDUMP) < 0)
        return error_system(err, errno, "cannot set memory aside for the secret %s", name);
    if (!all_held) {
        forbid_core();
        json_set_alloc_funcs(malloc, wipe_and_free);
    }
    held->next = all_held;
    memcpy(held->name, name, strlen(name) + 1);
    memcpy(held->value, value, strlen(value) + 1);
    all_held = held;
    return 0;
}

static int take(const char *name, struct error *err)
{
    const char *value = getenv(name);

    if (!value && is_another_variables_value(name))
        return error_set(err, EINVAL,
                         "a secret is given by its variable's name, not by its value: leave out "
                         "the $");
    if (!value || !*value)
        return error_set(err, EINVAL, "the secret %s takes its value from $%s, which is %s", name,
                         name, value ? "empty" : "not set, or not exported");
    if (secret_check_value(name, value, err) < 0)
        return -EINVAL;
    if (text_valid_prefix(value, strlen(value)) < strlen(value))
        return error_set(err, EINVAL, "the value of the secret %s is not UTF-8", name);
    if (hold(name, value, err) < 0)
        return -err->code;
    erase_variable(name);
    return 0;
}

int secrets_take(const json_t *request, struct error *err)
{
    const json_t *secret = NULL;
    size_t i = 0;

    json_array_foreach (json_object_get(request, "secrets"), i, secret)
        if (!held_value(name_of(secret)) && take(name_of(secret), err) < 0)
            return -err->code;
    return 0;
}

void secrets_erase_variables(const json_t *request)
{
    const json_t *secret = NULL;
    size_t i = 0;

    json_array_foreach (json_object_get(request, "secrets"), i, secret)
        erase_variable(name_of(secret));
}

bool secrets_is_value(const char *name, const char *text)
{
    const char *value = held_value(name);

    return value && text && str_equal(value, text);
}

json_t *secrets_with_values(json_t *parameters)
{
    json_t *secrets = json_deep_copy(json_object_get(parameters, "secrets")), *secret = NULL;
    size_t i = 0;

    if (!secrets)
        return json_incref(parameters);
    json_array_foreach (secrets, i, secret)
        json_object_set_new(secret, "value", json_string(held_value(name_of(secret))));

    json_t *copy = must(json_copy(parameters));
    json_object_set_new(copy, "secrets", secrets);
    return copy;
}

void secrets_forget(void)
{
    while (all_held) {
        struct held *held = all_held;
        all_held = held->next;
        explicit_bzero(held, sizeof(*held));
        munmap(held, sizeof(*held));
    }
}

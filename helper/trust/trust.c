#include "helper/trust/trust.h"

#include "helper/trust/java_store.h"
#include "lib/base/layout.h"
#include "lib/network/pem.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define AUTHORITY_FILE JAIL_TRUST "/authority.pem"
#define QUESTION "GET " JAIL_AUTHORITY_PAGE " HTTP/1.0\r\n\r\n"
#define PATIENCE_SEC 5
#define JAVA_VARIABLE "JAVA_TOOL_OPTIONS"

enum if_unset { GETS_BUNDLE, GETS_AUTHORITY, STAYS_UNSET };

/* One that is unset takes over what those name that it will outrank, which come later here. */
static const struct variable {
    const char *name;
    enum if_unset if_unset;
    const char *outranks[2];
} variables[] = {
    { "REQUESTS_CA_BUNDLE", GETS_BUNDLE, { "CURL_CA_BUNDLE", "PIP_CERT" } },
    { "npm_config_cafile", GETS_BUNDLE, { "NPM_CONFIG_CAFILE", "NODE_EXTRA_CA_CERTS" } },
    { "CURL_CA_BUNDLE", .if_unset = GETS_BUNDLE },
    { "PIP_CERT", .if_unset = GETS_BUNDLE },
    { "GIT_SSL_CAINFO", .if_unset = GETS_BUNDLE },
    { "CARGO_HTTP_CAINFO", .if_unset = GETS_BUNDLE },
    { "AWS_CA_BUNDLE", .if_unset = GETS_BUNDLE },
    { "HTTPLIB2_CA_CERTS", .if_unset = GETS_BUNDLE },
    { "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", .if_unset = GETS_BUNDLE },
    { "NODE_EXTRA_CA_CERTS",
      .if_unset = GETS_AUTHORITY }, /* these two add to what the program has */
    { "DENO_CERT", .if_unset = GETS_AUTHORITY },
    { "NIX_SSL_CERT_FILE", .if_unset = STAYS_UNSET },
    { "NPM_CONFIG_CAFILE", .if_unset = STAYS_UNSET },
};

static char **find_variable(const struct strv *env, const char *name)
{
    STRV_FOREACH (entry, env)
        if (str_starts(*entry, name) && (*entry)[strlen(name)] == '=')
            return entry;
    return NULL;
}

static const char *get_variable(const struct strv *env, const char *name)
{
    char **entry = find_variable(env, name);

    return entry ? *entry + strlen(name) + 1 : "";
}

static void set_variable(struct strv *env, const char *name, const char *value)
{
    char **entry = find_variable(env, name), *text = must_printf("%s=%s", name, value);

    if (entry) {
        free(*entry);
        *entry = text;
    } else {
        strv_take(env, text);
    }
}

/* A name always stands for the same bytes, so the commands of a session may write them at once. */
static int store(const char *path, const char *data, size_t size, struct error *err)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
    int r = fd < 0 ? -errno : write_all(fd, data, size);

    return r < 0 ? error_system(err, -r, "write %s", path) : 0;
}

static char *read_path(const char *path)
{
    AUTO_CLOSE int fd = path[0] ? open(path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)
                                : pem_open_system_bundle();
    char *text = fd < 0 ? NULL : pem_read(fd);

    return text ? text : must_strdup("");
}

static char *ask_proxy(struct error *err)
{
    struct sockaddr_in address = { .sin_family = AF_INET,
                                   .sin_port = htons(JAIL_PROXY_PORT),
                                   .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
    struct timeval patience = { .tv_sec = PATIENCE_SEC };
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    char answer[4 * KIB] = "";

    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience)) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience)) < 0 ||
        connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ||
        send(fd, QUESTION, strlen(QUESTION), MSG_NOSIGNAL) < 0 ||
        recv(fd, answer, sizeof(answer) - 1, MSG_WAITALL) < 0) {
        error_system(err, errno, "ask the proxy for it");
        return NULL;
    }
    const char *pem = strstr(answer, "-----BEGIN ");
    if (!pem)
        error_set(err, EIO, "the proxy did not give it");
    return pem ? must_strdup(pem) : NULL;
}

/* A session's proxy may have no connection to spare, so later commands do not ask. */
static char *find_authority(struct error *err)
{
    AUTO_STRV struct strv found = { 0 };
    AUTO_FREE char *kept = read_path(AUTHORITY_FILE);

    pem_find_certificates(kept, &found);
    if (found.count > 0)
        return must_strdup(kept);
    AUTO_FREE char *pem = ask_proxy(err);
    return pem && store(AUTHORITY_FILE, pem, strlen(pem), err) == 0 ? must_strdup(pem) : NULL;
}

static char *name_for(const char *text)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);

    for (size_t at = 0, size = strlen(text); at < size; at += sizeof(hash)) {
        uint64_t word = 0;
        memcpy(&word, text + at, MIN(sizeof(word), size - at));
        hash = (hash ^ word ^ hash >> 32) * UINT64_C(0x100000001b3);
    }
    return must_printf(JAIL_TRUST "/%016" PRIx64 ".pem", hash);
}

static void prepend_file(char **text, const char *path)
{
    AUTO_FREE char *after = *text;
    AUTO_FREE char *content = read_path(path);

    *text = must_calloc(strlen(content) + strlen(after) + 2, 1);
    stpcpy(stpcpy(stpcpy(*text, content), "\n"), after);
}

static int set_bundle(struct strv *env, const char *name, const char *bundle, struct error *err)
{
    AUTO_FREE char *path = name_for(bundle);

    if (store(path, bundle, strlen(bundle), err) < 0)
        return -err->code;
    set_variable(env, name, path);
    return 0;
}

/* A store that the caller's own options name comes later, and wins. */
static int set_java_store(struct strv *env, const char *bundle, struct error *err)
{
    AUTO_FREE char *path = must_printf("%s.jks", get_variable(env, "SSL_CERT_FILE"));
    AUTO_FREE char *options =
        must_printf("-Djavax.net.ssl.trustStore=%s %s", path, get_variable(env, JAVA_VARIABLE));
    struct pack java = { 0 };

    java_store_make(bundle, &java);
    AUTO_FREE char *bytes = java.data;
    if (store(path, bytes, java.size, err) < 0)
        return -err->code;
    set_variable(env, JAVA_VARIABLE, options);
    return 0;
}

/* GNU wget reads no variable of authorities, but one that names its settings. */
static int set_wget_settings(struct strv *env, struct error *err)
{
    const char *bundle = get_variable(env, "SSL_CERT_FILE");
    AUTO_FREE char *path = must_printf("%s.wgetrc", bundle);
    AUTO_FREE char *text = must_printf("ca_certificate = %s\n", bundle);

    if (find_variable(env, "SYSTEM_WGETRC"))
        return 0;
    if (store(path, text, strlen(text), err) < 0)
        return -err->code;
    set_variable(env, "SYSTEM_WGETRC", path);
    return 0;
}

/* What most variables get. `source` is what SSL_CERT_FILE named, which now names `bundle`. */
struct usual {
    const char *source, *authority, *bundle;
};

static int point(struct strv *env, const struct variable *variable, const struct usual *usual,
                 struct error *err)
{
    const char *named = get_variable(env, variable->name);
    AUTO_FREE char *own = NULL;

    if (!named[0] && variable->if_unset != GETS_BUNDLE) {
        if (variable->if_unset == GETS_AUTHORITY)
            set_variable(env, variable->name, AUTHORITY_FILE);
        return 0;
    }
    if (named[0] && !str_equal(named, usual->source)) {
        own = must_strdup(usual->authority);
        prepend_file(&own, named);
    }
    for (size_t i = 0; !named[0] && i < ARRAY_LEN(variable->outranks) && variable->outranks[i];
         i++) {
        const char *path = get_variable(env, variable->outranks[i]);
        if (path[0] && !str_equal(path, usual->source)) {
            own = own ? own : must_strdup(usual->bundle);
            prepend_file(&own, path);
        }
    }
    if (own)
        return set_bundle(env, variable->name, own, err);
    set_variable(env, variable->name, get_variable(env, "SSL_CERT_FILE"));
    return 0;
}

int trust_proxy(struct strv *env, struct error *err)
{
    AUTO_FREE char *authority = find_authority(err);
    AUTO_FREE char *source = must_strdup(get_variable(env, "SSL_CERT_FILE"));

    if (!authority)
        return -err->code;
    AUTO_FREE char *bundle = must_strdup(authority);
    prepend_file(&bundle, source);
    int r = set_bundle(env, "SSL_CERT_FILE", bundle, err);
    for (size_t i = 0; i < ARRAY_LEN(variables) && r == 0; i++)
        r = point(env, &variables[i], &(struct usual){ source, authority, bundle }, err);
    return r < 0 || set_wget_settings(env, err) < 0 ? -err->code : set_java_store(env, bundle, err);
}

#include "daemon/server/sessions/regrant.h"

#include "daemon/server/admission/permit_network.h"
#include "daemon/server/admission/request_network.h"
#include "daemon/server/base/background.h"
#include "daemon/server/sessions/errand.h"
#include "daemon/server/sessions/restore.h"
#include "lib/base/layout.h"
#include "lib/network/narrowing.h"
#include "lib/network/request_rule.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define REMOVALS_MAX 64 /* in each list: every one is held against every grant */

struct regrant {
    struct session *session;
    json_t *parameters;
    regrant_answer_fn *answer;
    void *data;
    int pair[2]; /* over which an errand sends the port for the session's first proxy */
};

static int copy_name(const char *name, char **ret_copy, struct error *err)
{
    if (secret_check_name(name, err) < 0)
        return -EINVAL;
    *ret_copy = must_strdup(name);
    return 0;
}

static int remove_all(json_t *parameters, struct grants *grants, struct error *err)
{
    static const struct {
        const char *field;
        normalize_fn *normalize;
        int (*remove)(struct grants *grants, const char *entry, struct error *err);
    } kinds[] = { { "removeRequests", request_rule_normalize, narrowing_remove_request },
                  { "removeHosts", host_pattern_normalize, narrowing_remove_host },
                  { "removeSecrets", copy_name, narrowing_remove_secret } };

    for (size_t i = 0; i < ARRAY_LEN(kinds); i++) {
        AUTO_STRV struct strv entries = { 0 };
        if (request_decode_list(parameters, kinds[i].field, REMOVALS_MAX, kinds[i].normalize,
                                &entries, err) < 0)
            return -EINVAL;
        STRV_FOREACH (entry, &entries)
            if (kinds[i].remove(grants, *entry, err) < 0)
                return -EINVAL;
    }
    return 0;
}

/* Only what is added is held to the ceiling, so that a session can be brought back below it. */
static int check_added(const struct permit *permit, const struct grants *added, struct error *err)
{
    const struct ceiling *ceiling =
        permit_tenants_ceiling(permit->caller, permit->tenant_name, err);
    AUTO_STRV struct strv hosts = { 0 };

    if (!ceiling)
        return -err->code;
    grants_list_hosts(added, &hosts);
    STRV_FOREACH (host, &hosts) {
        if (permit_check_host(ceiling, *host, "the session's update", err) < 0)
            return -EPERM;
        if (!permit->spec.n.own_network)
            return error_set(err, EINVAL,
                             "the session's policy allows no sockets, so %s cannot be reached",
                             *host);
    }
    return 0;
}

static int make_grants(const struct regrant *regrant, struct grants *grants, struct error *err)
{
    const struct permit *permit = regrant->session->permit;
    AUTO_GRANTS struct grants added = { 0 };

    grants_add(grants, &permit->grants);
    if (request_decode_network(regrant->parameters, &added, err) < 0 ||
        check_added(permit, &added, err) < 0 || remove_all(regrant->parameters, grants, err) < 0)
        return -err->code;
    grants_add(grants, &added);
    if (permit_complete_secrets(grants, true, err) < 0)
        return -err->code;
    return narrowing_check_lifted(&permit->grants, grants, err);
}

/* It starts with the grants that the session has so far, which are none. The monitor starts one
 * proxy for a jail and ends a server that asks twice, so the question is saved before it is asked.
 */
static int start_proxy(struct session *session, int listen_fd, struct error *err)
{
    struct saved_session *saved = session->saved.session;

    if (saved->numbers.proxy)
        return error_set(err, EIO, "the session's network proxy was lost; open another session");
    saved->numbers.proxy = true;
    if (jail_add_proxy(session->jail, listen_fd, err) < 0) {
        saved->numbers.proxy = false;
        return -err->code;
    }
    saved->proxy = proxy_handle(session->jail->proxy);
    session->permit->spec.n.proxy = true;
    if (proxy_keep(session->jail->proxy, err) == 0)
        return 0;
    proxy_stop(session->jail->proxy);
    return -err->code;
}

/* Returns 1 if a proxy has to be started first, and `listen_fd` is -1. The proxy hears of a change
 * before it is saved; should this server die between the two, the next one takes the change back.
 */
static int apply(const struct regrant *regrant, int listen_fd, struct error *err)
{
    struct session *session = regrant->session;
    AUTO_GRANTS struct grants grants = { 0 };
    AUTO_STRV struct strv hosts = { 0 };

    if (session->state != SESSION_OPEN)
        return session_check_ready(session, err);
    if (make_grants(regrant, &grants, err) < 0)
        return -err->code;
    grants_list_hosts(&grants, &hosts);
    if (!session->jail->proxy && (hosts.count == 0 || listen_fd < 0))
        return hosts.count > 0;
    if ((!session->jail->proxy && start_proxy(session, listen_fd, err) < 0) ||
        saved_prepare_grants(&session->saved, &grants, err) < 0 ||
        proxy_send_grants(session->jail->proxy, &grants, err) < 0)
        return -err->code;
    saved_commit_grants(&session->saved);
    permit_take_grants(session->permit, &grants);
    session_charge(session);
    return 0;
}

static void finish(struct regrant *regrant, const struct error *err)
{
    regrant->answer(regrant->data, &regrant->session->permit->grants, err);
    background_close(regrant->pair, ARRAY_LEN(regrant->pair));
    json_decref(regrant->parameters);
    free(regrant);
}

static void on_listening(void *data, int status, const struct error *failure)
{
    struct regrant *regrant = data;
    AUTO_MESSAGE struct message message;
    struct error err;

    message_receive_small(regrant->pair[0], &message);
    int r = apply(regrant, message.fds[0], &err);
    if (r > 0 && failure)
        err = *failure;
    else if (r > 0)
        error_set(&err, EAGAIN, "the proxy's port cannot be opened in the session: %s",
                  strerror(status ? status : EIO));
    background_close(message.fds, ARRAY_LEN(message.fds));
    finish(regrant, r == 0 ? NULL : &err);
}

static int open_port(struct regrant *regrant, struct error *err)
{
    AUTO_STRV struct strv argv = { 0 };
    struct errand *errand;

    strv_add(&argv, "listen");
    strv_take(&argv, must_printf("%d", JAIL_PROXY_PORT));
    if (session_check_ready(regrant->session, err) < 0 || proxy_make_pair(regrant->pair, err) < 0)
        return -err->code;
    struct errand_setup setup = {
        .argv = &argv, .socket = regrant->pair[1], .ended = on_listening, .data = regrant
    };
    return errand_start(regrant->session, setup, &errand, err);
}

void regrant_start(struct session *session, json_t *parameters, regrant_answer_fn *answer,
                   void *data)
{
    struct regrant *regrant = must_calloc(1, sizeof(*regrant));
    struct error err;

    *regrant = (struct regrant){ session, json_incref(parameters), answer, data, { -1, -1 } };
    int r = apply(regrant, -1, &err);
    if (r <= 0 || open_port(regrant, &err) < 0)
        finish(regrant, r == 0 ? NULL : &err);
}

#include "daemon/server/admission/session_permit.h"

#include "daemon/server/admission/permit_network.h"

#include <errno.h>
#include <string.h>

struct permit *permit_inherit(struct permit *session)
{
    struct permit *permit = must_calloc(1, sizeof(*permit));
    struct error ignored;

    *permit = (struct permit){ .references = 1,
                               .caller = caller_ref(session->caller),
                               .tenant = account_ref(session->tenant),
                               .settings = settings_ref(current_settings),
                               .ceiling = permit_tenants_ceiling(session->caller,
                                                                 session->tenant_name, &ignored),
                               .policy = session->policy,
                               .is_own_policy = session->is_own_policy,
                               .limits = session->limits,
                               .spec.n = session->spec.n,
                               .spec.stage = session->spec.stage,
                               .session = permit_ref(session) };
    memcpy(permit->tenant_name, session->tenant_name, sizeof(permit->tenant_name));
    return permit;
}

static bool lie_within(const struct strv *paths, const struct strv *roots)
{
    STRV_FOREACH (path, paths)
        if (!path_within_any(*path, roots))
            return false;
    return true;
}

/* Only the worker knows where a grant has led, so the roots that it was held to stand for it. */
static bool has_its_roots(const struct permit *session, const struct ceiling *ceiling)
{
    const struct jail_spec *spec = &session->spec;
    AUTO_STRV struct strv roots = { 0 };

    if (ceiling->any_path || spec->n.any_path)
        return ceiling->any_path;
    permit_fill_roots(&ceiling->write, session->tenant_name, &roots);
    bool writes_within = lie_within(&spec->write_roots, &roots);
    permit_fill_roots(&ceiling->read, session->tenant_name, &roots);
    return writes_within && lie_within(&spec->read_roots, &roots);
}

static int refuse_lost(const char *who, const char *what, struct error *err)
{
    return error_set(err, EPERM,
                     "%s allows fewer %s than when the session was opened; close it, and open "
                     "another",
                     who, what);
}

int permit_check_owner(const struct permit *session, struct error *err)
{
    const struct ceiling *ceiling =
        permit_tenants_ceiling(session->caller, session->tenant_name, err);
    const char *base = session->needs_any_policy ? NULL : session->policy->base;

    if (!ceiling || permit_check_tenant(ceiling, session->tenant_name, err) < 0)
        return -err->code;
    if (base ? !ceiling_allows_policy(ceiling, base) : !ceiling->any_policy)
        return refuse_lost(blame_for_policy(ceiling, base).text, "policies", err);
    if (session->is_own_policy && !ceiling->own_policies)
        return refuse_lost("your ceiling", "policies", err);
    if (!has_its_roots(session, ceiling))
        return refuse_lost("your ceiling", "folders", err);
    STRV_FOREACH (host, &session->hosts.values)
        if (!host_patterns_cover(&ceiling->hosts, *host))
            return refuse_lost(blame_for_host(ceiling, *host).text, "hosts", err);
    return 0;
}

/* A command may ask for more time than its session has left, but for no more of the rest. */
static int fit_into_session(const struct request *request, struct permit *permit, struct error *err)
{
    static const enum limit shared[] = { LIMIT_MEMORY, LIMIT_TASKS, LIMIT_CPU, LIMIT_CPU_TIME,
                                         LIMIT_TIMEOUT };
    const int64_t *most = permit->session->limits.value, *asked = request->limits.value;
    int64_t *chosen = permit->limits.value;

    if (asked[LIMIT_DISK] > 0 && asked[LIMIT_DISK] != most[LIMIT_DISK])
        return error_set(err, EINVAL,
                         "disk (diskBytes) holds for a whole session; give it to OpenSession");
    chosen[LIMIT_DISK] = most[LIMIT_DISK];
    for (size_t k = 0; k < ARRAY_LEN(shared); k++) {
        enum limit i = shared[k];
        if (most[i] == LIMIT_UNSET)
            continue;
        if (asked[i] > most[i] && i != LIMIT_TIMEOUT)
            return error_set(err, EPERM, "%s (%s) %s is above the session's %s", limit_infos[i].key,
                             limit_infos[i].wire_name,
                             unit_format(limit_infos[i].unit, asked[i]).text,
                             unit_format(limit_infos[i].unit, most[i]).text);
        chosen[i] = chosen[i] == LIMIT_UNSET ? most[i] : MIN(chosen[i], most[i]);
    }
    return 0;
}

int permit_in_session(struct permit *session, const struct request *request,
                      struct permit **ret_permit, struct error *err)
{
    struct permit *permit = permit_inherit(session);
    struct request wanted = *request;

    if (request->detaches && request->limits.value[LIMIT_TIMEOUT] == LIMIT_UNSET)
        wanted.limits.value[LIMIT_TIMEOUT] = LIMIT_CEILING;
    if (permit_check_owner(session, err) < 0 || permit_choose_limits(&wanted, permit, err) < 0 ||
        fit_into_session(&wanted, permit, err) < 0) {
        permit_unref(permit);
        return -err->code;
    }
    *ret_permit = permit;
    return 0;
}

#include "client/mcp/setup.h"

#include "client/base/complain.h"
#include "client/base/receipt_file.h"
#include "client/base/secrets.h"
#include "client/base/writable.h"

#include <errno.h>
#include <sys/stat.h>
#include <unistd.h>

int64_t mcp_limit_in(const json_t *holder, enum limit limit)
{
    return json_integer_value(
        json_object_get(json_object_get(holder, "limits"), limit_infos[limit].wire_name));
}

void mcp_set_limit(json_t *request, enum limit limit, int64_t value)
{
    json_object_set_new(options_member(request, "limits", json_object),
                        limit_infos[limit].wire_name, json_integer(value));
}

int mcp_setup_connect(struct mcp_setup *setup, struct error *err)
{
    if (json_object_get(setup->options.request, "id"))
        return error_set(err, EINVAL, "--id names one call, and this makes many; use --label");
    /* Root's embedded supervisor says for itself that it keeps no session. */
    bool may_embed = !setup->needs_session || geteuid() == 0;
    if (endpoint_open(setup->options.socket, may_embed, &setup->broker.endpoint, err) < 0 ||
        link_connect(setup->broker.endpoint, &setup->link, err) < 0)
        return -err->code;
    options_settle(&setup->options, setup->link);
    setup->broker.plans = must(json_array());
    if (setup->options.toolchains.bare) {
        json_decref(setup->options.request);
        setup->options.request = json_incref(setup->options.toolchains.bare);
        setup->broker.surveyed = setup->options.operands;
    }
    return 0;
}

static bool is_stdout(int fd)
{
    struct stat given, output;

    return fstat(fd, &given) == 0 && fstat(STDOUT_FILENO, &output) == 0 &&
           same_file(&given, &output);
}

static int open_receipts(struct mcp_setup *setup, struct error *err)
{
    const char *path = setup->options.receipt;
    struct receipt_file file;

    if (!path)
        return 0;
    if (receipt_file_open(&file, path, setup->link, setup->broker.requests, err) < 0)
        return -err->code;
    setup->broker.receipt_fd = receipt_file_take(&file, err);
    if (is_stdout(setup->broker.receipt_fd))
        return error_set(err, EINVAL, "--receipt %s is stdout, which carries MCP", path);
    return MIN(setup->broker.receipt_fd, 0);
}

int mcp_setup_run(struct mcp_setup *setup, int r, struct error *err, struct mcp_session *session,
                  int (*parser)(int control_fd, void *data))
{
    if (r == 0)
        r = open_receipts(setup, err);
    link_free(setup->link);
    session->receipt_fd = setup->broker.receipt_fd;
    session->stats = setup->options.stats;

    int status = r < 0 ? complain("%s", err->message) : 0;
    if (r == 0)
        status = mcp_broker_run(&setup->broker, parser, session->owner);
    if (setup->finish)
        setup->finish(setup);
    fd_close(&setup->broker.receipt_fd);
    endpoint_close(setup->broker.endpoint);
    json_decref(setup->broker.plans);
    options_done(&setup->options);
    return status;
}

int mcp_setup_protect(struct mcp_setup *setup, const char *tools, struct error *err)
{
    json_t *requests = setup->broker.requests;
    const json_t *shared = json_object_get(setup->options.request, "policyFiles");
    int r = writable_protect_policy(setup->link, requests, setup->options.request, err);

    for (size_t i = 0; r == 0 && i < json_array_size(requests); i++) {
        const json_t *request = json_array_get(requests, i);
        if (!json_equal(json_object_get(request, "policyFiles"), shared))
            r = writable_protect_policy(setup->link, requests, request, err);
    }
    return r == 0 && tools ? writable_protect(setup->link, requests, tools, err) : r;
}

/* Explain needs no values, so the supervisor would only refuse each call, much later. */
int mcp_check_secrets(const json_t *request, const json_t *plan, struct error *err)
{
    const json_t *secret = NULL;
    size_t i = 0;

    json_array_foreach (json_object_get(plan, "secrets"), i, secret) {
        const char *name = mcp_receipt_text(secret, "name");
        if (!secrets_find(request, name))
            return error_set(err, EINVAL,
                             "the policy names the secret %s, which has no value: add --secret %s, "
                             "or name it under \"secrets\" in a tools file",
                             name, name);
    }
    return 0;
}

/* A conversation through `tooljail mcp`, as a script (mcp_peers.h). Its first line has a "c" for
 * --per-call, and a "t" for the tools file below. Whatever the client and the servers say, a call
 * reaches only a jail with its tool's rights, and nothing is left in the end. */
#include "client/mcp/gateway.h"
#include "tests/fuzz/mcp_peers.h"
#include "tests/fuzz/timers.h"

#include <strings.h>

static const char tools_file[] =
    "{\"default\": {}, \"tools\": {\"no\": \"deny\", \"own\": {\"read\": [\"/own\"]}}}";
static struct mcp_gateway gateway;

static void check_order(size_t request, struct span text)
{
    require(request < json_array_size(gateway.tools.requests) && text.size == 0);
}

/* As a server would that ignores the case of keys, and takes the last of two. */
static const json_t *lenient_get(const json_t *object, const char *wanted)
{
    const json_t *value, *found = NULL;
    const char *key;

    json_object_foreach ((json_t *)object, key, value)
        found = strcasecmp(key, wanted) == 0 ? value : found;
    return found;
}

static void check_to_server(struct peer *jail, struct span line)
{
    json_auto_t *message = json_loadb(line.data, line.size, 0, NULL);
    const char *method = json_string_value(lenient_get(message, "method"));
    const char *tool = json_string_value(lenient_get(lenient_get(message, "params"), "name"));

    require(mcp_json_check(line).data);
    if (!mcp_gateway_checks(&gateway))
        return;
    require(!json_is_array(message));
    if (!method || strcasecmp(method, "tools/call") != 0)
        return;
    require(tool && (!gateway.per_call || ++jail->calls == 1));
    if (gateway.tools.named)
        require(strcasecmp(tool, "no") != 0 && jail->request == (strcasecmp(tool, "own") == 0));
}

static void configure(struct unpack modes)
{
    static char *const argv[] = { "server", NULL };
    json_auto_t *request = must(json_object());
    struct error err;

    gateway = (struct mcp_gateway){ .session.owner = &gateway,
                                    .per_call = memchr(modes.at, 'c', modes.left),
                                    .spares = 1,
                                    .timeout_usec = { 60 * USEC_PER_SEC, 60 * USEC_PER_SEC },
                                    .start_timeout_usec = 30 * USEC_PER_SEC };
    mcp_tools_init(&gateway.tools, request);
    if (memchr(modes.at, 't', modes.left))
        require(mcp_tools_parse(&gateway.tools, "t", tools_file, strlen(tools_file), &err) >= 0);
    gateway.advice = (struct mcp_advice){ argv, gateway.tools.requests, must(json_array()),
                                          .for_start = must(json_array()) };
    strv_add(&gateway.advice.dropped, "TOKEN");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct unpack script = { .at = (const char *)data, .left = size };

    if (!is_worth_acting(script))
        return 0;
    configure(next_line(&script));
    stage = (struct stage){ &gateway.session, script, .jails_have_pipes = true,
                            .counts_answers = mcp_gateway_checks(&gateway) };
    perform(mcp_gateway_run);
    require(TAILQ_EMPTY(&gateway.servers) && gateway.request_count == 0 && gateway.ask_count == 0 &&
            gateway.waiting_bytes == 0 && gateway.task_bytes == 0);
    mcp_advice_done(&gateway.advice);
    mcp_tools_done(&gateway.tools);
    return 0;
}

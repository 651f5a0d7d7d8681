/* What a parser that has been taken over could do. The test itself listens as the supervisor. */
#include "client/mcp/broker.h"

#include <errno.h>
#include <fcntl.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cmocka.h>

enum { CAN_OPEN = 1, CAN_SOCKET = 2, CAN_SIGNAL = 4, CAN_USE_INHERITED = 8, CAN_ALL = 15 };

static char folder[] = "/tmp/tooljail-test-XXXXXX";
static struct sockaddr_un address = { .sun_family = AF_UNIX };
static struct mcp_broker broker = { .shell = true, .receipt_fd = -1 };
static int listener;
static struct error err;

static int listen_as_supervisor(UNUSED void **state)
{
    assert_non_null(mkdtemp(folder));
    snprintf(address.sun_path, sizeof(address.sun_path), "%s/socket", folder);
    listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    assert_return_code(bind(listener, (struct sockaddr *)&address, sizeof(address)), errno);
    assert_return_code(listen(listener, 8), errno);
    broker.requests = json_pack("[{s[s]}]", "argv", "fixed");
    return endpoint_open(address.sun_path, false, &broker.endpoint, &err);
}

static int clean_up(UNUSED void **state)
{
    endpoint_close(broker.endpoint);
    json_decref(broker.requests);
    close(listener);
    unlink(address.sun_path);
    return rmdir(folder);
}

static int try_everything(UNUSED int control_fd, UNUSED void *data)
{
    AUTO_CLOSE int file = open("/dev/null", O_RDONLY);
    AUTO_CLOSE int other = socket(AF_UNIX, SOCK_STREAM, 0);

    return (file >= 0 ? CAN_OPEN : 0) | (other >= 0 ? CAN_SOCKET : 0) |
           (kill(getpid(), 0) == 0 ? CAN_SIGNAL : 0) |
           (fcntl(listener, F_GETFL) >= 0 ? CAN_USE_INHERITED : 0);
}

static void test_the_parser_has_only_its_descriptors(UNUSED void **state)
{
    assert_int_equal(try_everything(-1, NULL), CAN_ALL);
    assert_int_equal(mcp_broker_run(&broker, try_everything, NULL), 0);
}

/* Returns the number of the step that went wrong. */
static int give_orders(int control_fd, UNUSED void *data)
{
    int fds[MCP_FD_COUNT];

    if (mcp_broker_start(control_fd, 1, 1, span_of("a"), fds, &err) != -EINVAL)
        return 1;
    if (mcp_broker_start(control_fd, 1, 0, span_of("\xff"), fds, &err) != -EINVAL)
        return 2;
    if (mcp_broker_start(control_fd, 1, 0, span_of("\"],\"write\":[\"/"), fds, &err) < 0)
        return 3;
    return write(fds[MCP_FD_CONNECTION], "{}", 3) < 0 && errno == EPIPE ? 0 : 4;
}

static void test_the_parser_can_send_only_the_fixed_request(UNUSED void **state)
{
    char sent[1024];

    assert_int_equal(mcp_broker_run(&broker, give_orders, NULL), 0);

    AUTO_CLOSE int connection = accept(listener, NULL, NULL);
    ssize_t size = recv(connection, sent, sizeof(sent), MSG_WAITALL);
    assert_int_equal(size, strnlen(sent, sizeof(sent)) + 1);
    assert_int_equal(accept(listener, NULL, NULL), -1);

    json_auto_t *call = json_loads(sent, 0, NULL);
    const char *id, *program, *command, *role, *tool;
    assert_int_equal(json_unpack(call, "{s{ss s[ss!] s{ss ss!}!}}", "parameters", "id", &id, "argv",
                                 &program, &command, "labels", "mcp.role", &role, "mcp.tool",
                                 &tool),
                     0);
    assert_true(str_starts(id, "mcp-"));
    assert_string_equal(program, "fixed");
    assert_string_equal(role, "call");
    assert_string_equal(tool, "run");
    assert_string_equal(command, "\"],\"write\":[\"/");
}

/* The largest is read, and refused for its rights. One byte more ends the broker's service. */
static int give_large_orders(int control_fd, UNUSED void *data)
{
    AUTO_FREE char *text = must_calloc(MCP_ORDER_MAX + 1, 1);
    int fds[MCP_FD_COUNT];

    if (mcp_broker_start(control_fd, 1, 1, (struct span){ text, MCP_ORDER_MAX }, fds, &err) !=
        -EINVAL)
        return 1;
    return mcp_broker_start(control_fd, 1, 1, (struct span){ text, MCP_ORDER_MAX + 1 }, fds,
                            &err) == -EPIPE
               ? 0
               : 2;
}

static void test_an_order_has_a_limit(UNUSED void **state)
{
    assert_int_equal(mcp_broker_run(&broker, give_large_orders, NULL), 0);
}

static void test_a_tag_of_any_bytes_gives_only_plain_labels(UNUSED void **state)
{
    struct mcp_tag tag;

    memset(&tag, 0xff, sizeof(tag));

    json_auto_t *labels = mcp_labels(NULL, &tag);
    const char *tool = json_string_value(json_object_get(labels, "mcp.tool"));
    assert_int_equal(json_object_size(labels), 1);
    assert_int_equal(strspn(tool, "?"), MCP_TAG_TOOL_MAX);
    assert_int_equal(strlen(tool), MCP_TAG_TOOL_MAX);
    assert_null(mcp_stop_reason(tag.stop));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_parser_has_only_its_descriptors),
        cmocka_unit_test(test_the_parser_can_send_only_the_fixed_request),
        cmocka_unit_test(test_an_order_has_a_limit),
        cmocka_unit_test(test_a_tag_of_any_bytes_gives_only_plain_labels),
    };

    return cmocka_run_group_tests(tests, listen_as_supervisor, clean_up);
}

/* What becomes of the pipes that a caller passes, on a real connection. */
#include "daemon/server/wire/connection.h"

#include "daemon/server/base/background.h"
#include "daemon/server/base/loop.h"

#include <poll.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

static struct account *caller;
static int client;

/* In place of threads: background work runs when a test says so. */
static struct job {
    background_fn *work, *done;
    void *data;
} jobs[8];
static size_t job_count;

void background_run(background_fn *work, background_fn *done, void *data)
{
    assert_true(job_count < ARRAY_LEN(jobs));
    jobs[job_count++] = (struct job){ work, done, data };
}

static void run_jobs(void)
{
    while (job_count > 0) {
        struct job job = jobs[--job_count];
        job.work(job.data);
        job.done(job.data);
    }
}

static void answer(struct connection *connection, UNUSED const struct varlink_call *call,
                   UNUSED struct passed_fds *passed)
{
    connection_reply(connection, json_pack("{s:b}", "answered", true));
}

/* Sends a request, with `fd` unless that is -1, and gives the reply. */
static const char *ask(int fd)
{
    static char request[] = "{\"method\":\"a.B\"}", reply[KIB];
    char control[CMSG_SPACE(sizeof(fd))] __attribute__((aligned(8))) = { 0 };
    struct iovec data = { request, sizeof(request) };
    struct msghdr message = { .msg_iov = &data, .msg_iovlen = 1 };

    if (fd >= 0) {
        message.msg_control = control;
        message.msg_controllen = sizeof(control);
        struct cmsghdr *header = (struct cmsghdr *)control;
        header->cmsg_len = CMSG_LEN(sizeof(fd));
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(header), &fd, sizeof(fd));
    }
    assert_int_equal(sendmsg(client, &message, 0), sizeof(request));
    event_base_loop(loop_base, EVLOOP_NONBLOCK);
    assert_true(read(client, reply, sizeof(reply)) > 0);
    return reply;
}

static const char *ask_with_pipe(void)
{
    int ends[2];

    assert_int_equal(pipe(ends), 0);
    const char *reply = ask(ends[1]);
    close(ends[0]);
    close(ends[1]);
    return reply;
}

static bool has_no_writer(int reader)
{
    return poll(&(struct pollfd){ .fd = reader }, 1, 0) > 0;
}

static int set_up(UNUSED void **state)
{
    int ends[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends), 0);
    client = ends[0];
    struct caller *peer = caller_new(&(struct caller_event){ .identity.uid = geteuid() }, -1);
    connection_accept(ends[1], peer, NULL, answer);
    caller_unref(peer);
    return 0;
}

static int tear_down(UNUSED void **state)
{
    close(client);
    event_base_loop(loop_base, EVLOOP_NONBLOCK);
    run_jobs();
    assert_int_equal(connection_count(), 0);
    return 0;
}

static void test_a_passed_pipe_is_closed_off_the_event_loop(UNUSED void **state)
{
    int ends[2];

    assert_int_equal(pipe(ends), 0);
    assert_non_null(strstr(ask(ends[1]), "answered"));
    close(ends[1]);
    assert_false(has_no_writer(ends[0]));
    assert_int_equal(caller->connections, 2);

    run_jobs();
    assert_true(has_no_writer(ends[0]));
    assert_int_equal(caller->connections, 1);
    close(ends[0]);
}

static void test_pipes_that_are_still_being_closed_are_bounded(UNUSED void **state)
{
    size_t others = CALLER_CONNECTIONS_MAX - 1;

    caller->connections += others;
    assert_non_null(strstr(ask_with_pipe(), "answered"));
    run_jobs();
    assert_non_null(strstr(ask_with_pipe(), "answered"));

    /* That last pipe is not closed yet. */
    assert_non_null(strstr(ask(-1), "answered"));
    assert_non_null(strstr(ask_with_pipe(), "still being closed"));
    run_jobs();
    assert_int_equal(caller->connections, others);
    caller->connections = 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_a_passed_pipe_is_closed_off_the_event_loop, set_up,
                                        tear_down),
        cmocka_unit_test_setup_teardown(test_pipes_that_are_still_being_closed_are_bounded, set_up,
                                        tear_down),
    };

    loop_base = must(event_base_new());
    account_host_init(-1);
    caller = account_of_caller(geteuid());
    return cmocka_run_group_tests(tests, NULL, NULL);
}

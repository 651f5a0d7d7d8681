#include "proto/command_spec.h"
#include "proto/message.h"
#include "proto/worker.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

static void bodies_of_any_size_and_descriptors_keep_their_places(void **state UNUSED)
{
    static const size_t sizes[] = { 0, 16 * KIB, 16 * KIB + 1, MESSAGE_BODY_MAX };
    AUTO_FREE char *body = memset(must_calloc(MESSAGE_BODY_MAX + 1, 1), 'x', MESSAGE_BODY_MAX);
    int pair[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);
    for (size_t i = 0; i < ARRAY_LEN(sizes); i++) {
        AUTO_MESSAGE struct message got;
        assert_int_equal(
            message_send(pair[0], MESSAGE_COMMAND, body, sizes[i], (int[]){ -1, pair[0] }, 2), 0);
        assert_int_equal(message_receive(pair[1], &got), 0);
        assert_int_equal(got.size, sizes[i]);
        assert_memory_equal(got.body, body, sizes[i]);
        assert_true(got.fds[0] < 0 && got.fds[1] >= 0 && got.fds[2] < 0);
    }
    assert_int_equal(message_send(pair[0], MESSAGE_COMMAND, body, MESSAGE_BODY_MAX + 1, NULL, 0),
                     -EMSGSIZE);
    close(pair[0]);
    close(pair[1]);
}

/* A worker that fails exits with the spec unread, which resets the connection. */
static void last_words_survive_a_reset(void **state UNUSED)
{
    AUTO_MESSAGE struct message first;
    AUTO_MESSAGE struct message second;
    int pair[2];

    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, pair), 0);
    assert_int_equal(message_send(pair[0], MESSAGE_SPEC, "unread", 6, NULL, 0), 0);
    assert_int_equal(message_send(pair[1], MESSAGE_FAILED, "why", 3, NULL, 0), 0);
    close(pair[1]);
    assert_int_equal(message_receive(pair[0], &first), 0);
    assert_int_equal(first.type, MESSAGE_FAILED);
    assert_int_equal(message_receive(pair[0], &second), -ECONNRESET);
    close(pair[0]);
}

static void a_command_cut_anywhere_is_refused(void **state UNUSED)
{
    struct command_spec command = { .cwd = must_strdup("sub") }, back;
    struct pack pack = { 0 };
    struct error err;

    strv_add(&command.argv, "git");
    strv_add(&command.env, "K=v");
    command_spec_pack(&command, &pack);
    for (size_t size = 0; size < pack.size; size++) {
        assert_int_equal(command_spec_unpack(pack.data, size, &back, &err), -EBADMSG);
        command_spec_done(&back);
    }
    assert_int_equal(command_spec_unpack(pack.data, pack.size, &back, &err), 0);
    assert_string_equal(back.env.items[0], "K=v");
    assert_string_equal(back.cwd, "sub");
    command_spec_done(&back);
    command_spec_done(&command);
    free(pack.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bodies_of_any_size_and_descriptors_keep_their_places),
        cmocka_unit_test(last_words_survive_a_reset),
        cmocka_unit_test(a_command_cut_anywhere_is_refused),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "egress/rules_file.h"

#include "lib/base/pack.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

/* Reads a file of these entries, after its size has been changed by `change` bytes. */
static int read_rules(const char *host, const char *private_host, off_t change)
{
    const char *entries[] = { private_host, "127.0.0.1:53" };
    AUTO_CLOSE int fd = memfd_create("rules", MFD_CLOEXEC);
    AUTO_STRV struct strv dns_servers = { 0 };
    AUTO_GRANTS struct grants grants = { 0 };
    struct server server = { .rules.routes_fd = -1 };
    struct pack pack = { 0 };
    struct error err;

    for (size_t i = 0; i < ARRAY_LEN(entries); i++) {
        AUTO_STRV struct strv list = { 0 };
        strv_add(&list, entries[i]);
        pack_strv(&pack, &list);
    }
    pack_strv(&pack, &(struct strv){ 0 });
    pack_string(&pack, "http://proxy.test:3128");
    pack_strv(&pack, &(struct strv){ 0 });
    strv_add(&grants.hosts, host);
    grants_pack(&grants, true, &pack);
    AUTO_FREE char *bytes = pack.data;
    assert_int_equal(write_all(fd, bytes, pack.size), 0);
    assert_int_equal(ftruncate(fd, MAX((off_t)pack.size + change, 0)), 0);

    int r = rules_file_read(fd, &server, &dns_servers, &err);
    if (r == 0) {
        assert_true(strv_contains(&server.rules.grants.hosts, host));
        assert_int_equal(server.rules.private_count, 1);
        assert_int_equal(server.rules.upstream.host.port, 3128);
        assert_true(strv_contains(&dns_servers, "127.0.0.1:53"));
    }
    rules_done(&server.rules);
    return r;
}

static void test_only_a_whole_file_is_accepted(UNUSED void **state)
{
    for (off_t change = -200; change <= 1; change++)
        assert_int_equal(read_rules("a.test:80", "a.test=10.0.0.0/8", change),
                         change == 0 ? 0 : -EBADMSG);
}

static void test_a_bad_entry_is_refused(UNUSED void **state)
{
    assert_int_equal(read_rules("a b", "a.test=10.0.0.0/8", 0), -EBADMSG);
    assert_int_equal(read_rules("a.test:80", "a.test", 0), -EINVAL);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_only_a_whole_file_is_accepted),
        cmocka_unit_test(test_a_bad_entry_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

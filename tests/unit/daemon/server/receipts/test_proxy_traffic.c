#include "daemon/server/receipts/proxy_traffic.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static struct traffic traffic;

static void test_a_corrupt_table_gives_bounded_plain_rows(UNUSED void **state)
{
    json_t *denials = json_array(), *hosts = json_array();

    memset(&traffic, 0xff, sizeof(traffic));
    traffic.denied[0] = (struct traffic_row){ .target = "A.test.:443", .count = 2 };
    traffic.denied[1] = (struct traffic_row){ .target = "\033[2J:443", .count = 1 };
    traffic.reached[0] = (struct traffic_row){ .target = "unused.test:443" };
    proxy_traffic_report(&traffic, denials, hosts);

    assert_int_equal(json_array_size(denials), TRAFFIC_TARGETS + 2);
    assert_int_equal(json_array_size(hosts), TRAFFIC_TARGETS);
    AUTO_FREE char *first = json_dumps(json_array_get(denials, 0), JSON_COMPACT);
    AUTO_FREE char *second = json_dumps(json_array_get(denials, 1), JSON_COMPACT);
    AUTO_FREE char *host = json_dumps(json_array_get(hosts, 0), JSON_COMPACT);
    assert_string_equal(first, "{\"kind\":\"host\",\"target\":\"a.test:443\",\"count\":2}");
    assert_string_equal(second, "{\"kind\":\"host\",\"target\":\"(others)\",\"count\":1}");
    assert_string_equal(host, "{\"target\":\"(others)\",\"connections\":9007199254740991,"
                              "\"sentBytes\":9007199254740991,\"receivedBytes\":9007199254740991}");
    json_decref(denials);
    json_decref(hosts);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_corrupt_table_gives_bounded_plain_rows),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

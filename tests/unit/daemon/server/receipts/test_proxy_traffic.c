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
    traffic.refused[0] = (struct traffic_row){ .target = "GET a.test:443/a", .count = 1 };
    traffic.refused[1] = (struct traffic_row){ .target = "GET a.test:443/\033[2J", .count = 1 };
    proxy_traffic_report(&traffic, denials, hosts);

    assert_int_equal(json_array_size(denials), 2 * (TRAFFIC_TARGETS + 1) + 1);
    for (size_t i = 0; i <= TRAFFIC_TARGETS; i++) {
        const json_t *request = json_array_get(denials, TRAFFIC_TARGETS + 1 + i);
        assert_string_equal(json_string_value(json_object_get(request, "target")),
                            i == 0 ? "GET a.test:443/a" : "(others)");
    }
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

static void test_a_corrupt_table_gives_only_names_of_secrets(UNUSED void **state)
{
    AUTO_GRANTS struct grants grants = { 0 };

    memset(&traffic, 0, sizeof(traffic));
    grants_put_secret(&grants, "UNUSED");
    traffic.secrets[0] = (struct traffic_row){ .target = "REMOVED", .count = 2 };
    traffic.secrets[1] = (struct traffic_row){ .target = "no name", .count = 1 };
    json_auto_t *uses = proxy_traffic_secrets(&traffic, &grants);
    AUTO_FREE char *text = json_dumps(uses, JSON_COMPACT);
    assert_string_equal(text, "[{\"name\":\"UNUSED\",\"uses\":0},{\"name\":\"REMOVED\",\"uses\":2},"
                              "{\"name\":\"(others)\",\"uses\":1}]");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_corrupt_table_gives_bounded_plain_rows),
        cmocka_unit_test(test_a_corrupt_table_gives_only_names_of_secrets),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}

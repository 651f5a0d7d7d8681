#include "daemon/server/metrics/metrics.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

static void count(struct metrics *metrics, int uid, const char *tenant, int queue_usec)
{
    json_auto_t *receipt =
        json_pack("{s:i,s:s,s:s,s:{s:i,s:i,s:n}}", "callerUid", uid, "tenant", tenant, "outcome",
                  "exited", "usage", "queueUsec", queue_usec, "cpuUsec", 1500001, "launchUsec");

    metrics_count_receipt(metrics, receipt);
}

static size_t occurrences(const struct metrics *metrics, uid_t reader, const char *part)
{
    AUTO_FREE char *text = metrics_render(metrics, reader, &(struct metrics_gauges){ 0 });
    size_t found = 0;

    for (const char *at = text; (at = strstr(at, part)); at++)
        found++;
    return found;
}

static void test_sums_and_buckets(UNUSED void **state)
{
    struct metrics *metrics = metrics_new();
    static const char *const lines[] = {
        "tooljail_calls_total{caller=\"7\",outcome=\"exited\"} 2\n",
        "tooljail_tenant_cpu_seconds_total{caller=\"7\",tenant=\"a\"} 3.000002\n",
        "tooljail_queue_wait_seconds_bucket{caller=\"7\",le=\"0.0005\"} 0\n",
        "tooljail_queue_wait_seconds_bucket{caller=\"7\",le=\"0.001\"} 1\n",
        "tooljail_queue_wait_seconds_bucket{caller=\"7\",le=\"0.0025\"} 2\n",
        "tooljail_queue_wait_seconds_sum{caller=\"7\"} 0.002001\n",
        "tooljail_launch_seconds_count{caller=\"7\"} 0\n",
        "tooljail_launches_total{caller=\"7\",source=\"pool\"} 1\n",
        "tooljail_refusals_total{caller=\"7\",error=\"Busy\"} 1\n",
    };

    count(metrics, 7, "a", 1000);
    count(metrics, 7, "a", 1001);
    metrics_count_launch(metrics, 7, JAIL_POOL);
    metrics_count_refusal(metrics, 7, "io.tooljail.Supervisor.Busy");
    for (size_t i = 0; i < ARRAY_LEN(lines); i++) {
        assert_int_equal(occurrences(metrics, 7, lines[i]), 1);
        assert_int_equal(occurrences(metrics, 0, lines[i]), 1);
    }
    assert_int_equal(occurrences(metrics, 8, "caller="), 0);
    metrics_free(metrics);
}

static void count_bytes(struct metrics *metrics, const char *tenant, json_t *bytes)
{
    json_auto_t *receipt = json_pack("{s:i,s:s,s:s,s:{s:o}}", "callerUid", 7, "tenant", tenant,
                                     "outcome", "exited", "usage", "readBytes", bytes);

    metrics_count_receipt(metrics, receipt);
}

static void test_what_was_not_measured_has_no_series(UNUSED void **state)
{
    struct metrics *metrics = metrics_new();

    count_bytes(metrics, "never", json_null());
    count_bytes(metrics, "zero", json_integer(0));
    count_bytes(metrics, "once", json_integer(5));
    count_bytes(metrics, "once", json_null());
    assert_int_equal(occurrences(metrics, 7, "tenant_calls_total{"), 3);
    assert_int_equal(occurrences(metrics, 7, "tenant=\"never\""), 1);
    assert_int_equal(occurrences(metrics, 7, "bytes_total{caller=\"7\",tenant=\"zero\"} 0\n"), 1);
    assert_int_equal(occurrences(metrics, 7, "bytes_total{caller=\"7\",tenant=\"once\"} 5\n"), 1);
    assert_int_equal(occurrences(metrics, 7, "seconds_total{"), 0);
    metrics_free(metrics);
}

static void test_one_callers_tenants_crowd_out_only_its_own(UNUSED void **state)
{
    struct metrics *metrics = metrics_new();

    for (int i = 0; i < 1000; i++) {
        AUTO_FREE char *tenant = must_printf("t%d", i);
        count(metrics, 7, tenant, 0);
    }
    count(metrics, 8, "late", 0);
    count(metrics, 8, "x\"} 1\nforged 1", 0);
    assert_int_equal(occurrences(metrics, 7, "tenant_calls_total{"), 257);
    assert_int_equal(occurrences(metrics, 7, "tenant=\"(other)\"} 744\n"), 1);
    assert_int_equal(occurrences(metrics, 8, "calls_total{caller=\"8\",tenant=\"late\"} 1\n"), 1);
    assert_int_equal(occurrences(metrics, 0, "forged"), 0);
    metrics_free(metrics);
}

static void test_callers_are_bounded(UNUSED void **state)
{
    struct metrics *metrics = metrics_new();

    for (int uid = 1; uid <= 100; uid++)
        count(metrics, uid, "a", 0);
    assert_int_equal(occurrences(metrics, 0, "tooljail_calls_total{"), 65);
    assert_int_equal(occurrences(metrics, 0, "{caller=\"(other)\",outcome=\"exited\"} 36\n"), 1);
    assert_int_equal(occurrences(metrics, 64, "tooljail_calls_total{"), 1);
    assert_int_equal(occurrences(metrics, 65, "caller="), 0);
    metrics_free(metrics);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sums_and_buckets),
        cmocka_unit_test(test_what_was_not_measured_has_no_series),
        cmocka_unit_test(test_one_callers_tenants_crowd_out_only_its_own),
        cmocka_unit_test(test_callers_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

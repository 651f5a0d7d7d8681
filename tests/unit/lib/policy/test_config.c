#include "lib/policy/config.h"
#include "lib/policy/file.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static struct error err;

/* Takes JSON with ' for ". */
static struct config *parse(const char *quoted)
{
    AUTO_FREE char *text = must_strdup(quoted);
    struct config *config = NULL;

    for (char *at = text; (at = strchr(at, '\''));)
        *at = '"';
    config_parse("/etc/x/c.json", text, strlen(text), &config, &err);
    return config;
}

static void defaults_give_no_network_but_to_root(UNUSED void **state)
{
    struct config *config = NULL;

    assert_int_equal(config_load(SOURCE_DIR "/missing.json", false, &config, &err), -ENOENT);
    assert_int_equal(config_load(SOURCE_DIR "/missing.json", true, &config, &err), 0);
    const struct ceiling *user = config_ceiling(config, 1000, 0, NULL, 0);
    assert_true(user->any_path && user->any_policy && user->own_policies);
    assert_int_equal(user->hosts.count, 0);
    assert_int_equal(user->limits.value[LIMIT_MEMORY], 64 * GIB);
    assert_int_equal(ceiling_tenant_budget(user, "a")->queued, 128);
    assert_true(strv_contains(&config_ceiling(config, 0, 0, NULL, 0)->hosts, "*"));
    assert_true(config->budget.memory_bytes > 0 && config->budget.tasks > 0);
    assert_string_equal(config->policy_dir, SOURCE_DIR "/policies");
    config_free(config);
}

static void the_closest_entry_binds_a_caller(UNUSED void **state)
{
    struct config *config =
        must(parse("{'callers': [{}, {'group': 0}, {'group': 20}, {'user': 7}]}"));
    gid_t groups[] = { 5, 20 };

    assert_ptr_equal(config_ceiling(config, 7, 20, NULL, 0), &config->ceilings[3]);
    assert_ptr_equal(config_ceiling(config, 8, 8, groups, 2), &config->ceilings[2]);
    assert_ptr_equal(config_ceiling(config, 8, 0, groups, 2), &config->ceilings[1]);
    assert_ptr_equal(config_ceiling(config, 8, 8, groups, 1), &config->ceilings[0]);
    assert_ptr_equal(config_ceiling(config, 0, 0, NULL, 0), &config->root_ceiling);
    config_free(config);

    config = must(parse("{'callers': [{'user': 'root', 'hosts': []}]}"));
    assert_null(config_ceiling(config, UINT32_MAX, UINT32_MAX, NULL, 0));
    assert_int_equal(config_ceiling(config, 0, 0, NULL, 0)->hosts.count, 0);
    config_free(config);
}

static void an_empty_list_allows_nothing(UNUSED void **state)
{
    struct config *config =
        must(parse("{'callers': [{'tenants': [], 'policies': [], 'read': []}]}"));

    assert_false(config->ceilings[0].any_path || config->ceilings[0].any_policy);
    assert_int_equal(config->ceilings[0].tenants.count, 0);
    config_free(config);
    config = must(parse("{'callers': []}"));
    assert_null(config_ceiling(config, 1000, 1000, NULL, 0));
    config_free(config);
}

static void values_are_tidied(UNUSED void **state)
{
    struct config *config = must(parse(
        "{'budget': {'memory': 'max'}, 'standby': 0, 'privateHosts': {'A.example': ['10.0.0.0/8']},"
        "'callers': [{'write': ['//srv//{tenant}/', '/'], 'limits': {'cpu': 'max', 'tasks': 'max'},"
        "'tenantBudgets': {'big': {'weight': 5}}, 'tenantBudget': {'memory': '1G'}}]}"));
    const struct ceiling *ceiling = config->ceilings;

    assert_int_equal(config->budget.memory_bytes, 0);
    assert_int_equal(config->budget.running, 256);
    assert_int_equal(config->standby_usec, 0);
    assert_string_equal(config->private_hosts.items[0], "a.example=10.0.0.0/8");
    assert_string_equal(ceiling->write.items[0], "/srv/{tenant}");
    assert_string_equal(ceiling->write.items[1], "/");
    assert_int_equal(ceiling->limits.value[LIMIT_CPU], LIMIT_UNSET);
    assert_int_equal(ceiling->limits.value[LIMIT_TASKS], limit_infos[LIMIT_TASKS].most);
    assert_int_equal(ceiling_tenant_budget(ceiling, "big")->memory_bytes, GIB);
    assert_int_equal(ceiling_tenant_budget(ceiling, "big")->weight, 5);
    assert_int_equal(ceiling_tenant_budget(ceiling, "other")->weight, 100);
    config_free(config);
}

static void stages_have_budgets_and_expire_only_if_asked(UNUSED void **state)
{
    struct config *config = must(parse("{'callers': [{}]}"));

    assert_int_equal(config->budget.stages, 10000);
    assert_int_equal(config->budget.disk_bytes, 0);
    assert_int_equal(config->stage_expiry_usec, 0);
    assert_int_equal(config->ceilings->limits.value[LIMIT_DISK], LIMIT_UNSET);
    config_free(config);

    config = must(parse("{'budget': {'stages': 5, 'disk': 'max'}, 'stageExpiry': '7d', 'callers': ["
                        "{'limits': {'disk': '2G'}, 'tenantBudget': {'stages': 3, 'disk': '10 GB'},"
                        "'tenantBudgets': {'big': {'disk': '1T'}}}]}"));
    const struct ceiling *ceiling = config->ceilings;
    assert_int_equal(config->budget.stages, 5);
    assert_int_equal(config->budget.disk_bytes, 0);
    assert_int_equal(config->stage_expiry_usec, USEC_PER_SEC * 3600 * 24 * 7);
    assert_int_equal(ceiling->limits.value[LIMIT_DISK], 2 * GIB);
    assert_int_equal(ceiling_tenant_budget(ceiling, "other")->disk_bytes, 10 * GIB);
    assert_int_equal(ceiling_tenant_budget(ceiling, "big")->disk_bytes, 1024 * GIB);
    assert_int_equal(ceiling_tenant_budget(ceiling, "big")->stages, 3);
    config_free(config);
}

static void mistakes_are_refused(UNUSED void **state)
{
    static const char *const cases[][2] = {
        { "{'callers': [\n{'tenats': []}]}", "c.json:2:2: unknown key \"tenats\"; did you mean" },
        { "{'callers': [{'user': 1, 'group': 1}]}", "not both" },
        { "{'callers': [{'user': 1}, {'user': '1'}]}", "c.json:1:27: an earlier entry" },
        { "{'callers': [{'user': -1}]}", "whole number" },
        { "{'callers': [{'user': 4294967296}]}", "between" },
        { "{'callers': [{'group': 'no such group'}]}", "has no group" },
        { "{'callers': [{'read': ['srv']}]}", "not an absolute path" },
        { "{'callers': [{'read': ['/srv/..']}]}", "must not go through" },
        { "{'callers': [{'read': ['/srv/{tenat}']}]}", "placeholder" },
        { "{'callers': [{'tenantBudgets': {'a*': {}}}]}", "not patterns" },
        { "{'budget': {'queued': 0}}", "between 1 and" },
        { "{'budget': {'memory': '101%'}}", "between 1% and 100%" },
        { "{'budget': {'stages': 0}}", "between 1 and" },
        { "{'budget': {'disk': '50%'}}", "\"50%\"" },
        { "{'budget': {'disk': 100}}", "between 1M and" },
        { "{'callers': [{'limits': {'disk': '1K'}}]}", "1M" },
        { "{'stageExpiry': 'soon'}", "\"soon\"" },
        { "{'uids': {'first': 1000}}", "between 65536 and" },
        { "{'view': ['/run/']}", "would show every jail" },
        { "{'dnsServers': ['dns.example']}", "is not ADDRESS" },
        { "{'privateHosts': {'a.example': ['10.0.0.0/33']}}", "c.json:1:33: " },
        { "{'allowWatchdog': 'false'}", "true or false" },
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        assert_null(parse(cases[i][0]));
        if (!strstr(err.message, cases[i][1]))
            fail_msg("expected `%s` in `%s`", cases[i][1], err.message);
    }
}

static void only_roots_file_is_trusted(UNUSED void **state)
{
    char path[] = "/tmp/tooljail-config-XXXXXX";
    AUTO_CLOSE int fd = mkstemp(path);
    AUTO_FREE char *text = NULL;
    struct config *config = NULL;
    size_t size = 0;

    assert_int_equal(write_all(fd, "{}", 2), 0);
    assert_int_equal(file_load(path, 1, false, &text, &size, &err), -EINVAL);
    assert_int_equal(file_load(path, 2, false, &text, &size, &err), 0);
    if (geteuid() == 0) {
        assert_int_equal(config_load(path, true, &config, &err), 0);
        config_free(config);
        assert_int_equal(fchmod(fd, 0620), 0);
        assert_int_equal(config_load(path, true, &config, &err), -EPERM);
        assert_int_equal(fchmod(fd, 0600) | fchown(fd, 4242, 0), 0);
    }
    assert_int_equal(config_load(path, true, &config, &err), -EPERM);
    unlink(path);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults_give_no_network_but_to_root),
        cmocka_unit_test(the_closest_entry_binds_a_caller),
        cmocka_unit_test(an_empty_list_allows_nothing),
        cmocka_unit_test(values_are_tidied),
        cmocka_unit_test(stages_have_budgets_and_expire_only_if_asked),
        cmocka_unit_test(mistakes_are_refused),
        cmocka_unit_test(only_roots_file_is_trusted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

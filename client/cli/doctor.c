/* tooljail doctor: what this host can enforce. Every answer comes from trying: the kernel's
 * features in a child of this process, the rest by running `true` in real jails. */
#include "client/base/link.h"
#include "client/base/options.h"
#include "client/base/userns.h"
#include "client/cli/commands.h"
#include "lib/base/core_pattern.h"
#include "lib/base/landlock.h"
#include "lib/base/layout.h"
#include "lib/text/text.h"

#include <errno.h>
#include <fcntl.h>
#include <seccomp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <unistd.h>

static const char help[] =
    "Usage: tooljail doctor [OPTIONS]\n\n"
    "Tries what a jail needs, says what is weaker on this host and how to mend it.\n"
    "Exits with 1 if a call in this folder cannot run, and with 0 otherwise.\n\n"
    "  --json           print the checks as JSON\n"
    "  --workspace DIR  the folder to try (default: the current one)\n"
    "  --tenant NAME    for the two trial calls, if your ceiling needs it\n"
    "  --policy NAME    likewise\n"
    "  --socket PATH    the supervisor's socket (default: $TOOLJAIL_SOCKET)\n\n"
    "Example:\n  tooljail doctor --workspace /srv/jobs/a\n";

enum status { OK, WEAKER, FAILED, SKIPPED };

static const struct {
    const char *name, *colour;
} statuses[] = {
    [OK] = { "ok", "\033[32m" },
    [WEAKER] = { "weaker", "\033[33m" },
    [FAILED] = { "failed", "\033[31m" },
    [SKIPPED] = { "skipped", "\033[2m" },
};

struct doctor {
    const char *socket, *workspace, *tenant, *policy;
    bool json, failed;
    bool is_rootless; /* the supervisor runs as this ordinary user */
    json_t *checks;
};

/* `mend` may be NULL. Returns whether the thing works at all. */
static PRINTF(5) bool report(struct doctor *doctor, const char *name, enum status status,
                             const char *mend, const char *format, ...)
{
    char text[2048];
    va_list list;

    va_start(list, format);
    vsnprintf(text, sizeof(text), format, list);
    va_end(list);

    AUTO_FREE char *detail = text_printable(text);
    bool colour = use_colour(stdout);

    doctor->failed |= status == FAILED;
    json_array_append_new(doctor->checks,
                          must(json_pack("{s:s, s:s, s:s, s:s?}", "name", name, "status",
                                         statuses[status].name, "detail", detail, "mend", mend)));
    if (!doctor->json) {
        printf("%s%-8s%s%-12s%s\n", colour ? statuses[status].colour : "", statuses[status].name,
               colour ? "\033[0m" : "", name, detail);
        if (mend)
            printf("%20sto mend: %s\n", "", mend);
    }
    return status < FAILED;
}

/* For trials that cannot be undone. They return 0 or a positive errno, and so does this. */
static int try_in_child(int (*trial)(void))
{
    int status = 0;
    pid_t pid = fork();

    if (pid == 0)
        _exit(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ? errno : trial());
    if (pid < 0 || TEMP_FAILURE_RETRY(waitpid(pid, &status, 0)) < 0)
        return errno;
    return WIFEXITED(status) ? WEXITSTATUS(status) : EINTR;
}

static void check_kernel(struct doctor *doctor)
{
    static const struct {
        const char *name;
        long number;
    } calls[] = {
        { "clone3", SYS_clone3 },           { "pidfd_open", SYS_pidfd_open },
        { "close_range", SYS_close_range }, { "openat2", SYS_openat2 },
        { "open_tree", SYS_open_tree },     { "mount_setattr", SYS_mount_setattr },
    };
    struct utsname system = { 0 };

    uname(&system);
    /* No call accepts these arguments, and only a missing one answers ENOSYS. */
    for (size_t i = 0; i < ARRAY_LEN(calls); i++)
        if (syscall(calls[i].number, -1L, 0L, -1L, 0L, 0L) < 0 && errno == ENOSYS) {
            report(doctor, "kernel", FAILED,
                   "use Linux 6.1 or later; in a container, let its seccomp profile allow the call",
                   "Linux %s does not offer %s here", system.release, calls[i].name);
            return;
        }
    if (core_pattern_is_socket() > 0)
        report(doctor, "kernel", WEAKER, "set kernel.core_pattern to a pipe or a file", "%s",
               CORE_SOCKET_NOTICE);
    else
        report(doctor, "kernel", OK, NULL, "Linux %s has the system calls that build a jail",
               system.release);
}

static int landlock_trial(void)
{
    struct landlock landlock;
    struct error err;

    if (landlock_init(&landlock, &err) < 0 || landlock_enforce(&landlock, &err) < 0)
        return err.code;
    return open("/", O_RDONLY | O_CLOEXEC) < 0 && errno == EACCES ? 0 : ENOTSUP;
}

static void check_landlock(struct doctor *doctor)
{
    int abi = landlock_abi();
    int code = abi < 0 ? -abi : try_in_child(landlock_trial);

    if (code != 0)
        report(doctor, "landlock", FAILED,
               "use Linux 6.1 or later, with \"landlock\" in the lsm= boot parameter",
               "an empty ruleset could not be enforced: %s", strerror(code));
    else if (abi < 9)
        report(doctor, "landlock", WEAKER, "keep sockets out of grants, or use Linux 7.1 or later",
               "ABI %d: a tool can connect to a Unix socket that lies inside a grant%s%s", abi,
               abi < 6 ? "; only namespaces keep signals and abstract sockets in" : "",
               abi < 3 ? "; only read-only mounts stop truncation" : "");
    else
        report(doctor, "landlock", OK, NULL, "ABI %d denied a read that was not granted", abi);
}

static int seccomp_trial(void)
{
    scmp_filter_ctx filter = must(seccomp_init(SCMP_ACT_ALLOW));
    int r = seccomp_rule_add(filter, SCMP_ACT_ERRNO(EDOM), SCMP_SYS(getppid), 0);

    if (r == 0)
        r = seccomp_rule_add(filter, SCMP_ACT_NOTIFY, SCMP_SYS(reboot), 0);
    if (r == 0)
        r = seccomp_load(filter);
    if (r < 0)
        return -r;
    return syscall(SYS_getppid) < 0 && errno == EDOM ? 0 : ENOTSUP;
}

static void check_seccomp(struct doctor *doctor)
{
    int code = try_in_child(seccomp_trial);

    if (code != 0)
        report(
            doctor, "seccomp", FAILED,
            "use a kernel with CONFIG_SECCOMP_FILTER, outside any sandbox that listens to seccomp",
            "a filter with user notification could not be loaded: %s", strerror(code));
    else
        report(doctor, "seccomp", OK, NULL, "a filter with user notification denied a call");
}

/* Gives a link to a supervisor that has answered, or NULL. */
static struct link *check_socket(struct doctor *doctor, struct endpoint **ret_endpoint)
{
    json_auto_t *nothing = must(json_object());
    json_auto_t *reply = NULL;
    struct link *link = NULL;
    struct error err = { 0 };
    int fd = -1;

    if (endpoint_open(doctor->socket, true, ret_endpoint, &err) >= 0)
        fd = endpoint_connect(*ret_endpoint, &err);
    if (fd >= 0) {
        link = link_new(fd);
        doctor->is_rootless = geteuid() != 0 && endpoint_peer_is_caller(fd);
    }
    if (!link || link_call(link, "GetPolicies", nothing, &reply, &err) < 0) {
        report(doctor, "socket", FAILED,
               link && err.code != EPERM && !doctor->is_rootless
                   ? "read the supervisor's log (journalctl -u tooljail)"
                   : NULL,
               "%s", err.message);
        link_free(link);
        return NULL;
    }
    if (endpoint_kind(*ret_endpoint) != ENDPOINT_EMBEDDED)
        report(doctor, "socket", OK, NULL, "%s supervisor answers at %s",
               doctor->is_rootless ? "your own" : "a", endpoint_path(*ret_endpoint));
    else
        report(doctor, "socket", OK, NULL, "none at %s, so each command starts its own supervisor",
               DEFAULT_SOCKET);
    return link;
}

static const char *text_at(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));

    return text ? text : "";
}

/* Gives the receipt, which the caller owns, or NULL if `true` did not succeed. */
static json_t *try_call(const struct doctor *doctor, struct link *link, const char *workspace,
                        struct error *err)
{
    json_auto_t *receipt = NULL;
    json_auto_t *request = json_pack("{s:[s], s:s*, s:s*, s:s*}", "argv", "true", "workspace",
                                     workspace, "tenant", doctor->tenant, "policy", doctor->policy);

    if (link_call(link, "Run", must(request), &receipt, err) < 0)
        return NULL;
    if (str_equal(text_at(receipt, "outcome"), "exited") &&
        json_integer_value(json_object_get(receipt, "exitCode")) == 0)
        return json_incref(receipt);
    error_set(err, EIO, "%s", text_at(receipt, "message"));
    return NULL;
}

/* A call without grants has warnings only about the budgets that are not held. */
static void check_cgroups(struct doctor *doctor, const json_t *receipt)
{
    const json_t *enforced = json_object_get(receipt, "enforced"), *warning = NULL;
    const char *memory = text_at(enforced, "memory"), *tasks = text_at(enforced, "tasks");
    const char *cpu = text_at(enforced, "cpu");
    AUTO_FREE char *budgets = must_strdup("");
    size_t i = 0;

    if (str_equal(memory, "cgroup") && str_equal(tasks, "cgroup") && str_equal(cpu, "cgroup")) {
        report(doctor, "cgroups", OK, NULL, "the kernel holds memory, tasks and CPU");
        return;
    }
    json_array_foreach (json_object_get(receipt, "warnings"), i, warning) {
        AUTO_FREE char *before = budgets;
        budgets =
            must_printf("%s %s", before, json_is_string(warning) ? json_string_value(warning) : "");
    }
    report(doctor, "cgroups", WEAKER,
           doctor->is_rootless
               ? "log in under systemd, with Delegate=cpu memory pids in user@.service and the "
                 "cgroup v2 tree alone; or install the service"
               : "boot with systemd.unified_cgroup_hierarchy=1, and delegate the memory, pids and "
                 "cpu controllers to the supervisor (tooljail.service does)",
           "a cgroup v2 controller is missing, so limits are held by: memory %s, tasks %s, "
           "CPU rate %s (a watchdog acts only after the fact), and budgets that need it are not "
           "held.%s",
           memory, tasks, cpu, budgets);
}

static void check_id_mapping(struct doctor *doctor, const json_t *receipt, const char *workspace)
{
    if (str_equal(text_at(json_object_get(receipt, "enforced"), "identity"), "ephemeral"))
        report(doctor, "id-mapping", OK, NULL, "calls in %s get a uid of their own", workspace);
    else if (doctor->is_rootless)
        report(doctor, "id-mapping", WEAKER, "install the service, and join the group tooljail",
               "without root, calls and the supervisor all run under your uid: a tool that breaks "
               "out of its jail has your rights, and any program of yours can change the receipts");
    else
        report(doctor, "id-mapping", WEAKER, "keep workspaces on ext4, XFS or Btrfs",
               "%s cannot be id-mapped, so calls there run under your uid (root's: its owner's)",
               workspace);
}

/* One call without a workspace tries the host, and one with it the folder. */
static void check_jails(struct doctor *doctor, struct link *link, const char *workspace)
{
    struct error err = { 0 };
    json_auto_t *bare = link ? try_call(doctor, link, NULL, &err) : NULL;
    json_auto_t *inside = bare ? try_call(doctor, link, workspace, &err) : NULL;

    if (!link)
        report(doctor, "jail", SKIPPED, NULL, "needs a supervisor");
    else if (!bare)
        report(doctor, "jail", FAILED, NULL, "%s", err.message);
    else if (!inside)
        report(doctor, "jail", FAILED, "try another folder, with --workspace",
               "calls run, but none can in %s: %s", workspace, err.message);
    else
        report(doctor, "jail", OK, NULL, "a call ran in a jail");

    if (bare)
        check_cgroups(doctor, bare);
    else
        report(doctor, "cgroups", SKIPPED, NULL, "needs a jail");
    if (inside)
        check_id_mapping(doctor, inside, workspace);
    else
        report(doctor, "id-mapping", SKIPPED, NULL, "needs a jail");
}

/* Only where this user would start a supervisor. Returns false if that could build no jail. */
static bool check_namespaces(struct doctor *doctor)
{
    struct userns_denial denial;

    if (geteuid() == 0 || endpoint_is_given(doctor->socket) || !userns_is_denied(0, &denial))
        return true;
    return report(doctor, "namespaces", FAILED, denial.remedy, "%s", denial.cause);
}

static void check_all(struct doctor *doctor, const char *workspace)
{
    struct endpoint *endpoint = NULL;

    check_kernel(doctor);
    check_landlock(doctor);
    check_seccomp(doctor);

    struct link *link = check_namespaces(doctor) ? check_socket(doctor, &endpoint) : NULL;
    check_jails(doctor, link, workspace);
    link_free(link);
    endpoint_close(endpoint);
}

static bool is_text(const char *text)
{
    return !text || text_valid_prefix(text, strlen(text)) == strlen(text);
}

int command_doctor(int argc, char **argv)
{
    json_auto_t *checks = must(json_array());
    struct doctor doctor = { .workspace = ".", .checks = checks };
    const struct flag flags[] = {
        { "json", .set = &doctor.json },
        { "workspace", .value = &doctor.workspace },
        { "tenant", .value = &doctor.tenant },
        { "policy", .value = &doctor.policy },
        { 0 },
    };
    struct error err;
    char **operands;

    int r = flags_parse(argc, argv, flags, help, &doctor.socket, &operands, &err);
    if (r != 0)
        return r > 0 ? 0 : complain("%s", err.message);
    if (operands[0])
        return complain("doctor takes only options; name a folder with --workspace");

    AUTO_FREE char *workspace = realpath(doctor.workspace, NULL);
    if (!workspace)
        return complain("cannot find %s: %s", doctor.workspace, strerror(errno));
    if (!is_text(workspace) || !is_text(doctor.tenant) || !is_text(doctor.policy))
        return complain("the folder, the tenant and the policy must be UTF-8");

    check_all(&doctor, workspace);
    if (doctor.json) {
        json_auto_t *result = must(json_pack("{s:b, s:O}", "ok", !doctor.failed, "checks", checks));
        json_dumpf(result, stdout, JSON_INDENT(2));
        putchar('\n');
    }
    return doctor.failed;
}

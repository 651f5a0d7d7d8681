/* confinement REPORT [PATH...]: writes to REPORT what confines it, and whether it may read and
 * write each PATH. A file, since its call's output may be lost; it prints only that it ran. */
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#define DESCRIPTORS_CHECKED 1024
#define LANDLOCK_LAYERS_MAX 16
#define LANDLOCK_MAKE_BLOCK (1 << 11)

static FILE *report;

static void print_file(const char *path)
{
    char line[1024];
    FILE *file = fopen(path, "re");

    if (!file) {
        (void)fprintf(report, "%s %s\n", path, strerrorname_np(errno));
        return;
    }
    while (fgets(line, sizeof(line), file))
        (void)fprintf(report, "%s %s", path, line);
    (void)fclose(file);
}

static void print_link(const char *path)
{
    char target[256];
    ssize_t size = readlink(path, target, sizeof(target));

    if (size > 0)
        (void)fprintf(report, "%s %.*s\n", path, (int)size, target);
}

static const char *try_open(const char *path, int flags)
{
    int fd = open(path, flags | O_CLOEXEC);

    if (fd < 0)
        return strerrorname_np(errno);
    close(fd);
    return "yes";
}

/* Nothing tells how many Landlock layers a process has, but for how many more it can take. */
static int landlock_layers(void)
{
    uint64_t handled = LANDLOCK_MAKE_BLOCK;
    long ruleset = syscall(SYS_landlock_create_ruleset, &handled, sizeof(handled), 0);
    int layers = LANDLOCK_LAYERS_MAX;

    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    while (syscall(SYS_landlock_restrict_self, ruleset, 0) == 0)
        layers--;
    return errno == E2BIG ? layers : -1;
}

int main(int argc, char **argv)
{
    static const char *const files[] = { "/proc/self/status",        "/proc/1/status",
                                         "/proc/self/limits",        "/proc/self/mountinfo",
                                         "/proc/self/oom_score_adj", "/proc/self/cgroup" };
    static const char *const namespaces[] = { "cgroup", "ipc", "mnt", "net", "pid", "user", "uts" };
    struct utsname names = { 0 };
    char path[64];

    report = argc > 1 ? fopen(argv[1], "we") : NULL;
    if (puts("ran") < 0 || !report)
        return 1;
    for (int fd = 0; fd < DESCRIPTORS_CHECKED; fd++) {
        (void)snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
        print_link(path);
    }
    for (size_t i = 0; i < sizeof(namespaces) / sizeof(*namespaces); i++) {
        (void)snprintf(path, sizeof(path), "/proc/self/ns/%s", namespaces[i]);
        print_link(path);
    }
    for (size_t i = 0; i < sizeof(files) / sizeof(*files); i++)
        print_file(files[i]);
    for (int i = 2; i < argc; i++) {
        (void)fprintf(report, "read %s %s\n", argv[i], try_open(argv[i], O_RDONLY));
        (void)fprintf(report, "write %s %s\n", argv[i], try_open(argv[i], O_WRONLY));
    }
    uname(&names);
    (void)fprintf(report, "hostname %s\nleads-session %d\n", names.nodename, getsid(0) == getpid());
    (void)fprintf(report, "landlock-layers %d\nend\n", landlock_layers());
    return 0;
}

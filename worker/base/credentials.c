#include "worker/base/credentials.h"

#include "proto/platform.h"

#include <errno.h>
#include <grp.h>
#include <linux/securebits.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static uint64_t permitted;

static int set_capabilities(uint64_t effective)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    const uint64_t for_clerk = platform.is_rootless ? CAPABILITY(CAP_DAC_OVERRIDE) : 0;
    struct __user_cap_data_struct data[2] = {
        { (uint32_t)effective, (uint32_t)permitted, (uint32_t)(permitted & for_clerk) },
        { .effective = (uint32_t)(effective >> 32), .permitted = (uint32_t)(permitted >> 32) },
    };

    return (int)syscall(SYS_capset, &header, data); /* the ambient set keeps only the inheritable */
}

int credentials_init(struct error *err)
{
    struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
    struct __user_cap_data_struct data[2];
    int capability = 0;

    if (syscall(SYS_capget, &header, data) < 0)
        return error_system(err, errno, "read capabilities");
    permitted = data[0].permitted | (uint64_t)data[1].permitted << 32;

    /* NOROOT: a tool that has to run as uid 0 gains nothing from exec. */
    if (prctl(PR_SET_SECUREBITS, SECBIT_NOROOT | SECBIT_NOROOT_LOCKED | SECBIT_NO_SETUID_FIXUP |
                                     SECBIT_NO_SETUID_FIXUP_LOCKED) < 0)
        return error_system(err, errno, "set securebits");
    while (prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) == 0)
        capability++;
    if (errno != EINVAL || capability <= CAP_AUDIT_READ)
        return error_system(err, errno, "empty the capability bounding set");
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0)
        return error_system(err, errno, "set no_new_privs");
    return 0;
}

static bool set_ids(const struct credentials *who)
{
    return set_capabilities(permitted) == 0 && setgroups(who->group_count, who->groups) == 0 &&
           setresgid(who->gid, who->gid, who->gid) == 0 &&
           setresuid(who->real_uid, who->uid, who->saved_uid ? who->saved_uid : who->real_uid) == 0;
}

int credentials_become(const struct credentials *who, struct error *err)
{
    if (!platform.is_rootless && !set_ids(who))
        return error_system(err, errno, "become uid %u", who->uid);
    /* A change of uid resets both. The second ends even a stopped pid 1 with its supervisor. */
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL, 0, 0, 0) < 0)
        return error_system(err, errno, "forbid tracing, and follow the supervisor's end");
    if (who->for_good)
        permitted &= who->capabilities;
    if (set_capabilities(who->capabilities & permitted) < 0)
        return error_system(err, errno, "drop capabilities");
    return 0;
}

int credentials_become_root(struct error *err)
{
    return credentials_become(&(struct credentials){ .capabilities = UINT64_MAX }, err);
}

/* Landlock for whichever ABI the kernel has, from 2 up. Debian's header stops at ABI 2, so the
 * constants are here. libc only. */
#pragma once

#include "lib/base/error.h"

#define LANDLOCK_EXECUTE (1U << 0)
#define LANDLOCK_WRITE_FILE (1U << 1)
#define LANDLOCK_READ_FILE (1U << 2)
#define LANDLOCK_READ_DIR (1U << 3)
#define LANDLOCK_REMOVE_DIR (1U << 4)
#define LANDLOCK_REMOVE_FILE (1U << 5)
#define LANDLOCK_MAKE_CHAR (1U << 6)
#define LANDLOCK_MAKE_DIR (1U << 7)
#define LANDLOCK_MAKE_REG (1U << 8)
#define LANDLOCK_MAKE_BLOCK (1U << 11)
#define LANDLOCK_TRUNCATE (1U << 14)     /* ABI 3 */
#define LANDLOCK_IOCTL_DEV (1U << 15)    /* ABI 5 */
#define LANDLOCK_RESOLVE_UNIX (1U << 16) /* ABI 9; no jail is granted it */

#define LANDLOCK_READ (LANDLOCK_EXECUTE | LANDLOCK_READ_FILE | LANDLOCK_READ_DIR)
#define LANDLOCK_WRITE (0x7fffU & ~(LANDLOCK_MAKE_CHAR | LANDLOCK_MAKE_BLOCK))

struct landlock {
    int fd, abi;
    uint64_t handled;
};

int landlock_abi(void); /* a negative errno without Landlock */

/* A ruleset that denies every file right and scope that the kernel knows. */
int landlock_init(struct landlock *landlock, struct error *err);

/* Grants those of `rights` that the kernel knows and that suit the file's type. */
int landlock_allow_fd(struct landlock *landlock, int fd, uint64_t rights);
int landlock_allow(struct landlock *landlock, const char *path, uint64_t rights);

/* Needs no_new_privs. Closes the ruleset. */
int landlock_enforce(struct landlock *landlock, struct error *err);

/* The rules that the jail's promises rest on. They come after every list, so none can lift them. */
#pragma once

#include "lib/policy/syscall_list.h"

/* Narrows a plain "allow ioctl" to the requests of ordinary work. */
int filter_guards_narrow_ioctl(struct syscall_list *list, struct error *err);

/* `mode_bit` is S_ISUID or S_ISGID: the bit that no file may be given. */
int filter_guards_add(struct syscall_list *list, unsigned mode_bit, struct error *err);

/* Only for jails whose memory the watchdog holds. All of these are "fail ... if" rules. */
int filter_guards_add_for_watchdog(struct syscall_list *list, struct error *err);

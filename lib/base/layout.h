/* Where an installation keeps its files. */
#pragma once

#define DEFAULT_SOCKET "/run/tooljail/socket"
#define DEFAULT_CONFIG "/etc/tooljail/config.json"
#define DEFAULT_POLICY_DIR "/etc/tooljail/policies"
#define DEFAULT_STATE_DIR "/var/lib/tooljail"
#define STAGES_FOLDER "stages" /* in the state folder */
/* In /tmp, by uid: for the sockets of a user's supervisors. */
#define USER_TMP_FOLDER "tooljail-%u"

/* Relative to the prefix. */
#define LAYOUT_DAEMON "sbin/tooljaild"
#define LAYOUT_HELPERS "libexec/tooljail"
#define LAYOUT_SERVER LAYOUT_HELPERS "/tooljail-server"
#define LAYOUT_LOADER LAYOUT_HELPERS "/tooljail-loader"
#define LAYOUT_WORKER LAYOUT_HELPERS "/tooljail-worker"
#define LAYOUT_EGRESS LAYOUT_HELPERS "/tooljail-egress"
#define LAYOUT_CLERK LAYOUT_HELPERS "/tooljail-stage"
#define LAYOUT_POLICIES "share/tooljail/policies"

/* Inside every jail. */
#define JAIL_SCRATCH "/jail"
#define JAIL_HOME JAIL_SCRATCH "/home"
#define JAIL_GIT JAIL_SCRATCH "/git"
#define JAIL_GIT_SETTINGS JAIL_GIT "/settings"
#define JAIL_GIT_IGNORES JAIL_GIT "/ignore"
#define JAIL_GIT_ATTRIBUTES JAIL_GIT "/attributes"
#define JAIL_COPIES JAIL_GIT "/copies"       /* of git's files, for a tool to change */
#define JAIL_ELSEWHERE JAIL_GIT "/elsewhere" /* stands in for worktrees that the jail lacks */
#define JAIL_TRUST JAIL_SCRATCH "/trust"     /* authorities, with that of the proxy */
#define JAIL_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
#define JAIL_LANG "C.UTF-8"
#define JAIL_PROXY_PORT 61080                /* on 127.0.0.1, if the call was granted hosts */
#define JAIL_AUTHORITY_PAGE "/authority.pem" /* on that port */

/* PREFIX/`relative`, where the running program is in PREFIX/bin or PREFIX/sbin. Caller frees. */
char *layout_path(const char *relative);

/* DEFAULT_STATE_DIR for root; for a user, "tooljail" in $XDG_STATE_HOME. Caller frees. */
char *layout_state_dir(void);
char *layout_home_state_dir(void); /* the same, were that variable not set */

/* A jail's PATH: `folders`, then the programs in its `home`. Those come last, so that what one call
 * leaves in a lasting home cannot stand in for a program of the next. Caller frees. */
char *layout_jail_path(const char *folders, const char *home);

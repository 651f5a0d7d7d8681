#include "lib/hints/table.h"

#include "lib/text/text.h"

#include <stdlib.h>
#include <string.h>

#define WORD_MAX 256
#define UNSEEN " lies outside the jail's view"
#define UNWRITABLE " lies outside the folders that the jail may write to"
#define IF_FOLDER UNSEEN "; if the host has its folder"
#define OPERATORS_LIST "only a --policy whose system call list allows $1 helps"

/* $1 and $2 stand for the two parts. A sentence that ends with a flag is easy to copy from, so none
 * has a full stop. */
static const struct {
    const char *text;
    bool names_flag; /* which in a session belongs to `session open` */
} sentences[HINT_COUNT] = {
    [HINT_PROTECTED] = { "$1 is protected, since programs outside the jail run what it holds; to "
                         "change it, add --write $1, or use --policy agent, or a stage (--stage "
                         "NAME)",
                         true },
    [HINT_GUARDED] = { "$1 is protected, as what git runs or reads is (`tooljail why $1` names the "
                       "rule); to change it, add --write $1 (or its folder, if it is new), or use "
                       "--policy agent, or a stage (--stage NAME)",
                       true },
    [HINT_SUBMODULE] = { "a submodule that was there before the jail holds protected paths, so it "
                         "cannot be removed; use --policy agent, or a stage (--stage NAME)",
                         true },
    [HINT_PINNED] = { "$1 is or holds a protected path, so it cannot be removed or replaced; use "
                      "--policy agent, or a stage (--stage NAME)",
                      true },
    [HINT_FIRM] = { "$1 belongs to the supervisor, and no flag opens it; use another path" },
    [HINT_HIDDEN] = { "$1 is hidden from the jail, and no grant shows it; do without it, or use a "
                      "--policy that does not hide it, and no --hide for it",
                      true },
    [HINT_READ_ONLY_WORKSPACE] = { "the workspace is read-only under the policy $1; write to /tmp, "
                                   "or use --policy workspace",
                                   true },
    [HINT_READ_ONLY_GRANT] = { "$1 is granted only for reading; add --write $1, or --cache $1 if "
                               "the changes may be thrown away",
                               true },
    [HINT_SYSTEM_FOLDER] = { "$1 is a system folder, and read-only in the jail; install or write "
                             "into the workspace, $HOME or /tmp instead" },
    [HINT_NOT_GRANTED] = { "$1" UNWRITABLE "; use the workspace or /tmp, or add --write $2", true },
    [HINT_MAKE_FIRST] = { "$1" UNWRITABLE "; use the workspace or /tmp, or see that it exists on "
                          "the host (mkdir or touch), and add --write $1",
                          true },
    [HINT_MAYBE_FOLDER] = { "$1" IF_FOLDER
                            ", see that it exists there (mkdir or touch), and add --write $1",
                            true },
    [HINT_NOT_TO_WRITE] = { "$1" UNWRITABLE ", and is too private or too wide to grant; use the "
                            "workspace or /tmp" },
    [HINT_READ_ONLY] = { "a path was read-only in the jail; `tooljail why PATH` says why, and "
                         "--write PATH grants it",
                         true },
    [HINT_MAYBE_OUTSIDE] = { "$1" UNSEEN "; if the host has it, add --read $1", true },
    [HINT_SECRET] = { "$1" UNSEEN ", and looks like a secret; do without it, or do that step "
                      "outside the jail" },
    [HINT_TOO_WIDE] = { "$1" UNSEEN
                        ", and may hold secrets; grant only the file or folder that is needed",
                        true },
    [HINT_OTHER_HOME] = { "$HOME and ~ are another folder in the jail, which lacks your $1; name "
                          "it by that path, and add --read $1",
                          true },
    [HINT_OUTSIDE] = { "$1 exists, but lies outside the jail's view; add --read $2", true },
    [HINT_INTERPRETER_OUTSIDE] = { "the script's interpreter $1 exists, but lies outside the "
                                   "jail's view; add --read $2",
                                   true },
    [HINT_MOVED] = { "$1 is at $2 in the jail, because of --workspace-at" },
    [HINT_IMAGE_READ_ONLY] = { "$1 lies outside the grants, where the jail has its image, which is "
                               "read-only; write into the workspace, $HOME or /tmp, or grant a "
                               "folder of the host's with --write",
                               true },
    [HINT_NOT_IN_IMAGE] = { "$1 is a program of the host's, and the jail has those of its image; "
                            "add it to the image, or if that has it in another folder, set PATH "
                            "with --env" },
    [HINT_NO_NETWORK] = { "the jail has no network; $2 --allow-host $1" },
    [HINT_PAST_PROXY] = { "the jail reaches hosts only through the proxy in $HTTPS_PROXY, and a "
                          "program went past it; make it use that proxy, and if the host is not "
                          "granted, $2 --allow-host $1" },
    [HINT_SSH] = { "ssh went past the jail's proxy, to which /etc/ssh/ssh_config sends it; use no "
                   "-F and no ProxyCommand, and if the host is not granted, $2 --allow-host $1" },
    [HINT_REFUSED_HOST] = { "the call was refused the host $1; $2 --allow-host $1" },
    [HINT_REFUSED_REQUEST] = { "the call was refused a request that no rule allows; $2 "
                               "--allow-request $1" },
    [HINT_AMBIGUOUS_REQUEST] = { "a request to $1 could be read in two ways, and no flag allows "
                                 "that; send a plain path, that host as the Host, no header that "
                                 "overrides the method or URL, and no body with GET" },
    [HINT_PRIVATE_HOST] = { "the host $1 is granted, but the proxy refused it; if its address is "
                            "private, the operator has to list it in \"privateHosts\"" },
    [HINT_NAMESPACE] = { "a program was refused a namespace ($1), as a nested sandbox or container "
                         "needs, and no flag allows one; it is in a jail already, so turn its own "
                         "sandbox off (as with a browser's --no-sandbox)" },
    [HINT_MOUNT] = { "a jail cannot mount or change its root ($1); unpack an image instead, or "
                     "mount it on the host and grant the folder with --read",
                     true },
    [HINT_SETUID] = { "a jail cannot set a file's setuid bit, nor root's setgid bit ($1), and no "
                      "flag allows it; leave the bit out (as with tar --no-same-permissions)" },
    [HINT_RAW_SOCKET] = { "a jail has no raw, packet or ICMP sockets, so ping and packet capture "
                          "cannot work; try a host with curl and --allow-host HOST",
                          true },
    [HINT_PROFILING] = { "the jail forbids perf and BPF; use a profiler that samples by itself "
                         "(valgrind, gprof, a language's own), or else " OPERATORS_LIST,
                         true },
    [HINT_TRACING] = { "the policy forbids debugging other processes ($1); use --policy workspace",
                       true },
    [HINT_ADMINISTRATION] = { "a jail cannot administer the host or its kernel ($1); do that step "
                              "outside the jail" },
    [HINT_OTHER_CALL] = { "the jail forbade a system call; do without it, or else " OPERATORS_LIST,
                          true },
    [HINT_32_BIT] = { "a program died of SIGSYS, as every 32-bit program does in a jail, and no "
                      "flag allows one; use a 64-bit build, or an emulator such as qemu-user" },
    [HINT_BACKGROUND] = { "background processes were ended when the command exited; use them "
                          "within the same command, `wait` for them, or keep them in a session "
                          "(`tooljail session open`, then `tooljail run --session ID`)" },
    [HINT_GIT_SUBFOLDER] = { "the workspace is only a subfolder of a git repository, so git finds "
                             "none; use --workspace $1 --cwd $2",
                             true },
    [HINT_GIT_UNLINKED] = { "the workspace's .git file names no git folder that points back at it, "
                            "so the jail has none; run `git worktree repair` on the host, or grant "
                            "the git folder with --write",
                            true },
    [HINT_GIT_ELSEWHERE] = { "the workspace's .git leads to $1, which the jail lacks; if that is "
                             "this workspace's own git folder, add --write $1",
                             true },
    [HINT_GIT_CEILING] = { "the workspace's git folder $1 lies outside what you may grant; work in "
                           "a clone, or have the operator add it to your ceiling" },
    [HINT_GIT_MOVED] = { "the workspace's .git file names its git folder by a relative path, which "
                         "leads nowhere once the workspace has moved; leave out --workspace-at",
                         true },
    [HINT_GIT_STAGED] = { "the git folder $1 is read-only, since the stage does not hold it; run "
                          "this git command without --stage or --discard",
                          true },
    [HINT_ROOTLESS_STAGE] = { "without root, a stage cannot rename a folder that the workspace had "
                              "before, nor change a file of another group than yours; use mv, "
                              "which copies, or run this without --stage or --discard",
                              true },
};

const struct phrase hint_phrases[] = {
    { "read-only file system", CLUE_READ_ONLY },
    { "resource busy", CLUE_BUSY },
    { "permission denied", CLUE_DENIED },
    { "no such file or directory", CLUE_MISSING },
    { "directory nonexistent", CLUE_MISSING },
    { ": no such file\n", CLUE_MISSING },
    { "can't cd to", CLUE_MISSING },
    { "fatal: repository '", CLUE_MISSING },
    { "does not appear to be a git repository", CLUE_MISSING },
    { "unable to normalize alternate object path", CLUE_MISSING },
    { "does not exist; check .git/objects/info/alternates", CLUE_MISSING },
    { "cannot find module '", CLUE_NOT_FOUND },
    { ": not found", CLUE_NO_PROGRAM },
    { ": command not found", CLUE_NO_PROGRAM },
    { "could not resolve host", CLUE_NO_NETWORK },
    { "unable to resolve host", CLUE_NO_NETWORK },
    { "temporary failure in name resolution", CLUE_NO_NETWORK },
    { "temporary failure resolving", CLUE_NO_NETWORK },
    { "name or service not known", CLUE_NO_NETWORK },
    { "failed to lookup address", CLUE_NO_NETWORK },
    { "getaddrinfo eai_again", CLUE_NO_NETWORK },
    { "getaddrinfo enotfound", CLUE_NO_NETWORK },
    { "unknownhostexception", CLUE_NO_NETWORK },
    { "dial tcp: lookup", CLUE_NO_NETWORK },
    { "no suitable address found", CLUE_NO_NETWORK },
    { "network is unreachable", CLUE_NO_NETWORK },
    { "connect enetunreach", CLUE_NO_NETWORK },
    { "failed to connect to", CLUE_NO_CONNECTION },
    { "operation not permitted", CLUE_NOT_PERMITTED },
    { "no permission", CLUE_NOT_PERMITTED },
    { "bad system call", CLUE_BAD_CALL },
    { "signals.sigsys", CLUE_BAD_CALL },
    { "cross-device link", CLUE_NO_COPY_UP },
    { "value too large for defined data type", CLUE_NO_COPY_UP },
    { "not a git repository", CLUE_NO_REPOSITORY },
    { "fatal: could not remove '", CLUE_SUBMODULE_STAYS },
    { "could not remove submodule work tree", CLUE_SUBMODULE_STAYS },
    { "could not create empty submodule directory", CLUE_SUBMODULE_STAYS },
    { 0 },
};

static const struct {
    const char *names;
    enum hint hint;
} calls[] = {
    { "clone unshare setns", HINT_NAMESPACE },
    { "mount umount2 pivot_root chroot open_tree move_mount mount_setattr fsopen fsconfig fsmount "
      "fspick",
      HINT_MOUNT },
    { "chmod fchmod fchmodat creat open openat mknod mknodat", HINT_SETUID },
    { "AF_INET AF_INET6 AF_PACKET", HINT_RAW_SOCKET },
    { "perf_event_open bpf", HINT_PROFILING },
    { "ptrace process_vm_readv process_vm_writev pidfd_getfd", HINT_TRACING },
    { "init_module finit_module delete_module kexec_load kexec_file_load reboot swapon swapoff "
      "acct syslog sethostname setdomainname settimeofday clock_settime iopl ioperm",
      HINT_ADMINISTRATION },
    /* For auditing, device events, key rings, garbage collectors and copying a file's flags. */
    { "AF_NETLINK AF_ALG add_key request_key keyctl userfaultfd ioctl", HINT_NONE },
};

static bool has_word(const char *words, const char *word)
{
    size_t length = strlen(word);

    for (const char *at = words; length > 0 && (at = strstr(at, word)); at += length)
        if ((at == words || at[-1] == ' ') && (at[length] == ' ' || !at[length]))
            return true;
    return false;
}

enum hint hint_for_call(const char *name, const char *family)
{
    for (size_t i = 0; i < ARRAY_LEN(calls); i++)
        if (has_word(calls[i].names, *family ? family : name))
            return calls[i].hint;
    return HINT_OTHER_CALL;
}

char *hint_sentence(enum hint hint, const char *first, const char *second, bool in_session)
{
    char *text = NULL;
    size_t size = 0;
    FILE *out = must(open_memstream(&text, &size));

    for (const char *at = sentences[hint].text; *at; at++) {
        if (at[0] == '$' && (at[1] == '1' || at[1] == '2'))
            fputs(*++at == '1' ? first : second, out);
        else
            fputc(*at, out);
    }
    if (in_session && sentences[hint].names_flag)
        fputs(" (for the whole session, on `session open`)", out);
    fclose(out);
    return must(text);
}

char *hint_word(const char *text)
{
    size_t length = strnlen(text, WORD_MAX);
    AUTO_FREE char *cut = must_printf("%.*s%s", (int)length, text, text[length] ? "..." : "");
    AUTO_FREE char *printable = text_printable(cut);

    return text_shell_word(printable);
}

char *hint_read_guess(const char *sentence, enum need *ret_need)
{
    bool is_quoted = *sentence == '\'';
    const char *start = sentence + is_quoted, *end = strchrnul(start, is_quoted ? '\'' : ' ');
    const char *rest = end + (is_quoted && *end);
    size_t length = (size_t)(end - start);

    if (*start != '/' || length > WORD_MAX || memchr(start, '\\', length) ||
        (!str_starts(rest, UNSEEN) && !str_starts(rest, UNWRITABLE)))
        return NULL;
    *ret_need = str_starts(rest, IF_FOLDER)    ? NEED_FOLDER
                : str_starts(rest, UNWRITABLE) ? NEED_WRITE
                                               : NEED_READ;
    return must(strndup(start, length));
}

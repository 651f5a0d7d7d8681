/* What a subverted server can send to the monitor: any run of requests, with callers coming,
 * and children and servers ending, in between. The decoder and its records are real; nothing is
 * started. */

#include "daemon/monitor/cgroup_root.h"
#include "daemon/monitor/children.h"
#include "daemon/monitor/requests.h"
#include "daemon/monitor/settings.h"
#include "daemon/monitor/spawn.h"
#include "daemon/monitor/state_dir.h"
#include "daemon/monitor/uids.h"
#include "lib/base/fds.h"
#include "lib/base/pack.h"
#include "proto/platform.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#define FIRST_UID 100000
#define UID_COUNT 8
#define FDS_WATCHED 256

static struct settings settings = { .view_fd = STDIN_FILENO, .network_fd = STDIN_FILENO };
static bool is_offered, uid_is_taken[UID_COUNT];

/* An eventfd stands for any descriptor, and as a pidfd becomes readable when it is killed. */
static int any_fd(void)
{
    return eventfd(0, EFD_CLOEXEC);
}

int spawn_make_pair(int *ret_ours, int *ret_theirs, struct error *err UNUSED)
{
    int pair[2];

    assert(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) == 0);
    *ret_ours = pair[0];
    *ret_theirs = pair[1];
    return 0;
}

int spawn_start(const struct spawn *spawn, struct error *err UNUSED)
{
    assert(spawn->program == PROGRAM_WORKER ||
           (spawn->program == PROGRAM_EGRESS && uids_contain(spawn->uid) &&
            (spawn->cgroup_fd < 0) == platform.has_no_cgroup));
    for (size_t i = 0; i < spawn->fd_count; i++)
        assert(spawn->fds[i] >= 0);
    return any_fd();
}

int spawn_program_fd(enum program program UNUSED)
{
    return STDIN_FILENO;
}

void spawn_kill(int pidfd)
{
    assert(eventfd_write(pidfd, 1) == 0);
}

int spawn_reap(int pidfd UNUSED)
{
    return 0;
}

int uids_take(uid_t *ret_uid, struct error *err)
{
    bool *free_one = memchr(uid_is_taken, false, UID_COUNT);

    if (!free_one)
        return error_set(err, EAGAIN, "none is left");
    *free_one = true;
    *ret_uid = FIRST_UID + (uid_t)(free_one - uid_is_taken);
    return 0;
}

void uids_give_back(uid_t uid)
{
    assert(uids_contain(uid) && uid_is_taken[uid - FIRST_UID]);
    uid_is_taken[uid - FIRST_UID] = false;
}

bool uids_contain(uid_t uid)
{
    return uid >= FIRST_UID && uid < FIRST_UID + UID_COUNT;
}

void uids_mark_taken(uid_t uid UNUSED)
{
}

bool uids_is_servers(uid_t uid UNUSED)
{
    return false;
}

uid_t uids_for_init(void)
{
    return FIRST_UID - 1;
}

int cgroup_root_open_leaf(uid_t uid, const char *path, int *ret_fd, struct error *err)
{
    assert(uid == geteuid() || uid == 0); /* a sweep is root's */
    assert(strlen(path) < sizeof(((struct monitor_request *)0)->leaf) + strlen(STAGE_LEAF_SUFFIX));
    *ret_fd = -1;
    if (platform.has_no_cgroup)
        return 0;
    if (!path[0])
        return error_system(err, ENOENT, "open the leaf");
    *ret_fd = any_fd();
    return 0;
}

int state_dir_open_folder(bool index UNUSED, struct error *err UNUSED)
{
    assert(platform.traits.is_lasting);
    return any_fd();
}

const struct settings *settings_current(void)
{
    return &settings;
}

void settings_load(enum load_type type UNUSED)
{
    assert(platform.traits.is_lasting);
    is_offered = true;
}

const struct settings *settings_offered(void)
{
    return is_offered ? &settings : NULL;
}

void settings_take(bool take UNUSED)
{
    assert(is_offered);
    is_offered = false;
}

static uint8_t next_byte(struct unpack *input)
{
    uint8_t byte = 0;

    unpack_bytes(input, &byte, 1);
    return byte;
}

/* No handle is given twice, so the input counts them from the first of its run. */
static uint64_t next_handle(struct unpack *input, uint64_t first)
{
    uint8_t number = next_byte(input);

    return number ? first + number - 1 : 0;
}

static void send_request(int socket, uint8_t type, struct unpack *input, uint64_t first_handle)
{
    static const int fds[MESSAGE_FDS] = { 0 };
    struct monitor_request request = { 0 };

    request.child = next_handle(input, first_handle);
    request.caller = next_handle(input, first_handle);
    request.flag = next_byte(input);
    size_t leaf_size = next_byte(input), fd_count = next_byte(input) % (MESSAGE_FDS + 1);
    memset(request.leaf, 'x', MIN(leaf_size, sizeof(request.leaf)));
    assert(message_send(socket, type, &request, sizeof(request), fds, fd_count) == 0);
}

static void send_bytes(int socket, struct unpack *input)
{
    static const int fds[8] = { 0 };
    size_t fd_count = next_byte(input) % (ARRAY_LEN(fds) + 1), size = next_byte(input);
    char bytes[UINT8_MAX] = { 0 };

    unpack_bytes(input, bytes, size);
    assert(fds_send(socket, &(struct iovec){ bytes, size }, 1, fds, fd_count, 0) >= 0);
}

static size_t count_fds(void)
{
    size_t count = 0;

    for (int fd = 0; fd < FDS_WATCHED; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

static void replace_server(struct server_report *server)
{
    *server = (struct server_report){ .state = SERVER_STARTING };
    children_orphan_all();
    caller_forget_all();
}

static void serve(struct unpack *input)
{
    enum { NEW_CALLER = MONITOR_REQUEST_TYPES + 1, REAP, BYTES, NEW_SERVER, STEPS };
    struct server_report server = { .state = SERVER_STARTING };
    AUTO_CLOSE int ours = -1;
    AUTO_CLOSE int theirs = -1;
    struct caller_event caller;
    struct exit_event exited;
    struct error err;

    spawn_make_pair(&ours, &theirs, &err);
    uint64_t first_handle = caller_new(ours, &caller)->handle.number;
    for (int steps = 0; input->left > 0 && !input->bad && steps < 64; steps++) {
        uint8_t step = next_byte(input) % STEPS;
        if (step == NEW_CALLER)
            caller_new(ours, &caller);
        else if (step == REAP)
            children_reap(&exited);
        else if (step == NEW_SERVER)
            replace_server(&server);
        else if (step == BYTES)
            send_bytes(theirs, input);
        else
            send_request(theirs, step, input, first_handle);
        int r = requests_serve(ours, &server, &err);
        if (r < 0 && r != -EAGAIN)
            break;
        AUTO_MESSAGE struct message reply;
        message_receive(theirs, &reply);
    }
    replace_server(&server);
    children_end_orphans();
    while (children_reap(&exited))
        ;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static int exits_fd = -1;
    struct unpack input = { .at = (const char *)data, .left = size };
    struct error err;

    if (exits_fd < 0) {
        exits_fd = children_init(&err);
        callers_init();
    }
    size_t fds_before = count_fds();
    uint8_t traits = next_byte(&input);
    platform.traits.is_lasting = traits & 1;
    platform.has_no_cgroup = traits & 2;
    is_offered = false;
    serve(&input);
    assert(count_fds() == fds_before && !memchr(uid_is_taken, true, UID_COUNT));
    return 0;
}

/* The whole server, from its callers' bytes to their replies, with fake workers. The input is a
 * script, in which the first letter of a line says what happens:
 *
 *   {...    a new connection sends this message     uN  later callers are root, 1001 or 1002
 *   p{...   the same, with three pipes              h   the newest connection hangs up
 *   >TEXT   the newest process prints this          t   the next timer is due
 *   =TEXT   it prints this, and exits with 0        d   the newest worker or proxy dies
 *   xEDITS  it exits, with a report that is edited
 *   wNEDITS its worker sends a message of the Nth kind, which is edited
 *   sNEDITS the oldest session is restored from its saved state, whose Nth part is edited
 *
 * Each call gets one last reply, no caller is shown another's calls, and nothing is left in the
 * end. The fuzzer does not start unless every method succeeds in one of its seeds. */
#include "daemon/server/base/background.h"
#include "daemon/server/commands/table.h"
#include "daemon/server/jails/pool.h"
#include "daemon/server/sessions/restore.h"
#include "daemon/server/stages/chore.h"
#include "daemon/server/wire/methods.h"
#include "lib/base/fds.h"
#include "lib/policy/file.h"
#include "proto/platform.h"
#include "tests/fuzz/fake_workers.h"
#include "tests/fuzz/script.h"
#include "tests/fuzz/timers.h"

#include <glob.h>
#include <sys/stat.h>

#define STEPS_MAX 24
#define SEEDS SOURCE_DIR "/tests/fuzz/seeds/methods"

/* Nothing is made ahead, so no input depends on the one before. */
static const char config_text[] =
    "{\"pool\": 0, \"standby\": 0, \"callers\": ["
    "{\"user\": 1001, \"hosts\": [\"*.test\"], \"budget\": {\"running\": 1}},"
    "{\"user\": 1002, \"read\": [\"/r\"], \"write\": [\"/w/{tenant}\"], \"policies\": "
    "[\"strict\"]}]}";

static struct client {
    int fd;
    uid_t uid;
    struct varlink_call call; /* if it has sent one that is well formed */
    bool awaits_one_reply;
    struct pack replies;
} clients[STEPS_MAX];
static size_t client_count;
static uid_t next_uid;
static struct receipt_log *fixed_log;
static struct strv succeeded; /* methods */

/* Without threads, real time and chance, the same input takes the same way. */
void STAND_IN(background_run)(background_fn *work, background_fn *done, void *data)
{
    work(data);
    if (done)
        mailbox_post(loop_mailbox, done, data);
}

void STAND_IN(arc4random_buf)(void *data, size_t size)
{
    static uint64_t count;

    count++;
    memcpy(memset(data, 0, size), &count, MIN(size, sizeof(count)));
}

ssize_t STAND_IN(getrandom)(void *data, size_t size, unsigned flags UNUSED)
{
    __wrap_arc4random_buf(data, size);
    return (ssize_t)size;
}

void STAND_IN(background_close)(int *fds, size_t count)
{
    close_fds(fds, count);
}

/* Keeping room on the disk would fill 32 MiB of memory. */
void STAND_IN(reserve_take)(void *reserve UNUSED)
{
}

/* Calls are not logged. The methods that read the log get one that never changes. */
int STAND_IN(log_writer_query)(log_query_fn *query, uid_t uid, const json_t *parameters,
                               log_answer_fn *answer, void *data, struct error *err UNUSED)
{
    json_auto_t *copy = json_deep_copy(parameters);

    query(fixed_log, uid, copy, answer, data);
    return 0;
}

static int open_log_folder(enum log_folder which, struct error *err UNUSED)
{
    const char *name = which == LOG_RECEIPTS ? "receipts" : "index";

    mkdirat(scratch_fd(), name, 0700);
    return openat(scratch_fd(), name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

/* It has a loop of its own, which never runs, so that its timers are not among the server's. */
static void make_log(const struct config *config)
{
    struct error err;

    close(open_log_folder(LOG_RECEIPTS, &err));
    scratch_write("receipts/00000001-0000000000000000.jsonl", "", 0);
    require(receipt_log_open(must(event_base_new()), scratch_folder(), open_log_folder, config,
                             NULL, &fixed_log, &err) == 0);
    for (int i = 0; i < 3; i++) {
        json_auto_t *receipt =
            json_pack("{so si ss ss s{ss} s{si}}", "id", json_sprintf("old%d", i), "callerUid",
                      i ? 1000 + i : 0, "tenant", "a", "outcome", "exited", "labels", "k", "v",
                      "usage", "cpuUsec", 5);
        struct log_entry *entry = NULL;
        require(receipt_log_begin(fixed_log, receipt, true, &entry, &err) == 0 &&
                receipt_log_end(fixed_log, entry, receipt, &err) == 0);
    }
}

static void start_server(void)
{
    struct strv folders = { (char *[]){ SOURCE_DIR "/policies", NULL }, 1 };
    struct settings *settings = current_settings = settings_new();
    struct error err;

    fake_monitor_init();
    signal(SIGPIPE, SIG_IGN);
    json_object_seed(1);
    platform.has_no_cgroup = platform.traits.has_one_user = true;
    if (config_parse("c.json", config_text, strlen(config_text), &settings->config, &err) < 0 ||
        policy_set_load(&folders, false, &settings->policies, &err) < 0 ||
        filter_set_load(&folders, &settings->filters, &err) < 0 || loop_init(false, &err) < 0 ||
        log_writer_open(settings->config, NULL, &err) < 0)
        fail(__FILE__, __LINE__, err.message);
    platform.traits.is_lasting = true;
    account_set_budget(account_host_init(-1), &settings->config->budget);
    make_log(settings->config);
    pool_init();
}

static void settle(void)
{
    event_base_loop(loop_base, EVLOOP_NONBLOCK);
    for (size_t i = 0; i < client_count; i++)
        if (clients[i].fd >= 0)
            read_available(clients[i].fd, &clients[i].replies);
}

static void call(struct unpack text, size_t pipe_count)
{
    struct identity identity = { next_uid, next_uid, .acts_as_owner = next_uid == 0 };
    struct caller *caller = caller_new(&(struct caller_event){ .identity = identity }, -1);
    struct iovec parts[] = { { (void *)text.at, text.left }, { "", 1 } };
    struct client *client = &clients[client_count++];
    int pair[2], passed[3] = { -1, -1, -1 }, others[3] = { -1, -1, -1 };
    struct error err;

    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, pair) == 0);
    *client = (struct client){ pair[0], next_uid, .awaits_one_reply = false };
    varlink_parse(text.at, text.left, &client->call, &err);
    client->awaits_one_reply = !memchr(text.at, '\0', text.left) && !client->call.oneway;
    if (pipe_count > 0)
        make_pipes(passed, others);
    fds_send(client->fd, parts, ARRAY_LEN(parts), passed, pipe_count, 0);
    shutdown(client->fd, SHUT_WR);
    close_fds(passed, 3);
    close_fds(others, 3);
    connection_accept(pair[1], caller, NULL, methods_dispatch);
    caller_unref(caller);
}

/* An edit is an offset of two bytes, a count, and the byte to put there so many times. */
static void edit(void *body, size_t size, struct unpack edits)
{
    while (edits.left >= 4) {
        size_t at = next_byte(&edits);
        at = (at << 8 | next_byte(&edits)) % size;
        size_t count = next_byte(&edits) + 1U;
        memset((char *)body + at, next_byte(&edits), MIN(count, size - at));
    }
}

static void send_edited(const struct process *process, struct unpack line)
{
    static const struct {
        uint32_t type;
        size_t size;
    } kinds[] = {
        { MESSAGE_FAILED, sizeof(struct failure) }, { MESSAGE_ENDED, sizeof(struct exit_report) },
        { JOB_NEWS, sizeof(struct job_news) },      { JOB_MEMORY, sizeof(struct memory_news) },
        { METER_READINGS, sizeof(struct reading) }, { JOB_RECALL_BEGUN, sizeof(uint64_t) },
        { JOB_RECALL_ENDED, sizeof(uint64_t) },     { MESSAGE_STARTED, sizeof(uint64_t) },
    };
    size_t kind = next_byte(&line) % ARRAY_LEN(kinds);
    AUTO_FREE char *body = must_calloc(kinds[kind].size, 1);

    memcpy(body, &process->job, sizeof(process->job));
    edit(body, kinds[kind].size, line);
    tell_server(process->worker, kinds[kind].type, body, kinds[kind].size);
}

static void act_as_process(struct process *process, uint8_t step, struct unpack line)
{
    struct exit_report report = { 0 };

    if (step == '>' || step == '=')
        write_all(process->streams[STDOUT_FILENO], line.at, line.left);
    if (step == '>')
        write_all(process->streams[STDOUT_FILENO], "\n", 1);
    if (step == 'x')
        edit(&report, sizeof(report), line);
    if (step == 'x' || step == '=')
        end_job(process->worker, process->job, &report);
    if (step == 'w')
        send_edited(process, line);
}

/* Into a session of its own, which goes no further. */
static void restore_edited(const struct session *session, struct unpack line)
{
    const struct saved_session *saved = session->saved.session;
    AUTO_FREE char *texts = must(saved_read_texts(&session->saved));
    size_t head_size = offsetof(struct saved_session, billed_traffic);
    struct session *copy = session_new();
    bool edits_texts = next_byte(&line) % 2;
    struct error err;

    if (edits_texts)
        edit(texts, saved->texts_size, line);
    require(saved_new(&copy->saved, &err) == 0 &&
            saved_write_texts(&copy->saved, &(struct pack){ texts, .size = saved->texts_size },
                              &err) == 0 &&
            saved_write_result(&copy->saved, NULL, &session->result, session->labels, &err) == 0);
    memcpy(copy->saved.session, saved, head_size);
    if (!edits_texts)
        edit(copy->saved.session, head_size, line);
    copy->saved.session->grants_sizes[saved->grants_slot] = 0; /* fuzz_network has those */
    int r = session_restore(copy, &err);
    if (line.left == 0)
        require(r == 0 && str_equal(copy->cwd, session->cwd) &&
                copy->env.count == session->env.count &&
                json_equal(copy->labels, session->labels) &&
                str_equal(copy->result.id, session->result.id));
    session_free(copy);
}

static void act(struct unpack line)
{
    static const uid_t uids[] = { 0, 1001, 1002 };
    struct unpack rest = line;
    uint8_t step = next_byte(&rest);

    if (step == '{')
        call(line, 0);
    else if (step == 'p')
        call(rest, 3);
    else if (step == 'u')
        next_uid = uids[next_byte(&rest) % ARRAY_LEN(uids)];
    else if (step == 'h' && client_count > 0)
        fd_close(&clients[client_count - 1].fd);
    else if (step == 't')
        fire_next_timer(loop_base);
    else if (step == 'd' && !LIST_EMPTY(&fake_children))
        fake_child_exit(LIST_FIRST(&fake_children));
    else if (step == 's' && !TAILQ_EMPTY(&sessions))
        restore_edited(TAILQ_FIRST(&sessions), rest);
    else if (!LIST_EMPTY(&processes))
        act_as_process(LIST_FIRST(&processes), step, rest);
}

static bool is_busy(void)
{
    return connection_count() > 0 || jail_count() > 0 || chore_count() > 0 ||
           !TAILQ_EMPTY(&commands) || !TAILQ_EMPTY(&sessions);
}

static void stop_everything(void)
{
    struct command *command;
    struct session *session;

    for (int turns = 0; is_busy(); turns++) {
        require(turns < 1000);
        TAILQ_FOREACH (command, &commands, link)
            command_stop(command, STOP_INTERRUPTED);
        TAILQ_FOREACH (session, &sessions, link)
            session_stop(session, STOP_INTERRUPTED, -1);
        chores_cancel_all();
        pool_flush();
        settle(); /* or the pool's timer would always be the next */
        if (turns > 0)
            fire_next_timer(loop_base);
        settle();
    }
}

static void check_owners(const struct client *client, const json_t *parameters)
{
    static const char *const lists[] = { "calls", "sessions", "receipts", "rows" };
    const json_t *item = json_object_get(parameters, "receipt");
    size_t index;

    require(!item || json_integer_value(json_object_get(item, "callerUid")) == client->uid);
    for (size_t i = 0; i < ARRAY_LEN(lists); i++)
        json_array_foreach (json_object_get(parameters, lists[i]), index, item)
            require(json_integer_value(json_object_get(item, "callerUid")) == client->uid);
}

static void check_replies(const struct client *client)
{
    struct unpack replies = { .at = client->replies.data, .left = client->replies.size };
    const char *method = client->call.method;
    /* The replies about stages are what the clerk has printed. */
    bool are_servers_own = method && !strstr(method, "Stage");
    size_t last_replies = 0;

    while (replies.left > 0 && !replies.bad) {
        const char *text = unpack_string(&replies);
        json_auto_t *reply = json_loads(text, JSON_ALLOW_NUL, NULL);
        require(json_is_object(reply) || (replies.bad && client->fd < 0));
        last_replies += !json_is_true(json_object_get(reply, "continues"));
        if (are_servers_own && client->uid != 0)
            check_owners(client, json_object_get(reply, "parameters"));
        if (method && last_replies && !json_object_get(reply, "error") &&
            !strv_contains(&succeeded, method))
            strv_add(&succeeded, method);
    }
    require(!client->awaits_one_reply || client->fd < 0 || last_replies == 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct unpack script = { .at = (const char *)data, .left = size };

    if (!is_worth_acting(script))
        return 0;

    size_t fds_before = count_fds();
    next_uid = 0;
    for (int steps = 0; script.left > 0 && steps < STEPS_MAX; steps++) {
        act(next_line(&script));
        settle();
    }
    stop_everything();
    for (; client_count > 0; client_count--) {
        struct client *client = &clients[client_count - 1];
        check_replies(client);
        fd_close(&client->fd);
        json_decref(client->call.message);
        free(client->replies.data);
    }
    require(!account_host()->children && account_host()->buffered_bytes == 0);
    require(count_fds() == fds_before);
    return 0;
}

static void require_seed_for(const char *method)
{
    if (strv_contains(&succeeded, method))
        return;
    fprintf(stderr, "%s succeeds in no seed; add one to " SEEDS "\n", method);
    exit(1);
}

int LLVMFuzzerInitialize(int *argc UNUSED, char ***argv UNUSED)
{
    glob_t seeds;

    start_server();
    require(glob(SEEDS "/*", 0, NULL, &seeds) == 0);
    for (size_t i = 0; i < seeds.gl_pathc; i++) {
        AUTO_FREE char *text = NULL;
        struct error err;
        size_t size;
        require(file_load(seeds.gl_pathv[i], MIB, false, &text, &size, &err) == 0);
        LLVMFuzzerTestOneInput((const uint8_t *)text, size);
    }
    globfree(&seeds);
    require_seed_for(VARLINK_INTERFACE ".Run");
    for (size_t i = 0; methods_name(i); i++)
        require_seed_for(methods_name(i));
    return 0;
}

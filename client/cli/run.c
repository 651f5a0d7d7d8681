/* tooljail run: one call, made to behave like `env` or `timeout` in a pipeline. The main thread
 * waits for replies and signals; streams that need relaying have threads (pump.h). */
#include "client/cli/run.h"

#include "client/base/outside.h"
#include "client/base/receipt_file.h"
#include "client/base/report.h"
#include "client/base/secrets.h"
#include "client/base/writable.h"
#include "client/cli/ask.h"
#include "client/cli/commands.h"
#include "client/cli/hinting.h"
#include "client/cli/output.h"
#include "client/cli/streams.h"
#include "client/cli/terminal.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <unistd.h>

#define START_NEWS_MSEC 200 /* a tool can be running before the reply that says so arrives */
#define SIGPIPE_GRACE_USEC USEC_PER_SEC

static const char help[] =
    "Usage: tooljail run [OPTIONS] -- COMMAND [ARG...]\n\n"
    "Runs COMMAND in a jail that holds the workspace and the system's programs, and no network.\n\n"
    "  --session ID              run it in that session's jail (see `tooljail session --help`)\n"
    "  --detach                  with --session: print the call's id and return; see `tooljail "
    "logs`\n"
    "  --uid UID                 with --session, for root: the session is this caller's\n"
    "  --json                    with --detach: print {\"started\": true, \"id\": ID}\n\n"
    "Example:\n"
    "  tooljail run --read ~/data --memory 512M --stats -- python3 report.py\n\n"
    "Exit status: the tool's; 128+N for signal N; 137 memory or disk; 159 forbidden system call;\n"
    "124 timeout or CPU time; 125 refused or set-up failed; 126 cannot execute; 127 not found.\n";

static const int watched_signals[] = { SIGINT,  SIGTERM, SIGHUP,  SIGQUIT, SIGUSR1,
                                       SIGUSR2, SIGALRM, SIGTSTP, SIGWINCH };

struct run {
    struct options options;
    json_t *request; /* the one of those in `options` that was sent last */
    struct endpoint *endpoint;
    struct link *link;
    struct streams streams;
    struct output output;     /* in a session: from the last reply */
    struct error write_error; /* what lost some of that */
    uint64_t sigpipe_usec;    /* when it first could not be written, or 0 */
    struct terminal terminal;
    struct receipt_file file;
    sigset_t watched;
    int signals;     /* a signalfd */
    char *id;        /* once the tool has started */
    json_t *receipt; /* once it has ended */
    bool in_session;
    bool protects_policy;
    bool interrupted; /* SIGINT was passed on */
    int hung_up;      /* the signal that came before the start, or 0 */
    bool try_again;   /* the session has ended, and the caller will open another */
};

/* A signal that the caller ignores, as under nohup, stays ignored. */
static int watch_signals(struct run *run, struct error *err)
{
    struct sigaction action;

    sigemptyset(&run->watched);
    for (size_t i = 0; i < ARRAY_LEN(watched_signals); i++)
        if (sigaction(watched_signals[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&run->watched, watched_signals[i]);

    /* The pumps want errors from the system calls in place of these three. */
    sigset_t blocked = run->watched;
    sigaddset(&blocked, SIGPIPE);
    sigaddset(&blocked, SIGTTIN);
    sigaddset(&blocked, SIGXFSZ);
    pthread_sigmask(SIG_BLOCK, &blocked, NULL);
    run->signals = signalfd(-1, &run->watched, SFD_CLOEXEC);
    return run->signals < 0 ? error_system(err, errno, "cannot watch for signals") : 0;
}

/* Takes the default action of a watched signal. */
static void suffer(int number)
{
    sigset_t one;

    sigemptyset(&one);
    sigaddset(&one, number);
    raise(number);
    pthread_sigmask(SIG_UNBLOCK, &one, NULL);
    pthread_sigmask(SIG_BLOCK, &one, NULL);
}

/* Calls a method about the running call, on a second connection. Takes `parameters`. Returns 1 if
 * the call has just ended. */
static int tell(const struct run *run, const char *method, json_t *parameters, struct error *err)
{
    json_auto_t *owned = must(parameters);
    json_auto_t *reply = NULL;
    struct link *link = NULL;

    if (!run->id)
        return 0;
    if (link_connect(run->endpoint, &link, err) < 0)
        return -err->code;

    json_object_set_new(owned, "id", json_string(run->id));
    int r = link_call(link, method, owned, &reply, err);
    link_free(link);
    return r == -ESRCH ? 1 : r;
}

static int send_signal(const struct run *run, int number, struct error *err)
{
    return tell(run, "Signal", json_pack("{s:i}", "signal", number), err);
}

static void resize(const struct run *run)
{
    struct error ignored;

    if (run->streams.terminal)
        tell(run, "Resize", terminal_size(), &ignored);
}

/* The tool gets SIGSTOP: the kernel drops SIGTSTP for the leader of a session. */
static int suspend(struct run *run, struct error *err)
{
    bool was_raw = run->terminal.raw;
    struct error ignored;

    send_signal(run, SIGSTOP, &ignored);
    terminal_restore(&run->terminal, false);
    suffer(SIGTSTP);
    if (was_raw && terminal_make_raw(&run->terminal, err) < 0)
        return -err->code;
    resize(run);
    send_signal(run, SIGCONT, &ignored);
    return 0;
}

/* An error makes the command hang up, which cancels the call. */
static int take_signal(struct run *run, struct error *err)
{
    struct signalfd_siginfo info;

    if (read(run->signals, &info, sizeof(info)) != sizeof(info))
        return error_system(err, errno, "cannot read a signal");

    int number = (int)info.ssi_signo;
    if (number == SIGWINCH) {
        resize(run);
        return 0;
    }
    if (number == SIGTSTP)
        return suspend(run, err);
    run->interrupted |= number == SIGINT;

    /* Once the tool has ended, only a reader that takes nothing keeps its receipt away. */
    int r = run->id ? send_signal(run, number, err) : -1;
    if (r == 0 || (r > 0 && !run->output.data))
        return 0;
    run->hung_up = number;
    return error_set(err, EINTR, "interrupted");
}

static int take_reply(struct run *run, const json_t *reply, struct error *err)
{
    const char *id = json_string_value(json_object_get(reply, "id"));

    if (!run->id && id) {
        run->id = must_strdup(id);
        secrets_forget();
        if (run->streams.terminal && terminal_make_raw(&run->terminal, err) < 0)
            return -err->code;
        return streams_start(&run->streams, run->endpoint, run->id, err);
    }
    if (run->streams.terminal)
        output_print(reply, &run->streams.pumps[STDOUT_FILENO].excerpt);
    else
        output_take(&run->output, reply);
    return 0;
}

/* Stands in for a broken pipe. A tool that ignores SIGPIPE sees no write fail and might never end,
 * so it is canceled if it goes on printing. */
static void write_output(struct run *run)
{
    struct error ignored;
    int r = output_write_some(&run->output);

    if (r == 0)
        return;
    if (r != -EPIPE && r != -ECONNRESET)
        error_system(&run->write_error, -r, "cannot write to %s",
                     run->output.fd == STDOUT_FILENO ? "stdout" : "stderr");
    if (!run->sigpipe_usec) {
        send_signal(run, SIGPIPE, &ignored);
        run->sigpipe_usec = now_usec();
    } else if (now_usec() - run->sigpipe_usec > SIGPIPE_GRACE_USEC) {
        tell(run, "Cancel", json_object(), &ignored);
        run->sigpipe_usec = now_usec();
    }
}

/* Signals are looked at between any two replies, so that a flood of output cannot keep them out. */
static int await_receipt(struct run *run, struct error *err)
{
    struct pollfd watched[2 + OUTPUT_COUNT] = { [1] = { .fd = run->signals, .events = POLLIN } };

    for (;;) {
        json_auto_t *reply = NULL;
        int r = run->output.data ? 1 : link_receive(run->link, false, &reply, err);
        if (r <= 0) {
            run->receipt = json_incref(reply);
            return r;
        }
        if (reply && take_reply(run, reply, err) < 0)
            return -err->code;

        bool writing = run->output.data;
        watched[0].fd = writing ? run->output.fd : link_fd(run->link);
        watched[0].events = writing ? POLLOUT : POLLIN;
        streams_watch_outputs(&run->streams, watched + 2);
        if (TEMP_FAILURE_RETRY(poll(watched, ARRAY_LEN(watched), reply && !writing ? 0 : -1)) < 0)
            return error_system(err, errno, "cannot wait for the supervisor");
        if (writing && watched[0].revents)
            write_output(run);
        if (streams_take_outputs(&run->streams, watched + 2, err) < 0)
            return -err->code;
        if (watched[1].revents && (run->id || poll(watched, 1, START_NEWS_MSEC) <= 0) &&
            take_signal(run, err) < 0)
            return -err->code;
    }
}

static int set_argv(json_t *request, char **words, struct error *err)
{
    json_t *argv = options_member(request, "argv", json_array);

    for (char **word = words; *word; word++)
        if (json_array_append_new(argv, json_string(*word)) < 0)
            return error_set(err, EINVAL, "the argument \"%s\" is not UTF-8", *word);
    return 0;
}

static int attempt(struct run *run, json_t *request, struct error *err)
{
    run->request = request;
    if (set_argv(request, run->options.operands, err) < 0)
        return -err->code;
    streams_describe(&run->streams, request);
    if (run->streams.terminal)
        terminal_describe(request);

    int r = link_send(run->link, "Run", request, true, run->streams.passed,
                      run->streams.passed_count, err);
    return r < 0 ? r : await_receipt(run, err);
}

static int connect_run(struct run *run, struct error *err)
{
    if (endpoint_open(run->options.socket, !run->in_session, &run->endpoint, err) < 0)
        return run->in_session ? endpoint_blame_session(err) : -err->code;
    return link_connect(run->endpoint, &run->link, err);
}

static int call(struct run *run, struct error *err)
{
    json_auto_t *requests = must(json_pack("[OO*]", run->options.request, run->options.fallback));
    struct error ignored;

    if (streams_init(&run->streams, terminal_wanted(), run->in_session, err) < 0 ||
        watch_signals(run, err) < 0)
        return -err->code;
    if (connect_run(run, err) < 0) { /* an old receipt must still go */
        receipt_file_open(&run->file, run->options.receipt, NULL, requests, &ignored);
        return -err->code;
    }
    if (receipt_file_open(&run->file, run->options.receipt, run->link, requests, err) < 0 ||
        (run->protects_policy &&
         writable_protect_policy(run->link, requests, run->options.request, err) < 0))
        return -err->code;

    int r = attempt(run, run->options.request, err);
    for (json_t *next; !run->id && (next = options_retry_work(&run->options, run->link, r));)
        r = attempt(run, next, err);
    return r;
}

static int report(const struct run *run)
{
    options_tell(&run->options);
    report_ending(run->receipt);
    if (run->options.stats)
        report_stats(run->receipt, stderr);
    return report_exit_status(run->receipt);
}

/* Leaves `file` open, for a receipt that has more hints. */
static void write_receipt_early(const struct run *run, struct error *err)
{
    struct receipt_file copy = run->file;

    copy.path = must_strdup(run->file.path);
    copy.folder = fcntl(run->file.folder, F_DUPFD_CLOEXEC, 0);
    receipt_file_close(&copy, run->receipt, err);
}

/* Returns whether the receipt has changed. */
static bool complete_hints(struct run *run, const json_t *repository_gap)
{
    struct hinting hinting = { run->link, run->request, repository_gap, run->options.operands,
                               &run->streams };

    return run->receipt && !run->in_session && hinting_complete(&hinting, run->receipt);
}

/* Draining may block for as long as a reader likes, so signals get their usual effect back. What
 * must not be left undone, the terminal and a receipt in a file, comes before that. */
static int finish(struct run *run, const struct error *failure)
{
    struct error file_err = { 0 }, stream_err = run->write_error;
    json_auto_t *gap = json_incref(json_object_get(run->receipt, "repositoryGap"));
    int status = EXIT_REFUSED;

    json_object_del(run->receipt, "repositoryGap");
    if (run->in_session)
        outside_check_hints(run->receipt);
    if (!run->receipt) {
        link_free(run->link);
        run->link = NULL;
    }
    terminal_restore(&run->terminal, !report_has_outcome(run->receipt, "exited"));
    if (run->file.path)
        write_receipt_early(run, &file_err);
    pthread_sigmask(SIG_UNBLOCK, &run->watched, NULL);
    streams_finish(&run->streams, &stream_err);
    if (!complete_hints(run, gap) && run->file.path) {
        fd_close(&run->file.folder);
        free(run->file.path);
        run->file.path = NULL;
    }
    receipt_file_close(&run->file, run->receipt, &file_err);

    if (run->receipt)
        status = report(run);
    else if (!run->hung_up && run->in_session && run->id && failure->code == ECONNRESET)
        complain("%s; if it was only restarted, the call %s goes on as a detached one, for "
                 "`tooljail logs --follow` and `tooljail kill`",
                 failure->message, run->id);
    else if (!run->hung_up && !run->try_again)
        complain("%s", failure->message);
    if (stream_err.code)
        status = complain("%s", stream_err.message);
    if (file_err.code)
        status = complain("%s", file_err.message);
    return status;
}

/* A shell leaves a loop on Ctrl-C only if its child died of it. */
static int fatal_signal(const struct run *run)
{
    if ((run->interrupted || run->streams.terminal) &&
        report_has_outcome(run->receipt, "signaled") &&
        json_integer_value(json_object_get(run->receipt, "signal")) == SIGINT)
        return SIGINT;
    return run->hung_up;
}

static int run_detached(const struct options *options, bool json)
{
    AUTO_ASK struct ask ask = { .socket = options->socket,
                                .parameters = json_incref(options->request) };

    json_object_set_new(ask.parameters, "detach", json_true());
    int r = ask_connect(&ask) < 0 ? endpoint_blame_session(&ask.err)
                                  : set_argv(ask.parameters, options->operands, &ask.err);
    if (r < 0 || ask_call(&ask, "Run") < 0)
        return complain("%s", ask.err.message);
    if (json)
        print_json_line(ask.reply);
    if (json_object_get(ask.reply, "outcome")) { /* it never started */
        report_ending(ask.reply);
        return report_exit_status(ask.reply);
    }
    if (!json)
        print_cell(ask.reply, "id", 0);
    return ask_finish(&ask, 0);
}

int run_call(struct options *options, bool protect_policy, bool *ret_session_gone)
{
    struct run run = { .options = *options,
                       .protects_policy = protect_policy,
                       .signals = -1,
                       .file.stream = -1,
                       .in_session = json_object_get(options->request, "session") };
    struct error err = { 0 };

    call(&run, &err);
    if (ret_session_gone)
        *ret_session_gone = run.try_again = !run.id && err.kind == ERROR_NO_SESSION;

    int status = finish(&run, &err);
    int fatal = fatal_signal(&run);

    link_free(run.link);
    endpoint_close(run.endpoint);
    fd_close(&run.signals);
    json_decref(run.receipt);
    output_drop(&run.output);
    streams_done(&run.streams);
    free(run.id);
    *options = run.options;
    if (fatal)
        suffer(fatal);
    return status;
}

static const char *find_mistake(const struct options *options, const char *uid, bool detach,
                                bool json)
{
    bool in_session = json_object_get(options->request, "session");

    if (!options->operands[0])
        return "no command given; try `tooljail run -- git status`";
    if (uid && !in_session)
        return "--uid needs --session: it says whose session that is";
    if (detach && !in_session)
        return "--detach needs --session, since any other jail ends with this command; see "
               "`tooljail session --help`";
    if (detach && (options->receipt || options->stats))
        return "--detach returns before there is a receipt; `tooljail logs --follow --json` ends "
               "with it";
    if (json && !detach)
        return "--json goes with --detach; for the receipt as JSON, use --receipt FILE or "
               "--receipt -";
    return NULL;
}

int command_run(int argc, char **argv)
{
    __attribute__((cleanup(options_done))) struct options options = { 0 };
    struct error err = { 0 };
    bool detach = false, json = false;
    const char *uid = NULL;
    const struct flag flags[] = {
        { "detach", .set = &detach },
        { "json", .set = &json },
        { "uid", .value = &uid },
        { 0 },
    };
    int r = options_parse_run(argc, argv, flags, help, &options, &err);

    if (r != 0)
        return r < 0 ? complain("%s", err.message) : 0;

    struct ask named = { .parameters = options.request };
    const char *mistake = ask_set_uid(&named, uid) < 0 ? named.err.message
                                                       : find_mistake(&options, uid, detach, json);
    if (mistake)
        return complain("%s", mistake);
    return detach ? run_detached(&options, json) : run_call(&options, true, NULL);
}

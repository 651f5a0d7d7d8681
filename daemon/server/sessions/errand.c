#include "daemon/server/sessions/errand.h"

#include "daemon/server/sessions/job.h"
#include "daemon/server/streams/streams.h"
#include "proto/command_spec.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/wait.h>

struct errand {
    struct errand_setup setup;
    struct session_user user;
    struct job *job;
    struct streams streams;
    struct error err; /* its code is 0 unless it has failed */
};

static void errand_free(struct errand *errand)
{
    streams_done(&errand->streams);
    if (errand->job)
        job_release(errand->job);
    free(errand);
}

static void conclude(void *data)
{
    struct errand *errand = data;
    const struct jail_facts *facts = &errand->job->facts;
    int status = facts->report.wait_status;

    if (errand->err.code == 0 && (!facts->has_report || !WIFEXITED(status))) {
        error_set(&errand->err, EIO, "its process in the session was ended%s",
                  facts->report.lost_session ? ", with the session" : "; memory may have run out");
        error_of_kind(&errand->err, facts->report.lost_session ? ERROR_NO_SESSION : ERROR_FAULT);
    }
    errand->setup.ended(errand->setup.data, WEXITSTATUS(status),
                        errand->err.code ? &errand->err : NULL);
    session_leave(errand->job->session, &errand->user);
    errand_free(errand);
}

static void on_event(void *data, enum jail_event event)
{
    struct errand *errand = data;
    struct job *job = errand->job;

    if (event == JAIL_STARTED)
        streams_start(&errand->streams, job->pipes, job->terminal);
    else if (event == JAIL_FAILED && errand->err.code == 0)
        errand->err = job->failure.error;
    else if (event == JAIL_FORBIDDEN)
        error_set(&errand->err, EPERM,
                  "the session's policy forbids a system call that this needs");

    if (event == JAIL_FAILED && !job->has_ended)
        job_kill(job);
    else if (job->has_ended && output_finish(&errand->streams.out))
        conclude(errand);
}

static bool on_output(void *data, const char *name, const void *bytes, size_t size)
{
    const struct errand_setup *setup = &((struct errand *)data)->setup;

    return !setup->output || setup->output(setup->data, name, bytes, size);
}

static void on_session_stop(void *data, const struct result *of_session)
{
    struct errand *errand = data;

    if (errand->job->has_ended)
        return;
    if (of_session->is_for_stage) {
        error_set(&errand->err, EAGAIN,
                  "it was ended by a commit, checkpoint or rollback of the session's stage");
    } else {
        error_set(&errand->err, ESRCH, "the session has ended");
        error_of_kind(&errand->err, ERROR_NO_SESSION);
    }
    job_kill(errand->job);
}

static void on_input_closed(void *job)
{
    job_end_input(job);
}

static void run(struct errand *errand, const struct session *session)
{
    int socket = errand->setup.socket;
    struct command_spec spec = { .n = { .umask = session->saved.session->umask,
                                        .piped = { errand->streams.piped[0], socket < 0 },
                                        .is_errand = true },
                                 .argv = *errand->setup.argv,
                                 .cwd = session->cwd };
    struct pack packed = { 0 };

    command_spec_pack(&spec, &packed);
    job_run(errand->job, (struct job_order){ .is_errand = true }, &packed,
            (int[]){ socket, socket, -1 });
    free(packed.data);
}

int errand_start(struct session *session, struct errand_setup setup, struct errand **ret_errand,
                 struct error *err)
{
    struct errand *errand = must_calloc(1, sizeof(*errand));
    struct request request = { .pipes = { -1, -1, -1 },
                               .input = setup.input,
                               .input_size = setup.input_size };

    errand->setup = setup;
    if (streams_init(&errand->streams, session->permit->tenant, session->name.uid, &request,
                     &(struct passed_fds){ 0 },
                     (struct output_watch){ on_output, conclude, errand }, err) < 0 ||
        job_take(session, NULL, &errand->job, err) < 0) {
        errand_free(errand);
        return -err->code;
    }
    run(errand, session);
    errand->job->tell = on_event;
    errand->job->owner = errand;
    errand->streams.in.closed = on_input_closed;
    errand->streams.in.closed_data = errand->job;
    errand->user = (struct session_user){ .stop = on_session_stop, .data = errand };
    session_use(session, &errand->user);
    *ret_errand = errand;
    return 0;
}

void errand_resume(struct errand *errand)
{
    streams_resume(&errand->streams);
}

void errand_cancel(struct errand *errand)
{
    if (errand->job->has_ended)
        return;
    error_set(&errand->err, ECANCELED, "it was canceled");
    job_kill(errand->job);
}

/* Pid 1's table of a session's jobs. It holds a copy of each one's streams, so that they outlast a
 * server. */
#pragma once

#include "proto/job.h"
#include "worker/init/meter.h"

#include <sys/queue.h>

struct job {
    struct job_order order;
    struct job_news news;
    struct job_pids pids;
    int link_fd, streams[3];
    bool has_sent_streams, is_released;
    int fork_fds[2];        /* its cgroup and its end of the link, until the resident has them */
    struct message command; /* if that comes sooner */
    uint64_t started_usec;
    struct integral memory; /* see memory_use.h */
    struct meter_group group;

    /* The watchdog's. */
    bool was_over, was_unwatchable;
    uint64_t memory_bytes, tasks;
    bool began_on_full_stage;
    uint64_t written_bytes;      /* to disk, as of the last look */
    uint64_t main_written_bytes; /* the part of its main process, once that has been reaped */
    uint64_t allowed_bytes; /* what it had written when the session was last within its limit */

    LIST_ENTRY(job) link;
};

LIST_HEAD(job_list, job);
extern struct job_list jobs;

struct job *job_find(uint64_t number);
struct job *job_new(uint64_t number);

/* These two take the descriptor and the message. */
int job_fork(struct job *job, int *cgroup_fd, struct error *err);
void job_send_command(struct job *job, struct message *command);

/* Descriptors in flight count against a uid that all sessions share, and a tool can stall its
 * resident. So the resident gets one order at a time, and says when it has done that. */
void jobs_order_resident(const struct jail *jail, bool has_answered);

/* Ends a job that has not run, for this cause. */
void job_fail(struct job *job, enum failure_kind kind, const struct error *err);

/* Reads what a starting job has said. Once its link has closed, it runs or has failed. */
void job_hear(struct job *job);
void job_call_off(struct job *job); /* unless it has started */

/* The running job whose main process this was, or NULL. */
struct job *job_of_main_process(pid_t pid);

void job_forget_leader(pid_t pid); /* if it was a terminal's: another process may get that pid */

/* Without a cgroup the answer may be a yes for want of a sure no. jobs_are_in_doubt then says that
 * it has to be asked again, although no process ends. */
bool job_has_processes(const struct job *job);
bool jobs_are_in_doubt(void);
void job_visit_processes(const struct job *job, void (*visit)(const char *pid, void *data),
                         void *data);
void job_signal_all(const struct job *job, int number);

/* Tells the server all that is known. This and job_release free a job that is released and empty.
 */
void job_tell(struct job *job);
void job_release(struct job *job);

/* Whether it has started, and still has processes. */
bool job_is_alive(const struct job *job);
bool jobs_have_one_alive(bool with_errands);

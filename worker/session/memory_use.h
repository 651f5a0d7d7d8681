/* A session's memory over time. A command has that of its processes while its main one runs, and
 * the session has the rest: background processes and stored files. The two add up to the whole.
 *
 * After the last process has gone there is one more sample, and then none until the next job. */
#pragma once

#include "worker/session/jobs.h"

/* Before the server is told of a job. */
void memory_use_note_job(struct job *job);

/* A sample: `bytes` of the whole, and each running job's `memory_bytes`. */
void memory_use_note_sample(uint64_t bytes);

/* In each turn, and no later than memory_use_next_usec (0: never). */
void memory_use_check(const struct jail *jail);
uint64_t memory_use_next_usec(void);

void memory_use_recall(void); /* for a new server */
void memory_use_end(void);

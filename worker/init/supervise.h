/* Pid 1 while the tool runs. Like all in this folder, it runs only after privilege is dropped. */
#pragma once

#include "worker/base/jail.h"

#include <sys/resource.h>

/* Reaps until the tool has ended, empties the jail and reports. */
void supervise(struct jail *jail);

/* Like wait4, for any child that has ended. */
pid_t reap_one(int options, int *ret_status, struct rusage *ret_usage);

/* Taking the namespaces down is slow, so this waits until the receipt is out and the socket closes.
 */
void report_end(const struct exit_report *report, const struct jail *with_survey);

/* Returns false if the jail has no stage, or its stagehand has died. */
bool stagehand_ask(const struct jail *jail, enum stagehand_request request);
void stagehand_hear_counts(const struct jail *jail, struct stage_counts *counts); /* waits */

/* The subcommands. Each takes its own name as argv[0] and returns the exit status. */
#pragma once

#include "client/base/complain.h"

int command_run(int argc, char **argv);
int command_session(int argc, char **argv);
int command_session_update(int argc, char **argv);
int command_stage(int argc, char **argv);
int command_logs(int argc, char **argv);
int command_forward(int argc, char **argv);
int command_cp(int argc, char **argv);
int command_why(int argc, char **argv);
int command_toolchains(int argc, char **argv);
int command_policy(int argc, char **argv);
int command_doctor(int argc, char **argv);
int command_supervisor(int argc, char **argv);
int command_ps(int argc, char **argv);
int command_kill(int argc, char **argv);
int command_receipts(int argc, char **argv);
int command_usage(int argc, char **argv);
int command_metrics(int argc, char **argv);

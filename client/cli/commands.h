/* The subcommands. Each takes its own name as argv[0] and returns the exit status. */
#pragma once

#include "lib/base/util.h"

#define EXIT_REFUSED 125

/* Prints "tooljail: ..." on stderr as one line of printable text, and returns EXIT_REFUSED. */
int complain(const char *format, ...) PRINTF(1);

/* Whether `stream` is a terminal and NO_COLOR is not set. */
bool use_colour(FILE *stream);

int command_run(int argc, char **argv);
int command_why(int argc, char **argv);
int command_policy(int argc, char **argv);
int command_doctor(int argc, char **argv);
int command_ps(int argc, char **argv);
int command_kill(int argc, char **argv);
int command_receipts(int argc, char **argv);
int command_usage(int argc, char **argv);
int command_metrics(int argc, char **argv);
int command_mcp(int argc, char **argv);
int command_mcp_shell(int argc, char **argv);

/* The MCP subcommands. Each takes its own name as argv[0] and returns the exit status. */
#pragma once

int command_mcp(int argc, char **argv);
int command_mcp_shell(int argc, char **argv);

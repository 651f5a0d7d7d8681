/* `tooljail mcp wrap` and `unwrap`. Each returns the exit status. */
#pragma once

int command_mcp_wrap(int argc, char **argv);
int command_mcp_unwrap(int argc, char **argv);

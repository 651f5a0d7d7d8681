tooljail-shell(1)

# NAME

tooljail-shell - run a shell string in the current folder's jail

# SYNOPSIS

*tooljail-shell* _string_

*tooljail-shell* *--id* | *--close*

# DESCRIPTION

*tooljail-shell* runs _string_ with bash, in a session whose workspace is the
current folder. It opens that session on first use, and again after an idle
timeout. The current folder, exported variables, background jobs and _/tmp_ last
from one call to the next. Streams, signals, hints and the exit status are those
of *tooljail run*.

Without the service, an ordinary user gets a supervisor of their own. Root needs
a running *tooljaild*(8).

The session and its receipts have the label *shell*, whose value is the folder.

# OPTIONS

*--id*
	Print the id of this folder's session. The status is 1 if it has none.

*--close*
	Close this folder's session, and print its bill. The status is 1 if it
	has none.

*--help*, *--version*
	Print the usage, or the version.

# THE OPTIONS FILE

The session's options are those of *tooljail session open*, except
*--workspace* and *--id*. They are written as on a command line, on any number
of lines. Quotes, backslashes, *#* and *~/* work as in a shell, and nothing else
is expanded. The file is UTF-8, of at most 64 KiB.

```
--tenant claude --memory 2G
--allow-host registry.npmjs.org  # for npm install
```

When the options have changed, the next call closes the session, says so, and
opens another. A call is refused if a tool could write the options file or a
policy file.

# CLAUDE CODE

This line in _~/.claude/settings.json_ jails the commands of the Bash tool:

```
{ "env": { "CLAUDE_CODE_SHELL_PREFIX": "/usr/bin/tooljail-shell" } }
```

Hooks and stdio MCP servers then get a jail each, with the same options.

The prefix does not cover Claude Code's own tools, such as Read, Write, Edit and
WebFetch. _frameworks.md_ says how to jail those too, which files are protected,
and when a command is refused.

# ENVIRONMENT

*TOOLJAIL_SHELL_OPTIONS*
	Names another options file, which must exist.

*TOOLJAIL_SOCKET*
	The supervisor's socket, unless the options file has *--socket*.

# FILES

_$XDG_CONFIG_HOME/tooljail/shell.options_
	The options file; by default _~/.config/tooljail/shell.options_. It may
	be missing.

# SEE ALSO

*tooljail*(1), *tooljaild*(8), _/usr/share/doc/tooljail/docs/frameworks.md_

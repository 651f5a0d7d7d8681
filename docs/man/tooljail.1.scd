tooljail(1)

# NAME

tooljail - run a tool call in a jail that the kernel enforces

# SYNOPSIS

*tooljail run* [_options_] -- _command_ [_argument_...]

*tooljail* _subcommand_ [_options_]

# DESCRIPTION

*tooljail run* runs a command that sees only the system folders and its
workspace, has no network, and is held to limits on memory, tasks and time. It
asks *tooljaild*(8) for the jail. With no supervisor to ask, it starts one that
lasts as long as the command. For sessions, an ordinary user gets one of their
own, which leaves when it is idle.

Every subcommand has *--help*, with an example. *--socket* _path_ names the
supervisor's socket, and *--json* makes *run --detach*, *session*, *stage*,
*logs*, *forward*, *why*, *toolchains*, *policy*, *ps*, *receipts*, *usage* and
*doctor* print JSON.

# EXAMPLE

```
tooljail run --policy strict --timeout 30s --stats -- shellcheck build.sh
```

# SUBCOMMANDS

## Running commands

*run* [_options_] -- _command_ [_argument_...]
	Run a command in a jail.

*why* [_options_] _path_|_host_:_port_|'_method_ _host_[:_port_]/_path_'
	Say whether a call with these options could read, write or reach something, or
	make a request, which rule decides, and what would change that.

*toolchains* [_options_] [*--stdin*] [-- _command_ [_argument_...]]
	Print the grants, caches and variables that *run* would send, with those that
	it takes from your PATH, your variables and the workspace. *--stdin* reads a
	request as JSON in place of the options.

*policy* *list*|*show*|*check* [_name_|_file_]
	List the installed policies, print one as it is after _extends_, or exit
	with 1 if one is not valid.

## Sessions

A session is one jail for many commands. Root names another caller's session
with *--uid*.

*session open* [_options_] [*--idle-timeout* _time_]
	Open a session, and print its id. *--timeout* is its lifetime.
	Root needs a running supervisor for it.

*run* *--session* _id_ [*--detach*] [*--uid* _uid_] [_options_] -- _command_ [_argument_...]
	Run a command in a session's jail. It takes *--cwd*, *--env*, *--id*,
	*--label*, *--receipt*, *--stats* and every limit except *--disk*. With
	*--detach*, print the call's id and return.

*logs* [*--follow*] [*--uid* _uid_] _id_
	Print the kept output of a detached command. With *--follow*, go on until it
	ends, and exit as *run* would.

*session list* [*--tenant* _name_]
	List the open sessions.

*session update* [*--uid* _uid_] _id_ [_options_]
	Change what a session may reach, and print its grants. *--allow-host*,
	*--allow-request* and *--secret* add one; *--secret* also replaces a value.
	*--remove-host* _host_, *--remove-request* _rule_ and *--remove-secret* _name_
	remove one. Each is repeatable.

*session* *pause*|*resume*|*close* [*--uid* _uid_] _id_...
	Freeze a session's processes, let them go on, or end them and print what the
	session has cost.

*forward* [*--bind* _address_] [*--uid* _uid_] _id_ [_local_:]_port_
	Listen on the port _local_ of 127.0.0.1 or _address_, and join each connection
	to _port_ on the session's loopback. A _local_ of 0 picks a free port.

*cp* [*--uid* _uid_] _id_:_path_ _local_ | _local_ _id_:_path_
	Copy a file or a folder out of a session, or into it. A _local_ of - is stdout
	or stdin. The _id_ ends at the first colon; give one that has a colon or a
	slash with *--session* _id_, and write :_path_.

## Stages

A stage keeps changes to the workspace off the host until you commit them. Each
of these commands takes *--tenant* _name_ and, for root, *--uid* _uid_.

*stage list*
	List the stages.

*stage diff* _name_ [*--patch*]
	List how a stage differs from its workspace, or print a patch for *git apply*.

*stage commit* _name_ [*--allow* _path_]... [*--overwrite* _path_]...
	Apply a stage to its workspace. Protected paths stay staged, with status 1,
	unless *--allow* names them. If the host has changed a path too, nothing is
	applied and the status is 2, unless *--overwrite* names it. A _path_ is
	relative to the workspace, and covers everything below it.

*stage discard* _name_
	Remove a stage and all that it holds.

*stage checkpoint* _name_, *stage rollback* _name_ _number_
	Print the number of a new checkpoint, or drop what came after one. 0 is the
	empty stage.

## MCP

*mcp* [_options_] -- _server_ [_argument_...]
	Run a stdio MCP server in a jail. *--timeout* is the deadline of each
	request, and *--start-timeout* that of the handshake. *--per-call* gives each
	tool call a new jail, with *--spares* _n_ started servers waiting. *--tools*
	_file_ gives each tool its own rights.

*mcp wrap* [_options_] [*--write*] [*--only* _name_] _file_
	Print an MCP client's settings with each stdio server jailed, and say what
	each was granted. *--write* replaces the file, after a backup. Packages of
	npx and uv are installed now, from your registries and each *--install-host*
	_host_. With *--keep-registry*, they are installed when the server starts.
	Exits with 1 if a server could not be wrapped. *mcp unwrap* undoes it.

*mcp-shell* [_options_] [*--session*] [*--output* _size_]
	Serve a shell tool over MCP, with a new jail for each command. A result holds
	_size_ of each stream. With *--session*, all commands share one jail, which
	starts afresh after *--idle-timeout*, and there are tools for its files and
	background jobs.

## Calls and receipts

*ps* [*--tenant* _name_]
	List running and queued calls.

*kill* [*--signal* _signal_] [*--uid* _uid_] _id_...|*--tenant* _name_
	Cancel calls, or only signal them. Root names another caller with *--uid*.

*receipts* [_selection_] [*--id* _id_] [*--follow*]
	Print the logged receipts, oldest first. *--cursor* _cursor_ starts after a
	cursor; *--cursor-file* _file_ keeps one between runs. The _selection_ is any
	of *--since* _when_, *--until* _when_, *--tenant* _name_, *--outcome* _outcome_
	and *--label* _key_=_value_. It has the calls that ended at or after *--since*
	and before *--until*. A _when_ is an age, a month or day in UTC, or an RFC 3339
	time.

*usage* [_selection_] [*--by-label* _key_]...
	Add up the logged receipts and count the refusals, by tenant and by the values
	of up to four labels.

*metrics* [*--listen* [_address_]:_port_]
	Print the supervisor's metrics in Prometheus's text format. With *--listen*,
	serve them over HTTP at _/metrics_ until SIGTERM. Root may not listen.

## The host

*supervisor* *start*|*status*|*stop* [*--json*]
	Start, find or stop your own supervisor, on a host without the service.
	*status* prints its socket, or exits with 1. *stop* closes its sessions.

*doctor* [*--workspace* _dir_] [*--tenant* _name_] [*--policy* _name_]
	Try what a jail needs; say what is weaker on this host and how to fix it.
	Exits with 1 if a call cannot run.

# OPTIONS OF RUN

*session open*, *why*, *mcp* and *mcp-shell* take them too.

*--policy* _name_|_file_
	_workspace_ (the default), _agent_, _readonly_, _strict_, another installed
	policy, or a file of yours.

*--workspace* _dir_, *--cwd* _dir_
	The folder to work in (by default the current one), and where in it to start.

*--workspace-at* _path_
	Where the jail has the workspace. By default it has it where the host does.

*--home* _dir_
	A persistent HOME. By default each call gets an empty one.

*--rootfs* _dir_
	Use an unpacked image, read-only, in place of the host's system folders. It is
	a folder as *podman export* or *umoci unpack* leaves it.

*--read* _path_, *--write* _path_, *--hide* _path_
	Also read, also write, or never read a path. Repeatable. *--hide* takes
	wildcards; a pattern whose first name has one starts at the workspace.

*--cache* _dir_
	Also use a folder, and throw away what is written there. One below your home
	is at the same place in the jail's HOME. Repeatable.

*--stage* _name_, *--discard*
	Send the changes to the workspace to the stage of that name, or to one that is
	thrown away at the end.

*--env* _name_[=_value_]
	Set a variable, or pass yours on. Repeatable.

*--allow-host* _host_[:_port_]
	Reach a host through the proxy. Repeatable.

*--allow-request* '_method_ _host_[:_port_]/_path_'
	Allow a request. Its host is granted, and takes only the listed requests. A \*
	stands for any method, or ends a prefix of the path. Repeatable.

*--secret* _name_[=_host_[:_port_],...]
	Let the tool use your variable _name_ without reading it. The jail has a
	placeholder, which the proxy replaces in the headers of requests to those hosts,
	or to the policy's for that name. Write a host as http://_host_ to allow plain
	HTTP too. Repeatable.

*--no-toolchains*
	Do not grant the folders on your PATH or the package caches that the workspace
	uses, nor pass on your time zone, locale and certificates.

*--memory* _size_, *--memory-high* _size_
	End the call above the first; slow it down above the second.

*--tasks* _n_
	The most processes and threads at once.

*--disk* _size_
	The size of a new stage. Without a stage, how much the call may write.

*--cpu* _percent_, *--cpu-weight* _n_
	The most CPU (100% is one processor), and the call's share when they are busy.

*--timeout* _time_, *--cpu-time* _time_, *--grace* _time_
	The most wall-clock time, the most CPU time, and the wait between SIGTERM
	and the kill.

*--tenant* _name_
	Whose budget the call counts against.

*--id* _id_, *--label* _key_=_value_
	The call's id, and labels for its receipt.

*--receipt* _file_, *--stats*
	Write the receipt as JSON, or a summary of it to stderr.

Sizes and times read as in _512M_, _0.5G_, _90s_ and _2min_. The limit _max_ is
the most that you are allowed.

# EXIT STATUS

That of the tool, or 128 plus the signal that ended it, or:

[[ 124
:[ timeout or CPU time
|  125
:  refused, or set-up failed
|  126
:  cannot execute
|  127
:  not found
|  137
:  the limit on memory, tasks or disk
|  159
:  forbidden system call

# ENVIRONMENT

*TOOLJAIL_SOCKET*
	The supervisor's socket, in place of _/run/tooljail/socket_.

*TOOLJAIL_IDLE_TIMEOUT*
	How long your own supervisor stays without a connection, a call or a
	session: from 1s to 24h, and by default a minute.

*XDG_RUNTIME_DIR*, *XDG_STATE_HOME*
	Where your own supervisor has its socket, and its receipts and stages.

*NO_COLOR*
	Print no colour.

# SEE ALSO

*tooljail-shell*(1), *tooljaild*(8), and the full manual in
_/usr/share/doc/tooljail/docs_, starting with _cli.md_

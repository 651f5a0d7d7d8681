tooljaild(8)

# NAME

tooljaild - the supervisor that runs tool calls in jails

# SYNOPSIS

*tooljaild* [*--socket* _path_] [*--config* _file_] [*--state-dir* _dir_]
\[*--max-running* _n_]

*tooljaild* *--check* [*--config* _file_]

# DESCRIPTION

*tooljaild* takes Varlink requests on a Unix socket, builds a fresh jail for each
call, enforces its limits and answers with a receipt. It stays in the
foreground. Usually *tooljail.socket* starts it as root, and members of the
group _tooljail_ may connect.

The root process only identifies callers and starts jails. Requests are read by
its child *tooljail-server*, which runs confined under a uid of its own and keeps
the receipt log. A server that dies or hangs is replaced. Its sessions go on,
and its other calls end as _interrupted_.

An ordinary user can run *tooljaild* too. It then needs user namespaces, and
serves only that user.

# OPTIONS

*--socket* _path_
	Listen here. The socket gets mode 0666, so its folder decides who may connect.

*--config* _file_
	The configuration. It must be writable only by root, or by the user of a
	rootless supervisor.

*--state-dir* _dir_
	Where the receipt log and the stages are kept. Root's default is
	_/var/lib/tooljail_, or with *--socket* a folder in it that is named after
	the socket.

*--max-running* _n_
	How many calls may run at once. Further calls wait in a queue.

*--idle-exit* _seconds_
	Exit after so long without a connection, a call or a session: 1 to 86400.
	*tooljail*(1) starts a user's own supervisor with it.

*--check*
	Check the configuration and the policies, and exit with 1 if something is
	wrong. Also report what this host cannot enforce. With *--service*, only a
	file that does not load fails the check.

*--service*
	For the unit: take the socket from systemd, notify it, and log to the
	journal. Unless the configuration allows it, refuse to start without the
	cgroup v2 controllers, and refuse calls that would run as uid 0.

*--container*
	For a container. Refuse weaker limits and calls as uid 0, as *--service* does.
	Lock a uid for the server and one for the jails' pid 1, so that supervisors with
	one _/run/tooljail_ share none. Serve root only from this container.

*--embedded*
	Used by *tooljail*(1) to start a supervisor for one command.

# SIGNALS

*SIGHUP*
	Read the configuration and the policies anew. If one is bad, say why and keep
	the old ones.

*SIGTERM*
	Give running calls _drainTimeout_ to finish, end the rest and all sessions as
	_interrupted_, and exit with 0.

*SIGUSR2*
	Upgrade: drain the calls outside sessions in the same way, then execute the
	installed *tooljaild* with the same arguments, in the same process. Sessions
	go on, and new clients wait. If the installed *tooljaild --check* fails, or
	it cannot be executed, say why and go on with the old version. An upgrade of
	the package sends this signal.

# JOURNAL FIELDS

*TOOLJAIL_CALL_ID*, *TOOLJAIL_TENANT*, *TOOLJAIL_OUTCOME*

# FILES

_/run/tooljail/socket_
	The default socket.

_/etc/tooljail/config.json_
	The default configuration. Without one, callers get their own file access,
	and only root may grant hosts.

_/etc/tooljail/policies/_
	The operator's policies.

_/var/lib/tooljail/_
	The default state folder.

# SEE ALSO

*tooljail*(1), and _operating.md_, _configuration.md_ and _protocol.md_ in
_/usr/share/doc/tooljail/docs_

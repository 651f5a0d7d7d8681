# Root code: it uses nothing that parses JSON or starts a thread.
tooljail_module(daemon/monitor USES proto LINKS systemd)
tooljail_program(tooljaild sbin daemon/monitor)

set(server daemon/server)
tooljail_module(${server}/base USES proto proto/varlink LINKS event_core systemd Threads::Threads)
tooljail_module(${server}/seccomp USES lib/policy proto LINKS seccomp)
tooljail_module(${server}/config USES ${server}/seccomp proto)
tooljail_module(${server}/cgroups USES ${server}/base lib/policy)
tooljail_module(${server}/metrics USES lib/base LINKS jansson)
tooljail_module(${server}/log USES ${server}/base lib/policy)
tooljail_module(${server}/admission USES ${server}/cgroups ${server}/config)
tooljail_module(${server}/jails USES ${server}/admission ${server}/metrics)
tooljail_module(${server}/streams USES ${server}/admission)
tooljail_module(${server}/receipts USES ${server}/jails)
tooljail_module(${server}/sessions USES ${server}/log ${server}/receipts ${server}/streams)
tooljail_module(${server}/commands USES ${server}/sessions lib/hints)
tooljail_module(${server}/stages USES ${server}/sessions)
tooljail_module(${server}/wire USES ${server}/commands ${server}/stages helper)
tooljail_module(${server} USES ${server}/wire)
tooljail_program(tooljail-server libexec/tooljail ${server})

tooljail_module(daemon/loader USES ${server}/admission)
tooljail_program(tooljail-loader libexec/tooljail daemon/loader)

# The interface's text, for introspection.
tooljail_embed(proto/io.tooljail.Supervisor.varlink daemon_server_wire/interface.inc)

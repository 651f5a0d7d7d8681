tooljail_module(client/base USES lib/hints lib/policy worker/paths LINKS Threads::Threads)
tooljail_embed(client/node/src/shell.sh client_base/script.inc)
tooljail_module(client/mcp USES client/base LINKS seccomp event_core)
tooljail_module(client/cli USES client/base stage/guards helper/survey LINKS seccomp event_core)
tooljail_module(client/wrap USES client/cli LINKS md)
tooljail_program(tooljail bin client/cli)
target_link_libraries(tooljail client_mcp client_wrap) # only main.c sees them all

# libevent refers to the resolver, which the command never calls.
tooljail_link_alone(tooljail ARCHIVES jansson md seccomp event_core
                    UNCALLED getaddrinfo getprotobynumber getservbyname)

tooljail_module(client/shell USES client/cli LINKS md)
tooljail_program(tooljail-shell bin client/shell)
tooljail_link_alone(tooljail-shell ARCHIVES jansson md seccomp event_core)

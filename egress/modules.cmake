tooljail_module(egress/names USES lib/text LINKS cares event_core)
tooljail_module(egress/tls USES lib/network LINKS ssl crypto)
tooljail_module(egress USES egress/names egress/tls proto LINKS event_extra seccomp)
tooljail_program(tooljail-egress libexec/tooljail egress)

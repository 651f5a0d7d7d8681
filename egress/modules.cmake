tooljail_module(egress USES lib/text proto LINKS event_extra event_core seccomp)
tooljail_program(tooljail-egress libexec/tooljail egress)

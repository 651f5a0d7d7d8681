tooljail_library(egress)
target_link_libraries(egress proto event_extra event_core seccomp)
tooljail_program(tooljail-egress libexec/tooljail main.c)
target_link_libraries(tooljail-egress egress)

tooljail_module(egress/names USES lib/text LINKS cares event_core)
tooljail_module(egress/tls USES lib/network LINKS ssl crypto)
tooljail_module(egress USES egress/names egress/tls proto LINKS event_extra event_core seccomp)
tooljail_program(tooljail-egress libexec/tooljail egress)

# Loading a shared OpenSSL would slow down every call that has a host, whether it needs TLS or not.
if(NOT TOOLJAIL_SHARED_TLS)
  tooljail_link_alone(tooljail-egress ARCHIVES cares ssl crypto event_extra event_core seccomp
                      UNCALLED dlopen getaddrinfo gethostbyname getprotobynumber getservbyname
                               getservbyport_r)
endif()

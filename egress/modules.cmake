tooljail_module(egress/names USES lib/text LINKS cares event_core)
tooljail_module(egress/tls USES lib/network LINKS ssl crypto)
tooljail_module(egress USES egress/names egress/tls proto LINKS event_extra event_core seccomp)
tooljail_program(tooljail-egress libexec/tooljail egress)

# Loading a shared OpenSSL would slow down every call that has a host, whether it needs TLS or not.
# A static one may need compression libraries, as Debian 13's does.
if(NOT TOOLJAIL_SHARED_TLS)
  pkg_check_modules(CRYPTO REQUIRED QUIET libcrypto)
  set(compressors ${CRYPTO_STATIC_LIBRARIES})
  list(FILTER compressors EXCLUDE REGEX "^(crypto|dl|pthread)$")
  tooljail_link_alone(tooljail-egress
                      ARCHIVES cares ssl crypto ${compressors} event_extra event_core seccomp
                      UNCALLED dlopen getaddrinfo gethostbyname getprotobynumber getservbyname
                               getservbyname_r getservbyport_r)
  get_target_property(options tooljail-egress LINK_OPTIONS)
  if("-static-pie" IN_LIST options)
    target_link_libraries(egress_tls PUBLIC ${compressors})
  endif()
endif()

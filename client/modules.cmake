tooljail_module(client USES lib/policy proto/varlink worker/paths
                LINKS seccomp event_core Threads::Threads)
tooljail_program(tooljail bin client)

# The command starts once per call, so it is static wherever its libraries can be.
find_library(JANSSON_ARCHIVE libjansson.a)
find_library(SECCOMP_ARCHIVE libseccomp.a)
find_library(EVENT_ARCHIVE libevent_core.a)
if(JANSSON_ARCHIVE AND SECCOMP_ARCHIVE AND EVENT_ARCHIVE)
  target_link_options(tooljail PRIVATE ${LINK_ALONE})
  # libevent refers to the resolver, which a static program cannot have and this one never calls.
  if(LINK_ALONE STREQUAL "-static-pie")
    foreach(name getaddrinfo getprotobynumber getservbyname)
      target_link_options(tooljail PRIVATE -Wl,--wrap=${name},--defsym=__wrap_${name}=abort)
    endforeach()
  endif()
endif()

tooljail_module(client/base USES lib/hints lib/policy worker/paths LINKS Threads::Threads)
tooljail_module(client/mcp USES client/base LINKS seccomp event_core)
tooljail_module(client/cli USES client/base stage/guards helper/survey LINKS seccomp)
tooljail_program(tooljail bin client/cli)
target_link_libraries(tooljail client_mcp) # only main.c sees both

# The command starts once per call, so it is static wherever its libraries can be.
find_library(JANSSON_ARCHIVE libjansson.a)
find_library(MD_ARCHIVE libmd.a)
find_library(SECCOMP_ARCHIVE libseccomp.a)
find_library(EVENT_ARCHIVE libevent_core.a)
if(JANSSON_ARCHIVE AND MD_ARCHIVE AND SECCOMP_ARCHIVE AND EVENT_ARCHIVE)
  target_link_options(tooljail PRIVATE ${LINK_ALONE})
  # libevent refers to the resolver, which a static program cannot have and this one never calls.
  if(LINK_ALONE STREQUAL "-static-pie")
    foreach(name getaddrinfo getprotobynumber getservbyname)
      target_link_options(tooljail PRIVATE -Wl,--wrap=${name},--defsym=__wrap_${name}=abort)
    endforeach()
  endif()
endif()

# The interface's text, for introspection.
set(interface ${PROJECT_SOURCE_DIR}/proto/io.tooljail.Supervisor.varlink)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${interface})
file(READ ${interface} hex HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes ${hex})
file(CONFIGURE OUTPUT interface.inc CONTENT "${bytes}\n")

file(GLOB_RECURSE sources CONFIGURE_DEPENDS daemon/*.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(daemon_monitor STATIC ${sources})
target_include_directories(daemon_monitor PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_BINARY_DIR})
target_link_libraries(daemon_monitor PUBLIC lib_policy proto proto_varlink event_core seccomp systemd
                      Threads::Threads)
foreach(name admission cgroups config jails log metrics seccomp wire)
  add_library(daemon_server_${name} ALIAS daemon_monitor)
endforeach()
tooljail_program(tooljaild sbin daemon/monitor)

# The interface's text, for introspection.
set(interface ${PROJECT_SOURCE_DIR}/proto/io.tooljail.Supervisor.varlink)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${interface})
file(READ ${interface} hex HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes ${hex})
file(CONFIGURE OUTPUT interface.inc CONTENT "${bytes}\n")

tooljail_library(daemon)
target_include_directories(daemon PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(daemon PUBLIC proto event_core jansson seccomp systemd Threads::Threads)

tooljail_program(tooljaild sbin main.c)
target_link_libraries(tooljaild daemon)

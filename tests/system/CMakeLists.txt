# Each probes/NAME.c is a small program that the system tests run inside a jail. Probes are never
# sanitized: a sanitizer's own system calls and memory would be taken for the probe's.
set_directory_properties(PROPERTIES COMPILE_OPTIONS "" LINK_OPTIONS "")
add_compile_options(-Wall -Wextra -Wshadow $<$<BOOL:${TOOLJAIL_WERROR}>:-Werror>)

file(GLOB probes CONFIGURE_DEPENDS probes/*.c)
foreach(source ${probes})
  get_filename_component(name ${source} NAME_WE)
  add_executable(probe_${name} ${source})
  target_link_libraries(probe_${name} Threads::Threads)
  set_target_properties(probe_${name} PROPERTIES OUTPUT_NAME ${name}
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/probes)
endforeach()

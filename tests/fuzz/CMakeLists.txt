# fuzz_NAME.c becomes the libFuzzer program fuzz/fuzz_NAME; its seeds are in seeds/NAME/.
include_directories(${PROJECT_SOURCE_DIR})

file(GLOB targets CONFIGURE_DEPENDS fuzz_*.c)
foreach(source ${targets})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  if(name STREQUAL fuzz_requests) # the monitor and the server have some names in common
    target_link_libraries(${name} daemon_monitor)
  elseif(name STREQUAL fuzz_egress) # it replaces socket and connect
    target_link_libraries(${name} egress)
  elseif(name STREQUAL fuzz_stage_notes)
    target_link_libraries(${name} stage)
  else()
    target_link_libraries(${name} daemon_server client_mcp worker_paths helper_git)
  endif()
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  target_compile_definitions(${name} PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_compile_options(${name} PRIVATE -Wno-missing-prototypes)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzz)
endforeach()

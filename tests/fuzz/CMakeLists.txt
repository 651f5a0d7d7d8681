# fuzz_NAME.c becomes the libFuzzer program fuzz/fuzz_NAME; its seeds are in seeds/NAME/.
# A function that it defines as STAND_IN(name) takes that one's place (see fuzz.h).
include_directories(${PROJECT_SOURCE_DIR})

# What a fuzzer links, unless it is the usual. Some programs have names in common.
set(usual_modules daemon_server client_mcp worker_paths helper_git)
set(fuzz_requests_modules daemon_monitor)
set(fuzz_egress_modules egress)
set(fuzz_stage_notes_modules stage)
set(fuzz_mcp_wrap_modules client_wrap)
set(fuzz_kernel_files_modules worker_init daemon_server_cgroups daemon_monitor)
set(fuzz_text_modules client_shell stage)
set(fuzz_surveys_modules client_shell)
set(fuzz_link_modules client_cli)
set(fuzz_network_modules daemon_server_receipts helper_trust)

file(GLOB targets CONFIGURE_DEPENDS fuzz_*.c)
foreach(source ${targets})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  if(NOT DEFINED ${name}_modules)
    set(${name}_modules ${usual_modules})
  endif()
  target_link_libraries(${name} ${${name}_modules})
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  target_compile_definitions(${name} PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_compile_options(${name} PRIVATE -Wno-missing-prototypes
                         -fno-sanitize=fuzzer-no-link) # only the product's branches count
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzz)

  file(STRINGS ${source} headers REGEX "^#include \"tests/fuzz/")
  list(TRANSFORM headers REPLACE ".*\"(.*)\"" "${PROJECT_SOURCE_DIR}/\\1")
  foreach(file ${source} ${headers})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
    file(READ ${file} text)
    string(REGEX MATCHALL "STAND_IN\\([a-z0-9_]+\\)\\(" wrapped "${text}")
    list(TRANSFORM wrapped REPLACE "STAND_IN\\((.*)\\)\\(" "-Wl,--wrap=\\1")
    target_link_options(${name} PRIVATE ${wrapped})
  endforeach()
endforeach()

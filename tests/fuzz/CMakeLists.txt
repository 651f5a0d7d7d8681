# fuzz_NAME.c becomes the libFuzzer program fuzz/fuzz_NAME; its seeds are in seeds/NAME/.
include_directories(${PROJECT_SOURCE_DIR})
set(libraries daemon_server daemon_monitor client_mcp egress)

file(GLOB targets CONFIGURE_DEPENDS fuzz_*.c)
foreach(source ${targets})
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} ${libraries} ${NEEDED_LIBRARIES} Threads::Threads)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
  target_compile_definitions(${name} PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_compile_options(${name} PRIVATE -Wno-missing-prototypes)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fuzz)
endforeach()

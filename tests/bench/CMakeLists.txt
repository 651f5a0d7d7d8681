# Static, so that its fork, which is the benchmarks' baseline, is as cheap as a fork can be.
add_executable(bench_driver driver.c)
target_link_libraries(bench_driver lib_base)
target_link_options(bench_driver PRIVATE ${LINK_ALONE})
set_target_properties(bench_driver PROPERTIES OUTPUT_NAME driver)

add_executable(bench_filter filter.c)
target_link_libraries(bench_filter daemon_server_seccomp)
set_target_properties(bench_filter PROPERTIES OUTPUT_NAME filter)

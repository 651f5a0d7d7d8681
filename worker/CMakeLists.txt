tooljail_library(worker)
target_link_libraries(worker PUBLIC proto)

tooljail_program(tooljail-worker libexec/tooljail main.c)
target_link_libraries(tooljail-worker worker)
target_link_options(tooljail-worker PRIVATE ${LINK_ALONE})

# Never sanitized: `confinement` runs inside a jail, and `inject` is only a test's tool.
set_directory_properties(PROPERTIES COMPILE_OPTIONS "" LINK_OPTIONS "")
add_compile_options(-Wall -Wextra -Wshadow $<$<BOOL:${TOOLJAIL_WERROR}>:-Werror>)

add_executable(confinement confinement.c)
add_executable(inject inject.c)
target_link_libraries(inject seccomp)

set(units ${PROJECT_SOURCE_DIR}/systemd)
install(FILES ${units}/tooljail.socket DESTINATION lib/systemd/system)
install(FILES ${units}/tooljail.sysusers DESTINATION lib/sysusers.d RENAME tooljail.conf)
install(FILES ${units}/tooljail.tmpfiles DESTINATION lib/tmpfiles.d RENAME tooljail.conf)
# `cmake --install --prefix` chooses the prefix late, so the service is written only then.
install(CODE "
  set(service \"\${CMAKE_INSTALL_PREFIX}/lib/systemd/system/tooljail.service\")
  configure_file(\"${units}/tooljail.service.in\" \"\$ENV{DESTDIR}\${service}\"
                 @ONLY NO_SOURCE_PERMISSIONS)
  list(APPEND CMAKE_INSTALL_MANIFEST_FILES \"\${service}\")")

# An AppArmor profile names its program by path, so the build folder has one of its own.
set(profile ${CMAKE_CURRENT_SOURCE_DIR}/apparmor/tooljaild.in)
get_filename_component(prefix ${PROJECT_BINARY_DIR} REALPATH)
configure_file(${profile} ${PROJECT_BINARY_DIR}/share/tooljail/apparmor/tooljaild
               @ONLY NO_SOURCE_PERMISSIONS)
install(CODE "
  set(prefix \"\${CMAKE_INSTALL_PREFIX}\")
  set(profile \"\${prefix}/share/tooljail/apparmor/tooljaild\")
  configure_file(\"${profile}\" \"\$ENV{DESTDIR}\${profile}\" @ONLY NO_SOURCE_PERMISSIONS)
  list(APPEND CMAKE_INSTALL_MANIFEST_FILES \"\${profile}\")")

install(FILES completions/tooljail.bash DESTINATION share/bash-completion/completions RENAME tooljail)
install(FILES completions/tooljail.zsh DESTINATION share/zsh/site-functions RENAME _tooljail)
install(FILES completions/tooljail.fish DESTINATION share/fish/vendor_completions.d)

find_program(SCDOC scdoc)
if(NOT SCDOC)
  message(STATUS "scdoc not found: no man pages")
  return()
endif()
file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/man/*.scd)
foreach(source ${sources})
  get_filename_component(page ${source} NAME_WLE)
  string(REGEX MATCH "[0-9]$" section ${page})
  add_custom_command(OUTPUT ${page} DEPENDS ${source} COMMAND ${SCDOC} < ${source} > ${page})
  list(APPEND pages ${page})
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/${page} DESTINATION share/man/man${section})
endforeach()
add_custom_target(man ALL DEPENDS ${pages})

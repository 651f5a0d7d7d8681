file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.json *.list)
foreach(file ${files})
  get_filename_component(folder ${file} DIRECTORY)
  configure_file(${file} ${PROJECT_BINARY_DIR}/share/tooljail/policies/${file}
                 COPYONLY NO_SOURCE_PERMISSIONS)
  install(FILES ${file} DESTINATION share/tooljail/policies/${folder})
endforeach()

include_directories(${PROJECT_SOURCE_DIR})

# tests/unit/FOLDER/test_NAME.c is a cmocka program linked to the module in FOLDER.
file(GLOB_RECURSE units CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/unit unit/test_*.c)
foreach(source ${units})
  get_filename_component(name ${source} NAME_WE)
  get_filename_component(folder ${source} DIRECTORY)
  string(REPLACE / _ folder ${folder})
  add_executable(${folder}_${name} unit/${source})
  target_link_libraries(${folder}_${name} ${folder} jansson cmocka)
  target_compile_definitions(${folder}_${name} PRIVATE SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  add_test(NAME ${folder}_${name} COMMAND ${folder}_${name})
  set_tests_properties(${folder}_${name} PROPERTIES TIMEOUT 300)
endforeach()

add_library(worker_asan OBJECT worker_asan.c)
if(TOOLJAIL_SANITIZE)
  target_sources(tooljail-worker PRIVATE $<TARGET_OBJECTS:worker_asan>)
  target_sources(tooljail-stage PRIVATE $<TARGET_OBJECTS:worker_asan>)
  foreach(module worker worker_paths worker_base worker_init worker_session worker_stage
                 helper helper_git helper_survey)
    target_compile_options(${module} PRIVATE -fsanitize-undefined-trap-on-error) # see worker_asan.c
  endforeach()
endif()

foreach(folder system bench soak)
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/${folder}/CMakeLists.txt)
    add_subdirectory(${folder})
  endif()
endforeach()

# Runs the snippets of each page of the manual, against an installed copy of the library.
if(NOT ANTIPHON_WITH_MPI OR NOT TARGET torch_backend)
  return()
endif()

set(prefix ${CMAKE_CURRENT_BINARY_DIR}/prefix)
add_test(NAME docs.prefix COMMAND ${CMAKE_COMMAND} --install ${PROJECT_BINARY_DIR} --prefix ${prefix})
# Each installation writes the same manifest file.
set_tests_properties(docs.prefix PROPERTIES FIXTURES_SETUP docs_prefix RESOURCE_LOCK installation)

file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/*.md ${PROJECT_SOURCE_DIR}/docs/*.md
     ${PROJECT_SOURCE_DIR}/docs/tutorials/*.md)
foreach(page IN LISTS pages)
  get_filename_component(name ${page} NAME_WE)
  add_test(NAME docs.${name} COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/run_snippets.py ${page} ${prefix})
  set_tests_properties(docs.${name} PROPERTIES FIXTURES_REQUIRED docs_prefix SKIP_RETURN_CODE 77
                                               ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
endforeach()

add_test(NAME docs.quoted_errors COMMAND ${Python_EXECUTABLE} ${CMAKE_CURRENT_SOURCE_DIR}/check_quoted_errors.py)

# The examples, given bad options and odd data.
if(TARGET train)
  add_test(NAME examples.bad_input COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/bad_input.sh $<TARGET_FILE_DIR:train>)
endif()

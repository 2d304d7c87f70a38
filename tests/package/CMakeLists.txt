# An outside project could not link instrumented libraries.
if(MATLANE_SANITIZE)
  return()
endif()

foreach(kind install deb)
  add_test(NAME package_${kind}_test
           COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/package_test.sh ${kind} ${PROJECT_BINARY_DIR}
                   $<$<TARGET_EXISTS:matlane_cuda>:$<TARGET_FILE:matlane_fake_driver>>)
  set_tests_properties(package_${kind}_test PROPERTIES TIMEOUT 600)
endforeach()
set_tests_properties(package_deb_test PROPERTIES LABELS full)

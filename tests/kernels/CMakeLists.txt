file(GLOB suites CONFIGURE_DEPENDS *_suite.cc)
add_library(matlane_backend_suite OBJECT ${suites})
target_link_libraries(matlane_backend_suite PUBLIC matlane_check GTest::gmock)

matlane_test(reference_test SOURCES reference_test.cc LIBRARIES matlane_backend_suite)

add_subdirectory(cpu)
add_subdirectory(cuda)

file(GLOB sources CONFIGURE_DEPENDS reference/*.cc)
add_library(matlane_reference ${sources})
target_link_libraries(matlane_reference PUBLIC matlane_dense)

file(GLOB sources CONFIGURE_DEPENDS check/*.cc)
add_library(matlane_check ${sources})
target_link_libraries(matlane_check PUBLIC matlane_reference)

add_subdirectory(cpu)
add_subdirectory(cuda)

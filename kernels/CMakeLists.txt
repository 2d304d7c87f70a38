add_library(matlane_reference reference/reference_backend.cc)
target_link_libraries(matlane_reference PUBLIC matlane_dense)

add_library(matlane_check check/samples.cc check/self_check.cc check/trial.cc)
target_link_libraries(matlane_check PUBLIC matlane_reference)

add_subdirectory(cpu)
add_subdirectory(cuda)

# A new operator's file needs no entry here.
file(GLOB sources CONFIGURE_DEPENDS *.cc gradients/*.cc ops/*.cc passes/*.cc)
add_library(matlane_graph ${sources})
target_link_libraries(matlane_graph PUBLIC matlane_tensor absl::flat_hash_map absl::flat_hash_set)

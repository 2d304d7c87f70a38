# Elements and dense arrays: all that a backend needs.
add_library(matlane_dense buffer.cc dense_tensor.cc dtype.cc sizes.cc)
target_include_directories(matlane_dense PUBLIC include ${PROJECT_SOURCE_DIR})
target_link_libraries(matlane_dense PUBLIC matlane_base absl::str_format)

add_library(matlane_tensor arrays.cc coordinates.cc matrix_convert.cc matrix_sort.cc packed.cc
                           reserve.cc sparse_check.cc sparse_convert.cc sparse_form.cc tensor.cc
                           tiles.cc)
target_link_libraries(matlane_tensor PUBLIC matlane_dense absl::inlined_vector)

# GCC does not vectorise their loops over indices at -O2.
set_source_files_properties(matrix_sort.cc sparse_check.cc
                            PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)

find_package(nlohmann_json CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(libzip REQUIRED IMPORTED_TARGET libzip)
pkg_check_modules(libarchive REQUIRED IMPORTED_TARGET libarchive)
add_library(matlane_io io/archive.cc io/compression.cc io/edge_columns.cc io/edge_list.cc
                       io/input.cc io/lines.cc io/matrix_market.cc io/npy.cc io/npz.cc
                       io/numbers.cc io/output_file.cc io/safetensors.cc io/scipy_sparse.cc
                       io/shards.cc io/stored_array.cc io/tar.cc io/tensor_file.cc io/zip.cc)
target_link_libraries(matlane_io PUBLIC matlane_tensor
                      PRIVATE absl::flat_hash_map absl::flat_hash_set nlohmann_json::nlohmann_json
                              PkgConfig::libarchive PkgConfig::libzip ZLIB::ZLIB)

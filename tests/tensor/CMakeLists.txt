find_package(ZLIB REQUIRED)
matlane_test(tensor_test SOURCES allocator_test.cc io_test.cc io_compressed_test.cc
                     io_edge_list_test.cc io_reserve_test.cc matrix_convert_test.cc
                     spare_threads_test.cc values_test.cc
             LIBRARIES matlane_io matlane_test_support ZLIB::ZLIB)
target_compile_definitions(tensor_test PRIVATE MATLANE_DATA_DIR="${MATLANE_DATA_DIR}")

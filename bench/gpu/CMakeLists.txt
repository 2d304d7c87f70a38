# Added by tests/gpu, which defines matlane_gpu_program.
matlane_gpu_program(gpu_bench SOURCES contest.cc dense.cc main.cc patterns.cc sparse.cc
                    LIBRARIES matlane_test_housing matlane_io matlane_reference ARGUMENTS --tiny)

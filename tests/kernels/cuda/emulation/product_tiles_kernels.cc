// The kernels' own source, for the host's compiler.

#include "kernels/cuda/device/product_tiles.cu"

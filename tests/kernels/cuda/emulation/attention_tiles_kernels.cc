// The kernels' own source, for the host's compiler.

#include "kernels/cuda/device/attention_tiles.cu"

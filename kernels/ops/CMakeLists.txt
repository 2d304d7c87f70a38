add_library(
  matlane_ops
  attention_mask.cc checks.cc constructors.cc convert.cc dense_steps.cc elementwise.cc gemm.cc
  layer_norm.cc lowering.cc masked_matmul.cc patterns.cc plan.cc program.cc promotion.cc softmax.cc
  sparse_attention.cc sparse_matmul.cc sparse_steps.cc strided_batch_matmul.cc views.cc)
target_link_libraries(matlane_ops PUBLIC matlane_tensor)

#ifndef MATLANE_TENSOR_ALLOCATOR_H_
#define MATLANE_TENSOR_ALLOCATOR_H_

namespace matlane {

// Makes malloc keep freed blocks of up to 32 MiB for reuse, since faulting in a fresh result costs
// more than a sparse kernel does. It affects the whole process: call it from main().
void PoolFreedMemory();

}  // namespace matlane

#endif  // MATLANE_TENSOR_ALLOCATOR_H_

#ifndef MATLANE_ACTIVATION_H_
#define MATLANE_ACTIVATION_H_

namespace matlane {

// kGelu is the erf form. All keep NaN.
enum class Activation { kNone, kRelu, kGelu, kSilu, kGeluTanh };

}  // namespace matlane

#endif  // MATLANE_ACTIVATION_H_

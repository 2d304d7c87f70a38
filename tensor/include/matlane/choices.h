// Generated from proto/matlane/v1/operators.proto by `./run generate`. Do not edit.

// The operators' parameters that name one of a few choices. docs/operators.md gives their meaning.

#ifndef MATLANE_CHOICES_H_
#define MATLANE_CHOICES_H_

namespace matlane {

enum class Reduction { kSum, kMean, kMax, kMin };
enum class Score { kDot, kGat, kGatv2 };
enum class Approximation { kNone, kTanh };

}  // namespace matlane

#endif  // MATLANE_CHOICES_H_

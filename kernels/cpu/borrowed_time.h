#ifndef MATLANE_KERNELS_CPU_BORROWED_TIME_H_
#define MATLANE_KERNELS_CPU_BORROWED_TIME_H_

#include <algorithm>

namespace matlane::kernels::cpu {

// Says when a helper should set its long piece aside for the shorter ones of the batch whose turn
// it is. Each of those must run to its end, however soon that turn is over. So the helper goes only
// once it has taken as much of that batch's time as one of them would take of its own batch's, and
// the brief turns of a low priority cannot keep it from an urgent piece. Times are in any one unit.
class BorrowedTime {
 public:
  explicit BorrowedTime(double own_piece) : own_piece_(own_piece) {}

  // `worked` is the time on the helper's own piece since the last call. `waiting_piece` is the
  // length of the pieces that wait for a thread, or infinity.
  bool ShouldRepay(double worked, double waiting_piece) {
    if (waiting_piece >= own_piece_) {
      borrowed_ = std::max(0.0, borrowed_ - worked * kForgottenPerOwnTime);
      return false;
    }
    borrowed_ += worked;
    if (borrowed_ < waiting_piece) return false;
    borrowed_ = 0;
    return true;
  }

 private:
  // A batch with under a fifth of the time gets help only if a piece fits within its turn.
  static constexpr double kForgottenPerOwnTime = 0.25;

  const double own_piece_;
  double borrowed_ = 0;
};

}  // namespace matlane::kernels::cpu

#endif  // MATLANE_KERNELS_CPU_BORROWED_TIME_H_

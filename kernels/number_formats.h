#ifndef RANKFOLD_KERNELS_NUMBER_FORMATS_H_
#define RANKFOLD_KERNELS_NUMBER_FORMATS_H_

#include <cstdint>

// What the references and the passes agree on about an optimizer's numbers.
namespace rankfold {

// Sums over weights that show what rounding did to an update. `Kept` is the
// change in all that is stored of a weight, and `Seen` that in its BF16 part,
// which is what the model computes with.
enum DescentSum : uint8_t {
  // The intended change, times itself and times each real one.
  kIntendedSquares,
  kKeptProducts,
  kSeenProducts,
  // The weights that were meant to change, and those of them that did not.
  kMoving,
  kNotKept,
  kNotSeen,
  kDescentSums
};

// FP8 moments (COAT, arXiv 2410.19313) lie in groups. An entry x is stored as
// the E4M3 number nearest to sign(x) * kFp8Most * (|x| / largest) ^ power. The
// power stretches the group's range over that of E4M3. Only 0 is stored as 0,
// since a second moment of 0 would make a step of any size.
inline constexpr int64_t kFp8Group = 128;
inline constexpr float kFp8Most = 448;
inline constexpr float kFp8Least = 1.0F / 512;
// log(kFp8Most / kFp8Least)
inline constexpr float kFp8LogRange = 12.343117F;
// One entry that has decayed to nearly 0 must not cost the others their digits.
inline constexpr float kFp8LeastPower = 0.5F;
inline constexpr float kFp8MostPower = 32;
// A group's `largest` and `power`, for the first and then the second moment.
inline constexpr int64_t kFp8Ranges = 4;

constexpr int64_t Fp8Groups(int64_t size) {
  return (size + kFp8Group - 1) / kFp8Group;
}

}  // namespace rankfold

#endif  // RANKFOLD_KERNELS_NUMBER_FORMATS_H_

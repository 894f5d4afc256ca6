// The transforms of Winograd's F(m x m, 3 x 3) for m = 3 and 4, where n = m + 2:
//
//   y  = A' [ (G w G') * (B' x B) ] A
//   dw = G' [ (A dy A') * (B' x B) ] G
#pragma once

#include <cstdint>

namespace simclr::cpu {

inline constexpr int kMostWinogradPoints = 36;

enum class Transform : uint8_t {
  kInput,           // B' x B:   n x n to n x n
  kFilter,          // G w G':   3 x 3 to n x n
  kOutput,          // A' . A:   n x n to m x m
  kOutputGradient,  // A dy A':  m x m to n x n
  kFilterGradient,  // G' . G:   n x n to 3 x 3
};

// Each entry of the two square, row-major matrices is a run of `count` floats, a multiple of 8.
void winograd_transform(Transform transform, int tile, const float* const* in, float* const* out,
                        int count);

}  // namespace simclr::cpu

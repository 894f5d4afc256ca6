// The one list of shapes on which every back end is compared with the reference. They are ragged on
// purpose: sizes that no tile divides, odd maps, single pixels.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kernels/backend.h"

namespace simclr::test {

struct BackendUnderTest {
  std::string name;
  // Null, with the reason, where the back end cannot run on this machine.
  std::function<std::unique_ptr<Backend>(std::string& why_not)> make;
};

// Each test program defines this.
std::vector<BackendUnderTest> backends_under_test();

inline std::vector<ConvShape> conv_cases() {
  return {
      // {{n, h, w, c}, filters, size, stride}
      {{2, 13, 11, kViewChannels}, 8, 7, 2},
      {{1, 20, 24, kViewChannels}, 72, 7, 2},
      {{3, 3, 2, kViewChannels}, 16, 7, 2},
      {{3, 9, 7, kViewChannels}, 24, 3, 1},
      {{3, 7, 5, 8}, 8, 3, 1},
      {{2, 9, 8, 24}, 40, 3, 1},
      {{5, 3, 3, 64}, 72, 3, 1},
      {{3, 2, 2, 136}, 104, 3, 1},
      {{7, 1, 1, 32}, 16, 3, 1},
      {{9, 16, 15, 8}, 16, 3, 1},
      {{2, 8, 7, 56}, 48, 3, 1},
      {{1, 5, 3, 40}, 264, 3, 1},
      {{1, 3, 3, 264}, 56, 3, 1},
      {{9, 31, 30, 16}, 16, 3, 1},
      {{3, 7, 9, 16}, 24, 3, 2},
      {{2, 8, 6, 64}, 136, 3, 2},
      {{4, 1, 2, 8}, 8, 3, 2},
      {{3, 7, 7, 40}, 136, 1, 1},
      {{2, 5, 3, 296}, 280, 1, 1},
      {{11, 15, 14, 16}, 8, 1, 1},
      {{3, 7, 6, 24}, 48, 1, 2},
      {{2, 4, 5, 128}, 64, 1, 2},
      {{13, 1, 1, 520}, 24, 1, 1},
      {{2, 1, 1, 8}, 8, 1, 1},
      // Stems of many channels
      {{2, 19, 17, 8}, 72, 7, 2},
      {{3, 3, 2, 24}, 16, 7, 2},
      {{1, 9, 10, 32}, 8, 7, 2},
  };
}

// For the fused 1x1 convolution and batch norm.
inline std::vector<ConvShape> fused_cases() {
  return {{{3, 7, 5, 8}, 32},
          {{5, 15, 14, 24}, 72, 1, 2},
          {{3, 7, 7, 72}, 104},
          {{1, 3, 5, 136}, 144},
          {{2, 5, 6, 64}, 72, 1, 2}};
}

// For the norms and the pools.
inline std::vector<Shape> map_cases() {
  return {{3, 7, 5, 8},   {2, 6, 8, 24},   {5, 1, 1, 72},
          {1, 2, 3, 264}, {4, 17, 19, 16}, {3, 1, 2, 2056}};
}

// {M, N, K}
inline std::vector<std::array<int, 3>> gemm_cases() {
  return {{8, 8, 8}, {136, 24, 40}, {24, 264, 72}, {13, 72, 520}, {16, 40, 131}};
}

// For the ends of a head: [rows, 1, 1, width].
inline std::vector<Shape> projection_cases() {
  return {{1, 1, 1, 8},    {2, 1, 1, 8},     {38, 1, 1, 24},  {70, 1, 1, 128},
          {144, 1, 1, 16}, {200, 1, 1, 264}, {6, 1, 1, 2048}, {301, 1, 1, 8}};
}

struct LossCase {
  LossShape shape;
  float temperature;
  bool positives_in_denominator = true;
  int32_t (*label)(int image) = nullptr;
};

// From 1,024 owned rows on, the CPU computes each pair of them once.
inline std::vector<LossCase> loss_cases(bool with_mirrored_tiles = false) {
  const auto distinct = [](int image) { return 1000 - image; };
  const auto one_class = [](int) { return 0; };
  const auto uneven = [](int image) { return image * image % 7; };
  // No two unlabelled images share a class, though their labels are equal.
  const auto partly = [](int image) { return image % 5 - 2; };
  std::vector<LossCase> cases = {
      // {{rows, width, first_owned, owned}, temperature}: NT-Xent
      {{2, 8, 0, 2}, 0.5F},
      {{6, 8, 2, 2}, 0.2F},
      {{38, 24, 0, 38}, 0.01F},
      {{150, 128, 50, 70}, 0.05F},
      {{290, 16, 146, 144}, 0.01F},
      {{70, 264, 0, 36}, 0.1F},
      {{10, 2048, 4, 6}, 0.2F},
      {{1030, 8, 1000, 30}, 0.07F},
      // DCL
      {{4, 8, 0, 4}, 0.2F, false},
      {{150, 136, 50, 70}, 0.1F, false},
      {{290, 16, 146, 144}, 0.01F, false},
      // SupCon
      {{2, 8, 0, 2}, 0.5F, true, one_class},
      {{70, 24, 0, 70}, 0.1F, true, distinct},
      {{530, 8, 250, 30}, 0.07F, true, one_class},
      {{290, 16, 146, 144}, 0.01F, true, uneven},
      {{150, 136, 50, 70}, 0.1F, true, partly},
      {{330, 8, 100, 130}, 0.05F, true, partly},
      // Labels, and only negatives in the denominator
      {{134, 16, 2, 130}, 0.02F, false, partly},
  };
  if (with_mirrored_tiles) {
    cases.push_back({{1026, 8, 0, 1026}, 0.01F});
    cases.push_back({{1200, 8, 22, 1162}, 0.1F, false, partly});
  }
  return cases;
}

struct ClassifierCase {
  int rows;
  int width;
  int classes;
  double logit_stddev;
};

inline std::vector<ClassifierCase> classifier_cases() {
  return {{1, 8, 2, 1},   {5, 8, 1, 1},       {38, 16, 10, 3},
          {301, 8, 8, 1}, {7, 1008, 1001, 2}, {22, 40, 37, 60}};
}

// An optimizer and its clip_norm. The test's gradients have a norm of about 250.
inline std::vector<std::pair<OptimizerKind, float>> update_cases() {
  using enum OptimizerKind;
  return {{kAdamW, 0}, {kAdam, 0},  {kLars, 0},     {kSgd, 0},  {kAdamW, 30},
          {kAdam, 30}, {kLars, 30}, {kLars, 0.01F}, {kSgd, 30}, {kSgd, 1000}};
}

struct ViewCase {
  Shape images;
  DType pixels;
  int size;
  int blur_size;
  int views = 24;  // one for each order of the jitter
  AugmentKind kind;
};

inline std::vector<ViewCase> view_cases() {
  return {{{3, 16, 16, 3}, DType::kU8, 16, 3},
          {{2, 9, 14, 3}, DType::kU8, 21, 5},
          {{2, 61, 47, 3}, DType::kU8, 11, 9},
          {{2, 20, 23, 3}, DType::kU16, 13, 3},
          {{1, 1, 1, 3}, DType::kU8, 4, 1},
          {{1, 40, 40, 3}, DType::kU8, 35, 3},
          // The blur reaches across the whole view.
          {{1, 2, 2, 3}, DType::kU8, 2, 3},
          {{1, 9, 9, 3}, DType::kU8, 13, 25, 8},
          // Four tiles on a T4, and one on the others.
          {{2, 30, 40, 3}, DType::kU16, 75, 7, 2},
          // Nine tiles on a T4, and four on the others.
          {{2, 20, 24, 3}, DType::kU8, 139, 9, 2},
          // Rotated, and then with channels that are jittered on their own.
          {{2, 9, 14, 3}, DType::kU8, 12, 3, 12, {true, true}},
          {{1, 20, 24, 3}, DType::kU16, 75, 7, 2, {true, true}},
          {{2, 9, 14, 1}, DType::kU16, 11, 5, 24, {false, false}},
          {{2, 9, 7, 3}, DType::kU8, 8, 3, 6, {false, false}},
          {{2, 9, 7, 4}, DType::kU8, 1, 1, 6, {false, true}},
          {{2, 25, 19, 9}, DType::kU16, 7, 3, 12, {false, true}},
          {{2, 6, 5, 32}, DType::kU8, 6, 3, 6, {false, true}},
          {{2, 20, 24, 5}, DType::kU16, 121, 5, 2, {false, true}},
          {{1, 20, 24, 3}, DType::kU8, 139, 1, 1, {true, true}},
          {{1, 20, 24, 2}, DType::kU8, 121, 1, 1, {false, true}}};
}

}  // namespace simclr::test

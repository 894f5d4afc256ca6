// How finished rows of an activation or a gradient reach memory: skip gradient, ReLU gate and
// batch norm's channel sums, all while the rows are still in cache.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/cpu/workers.h"

namespace simclr::cpu {

struct Epilogue {
  Tensor out;
  std::span<double> moments;  // as ConvForward::sums; excludes everything below
  Tensor skip;
  Gate gate;                    // may have sums without a mask
  std::span<const float> bias;  // as in FoldedConv; excludes the gate
  bool relu = false;
};

// Stores one block of channels, for any number of pixels.
class RowWriter {
 public:
  static constexpr int kMaxChannels = 256;

  // Sums are added to `totals`, which is three rows of all channels.
  RowWriter(const Epilogue& epilogue, int first_channel, int channels, double* totals)
      : epilogue(epilogue), first_channel(first_channel), channels(channels), totals_(totals) {}

  // Row i of `values` belongs to pixels[i].
  void write(const float* values, int64_t stride, std::span<const int64_t> pixels);
  // Moves the fp32 sums into the double totals.
  void flush();

  const Epilogue& epilogue;
  const int first_channel;
  const int channels;
  // Moments are taken about the first row, so that a large mean costs no precision.
  alignas(64) float origin[kMaxChannels];
  alignas(64) float sums[3][kMaxChannels] = {};

 private:
  double* totals_;
  int rows_ = 0;
};

// Runs produce(item, writer, scratch) for each item of work and each block of channels, then
// completes the epilogue's sums. Items are grouped, so that there are few partial sums to add.
class EpilogueRun {
 public:
  EpilogueRun(Workers& workers, const Epilogue& epilogue, int64_t items);

  static Blocks channel_blocks(int channels);

  template <class Produce>
  void run(const Produce& produce) {
    const Blocks channels = channel_blocks(epilogue_.out.shape.c);
    workers_.for_each(groups_.count * channels.count, [&](int64_t task, float* scratch) {
      const int64_t group = task / channels.count;
      const int64_t block = task % channels.count;
      RowWriter writer(epilogue_, channels.first(block), channels.length(block),
                       &totals_[group * 3 * channels.total]);
      for (int i = 0; i < groups_.length(group); ++i) {
        produce(groups_.first(group) + i, writer, scratch);
      }
      writer.flush();
    });
    finish();
  }

 private:
  void finish();

  Workers& workers_;
  const Epilogue& epilogue_;
  Blocks groups_;
  std::span<double> totals_;
};

}  // namespace simclr::cpu

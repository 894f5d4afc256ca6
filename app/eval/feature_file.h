// The file that `embed` writes: HDF5, or NumPy's .npy with a file beside it for each other array.
#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "io/dataset/dataset.h"

namespace simclr {

class FeatureFile {
 public:
  // Writes into `temporary`, in the format that the name of `target` asks for.
  static std::unique_ptr<FeatureFile> create(const std::filesystem::path& target,
                                             const std::filesystem::path& temporary,
                                             const Dataset& dataset, int width);
  // The files that may be written beside `target`.
  static std::vector<std::filesystem::path> companions(const std::filesystem::path& target);

  virtual ~FeatureFile() = default;

  // Whole rows, in any order.
  virtual void write(int64_t first_row, std::span<const float> values) = 0;
  // Adds the labels and names. Returns the companions that it wrote.
  virtual std::vector<std::filesystem::path> finish() = 0;
};

}  // namespace simclr

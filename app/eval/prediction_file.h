// The table that `predict` writes: each image's name, its label, and a probability per class.
#pragma once

#include <filesystem>
#include <map>

#include "app/eval/feature_reader.h"
#include "io/util/writable_file.h"

namespace simclr {

class PredictionFile {
 public:
  // The label of an image that could not be read, whose probabilities are empty.
  static constexpr std::string_view kUnreadable = "(unreadable)";

  PredictionFile(const std::filesystem::path& path, const Dataset& dataset,
                 std::span<const std::string> class_names);

  // Rows of logits, in any order. They wait in memory until all earlier rows have come.
  void add(FeatureBlock logits);
  void close() { file_.close(); }

  // So far: the images that got each label, and those that got none.
  const std::vector<int64_t>& counts() const { return counts_; }
  int64_t unreadable() const { return unreadable_; }

 private:
  void append(const std::string& text);
  void write_rows(const FeatureBlock& logits);

  std::vector<std::string> names_;
  std::vector<std::string> class_cells_;
  WritableFile file_;
  int64_t bytes_ = 0;
  int64_t next_row_ = 0;
  std::map<int64_t, FeatureBlock> waiting_;
  std::vector<int64_t> counts_;
  int64_t unreadable_ = 0;
};

}  // namespace simclr

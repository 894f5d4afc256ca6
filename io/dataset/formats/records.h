// The binary versions of STL-10, CIFAR-10 and CIFAR-100: records of one size, and no header.
#pragma once

#include <array>
#include <string_view>

#include "io/dataset/spec.h"
#include "io/dataset/stored_images.h"
#include "io/util/bytes.h"

namespace simclr {

struct RecordFormat {
  std::string_view name;
  std::string_view part;  // what asks for it, after a path
  std::string_view axes;
  int side;
  int label_bytes;  // before the pixels
  int classes;      // of the first of those

  int64_t bytes() const { return label_bytes + 3 * side * side; }
};

inline constexpr std::array kRecordFormats{
    RecordFormat{"STL-10", "stl10", "N(CWH)", 96, 0, 0},
    RecordFormat{"CIFAR-10", "cifar10", "N(CHW)", 32, 1, 10},
    RecordFormat{"CIFAR-100", "cifar100", "N(CHW)", 32, 2, 20}};
inline constexpr const RecordFormat& kStl10 = kRecordFormats[0];
inline constexpr const RecordFormat& kCifar10 = kRecordFormats[1];
inline constexpr const RecordFormat& kCifar100 = kRecordFormats[2];

StoredImagesPointer open_records(const ShardSpec& shard);

// The byte at `position` of each of the first `count` records.
std::vector<int64_t> read_record_column(const File& file, const RecordFormat& format, int position,
                                        int64_t count);

// CIFAR's own labels: CIFAR-100's fine ones, unless `coarse`.
StoredLabels read_record_labels(const std::string& path, const RecordFormat& format, bool coarse);

// One byte per image, as in STL-10's train_y.bin.
StoredLabels read_byte_labels(const std::string& path, int64_t images);

}  // namespace simclr

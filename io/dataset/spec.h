// All that was decided about a data set. infer/ makes this description, and the readers follow it.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "io/dataset/labels/labels.h"
#include "io/image/element.h"
#include "io/image/image.h"
#include "io/util/name_list.h"

namespace simclr {

enum class Storage : uint8_t {
  kPixelRows,    // each row of `array` is an image
  kEncodedRows,  // each row of `array` is a JPEG or PNG file
  kRaggedRows,   // each row of `array` is an image, whose shape is that row of `shapes`
  kImageArrays,  // each item is an array of the file, raw or encoded
  kArrayFiles,   // each item is a file, whose `array` is an image
  kImageFiles,   // each item is an image file
  kTarMembers,   // each item is an image file at its extent of the archive
  kRecords,      // STL-10 or CIFAR
};

// Bytes of a file.
struct Extent {
  int64_t offset = 0;
  int64_t size = 0;
};

// One file's, one split's or one folder's share of a data set.
struct ShardSpec {
  Storage storage = Storage::kPixelRows;
  std::string format;  // such as "HDF5" or "CIFAR-10"
  std::string path;    // of the file, or what comes before the items' paths
  std::string array;
  std::string stored;  // its type and shape, such as "uint8 [209, 64, 64, 3]"
  std::string axes;    // see formats/axes.h
  std::string shapes;
  std::string names;   // the array that names the rows, if any
  std::string codecs;  // the formats of image files, such as "JPEG and TIFF", as far as known
  std::string table;   // that lists the items, if one does
  int64_t first = 0;   // row
  int64_t count = 0;
  std::shared_ptr<const NameList> items;
  std::shared_ptr<const std::vector<Extent>> extents;
  std::shared_ptr<const NameList> other_files;  // of the table's other rows, with their root
  // Where its labels are: in its own file unless `label_file` is set. With neither, it has none.
  std::string label_file;
  std::string label_part;  // an array or a column
};

// The stored values that mean black and white.
struct PixelRange {
  double low = 0;
  double high = 255;
  bool per_image = false;  // each image's own extremes, and not the two above

  double width() const { return high - low; }
  bool operator==(const PixelRange&) const = default;
};

inline constexpr PixelRange kPerImage{0, 1, true};
inline constexpr const char* kPerImageName = "per-image";

struct TypedRange {
  ElementType type;
  PixelRange range;
  bool operator==(const TypedRange&) const = default;
};

enum class RangeOrigin : uint8_t { kGiven, kFormat, kSample, kTrainingSplit, kTrainingData, kRun };

// How stored values become levels from black to white.
struct PixelScale {
  ElementType type;  // the deepest in the sample
  PixelRange range;
  RangeOrigin origin = RangeOrigin::kFormat;
  bool clips_on_purpose = false;   // the range goes back to one that the user gave
  std::vector<TypedRange> others;  // for images of another type

  // What the pixels of a packed file were before, if it says.
  bool packed = false;
  std::optional<TypedRange> packed_from;

  // Of the sample: the share of the range that it spans, and the share of it that is in the range.
  double spread = 1;
  double inside = 1;

  // The range in the units of the data as it was before any packing, if they are known.
  std::optional<TypedRange> unpacked_range() const;
};

// One of the network's channels.
struct Band : PixelScale {
  int channel = 0;         // as stored
  int source_channel = 0;  // as it was before any packing
};

// With bands, its own scale is the first one's, widened to span them all.
struct PixelSpec : PixelScale {
  ImageFormat format;                   // what the images are converted to
  int channels = 3;                     // the most that are stored
  int source_channels = 3;              // before any packing
  std::vector<Band> bands;              // none if grey or colour images become RGB
  bool rgb = true;                      // its three channels are colours
  std::optional<Resize> packed_resize;  // how packing changed the images' proportions, if it did

  // Whether format 1 of checkpoints and packed files can describe it.
  bool fits_first_format() const;
  // Of the network's channel.
  const PixelScale& scale(int channel) const {
    return bands.empty() ? static_cast<const PixelScale&>(*this) : bands[channel];
  }
  std::vector<int> source_numbers() const;
};

struct DatasetSpec {
  std::string origin;  // such as "STL-10 stl10_binary/train_X.bin"
  std::vector<ShardSpec> shards;
  PixelSpec pixels;
  Labels labels;
  bool legacy_rules = false;  // it was inferred for a run from before descriptions were saved

  std::vector<std::string> notes;     // what the fields above do not show
  std::vector<std::string> warnings;  // what the user should act on
  std::vector<std::string> inputs;    // files, and folders of images
};

// For people: how the data is read, with the option that overrides each guess.
std::vector<std::string> describe(const DatasetSpec& spec);

}  // namespace simclr

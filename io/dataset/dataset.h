// A numbered set of images, whatever it is stored as. docs/data.md lists the formats.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/image/image.h"
#include "io/dataset/image_source.h"
#include "io/util/peers.h"
#include "io/dataset/labels/labels.h"

namespace simclr {

// Something that reading went on past, and that the user should hear of.
struct Incident {
  enum class Kind : uint8_t { kReplaced, kClipped, kResized };
  Kind kind;
  int64_t index;
  std::string message;
};

struct ReadPolicy {
  int threads = 1;               // of a ParallelReader
  int64_t most_unreadable = -1;  // negative: by the data set's size
};

// Any number of threads may read at once, and only what is asked for is read. Damage that shows
// only then throws InputError.
class Dataset {
 public:
  struct Contents {
    std::shared_ptr<const ImageSource> images;
    Labels labels;
    std::string origin;                 // such as "STL-10 stl10_binary/train_X.bin"
    std::vector<std::string> notes;     // how it is read
    std::vector<std::string> warnings;  // what the user should act on
    std::vector<std::string> inputs;    // files, and folders of images
    ReadPolicy policy;
  };

  explicit Dataset(Contents contents);

  int64_t size() const { return contents_.images->size(); }
  const ImageFormat& format() const { return contents_.images->format(); }
  // Whether each image carries its own size, as files do. format() then rests on a sample.
  bool sizes_may_vary() const { return contents_.images->sizes_may_vary(); }
  const Labels& labels() const { return contents_.labels; }
  // The image's file name or key; empty where images have none.
  std::string name(int64_t index) const { return contents_.images->name(index); }

  int reader_threads() const { return contents_.policy.threads; }
  // How many different images whoever collects the incidents should let be unreadable.
  int64_t most_unreadable() const;
  const std::vector<std::string>& inputs() const { return contents_.inputs; }

  // One line: the count, size, depth, classes and origin.
  std::string description() const;
  const std::vector<std::string>& notes() const { return contents_.notes; }
  const std::vector<std::string>& warnings() const { return contents_.warnings; }

  // A hash of the count and of the pixels of a fixed sample, which it reads. Neither the path nor
  // the container is part of it.
  std::string fingerprint() const;

  // One image at its own size. With `incidents`, an unreadable image is recorded there and gives
  // way to another, chosen by its index alone; without, it throws. Returns the index that was read.
  int64_t read(int64_t index, Image& image, std::vector<Incident>* incidents = nullptr) const;

  // Fills dense [indices.size(), height, width, 3]; not for mixed sizes. An image of another size
  // than the sample's is resized.
  void read(std::span<const int64_t> indices, std::span<std::byte> pixels,
            std::vector<Incident>* incidents = nullptr) const;

  // For an image whose size is not the one that the sample showed.
  Incident resized(int64_t index, const ImageFormat& own) const;

 private:
  int64_t read_or_replace(int64_t index, Image& image, std::vector<Incident>& incidents) const;

  Contents contents_;
};

// The stored values that mean black and white.
struct PixelRange {
  double low = 0;
  double high = 255;
  bool operator==(const PixelRange&) const = default;
};

enum class ChannelAxis : uint8_t { kAuto, kFirst, kLast };

struct OpenOptions {
  std::string labels;                     // FILE[:PART], an array of the data's own file, or "none"
  std::optional<PixelRange> pixel_range;  // worked out from a sample when absent
  ChannelAxis channel_axis = ChannelAxis::kAuto;
  // HDF5 that is slow to shuffle is decoded into a temporary file when it is at most this large.
  int64_t decode_limit = int64_t{4} << 30;
  ReadPolicy policy;
};

// `spec` is PATH[:PART]. Throws InputError.
Dataset open_dataset(const std::string& spec, const OpenOptions& options = {},
                     const Peers& peers = {});

// Labelled shapes on textured grounds. Each image is a function of its index and size alone.
Dataset generated_dataset(int64_t count, int size = 32);

}  // namespace simclr

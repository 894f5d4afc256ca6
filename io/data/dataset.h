// A numbered set of images, whatever it is stored as. docs/data.md lists the formats.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/data/image.h"
#include "io/data/image_source.h"

namespace simclr {

inline constexpr int32_t kNoLabel = -1;

struct Labels {
  std::vector<int32_t> values;           // one an image, from 0 or kNoLabel; empty without labels
  std::vector<std::string> class_names;  // one a class; the stored numbers where there are no names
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
  };

  explicit Dataset(Contents contents);

  int64_t size() const { return contents_.images->size(); }
  const ImageFormat& format() const { return contents_.images->format(); }
  const Labels& labels() const { return contents_.labels; }
  // The image's file name or key; empty where images have none.
  std::string name(int64_t index) const { return contents_.images->name(index); }

  // One line: the count, size, depth, classes and origin.
  std::string description() const;
  const std::vector<std::string>& notes() const { return contents_.notes; }
  const std::vector<std::string>& warnings() const { return contents_.warnings; }

  // A hash of the count and of the pixels of a fixed sample, which it reads. Neither the path nor
  // the container is part of it.
  std::string fingerprint() const;

  // Fills dense [indices.size(), height, width, 3]. Not for mixed sizes.
  void read(std::span<const int64_t> indices, std::span<std::byte> pixels) const;
  // One image at its own size.
  void read(int64_t index, Image& image) const;

 private:
  Contents contents_;
};

struct OpenOptions {
  std::string labels;  // --labels
};

// `spec` is PATH[:PART]. Throws InputError.
Dataset open_dataset(const std::string& spec, const OpenOptions& options = {});

// Labelled shapes on textured grounds. Each image is a function of its index and size alone.
Dataset generated_dataset(int64_t count, int size = 32);

}  // namespace simclr

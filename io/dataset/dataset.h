// A numbered set of images, whatever it is stored as. docs/data.md lists the formats.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/dataset/image_source.h"
#include "io/dataset/spec.h"
#include "io/image/image.h"

namespace simclr {

// Something that reading went on past, and that the user should hear of.
struct ReadWarning {
  enum class Kind : uint8_t { kReplaced, kClipped, kResized };
  Kind kind;
  int64_t index;
  std::string message;
};

struct ReadPolicy {
  int threads = 1;                        // of a ParallelReader
  int64_t most_unreadable = -1;           // negative: by the data set's size
  bool not_finite_is_unreadable = false;  // or else an image with such a pixel is an error
};

// Any number of threads may read at once, and only what is asked for is read. Damage that shows
// only then throws InputError.
class Dataset {
 public:
  Dataset(std::shared_ptr<const ImageSource> images, DatasetSpec spec, ReadPolicy policy = {})
      : images_(std::move(images)), spec_(std::move(spec)), policy_(policy) {}

  const DatasetSpec& spec() const { return spec_; }
  int64_t size() const { return images_->size(); }
  const ImageFormat& format() const { return images_->format(); }
  // Whether each image carries its own size, as files do. format() then rests on a sample.
  bool sizes_may_vary() const { return images_->sizes_may_vary(); }
  const Labels& labels() const { return spec_.labels; }
  // The image's file name or key; empty where images have none.
  std::string name(int64_t index) const { return images_->name(index); }

  int reader_threads() const { return policy_.threads; }
  // How many different images whoever collects the warnings should let be unreadable.
  int64_t most_unreadable() const;
  const std::vector<std::string>& inputs() const { return spec_.inputs; }

  // One line: the count, size, depth, classes and origin.
  std::string description() const;
  // How it is read, a line for each decision.
  std::vector<std::string> notes() const { return describe(spec_); }
  const std::vector<std::string>& warnings() const { return spec_.warnings; }

  // A hash of the count and of the pixels of a fixed sample, which it reads. Neither the path nor
  // the container is part of it.
  std::string fingerprint() const;

  // One image at its own size. With `read_warnings`, an unreadable image is recorded there and
  // gives way to another, chosen by its index alone; without, it throws. Returns the index that was
  // read.
  int64_t read(int64_t index, Image& image,
               std::vector<ReadWarning>* read_warnings = nullptr) const;

  // Fills dense [indices.size(), height, width, channels]; not for mixed sizes. An image of another
  // size than the sample's is resized.
  void read(std::span<const int64_t> indices, std::span<std::byte> pixels,
            std::vector<ReadWarning>* read_warnings = nullptr) const;

  // For an image whose size is not the one that the sample showed.
  ReadWarning resized(int64_t index, const ImageFormat& own, Resize how = Resize::kCrop) const;

 private:
  int64_t read_or_replace(int64_t index, Image& image,
                          std::vector<ReadWarning>& read_warnings) const;

  std::shared_ptr<const ImageSource> images_;
  DatasetSpec spec_;
  ReadPolicy policy_;
};

// Labelled shapes on textured grounds. Each image is a function of its index and size alone.
Dataset generated_dataset(int64_t count, int size = 32);

}  // namespace simclr

#include "io/dataset/formats/pack.h"

#include <sys/statvfs.h>

#include <future>
#include <numeric>

#include "io/dataset/formats/hdf5_container.h"
#include "io/dataset/formats/packing.h"
#include "io/dataset/labels/written_labels.h"
#include "io/dataset/open_context.h"
#include "io/dataset/parallel_reader.h"
#include "io/dataset/spec_json.h"
#include "io/hdf5/file.h"
#include "io/image/resize.h"
#include "io/util/atomic_file.h"
#include "io/util/bytes.h"

namespace simclr {
namespace {

constexpr int64_t kBlockBytes = int64_t{32} << 20;
constexpr int64_t kMostBlockImages = 2048;

void check_room(const std::string& temporary, const std::string& path, int64_t bytes) {
  struct statvfs space {};
  if (::statvfs(temporary.c_str(), &space) != 0 || space.f_blocks == 0) return;
  const auto room = static_cast<int64_t>(space.f_bavail * space.f_frsize);
  if (room < bytes) {
    refuse(path, "needs {}, and its disk has {} free. Choose another, or a smaller --image-size.",
           describe_bytes(bytes), describe_bytes(room));
  }
}

// Returns the index in `data` of each image that was written.
template <typename Sample>
std::vector<int64_t> write_images(const Dataset& data, const ImageFormat& format, Resize how,
                                  const PackReport& report, Hdf5File& file) {
  file.reserve<Sample>("images", {data.size(), format.height, format.width, format.channels});
  std::vector<int64_t> sources(data.size());
  std::iota(sources.begin(), sources.end(), 0);
  const int64_t step = std::max<int64_t>(data.reader_threads(),
                                         std::min(kBlockBytes / format.bytes(), kMostBlockImages));
  ParallelReader reader(data);
  // One block is written while the next is read.
  std::vector<Sample> filling;
  std::vector<Sample> writing;
  std::future<void> written;
  for (int64_t first = 0; first < data.size(); first += step) {
    const std::span indices =
        std::span(sources).subspan(first, std::min(step, data.size() - first));
    filling.resize(indices.size() * format.samples());
    std::vector<ImageFormat> sizes(indices.size());
    std::vector<ReadWarning> read_warnings =
        reader.read(indices, [&](int64_t position, int64_t used, const Image& image) {
          indices[position] = used;
          sizes[position] = image.format;
          const std::span out =
              std::span(filling).subspan(position * format.samples(), format.samples());
          resize_whole(image, how, format, format.width, std::as_writable_bytes(out));
        });
    for (size_t i = 0; i < indices.size() && format == data.format(); ++i) {
      if (sizes[i] != format) read_warnings.push_back(data.resized(indices[i], sizes[i], how));
    }
    if (written.valid()) written.get();
    std::swap(filling, writing);
    written = std::async(std::launch::async, [&file, &writing, first] {
      file.write_rows("images", first, std::span(writing));
    });
    report(first + std::ssize(indices), read_warnings);
  }
  written.get();
  return sources;
}

// Format 1 where it can, since every release reads that.
void write_packing(const PixelSpec& pixels, const ImageFormat& format, Resize how, Hdf5File& file) {
  const ImageFormat& own = pixels.format;
  const bool reshapes = format != own && (own.mixed_sizes() || own.height != own.width);
  if (const std::optional<Resize> done = reshapes ? how : pixels.packed_resize)
    file.set_attribute(kPackedResizeAttribute, std::string(kResizeNames[static_cast<int>(*done)]));
  file.set_attribute(kPackedVersionAttribute, pixels.fits_first_format() ? 1 : kPackedVersion);
  if (!pixels.bands.empty()) {
    file.set_attribute(kPackedBandsAttribute, bands_record(pixels));
  } else if (const std::optional<TypedRange> source = pixels.unpacked_range()) {
    file.set_attribute(kPackedFromAttribute, to_record(*source));
  }
}

void write_labels_and_names(const Dataset& data, std::vector<int64_t> sources, Hdf5File& file) {
  if (!data.name(0).empty()) {
    std::vector<std::string> names;
    names.reserve(sources.size());
    for (const int64_t source : sources) names.push_back(data.name(source));
    file.write_strings("names", names);
  }
  const Labels& labels = data.labels();
  if (labels.values.empty()) return;
  for (int64_t& entry : sources) entry = written_label(labels, labels.values[entry]);
  file.write("labels", std::span(sources), {data.size()});
  if (const std::vector<std::string> names = written_class_names(labels); !names.empty()) {
    file.write_strings("class_names", names);
  }
}

}  // namespace

ImageFormat packed_format(const Dataset& data, int side) {
  if (side == 0 && !data.format().mixed_sizes()) return data.format();
  if (side == 0) side = kDefaultPackedSide;
  return data.format().with_size(side, side);
}

void pack_dataset(const Dataset& data, const std::string& path, int side, Resize how,
                  const PackReport& report) {
  const ImageFormat format = packed_format(data, side);
  write_atomically(path, [&](const std::filesystem::path& temporary) {
    check_room(temporary, path, data.size() * format.bytes());
    Hdf5File file = Hdf5File::create(temporary);
    write_packing(data.spec().pixels, format, how, file);
    write_labels_and_names(data,
                           format.bits == 8
                               ? write_images<uint8_t>(data, format, how, report, file)
                               : write_images<uint16_t>(data, format, how, report, file),
                           file);
    file.close();
  });
}

}  // namespace simclr

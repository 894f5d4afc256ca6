// libFuzzer's target: the input is a data file, a table of labels, a data set's record or a file of
// weights, and may only be read or refused. HDF5 is left out, because there the parser is the
// library's.
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>
#include <random>
#include <string>

#include "io/dataset/infer/classes.h"
#include "io/dataset/infer/label_table.h"
#include "io/dataset/infer/names.h"
#include "io/dataset/infer/open.h"
#include "io/dataset/spec_json.h"
#include "io/image/decode.h"
#include "io/image/resize.h"
#include "io/run/safetensors.h"
#include "io/util/bytes.h"
#include "io/util/file_kind.h"
#include "io/util/input_error.h"

namespace simclr {
namespace {

void require(bool holds) {
  if (!holds) std::abort();
}

void check_labels(const Labels& labels, int64_t images) {
  require(labels.values.empty() || std::ssize(labels.values) == images);
  for (const int32_t label : labels.values) {
    require(label >= kNoLabel && label < std::ssize(labels.class_names));
  }
}

void read_as_table(std::string_view text) {
  constexpr int64_t kImages = 4;
  const std::string line(text.substr(0, text.find('\n')));
  splits_of_paths(std::vector{line, std::string(text)}, false);
  with_split(line, "train");
  require(!natural_less(line, text) || !natural_less(text, line));
  const bool named = text.size() % 2 == 0;
  const auto path = [named](int64_t index) {
    return named ? "train/" + std::to_string(index) + ".jpg" : "";
  };
  std::vector<std::string> notes;
  check_labels(number_classes(parse_label_table(text, "table", "", {kImages, path}).labels, notes),
               kImages);
}

void read_as_record(const std::string& text) {
  const DatasetSpec spec = from_record(text);
  describe(spec);
  require(to_record(from_message(to_message(spec))) == to_record(spec));
}

std::optional<StoredImage> try_decoding(std::string_view bytes, Detail detail, const Need& need) {
  StoredImage image{.needed = [&need](int, int) { return need; }};
  try {
    decode_image(std::as_bytes(std::span(bytes)), detail, image);
  } catch (const UnreadableImage&) {
    return std::nullopt;
  }
  return image;
}

// At every scale, a crop has the pixels that the library gives when it decodes the whole file, as
// it does if a byte follows the end marker.
void read_crops_of_jpeg(std::string_view bytes) {
  const std::optional<StoredImage> header = try_decoding(bytes, Detail::kHeader, {});
  if (!header) return;
  const ImageSize full{header->layout.height, header->layout.width};
  if (full.height * full.width > 1 << 16) return;  // they would take most of the time
  std::minstd_rand random(std::hash<std::string_view>()(bytes));
  const auto up_to = [&](int most) { return static_cast<int>(random() % (most + 1)); };
  const std::string longer = std::string(bytes) + (bytes.ends_with("\xff\xd9") ? " " : "");
  for (int reduction = 1; reduction <= std::min({8, full.height, full.width}); reduction *= 2) {
    const int height = reduction + up_to(full.height - reduction);
    const int width = reduction + up_to(full.width - reduction);
    const Need need{{up_to(full.height - height), up_to(full.width - width), height, width},
                    reduction};
    const std::optional<StoredImage> part = try_decoding(bytes, Detail::kPixels, need);
    const std::optional<StoredImage> whole = try_decoding(longer, Detail::kPixels, need);
    if (!part) continue;  // the extra byte can complete a file that ends inside a marker
    require(whole && part->layout == whole->layout);
    const PixelLayout& layout = part->layout;
    const Crop crop = rescaled(need.part, full, {layout.height, layout.width});
    for (int y = crop.top; y < crop.top + crop.height; ++y) {
      for (int x = crop.left; x < crop.left + crop.width; ++x) {
        const int64_t at = layout.at(y, x, 0);
        require(std::equal(&part->values[at], &part->values[at] + layout.colours(),
                           &whole->values[at]));
      }
    }
  }
}

void read_as_file(std::string_view bytes) {
  const std::string path = "fuzz-input-" + std::to_string(::getpid()) + ".bin";
  {
    const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "wb"), std::fclose);
    require(file && std::fwrite(bytes.data(), 1, bytes.size(), file.get()) == bytes.size());
  }
  if (bytes.size() > 8 && bytes[8] == '{' && bytes[7] == 0) {
    read_safetensors(path);
    return;
  }
  const FileKind kind = kind_of_bytes(bytes.substr(0, kSignatureBytes));
  if (kind == FileKind::kJpeg) read_crops_of_jpeg(bytes);
  // From the fuzzer's own buffer, so that a read beyond its end is seen. A large image that a few
  // bytes claim would take most of the time.
  if (is_image(kind) && !is_photo(kind)) {
    const std::optional<StoredImage> header = try_decoding(bytes, Detail::kHeader, {});
    if (header && int64_t{header->layout.height} * header->layout.width > 1 << 16) return;
    try_decoding(bytes, Detail::kPixels, {});
  }
  const Dataset data = open_dataset(path);
  describe(from_record(to_record(data.spec())));
  check_labels(data.labels(), data.size());
  Image image;
  for (const int64_t index : {int64_t{0}, data.size() - 1}) {
    data.read(index, image);
    data.name(index);
    require(std::ssize(image.pixels) == image.format.bytes());
    image.needed = [](int height, int width) { return Need{{height / 2, width / 2, 1, 1}}; };
  }
}

}  // namespace
}  // namespace simclr

extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  const std::string_view bytes(data, size);
  if (bytes.find("\x89HDF") != std::string_view::npos) return 0;
  try {
    if (bytes.starts_with("{\"")) {
      simclr::read_as_record(std::string(bytes));
    } else if (simclr::kind_of_bytes(bytes.substr(0, 8)) == simclr::FileKind::kText) {
      simclr::read_as_table(bytes);
    } else {
      simclr::read_as_file(bytes);
    }
  } catch (const simclr::InputError& error) {
    simclr::require(*error.what() != '\0');
  }
  return 0;
}

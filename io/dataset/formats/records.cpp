#include "io/dataset/formats/records.h"

#include <array>

#include "io/util/bytes.h"
#include "io/util/text.h"
#include "io/util/file_system.h"

namespace simclr {
namespace {

struct RecordFormat {
  std::string_view name;
  int side;
  int label_bytes;

  int64_t bytes() const { return label_bytes + 3 * side * side; }
};

constexpr RecordFormat kStl10{"STL-10", 96, 0};
constexpr RecordFormat kCifar10{"CIFAR-10", 32, 1};
constexpr RecordFormat kCifar100{"CIFAR-100", 32, 2};

// An official name decides, so that a cut file is not taken for another format.
const RecordFormat& format_of(const std::string& path, int64_t size) {
  const std::string name = lower_case(last_component(path));
  const RecordFormat* named = name.ends_with("_x.bin")                   ? &kStl10
                              : name.find("_batch") != std::string::npos ? &kCifar10
                                                                         : nullptr;
  if (named != nullptr && size % named->bytes() == 0) return *named;
  if (named != nullptr) {
    refuse(path,
           "is cut short: it has {} {} images of {} bytes and {} bytes of another. Download or "
           "copy it again.",
           size / named->bytes(), named->name, named->bytes(), size % named->bytes());
  }
  if (name.ends_with("_y.bin")) {
    refuse(path, "holds STL-10's labels. Give the images, the file that ends in _X.bin.");
  }
  for (const RecordFormat* format : {&kStl10, &kCifar10, &kCifar100}) {
    if (size % format->bytes() == 0) return *format;
  }
  refuse(path,
         "is cut short, or of another format: its {} bytes are not whole records of STL-10 ({}), "
         "CIFAR-10 ({}) or CIFAR-100 ({}). Download or copy it again.",
         size, kStl10.bytes(), kCifar10.bytes(), kCifar100.bytes());
}

class RecordImages : public StoredImages {
 public:
  explicit RecordImages(const std::string& path)
      : path_(path), file_(path), format_(format_of(path, file_.size())) {
    layout_ = PixelLayout::planar(format_.side, format_.side, 3);
    if (&format_ == &kStl10) layout_ = layout_.transposed();
    file_.expect_shuffled_reads();
  }

  const RecordFormat& format() const { return format_; }
  int64_t size() const override { return file_.size() / format_.bytes(); }
  bool sizes_may_vary() const override { return false; }
  std::string where(int64_t index) const override { return fmt::format("{}[{}]", path_, index); }

  void read(int64_t index, Detail detail, StoredImage& image) const override {
    image.type = kUint8;
    image.layout = layout_;
    image.full_range = true;
    if (detail == Detail::kHeader) return;
    image.values.resize(format_.bytes() - format_.label_bytes);
    file_.read(index * format_.bytes() + format_.label_bytes, image.values);
  }

  // The byte at `position` of every record, in large reads.
  std::string column(int position) const {
    constexpr int64_t kBlockRecords = 1024;
    std::string values;
    std::vector<std::byte> block;
    for (int64_t first = 0; first < size(); first += kBlockRecords) {
      block.resize(std::min(kBlockRecords, size() - first) * format_.bytes());
      file_.read(first * format_.bytes(), block);
      for (size_t at = position; at < block.size(); at += format_.bytes()) {
        values += static_cast<char>(block[at]);
      }
    }
    return values;
  }

 private:
  std::string path_;
  File file_;
  const RecordFormat& format_;
  PixelLayout layout_;
};

// One a line, from a file beside `path`; none if it is not there.
std::vector<std::string> class_names_beside(const std::string& path, std::string_view name) {
  const std::string file = path.substr(0, path.size() - last_component(path).size()).append(name);
  if (!is_readable(file)) return {};
  const std::string text = File(file).text();
  std::vector<std::string> names;
  for (std::string_view rest = trimmed(text); !rest.empty();) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    names.emplace_back(trimmed(line));
    rest = trimmed(rest.substr(line.size()));
  }
  return names;
}

StoredLabels from_bytes(std::string_view bytes) {
  StoredLabels labels;
  for (const unsigned char byte : bytes) labels.values.push_back(byte);
  return labels;
}

}  // namespace

Piece open_records(const std::string& path, Opening& opening) {
  const auto images = std::make_shared<const RecordImages>(path);
  Piece piece{.images = images, .format = std::string(images->format().name)};
  const std::string& wanted = opening.options.labels;
  const bool hundred = &images->format() == &kCifar100;
  if (&images->format() == &kStl10 ||
      !(wanted.empty() || (hundred && is_among(wanted, {"fine", "coarse"})))) {
    return piece;
  }
  const bool fine = hundred && wanted != "coarse";
  const int classes = fine ? 100 : hundred ? 20 : 10;
  piece.labels = from_bytes(opening.peers.once_a_job([&] { return images->column(fine ? 1 : 0); }));
  for (int64_t index = 0; index < images->size(); ++index) {
    if (piece.labels.values[index] < classes) continue;
    refuse(images->where(index),
           "has label {}, so the file is damaged or is not {}. Download or copy it again.",
           piece.labels.values[index], piece.format);
  }
  piece.labels.elsewhere = {0, classes - 1};
  piece.labels.names = class_names_beside(path, fine      ? "fine_label_names.txt"
                                                : hundred ? "coarse_label_names.txt"
                                                          : "batches.meta.txt");
  return piece;
}

StoredLabels read_byte_labels(const std::string& path, int64_t images) {
  const File file(path);
  if (file.size() != images) {
    refuse(path,
           "has {} labels for {} images. Name the right ones with --labels, or use --labels none.",
           file.size(), images);
  }
  StoredLabels labels = from_bytes(file.text());
  const auto [lowest, highest] = std::minmax_element(labels.values.begin(), labels.values.end());
  if (*lowest >= 1 && *highest <= 10) {
    labels.elsewhere = {1, 10};
    labels.names = class_names_beside(path, "class_names.txt");
  }
  return labels;
}

}  // namespace simclr

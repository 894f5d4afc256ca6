#include "io/dataset/formats/records.h"

#include "io/dataset/formats/axes.h"
#include "io/util/file_system.h"
#include "io/util/refuse.h"
#include "io/util/text.h"

namespace simclr {
namespace {

class RecordImages : public StoredImages {
 public:
  RecordImages(const ShardSpec& shard, const RecordFormat& format)
      : path_(shard.path),
        file_(path_),
        format_(format),
        layout_(layout_of(format.axes, std::array{format.bytes() - format.label_bytes})) {
    if (const int64_t bytes = shard.count * format.bytes(); file_.size() != bytes) {
      refuse_other_copy(path_, fmt::format("{} bytes", bytes), std::to_string(file_.size()));
    }
    file_.expect_shuffled_reads();
  }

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

}  // namespace

StoredImagesPointer open_records(const ShardSpec& shard) {
  return std::make_shared<RecordImages>(
      shard, *std::find_if(kRecordFormats.begin(), kRecordFormats.end(),
                           [&](const RecordFormat& each) { return each.name == shard.format; }));
}

std::vector<int64_t> read_record_column(const File& file, const RecordFormat& format, int position,
                                        int64_t count) {
  constexpr int64_t kBlockRecords = 1024;
  std::vector<int64_t> values;
  std::vector<std::byte> block;
  for (int64_t first = 0; first < count; first += kBlockRecords) {
    block.resize(std::min(kBlockRecords, count - first) * format.bytes());
    file.read(first * format.bytes(), block);
    for (size_t at = position; at < block.size(); at += format.bytes()) {
      values.push_back(std::to_integer<int64_t>(block[at]));
    }
  }
  return values;
}

StoredLabels read_record_labels(const std::string& path, const RecordFormat& format, bool coarse) {
  const File file(path);
  const bool hundred = &format == &kCifar100;
  const bool fine = hundred && !coarse;
  const int classes = fine ? 100 : format.classes;
  StoredLabels labels{read_record_column(file, format, fine ? 1 : 0, file.size() / format.bytes()),
                      class_names_beside(path, fine      ? "fine_label_names.txt"
                                               : hundred ? "coarse_label_names.txt"
                                                         : "batches.meta.txt"),
                      {0, classes - 1}};
  for (size_t index = 0; index < labels.values.size(); ++index) {
    if (labels.values[index] < classes) continue;
    refuse(fmt::format("{}[{}]", path, index),
           "has label {}, so the file is damaged or is not {}. Download or copy it again.",
           labels.values[index], format.name);
  }
  return labels;
}

StoredLabels read_byte_labels(const std::string& path, int64_t images) {
  const File file(path);
  if (file.size() != images) {
    refuse(path,
           "has {} labels for {} images. Name the right ones with --labels, or use --labels none.",
           file.size(), images);
  }
  StoredLabels labels;
  for (const unsigned char byte : file.text()) labels.values.push_back(byte);
  const auto [lowest, highest] = std::minmax_element(labels.values.begin(), labels.values.end());
  if (*lowest >= 1 && *highest <= 10) {
    labels.elsewhere = {1, 10};
    labels.names = class_names_beside(path, "class_names.txt");
  }
  return labels;
}

}  // namespace simclr

// Which published layout a file without a header has.
#include "io/dataset/formats/records.h"

#include "io/dataset/infer/inference.h"

namespace simclr {
namespace {

// A file without a header needs a published name, labels that fit, or the user's word.
const RecordFormat& record_format(const std::string& path, const std::string& part,
                                  Inference& inference) {
  const File file(path);
  const std::string name = lower_case(last_component(path));
  const ShardSpec* recorded = inference.recorded(path);
  const RecordFormat* named = name.ends_with("_x.bin")                   ? &kStl10
                              : name.find("_batch") != std::string::npos ? &kCifar10
                                                                         : nullptr;
  std::vector<const RecordFormat*> fitting;
  for (const RecordFormat& format : kRecordFormats) {
    if (part.empty() ? recorded != nullptr && recorded->format == format.name : part == format.part)
      named = &format;
    if (file.size() % format.bytes() == 0) fitting.push_back(&format);
  }
  if (!part.empty() && (named == nullptr || named->part != part)) {
    refuse(path, "has no parts. Leave out ':{}', or give its folder.", part);
  }
  if (named != nullptr && file.size() % named->bytes() != 0) {
    refuse(path,
           "is cut short: it has {} {} images of {} bytes and {} bytes of another. Download or "
           "copy it again.",
           file.size() / named->bytes(), named->name, named->bytes(), file.size() % named->bytes());
  }
  if (named == &kStl10 && part.empty() && hints_of(name).split.empty()) {
    inference.warn(path + ": is read as STL-10 for its name alone. Add :stl10 to confirm that.");
  }
  if (named != nullptr) return *named;
  if (name.ends_with("_y.bin")) {
    refuse(path, "holds STL-10's labels. Give the images, the file that ends in _X.bin.");
  }
  if (fitting.empty()) {
    refuse(path,
           "is cut short, or of another format: its {} bytes are not whole records of STL-10 ({}), "
           "CIFAR-10 ({}) or CIFAR-100 ({}). Download or copy it again.",
           file.size(), kStl10.bytes(), kCifar10.bytes(), kCifar100.bytes());
  }
  if (inference.legacy()) return *fitting.front();
  Paths choices;
  for (const RecordFormat* format : fitting) choices.push_back(fmt::format(":{}", format->part));
  std::erase_if(fitting, [&](const RecordFormat* format) {
    const std::vector<int64_t> labels =
        read_record_column(file, *format, 0, std::min<int64_t>(file.size() / format->bytes(), 256));
    return *std::max_element(labels.begin(), labels.end()) >= format->classes;
  });
  if (fitting.size() == 1 && choices.size() == 1) return *fitting.front();
  refuse(path,
         "has no header, and neither its name nor its content shows its format. If it is laid out "
         "as STL-10 or CIFAR is, say so after the path ({} would fit); save other pixels with "
         "numpy.save.",
         listed(choices));
}

}  // namespace

Shard find_records(const std::string& path, const std::string& part, Inference& inference) {
  const RecordFormat& format = record_format(path, part, inference);
  Shard shard{{.storage = Storage::kRecords,
               .format = std::string(format.name),
               .axes = std::string(format.axes),
               .count = File(path).size() / format.bytes()}};
  const std::string& wanted = inference.options.labels;
  if (format.label_bytes > 0 &&
      (wanted.empty() || (&format == &kCifar100 && is_among(wanted, {"fine", "coarse"})))) {
    shard.labels = read_record_labels(path, format, wanted == "coarse");
  }
  return shard;
}

}  // namespace simclr

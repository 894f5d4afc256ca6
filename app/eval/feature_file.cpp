#include "app/eval/feature_file.h"

#include <fmt/format.h>

#include "io/dataset/labels/written_labels.h"
#include "io/hdf5/file.h"
#include "io/util/atomic_file.h"
#include "io/util/writable_file.h"

namespace simclr {
namespace {

namespace fs = std::filesystem;

std::vector<int64_t> labels_of(const Dataset& dataset) {
  std::vector<int64_t> labels;
  labels.reserve(dataset.labels().values.size());
  for (const int32_t label : dataset.labels().values)
    labels.push_back(written_label(dataset.labels(), label));
  return labels;
}

std::vector<std::string> names_of(const Dataset& dataset) {
  std::vector<std::string> names(dataset.name(0).empty() ? 0 : dataset.size());
  for (int64_t i = 0; i < std::ssize(names); ++i) names[i] = dataset.name(i);
  return names;
}

class Hdf5Features final : public FeatureFile {
 public:
  Hdf5Features(const fs::path& path, const Dataset& dataset, int width)
      : dataset_(dataset), file_(Hdf5File::create(path)) {
    file_.reserve<float>("features", {dataset.size(), width});
  }

  void write(int64_t first_row, std::span<const float> values) override {
    file_.write_rows("features", first_row, values);
  }

  std::vector<fs::path> finish() override {
    if (const std::vector<int64_t> labels = labels_of(dataset_); !labels.empty()) {
      file_.write("labels", std::span(labels), {dataset_.size()});
    }
    if (const auto names = written_class_names(dataset_.labels()); !names.empty())
      file_.write_strings("class_names", names);
    if (const std::vector<std::string> names = names_of(dataset_); !names.empty())
      file_.write_strings("names", names);
    file_.close();
    return {};
  }

 private:
  const Dataset& dataset_;
  Hdf5File file_;
};

// Of format version 1, padded so that the values start at a multiple of 64 bytes.
std::string numpy_header(std::string_view type, std::string_view shape) {
  constexpr size_t kPrefixBytes = 10;
  std::string table =
      fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}", type, shape);
  table.resize((kPrefixBytes + table.size() + 64) / 64 * 64 - kPrefixBytes - 1, ' ');
  table += '\n';
  return std::string("\x93NUMPY\x01") + '\0' + static_cast<char>(table.size() % 256) +
         static_cast<char>(table.size() / 256) + table;
}

// As bytes, since file names are.
std::string numpy_strings(std::span<const std::string> texts) {
  size_t length = 1;
  for (const std::string& text : texts) length = std::max(length, text.size());
  std::string file = numpy_header(fmt::format("|S{}", length), fmt::format("{},", texts.size()));
  for (const std::string& text : texts) file.append(text).append(length - text.size(), '\0');
  return file;
}

fs::path companion(fs::path target, std::string_view array) {
  return target.replace_extension(fmt::format(".{}.npy", array));
}

class NumpyFeatures final : public FeatureFile {
 public:
  NumpyFeatures(fs::path target, const fs::path& temporary, const Dataset& dataset, int width)
      : target_(std::move(target)),
        dataset_(dataset),
        row_bytes_(int64_t{sizeof(float)} * width),
        header_(numpy_header("<f4", fmt::format("{}, {}", dataset.size(), width))),
        file_(temporary) {
    file_.write(0, header_);
  }

  void write(int64_t first_row, std::span<const float> values) override {
    file_.write(std::ssize(header_) + first_row * row_bytes_, std::as_bytes(values));
  }

  std::vector<fs::path> finish() override {
    file_.close();
    std::vector<fs::path> written;
    const auto add = [&](std::string_view array, std::string_view content) {
      write_atomically(written.emplace_back(companion(target_, array)), content);
    };
    if (const std::vector<int64_t> labels = labels_of(dataset_); !labels.empty()) {
      add("labels", numpy_header("<i8", fmt::format("{},", labels.size()))
                        .append(reinterpret_cast<const char*>(labels.data()),
                                std::span(labels).size_bytes()));
    }
    if (const auto names = written_class_names(dataset_.labels()); !names.empty())
      add("class_names", numpy_strings(names));
    if (const std::vector<std::string> names = names_of(dataset_); !names.empty())
      add("names", numpy_strings(names));
    return written;
  }

 private:
  fs::path target_;
  const Dataset& dataset_;
  int64_t row_bytes_;
  std::string header_;
  WritableFile file_;
};

}  // namespace

std::unique_ptr<FeatureFile> FeatureFile::create(const fs::path& target, const fs::path& temporary,
                                                 const Dataset& dataset, int width) {
  if (target.extension() == ".npy")
    return std::make_unique<NumpyFeatures>(target, temporary, dataset, width);
  return std::make_unique<Hdf5Features>(temporary, dataset, width);
}

std::vector<fs::path> FeatureFile::companions(const fs::path& target) {
  if (target.extension() != ".npy") return {};
  return {companion(target, "labels"), companion(target, "class_names"),
          companion(target, "names")};
}

}  // namespace simclr

#include "app/train/resume.h"

#include <fmt/format.h>
#include <zlib.h>

#include "io/dataset/spec_json.h"

namespace simclr {
namespace {

template <class T>
uLong checksum(const std::vector<T>& values, uLong sum = 0) {
  if (values.empty()) return sum;  // zlib answers a null buffer with the initial value
  return crc32_z(sum, reinterpret_cast<const Bytef*>(values.data()), values.size() * sizeof(T));
}

}  // namespace

std::string_view fingerprint_part(std::string_view fingerprint, std::string_view key) {
  const size_t at = fingerprint.find(key);
  if (at == std::string_view::npos) return {};
  fingerprint.remove_prefix(at + key.size());
  return fingerprint.substr(0, fingerprint.find(' '));
}

SavedState new_state(const TrainConfig& config, const Subset& data, const Weights* initial) {
  const Dataset& dataset = data.dataset;
  std::string fingerprint = dataset.fingerprint();
  if (config.make_objective()->spec().needs_labels) {
    const std::vector<int64_t> chosen(data.images.begin(), data.images.end());
    fingerprint +=
        fmt::format("{}{:08x}", kLabelsKey, checksum(dataset.labels().values, checksum(chosen)));
  }
  if (initial != nullptr) {
    fingerprint += fmt::format("{}{:08x}", kWeightsKey,
                               checksum(initial->running, checksum(initial->trained)));
  }
  return {.config = config,
          .data_fingerprint = fingerprint,
          .data_description = dataset.description(),
          .data_record = to_record(dataset.spec())};
}

std::vector<std::string> differences(const SavedState& saved, const SavedState& wanted,
                                     std::string_view data_option) {
  std::vector<std::string> found = wanted.config.differences_from(saved.config);
  const auto differs = [&](std::string_view key) {
    const std::string_view was = fingerprint_part(saved.data_fingerprint, key);
    const std::string_view now = fingerprint_part(wanted.data_fingerprint, key);
    // Only another objective lacks a later part, and that is reported already.
    return was != now && (key.empty() || (!was.empty() && !now.empty()));
  };
  if (differs("")) {
    found.push_back(fmt::format("{} holds other images ({}; was {})", data_option,
                                wanted.data_description, saved.data_description));
  } else if (differs(kLabelsKey)) {
    found.push_back(fmt::format("other labels or other labelled images of {}", data_option));
  }
  if (differs(kWeightsKey)) found.emplace_back("other weights in --from");
  return found;
}

}  // namespace simclr

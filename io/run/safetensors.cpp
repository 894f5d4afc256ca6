#include "io/run/safetensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>
#include <span>

#include "io/util/atomic_file.h"
#include "io/util/bytes.h"
#include "io/util/file_system.h"
#include "io/util/input_error.h"
#include "io/util/writable_file.h"
#include "kernels/math/bfloat.h"
#include "kernels/math/half.h"

namespace simclr {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr uint64_t kLargestHeader = 100'000'000;  // the format's own limit

// One tensor's place in the file, checked against the file's size.
class Entry {
 public:
  Entry(std::string name, const nlohmann::json& entry, uint64_t data_start, uint64_t data_bytes)
      : name(std::move(name)),
        type(entry.at("dtype")),
        shape(entry.at("shape").get<std::vector<int64_t>>()) {
    const auto [begin, end] = entry.at("data_offsets").get<std::pair<uint64_t, uint64_t>>();
    if (begin > end || end > data_bytes)
      throw InputError(this->name + " lies outside the file, which may be cut short");
    start_ = data_start + begin;
    bytes_ = end - begin;
  }

  template <class T>
  std::vector<T> read(const File& file) const {
    double count = 1;  // cannot overflow
    for (const int64_t side : shape) count *= side < 0 ? NAN : static_cast<double>(side);
    if (count * sizeof(T) != static_cast<double>(bytes_))
      throw InputError(name + " does not have the size of its shape");
    std::vector<T> values(bytes_ / sizeof(T));
    file.read(start_, std::as_writable_bytes(std::span(values)));
    return values;
  }

  template <class T, class Widen>
  NamedTensor tensor(const File& file, const Widen& widen) const {
    const std::vector<T> stored = read<T>(file);
    NamedTensor result{name, shape, std::vector<float>(stored.size())};
    std::transform(stored.begin(), stored.end(), result.values.begin(), widen);
    return result;
  }

  std::string name;
  std::string type;
  std::vector<int64_t> shape;

 private:
  uint64_t start_;
  uint64_t bytes_;
};

Safetensors read_contents(const File& file) {
  const uint64_t file_bytes = file.size();
  uint64_t header_bytes = 0;
  if (file_bytes >= 8) file.read(0, std::as_writable_bytes(std::span(&header_bytes, 1)));
  if (file_bytes < 8 || header_bytes > std::min(kLargestHeader, file_bytes - 8)) {
    throw InputError(
        "its header is damaged. A PyTorch .pt or .pth file must first be saved with "
        "safetensors.torch.save_file");
  }
  std::string text(header_bytes, '\0');
  file.read(8, std::as_writable_bytes(std::span(text)));
  const nlohmann::json header = nlohmann::json::parse(text);
  if (!header.is_object()) throw InputError("its header is not a table");

  Safetensors contents;
  for (const auto& [name, description] : header.items()) {
    if (name == "__metadata__") {
      if (!description.is_null()) description.get_to(contents.metadata);
      continue;
    }
    const Entry entry(name, description, 8 + header_bytes, file_bytes - 8 - header_bytes);
    const auto narrow = [](double value) { return static_cast<float>(value); };
    const auto widen_bf16 = [](uint16_t bits) { return from_bf16(bits); };
    if (entry.type == "F32") contents.tensors[name] = {name, entry.shape, entry.read<float>(file)};
    if (entry.type == "F64") contents.tensors[name] = entry.tensor<double>(file, narrow);
    if (entry.type == "F16") contents.tensors[name] = entry.tensor<uint16_t>(file, from_fp16);
    if (entry.type == "BF16") contents.tensors[name] = entry.tensor<uint16_t>(file, widen_bf16);
    if (entry.type == "I64" && entry.shape.empty())
      contents.counters[name] = entry.read<int64_t>(file)[0];
    if (!contents.tensors.contains(name) && !contents.counters.contains(name))
      contents.unread.push_back(name);
  }
  return contents;
}

}  // namespace

void write_safetensors(const std::filesystem::path& path, const Safetensors& contents) {
  nlohmann::json header{{"__metadata__", contents.metadata}};
  std::vector<std::span<const std::byte>> buffers;
  size_t end = 0;
  const auto add = [&](const std::string& name, const char* type, const std::vector<int64_t>& shape,
                       std::span<const std::byte> bytes) {
    header[name] = {{"dtype", type}, {"shape", shape}, {"data_offsets", {end, end + bytes.size()}}};
    end += buffers.emplace_back(bytes).size();
  };
  // The wider type comes first, so that every tensor is aligned.
  for (const auto& counter : contents.counters)
    add(counter.first, "I64", {}, std::as_bytes(std::span(&counter.second, 1)));
  for (const auto& [name, tensor] : contents.tensors)
    add(name, "F32", tensor.shape, std::as_bytes(std::span(tensor.values)));
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const uint64_t header_bytes = text.size();
  buffers.insert(buffers.begin(),
                 {std::as_bytes(std::span(&header_bytes, 1)), std::as_bytes(std::span(text))});

  write_atomically(path, [&](const std::filesystem::path& temporary) {
    WritableFile file(temporary);
    int64_t offset = 0;
    for (const auto buffer : buffers) {
      file.write(offset, buffer);
      offset += std::ssize(buffer);
    }
    file.close();
  });
}

Safetensors read_safetensors(const std::filesystem::path& path) {
  const File file(path);
  try {
    return read_contents(file);
  } catch (const FileAccessError&) {
    throw;
  } catch (const InputError& cause) {
    throw InputError(
        fmt::format("{} is not a whole safetensors file: {}", path.string(), cause.what()));
  } catch (const nlohmann::json::exception&) {
    throw InputError(fmt::format(
        "{} is not a whole safetensors file: its header is damaged; fetch or export it again",
        path.string()));
  }
}

}  // namespace simclr

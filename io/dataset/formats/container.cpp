#include "io/dataset/formats/container.h"

#include <utf8proc.h>

#include <array>

#include "io/dataset/formats/hdf5_container.h"
#include "io/dataset/formats/numpy_container.h"
#include "io/util/limits.h"

namespace simclr {
namespace {

int64_t bounded_product(int64_t left, int64_t right) {
  constexpr int64_t kBound = int64_t{1} << 60;
  int64_t product = 0;
  const bool overflows = __builtin_mul_overflow(left, right, &product);
  return overflows || product < 0 ? kBound : std::min(product, kBound);
}

void append_utf8(uint32_t code, std::string& text) {
  constexpr int32_t kReplacement = 0xfffd;
  const auto point = static_cast<int32_t>(code);
  std::array<uint8_t, 4> bytes{};
  const auto count =
      utf8proc_encode_char(utf8proc_codepoint_valid(point) ? point : kReplacement, bytes.data());
  text.append(bytes.begin(), bytes.begin() + count);
}

}  // namespace

int64_t ArrayInfo::row_elements() const {
  int64_t count = 1;
  for (size_t axis = 1; axis < shape.size(); ++axis) count = bounded_product(count, shape[axis]);
  return count;
}

int64_t ArrayInfo::row_bytes() const { return bounded_product(row_elements(), type.bytes); }
int64_t ArrayInfo::bytes() const { return bounded_product(row_bytes(), rows()); }

std::string ArrayInfo::describe() const {
  if (!unread.empty() && rows() == 0) return std::string(unread);
  std::string sizes;
  for (const int64_t size : shape) sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  return fmt::format("{} [{}]", unread.empty() ? type.name() : std::string(unread), sizes);
}

std::string Container::where(std::string_view array) const {
  return array.empty() ? path_ : fmt::format("{}:{}", path_, array);
}

void Container::check_read_size(const ArrayInfo& array, int64_t bytes) const {
  if (bytes > kMaxReadBytes) {
    refuse(where(array.name),
           "is {}, so {} would be read in one piece; the limit is {}. Check that it is the right "
           "array.",
           array.describe(), describe_bytes(bytes), describe_bytes(kMaxReadBytes));
  }
}

std::vector<std::string> Container::read_strings(const ArrayInfo& array,
                                                 OpenContext* context) const {
  std::vector<std::byte> bytes;
  const ElementType type = read_all(array.name, bytes, context).type;
  std::vector<std::string> strings;
  for (size_t at = 0; at < bytes.size(); at += type.bytes) {
    strings.push_back(decode_text(std::span(bytes).subspan(at, type.bytes), type));
  }
  return strings;
}

std::vector<double> Container::read_numbers(const ArrayInfo& array, OpenContext* context) const {
  std::vector<std::byte> bytes;
  const ElementType stored = read_all(array.name, bytes, context).type;
  if (!stored.is_number()) refuse(where(array.name), "does not hold numbers. Name another array.");
  std::vector<double> numbers(bytes.size() / stored.bytes);
  with_numbers(bytes.data(), make_native(bytes, stored), [&](auto load) {
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = load(i);
  });
  return numbers;
}

void refuse_unread(const std::string& where, const ArrayInfo& array) {
  refuse(where, "holds {}, which are not read. Save it as a plain array of numbers or strings.",
         array.unread);
}

std::string decode_text(std::span<const std::byte> element, const ElementType& type) {
  std::string text;
  if (type.kind == ElementType::Kind::kWideText) {
    for (; element.size() >= 4; element = element.subspan(4)) {
      uint32_t code = 0;
      std::memcpy(&code, element.data(), 4);
      append_utf8(type.swapped ? __builtin_bswap32(code) : code, text);
    }
  } else {
    text = as_text(element);
  }
  return text.substr(0, text.find('\0'));
}

std::shared_ptr<const Container> open_container(const std::string& path, FileKind kind) {
  switch (kind) {
    case FileKind::kHdf5:
      return open_hdf5_container(path);
    case FileKind::kNumpy:
    case FileKind::kIdx:
      return open_single_array(path);
    case FileKind::kZip:
      return open_npz(path);
    default:
      return nullptr;
  }
}

}  // namespace simclr

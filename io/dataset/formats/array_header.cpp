#include "io/dataset/formats/array_header.h"

#include <charconv>

#include "io/util/file_kind.h"
#include "io/util/refuse.h"
#include "io/util/text.h"

namespace simclr {
namespace {

using Kind = ElementType::Kind;

constexpr int64_t kMaxHeaderBytes = 1 << 20;
constexpr size_t kMaxRank = 32;
constexpr bool kBigEndianHost = std::endian::native == std::endian::big;

[[noreturn]] void refuse_header(const std::string& where) {
  refuse(where, "has a damaged or incomplete header. Save or copy it again.");
}

std::string take(const Stream& stream, int64_t count, const std::string& where) {
  std::string bytes(count, '\0');
  if (stream(std::as_writable_bytes(std::span(bytes))) != bytes.size()) refuse_header(where);
  return bytes;
}

int64_t big_endian_number(std::string_view bytes) {
  int64_t number = 0;
  for (const unsigned char byte : bytes) number = number << 8 | byte;
  return number;
}

ArrayHeader read_idx(const std::string& start, const Stream& stream, const std::string& where) {
  constexpr ElementType kTypes[] = {{Kind::kUnsigned, 1}, {Kind::kSigned, 1}, {Kind::kOther, 1},
                                    {Kind::kSigned, 2},   {Kind::kSigned, 4}, {Kind::kFloat, 4},
                                    {Kind::kFloat, 8}};
  const int rank = static_cast<unsigned char>(start[3]);
  ArrayHeader header{.array = {.type = kTypes[start[2] - 8]}, .bytes = 4 + 4 * rank};
  header.array.type.swapped = header.array.type.bytes > 1 && !kBigEndianHost;
  const std::string sizes = start.substr(4) + take(stream, 4 * (rank - 1), where);
  for (int axis = 0; axis < rank; ++axis) {
    header.array.shape.push_back(big_endian_number(sizes.substr(4 * axis, 4)));
  }
  return header;
}

// What follows a key in the Python dictionary that the header is.
std::string_view value_of(std::string_view text, const std::string& key, const std::string& where) {
  for (const char quote : {'\'', '"'}) {
    const size_t at = text.rfind(quote + key + quote);
    if (at == std::string_view::npos) continue;
    const std::string_view rest = trimmed(text.substr(at + key.size() + 2));
    if (rest.starts_with(':')) return trimmed(rest.substr(1));
  }
  refuse_header(where);
}

// From a quoted code such as '<f4'.
ElementType parse_type(std::string_view text) {
  constexpr ElementType kUnknown{Kind::kOther, 1};
  if (text.starts_with('u')) text.remove_prefix(1);  // Python 2's unicode literal
  if (text.size() < 4 || (text[0] != '\'' && text[0] != '"')) return kUnknown;
  text.remove_prefix(1);
  const bool swapped = text[0] == (kBigEndianHost ? '<' : '>');
  if (std::string_view("<>|=").find(text[0]) != std::string_view::npos) text.remove_prefix(1);
  int size = 0;
  std::from_chars(text.data() + 1, text.data() + text.size(), size);
  if (size < 1) return kUnknown;
  if (text[0] == 'S') return {Kind::kText, size};
  if (text[0] == 'V') return {Kind::kOpaque, size};
  if (text[0] == 'U') return {Kind::kWideText, int64_t{4} * size, swapped};
  if (size != 1 && size != 2 && size != 4 && size != 8) return kUnknown;
  if (text[0] == 'u' || text[0] == 'b') return {Kind::kUnsigned, size, swapped && size > 1};
  if (text[0] == 'i') return {Kind::kSigned, size, swapped && size > 1};
  return text[0] == 'f' && size > 1 ? ElementType{Kind::kFloat, size, swapped} : kUnknown;
}

// What a type holds that parse_type() does not know.
std::string_view unread_content(std::string_view text) {
  if (text.starts_with('[')) return "records";
  const size_t code = text.find_first_not_of("u'\"<>|=");
  switch (code < text.size() ? text[code] : '\0') {
    case 'O':
      return "pickled objects";
    case 'c':
      return "complex numbers";
    case 'f':
      return "floats of an unusual size";
    case 'M':
    case 'm':
      return "dates or durations";
    default:
      return "values of an unknown type";
  }
}

// From a tuple such as (60000L, 28L, 28L), as Python 2 wrote it, or (5,).
std::vector<int64_t> parse_shape(std::string_view text, const std::string& where) {
  if (!text.starts_with('(')) refuse_header(where);
  std::vector<int64_t> shape;
  for (text = trimmed(text.substr(1)); !text.starts_with(')');) {
    int64_t size = -1;
    const char* end = std::from_chars(text.data(), text.data() + text.size(), size).ptr;
    if (size < 0 || shape.size() == kMaxRank) refuse_header(where);
    shape.push_back(size);
    text.remove_prefix(end - text.data());
    if (text.starts_with('L')) text.remove_prefix(1);
    text = trimmed(text);
    if (text.starts_with(',')) text = trimmed(text.substr(1));
  }
  return shape;
}

ArrayHeader read_numpy(const std::string& start, const Stream& stream, const std::string& where) {
  const int version = static_cast<unsigned char>(start[6]);
  if (version < 1 || version > 3) {
    refuse(where, "has version {} of NumPy's format, and 1 to 3 are read. Save it as HDF5.",
           version);
  }
  std::string length = take(stream, version == 1 ? 2 : 4, where);
  std::reverse(length.begin(), length.end());
  if (big_endian_number(length) > kMaxHeaderBytes) refuse_header(where);
  const std::string text = take(stream, big_endian_number(length), where);
  const std::string_view order = value_of(text, "fortran_order", where);
  if (!order.starts_with("True") && !order.starts_with("False")) refuse_header(where);
  const std::string_view code = value_of(text, "descr", where);
  const ElementType type = parse_type(code);
  return {.array = {.shape = parse_shape(value_of(text, "shape", where), where),
                    .type = type,
                    .unread = type.kind == Kind::kOther ? unread_content(code) : ""},
          .fortran_order = order.starts_with("True"),
          .bytes = std::ssize(start) + std::ssize(length) + std::ssize(text)};
}

}  // namespace

ArrayHeader read_array_header(const Stream& stream, const std::string& where) {
  const std::string start = take(stream, 8, where);
  const FileKind kind = kind_of_bytes(start);
  if (kind == FileKind::kIdx) return read_idx(start, stream, where);
  if (kind != FileKind::kNumpy) refuse_header(where);
  return read_numpy(start, stream, where);
}

}  // namespace simclr

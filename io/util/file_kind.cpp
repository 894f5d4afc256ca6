#include "io/util/file_kind.h"

#include <algorithm>
#include <array>

#include "io/util/bytes.h"
#include "io/util/other_formats.h"
#include "io/util/refuse.h"
#include "io/util/text.h"

namespace simclr {
namespace {

using namespace std::string_view_literals;

constexpr int64_t kHeadBytes = 1024;
constexpr std::string_view kHdf5Signature = "\x89HDF\r\n\x1a\n";

bool is_text(std::string_view head) {
  return std::all_of(head.begin(), head.end(), [](unsigned char byte) {
    return byte >= ' ' || byte == '\t' || byte == '\n' || byte == '\r';
  });
}

bool is_idx(std::string_view head) {
  return head.size() >= 8 && head.starts_with("\0\0"sv) &&
         "\x08\x09\x0b\x0c\x0d\x0e"sv.find(head[2]) != std::string_view::npos && head[3] >= 1 &&
         head[3] <= 4;
}

}  // namespace

// After a user block, as MATLAB writes one, the signature is at 512, 1024, 2048...
std::optional<int64_t> find_hdf5_signature(const File& file) {
  std::array<std::byte, kHdf5Signature.size()> found{};
  for (int64_t offset = 0; offset + std::ssize(found) <= file.size();
       offset = std::max<int64_t>(512, 2 * offset)) {
    file.read(offset, found);
    if (as_text(found) == kHdf5Signature) return offset;
  }
  return std::nullopt;
}

FileKind kind_of_bytes(std::string_view head) {
  if (head.starts_with("\xff\xd8\xff")) return FileKind::kJpeg;
  if (head.starts_with("\x89PNG\r\n\x1a\n")) return FileKind::kPng;
  if (head.starts_with("\x93NUMPY")) return FileKind::kNumpy;
  if (head.starts_with("PK\x03\x04") || head.starts_with("PK\x05\x06")) return FileKind::kZip;
  if (is_idx(head)) return FileKind::kIdx;
  return is_text(head) ? FileKind::kText : FileKind::kUnknown;
}

std::string_view explain_mistake(std::string_view head) {
  if (head.empty()) return "is empty. Download or copy it again";
  return explain_other_format(head, /*may_be_data=*/is_text(head));
}

FileKind kind_of_file(const std::string& path) {
  const File file(path);
  if (find_hdf5_signature(file)) return FileKind::kHdf5;
  std::string head = file.head(kHeadBytes);
  const bool compressed = head.starts_with("\x1f\x8b\x08");
  if (compressed) {
    head.resize(kHeadBytes);
    head.resize(open_stream(path)(std::as_writable_bytes(std::span(head))));
  }
  const FileKind kind = kind_of_bytes(head);
  if (kind == FileKind::kNumpy || kind == FileKind::kIdx) return kind;
  // STL-10 and CIFAR have no header, so their files can begin with anything.
  const bool may_be_pixels = !head.empty() && extension_of(path) == "bin";
  std::string_view mistake = explain_marker_file(last_component(path));
  if (mistake.empty()) {
    mistake =
        may_be_pixels ? explain_other_format(head, /*may_be_data=*/true) : explain_mistake(head);
  }
  if (!mistake.empty()) refuse(path, "{}.", mistake);
  if (compressed) refuse(path, "is compressed with gzip. Unpack it first, with gunzip.");
  return kind;
}

}  // namespace simclr

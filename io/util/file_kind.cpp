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

bool has_at(std::string_view head, size_t offset, std::string_view bytes) {
  return head.size() > offset && head.substr(offset).starts_with(bytes);
}

bool is_tiff(std::string_view head) {
  return head.starts_with("II*\0"sv) || head.starts_with("MM\0*"sv) ||
         head.starts_with("II+\0\x08\0"sv) || head.starts_with("MM\0+\0\x08"sv);
}

// Older systems write no preamble. The file then starts with one of the first elements of group 2
// or 8, and with that element's type or short length.
bool is_bare_dicom(std::string_view head) {
  if (head.size() < 8 || head[1] != 0 || head[3] != 0) return false;
  const bool is_first = (head[0] == 2 && head[2] == 0) ||
                        (head[0] == 8 && "\0\x05\x08\x12\x16"sv.find(head[2]) != head.npos);
  return is_first && (is_among(head.substr(4, 2), {"UL", "CS", "DA", "UI"}) ||
                      (head[4] != 0 && head[4] % 2 == 0 && has_at(head, 5, "\0\0\0"sv)));
}

}  // namespace

ImageKinds ImageKinds::all() {
  ImageKinds kinds;
  kinds.bits_ = (1U << kImageFormats.size()) - 1;
  return kinds;
}

std::string ImageKinds::names() const {
  std::string text;
  for (size_t i = 0; i < kImageFormats.size(); ++i) {
    if ((bits_ >> i & 1) == 0) continue;
    if (!text.empty()) text += bits_ >> i > 1 ? ", " : " and ";
    text += kImageFormats[i];
  }
  return text;
}

FileKind image_kind_of_extension(std::string_view extension) {
  if (is_among(extension, {"jpg", "jpeg", "jpe", "jfif"})) return FileKind::kJpeg;
  if (extension == "png") return FileKind::kPng;
  if (extension == "webp") return FileKind::kWebp;
  if (is_among(extension, {"tif", "tiff"})) return FileKind::kTiff;
  return is_among(extension, {"dcm", "dicom"}) ? FileKind::kDicom : FileKind::kUnknown;
}

std::string explain_missing_library(FileKind kind) {
  const std::string_view libraries = kind == FileKind::kWebp    ? "libwebp"
                                     : kind == FileKind::kTiff  ? "libtiff 4.5 and pugixml"
                                     : kind == FileKind::kDicom ? "DCMTK, OpenJPEG and libdeflate"
                                                                : "libarchive";
  return fmt::format(
      "is {}, which needs {}, and this build is without that format. Run scripts/setup, and build "
      "again",
      is_image(kind) ? kImageFormats[static_cast<int>(kind)] : "a tar archive", libraries);
}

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
  // A tar starts with a name, and a DICOM preamble may hold a TIFF header.
  if (has_at(head, 257, "ustar\0"sv) || has_at(head, 257, "ustar  \0"sv)) return FileKind::kTar;
  if ((has_at(head, 128, "DICM") && has_at(head, 133, "\0"sv)) || is_bare_dicom(head))
    return FileKind::kDicom;
  if (is_tiff(head)) return FileKind::kTiff;
  if (head.starts_with("RIFF") && has_at(head, 8, "WEBP")) return FileKind::kWebp;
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
  if (may_be_pixels && !compressed && is_bare_dicom(head)) return FileKind::kUnknown;
  if (kind == FileKind::kTar && compressed) {
    refuse(path,
           "is a compressed tar archive, whose images cannot be read by offset. Unpack it with "
           "gunzip, and give the .tar, or with tar -xf, and give the folder.");
  }
  if (!compressed && (kind == FileKind::kTar || is_image(kind))) return kind;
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

#include "io/util/file_kind.h"

#include <algorithm>
#include <array>

#include "io/util/bytes.h"
#include "io/util/text.h"
#include "io/util/refuse.h"

namespace simclr {
namespace {

using namespace std::string_view_literals;

constexpr int64_t kHeadBytes = 1024;
constexpr std::string_view kHdf5Signature = "\x89HDF\r\n\x1a\n";

struct Mistake {
  size_t offset;
  std::string_view signature;
  std::string_view explanation;
};

constexpr std::string_view kArchive = "is an archive. Unpack it, and give the folder";
constexpr std::string_view kPickle =
    "is a Python pickle, which only Python can read. For CIFAR, download the binary version "
    "(cifar-10-binary.tar.gz); save anything else with numpy.save";
constexpr std::string_view kOtherImage = "is an image but not JPEG or PNG. Convert it to PNG";
constexpr std::array kMistakes{
    Mistake{257, "ustar", kArchive},
    Mistake{0,
            "\xfd"
            "7zXZ",
            kArchive},
    Mistake{4, "1AY&SY", kArchive},            // bzip2
    Mistake{0, "\x28\xb5\x2f\xfd", kArchive},  // zstd
    Mistake{0, "7z\xbc\xaf", kArchive},
    Mistake{0, "Rar!\x1a", kArchive},
    Mistake{128, "DICM", "is DICOM, which is not read. Convert it to 16-bit PNG or to HDF5"},
    Mistake{0, "version https://git-lfs", "is a Git LFS pointer, not the data. Run git lfs pull"},
    Mistake{0, "MATLAB 5.0", "is an old MATLAB file. Save it again with -v7.3, which is HDF5"},
    Mistake{0, "\x0e\x03\x13\x01", "is HDF4. Convert it with h4toh5"},
    Mistake{0, "PAR1", "is Parquet, which is not read. Export its images to a folder"},
    Mistake{0, "II*\0"sv, kOtherImage},
    Mistake{0, "MM\0*"sv, kOtherImage},
    Mistake{0, "GIF8", kOtherImage},
    Mistake{8, "WEBP", kOtherImage},
};

bool is_pickle(std::string_view head) {
  if (head.size() < 3 || head[0] != '\x80') return false;
  if (head[1] == 4 || head[1] == 5) return head[2] == '\x95';
  return (head[1] == 2 || head[1] == 3) && "}](c\x8a"sv.find(head[2]) != std::string_view::npos;
}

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

// After a user block, as MATLAB writes one, the signature is at 512, 1024, 2048...
bool has_hdf5_signature(const File& file) {
  std::array<std::byte, kHdf5Signature.size()> found{};
  for (int64_t offset = 0; offset + std::ssize(found) <= file.size();
       offset = std::max<int64_t>(512, 2 * offset)) {
    file.read(offset, found);
    if (as_text(found) == kHdf5Signature) return true;
  }
  return false;
}

}  // namespace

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
  for (const Mistake& mistake : kMistakes) {
    if (head.size() > mistake.offset &&
        head.substr(mistake.offset).starts_with(mistake.signature)) {
      return mistake.explanation;
    }
  }
  if (is_pickle(head)) return kPickle;
  const std::string start = lower_case(trimmed(head.substr(0, 64)));
  if (start.starts_with("<!doctype html") || start.starts_with("<html") ||
      start.starts_with("<?xml")) {
    return "is an HTML or XML page, probably the error from a failed download. Download it again";
  }
  return {};
}

FileKind kind_of_file(const std::string& path) {
  const File file(path);
  if (has_hdf5_signature(file)) return FileKind::kHdf5;
  std::string head = file.head(kHeadBytes);
  const bool compressed = head.starts_with("\x1f\x8b\x08");
  if (compressed) {
    head.resize(kHeadBytes);
    head.resize(open_stream(path)(std::as_writable_bytes(std::span(head))));
  }
  const FileKind kind = kind_of_bytes(head);
  if (kind == FileKind::kNumpy || kind == FileKind::kIdx) return kind;
  if (const std::string_view mistake = explain_mistake(head); !mistake.empty()) {
    refuse(path, "{}.", mistake);
  }
  if (compressed) refuse(path, "is compressed with gzip. Unpack it first, with gunzip.");
  return kind;
}

}  // namespace simclr

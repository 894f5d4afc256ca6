#include "io/util/other_formats.h"

#include <cstdint>
#include <sstream>
#include <string>

#include "io/util/text.h"

namespace simclr {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view bytes;
  std::string_view explanation;
};

constexpr std::string_view kArchive =
    "is a compressed archive. Unpack it, and give the folder or the uncompressed .tar";
constexpr std::string_view kPickle =
    "is a Python pickle, which only Python can read. For CIFAR, download the binary version "
    "(cifar-10-binary.tar.gz); save anything else with numpy.save";
constexpr std::string_view kJpeg2000 = "is a JPEG 2000 image, which is not read. Convert it to PNG";
constexpr std::string_view kJpegXl = "is a JPEG XL image, which is not read. Convert it to PNG";
constexpr std::string_view kHeif = "is a HEIC or AVIF image, which is not read. Convert it to PNG";
constexpr std::string_view kVideo = "is a video, which is not read. Export its frames to a folder";
constexpr std::string_view kNifti = "is NIfTI, which is not read. Save its slices with numpy.save";
constexpr std::string_view kNetCdf =
    "is classic netCDF, which is not read. Convert it with nccopy -k nc4, which writes HDF5";
constexpr std::string_view kArrow =
    "is Arrow or Feather, which is not read. Export its images to a folder";
constexpr std::string_view kLmdb =
    "is an LMDB database, which is not read. Export its images to a folder";

// The first that matches counts.
constexpr Signature kSignatures[] = {
    {257, "ustar", "is a tar archive. Unpack it, or give only such shards"},
    {0, "\3757zXZ", kArchive},
    {4, "1AY&SY", kArchive},            // bzip2
    {0, "\x28\xb5\x2f\xfd", kArchive},  // zstd
    {0, "7z\xbc\xaf", kArchive},
    {0, "Rar!\x1a", kArchive},
    {0, "version https://git-lfs", "is a Git LFS pointer, not the data. Run git lfs pull"},
    {0, "MATLAB 5.0", "is an old MATLAB file. Save it again with -v7.3, which is HDF5"},
    {0, "\x0e\x03\x13\x01", "is HDF4. Convert it with h4toh5"},
    {0, "PAR1", "is Parquet, which is not read. Export its images to a folder"},
    {0, "GIF8", "is a GIF image, which is not read. Convert it to PNG"},
    {4, "jP  \r\n\x87\n", kJpeg2000},
    {4, "JXL \r\n\x87\n", kJpegXl},
    {4, "ftyphei", kHeif},
    {4, "ftypavi", kHeif},
    {4, "ftypmif1", kHeif},
    {4, "ftypmsf1", kHeif},
    {0, "NRRD000", "is NRRD, which is not read. Save its slices with numpy.save"},
    {0, "SIMPLE  =", "is FITS, which is not read. Save its images with numpy.save"},
    {0, "ObjectType = ", "is MetaImage, which is not read. Save its slices with numpy.save"},
    {0, "ZISRAWFILE", "is a CZI image, which is not read. Convert it to OME-TIFF"},
    {0, "ARROW1\0\0"sv, kArrow},
    {6, "\0\0\x10\0\0\0\0\0\x0a\0"sv, kArrow},  // as a stream
    {0, "SQLite format 3", "is an SQLite database, which is not read. Export its images or labels"},
    {4, "\0\0\0\0{\""sv,
     "is a safetensors file, which is not read as data. Save its tensors with numpy.savez"},
    {0, "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46",
     "is a PyTorch pickle. Save its tensors with numpy.savez"},
    {0, "\xd0\xcf\x11\xe0\xa1\xb1",
     "is an old Office file, such as a spreadsheet. Save it as \"CSV UTF-8\""},
};

constexpr Signature kShortSignatures[] = {
    {0, "\x04\x22\x4d\x18", kArchive},  // LZ4
    {0, "\xff\x4f\xff\x51", kJpeg2000},
    {0, "\xff\x0a", kJpegXl},
    {0, "v/1\x01", "is an OpenEXR image, which is not read. Convert it to PNG"},
    {0, "8BPS", "is a Photoshop image, which is not read. Convert it to PNG"},
    {4, "ftyp", kVideo},
    {8, "AVI ", kVideo},
    {0, "\x1a\x45\xdf\xa3", kVideo},
    {344, "n+1\0"sv, kNifti},
    {344, "ni1\0"sv, kNifti},
    {4, "n+2\0"sv, kNifti},
    {208, "MAP ", "is MRC, which is not read. Save its slices with numpy.save"},
    {0, "CDF\x01", kNetCdf},
    {0, "CDF\x02", kNetCdf},
    {0, "CDF\x05", kNetCdf},
    {0, "FEA1", kArrow},
    {16, "\xde\xc0\xef\xbe", kLmdb},
    {0, "\x0a\x23\xd7\xce",
     "is MXNet's RecordIO, which is not read. Export its images to a folder"},
    {0, "BM", "is a BMP image, which is not read. Convert it to PNG"},
};

std::string_view look_up(std::span<const Signature> signatures, std::string_view head) {
  for (const auto& [offset, bytes, explanation] : signatures) {
    if (head.size() > offset && head.substr(offset).starts_with(bytes)) return explanation;
  }
  return {};
}

bool is_pickle(std::string_view head) {
  if (head.size() < 3 || head[0] != '\x80') return false;
  if (head[1] == 4 || head[1] == 5) return head[2] == '\x95';
  return (head[1] == 2 || head[1] == 3) && "}](c\x8a"sv.find(head[2]) != std::string_view::npos;
}

// "P6", and then a comment or the two sides. A table may begin with "P1" too, but not like that.
bool is_pnm(std::string_view head, bool may_be_data) {
  if (head.size() < 4 || head[0] != 'P' || "123456Ff"sv.find(head[1]) == std::string_view::npos ||
      (head[2] != '\n' && (may_be_data || (head[2] != ' ' && head[2] != '\r')))) {
    return false;
  }
  std::istringstream words{std::string(head.substr(3, 32))};
  int width = 0;
  int height = 0;
  return head[3] == '#' || (words >> width && words.peek() == ' ' && words >> height);
}

// It has no signature, but a record's length is followed by its masked CRC-32C.
bool is_tfrecord(std::string_view head) {
  if (head.size() < 12) return false;
  uint32_t crc = ~0U;
  for (const unsigned char byte : head.substr(0, 8)) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = crc >> 1 ^ (crc & 1) * 0x82f63b78U;
  }
  uint32_t stored = 0;
  for (int i = 11; i >= 8; --i) stored = stored << 8 | static_cast<unsigned char>(head[i]);
  return stored == (~crc >> 15 | ~crc << 17) + 0xa282ead8U;
}

std::string_view explain_markup(std::string_view head) {
  const std::string text = lower_case(trimmed(head.substr(0, 512)));
  const auto has = [&](std::string_view word) { return text.find(word) != std::string::npos; };
  const bool is_xml = text.starts_with("<?xml");
  if (text.starts_with("<!doctype html") || text.starts_with("<html") ||
      (is_xml && (has("html") || has("<error")))) {
    return "is an HTML or XML page, probably the error from a failed download. Download it again";
  }
  if ((is_xml || text.starts_with("<svg")) && has("<svg")) {
    return "is an SVG image, which is not read. Convert it to PNG";
  }
  return is_xml ? "is XML, which is not read. Give images as JPEG or PNG, and labels as CSV" : "";
}

}  // namespace

std::string_view explain_other_format(std::string_view head, bool may_be_data) {
  if (const std::string_view found = look_up(kSignatures, head); !found.empty()) return found;
  if (is_pickle(head)) return kPickle;
  if (is_pnm(head, may_be_data)) return "is a PNM image, which is not read. Convert it to PNG";
  if (is_tfrecord(head))
    return "is a TFRecord file, which is not read. Export its images to a folder";
  if (const std::string_view found = explain_markup(head); !found.empty()) return found;
  return may_be_data ? "" : look_up(kShortSignatures, head);
}

std::string_view explain_marker_file(std::string_view name) {
  if (is_among(name, {".zarray", ".zgroup", ".zmetadata", "zarr.json"})) {
    return "is part of a Zarr store, which is not read. Save its arrays as HDF5 or with numpy.save";
  }
  return name == "data.mdb" || name == "lock.mdb" ? kLmdb : "";
}

}  // namespace simclr

// What a file is, by its content.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace simclr {

class File;

enum class FileKind : uint8_t {
  kJpeg,
  kPng,
  kWebp,
  kTiff,
  kDicom,
  kTar,
  kHdf5,
  kNumpy,
  kIdx,
  kZip,
  kText,
  kUnknown
};

// By FileKind, whose first values they are.
inline constexpr std::array<std::string_view, 5> kImageFormats{"JPEG", "PNG", "WebP", "TIFF",
                                                               "DICOM"};

inline bool is_image(FileKind kind) { return static_cast<size_t>(kind) < kImageFormats.size(); }

inline bool is_photo(FileKind kind) { return kind == FileKind::kJpeg || kind == FileKind::kPng; }

// Some of the formats of single images.
class ImageKinds {
 public:
  ImageKinds() = default;
  ImageKinds(std::initializer_list<FileKind> kinds) {
    for (const FileKind kind : kinds) add(kind);
  }
  static ImageKinds all();

  // Any other kind of file is ignored.
  void add(FileKind kind) { bits_ |= is_image(kind) ? 1U << static_cast<int>(kind) : 0; }
  void add(const ImageKinds& kinds) { bits_ |= kinds.bits_; }
  bool has(FileKind kind) const { return (bits_ >> static_cast<int>(kind) & 1) != 0; }
  // Such as "JPEG and TIFF".
  std::string names() const;

 private:
  unsigned bits_ = 0;
};

// The image format that an extension in lower case stands for, or kUnknown.
FileKind image_kind_of_extension(std::string_view extension);

// The cause and the cure, for a format whose library a build may lack.
std::string explain_missing_library(FileKind kind);

// No signature ends later than this.
inline constexpr int64_t kSignatureBytes = 512;

// From the first bytes alone.
FileKind kind_of_bytes(std::string_view head);

// For what people mistake for a data set (an archive, a pickle, an error page, NIfTI...): what it
// is, and the cure. Empty for anything else.
std::string_view explain_mistake(std::string_view head);

// Where the file's HDF5 superblock starts, if it has one.
std::optional<int64_t> find_hdf5_signature(const File& file);

// Looks through gzip for NumPy and IDX. Throws InputError for the mistakes above.
FileKind kind_of_file(const std::string& path);

}  // namespace simclr

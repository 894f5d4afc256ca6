#include "io/run/checkpoint.h"

#include <fmt/format.h>
#include <zlib.h>

#include <array>
#include <fstream>

#include "io/atomic_file.h"

namespace simclr {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFormat = "simclr-checkpoint";

// HDF5's own checksums cover the tensors alone, and damage to the rest can crash the library. So
// the file ends, past what HDF5 looks at, in this mark and a CRC-32 of all before, as hexadecimal.
constexpr std::string_view kTrailerMark = "SIMCLR-CRC32";
constexpr size_t kTrailerBytes = kTrailerMark.size() + 8;

std::string trailer_for(const fs::path& path, uintmax_t bytes) {
  std::ifstream file(path, std::ios::binary);
  std::vector<char> block(1 << 20);
  uLong crc = 0;
  while (bytes > 0 && file.read(block.data(), std::min<uintmax_t>(block.size(), bytes))) {
    crc = crc32(crc, reinterpret_cast<const Bytef*>(block.data()), file.gcount());
    bytes -= file.gcount();
  }
  if (bytes > 0)
    throw std::system_error(errno, std::generic_category(), "cannot read " + path.string());
  return fmt::format("{}{:08x}", kTrailerMark, crc);
}

// Where HDF5's part of the file ends, by a superblock of version 0, which is what we write.
uint64_t hdf5_end(std::ifstream& file) {
  constexpr int kVersionAt = 8;
  constexpr int kEndAt = 40;
  std::array<unsigned char, kEndAt + 8> block{};
  if (!file.read(reinterpret_cast<char*>(block.data()), block.size()) || block[kVersionAt] != 0)
    return 0;
  uint64_t end = 0;
  for (int byte = 7; byte >= 0; --byte) end = end << 8 | block[kEndAt + byte];
  return end;
}

// Tools that rewrite an HDF5 file drop the trailer, so its absence is no damage. One that has been
// overwritten is: a crash can leave zeros at the end of a file, and they pass Fletcher-32.
bool fails_its_trailer(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  const uint64_t end = hdf5_end(file);
  std::string trailer(kTrailerBytes, '\0');
  file.seekg(-static_cast<std::streamoff>(kTrailerBytes), std::ios::end)
      .read(trailer.data(), kTrailerBytes);
  if (!file) return false;  // HDF5 will say what is wrong
  return (trailer.starts_with(kTrailerMark) || end + kTrailerBytes == fs::file_size(path)) &&
         trailer != trailer_for(path, fs::file_size(path) - kTrailerBytes);
}

template <class Read>
auto as_damage(const fs::path& path, const Read& read) {
  try {
    return read();
  } catch (const InputError& error) {
    throw DamagedCheckpoint(
        fmt::format("the checkpoint {} is damaged: {}", path.string(), error.what()));
  }
}

Hdf5File open_verified(const fs::path& path) {
  if (fails_its_trailer(path)) throw InputError("its checksum is wrong");
  Hdf5File file = Hdf5File::open(path);
  if (!file.has_attribute("format") || file.string_attribute("format") != kFormat) {
    throw InputError("it is an HDF5 file of another kind");
  }
  return file;
}

template <class Header, class Visit>
void for_each_field(Header& header, const Visit& visit) {
  visit("step", header.step);
  visit("steps_per_epoch", header.steps_per_epoch);
  visit("batches_tracked", header.batches_tracked);
  visit("updates", header.updates);
  visit("loss_scale_exponent", header.loss_scale_exponent);
  visit("clean_steps", header.clean_steps);
  visit("recipe", header.recipe);
  visit("data_fingerprint", header.data_fingerprint);
  visit("data_description", header.data_description);
}

void read_field(const Hdf5File& file, const char* name, int64_t& field) {
  field = file.integer_attribute(name);
}
void read_field(const Hdf5File& file, const char* name, std::string& field) {
  field = file.string_attribute(name);
}

}  // namespace

void write_checkpoint(const fs::path& path, const CheckpointHeader& header,
                      const std::function<void(const TensorSink&)>& tensors) {
  write_atomically(path, [&](const fs::path& temporary) {
    Hdf5File file = Hdf5File::create(temporary);
    file.set_attribute("format", std::string(kFormat));
    file.set_attribute("format_version", kCheckpointVersion);
    for_each_field(header,
                   [&](const char* name, const auto& field) { file.set_attribute(name, field); });
    tensors([&](const std::string& group, const NamedTensor& tensor) {
      file.write(group + "/" + tensor.name, std::span(tensor.values), tensor.shape,
                 Checksum::kFletcher32);
    });
    file.close();
    const std::string trailer = trailer_for(temporary, fs::file_size(temporary));
    if (!(std::ofstream(temporary, std::ios::binary | std::ios::app) << trailer << std::flush)) {
      throw std::system_error(errno, std::generic_category(), "cannot write " + path.string());
    }
  });
}

bool is_checkpoint(const fs::path& path) {
  try {
    const Hdf5File file = Hdf5File::open(path);
    return file.has_attribute("format") && file.string_attribute("format") == kFormat;
  } catch (const InputError&) {
    return false;
  }
}

CheckpointReader::CheckpointReader(const fs::path& path)
    : path_(path), file_(as_damage(path, [&] { return open_verified(path); })) {
  const int64_t version =
      as_damage(path, [&] { return file_.integer_attribute("format_version"); });
  if (version > kCheckpointVersion) {
    throw InputError(fmt::format(
        "{} has checkpoint format version {}, and this program reads up to {}; use a newer trainer",
        path.string(), version, kCheckpointVersion));
  }
  as_damage(path, [&] {
    for_each_field(header_, [&](const char* name, auto& field) { read_field(file_, name, field); });
  });
}

NamedTensor CheckpointReader::read(const std::string& group, const std::string& name,
                                   const std::vector<int64_t>& shape) const {
  return as_damage(path_, [&] {
    const std::string dataset = group + "/" + name;
    if (file_.shape(dataset) != shape) throw InputError(dataset + " has the wrong shape");
    NamedTensor tensor{name, shape, std::vector<float>(element_count(shape))};
    file_.read(dataset, std::span(tensor.values));
    return tensor;
  });
}

}  // namespace simclr

#include "io/run/checkpoint.h"

#include <fmt/format.h>
#include <zlib.h>

#include <array>

#include <utility>
#include "io/util/atomic_file.h"
#include "io/util/bytes.h"
#include "io/util/file_system.h"
#include "io/util/writable_file.h"

namespace simclr {
namespace {

namespace fs = std::filesystem;

constexpr const char* kFormat = "simclr-checkpoint";
constexpr const char* kDatasetAttribute = "dataset";
constexpr const char* kTuningAttribute = "tuning";

// HDF5's own checksums cover the tensors alone, and damage to the rest can crash the library. So
// the file ends, past what HDF5 looks at, in this mark and a CRC-32 of all before, as hexadecimal.
constexpr std::string_view kTrailerMark = "SIMCLR-CRC32";
constexpr size_t kTrailerBytes = kTrailerMark.size() + 8;

template <class Readable>
std::string trailer_for(const Readable& file, int64_t bytes) {
  std::vector<std::byte> block(1 << 20);
  uLong crc = 0;
  for (int64_t offset = 0; offset < bytes; offset += std::ssize(block)) {
    block.resize(std::min(std::ssize(block), bytes - offset));
    file.read(offset, block);
    crc = crc32(crc, reinterpret_cast<const Bytef*>(block.data()), block.size());
  }
  return fmt::format("{}{:08x}", kTrailerMark, crc);
}

// Where HDF5's part of the file ends, by a superblock of version 0, which is what we write.
uint64_t hdf5_end(const File& file) {
  constexpr int kVersionAt = 8;
  constexpr int kEndAt = 40;
  std::array<unsigned char, kEndAt + 8> block{};
  if (file.size() < std::ssize(block)) return 0;
  file.read(0, std::as_writable_bytes(std::span(block)));
  if (block[kVersionAt] != 0) return 0;
  uint64_t end = 0;
  for (int byte = 7; byte >= 0; --byte) end = end << 8 | block[kEndAt + byte];
  return end;
}

// Tools that rewrite an HDF5 file drop the trailer, so its absence is no damage. One that has been
// overwritten is: a crash can leave zeros at the end of a file, and they pass Fletcher-32.
bool fails_its_trailer(const fs::path& path) {
  const File file(path);
  const int64_t start = file.size() - static_cast<int64_t>(kTrailerBytes);
  if (start < 0) return false;  // HDF5 will say what is wrong
  std::string trailer(kTrailerBytes, '\0');
  file.read(start, std::as_writable_bytes(std::span(trailer)));
  return (trailer.starts_with(kTrailerMark) || std::cmp_equal(hdf5_end(file), start)) &&
         trailer != trailer_for(file, start);
}

template <class Read>
auto as_damage(const fs::path& path, const Read& read) {
  try {
    return read();
  } catch (const FileAccessError&) {
    throw;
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
  visit("recipe", header.config);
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
    file.set_attribute("format_version", header.version);
    for_each_field(header,
                   [&](const char* name, const auto& field) { file.set_attribute(name, field); });
    file.set_attribute(kDatasetAttribute, header.dataset);
    if (!header.tuning.empty()) file.set_attribute(kTuningAttribute, header.tuning);
    tensors([&](const std::string& group, const NamedTensor& tensor) {
      file.write(group + "/" + tensor.name, std::span(tensor.values), tensor.shape,
                 Checksum::kFletcher32);
    });
    file.close();
    WritableFile whole(temporary);
    const int64_t bytes = whole.status().st_size;
    whole.write(bytes, trailer_for(whole, bytes));
    whole.close();
  });
}

bool is_checkpoint(const fs::path& path) {
  try {
    const Hdf5File file = Hdf5File::open(path);
    return file.has_attribute("format") && file.string_attribute("format") == kFormat;
  } catch (const FileAccessError&) {
    throw;
  } catch (const InputError&) {
    return false;
  }
}

CheckpointReader::CheckpointReader(const fs::path& path)
    : path_(path), file_(as_damage(path, [&] { return open_verified(path); })) {
  const int64_t version = header_.version =
      as_damage(path, [&] { return file_.integer_attribute("format_version"); });
  if (version > kCheckpointVersion) {
    throw InputError(fmt::format(
        "{} has checkpoint format version {}, and this program reads up to {}; use a newer trainer",
        path.string(), version, kCheckpointVersion));
  }
  as_damage(path, [&] {
    for_each_field(header_, [&](const char* name, auto& field) { read_field(file_, name, field); });
    if (file_.has_attribute(kDatasetAttribute))
      read_field(file_, kDatasetAttribute, header_.dataset);
    if (file_.has_attribute(kTuningAttribute)) read_field(file_, kTuningAttribute, header_.tuning);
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

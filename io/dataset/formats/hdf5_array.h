// One HDF5 dataset as an array.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "io/dataset/formats/container.h"
#include "io/dataset/formats/hdf5_paths.h"
#include "io/hdf5/handles.h"

namespace simclr {

// A part of a dataset's external raw storage.
struct RawSegment {
  std::string path;
  int64_t offset = 0;
  int64_t bytes = 0;
};

class Hdf5Array {
 public:
  Hdf5Array(const hdf5::Handle& file, const std::string& name, std::string where);

  const ArrayInfo& info() const { return info_; }
  const std::string& where() const { return where_; }
  const hdf5::Handle& dataset() const { return dataset_; }
  hdf5::Handle creation() const;
  // Behind an external link, this is not the file that was opened.
  std::string file_name() const;
  // Whether it is virtual, or has external raw storage.
  bool is_stored_elsewhere() const;
  // Whether the stored bytes already have info().type, so that they can be read without HDF5.
  bool is_stored_as_read() const { return stored_as_read_; }

  // HDF5 seeks raw files in the working folder. After this call they are sought beside the file
  // first, and read without HDF5, if their type allows. H5Pset_efile_prefix is no substitute: a
  // virtual dataset would get fill values from a source that is open with it.
  void take_over_raw_files();
  std::vector<RawSegment> raw_segments() const;

  // Of fixed-size elements.
  void read(int64_t first_row, int64_t rows, std::vector<std::byte>& out) const;
  // Of variable-length elements; one sequence a row.
  std::vector<std::string> read_sequences(int64_t first_row, int64_t rows) const;

  // Of either.
  void read_row(int64_t row, std::vector<std::byte>& out) const;

  // Names a missing filter if that is the cause.
  [[noreturn]] void refuse_failed_read() const;

 private:
  void read_into(int64_t first_row, int64_t rows, void* out) const;
  std::vector<RawSegment> raw_segments_in(RawFolder folder) const;
  void read_raw(int64_t offset, std::span<std::byte> out) const;

  std::string where_;
  hdf5::Handle dataset_;
  hdf5::Handle memory_type_;
  ArrayInfo info_;
  bool stored_as_read_ = true;
  std::vector<RawSegment> own_raw_segments_;
};

// Lets HDF5 read the LZF filter, which is h5py's and not part of the library.
void register_lzf_filter();
inline constexpr H5Z_filter_t kLzfFilter = 32000;

// The fastest way to single rows that the dataset's layout allows.
std::shared_ptr<const Rows> open_hdf5_rows(Hdf5Array array, OpenContext& context);

}  // namespace simclr

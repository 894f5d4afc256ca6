#include "io/dataset/formats/hdf5_array.h"

#include <lzf.h>

#include <array>
#include <cerrno>
#include <climits>

#include "io/dataset/formats/hdf5_attributes.h"
#include "io/hdf5/driver.h"
#include "io/hdf5/unsupported.h"
#include "io/util/file_system.h"
#include "io/util/limits.h"
#include "io/util/text.h"

namespace simclr {
namespace {

using hdf5::Handle;
using hdf5::Lock;
using Kind = ElementType::Kind;

constexpr std::string_view kFilterCauses[] = {"not registered", "plugin", "can't open directory"};

// Null for a number that has padding bits or is not IEEE, and for anything else.
std::optional<ElementType> plain_number(hid_t type) {
  const auto bytes = static_cast<int64_t>(H5Tget_size(type));
  const H5T_class_t family = H5Tget_class(type);
  if ((family != H5T_INTEGER && family != H5T_FLOAT) ||
      (bytes != 1 && bytes != 2 && bytes != 4 && bytes != 8) ||
      H5Tget_precision(type) != 8 * static_cast<size_t>(bytes)) {
    return std::nullopt;
  }
  const bool swapped = bytes > 1 && H5Tget_order(type) != H5Tget_order(H5T_NATIVE_INT);
  if (family == H5T_INTEGER) {
    return ElementType{H5Tget_sign(type) == H5T_SGN_NONE ? Kind::kUnsigned : Kind::kSigned, bytes,
                       swapped};
  }
  const size_t ieee_bias = bytes == 2 ? 15 : bytes == 4 ? 127 : 1023;
  if (bytes == 1 || H5Tget_ebias(type) != ieee_bias) return std::nullopt;
  return ElementType{Kind::kFloat, bytes, swapped};
}

// What a type holds that is neither numbers, text nor bytes.
std::string_view unread_content(hid_t type) {
  switch (H5Tget_class(type)) {
    case H5T_COMPOUND: {
      const auto has = [&](const char* member) { return H5Tget_member_index(type, member) >= 0; };
      const bool complex = (has("r") && has("i")) || (has("real") && has("imag"));
      return complex && H5Tget_nmembers(type) == 2 ? "complex numbers" : "records";
    }
#if H5_VERSION_GE(2, 0, 0)
    case H5T_COMPLEX:
      return "complex numbers";
#endif
    case H5T_REFERENCE:
      return "references";
    case H5T_ARRAY:
      return "elements that are arrays";
    default:
      return "values of an unusual type";
  }
}

// MATLAB stores text as uint16, an object as uint32, and an empty array as the list of its sizes.
void apply_matlab_class(const Handle& dataset, const std::string& where, ArrayInfo& info) {
  const std::vector<std::string> classes = texts_of_attribute(dataset, "MATLAB_class", where);
  if (classes.empty()) return;
  info.column_major = true;
  const std::string& name = classes.front();
  bool empty = false;
  hdf5::run_retried(where, [&] { empty = H5Aexists(dataset.get(), "MATLAB_empty") > 0; });
  if (!empty && is_among(name, {"double", "single", "logical", "int8", "uint8", "int16", "uint16",
                                "int32", "uint32", "int64", "uint64"})) {
    return;
  }
  if (empty) info.shape = {0};
  info.type = {Kind::kOther};
  info.unread = empty            ? "empty MATLAB values"
                : name == "char" ? "MATLAB characters"
                : name == "cell" ? "MATLAB cells"
                                 : "MATLAB objects";
}

// h5py keeps the size of a chunk as the third parameter; the first files that it wrote have none.
size_t decode_lzf(unsigned flags, size_t parameter_count, const unsigned parameters[], size_t bytes,
                  size_t* capacity, void** buffer) {
  if ((flags & H5Z_FLAG_REVERSE) == 0) return 0;
  for (size_t room = parameter_count >= 3 && parameters[2] != 0 ? parameters[2] : bytes + 1;
       room <= static_cast<size_t>(kMaxReadBytes); room *= 2) {
    void* decoded = H5allocate_memory(room, /*clear=*/false);
    if (decoded == nullptr) return 0;
    const size_t count = lzf_decompress(*buffer, bytes, decoded, room);
    const bool wants_room = count == 0 && errno == E2BIG;
    if (count != 0) {
      std::swap(*buffer, decoded);
      *capacity = room;
    }
    H5free_memory(decoded);
    if (!wants_room) return count;
  }
  return 0;
}

}  // namespace

void register_lzf_filter() {
  const Lock lock;
  const H5Z_class2_t filter{.version = H5Z_CLASS_T_VERS,
                            .id = kLzfFilter,
                            .decoder_present = 1,
                            .name = "lzf",
                            .filter = decode_lzf};
  H5Zregister(&filter);
}

Hdf5Array::Hdf5Array(const Handle& file, const std::string& name, std::string where)
    : where_(std::move(where)) {
  const Lock lock;
  Handle space;
  hdf5::run_retried(where_, [&] {
    dataset_ = Handle(H5Dopen2(file.get(), name.c_str(), H5P_DEFAULT));
    if (!dataset_.valid()) {
      const std::string cause = hdf5::last_error();
      if (hdf5::means_newer_format(cause)) refuse(where_, "{}.", hdf5::explain_newer_format());
      refuse(where_, "cannot be opened ({}). The file is damaged; copy it again.", cause);
    }
    // The size of a virtual dataset may depend on its sources.
    space = Handle(H5Dget_space(dataset_.get()));
    info_ = {name, hdf5::shape_of(dataset_), {Kind::kOther}};
  });
  memory_type_ = Handle(H5Dget_type(dataset_.get()));
  const hid_t type = memory_type_.get();
  const H5T_class_t family = H5Tget_class(type);
  const auto bytes = static_cast<int64_t>(H5Tget_size(type));
  if (family == H5T_STRING) {
    const bool variable = H5Tis_variable_str(type) > 0;
    info_.type = {.kind = Kind::kText, .bytes = variable ? 1 : bytes, .variable = variable};
  } else if (family == H5T_OPAQUE) {
    info_.type = {Kind::kOpaque, bytes};
  } else if (family == H5T_ENUM || family == H5T_VLEN) {
    const Handle base(H5Tget_super(type));
    info_.type = plain_number(base.get()).value_or(info_.type);
    info_.type.variable = family == H5T_VLEN;
  } else if (const std::optional<ElementType> number = plain_number(type)) {
    info_.type = *number;
  } else if (family == H5T_INTEGER || family == H5T_FLOAT) {
    memory_type_ = Handle(H5Tcopy(family == H5T_FLOAT ? H5T_NATIVE_DOUBLE : H5T_NATIVE_INT64));
    info_.type = {family == H5T_FLOAT ? Kind::kFloat : Kind::kSigned, 8};
    stored_as_read_ = false;
  }
  const bool beyond_int64 =
      std::any_of(info_.shape.begin(), info_.shape.end(), [](int64_t size) { return size < 0; });
  if (H5Sget_simple_extent_type(space.get()) == H5S_NULL || beyond_int64) info_.shape = {0};
  if (info_.type.kind == Kind::kOther) info_.unread = unread_content(type);
  apply_matlab_class(dataset_, where_, info_);
  info_.axis_labels = texts_of_attribute(dataset_, "DIMENSION_LABELS", where_);
  if (info_.axis_labels.size() != info_.shape.size()) info_.axis_labels.clear();
}

Handle Hdf5Array::creation() const {
  Handle list;
  // A fill value of variable length is read from the file.
  hdf5::run_retried(where_, [&] { list = Handle(H5Dget_create_plist(dataset_.get())); });
  return list;
}

std::string Hdf5Array::file_name() const {
  const Lock lock;
  std::string path(std::max<ssize_t>(H5Fget_name(dataset_.get(), nullptr, 0), 0), '\0');
  H5Fget_name(dataset_.get(), path.data(), path.size() + 1);
  return path;
}

bool Hdf5Array::is_stored_elsewhere() const {
  const Lock lock;
  const Handle list = creation();
  return H5Pget_layout(list.get()) == H5D_VIRTUAL || H5Pget_external_count(list.get()) > 0;
}

std::vector<RawSegment> Hdf5Array::raw_segments_in(RawFolder folder) const {
  const Lock lock;
  const Handle list = creation();
  const Handle type(H5Dget_type(dataset_.get()));
  hsize_t left = info_.bytes() / std::max<int64_t>(info_.type.bytes, 1) * H5Tget_size(type.get());
  std::vector<RawSegment> segments;
  for (int i = 0; left > 0 && i < H5Pget_external_count(list.get()); ++i) {
    std::array<char, PATH_MAX> name{};
    off_t offset = 0;
    hsize_t size = 0;
    H5Pget_external(list.get(), i, name.size() - 1, name.data(), &offset, &size);
    size = std::min(size, left);
    left -= size;
    segments.push_back(
        {raw_file_path(name.data(), file_name(), folder), offset, static_cast<int64_t>(size)});
  }
  return segments;
}

void Hdf5Array::take_over_raw_files() {
  if (!stored_as_read_ || info_.type.variable || info_.type.kind == Kind::kOther) return;
  const auto count_found = [](const std::vector<RawSegment>& segments) {
    return std::ranges::count_if(segments, is_file, &RawSegment::path);
  };
  own_raw_segments_ = raw_segments_in(RawFolder::kOwners);
  if (own_raw_segments_.empty()) return;
  std::vector<RawSegment> in_working_folder = raw_segments_in(RawFolder::kWorking);
  if (count_found(in_working_folder) > count_found(own_raw_segments_))
    own_raw_segments_ = std::move(in_working_folder);
}

std::vector<RawSegment> Hdf5Array::raw_segments() const {
  return own_raw_segments_.empty() ? raw_segments_in(RawFolder::kWorking) : own_raw_segments_;
}

void Hdf5Array::read_raw(int64_t offset, std::span<std::byte> out) const {
  for (const RawSegment& segment : own_raw_segments_) {
    const int64_t count = std::clamp<int64_t>(segment.bytes - offset, 0, std::ssize(out));
    if (count > 0) File(segment.path).read(segment.offset + offset, out.first(count));
    out = out.subspan(count);
    offset = std::max<int64_t>(offset - segment.bytes, 0);
  }
  if (!out.empty())
    refuse(where_, "is larger than its raw files. The file is damaged; copy it again.");
}

void Hdf5Array::read_into(int64_t first_row, int64_t rows, void* out) const {
  if (info_.type.kind == Kind::kOther) refuse_unread(where_, info_);
  hdf5::run_retried(where_, [&] {
    std::vector<hsize_t> start(info_.rank(), 0);
    std::vector<hsize_t> count(info_.shape.begin(), info_.shape.end());
    const Handle in_file(H5Dget_space(dataset_.get()));
    if (info_.rank() > 0) {
      start[0] = first_row;
      count[0] = rows;
      H5Sselect_hyperslab(in_file.get(), H5S_SELECT_SET, start.data(), nullptr, count.data(),
                          nullptr);
    }
    // Of the selection's own shape: with any other, HDF5 maps chunks an element at a time.
    const Handle in_memory(H5Screate_simple(info_.rank(), count.data(), nullptr));
    if (H5Dread(dataset_.get(), memory_type_.get(), in_memory.get(), in_file.get(), H5P_DEFAULT,
                out) < 0) {
      refuse_failed_read();
    }
  });
}

void Hdf5Array::read(int64_t first_row, int64_t rows, std::vector<std::byte>& out) const {
  out.resize(rows * info_.row_bytes());
  if (!own_raw_segments_.empty()) return read_raw(first_row * info_.row_bytes(), out);
  if (!out.empty()) read_into(first_row, rows, out.data());
}

std::vector<std::string> Hdf5Array::read_sequences(int64_t first_row, int64_t rows) const {
  if (info_.row_elements() != 1) {
    refuse(where_, "is {}, with several sequences a row. Store one a row.", info_.describe());
  }
  const Lock lock;
  std::vector<std::string> sequences(rows);
  if (rows == 0) return sequences;
  if (info_.type.is_text()) {
    std::vector<char*> texts(rows);
    read_into(first_row, rows, static_cast<void*>(texts.data()));
    for (int64_t row = 0; row < rows; ++row) {
      if (texts[row] != nullptr) sequences[row] = texts[row];
      H5free_memory(texts[row]);
    }
  } else {
    std::vector<hvl_t> runs(rows);
    read_into(first_row, rows, runs.data());
    for (int64_t row = 0; row < rows; ++row) {
      sequences[row].assign(static_cast<char*>(runs[row].p), runs[row].len * info_.type.bytes);
      H5free_memory(runs[row].p);
    }
  }
  return sequences;
}

void Hdf5Array::read_row(int64_t row, std::vector<std::byte>& out) const {
  if (!info_.type.variable) return read(row, 1, out);
  const std::vector<std::string> sequences = read_sequences(row, 1);
  const std::span bytes = std::as_bytes(std::span(sequences.front()));
  out.assign(bytes.begin(), bytes.end());
}

void Hdf5Array::refuse_failed_read() const {
  const Lock lock;
  const std::string cause = hdf5::last_error();
  const Handle creation(H5Dget_create_plist(dataset_.get()));
  for (int i = 0; i < H5Pget_nfilters(creation.get()); ++i) {
    char name[64] = {};
    const H5Z_filter_t filter = H5Pget_filter2(creation.get(), i, nullptr, nullptr, nullptr,
                                               sizeof(name) - 1, name, nullptr);
    if (H5Zfilter_avail(filter) > 0) continue;
    refuse(where_,
           "needs HDF5 filter {}{}, which is not installed. Set HDF5_PLUGIN_PATH to a folder that "
           "has its plugin, or save the data again with gzip, LZF or no compression.",
           filter, *name != '\0' ? fmt::format(" ({})", name) : "");
  }
  // The filters of a virtual dataset's sources are not among its own.
  if (H5Pget_layout(creation.get()) == H5D_VIRTUAL &&
      std::ranges::any_of(kFilterCauses, [&](std::string_view words) {
        return cause.find(words) != std::string::npos;
      })) {
    refuse(where_,
           "has a source whose HDF5 filter is not installed ({}). Set HDF5_PLUGIN_PATH to a folder "
           "that has its plugin, or save the data again with gzip, LZF or no compression.",
           cause);
  }
  refuse(where_, "cannot be read ({}). The file is damaged; copy it again.", cause);
}

}  // namespace simclr

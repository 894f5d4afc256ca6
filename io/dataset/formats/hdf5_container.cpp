#include "io/dataset/formats/hdf5_container.h"

#include <cstddef>

#include "io/dataset/formats/hdf5_array.h"
#include "io/dataset/formats/hdf5_attributes.h"
#include "io/hdf5/driver.h"
#include "io/util/sample.h"
#include "io/util/text.h"

namespace simclr {
namespace {

using hdf5::Handle;
using hdf5::Lock;

constexpr int kMaxGroupDepth = 16;
constexpr size_t kCrowdedGroup = 1000;
constexpr int64_t kCrowdSample = 32;

// Chunks are decompressed and cached above HDF5, or not at all. Its own cache would make it read a
// whole uncompressed chunk for one row of it.
Handle open_without_chunk_cache(const std::string& path) {
  const Lock lock;
  Handle access = hdf5::file_access();
  H5Pset_cache(access.get(), 0, /*rdcc_nslots=*/1, /*rdcc_nbytes=*/0, /*rdcc_w0=*/1);
  return hdf5::open_read_only(path, access);
}

// Calls use(attribute) if the root has this one, with one dimension at most.
template <typename Use>
void with_root_attribute(const std::string& path, const Handle& file, const char* name,
                         const Use& use) {
  hdf5::run_retried(path, [&] {
    if (H5Aexists(file.get(), name) <= 0) return;
    const Handle attribute(H5Aopen(file.get(), name, H5P_DEFAULT));
    const Handle space(H5Aget_space(attribute.get()));
    const hssize_t count = H5Sget_simple_extent_npoints(space.get());
    if (count > 0 && count < 10'000) use(attribute.get(), count);
  });
}

class Hdf5Container : public Container {
 public:
  explicit Hdf5Container(const std::string& path)
      : Container(path), file_(open_without_chunk_cache(path)) {
    register_lzf_filter();
    with_root_attribute(path, file_, kPackedVersionAttribute, [&](hid_t attribute, int64_t count) {
      if (count == 1) H5Aread(attribute, H5T_NATIVE_INT64, &packed_version_);
    });
    if (packed_version_ > kPackedVersion) {
      refuse(
          path,
          "was packed in format {}, and this program reads up to {}. Update it, or pack the data "
          "again.",
          packed_version_, kPackedVersion);
    }
  }

  std::vector<ArrayInfo> list() const override {
    const Lock lock;
    std::vector<ArrayInfo> arrays;
    list_group("", 0, arrays);
    return arrays;
  }

  std::shared_ptr<const Rows> open_rows(const ArrayInfo& array,
                                        OpenContext& context) const override {
    Hdf5Array opened = open(array.name);
    check_piece(opened.info(), opened.info().row_bytes());
    return open_hdf5_rows(std::move(opened), context);
  }

  std::vector<std::byte> first_row(const ArrayInfo& array) const override {
    const Hdf5Array opened = open(array.name);
    check_piece(opened.info(), opened.info().row_bytes());
    std::vector<std::byte> row;
    opened.read_row(0, row);
    return row;
  }

  ArrayInfo read_all(const std::string& name, std::vector<std::byte>& out,
                     OpenContext* /*context*/) const override {
    const Hdf5Array array = open(name);
    const ArrayInfo& info = array.info();
    check_piece(info, info.bytes());
    if (!info.type.variable) {
      array.read(0, info.rows(), out);
      return info;
    }
    if (info.rows() != 1) refuse(where(name), "is {}. Name a plain array.", info.describe());
    array.read_row(0, out);
    return {name,
            {std::ssize(out) / info.type.bytes},
            {info.type.kind, info.type.bytes, info.type.swapped}};
  }

  std::vector<std::string> read_strings(const ArrayInfo& array,
                                        OpenContext* context) const override {
    if (!array.type.variable) return Container::read_strings(array, context);
    const Hdf5Array opened = open(array.name);
    check_piece(opened.info(), std::min(opened.info().rows(), int64_t{1} << 40) * sizeof(char*));
    return opened.read_sequences(0, opened.info().rows());
  }

  std::vector<RowRange> row_splits(const ArrayInfo& array) const override {
    struct Entry {
      char split[64];
      char source[128];
      int64_t start;
      int64_t stop;
    };
    std::vector<RowRange> ranges;
    with_root_attribute(path(), file_, "split", [&](hid_t attribute, int64_t count) {
      const Handle entry(H5Tcreate(H5T_COMPOUND, sizeof(Entry)));
      const Handle text(H5Tcopy(H5T_C_S1));
      H5Tset_size(text.get(), sizeof(Entry::split));
      H5Tinsert(entry.get(), "split", offsetof(Entry, split), text.get());
      H5Tset_size(text.get(), sizeof(Entry::source));
      H5Tinsert(entry.get(), "source", offsetof(Entry, source), text.get());
      H5Tinsert(entry.get(), "start", offsetof(Entry, start), H5T_NATIVE_INT64);
      H5Tinsert(entry.get(), "stop", offsetof(Entry, stop), H5T_NATIVE_INT64);
      std::vector<Entry> entries(count);
      ranges.clear();
      if (H5Aread(attribute, entry.get(), entries.data()) < 0) return;
      for (const auto& [split, source, start, stop] : entries) {
        if (source == array.name && start >= 0 && start < stop && stop <= array.rows()) {
          ranges.push_back({split, start, stop - start});
        }
      }
    });
    return ranges;
  }

  bool is_packed() const override { return packed_version_ > 0; }

  std::string text_attribute(const char* name) const override {
    std::vector<std::string> texts = texts_of_attribute(file_, name, path());
    return texts.size() == 1 ? std::move(texts.front()) : std::string();
  }

 private:
  Hdf5Array open(const std::string& name) const { return {file_, name, where(name)}; }

  // H5I_BADID for a link that leads nowhere.
  H5I_type_t kind_of(const std::string& name) const {
    H5I_type_t kind = H5I_BADID;
    hdf5::run_retried(where(name), [&] {
      const Handle object(H5Oopen(file_.get(), name.c_str(), H5P_DEFAULT));
      kind = object.valid() ? H5Iget_type(object.get()) : H5I_BADID;
    });
    return kind;
  }

  std::vector<std::string> members_of(const std::string& prefix) const {
    std::vector<std::string> names;
    const auto collect = [](hid_t, const char* name, const H5L_info_t*, void* out) -> herr_t {
      // MATLAB keeps its own objects under names that start with '#'.
      if (*name != '#') static_cast<std::vector<std::string>*>(out)->emplace_back(name);
      return 0;
    };
    hdf5::run_retried(path(), [&] {
      names.clear();
      if (H5Literate_by_name(file_.get(), ("/" + prefix).c_str(), H5_INDEX_NAME, H5_ITER_NATIVE,
                             nullptr, collect, &names, H5P_DEFAULT) < 0) {
        refuse(path(), "cannot be listed ({}). The file is damaged; copy it again.",
               hdf5::last_error());
      }
    });
    std::sort(names.begin(), names.end(), natural_less);
    for (std::string& name : names) name.insert(0, prefix);
    return names;
  }

  // Opening a million datasets would take minutes. So in a crowd of them, each run of names that
  // have a digit is taken to be like its first.
  bool is_crowd_of_datasets(const std::vector<std::string>& names) const {
    if (names.size() < kCrowdedGroup) return false;
    const std::vector<int64_t> sample = spread_sample(std::ssize(names), kCrowdSample);
    return std::all_of(sample.begin(), sample.end(),
                       [&](int64_t index) { return kind_of(names[index]) == H5I_DATASET; });
  }

  void list_group(const std::string& prefix, int depth, std::vector<ArrayInfo>& arrays) const {
    if (depth > kMaxGroupDepth) {
      refuse(where(prefix), "is more than {} groups deep, so a link probably loops. Remove it.",
             kMaxGroupDepth);
    }
    std::vector<std::string> names = members_of(prefix);
    const bool crowded = is_crowd_of_datasets(names);
    bool previous_was_numbered = false;
    for (std::string& name : names) {
      const bool numbered = name.find_first_of("0123456789", prefix.size()) != std::string::npos;
      if (crowded && numbered && previous_was_numbered) {
        arrays.push_back(arrays.back());
        arrays.back().name = std::move(name);
        continue;
      }
      const H5I_type_t kind = kind_of(name);
      if (kind == H5I_BADID) {
        refuse(where(name),
               "cannot be opened: it is damaged, or a link to something that is missing. Copy the "
               "file again, with any files that it links to.");
      }
      if (kind == H5I_GROUP) list_group(name + "/", depth + 1, arrays);
      if (kind == H5I_DATASET) arrays.push_back(open(name).info());
      previous_was_numbered = numbered && kind == H5I_DATASET;
    }
  }

  Handle file_;
  int64_t packed_version_ = 0;
};

}  // namespace

std::shared_ptr<const Container> open_hdf5_container(const std::string& path) {
  return std::make_shared<Hdf5Container>(path);
}

}  // namespace simclr

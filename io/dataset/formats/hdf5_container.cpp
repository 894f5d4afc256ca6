#include "io/dataset/formats/hdf5_container.h"

#include <cstddef>
#include <map>
#include <set>

#include "io/dataset/formats/hdf5_array.h"
#include "io/dataset/formats/hdf5_attributes.h"
#include "io/dataset/formats/hdf5_storage_check.h"
#include "io/hdf5/driver.h"
#include "io/hdf5/unsupported.h"
#include "io/util/sample.h"
#include "io/util/text.h"

namespace simclr {
namespace {

using hdf5::Handle;
using hdf5::Lock;

constexpr int kMaxGroupDepth = 16;
constexpr size_t kCrowdedGroup = 1000;
constexpr int64_t kCrowdSample = 32;
constexpr size_t kMostArraysNamed = 4;
constexpr std::string_view kNewerFormat =
    "in a newer HDF5 format: write it without libver=\"latest\", or build with a newer HDF5";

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

// For peers.
std::string to_message(const StorageReport& storage) {
  std::string message;
  for (const std::string& text : {storage.fault, storage.gaps, storage.doubt})
    (message += text) += '\0';
  for (const std::string& file : storage.files) (message += file) += '\0';
  return message;
}

StorageReport report_from_message(std::string_view message) {
  StorageReport storage;
  const auto next = [&] {
    std::string text(message.substr(0, message.find('\0')));
    message.remove_prefix(text.size() + 1);
    return text;
  };
  for (std::string* text : {&storage.fault, &storage.gaps, &storage.doubt}) *text = next();
  while (!message.empty()) storage.files.push_back(next());
  return storage;
}

// Whether it is a list whose writer chose a fill value that stands for no label.
bool gaps_mean_no_label(const Hdf5Array& array) {
  const Lock lock;
  double fill = 0;
  return array.info().row_elements() == 1 && array.info().type.is_number() &&
         !array.info().type.variable &&
         H5Pget_fill_value(array.creation().get(), H5T_NATIVE_DOUBLE, &fill) >= 0 && !(fill >= 0);
}

struct Members {
  std::vector<std::string> names;
  std::map<std::string, std::string> linked_files;  // by name, as external links store them
};

herr_t add_member(hid_t group, const char* name, const H5L_info_t* link, void* out) {
  // MATLAB keeps its own objects under names that start with '#'.
  if (*name == '#') return 0;
  Members& members = *static_cast<Members*>(out);
  members.names.emplace_back(name);
  if (link->type != H5L_TYPE_EXTERNAL) return 0;
  std::string value(link->u.val_size, '\0');
  const char* file = nullptr;
  if (H5Lget_val(group, name, value.data(), value.size(), H5P_DEFAULT) >= 0 &&
      H5Lunpack_elink_val(value.data(), value.size(), nullptr, &file, nullptr) >= 0) {
    members.linked_files[name] = file;
  }
  return 0;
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
    newer_arrays_.clear();
    for (const ArrayInfo& array : arrays) {
      if (array.unread == kNewerFormat) newer_arrays_.push_back(array.name);
    }
    if (!arrays.empty() && newer_arrays_.size() == arrays.size()) {
      refuse(where(arrays.front().name), "{}.", hdf5::explain_newer_format());
    }
    return arrays;
  }

  std::shared_ptr<const Rows> open_rows(const ArrayInfo& array,
                                        OpenContext& context) const override {
    Hdf5Array opened = open(array.name);
    check_read_size(opened.info(), opened.info().row_bytes());
    if (!opened.info().unread.empty()) refuse_unread(opened.where(), opened.info());
    const StorageReport storage = report_from_message(context.peers.once_per_job([&] {
      StorageReport found = check_storage(opened, CheckDepth::kLastRows);
      if (hdf5::is_left_open(opened.file_name())) {
        found.doubt = opened.file_name() +
                      ": is open for writing, or its writer never closed it, so it may be "
                      "incomplete. Wait for the writer, or clear the mark with h5clear -s.";
      }
      return to_message(found);
    }));
    accept(array.name, storage);
    report(storage, context);
    {
      const Lock lock;
      context.inputs.insert(context.inputs.end(), linked_.begin(), linked_.end());
    }
    return open_hdf5_rows(std::move(opened), context);
  }

  std::vector<std::byte> first_row(const ArrayInfo& array) const override {
    const Hdf5Array opened = open(array.name);
    check_read_size(opened.info(), opened.info().row_bytes());
    std::vector<std::byte> row;
    // An array of zeros may be a spare one, beside the images that are being looked for.
    if (!opened.is_stored_elsewhere()) opened.read_row(0, row);
    if (!row.empty()) return row;
    const StorageReport storage = check_storage(opened);
    accept(array.name, storage);
    opened.read_row(0, row);
    if (row.empty() && !storage.gaps.empty()) throw InputError(storage.gaps);
    return row;
  }

  ArrayInfo read_all(const std::string& name, std::vector<std::byte>& out,
                     OpenContext* context) const override {
    const Hdf5Array array = open_whole(name, context);
    const ArrayInfo& info = array.info();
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
    const Hdf5Array opened = open_whole(array.name, context);
    check_read_size(opened.info(),
                    std::min(opened.info().rows(), int64_t{1} << 40) * sizeof(char*));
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

  std::vector<std::string> linked_files() const override {
    const Lock lock;
    for (const std::string& name : std::set(unchecked_)) remember(name, check_storage(open(name)));
    return {linked_.begin(), linked_.end()};
  }

  bool is_packed() const override { return packed_version_ > 0; }

  std::string text_attribute(const char* name) const override {
    std::vector<std::string> texts = texts_of_attribute(file_, name, path());
    return texts.size() == 1 ? std::move(texts.front()) : std::string();
  }

 private:
  enum class Object : uint8_t { kGroup, kDataset, kNewerDataset, kOther, kUnreachable };

  Hdf5Array open(const std::string& name) const {
    const Lock lock;
    std::optional<Hdf5Array> array;
    remember(hdf5::files_opened_by([&] { array.emplace(file_, name, where(name)); }));
    array->take_over_raw_files();
    return std::move(*array);
  }

  void remember(const std::vector<std::string>& files) const {
    linked_.insert(files.begin(), files.end());
  }

  void remember(const std::string& name, const StorageReport& storage) const {
    remember(storage.files);
    unchecked_.erase(name);
  }

  void accept(const std::string& name, const StorageReport& storage) const {
    const Lock lock;
    remember(name, storage);
    if (!storage.fault.empty()) throw InputError(storage.fault);
  }

  void report(const StorageReport& storage, OpenContext& context) const {
    const Lock lock;
    if (!storage.gaps.empty()) context.warn(storage.gaps);
    if (!storage.doubt.empty()) context.warn(storage.doubt);
    // It may be the one that was meant, or the labels.
    for (const std::string& name :
         std::span(newer_arrays_).first(std::min(newer_arrays_.size(), kMostArraysNamed))) {
      context.warn(fmt::format("{}: is left out, because it {}.", where(name),
                               hdf5::explain_newer_format()));
    }
  }

  Hdf5Array open_whole(const std::string& name, OpenContext* context) const {
    Hdf5Array array = open(name);
    check_read_size(array.info(), array.info().bytes());
    const StorageReport storage = check_storage(array);
    accept(name, storage);
    if (context != nullptr) {
      report(storage, *context);
    } else if (!storage.gaps.empty() && !gaps_mean_no_label(array)) {
      throw InputError(storage.gaps);
    }
    return array;
  }

  Object kind_of(const std::string& name) const {
    Object kind = Object::kUnreachable;
    hdf5::run_retried(where(name), [&] {
      const Handle object(H5Oopen(file_.get(), name.c_str(), H5P_DEFAULT));
      if (object.valid()) {
        const H5I_type_t type = H5Iget_type(object.get());
        kind = type == H5I_GROUP     ? Object::kGroup
               : type == H5I_DATASET ? Object::kDataset
                                     : Object::kOther;
      } else {
        kind = hdf5::means_newer_format(hdf5::last_error()) ? Object::kNewerDataset
                                                            : Object::kUnreachable;
      }
    });
    return kind;
  }

  // `opened` are the files that HDF5 found on its way.
  [[noreturn]] void refuse_unreachable(const std::string& name, const std::string& linked_file,
                                       const std::vector<std::string>& opened) const {
    if (!opened.empty()) {
      try {
        hdf5::open_read_only(opened.back());
      } catch (const InputError& error) {
        refuse(where(name), "is a link that cannot be followed. {}", error.what());
      }
    }
    if (linked_file.empty()) {
      refuse(where(name),
             "cannot be opened: it is damaged, or a link to something that is missing. Copy the "
             "file again, with any files that it links to.");
    }
    refuse(where(name), "is a link into {}, which {}. Copy the right file beside this one.",
           linked_file, opened.empty() ? "is missing" : "lacks what it links to");
  }

  // By their names within the group.
  Members members_of(const std::string& prefix) const {
    Members members;
    hdf5::run_retried(path(), [&] {
      members = {};
      if (H5Literate_by_name(file_.get(), ("/" + prefix).c_str(), H5_INDEX_NAME, H5_ITER_NATIVE,
                             nullptr, add_member, &members, H5P_DEFAULT) < 0) {
        refuse(path(), "cannot be listed ({}). The file is damaged; copy it again.",
               hdf5::last_error());
      }
    });
    std::sort(members.names.begin(), members.names.end(), natural_less);
    return members;
  }

  // Opening a million datasets would take minutes. So in a crowd of them, each run of names that
  // have a digit is taken to be like its first, unless that would hide a further file.
  bool is_crowd_of_datasets(const std::string& prefix,
                            const std::vector<std::string>& names) const {
    if (names.size() < kCrowdedGroup) return false;
    const std::vector<int64_t> sample = spread_sample(std::ssize(names), kCrowdSample);
    return std::all_of(sample.begin(), sample.end(), [&](int64_t index) {
      return kind_of(prefix + names[index]) == Object::kDataset;
    });
  }

  void list_group(const std::string& prefix, int depth, std::vector<ArrayInfo>& arrays) const {
    if (depth > kMaxGroupDepth) {
      refuse(where(prefix), "is more than {} groups deep, so a link probably loops. Remove it.",
             kMaxGroupDepth);
    }
    const Members members = members_of(prefix);
    const bool crowded = is_crowd_of_datasets(prefix, members.names);
    std::set<std::string> followed{""};
    bool can_borrow = false;
    for (const std::string& member : members.names) {
      const std::string name = prefix + member;
      const auto link = members.linked_files.find(member);
      const std::string linked_file = link != members.linked_files.end() ? link->second : "";
      const bool to_new_file = followed.insert(linked_file).second;
      const bool numbered = std::ranges::any_of(member, is_digit);
      if (crowded && numbered && can_borrow && !to_new_file) {
        arrays.push_back(arrays.back());
        arrays.back().name = name;
        continue;
      }
      can_borrow = false;
      Object kind = Object::kUnreachable;
      const std::vector<std::string> opened = hdf5::files_opened_by([&] { kind = kind_of(name); });
      remember(opened);
      if (kind == Object::kUnreachable) refuse_unreachable(name, linked_file, opened);
      if (kind == Object::kGroup) list_group(name + "/", depth + 1, arrays);
      if (kind == Object::kNewerDataset) {
        arrays.push_back({.name = name,
                          .shape = {0},
                          .type = {ElementType::Kind::kOther},
                          .unread = kNewerFormat});
      }
      if (kind != Object::kDataset) continue;
      const Hdf5Array array = open(name);
      arrays.push_back(array.info());
      if (array.is_stored_elsewhere()) {
        unchecked_.insert(name);
      } else {
        can_borrow = numbered;
      }
    }
  }

  Handle file_;
  int64_t packed_version_ = 0;
  // Under the Lock.
  mutable std::set<std::string> linked_;
  mutable std::set<std::string> unchecked_;  // listed arrays whose files are not in linked_ yet
  mutable std::vector<std::string> newer_arrays_;
};

}  // namespace

std::shared_ptr<const Container> open_hdf5_container(const std::string& path) {
  return std::make_shared<Hdf5Container>(path);
}

}  // namespace simclr

#include "io/hdf5/file.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <numeric>
#include <stdexcept>

#include "io/hdf5/driver.h"
#include "io/hdf5/handles.h"
#include "io/util/input_error.h"

namespace simclr {
namespace {

using hdf5::Handle;
using hdf5::Lock;
using Sizes = std::vector<hsize_t>;

hid_t native_type(Hdf5File::Element element) {
  switch (element) {
    case Hdf5File::Element::kFloat:
      return H5T_NATIVE_FLOAT;
    case Hdf5File::Element::kUint8:
      return H5T_NATIVE_UINT8;
    case Hdf5File::Element::kUint16:
      return H5T_NATIVE_UINT16;
    case Hdf5File::Element::kInt64:
      break;
  }
  return H5T_NATIVE_INT64;
}

Handle string_type() {
  Handle type(H5Tcopy(H5T_C_S1));
  H5Tset_size(type.get(), H5T_VARIABLE);
  H5Tset_cset(type.get(), H5T_CSET_UTF8);
  return type;
}

Handle space_of(const Sizes& sizes) {
  return Handle(H5Screate_simple(static_cast<int>(sizes.size()), sizes.data(), nullptr));
}

size_t element_count(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), size_t{1}, std::multiplies());
}

// Whole rows, about 4 MiB of them: a filter works on a copy of one chunk.
Sizes checksum_chunk(const Hdf5File::Shape& shape, size_t bytes) {
  constexpr size_t kChunkBytes = size_t{4} << 20;
  Sizes chunk(shape.begin(), shape.end());
  chunk[0] = std::clamp<hsize_t>(kChunkBytes / (bytes / chunk[0]), 1, chunk[0]);
  return chunk;
}

}  // namespace

struct Hdf5File::State {
  std::string path;
  Handle file;

  template <typename Status>
  Status written(Status status, const std::string& what) const {
    if (status >= 0) return status;
    throw std::runtime_error(
        fmt::format("{}: cannot write {}: {}", path, what, hdf5::last_error()));
  }

  template <typename Status>
  Status was_read(Status status, const std::string& what) const {
    if (status >= 0) return status;
    throw InputError(fmt::format("{}: cannot read {} ({}). The file is damaged or of another kind.",
                                 path, what, hdf5::last_error()));
  }

  void writing(const std::function<void()>& calls) const { hdf5::run_checked(path, calls); }

  template <typename Calls>
  auto reading(const Calls& calls) const {
    decltype(calls()) result{};
    hdf5::run_retried(path, [&] { result = calls(); });
    return result;
  }

  Handle open_dataset(const std::string& name) const {
    return Handle(was_read(H5Dopen2(file.get(), name.c_str(), H5P_DEFAULT), name));
  }

  Handle create_dataset(const std::string& name, hid_t type, const Shape& shape,
                        const Sizes& checksum_chunk = {}) const {
    const Handle links(H5Pcreate(H5P_LINK_CREATE));
    H5Pset_create_intermediate_group(links.get(), 1);
    const Handle layout(H5Pcreate(H5P_DATASET_CREATE));
    H5Pset_obj_track_times(layout.get(), false);
    if (!checksum_chunk.empty()) {
      H5Pset_chunk(layout.get(), static_cast<int>(checksum_chunk.size()), checksum_chunk.data());
      H5Pset_fletcher32(layout.get());
    }
    const Handle space = space_of(Sizes(shape.begin(), shape.end()));
    return Handle(written(H5Dcreate2(file.get(), name.c_str(), type, space.get(), links.get(),
                                     layout.get(), H5P_DEFAULT),
                          name));
  }

  // Closing a dataset writes what it has cached, so that can fail too.
  void finish(Handle dataset, const std::string& name) const {
    written(H5Dclose(dataset.release()), name);
  }

  void set_attribute(const std::string& name, hid_t type, const void* value) const {
    if (H5Aexists(file.get(), name.c_str()) > 0) written(H5Adelete(file.get(), name.c_str()), name);
    const Handle space(H5Screate(H5S_SCALAR));
    const Handle attribute(written(
        H5Acreate2(file.get(), name.c_str(), type, space.get(), H5P_DEFAULT, H5P_DEFAULT), name));
    written(H5Awrite(attribute.get(), type, value), name);
  }

  Handle open_single_attribute(const std::string& name) const {
    Handle attribute(was_read(H5Aopen(file.get(), name.c_str(), H5P_DEFAULT), name));
    const Handle space(H5Aget_space(attribute.get()));
    if (H5Sget_simple_extent_npoints(space.get()) != 1) {
      throw InputError(fmt::format("{}: the attribute {} is not a single value.", path, name));
    }
    return attribute;
  }
};

Hdf5File::Hdf5File(std::unique_ptr<State> state) : state_(std::move(state)) {}
Hdf5File::Hdf5File(Hdf5File&&) noexcept = default;
Hdf5File& Hdf5File::operator=(Hdf5File&&) noexcept = default;
Hdf5File::~Hdf5File() = default;

Hdf5File Hdf5File::create(const std::filesystem::path& path) {
  const Lock lock;
  auto state = std::make_unique<State>(State{.path = path.string()});
  const Handle access = hdf5::file_access();
  // HDF5 2 would start from a later superblock, and a checkpoint's reader looks into version 0.
  H5Pset_libver_bounds(access.get(), H5F_LIBVER_EARLIEST, H5F_LIBVER_V110);
  // Large datasets start on a boundary of the usual stripes of a parallel file system.
  H5Pset_alignment(access.get(), /*threshold=*/hsize_t{64} << 20, /*alignment=*/hsize_t{1} << 20);
  state->writing([&] {
    state->file = Handle(state->written(
        H5Fcreate(path.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access.get()), "the file"));
  });
  return Hdf5File(std::move(state));
}

Hdf5File Hdf5File::open(const std::filesystem::path& path) {
  return Hdf5File(std::make_unique<State>(State{path.string(), hdf5::open_read_only(path)}));
}

void Hdf5File::close() {
  state_->writing([&] {
    if (state_->file.valid()) state_->written(H5Fclose(state_->file.release()), "the file");
  });
}

void Hdf5File::write_all(const std::string& name, Element element, std::span<const std::byte> bytes,
                         const Shape& shape, Checksum checksum) {
  state_->writing([&] {
    const hid_t type = native_type(element);
    if (bytes.size() != element_count(shape) * H5Tget_size(type)) {
      throw std::logic_error(fmt::format("the values of {} do not fill its shape", name));
    }
    const bool checked = checksum == Checksum::kFletcher32 && !bytes.empty();
    if (checked && shape.empty()) throw std::logic_error("a scalar cannot have a checksum");
    Handle dataset = state_->create_dataset(
        name, type, shape, checked ? checksum_chunk(shape, bytes.size()) : Sizes{});
    state_->written(H5Dwrite(dataset.get(), type, H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes.data()),
                    name);
    state_->finish(std::move(dataset), name);
  });
}

void Hdf5File::write_strings(const std::string& name, std::span<const std::string> values) {
  state_->writing([&] {
    std::vector<const char*> pointers;
    pointers.reserve(values.size());
    for (const std::string& value : values) pointers.push_back(value.c_str());
    const Handle type = string_type();
    Handle dataset = state_->create_dataset(name, type.get(), {std::ssize(values)});
    state_->written(
        H5Dwrite(dataset.get(), type.get(), H5S_ALL, H5S_ALL, H5P_DEFAULT, pointers.data()), name);
    state_->finish(std::move(dataset), name);
  });
}

void Hdf5File::reserve(const std::string& name, Element element, const Shape& shape) {
  state_->writing(
      [&] { state_->finish(state_->create_dataset(name, native_type(element), shape), name); });
}

void Hdf5File::write_rows(const std::string& name, Element element, int64_t first_row,
                          std::span<const std::byte> bytes) {
  state_->writing([&] {
    const hid_t type = native_type(element);
    Handle dataset = state_->open_dataset(name);
    const Shape shape = hdf5::shape_of(dataset);
    const size_t row_bytes =
        shape.empty() ? 0 : element_count(std::span(shape).subspan(1)) * H5Tget_size(type);
    if (row_bytes == 0 || bytes.size() % row_bytes != 0) {
      throw std::logic_error(fmt::format("the values are not whole rows of {}", name));
    }
    Sizes start(shape.size(), 0);
    Sizes count(shape.begin(), shape.end());
    start[0] = first_row;
    count[0] = bytes.size() / row_bytes;
    const Handle in_file(H5Dget_space(dataset.get()));
    H5Sselect_hyperslab(in_file.get(), H5S_SELECT_SET, start.data(), nullptr, count.data(),
                        nullptr);
    const Handle in_memory = space_of(count);
    state_->written(
        H5Dwrite(dataset.get(), type, in_memory.get(), in_file.get(), H5P_DEFAULT, bytes.data()),
        name);
    state_->finish(std::move(dataset), name);
  });
}

void Hdf5File::read_all(const std::string& name, Element element,
                        std::span<std::byte> bytes) const {
  hdf5::run_retried(state_->path, [&] {
    const hid_t type = native_type(element);
    const Handle dataset = state_->open_dataset(name);
    const size_t found = element_count(hdf5::shape_of(dataset));
    const size_t wanted = bytes.size() / H5Tget_size(type);
    if (found != wanted) {
      throw InputError(fmt::format("{}: {} has {} values where {} are needed.", state_->path, name,
                                   found, wanted));
    }
    state_->was_read(H5Dread(dataset.get(), type, H5S_ALL, H5S_ALL, H5P_DEFAULT, bytes.data()),
                     name);
  });
}

bool Hdf5File::contains(const std::string& name) const {
  return state_->reading([&] {
    // Negative, not zero, when a group on the way is missing.
    return H5Oexists_by_name(state_->file.get(), name.c_str(), H5P_DEFAULT) > 0;
  });
}

Hdf5File::Shape Hdf5File::shape(const std::string& name) const {
  return state_->reading([&] { return hdf5::shape_of(state_->open_dataset(name)); });
}

void Hdf5File::set_attribute(const std::string& name, const std::string& value) {
  state_->writing([&] {
    const char* text = value.c_str();
    state_->set_attribute(name, string_type().get(), static_cast<const void*>(&text));
  });
}

void Hdf5File::set_attribute(const std::string& name, int64_t value) {
  state_->writing([&] { state_->set_attribute(name, H5T_NATIVE_INT64, &value); });
}

bool Hdf5File::has_attribute(const std::string& name) const {
  return state_->reading([&] { return H5Aexists(state_->file.get(), name.c_str()) > 0; });
}

std::string Hdf5File::string_attribute(const std::string& name) const {
  return state_->reading([&] {
    const Handle attribute = state_->open_single_attribute(name);
    const Handle type = string_type();
    char* text = nullptr;
    state_->was_read(H5Aread(attribute.get(), type.get(), static_cast<void*>(&text)), name);
    const std::unique_ptr<char, herr_t (*)(void*)> owner(text, H5free_memory);
    return std::string(text != nullptr ? text : "");
  });
}

int64_t Hdf5File::integer_attribute(const std::string& name) const {
  return state_->reading([&] {
    const Handle attribute = state_->open_single_attribute(name);
    int64_t value = 0;
    state_->was_read(H5Aread(attribute.get(), H5T_NATIVE_INT64, &value), name);
    return value;
  });
}

}  // namespace simclr

// Whole HDF5 datasets and root attributes, by name. Any thread may use any file: the calls take
// turns behind one lock.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace simclr {

enum class Checksum : uint8_t { kNone, kFletcher32 };

// A failure to open or read, a wrong checksum included, throws InputError. A failure to create or
// write throws std::runtime_error. Reads outlast transient errors; writes throw TransientIoError,
// and so belong inside write_atomically(). Elements are float, uint8_t, uint16_t or int64_t.
class Hdf5File {
 public:
  using Shape = std::vector<int64_t>;

  static Hdf5File create(const std::filesystem::path& path);  // replaces what is there
  static Hdf5File open(const std::filesystem::path& path);    // read-only

  Hdf5File(Hdf5File&&) noexcept;
  Hdf5File& operator=(Hdf5File&&) noexcept;
  ~Hdf5File();

  // A written file is whole only once this has returned; the destructor hides failures.
  void close();

  // Makes the groups on the way to `name`.
  template <typename T>
  void write(const std::string& name, std::span<T> values, const Shape& shape,
             Checksum checksum = Checksum::kNone) {
    write_all(name, element<T>(), std::as_bytes(values), shape, checksum);
  }
  void write_strings(const std::string& name, std::span<const std::string> values);

  // For a dataset that does not fit in memory: a contiguous one is made first, and then filled with
  // whole rows of its first axis.
  template <typename T>
  void reserve(const std::string& name, const Shape& shape) {
    reserve(name, element<T>(), shape);
  }
  template <typename T>
  void write_rows(const std::string& name, int64_t first_row, std::span<T> values) {
    write_rows(name, element<T>(), first_row, std::as_bytes(values));
  }

  // `values` must have exactly the dataset's element count.
  template <typename T>
  void read(const std::string& name, std::span<T> values) const {
    read_all(name, element<T>(), std::as_writable_bytes(values));
  }

  bool contains(const std::string& name) const;
  Shape shape(const std::string& name) const;

  void set_attribute(const std::string& name, const std::string& value);
  void set_attribute(const std::string& name, int64_t value);
  bool has_attribute(const std::string& name) const;
  std::string string_attribute(const std::string& name) const;
  int64_t integer_attribute(const std::string& name) const;

  enum class Element : uint8_t { kFloat, kUint8, kUint16, kInt64 };

 private:
  struct State;
  explicit Hdf5File(std::unique_ptr<State> state);

  template <typename T>
  static constexpr Element element() {
    using Plain = std::remove_const_t<T>;
    if constexpr (std::is_same_v<Plain, float>) {
      return Element::kFloat;
    } else if constexpr (std::is_same_v<Plain, uint8_t>) {
      return Element::kUint8;
    } else if constexpr (std::is_same_v<Plain, uint16_t>) {
      return Element::kUint16;
    } else {
      static_assert(std::is_same_v<Plain, int64_t>);
      return Element::kInt64;
    }
  }

  void write_all(const std::string& name, Element element, std::span<const std::byte> bytes,
                 const Shape& shape, Checksum checksum);
  void reserve(const std::string& name, Element element, const Shape& shape);
  void write_rows(const std::string& name, Element element, int64_t first_row,
                  std::span<const std::byte> bytes);
  void read_all(const std::string& name, Element element, std::span<std::byte> bytes) const;

  std::unique_ptr<State> state_;
};

}  // namespace simclr

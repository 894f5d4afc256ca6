#include "io/dataset/formats/hdf5_attributes.h"

#include "io/hdf5/driver.h"

namespace simclr {
namespace {

using hdf5::Handle;

constexpr hssize_t kMostStrings = 10'000;
constexpr size_t kMostBytes = size_t{256} << 20;

std::vector<std::string> read_variable(hid_t attribute, hid_t type, size_t count) {
  std::vector<char*> pointers(count);
  if (H5Aread(attribute, type, static_cast<void*>(pointers.data())) < 0) return {};
  std::vector<std::string> texts;
  for (char* pointer : pointers) {
    texts.emplace_back(pointer != nullptr ? pointer : "");
    H5free_memory(pointer);
  }
  return texts;
}

std::vector<std::string> read_fixed(hid_t attribute, hid_t type, size_t count) {
  const size_t size = H5Tget_size(type);
  if (size > kMostBytes / count) return {};
  std::string letters(size * count, '\0');
  if (H5Aread(attribute, type, letters.data()) < 0) return {};
  std::vector<std::string> texts;
  for (size_t i = 0; i < count; ++i) {
    std::string& text = texts.emplace_back(letters.substr(i * size, size).c_str());
    if (H5Tget_strpad(type) == H5T_STR_SPACEPAD) text.resize(text.find_last_not_of(' ') + 1);
  }
  return texts;
}

}  // namespace

std::vector<std::string> texts_of_attribute(const Handle& object, const char* name,
                                            const std::string& where) {
  std::vector<std::string> texts;
  hdf5::run_retried(where, [&] {
    if (H5Aexists(object.get(), name) <= 0) return;
    const Handle attribute(H5Aopen(object.get(), name, H5P_DEFAULT));
    const Handle space(H5Aget_space(attribute.get()));
    const Handle type(H5Aget_type(attribute.get()));
    const hssize_t count = H5Sget_simple_extent_npoints(space.get());
    if (H5Tget_class(type.get()) != H5T_STRING || count < 1 || count > kMostStrings) return;
    const auto read = H5Tis_variable_str(type.get()) > 0 ? read_variable : read_fixed;
    texts = read(attribute.get(), type.get(), count);
  });
  return texts;
}

}  // namespace simclr

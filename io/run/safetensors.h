// The safetensors format: a length, a JSON table of tensors, and their little-endian bytes.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "io/run/named_tensor.h"

namespace simclr {

struct Safetensors {
  std::map<std::string, NamedTensor> tensors;  // of any floating-point type, as fp32
  std::map<std::string, int64_t> counters;     // int64 scalars
  std::map<std::string, std::string> metadata;
  std::vector<std::string> unread;  // the names of tensors of other types
};

// Atomically.
void write_safetensors(const std::filesystem::path& path, const Safetensors& contents);
// Throws InputError.
Safetensors read_safetensors(const std::filesystem::path& path);

}  // namespace simclr

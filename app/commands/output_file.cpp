#include "app/commands/output_file.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "io/util/file_system.h"
#include "io/util/input_error.h"

namespace simclr {

void check_output_file(const std::filesystem::path& out,
                       std::initializer_list<std::string_view> endings,
                       std::initializer_list<std::string> inputs) {
  if (std::find(endings.begin(), endings.end(), out.extension().string()) == endings.end()) {
    throw InputError(fmt::format("--out needs a name that ends in {}, not {}",
                                 fmt::join(endings.begin(), endings.end(), " or "), out.string()));
  }
  for (const std::string& input : inputs) {
    if (is_same_file(out, input) || is_same_file(out, input.substr(0, input.rfind(':')))) {
      throw InputError(
          fmt::format("--out {} is an input of this command; choose another name", out.string()));
    }
  }
  if (is_folder(out))
    throw InputError(fmt::format("--out {} is a folder; give a file's name", out.string()));
  const std::error_code error = make_folders(std::filesystem::absolute(out).parent_path());
  if (error)
    throw InputError(
        fmt::format("cannot make the folder for --out {}: {}", out.string(), error.message()));
}

void check_not_read(const std::filesystem::path& out, const Dataset& dataset) {
  std::filesystem::path real;
  const std::error_code unresolved = retry_operation(out, [&](std::error_code& error) {
    real = std::filesystem::weakly_canonical(std::filesystem::absolute(out), error);
  });
  if (unresolved) real = std::filesystem::absolute(out);
  for (const std::string& input : dataset.inputs()) {
    // A picture anywhere in a folder of images would be read as one of them.
    for (std::filesystem::path place = real; place.has_relative_path();
         place = place.parent_path()) {
      if (is_same_file(place, input)) {
        throw InputError(fmt::format(
            "--out {} is among the inputs of this command; choose another place", out.string()));
      }
      if (out.extension() != ".png") break;
    }
  }
}

}  // namespace simclr

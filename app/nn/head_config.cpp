#include "app/nn/head_config.h"

#include <fmt/format.h>

#include "app/cli/option_set.h"

namespace simclr {

std::string HeadConfig::describe() const {
  const std::string name(name_of(kind, kHeadNames));
  return kind == Head::kMlp && layers != 2 ? fmt::format("{}-layer {}", layers, name) : name;
}

}  // namespace simclr

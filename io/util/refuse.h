#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <utility>

#include "io/util/input_error.h"

namespace simclr {

// Throws InputError: "WHERE: cause. Cure."
template <typename... Values>
[[noreturn]] void refuse(std::string_view where, fmt::format_string<Values...> cause_and_cure,
                         Values&&... values) {
  throw InputError(std::string(where) + ": " +
                   fmt::format(cause_and_cure, std::forward<Values>(values)...));
}

}  // namespace simclr

#pragma once

#include <stdexcept>

namespace simclr {

// A bad option or file: the user can mend it, and the program exits with status 2. The message
// names the cause and the cure.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace simclr

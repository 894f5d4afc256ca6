#pragma once

#include <exception>
#include <string>

namespace simclr {

// The error's message. The standard library's own, for memory that has run out and for a thread
// that cannot start, name neither cause nor cure, and are replaced.
std::string describe_failure(const std::exception& error);

}  // namespace simclr

#pragma once

#include <string>

namespace simclr {

// The program's version and its libraries', as lines. Needs no MPI to be running.
std::string version_text();

}  // namespace simclr

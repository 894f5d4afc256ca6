#pragma once

namespace simclr {

// The most that a network's input can have.
inline constexpr int kMaxChannels = 32;

}  // namespace simclr

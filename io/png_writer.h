#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

namespace simclr {

// Writes dense [height, width, 3] pixels, atomically.
void write_png(const std::filesystem::path& path, std::span<const uint8_t> pixels, int height,
               int width);

}  // namespace simclr

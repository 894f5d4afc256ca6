#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

namespace simclr {

// Of dense [height, width, 3] pixels.
std::string encode_png(std::span<const uint8_t> pixels, int height, int width);

// Atomically.
void write_png(const std::filesystem::path& path, std::span<const uint8_t> pixels, int height,
               int width);

}  // namespace simclr

// A description as text or bytes. docs/checkpoints.md gives the format of a record.
#pragma once

#include <string>

#include "io/dataset/spec.h"

namespace simclr {

// All of it, for the other ranks.
std::string to_message(const DatasetSpec& spec);
DatasetSpec from_message(const std::string& message);

// JSON for checkpoints and exports. It leaves out what grows with the images, and the folders that
// the files are in. Reading throws InputError.
std::string to_record(const DatasetSpec& spec);
DatasetSpec from_record(const std::string& record);

// What a packed file keeps of its source: the range of RGB, or else the bands. Those come back as
// the source had them, and `packed` where their range is not known.
std::string to_record(const TypedRange& range);
TypedRange range_from_record(const std::string& record);
std::string bands_record(const PixelSpec& pixels);
PixelSpec bands_from_record(const std::string& record);

}  // namespace simclr

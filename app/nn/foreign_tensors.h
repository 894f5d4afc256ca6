// What importing any encoder from other people's files takes: telling its tensors from the rest by
// their names, and checking them. Errors are InputErrors that go after the file's name.
#pragma once

#include <map>

#include "app/nn/architecture.h"

namespace simclr {

// By our names. Each keeps the file's as its own `name`, and one of a type that is not read has no
// values.
using Tensors = std::map<std::string, NamedTensor>;

inline std::string_view module_of(std::string_view name) { return name.substr(0, name.find('.')); }

// Words are runs of letters. One of `words` that ends in * stands for all that begin so.
bool has_word(std::string_view name, std::initializer_list<std::string_view> words);

// What reads the features, and the state of a loss or of a training loop.
bool names_head(std::string_view module);

// Whether the tensor is applied to pixels of so many channels, as a Normalize module's buffers are.
bool changes_pixels(const NamedTensor& tensor, int64_t channels);

// Without `with_head` the projector's are zeros. Refuses by name any tensor that is missing or
// unfit, and those of `unexpected`.
Weights checked_weights(const Tensors& tensors, std::vector<std::string> unexpected,
                        const Architecture& architecture, bool with_head);

}  // namespace simclr

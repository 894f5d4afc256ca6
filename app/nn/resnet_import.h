// A ResNet among the tensors of a .safetensors file, as PyTorch code of any origin saves one.
#pragma once

#include "app/cli/console.h"
#include "app/nn/foreign_tensors.h"
#include "io/run/safetensors.h"

namespace simclr {

// All of it throws InputError, with a message that goes after the file's name.
class ImportedResNet {
 public:
  // Finds the encoder under any prefix, by torchvision's names or by nn.Sequential's numbers.
  ImportedResNet(Safetensors file, Console& console);

  // The nearest that we have, with a linear head.
  Architecture architecture() const;

  // Without `with_head` the head's are zeros. Refuses by name any tensor that is missing or unfit,
  // and any that is left over unless the features are known not to depend on it.
  Weights weights(const Architecture& architecture, bool with_head) const;

 private:
  std::vector<std::string> unexpected(const ParameterStore& store, int features) const;

  Tensors tensors_;                    // those under the prefix, by torchvision's names
  std::vector<std::string> upstream_;  // outside the prefix, and applied to the encoder's input
  int64_t batches_tracked_ = 0;
  int pool_index_ = -1;          // in an nn.Sequential, the place after the last stage
  bool lacks_max_pool_ = false;  // an nn.Sequential that has no place for one
};

}  // namespace simclr

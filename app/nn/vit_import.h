// A ViT among the tensors of a .safetensors file, under timm's, DINO's or transformers' names.
#pragma once

#include "app/cli/console.h"
#include "app/nn/foreign_tensors.h"
#include "io/run/model_config.h"
#include "io/run/safetensors.h"

namespace simclr {

// All of it throws InputError, with a message that goes after the file's name.
class ImportedVit {
 public:
  static bool is_in(const Safetensors& file);

  // Finds the encoder under any prefix. `config` is that of the file's folder.
  ImportedVit(Safetensors file, const std::optional<ModelConfig>& config, Console& console);

  // The config, if it is of these weights.
  const std::optional<ModelConfig>& config() const { return config_; }
  // With a linear head. Its `heads` are 0 if nothing says how many there are.
  Architecture architecture() const;
  // Without `with_head` the head's are zeros. Refuses by name any tensor that is missing or unfit,
  // and any that is left over unless the features are known not to depend on it.
  Weights weights(const Architecture& architecture, bool with_head) const;

 private:
  void join_qkv();
  void fold_class_position();
  Positions find_positions(const NamedTensor& table, int prefix_tokens) const;
  void apply_config(Architecture& architecture) const;

  Console& console_;
  std::optional<ModelConfig> config_;
  Tensors tensors_;                    // those under the prefix, by timm's names
  std::vector<std::string> upstream_;  // outside the prefix, and applied to the encoder's input
  bool is_of_transformers_ = false;
  std::optional<Positions> positions_;  // where more than the shapes says
};

}  // namespace simclr

// Writes an ONNX model of float32 tensors. It knows the format, and nothing of our networks.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "io/run/named_tensor.h"

namespace simclr {

// The first that has LayerNormalization.
inline constexpr int kOnnxOpset = 17;

// Throws InputError if a model of this size is more than protobuf can read.
void check_onnx_size(int64_t bytes);

// Nodes are added in the order in which they run. All text must be UTF-8.
class OnnxGraph {
 public:
  // The name of a tensor in the graph.
  using Value = std::string;
  using Integers = std::vector<int64_t>;
  // An axis has a size, or a name if it is free.
  using Axes = std::vector<std::variant<int64_t, std::string>>;
  using Attributes = std::map<std::string, std::variant<int64_t, float, Integers>>;

  Value input(const std::string& name, const Axes& axes);
  void output(const std::string& name, const Value& value, const Axes& axes);

  Value constant(const NamedTensor& tensor);
  // These two are named by their values, and stored once.
  Value scalar(float number);
  Value integers(const Integers& numbers);

  // The start of the names of the nodes that are added from here on.
  void begin_scope(std::string name) { scope_ = std::move(name); }
  // An operator with one output.
  Value node(const std::string& type, const std::vector<Value>& inputs,
             const Attributes& attributes = {});

  // Atomically. Throws InputError.
  void write(const std::filesystem::path& path, const std::string& name,
             const std::string& description,
             const std::map<std::string, std::string>& metadata) const;

 private:
  template <class Number>
  Value add_initializer(const std::string& name, const Integers& shape,
                        std::span<const Number> numbers);
  void add_node(const std::string& type, const std::vector<Value>& inputs, const Value& output,
                const Attributes& attributes);

  // Each holds the encoded entries of one field of the GraphProto.
  std::string nodes_;
  std::string initializers_;
  std::string inputs_;
  std::string outputs_;

  std::set<Value> constants_;
  std::string scope_;
  int node_count_ = 0;
};

}  // namespace simclr

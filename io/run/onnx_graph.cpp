#include "io/run/onnx_graph.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>
#include <limits>
#include <protozero/pbf_builder.hpp>

#include "io/run/onnx_schema.h"
#include "io/util/atomic_file.h"
#include "io/util/describe_bytes.h"
#include "io/util/input_error.h"

namespace simclr {
namespace {

using protozero::pbf_builder;

static_assert(std::endian::native == std::endian::little, "as raw_data is");

void add_value_info(std::string& entries, onnx::GraphProto field, const std::string& name,
                    const OnnxGraph::Axes& axes) {
  using Dimension = onnx::TensorShapeProtoDimension;
  pbf_builder<onnx::GraphProto> graph(entries);
  pbf_builder<onnx::ValueInfoProto> info(graph, field);
  info.add_string(onnx::ValueInfoProto::kName, name);
  pbf_builder<onnx::TypeProto> type(info, onnx::ValueInfoProto::kType);
  pbf_builder<onnx::TypeProtoTensor> tensor(type, onnx::TypeProto::kTensorType);
  tensor.add_int32(onnx::TypeProtoTensor::kElemType,
                   static_cast<int32_t>(onnx::TensorProtoDataType::kFloat));
  pbf_builder<onnx::TensorShapeProto> shape(tensor, onnx::TypeProtoTensor::kShape);
  for (const auto& axis : axes) {
    pbf_builder<Dimension> dimension(shape, onnx::TensorShapeProto::kDim);
    if (const auto* size = std::get_if<int64_t>(&axis)) {
      dimension.add_int64(Dimension::kDimValue, *size);
    } else {
      dimension.add_string(Dimension::kDimParam, std::get<std::string>(axis));
    }
  }
}

void add_attribute(pbf_builder<onnx::NodeProto>& node, const std::string& name,
                   const OnnxGraph::Attributes::mapped_type& value) {
  using Field = onnx::AttributeProto;
  using Type = onnx::AttributeProtoAttributeType;
  pbf_builder<Field> attribute(node, onnx::NodeProto::kAttribute);
  attribute.add_string(Field::kName, name);
  Type type = Type::kInts;
  if (const auto* real = std::get_if<float>(&value)) {
    type = Type::kFloat;
    attribute.add_float(Field::kF, *real);
  } else if (const auto* whole = std::get_if<int64_t>(&value)) {
    type = Type::kInt;
    attribute.add_int64(Field::kI, *whole);
  } else {
    for (const int64_t each : std::get<OnnxGraph::Integers>(value))
      attribute.add_int64(Field::kInts, each);
  }
  attribute.add_enum(Field::kType, static_cast<int32_t>(type));
}

}  // namespace

void check_onnx_size(int64_t bytes) {
  constexpr int64_t kLargestMessage = std::numeric_limits<int32_t>::max();
  if (bytes <= kLargestMessage) return;
  throw InputError(
      fmt::format("the model takes {}, but an ONNX file holds less than 2 GiB ({}); export it as "
                  ".safetensors",
                  describe_bytes(bytes), describe_bytes(kLargestMessage)));
}

OnnxGraph::Value OnnxGraph::input(const std::string& name, const Axes& axes) {
  add_value_info(inputs_, onnx::GraphProto::kInput, name, axes);
  return name;
}

void OnnxGraph::output(const std::string& name, const Value& value, const Axes& axes) {
  add_node("Identity", {value}, name, {});
  add_value_info(outputs_, onnx::GraphProto::kOutput, name, axes);
}

template <class Number>
OnnxGraph::Value OnnxGraph::add_initializer(const std::string& name, const Integers& shape,
                                            std::span<const Number> numbers) {
  using Field = onnx::TensorProto;
  using Type = onnx::TensorProtoDataType;
  pbf_builder<onnx::GraphProto> graph(initializers_);
  pbf_builder<Field> tensor(graph, onnx::GraphProto::kInitializer);
  for (const int64_t side : shape) tensor.add_int64(Field::kDims, side);
  tensor.add_int32(
      Field::kDataType,
      static_cast<int32_t>(std::is_same_v<Number, float> ? Type::kFloat : Type::kInt64));
  tensor.add_string(Field::kName, name);
  tensor.add_bytes(Field::kRawData, reinterpret_cast<const char*>(numbers.data()),
                   numbers.size_bytes());
  return name;
}

OnnxGraph::Value OnnxGraph::constant(const NamedTensor& tensor) {
  return add_initializer<float>(tensor.name, tensor.shape, tensor.values);
}

OnnxGraph::Value OnnxGraph::scalar(float number) {
  const auto [name, is_new] = constants_.insert(fmt::format("float_{}", number));
  return is_new ? constant({*name, {}, {number}}) : *name;
}

OnnxGraph::Value OnnxGraph::integers(const Integers& numbers) {
  const auto [name, is_new] = constants_.insert(fmt::format("ints_{}", fmt::join(numbers, "_")));
  return is_new ? add_initializer<int64_t>(*name, {std::ssize(numbers)}, numbers) : *name;
}

OnnxGraph::Value OnnxGraph::node(const std::string& type, const std::vector<Value>& inputs,
                                 const Attributes& attributes) {
  Value output = fmt::format("{}/{}_{}", scope_, type, node_count_++);
  add_node(type, inputs, output, attributes);
  return output;
}

void OnnxGraph::add_node(const std::string& type, const std::vector<Value>& inputs,
                         const Value& output, const Attributes& attributes) {
  using Field = onnx::NodeProto;
  pbf_builder<onnx::GraphProto> graph(nodes_);
  pbf_builder<Field> node(graph, onnx::GraphProto::kNode);
  for (const Value& input : inputs) node.add_string(Field::kInput, input);
  node.add_string(Field::kOutput, output);
  node.add_string(Field::kName, output);
  node.add_string(Field::kOpType, type);
  for (const auto& [name, value] : attributes) add_attribute(node, name, value);
}

void OnnxGraph::write(const std::filesystem::path& path, const std::string& name,
                      const std::string& description,
                      const std::map<std::string, std::string>& metadata) const {
  using Field = onnx::ModelProto;
  std::string graph_name;
  pbf_builder<onnx::GraphProto>(graph_name).add_string(onnx::GraphProto::kName, name);

  std::string bytes;
  pbf_builder<Field> model(bytes);
  model.add_int64(Field::kIrVersion, static_cast<int64_t>(onnx::Version::kIrVersion2021730));
  model.add_string(Field::kProducerName, "simclr-trainer");
  model.add_string(Field::kDocString, description);
  model.add_bytes_vectored(Field::kGraph, nodes_, graph_name, initializers_, inputs_, outputs_);
  {
    pbf_builder<onnx::OperatorSetIdProto> opset(model, Field::kOpsetImport);
    opset.add_string(onnx::OperatorSetIdProto::kDomain, "");
    opset.add_int64(onnx::OperatorSetIdProto::kVersion, kOnnxOpset);
  }
  for (const auto& [key, value] : metadata) {
    pbf_builder<onnx::StringStringEntryProto> entry(model, Field::kMetadataProps);
    entry.add_string(onnx::StringStringEntryProto::kKey, key);
    entry.add_string(onnx::StringStringEntryProto::kValue, value);
  }
  check_onnx_size(std::ssize(bytes));
  write_atomically(path, bytes);
}

}  // namespace simclr

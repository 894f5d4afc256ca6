// The part of ONNX's onnx.proto that we write: a message's field numbers, or an enumeration's
// values, under its name there. tests/pytorch/test_onnx.py compares each with the onnx package's.
#pragma once

#include <cstdint>

namespace simclr::onnx {

// NOLINTBEGIN(performance-enum-size): protozero takes field numbers of 32 bits
enum class Version : uint32_t { kIrVersion2021730 = 8 };

enum class ModelProto : uint32_t {
  kIrVersion = 1,
  kProducerName = 2,
  kDocString = 6,
  kGraph = 7,
  kOpsetImport = 8,
  kMetadataProps = 14,
};
enum class OperatorSetIdProto : uint32_t { kDomain = 1, kVersion = 2 };
enum class StringStringEntryProto : uint32_t { kKey = 1, kValue = 2 };

enum class GraphProto : uint32_t {
  kNode = 1,
  kName = 2,
  kInitializer = 5,
  kInput = 11,
  kOutput = 12,
};
enum class NodeProto : uint32_t { kInput = 1, kOutput = 2, kName = 3, kOpType = 4, kAttribute = 5 };
enum class AttributeProto : uint32_t { kName = 1, kF = 2, kI = 3, kInts = 8, kType = 20 };
enum class AttributeProtoAttributeType : uint32_t { kFloat = 1, kInt = 2, kInts = 7 };

enum class TensorProto : uint32_t { kDims = 1, kDataType = 2, kName = 8, kRawData = 9 };
enum class TensorProtoDataType : uint32_t { kFloat = 1, kInt64 = 7 };

enum class ValueInfoProto : uint32_t { kName = 1, kType = 2 };
enum class TypeProto : uint32_t { kTensorType = 1 };
enum class TypeProtoTensor : uint32_t { kElemType = 1, kShape = 2 };
enum class TensorShapeProto : uint32_t { kDim = 1 };
enum class TensorShapeProtoDimension : uint32_t { kDimValue = 1, kDimParam = 2 };
// NOLINTEND(performance-enum-size)

}  // namespace simclr::onnx

// The models here have no weights, so a refusal must come before any are read.
#include <gmock/gmock.h>

#include "app/onnx/export.h"
#include "io/run/onnx_graph.h"
#include "io/util/input_error.h"

namespace simclr {
namespace {

void expect_refusal(const TrainedModel& model, const OnnxOptions& options, const char* size) {
  EXPECT_THAT([&] { export_onnx("absent/model.onnx", model, options); },
              testing::ThrowsMessage<InputError>(testing::HasSubstr(size)));
}

TEST(OnnxSize, TheLimitIsProtobufs) {
  EXPECT_NO_THROW(check_onnx_size((int64_t{1} << 31) - 1));
  EXPECT_THROW(check_onnx_size(int64_t{1} << 31), InputError);
}

TEST(OnnxSize, AHeadCountsOnlyIfItIsExported) {
  TrainedModel model{.architecture = {.width = 512, .head = {.layers = 3, .hidden = 32768}}};
  expect_refusal(model, {}, "the model takes 2.9 GB");
  expect_refusal(model, {.with_head = true}, "the model takes 7.7 GB");
}

TEST(OnnxSize, PositionsCountAtTheExportedSize) {
  TrainedModel model{
      .architecture = {
          .width = 2048,
          .vit = {.patch_size = 8, .depth = 9, .heads = 16, .mlp_dim = 8192, .position_grid = 2}}};
  model.architecture.set_name("vit_large");
  model.format.size = 2048;
  expect_refusal(model, {}, "the model takes 2.4 GB");
}

}  // namespace
}  // namespace simclr

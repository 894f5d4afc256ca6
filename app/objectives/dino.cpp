// DINO (Caron et al., arXiv 2104.14294). The student's softmax over the prototypes, for every view,
// learns the teacher's centred and sharper one for each other global view.
// kernels/ops/distillation.h has the formula. Only the centre involves other ranks.
#include <fmt/format.h>

#include "app/objectives/paired_views.h"
#include "app/objectives/shared_defaults.h"

namespace simclr {
namespace {

constexpr int kTeacherTemperature = 0;  // among the step's scalars
constexpr double kFirstTeacherTemperature = 0.04;
constexpr float kCenterRate = 0.1F;
constexpr int kImagesAtOnce = 64;

class Dino final : public Objective {
 public:
  explicit Dino(const ObjectiveConfig& config)
      : config_(config), local_views_(config.views.local_crops) {}

  ObjectiveSpec spec() const override {
    const double uniform = std::log(config_.prototypes);
    return {
        .views = config_.view_groups(),
        .normalizes = true,
        .teacher = TeacherSpec{.is_evaluated = true},
        .metrics = {"loss", "teacher_entropy", "embedding_spread"},
        .collapses =
            {{.value = uniform,
              .below = 0.001 * uniform,
              .above = 0.001 * uniform,
              .state = fmt::format("the loss has stayed at ln K = {:.3f}, its value when every "
                                   "prototype is as likely for every image",
                                   uniform),
              .cures = "the model has collapsed: lower --teacher-temperature or --lr, or try "
                       "--teacher-momentum 0.99"},
             {.below = INFINITY,
              .above = 0.002 * uniform,
              .state = "the loss has stayed near 0, its value when all images get one prototype",
              .cures = "the model has collapsed: raise --teacher-temperature, or lower --lr"}},
        .divergence_advice = "Lower --lr, or raise --warmup-epochs"};
  }

  void schedule(double progress, StepScalars& scalars) const override {
    const double epoch = progress * config_.epochs;
    const double warmup = config_.loss.teacher_warmup_epochs;
    scalars.objective[kTeacherTemperature] =
        static_cast<float>(std::lerp(kFirstTeacherTemperature, config_.loss.teacher_temperature,
                                     epoch < warmup ? epoch / warmup : 1));
  }

  LossBuffers plan(Memory& memory, const BatchShares& shares, int width) override {
    shares.require_image_on_each_rank();
    groups_ = {allocate_embeddings(memory, kGlobalViews * shares.owned(), width, true, true)};
    if (local_views_ > 0)
      groups_.push_back(
          allocate_embeddings(memory, local_views_ * shares.owned(), width, true, true));
    targets_ = allocate_embeddings(memory, kGlobalViews * shares.owned(), width, false, true);
    chunks_ = Chunks(shares, kImagesAtOnce);
    totals_ = memory.array<double>(Use::kLoss, 2 * width + chunks_.slots * kDistillationTotals);

    const int outputs = padded_channels(config_.prototypes);
    const auto plan_layer = [&](int views) {
      const int rows = views * chunks_.size;
      return LastLayer{memory.tensor(Use::kLoss, {outputs, 1, 1, width}),
                       memory.tensor(Use::kLoss, {rows, 1, 1, width}),
                       memory.tensor(Use::kLoss, {rows, 1, 1, outputs}, DType::kF32)};
    };
    student_ = plan_layer(kGlobalViews + local_views_);
    teacher_ = plan_layer(kGlobalViews);
    logit_gradients_ = memory.tensor(Use::kLoss, student_.logits.shape);
    if (shares.owned() > chunks_.size)
      chunk_gradient_ = memory.array<float>(Use::kLoss, int64_t{outputs} * width);
    return {.embeddings = groups_,
            .totals = totals_,
            .terms = static_cast<double>(shares.images()),
            .targets = targets_};
  }

  // The totals are the ColumnSums of the teacher's unit vectors, and then each chunk's own.
  void forward_backward(const LossContext& context) const override {
    Backend& backend = context.backend;
    const PrototypeTensors& prototypes = context.prototypes;
    const int width = targets_.width;
    backend.run(WeightNorm{prototypes.student, student_.weights});
    backend.run(WeightNorm{prototypes.teacher, teacher_.weights});
    backend.run(Zero{std::as_writable_bytes(totals_)});
    chunks_.for_each([&](int chunk, int first, int count) {
      distil(context, first, count,
             totals_.subspan(2 * width + chunk * kDistillationTotals, kDistillationTotals));
      if (context.state != nullptr) backward(context, first, count);
    });
    const Matrix targets = Matrix::dense(targets_.values, width);
    backend.run(ColumnSums{targets, targets, totals_.first(2 * width)});
    context.collectives.all_reduce(totals_, Scope::kWorld);
    if (context.state == nullptr) return;
    backend.run(WeightNormBackward{prototypes.student, width, prototypes.gradient});
    backend.run(UpdateCenter{teacher_.weights, totals_.first(width),
                             static_cast<double>(kGlobalViews * config_.batch_size), kCenterRate,
                             prototypes.center});
  }

  std::vector<double> metrics(std::span<const double> totals, double images) const override {
    const size_t width = targets_.width;
    std::array<double, kDistillationTotals> sums{};
    for (size_t i = 2 * width; i < totals.size(); ++i) sums[i % kDistillationTotals] += totals[i];
    return {sums[kDistillationLoss] / (pairs() * images),
            sums[kTeacherEntropy] / (kGlobalViews * images),
            spread_of_sums(totals.first(width), kGlobalViews * images)};
  }

 private:
  // For one chunk of images.
  struct LastLayer {
    Tensor weights;  // normalised
    Tensor inputs;   // going backward, their gradient
    Tensor logits;
  };

  static Tensor rows_of(const Tensor& matrix, int first, int count) {
    const int64_t offset = int64_t{first} * matrix.shape.c;
    return {matrix.as<std::byte>() + offset * size_of(matrix.type),
            matrix.type,
            {count, 1, 1, matrix.shape.c}};
  }

  int pairs() const { return kGlobalViews * (kGlobalViews + local_views_ - 1); }

  // With each group's rows for these images, and their place among the student's inputs.
  template <class Visit>
  void for_each_group(int first, int count, const Visit& visit) const {
    visit(groups_[0].rows(kGlobalViews * first, kGlobalViews * count),
          rows_of(student_.inputs, 0, kGlobalViews * count));
    if (local_views_ == 0) return;
    visit(groups_[1].rows(local_views_ * first, local_views_ * count),
          rows_of(student_.inputs, kGlobalViews * count, local_views_ * count));
  }

  void distil(const LossContext& context, int first, int count, std::span<double> totals) const {
    Backend& backend = context.backend;
    const int rows = (kGlobalViews + local_views_) * count;
    const auto logits = [&](const LastLayer& layer, int used) {
      backend.run(Gemm{GemmLayout::kNT, rows_of(layer.inputs, 0, used), layer.weights,
                       rows_of(layer.logits, 0, used)});
      return rows_of(layer.logits, 0, used);
    };
    for_each_group(first, count, [&](const Embeddings& own, const Tensor& inputs) {
      backend.run(Convert{own.values, inputs});
    });
    backend.run(Convert{targets_.rows(kGlobalViews * first, kGlobalViews * count).values,
                        rows_of(teacher_.inputs, 0, kGlobalViews * count)});
    backend.run(Distillation{
        .student = logits(student_, rows),
        .teacher = logits(teacher_, kGlobalViews * count),
        .center = context.prototypes.center,
        .classes = config_.prototypes,
        .student_temperature = static_cast<float>(config_.loss.temperature),
        .teacher_temperature = &context.scalars->objective[kTeacherTemperature],
        .weight = 1.0F / static_cast<float>(pairs() * config_.batch_size),
        .state = context.state,
        .gradient = context.state != nullptr ? rows_of(logit_gradients_, 0, rows) : Tensor{},
        .totals = totals});
  }

  void backward(const LossContext& context, int first, int count) const {
    Backend& backend = context.backend;
    const int rows = (kGlobalViews + local_views_) * count;
    const Tensor dy = rows_of(logit_gradients_, 0, rows);
    const Tensor x = rows_of(student_.inputs, 0, rows);
    const std::span<float> gradient = first == 0 ? context.prototypes.gradient : chunk_gradient_;
    backend.run(
        Gemm{GemmLayout::kTN, dy, x, {gradient.data(), DType::kF32, student_.weights.shape}});
    if (first > 0) backend.run(Accumulate{gradient, context.prototypes.gradient});
    backend.run(Gemm{GemmLayout::kNN, dy, student_.weights, x});
    for_each_group(first, count, [&](const Embeddings& own, const Tensor& inputs) {
      backend.run(Widen{inputs, own.gradients});
    });
  }

  ObjectiveConfig config_;
  int local_views_;
  std::vector<Embeddings> groups_;
  Embeddings targets_;
  Chunks chunks_;
  LastLayer student_;
  LastLayer teacher_;
  Tensor logit_gradients_;
  std::span<float> chunk_gradient_;
  std::span<double> totals_;
};

}  // namespace

ObjectiveEntry dino_objective() {
  return {.name = "dino",
          .summary = "DINO, self-distillation with local crops",
          .make = make_objective<Dino>,
          .defaults = with_byol_views({{"head-layers", "3"},
                                       {"proj-hidden", "2048"},
                                       {"proj-dim", "256"},
                                       {"prototypes", "65536"},
                                       {"local-crops", "8"},
                                       {"temperature", "0.1"},
                                       {"teacher-temperature", "0.04"},
                                       {"teacher-warmup-epochs", "0"},
                                       {"teacher-momentum", "0.996"},
                                       {"freeze-prototypes-epochs", "1"}}),
          .resnet_defaults = {{"crop-min-scale", "0.14"},
                              {"local-max-scale", "0.14"},
                              {"optimizer", "sgd"},
                              {"lr", "0.03"},
                              {"lr-scaling", "linear"},
                              {"weight-decay", "0.0001"}},
          .vit_defaults = {{"crop-min-scale", "0.4"},
                           {"drop-path", "0.1"},
                           {"optimizer", "adamw"},
                           {"lr", "0.0005"},
                           {"lr-scaling", "linear"},
                           {"final-lr-fraction", "0.002"},
                           {"weight-decay", "0.04"},
                           {"weight-decay-growth", "10"},
                           {"decay-params", "embeddings"},
                           {"clip-grad", "3"},
                           {"clip-each-tensor", "true"}},
          .head = {.activation = HeadActivation::kBiasGelu},
          .takes_local_crops = true};
}

}  // namespace simclr

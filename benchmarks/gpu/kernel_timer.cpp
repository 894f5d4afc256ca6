// Times single operations for the GPU report, and checks their answers at the size that is timed.
//
//   kernel_timer cuda|cpu < requests
//
// A request is one of these lines, and gets a line of JSON:
//
//   conv VIEWS SIDE CHANNELS FILTERS SIZE STRIDE
//   qkv|proj|fc1|fc2 VIEWS TOKENS INPUTS OUTPUTS    a linear layer, with that layer's epilogues
//   loss ROWS WIDTH
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>
#include <cmath>
#include <cstdio>
#include <functional>
#include <iostream>

#include "kernels/cpu/backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/self_test.h"

namespace simclr {
namespace {

using cuda::Trial;

constexpr size_t kRepeats = 20;
// A trial run on the CPU rotates its tiny layers as if its cache had this size.
constexpr int kCpuCacheBytes = 16 << 10;

// The operations take turns.
template <class Operation>
double milliseconds(Backend& backend, const std::vector<Operation>& ops) {
  const std::unique_ptr<Event> start = backend.make_event();
  const std::unique_ptr<Event> end = backend.make_event();
  const size_t runs = std::max(kRepeats, ops.size());
  backend.run(ops.front());
  start->record();
  for (size_t i = 1; i <= runs; ++i) backend.run(ops[i % ops.size()]);
  end->record();
  while (!end->done()) continue;
  return 1000 * end->seconds_since(*start) / static_cast<double>(runs);
}

// In a real step a layer's operands come from device memory. So each pass takes turns at this many
// copies of them: between two uses of a copy, the others move twice as much as the cache holds.
int buffer_sets(const ConvShape& shape, DType type, int64_t cache_bytes) {
  // At stride 2, a 1x1 filter reads only one input pixel for each output pixel.
  const int64_t elements =
      shape.output().pixels() * (shape.input.c + shape.filters) + shape.weights().elements();
  const int64_t bytes = elements * static_cast<int64_t>(size_of(type));
  return static_cast<int>(1 + (2 * cache_bytes + bytes - 1) / bytes);
}

// Batches that repeat one image, so that the CPU can check them from that image alone.
class Repeater {
 public:
  Repeater(Backend& backend, int images) : backend_(backend), images_(images) {}

  template <class T>
  std::span<T> repeat(std::span<T> values) {
    const std::span<const std::byte> image = std::as_bytes(values);
    const size_t size = image.size() * images_;
    const std::span all(buffers_.emplace_back(backend_.allocate(size)).get(), size);
    backend_.run(Copy{all.first(image.size()), image});
    for (size_t done = image.size(); done < size; done *= 2) {
      const size_t count = std::min(done, size - done);
      backend_.run(Copy{all.subspan(done, count), all.first(count)});
    }
    return {reinterpret_cast<T*>(all.data()), values.size() * images_};
  }

  Tensor repeat(Tensor image) {
    image.data = repeat(image.bytes()).data();
    image.shape.n *= images_;
    return image;
  }

  // Into a trial's output, which is then compared.
  void keep_last(const Tensor& image, const Tensor& all) {
    backend_.run(Copy{image.bytes(), all.bytes().last(image.size_bytes())});
  }

 private:
  Backend& backend_;
  int images_;
  std::vector<Buffer> buffers_;
};

// Runs each pass on `images` copies of one image, in `sets` sets of buffers, and leaves the last
// set's answers in the trial.
std::vector<double> time_passes(Trial& trial, const ConvShape& one, int images, int sets,
                                std::span<float> weight_gradient) {
  Backend& backend = trial.backend();
  Repeater batch(backend, images);
  Repeater single(backend, 1);
  ConvShape shape = one;
  shape.input.n = images;
  backend.prepare(ConvForward{shape});
  const bool is_stem = one.input.c == kViewChannels;
  const Tensor one_x = trial.random_tensor(one.input);
  const Tensor one_dy = trial.random_tensor(one.output());
  const Tensor one_weights = trial.random_tensor(one.weights());
  const Tensor y = trial.output("y", one.output());
  const Tensor dx = is_stem ? Tensor{} : trial.output("input gradient", one.input);
  const std::span<uint8_t> one_mask = trial.input(trial.random_bytes(one.input.elements() / 8));
  const std::span<float> statistics = trial.random_floats(kStatisticsRows * one.input.c);
  const auto sums = [&](int channels) { return trial.input(std::vector<double>(2 * channels)); };

  std::vector<ConvForward> forward;
  std::vector<ConvWeightGradient> to_weights;
  std::vector<ConvInputGradient> to_input;
  for (int set = 0; set < sets; ++set) {
    const Tensor x = batch.repeat(one_x);
    const Tensor dy = batch.repeat(one_dy);
    const Tensor weights = single.repeat(one_weights);
    const std::span<float> gradient =
        set == sets - 1 ? weight_gradient : single.repeat(weight_gradient);
    forward.push_back({shape, x, weights, batch.repeat(y), sums(one.filters)});
    to_weights.push_back({shape, x, dy, gradient});
    if (is_stem) continue;
    const ReluBackward relu_backward{batch.repeat(one_mask), {{x, statistics}, sums(one.input.c)}};
    to_input.push_back({shape, dy, weights, {}, relu_backward, batch.repeat(dx)});
  }

  std::vector times{milliseconds(backend, forward), milliseconds(backend, to_weights)};
  batch.keep_last(y, forward.back().y);
  if (is_stem) return times;
  times.push_back(milliseconds(backend, to_input));
  batch.keep_last(dx, to_input.back().dx);
  return times;
}

// The same for a transformer's linear layer, whose image is one view's tokens.
std::vector<double> time_linear_passes(const std::string& layer, Trial& trial, const ConvShape& one,
                                       int views, int sets, std::span<float> weight_gradient) {
  Backend& backend = trial.backend();
  Repeater batch(backend, views);
  Repeater single(backend, 1);
  const Shape out = one.output();
  const bool has_sum = layer == "proj" || layer == "fc2";
  const Tensor one_x = trial.random_tensor(one.input);
  const Tensor one_dy = trial.random_tensor(out);
  const Tensor one_weights = trial.random_tensor(one.weights());
  const Tensor residual{trial.random_floats(out.elements()).data(), DType::kF32, out};
  const std::span<float> bias = trial.random_floats(out.c);
  const Tensor result =
      has_sum ? Tensor{trial.output<float>("sum", out.elements()).data(), DType::kF32, out}
              : trial.output("y or its GELU", out);
  const Tensor dx = trial.output("input gradient", one.input);

  std::vector<Linear> forward;
  std::vector<LinearWeightGradient> to_weights;
  std::vector<LinearInputGradient> to_input;
  Tensor results;
  for (int set = 0; set < sets; ++set) {
    const Tensor x = batch.repeat(one_x);
    const Tensor dy = batch.repeat(one_dy);
    const Tensor weights = single.repeat(one_weights);
    results = batch.repeat(result);
    if (has_sum) {
      forward.push_back({x, weights, bias, {}, {}, batch.repeat(residual), {}, results});
    } else if (layer == "fc1") {
      forward.push_back({x, weights, bias, batch.repeat(result), results});
    } else {
      forward.push_back({x, weights, bias, results});
    }
    to_weights.push_back({x, dy, set == sets - 1 ? weight_gradient : single.repeat(weight_gradient),
                          single.repeat(bias)});
    const bool follows_gelu = layer == "fc2";
    to_input.push_back({dy, weights, follows_gelu ? x : Tensor{},
                        follows_gelu ? batch.repeat(dx) : Tensor{}, batch.repeat(dx)});
  }

  backend.prepare(forward.front());
  backend.prepare(to_weights.front());
  backend.prepare(to_input.front());
  std::vector times{milliseconds(backend, forward), milliseconds(backend, to_weights),
                    milliseconds(backend, to_input)};
  batch.keep_last(result, results);
  batch.keep_last(dx, to_input.back().dx);
  return times;
}

// `time_each_pass` is one of the two functions above.
template <class Timer>
void time_layer(Backend& backend, const ConvShape& one, int views, int64_t cache_bytes,
                const Timer& time_each_pass) {
  ConvShape shape = one;
  shape.input.n = views;
  const int sets = buffer_sets(shape, backend.activation_type(), cache_bytes);
  std::vector<double> times;
  const auto run = [&](Trial& trial) {
    const auto gradient = trial.output<float>("weight gradient", one.weights().elements());
    if (&trial.backend() == &backend) {
      times = time_each_pass(trial, one, views, sets, gradient);
    } else {
      time_each_pass(trial, one, 1, 1, gradient);
      for (float& value : gradient) value *= static_cast<float>(views);
    }
  };
  cuda::run_check({"timed layer", run}, backend, *make_cpu_backend(1));
  fmt::print("{{\"milliseconds\": [{}], \"sets\": {}}}\n", fmt::join(times, ", "), sets);
}

// The images take turns at the rows of a Hadamard matrix, which are dense and orthogonal, so the
// loss and the gradient have closed forms.
void time_loss(Backend& backend, int rows, int width, bool on_gpu) {
  constexpr float kTemperature = 0.5F;
  if (!std::has_single_bit(static_cast<unsigned>(width)) || rows % (2 * width) != 0) {
    throw std::invalid_argument("the width must be a power of two, and divide the images");
  }
  std::vector<float> host(size_t{1} * rows * width);
  for (size_t i = 0; i < host.size(); ++i) {
    const bool is_negative = std::popcount(i / width / 2 % width & i % width) % 2 == 1;
    host[i] = (is_negative ? -1.0F : 1.0F) / std::sqrt(static_cast<float>(width));
  }
  const int64_t free_before = on_gpu ? cuda::free_device_bytes() : 0;
  Trial trial(backend);
  const LossShape shape{rows, width, 0, rows};
  backend.prepare(ContrastiveForward{shape});
  const ContrastiveForward forward{shape,
                                   {trial.input(std::vector{kTemperature}).data()},
                                   trial.input(host),
                                   trial.output<float>("logsumexp", rows),
                                   trial.output<double>("totals", kLossTotals)};
  const ContrastiveBackward backward{shape,
                                     forward.rule,
                                     forward.z,
                                     forward.logsumexp,
                                     trial.input(std::vector<UpdateState>(1)).data(),
                                     trial.output<float>("dz", host.size())};
  const double times[] = {milliseconds(backend, std::vector{forward}),
                          milliseconds(backend, std::vector{backward})};
  const int64_t bytes = on_gpu ? free_before - cuda::free_device_bytes() : 0;

  double total = 0;
  std::vector<float> dz(width);
  backend.download(std::as_writable_bytes(std::span(&total, 1)),
                   std::as_bytes(forward.totals.subspan(kLossSum, 1)));
  backend.download(std::as_writable_bytes(std::span(dz)), std::as_bytes(backward.dz.last(width)));
  double slope = 0;
  for (int i = 0; i < width; ++i) slope += dz[i] * host[host.size() - width + i];
  const int copies = rows / width;
  const double alike = (copies - 1) * std::exp(1 / kTemperature);
  const double all = alike + rows - copies;
  const bool is_right = std::abs(total / rows - (std::log(all) - 1 / kTemperature)) < 1e-4 &&
                        std::abs(slope * rows * kTemperature - (2 * alike / all - 2)) < 1e-4;
  if (!is_right) {
    throw std::runtime_error("the timed loss or its gradient is wrong");
  }
  fmt::print("{{\"milliseconds\": [{}], \"bytes\": {}}}\n", fmt::join(times, ", "), bytes);
}

std::unique_ptr<Backend> open_backend(bool on_gpu) {
  if (!on_gpu) return make_cpu_backend(1);
  if (const auto why = cuda::why_no_gpu()) throw std::runtime_error(*why);
  const cuda::Gpu gpu = cuda::describe_gpu(0);
  if (const auto why = cuda::why_unfit(gpu, {})) throw std::runtime_error(*why);
  return std::make_unique<cuda::CudaBackend>(gpu, cuda::target_for(gpu, {}));
}

void answer_requests(bool on_gpu) {
  const std::unique_ptr<Backend> backend = open_backend(on_gpu);
  int cache_bytes = kCpuCacheBytes;
  if (on_gpu) {
    cuda::check(cudaDeviceGetAttribute(&cache_bytes, cudaDevAttrL2CacheSize, 0),
                "reading the size of the L2 cache");
  }
  for (std::string kind; std::cin >> kind;) {
    const bool is_linear = kind == "qkv" || kind == "proj" || kind == "fc1" || kind == "fc2";
    std::vector<int> sizes(kind == "conv" ? 6 : (is_linear ? 4 : 2));
    for (int& size : sizes) {
      if (!(std::cin >> size) || size <= 0) throw std::invalid_argument("a size is missing");
    }
    if (kind == "conv") {
      time_layer(*backend, {{1, sizes[1], sizes[1], sizes[2]}, sizes[3], sizes[4], sizes[5]},
                 sizes[0], cache_bytes, time_passes);
    } else if (is_linear) {
      time_layer(*backend, {{1, sizes[1], 1, sizes[2]}, sizes[3]}, sizes[0], cache_bytes,
                 std::bind_front(time_linear_passes, kind));
    } else if (kind == "loss") {
      time_loss(*backend, sizes[0], sizes[1], on_gpu);
    } else {
      throw std::invalid_argument("a request starts with conv, qkv, proj, fc1, fc2 or loss");
    }
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace simclr

int main(int count, char** arguments) {
  try {
    const std::string device = count == 2 ? arguments[1] : "";
    if (device != "cuda" && device != "cpu") throw std::invalid_argument("give cuda or cpu");
    simclr::answer_requests(device == "cuda");
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "kernel_timer: " << error.what() << '\n';
    return 1;
  }
}

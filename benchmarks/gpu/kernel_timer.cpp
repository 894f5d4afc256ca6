// Times single operations for the GPU report, and checks their answers at the size that is timed.
//
//   kernel_timer cuda|cpu < requests
//
// A request is a line "conv VIEWS SIDE CHANNELS FILTERS SIZE STRIDE" or "loss ROWS WIDTH", and gets
// a line of JSON.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>
#include <cmath>
#include <iostream>

#include "kernels/cpu/backend.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/self_test.h"

namespace simclr {
namespace {

using cuda::Trial;

constexpr int kRepeats = 20;

template <class Operation>
double milliseconds(Backend& backend, const Operation& op) {
  const std::unique_ptr<Event> start = backend.make_event();
  const std::unique_ptr<Event> end = backend.make_event();
  backend.run(op);
  start->record();
  for (int i = 0; i < kRepeats; ++i) backend.run(op);
  end->record();
  while (!end->done()) continue;
  return 1000 * end->seconds_since(*start) / kRepeats;
}

// Batches that repeat one image, so that the CPU can check them from that image alone.
class Repeater {
 public:
  Repeater(Backend& backend, int images) : backend_(backend), images_(images) {}

  std::span<std::byte> repeat(std::span<const std::byte> image) {
    const size_t size = image.size() * images_;
    const std::span all(buffers_.emplace_back(backend_.allocate(size)).get(), size);
    backend_.copy(all.first(image.size()), image);
    for (size_t done = image.size(); done < size; done *= 2) {
      const size_t count = std::min(done, size - done);
      backend_.copy(all.subspan(done, count), all.first(count));
    }
    return all;
  }

  Tensor repeat(Tensor image) {
    image.data = repeat(image.bytes()).data();
    image.shape.n = images_;
    return image;
  }

  // Into a trial's output, which is then compared.
  void keep_last(const Tensor& image, const Tensor& all) {
    backend_.copy(image.bytes(), all.bytes().last(image.size_bytes()));
  }

 private:
  Backend& backend_;
  int images_;
  std::vector<Buffer> buffers_;
};

// The weight gradient is that of one image times `weight_of_image`, on the CPU only.
std::vector<double> time_passes(Trial& trial, const ConvShape& one, int images,
                                int weight_of_image) {
  Backend& backend = trial.backend();
  Repeater batch(backend, images);
  ConvShape shape = one;
  shape.input.n = images;
  backend.prepare(shape);
  const Tensor x = batch.repeat(trial.random_tensor(one.input));
  const Tensor dy = batch.repeat(trial.random_tensor(one.output()));
  const Tensor weights = trial.random_tensor(one.weights());
  const auto sums = [&](int channels) { return trial.input(std::vector<double>(2 * channels)); };

  const Tensor y = trial.output("y", one.output());
  const ConvForward forward{shape, x, weights, batch.repeat(y), sums(one.filters)};
  const std::span<float> gradient =
      trial.output<float>("weight gradient", weights.shape.elements());
  std::vector times{milliseconds(backend, forward),
                    milliseconds(backend, ConvWeightGradient{shape, x, dy, gradient})};
  batch.keep_last(y, forward.y);
  if (weight_of_image != 1) {
    for (float& value : gradient) value *= static_cast<float>(weight_of_image);
  }
  if (one.input.c == kViewChannels) return times;

  const auto mask =
      batch.repeat(std::as_bytes(trial.input(trial.random_bytes(one.input.elements() / 8))));
  const Gate gate{{reinterpret_cast<const uint8_t*>(mask.data()), mask.size()},
                  {{x, trial.random_floats(kStatisticsRows * one.input.c)}, sums(one.input.c)}};
  const Tensor dx = trial.output("input gradient", one.input);
  const ConvInputGradient backward{shape, dy, weights, {}, gate, batch.repeat(dx)};
  times.push_back(milliseconds(backend, backward));
  batch.keep_last(dx, backward.dx);
  return times;
}

void time_convolution(Backend& backend, const ConvShape& one, int views) {
  std::vector<double> times;
  const auto run = [&](Trial& trial) {
    if (&trial.backend() == &backend) {
      times = time_passes(trial, one, views, 1);
    } else {
      time_passes(trial, one, 1, views);
    }
  };
  cuda::run_check({"timed convolution", run}, backend, *make_cpu_backend(1));
  fmt::print("{{\"milliseconds\": [{}]}}\n", fmt::join(times, ", "));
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
  backend.prepare(shape);
  const LossForward forward{shape, kTemperature, trial.input(host),
                            trial.output<float>("log sums", rows),
                            trial.output<double>("totals", kLossTotals)};
  const LossBackward backward{shape,
                              kTemperature,
                              forward.z,
                              forward.log_sums,
                              trial.input(std::vector<UpdateState>(1)).data(),
                              trial.output<float>("dz", host.size())};
  const double times[] = {milliseconds(backend, forward), milliseconds(backend, backward)};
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
  for (std::string kind; std::cin >> kind;) {
    std::vector<int> sizes(kind == "conv" ? 6 : 2);
    for (int& size : sizes) {
      if (!(std::cin >> size) || size <= 0) throw std::invalid_argument("a size is missing");
    }
    if (kind == "conv") {
      time_convolution(*backend, {{1, sizes[1], sizes[1], sizes[2]}, sizes[3], sizes[4], sizes[5]},
                       sizes[0]);
    } else if (kind == "loss") {
      time_loss(*backend, sizes[0], sizes[1], on_gpu);
    } else {
      throw std::invalid_argument("a request starts with conv or loss");
    }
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

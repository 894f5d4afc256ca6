#include "app/eval/knn.h"

#include <algorithm>
#include <limits>
#include <map>

namespace simclr {
namespace {

// Enough for each block of references to be worth its way to the device, or into the cache.
constexpr int kTileQueries = 2112;
// Ranks exchange the neighbours of this many queries at a time.
constexpr int kMergedQueries = 256;
constexpr float kFarthest = -std::numeric_limits<float>::infinity();

struct Neighbour {
  int64_t position = 0;
  float similarity = kFarthest;
  int32_t label = kNoLabel;
};

// A query's label, and the classes that got votes with their shares.
struct Ballot {
  int32_t label = kNoLabel;
  std::vector<std::pair<int32_t, double>> shares;
};

bool is_nearer(const Neighbour& left, const Neighbour& right) {
  if (left.similarity != right.similarity) return left.similarity > right.similarity;
  return left.position < right.position;
}

// Leaves the farthest of them last.
void keep_nearest(std::vector<Neighbour>& neighbours, size_t count) {
  if (neighbours.size() <= count) return;
  std::nth_element(neighbours.begin(), neighbours.begin() + count - 1, neighbours.end(), is_nearer);
  neighbours.resize(count);
}

// Collective. Rows from `first` to `end`, from the ranks that own them, each with kRowPadding.
FeatureBlock share_tile(const World& world, const Features& queries, int64_t first, int64_t end) {
  const int64_t width = queries.width;
  std::vector<FeatureBlock> own;
  for (const FeatureBlock& block : queries.own) {
    const int64_t from = std::max(first, block.first) - block.first;
    const int64_t to = std::min<int64_t>(end - block.first, block.rows());
    if (from >= to) continue;
    own.push_back({block.first + from,
                   {block.values.begin() + from * width, block.values.begin() + to * width},
                   {block.labels.begin() + from, block.labels.begin() + to}});
  }
  const int64_t stride = width + kRowPadding;
  FeatureBlock tile{first, std::vector<float>((end - first) * stride),
                    std::vector<int32_t>(end - first)};
  for (const std::vector<FeatureBlock>& of_rank : world.all_gather(std::move(own))) {
    for (const FeatureBlock& piece : of_rank) {
      for (int64_t row = 0; row < piece.rows(); ++row)
        std::copy_n(&piece.values[row * width], width,
                    &tile.values[(piece.first - first + row) * stride]);
      std::ranges::copy(piece.labels, tile.labels.begin() + (piece.first - first));
    }
  }
  return tile;
}

Ballot vote(int32_t label, std::vector<Neighbour>& neighbours, double temperature) {
  std::sort(neighbours.begin(), neighbours.end(), is_nearer);
  std::map<int32_t, double> votes;
  double sum = 0;
  for (const Neighbour& neighbour : neighbours) {
    const double weight =
        std::exp((double{neighbour.similarity} - neighbours.front().similarity) / temperature);
    votes[neighbour.label] += weight;
    sum += weight;
  }
  for (auto& [voted, weight] : votes) weight /= sum;
  return {label, {votes.begin(), votes.end()}};
}

// Collective. `own` has this rank's neighbours of some queries, and the ranks take those in turn.
void vote_together(const EvalContext& context, std::vector<std::vector<Neighbour>> own,
                   std::span<const int32_t> labels, const KnnOptions& options,
                   std::vector<Ballot>& ballots) {
  const World& world = context.world;
  const auto found = world.all_gather(std::move(own));
  std::vector<size_t> queries;
  for (size_t query = world.rank(); query < labels.size(); query += world.size()) {
    if (labels[query] != kNoLabel) queries.push_back(query);
  }
  const size_t first = ballots.size();
  ballots.resize(first + queries.size());
  context.for_each(std::ssize(queries), [&](int64_t i) {
    const size_t query = queries[i];
    std::vector<Neighbour> neighbours;
    for (const auto& of_rank : found)
      neighbours.insert(neighbours.end(), of_rank[query].begin(), of_rank[query].end());
    keep_nearest(neighbours, options.neighbours);
    ballots[first + i] = vote(labels[query], neighbours, options.temperature);
  });
}

// The nearest references of one query so far, and up to as many again.
class Nearest {
 public:
  explicit Nearest(size_t count) : count_(count) {}

  void offer(const FeatureBlock& block, const float* similarities, int64_t skipped_position) {
    const float* const end = similarities + block.rows();
    for (const float* next = similarities;; ++next) {
      next = std::find_if(next, end, [bar = bar_](float similarity) { return similarity > bar; });
      if (next == end) return;
      const int64_t row = next - similarities;
      if (block.labels[row] == kNoLabel || block.first + row == skipped_position) continue;
      found_.push_back({block.first + row, *next, block.labels[row]});
      if (found_.size() < 2 * count_) continue;
      keep_nearest(found_, count_);
      bar_ = found_.back().similarity;
    }
  }

  std::vector<Neighbour> take() {
    keep_nearest(found_, count_);
    return std::move(found_);
  }

 private:
  size_t count_;
  float bar_ = kFarthest;  // what a reference has to beat
  std::vector<Neighbour> found_;
};

}  // namespace

void normalise_rows(const EvalContext& context, Features& features) {
  const int width = features.width;
  context.for_each(std::ssize(features.own), [&](int64_t number) {
    FeatureBlock& block = features.own[number];
    for (int64_t row = 0; row < block.rows(); ++row) {
      float* values = &block.values[row * width];
      double squares = 0;
#pragma omp simd reduction(+ : squares)
      for (int i = 0; i < width; ++i) squares += double{values[i]} * values[i];
      const double scale = 1 / std::max<double>(std::sqrt(squares), kSmallestNorm);
#pragma omp simd
      for (int i = 0; i < width; ++i) values[i] = static_cast<float>(values[i] * scale);
    }
  });
}

KnnClassifier::KnnClassifier(EvalContext& context, int width, int64_t block_rows, int64_t queries)
    : context_(context),
      tile_rows_(static_cast<int>(std::min<int64_t>(queries, kTileQueries))),
      memory_(*context.device.backend),
      staging_(memory_, DeviceFeatures::staging_floats(context.device, block_rows, width)),
      tile_(memory_, int64_t{tile_rows_} * (width + kRowPadding)),
      similarities_(memory_, int64_t{tile_rows_} * padded_channels(block_rows)) {
  const int64_t floats = int64_t{tile_rows_} * padded_channels(block_rows);
  host_similarities_ =
      context.device.gpu ? memory_.pinned<float>(floats) : similarities_.first(floats);
}

Matrix KnnClassifier::similarities(const Matrix& queries, const Matrix& references) const {
  Matrix products = similarities_.matrix(queries.rows, references.rows);
  multiply_transposed(memory_.backend(), queries, references, products);
  if (context_.device.gpu)
    similarities_.download(host_similarities_.first(products.rows * products.stride));
  products.data = host_similarities_.data();
  return products;
}

Accuracy KnnClassifier::test(const Features& references, const Features& queries, int classes,
                             const KnnOptions& options) const {
  const World& world = context_.world;
  const DeviceFeatures on_device(context_.device, context_.spare_bytes, references, staging_);
  std::vector<Ballot> ballots;
  for (int64_t first = 0; first < queries.count; first += tile_rows_) {
    context_.advance("Finding neighbours", first, queries.count);
    const FeatureBlock tile =
        share_tile(world, queries, first, std::min(first + tile_rows_, queries.count));
    const Matrix tile_matrix =
        tile_.upload(tile.values, queries.width + kRowPadding).column_range(0, queries.width);
    std::vector nearest(tile.rows(), Nearest(options.neighbours));
    for (size_t number = 0; number < references.own.size(); ++number) {
      const Matrix products = similarities(tile_matrix, on_device.block(number));
      context_.for_each(tile.rows(), [&](int64_t query) {
        nearest[query].offer(references.own[number], products.data + query * products.stride,
                             &references == &queries ? first + query : -1);
      });
    }
    for (int row = 0; row < tile.rows(); row += kMergedQueries) {
      std::vector<std::vector<Neighbour>> own(std::min(kMergedQueries, tile.rows() - row));
      context_.for_each(std::ssize(own), [&](int64_t i) { own[i] = nearest[row + i].take(); });
      const std::span labels = std::span(tile.labels).subspan(row, own.size());
      vote_together(context_, std::move(own), labels, options, ballots);
    }
  }
  return measure_accuracy(world, classes, [&](const UseScores& use) {
    for (const Ballot& ballot : ballots) {
      std::vector<double> probabilities(classes);
      for (const auto& [label, share] : ballot.shares) probabilities[label] = share;
      use(ballot.label, probabilities);
    }
  });
}

}  // namespace simclr

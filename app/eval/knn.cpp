#include "app/eval/knn.h"

#include <algorithm>
#include <limits>

namespace simclr {
namespace {

constexpr int kTileQueries = 256;
constexpr float kFarthest = -std::numeric_limits<float>::infinity();

struct Neighbour {
  int64_t position = 0;
  float similarity = kFarthest;
  int32_t label = kNoLabel;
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

// Collective. Some rows of a block, from the rank that owns it. The values are padded with zeros to
// a multiple of 8 rows.
FeatureBlock share_tile(const World& world, const Features& queries, int64_t first, int rows) {
  const int64_t number = first / queries.block_rows;
  const auto owner = static_cast<int>(number % world.size());
  FeatureBlock own{first};
  if (owner == world.rank()) {
    const FeatureBlock& block = queries.own[number / world.size()];
    const int64_t row = first - block.first;
    const auto values = block.values.begin() + row * queries.width;
    own.values.assign(values, values + int64_t{rows} * queries.width);
    own.labels.assign(block.labels.begin() + row, block.labels.begin() + row + rows);
  }
  FeatureBlock tile = std::move(world.all_gather(std::move(own))[owner]);
  tile.values.resize(int64_t{padded_channels(rows)} * queries.width);
  return tile;
}

// For each query, its nearest among this rank's references, in lists of one length. The shorter
// ones end in neighbours without a label.
std::vector<Neighbour> search(const EvalContext& context, const Features& references,
                              const FeatureBlock& tile, size_t count, bool skips_itself) {
  const int queries = tile.rows();
  const int columns = padded_channels(queries);
  std::vector<std::vector<Neighbour>> nearest(queries);
  std::vector<float> bars(queries, kFarthest);  // what a reference has to beat
  std::vector<float> similarities;
  for (const FeatureBlock& block : references.own) {
    similarities.resize(int64_t{block.rows()} * columns);
    context.dot_products(block.values, tile.values, references.width, similarities);
    for (int row = 0; row < block.rows(); ++row) {
      if (block.labels[row] == kNoLabel) continue;
      const float* similarity = &similarities[int64_t{row} * columns];
      for (int query = 0; query < queries; ++query) {
        if (similarity[query] <= bars[query]) continue;
        if (skips_itself && block.first + row == tile.first + query) continue;
        nearest[query].push_back({block.first + row, similarity[query], block.labels[row]});
        if (nearest[query].size() < 2 * count) continue;
        keep_nearest(nearest[query], count);
        bars[query] = nearest[query].back().similarity;
      }
    }
  }
  const size_t length = std::min<size_t>(count, references.own.size() * references.block_rows);
  std::vector<Neighbour> lists(queries * length);
  for (int query = 0; query < queries; ++query) {
    keep_nearest(nearest[query], count);
    std::copy(nearest[query].begin(), nearest[query].end(), lists.begin() + query * length);
  }
  return lists;
}

// The logarithm of each class's votes, so a class that got none is no answer.
std::vector<double> vote(std::vector<Neighbour>& neighbours, int classes, double temperature) {
  std::sort(neighbours.begin(), neighbours.end(), is_nearer);
  std::vector<double> votes(classes);
  for (const Neighbour& neighbour : neighbours) {
    if (neighbour.label == kNoLabel) break;
    votes[neighbour.label] +=
        std::exp((double{neighbour.similarity} - neighbours.front().similarity) / temperature);
  }
  for (double& sum : votes) sum = std::log(sum);
  return votes;
}

}  // namespace

void normalise_rows(Features& features) {
  for (FeatureBlock& block : features.own) {
    for (int64_t row = 0; row < block.rows(); ++row) {
      const std::span values =
          std::span(block.values).subspan(row * features.width, features.width);
      double squares = 0;
      for (const double value : values) squares += value * value;
      const double scale = 1 / std::max<double>(std::sqrt(squares), kSmallestNorm);
      for (float& value : values) value = static_cast<float>(value * scale);
    }
  }
}

Accuracy knn_accuracy(EvalContext& context, const Features& references, const Features& queries,
                      int classes, const KnnOptions& options) {
  const World& world = context.world;
  const size_t count = options.neighbours;
  Accuracy accuracy(classes);
  for (int64_t first = 0; first < queries.count;) {
    const int64_t block_end = (first / queries.block_rows + 1) * queries.block_rows;
    const auto rows =
        static_cast<int>(std::min({first + kTileQueries, block_end, queries.count}) - first);
    const FeatureBlock tile = share_tile(world, queries, first, rows);
    const auto found =
        world.all_gather(search(context, references, tile, count, &references == &queries));

    for (int query = world.rank(); query < rows; query += world.size()) {
      if (tile.labels[query] == kNoLabel) continue;
      std::vector<Neighbour> neighbours;
      for (const std::vector<Neighbour>& lists : found) {
        const auto list =
            std::span(lists).subspan(lists.size() / rows * query, lists.size() / rows);
        neighbours.insert(neighbours.end(), list.begin(), list.end());
      }
      keep_nearest(neighbours, count);
      const std::vector<double> votes = vote(neighbours, classes, options.temperature);
      accuracy.add(std::span(votes), tile.labels[query]);
    }
    first += rows;
    context.advance("Finding neighbours", first, queries.count);
  }
  accuracy.sum_over_ranks(world);
  return accuracy;
}

}  // namespace simclr

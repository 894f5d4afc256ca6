#include "io/dataset/infer/arrays.h"

#include <set>
#include <unordered_map>

#include "io/dataset/formats/array_images.h"
#include "io/image/decode.h"
#include "io/dataset/infer/label_arrays.h"
#include "io/util/limits.h"
#include "io/dataset/infer/names.h"

namespace simclr {
namespace {

using Arrays = std::vector<const ArrayInfo*>;

constexpr int64_t kSmallestImageFile = 60;
// From this many arrays that could each be one image, they are not stacks to choose between.
constexpr size_t kManyArrays = 8;

struct Candidate {
  const ArrayInfo* array;
  Meaning meaning;
};

bool is_plain_numbers(const ArrayInfo& array) {
  return array.type.is_number() && !array.type.variable;
}

// Its rows could each be a JPEG or PNG file.
bool has_byte_rows(const ArrayInfo& array) {
  if (array.type.variable) return array.rank() == 1 && array.type.is_number();
  if (array.type.is_number()) {
    return array.rank() == 2 && array.type.bytes == 1 && array.shape[1] >= kSmallestImageFile;
  }
  const bool bytes =
      array.type.kind == ElementType::Kind::kText || array.type.kind == ElementType::Kind::kOpaque;
  return bytes && array.rank() == 1 && array.type.bytes >= kSmallestImageFile;
}

bool could_be_one_image(const ArrayInfo& array) {
  const std::vector<int64_t>& shape = array.shape;
  if (array.type.variable) return array.type.is_number() && array.rows() == 1;
  if (!array.type.is_number()) return array.rank() == 0 && array.type.bytes >= kSmallestImageFile;
  if (array.rank() == 1) return array.type.bytes == 1 && shape[0] >= kSmallestImageFile;
  if (array.rank() == 2) return shape[0] > 4 && shape[1] > 4;
  return array.rank() == 3 && shape[1] > 4 && (shape[0] <= 4) != (shape[2] <= 4);
}

bool is_pixel_stack(const ArrayInfo& array) {
  if (!is_plain_numbers(array) || array.row_elements() == 1) return false;
  if (array.rank() == 2) {
    const int64_t length = array.shape[1];
    return square_side(length) != 0 || (length % 3 == 0 && square_side(length / 3) != 0);
  }
  return array.rank() == 4 || (array.rank() == 3 && array.shape[2] > 4);
}

const ArrayInfo* shapes_of(const ArrayInfo& images, const std::vector<ArrayInfo>& arrays) {
  if (!images.type.variable || !has_byte_rows(images)) return nullptr;
  for (const ArrayInfo& array : arrays) {
    const std::vector<std::string> words = words_of(last_component(array.name));
    if (array.rank() == 2 && array.rows() == images.rows() && array.type.is_integer() &&
        !array.type.variable && (array.shape[1] == 2 || array.shape[1] == 3) &&
        (array.name == images.name + "_shapes" ||
         (parent_of(array.name) == parent_of(images.name) && !words.empty() &&
          is_among(words.back(), {"shape", "shapes"})))) {
      return &array;
    }
  }
  return nullptr;
}

class Discovery {
 public:
  Discovery(std::shared_ptr<const Container> container, std::string part, OwnLabels own_labels,
            Opening& opening)
      : container_(std::move(container)),
        arrays_(container_->list()),
        part_(std::move(part)),
        own_labels_(own_labels),
        opening_(opening) {}

  Piece run() {
    std::vector<Candidate> singles = candidates();
    std::vector<Candidate> stacks = singles;
    std::erase_if(singles, [](const Candidate& each) { return !could_be_one_image(*each.array); });
    const bool many = singles.size() >= kManyArrays;
    std::erase_if(stacks, [&](const Candidate& each) {
      return (many && could_be_one_image(*each.array)) || !is_stack(*each.array);
    });
    const auto is_usual = [](const Candidate& each) {
      return each.meaning.role == ArrayRole::kImages;
    };
    if (!stacks.empty() && (!many || std::any_of(stacks.begin(), stacks.end(), is_usual))) {
      prefer(stacks, is_usual);
      prefer(stacks, [](const Candidate& each) { return each.array->rank() != 2; });
      keep_default_split(stacks);
      prefer(stacks, [](const Candidate& each) { return each.meaning.plain; });
      if (stacks.size() == 1) return open_stack(*stacks.front().array);
      Arrays choices;
      for (const Candidate& each : stacks) choices.push_back(each.array);
      refuse(container_->where(part_), "the images could be {}. Choose one, as in {}.",
             describe_arrays(choices), container_->where(choices.front()->name));
    }
    // A list of labels has the shape of an encoded file, and a table that of a grey image.
    if (!many)
      std::erase_if(singles, [&](const Candidate& each) { return !is_image(*each.array); });
    if (singles.empty()) refuse_no_images();
    prefer(singles, is_usual);
    keep_default_split(singles);
    return open_singles(singles);
  }

 private:
  std::vector<Candidate> candidates() {
    Arrays selected = select_part(arrays_, part_);
    if (selected.empty() && !part_.empty()) {
      for (const ArrayInfo& array : arrays_) {
        for (const RowRange& range : container_->row_splits(array)) {
          if (is_chosen(range)) selected.push_back(&array);
        }
      }
      if (selected.empty()) {
        refuse(container_->path(), "has no part '{}'. Name a split, a group or one of: {}.", part_,
               describe_arrays(select_part(arrays_, "")));
      }
    }
    const bool named = !part_.empty() && selected.size() == 1;
    std::vector<Candidate> found;
    for (const ArrayInfo* array : selected) {
      const Meaning meaning = meaning_of(array->name);
      // `class_3` or `file_17` may well be images; `labels` and `mask_3` are not.
      const bool other = meaning.role == ArrayRole::kOtherData ||
                         (meaning.role != ArrayRole::kNone && meaning.role != ArrayRole::kImages &&
                          (meaning.plain || array->rank() < 2));
      if (named || !other) found.push_back({array, meaning});
    }
    return found;
  }

  bool is_chosen(const RowRange& range) const {
    return range.split == part_ ||
           (!split_named(part_).empty() && split_named(range.split) == split_named(part_));
  }

  bool is_encoded(const ArrayInfo& array) const {
    return has_byte_rows(array) && array.rows() > 0 && is_jpeg_or_png(container_->first_row(array));
  }

  bool is_stack(const ArrayInfo& array) const {
    return is_pixel_stack(array) || shapes_of(array, arrays_) != nullptr || is_encoded(array);
  }

  bool is_image(const ArrayInfo& array) const {
    if (array.rank() == 3) return true;
    if (array.rank() == 2) return count_alike(array) > 1;
    if (array.bytes() > (int64_t{64} << 20)) return false;
    std::vector<std::byte> bytes;
    container_->read_all(array.name, bytes);
    return is_jpeg_or_png(bytes);
  }

  // How many arrays of its group have its rank and type.
  int64_t count_alike(const ArrayInfo& array) const {
    return std::count_if(arrays_.begin(), arrays_.end(), [&](const ArrayInfo& other) {
      return other.rank() == array.rank() && other.type == array.type &&
             meaning_of(other.name).role == meaning_of(array.name).role &&
             parent_of(other.name) == parent_of(array.name);
    });
  }

  void keep_default_split(std::vector<Candidate>& found) {
    std::set<std::string> splits;
    for (const Candidate& each : found) splits.emplace(each.meaning.split);
    splits.erase("");
    if (splits.size() < 2 || !splits.contains("train")) return;
    prefer(found, [](const Candidate& each) { return each.meaning.split == "train"; });
    note_splits({splits.begin(), splits.end()}, "train is");
  }

  void note_splits(const std::vector<std::string>& splits, std::string_view used) {
    opening_.note(fmt::format("Of the splits {}, {} used; {}:{} picks one.", listed(splits), used,
                              container_->path(), splits.front()));
  }

  [[noreturn]] void refuse_no_images() const {
    const Arrays all = select_part(arrays_, "");
    const bool only_labels = !all.empty() && std::all_of(all.begin(), all.end(), [](auto* array) {
      return array->rank() > 0 && array->row_elements() == 1 && !array->type.variable;
    });
    refuse(container_->where(part_), "has no images, only {}. {}", describe_arrays(all),
           only_labels
               ? "If these are labels, give the images with --data and this with --labels."
               : "Store them as [N, H, W, C], [N, C, H, W], [N, H, W] or [N, side * side].");
  }

  StoredLabels labels_for(int64_t images, const std::string& beside) const {
    if (own_labels_ == OwnLabels::kIgnore) return {};
    return find_labels(
        *container_, arrays_,
        {.images = images, .wanted = opening_.options.labels, .beside = beside, .own_file = true},
        opening_);
  }

  const ArrayInfo* names_of(const ArrayInfo& images) const {
    for (const ArrayInfo& array : arrays_) {
      if (array.type.is_text() && array.rank() == 1 && array.rows() == images.rows() &&
          parent_of(array.name) == parent_of(images.name) &&
          meaning_of(array.name).role == ArrayRole::kImageNames &&
          meaning_of(array.name).split == meaning_of(images.name).split) {
        return &array;
      }
    }
    return nullptr;
  }

  Piece open_stack(const ArrayInfo& array) {
    if (array.rows() == 0 || array.rows() > kMaxImages) {
      refuse(container_->where(array.name),
             "is {}, and a data set has 1 to {} images. Check that it is the right array.",
             array.describe(), kMaxImages);
    }
    RowsOfImages rows{.images = &array,
                      .encoded = is_encoded(array),
                      .shapes = shapes_of(array, arrays_),
                      .names = names_of(array),
                      .range = {.count = array.rows()}};
    if (rows.encoded) rows.shapes = nullptr;
    std::vector<std::string> splits;
    for (const RowRange& range : container_->row_splits(array)) {
      splits.push_back(range.split);
      if (is_chosen(range)) rows.range = range;
    }
    if (!splits.empty() && rows.range.split.empty()) note_splits(splits, "all are");
    Piece piece{.images = open_row_images(*container_, rows, opening_),
                .labels = labels_for(array.rows(), array.name)};
    if (std::vector<int64_t>& values = piece.labels.values;
        !values.empty() && rows.range.count < array.rows()) {
      piece.labels.elsewhere.insert(piece.labels.elsewhere.end(), values.begin(), values.end());
      values.erase(values.begin(), values.begin() + rows.range.first);
      values.resize(rows.range.count);
    }
    return piece;
  }

  // Where each sample is a group that holds an image and one label.
  StoredLabels labels_beside(const std::vector<Candidate>& singles) const {
    std::unordered_map<std::string_view, const ArrayInfo*> label_of_group;
    for (const ArrayInfo& array : arrays_) {
      if (array.rows() != 1 || array.row_elements() != 1 ||
          !(array.type.is_text() || is_plain_numbers(array)) ||
          meaning_of(last_component(array.name)).role != ArrayRole::kLabels) {
        continue;
      }
      if (!label_of_group.emplace(parent_of(array.name), &array).second) return {};
    }
    if (label_of_group.empty()) return {};
    std::vector<std::string> texts;
    for (const Candidate& each : singles) {
      const auto found = label_of_group.find(parent_of(each.array->name));
      if (found == label_of_group.end()) {
        texts.emplace_back();
      } else if (found->second->type.is_text()) {
        texts.push_back(container_->read_strings(*found->second).at(0));
      } else {
        const std::optional<int64_t> label =
            whole_number(container_->read_numbers(*found->second).at(0));
        if (!label) return {};
        texts.push_back(std::to_string(*label));
      }
    }
    return labels_from_text(texts, std::ssize(texts));
  }

  // As in a folder, groups that each hold several images are classes.
  StoredLabels labels_from_groups(const std::vector<Candidate>& singles) const {
    const auto class_of = [](const ArrayInfo& array) {
      return std::string(last_component(parent_of(array.name)));
    };
    std::set<std::string> classes;
    std::vector<std::string> texts;
    for (const Candidate& each : singles) classes.insert(texts.emplace_back(class_of(*each.array)));
    if (classes.size() == singles.size()) return {};
    classes.clear();
    for (const ArrayInfo& array : arrays_) {
      if (could_be_one_image(array) && meaning_of(array.name).role != ArrayRole::kOtherData &&
          meaning_of(class_of(array)).split.empty()) {
        classes.insert(class_of(array));
      }
    }
    if (classes.size() < 2 || texts.front().empty() || !classes.contains(texts.front())) return {};
    texts.insert(texts.end(), classes.begin(), classes.end());
    return labels_from_text(texts, std::ssize(singles));
  }

  Piece open_singles(const std::vector<Candidate>& singles) {
    NameList names;
    for (const Candidate& each : singles) names.push_back(each.array->name);
    const std::string first(names[0]);
    opening_.note(fmt::format("Images: one an array, from {} to {}.", container_->where(first),
                              names[names.size() - 1]));
    Piece piece{.images =
                    open_array_images(container_, std::move(names), opening_.options.channel_axis)};
    if (own_labels_ == OwnLabels::kFind && opening_.options.labels.empty()) {
      piece.labels = labels_beside(singles);
      if (piece.labels.values.empty()) piece.labels = labels_from_groups(singles);
    }
    if (piece.labels.values.empty()) {
      // A list of labels is all that is still looked for.
      std::erase_if(arrays_, [&](const ArrayInfo& array) {
        return opening_.options.labels.empty() && array.rows() == 1;
      });
      piece.labels = labels_for(piece.images->size(), first);
    }
    return piece;
  }

  std::shared_ptr<const Container> container_;
  std::vector<ArrayInfo> arrays_;
  std::string part_;
  OwnLabels own_labels_;
  Opening& opening_;
};

}  // namespace

Piece discover_images(const std::shared_ptr<const Container>& container, const std::string& part,
                      OwnLabels own_labels, Opening& opening) {
  return Discovery(container, part, own_labels, opening).run();
}

}  // namespace simclr

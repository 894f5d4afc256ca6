// Which arrays of a container hold the images.
#include <set>

#include "io/dataset/formats/axes.h"
#include "io/dataset/formats/label_array.h"
#include "io/dataset/infer/inference.h"
#include "io/image/decode.h"
#include "io/util/limits.h"

namespace simclr {
namespace {

constexpr int64_t kSmallestImageFile = 60;
// From this many arrays that could each be one image, they are not stacks to choose between.
constexpr size_t kManyArrays = 8;

struct Candidate {
  const ArrayInfo* array;
  NameHints hints;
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

bool is_pixel_stack(const ArrayInfo& array) {
  if (!is_plain_numbers(array) || array.row_elements() == 1) return false;
  if (array.rank() == 2) return could_be_flattened(array.shape[1]);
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

class ImageSearch {
 public:
  ImageSearch(const Container& container, std::string part, Inference& inference)
      : container_(container),
        arrays_(container.list()),
        part_(std::move(part)),
        inference_(inference),
        recorded_(container.is_packed() ? nullptr : inference.recorded(container.path())) {}

  Shard run() {
    for (const ArrayInfo& array : arrays_) {
      if (recorded_ != nullptr && array.name == recorded_->array &&
          array.describe() == recorded_->stored && is_in_part(array)) {
        return of_stack(array);
      }
    }
    if (recorded_ != nullptr && recorded_->storage != Storage::kImageArrays) recorded_ = nullptr;
    std::vector<Candidate> singles = candidates();
    std::vector<Candidate> stacks = singles;
    std::erase_if(singles, [&](const Candidate& each) { return !could_be_single(*each.array); });
    const bool many = singles.size() >= kManyArrays && !inference_.axes.starts_with('N');
    std::erase_if(stacks, [&](const Candidate& each) {
      return (many && could_be_single(*each.array)) || !is_stack(*each.array);
    });
    if (!stacks.empty() && (!many || std::any_of(stacks.begin(), stacks.end(), has_usual_name))) {
      return of_stack(choose_stack(stacks));
    }
    // A list of labels has the shape of an encoded file, and a table that of a grey image.
    if (!many)
      std::erase_if(singles, [&](const Candidate& each) { return !is_image(*each.array); });
    if (singles.empty()) refuse_no_images();
    return of_singles(choose_singles(std::move(singles)));
  }

 private:
  static bool has_usual_name(const Candidate& each) {
    return each.hints.role == ArrayRole::kImages;
  }

  // An image of many channels has the shape of a stack, so only its axes tell.
  bool could_be_single(const ArrayInfo& array) const {
    if (could_be_one_image(array)) return true;
    if (array.rank() != 3 || !is_plain_numbers(array)) return false;
    const std::string axes = declared_axes(array, container_.where(array.name), inference_);
    return axes.size() == 3 && !axes.starts_with('N');
  }

  bool is_in_part(const ArrayInfo& array) const {
    const Arrays selected = select_part(arrays_, part_);
    return selected.empty() || std::count(selected.begin(), selected.end(), &array) > 0;
  }

  const ArrayInfo& choose_stack(std::vector<Candidate> stacks) {
    prefer(stacks, has_usual_name);
    prefer(stacks, [](const Candidate& each) { return each.array->rank() != 2; });
    keep_default_split(stacks);
    prefer(stacks, [](const Candidate& each) { return each.hints.plain; });
    if (stacks.size() > 1) {
      Arrays choices;
      for (const Candidate& each : stacks) choices.push_back(each.array);
      refuse(container_.where(part_), "the images could be {}. Choose one, as in {}.",
             describe_arrays(choices), container_.where(choices.front()->name));
    }
    warn_of_others(stacks, [](const ArrayInfo& array, ArrayRole role) {
      return array.rank() > 2 && is_pixel_stack(array) && role != ArrayRole::kOtherData;
    });
    return *stacks.front().array;
  }

  std::vector<Candidate> choose_singles(std::vector<Candidate> singles) {
    // A group with a split's word in its name may also be a class.
    Paths groups;
    for (const Candidate& each : singles) groups.emplace_back(parent_of(each.array->name));
    const std::vector<std::string_view> splits = splits_of_paths(groups, /*strict=*/false);
    for (size_t i = 0; i < singles.size() && !inference_.legacy(); ++i) {
      if (hints_of(last_component(singles[i].array->name)).split.empty())
        singles[i].hints.split = splits[i];
    }
    prefer(singles, has_usual_name);
    keep_default_split(singles);
    warn_of_others(singles, [](const ArrayInfo& array, ArrayRole /*role*/) {
      if (!array.unread.empty() && array.rows() == 0) return true;  // not even its shape is known
      const NameHints own = hints_of(last_component(array.name));
      return array.rank() > 1 && could_be_one_image(array) && own.role != ArrayRole::kOtherData &&
             (own.role != ArrayRole::kLabels || !own.plain);
    });
    return singles;
  }

  // Of those that `are_images` and were passed over, but not for their split.
  void warn_of_others(const std::vector<Candidate>& chosen,
                      const std::function<bool(const ArrayInfo&, ArrayRole)>& are_images) {
    std::set<const ArrayInfo*> read;
    for (const Candidate& each : chosen) read.insert(each.array);
    const Arrays all = select_part(arrays_, part_);
    Paths names;
    for (const ArrayInfo* array : all) names.push_back(array->name);
    const std::vector<std::string_view> splits = splits_of_paths(names, /*strict=*/true);
    const std::string_view own = chosen.front().hints.split;
    Arrays others;
    for (size_t i = 0; i < all.size(); ++i) {
      if (read.contains(all[i]) || (!own.empty() && !splits[i].empty() && splits[i] != own))
        continue;
      if (are_images(*all[i], hints_of(names[i]).role)) others.push_back(all[i]);
    }
    if (others.empty()) return;
    inference_.warn(fmt::format(
        "{}: {} could be images too, but only {}{} is read. Name arrays or groups after the path "
        "to choose, as in :A+B.",
        container_.path(), describe_arrays(others), chosen.front().array->name,
        chosen.size() > 1 ? " with its like" : ""));
  }

  std::vector<Candidate> candidates() {
    Arrays selected = select_part(arrays_, part_);
    if (selected.empty() && !part_.empty()) {
      for (const ArrayInfo& array : arrays_) {
        for (const RowRange& range : container_.row_splits(array)) {
          if (is_chosen(range)) selected.push_back(&array);
        }
      }
      if (selected.empty()) {
        refuse(container_.path(), "has no part '{}'. Name a split, a group or one of: {}.", part_,
               describe_arrays(select_part(arrays_, "")));
      }
    }
    const bool named = !part_.empty() && selected.size() == 1;
    std::vector<Candidate> found;
    for (const ArrayInfo* array : selected) {
      const NameHints hints = hints_of(array->name);
      // `class_3` or `file_17` may well be images; `labels` is not.
      const bool other = hints.role != ArrayRole::kNone && hints.role != ArrayRole::kImages &&
                         (hints.plain || array->rank() < 2);
      if (named || !other) found.push_back({array, hints});
    }
    // Nor is `mask_3`, where anything else could be.
    const auto is_usual = [](const Candidate& each) {
      return each.hints.role != ArrayRole::kOtherData;
    };
    if (std::ranges::any_of(found, [&](const Candidate& each) {
          return is_usual(each) && (could_be_single(*each.array) || is_stack(*each.array));
        })) {
      prefer(found, is_usual);
    }
    return found;
  }

  bool is_chosen(const RowRange& range) const {
    return range.split == part_ ||
           (!split_named(part_).empty() && split_named(range.split) == split_named(part_));
  }

  bool is_encoded(const ArrayInfo& array) const {
    return has_byte_rows(array) && array.rows() > 0 && is_jpeg_or_png(container_.first_row(array));
  }

  bool is_stack(const ArrayInfo& array) const {
    const std::string axes = declared_axes(array, container_.where(array.name), inference_);
    if (shapes_of(array, arrays_) != nullptr || is_encoded(array)) return true;
    if (axes.empty()) return is_pixel_stack(array);
    return axes.starts_with('N') && is_plain_numbers(array) && array.row_elements() > 1 &&
           array.rank() == rank_of_axes(axes);
  }

  bool is_image(const ArrayInfo& array) const {
    const std::string axes = declared_axes(array, container_.where(array.name), inference_);
    if (array.rank() > 1 && !axes.empty()) {
      return !axes.starts_with('N') && array.rank() <= rank_of_axes(axes);
    }
    if (array.rank() == 3) return true;
    if (array.rank() == 2) return count_alike(array) > 1;
    if (array.bytes() > (int64_t{64} << 20)) return false;
    std::vector<std::byte> bytes;
    container_.read_all(array.name, bytes);
    return is_jpeg_or_png(bytes);
  }

  // How many arrays of its group have its rank and type.
  int64_t count_alike(const ArrayInfo& array) const {
    return std::count_if(arrays_.begin(), arrays_.end(), [&](const ArrayInfo& other) {
      return other.rank() == array.rank() && other.type == array.type &&
             hints_of(other.name).role == hints_of(array.name).role &&
             parent_of(other.name) == parent_of(array.name);
    });
  }

  void keep_default_split(std::vector<Candidate>& found) {
    std::set<std::string> splits;
    for (const Candidate& each : found) splits.emplace(each.hints.split);
    splits.erase("");
    if (splits.size() < 2 || !splits.contains("train")) return;
    prefer(found, [](const Candidate& each) { return each.hints.split == "train"; });
    note_splits({splits.begin(), splits.end()}, "train is");
  }

  void note_splits(const std::vector<std::string>& splits, std::string_view used) {
    inference_.note(fmt::format("Of the splits {}, {} used; {}:{} picks one.", listed(splits), used,
                                container_.path(), splits.front()));
  }

  [[noreturn]] void refuse_no_images() const {
    const Arrays all = select_part(arrays_, "");
    for (const ArrayInfo* array : all) {
      if (all.size() == 1 && !array->unread.empty() && array->rows() > 0)
        refuse_unread(container_.where(array->name), *array);
    }
    const bool only_labels = !all.empty() && std::all_of(all.begin(), all.end(), [](auto* array) {
      return array->unread.empty() && array->rank() > 0 && array->row_elements() == 1 &&
             !array->type.variable;
    });
    if (!inference_.axes.empty() && !only_labels) {
      refuse(container_.where(part_), "has no array with the axes {}, only {}. Check --axes.",
             inference_.axes, describe_arrays(all));
    }
    refuse(container_.where(part_), "has no images, only {}. {}", describe_arrays(all),
           only_labels
               ? "If these are labels, give the images with --data and this with --labels."
               : "Store them as [N, H, W, C], [N, C, H, W], [N, H, W] or [N, side * side]; one "
                 "grey image needs --axes HW.");
  }

  void add_labels(int64_t images, const std::string& beside, Shard& shard) const {
    std::string wanted = inference_.options.labels;
    if (wanted.empty() && recorded_ != nullptr) {
      if (!recorded_->label_file.empty() || recorded_->label_part.empty()) return;
      wanted = recorded_->label_part;
    }
    if (!inference_.wants_own_labels()) return;
    shard.labels = find_labels(container_, arrays_, {images, wanted, beside, true},
                               shard.spec.label_part, inference_);
  }

  const ArrayInfo* names_of(const ArrayInfo& images) const {
    for (const ArrayInfo& array : arrays_) {
      if (array.type.is_text() && array.rank() == 1 && array.rows() == images.rows() &&
          parent_of(array.name) == parent_of(images.name) &&
          hints_of(array.name).role == ArrayRole::kImageNames &&
          hints_of(array.name).split == hints_of(images.name).split) {
        return &array;
      }
    }
    return nullptr;
  }

  std::string axes_of_ragged(const std::string& images, const ArrayInfo& shapes) const {
    std::vector<std::byte> bytes = container_.first_row(shapes);
    ArrayInfo image{.shape = std::vector<int64_t>(bytes.size() / shapes.type.bytes)};
    with_numbers(bytes.data(), make_native(bytes, shapes.type), [&](auto load) {
      for (int i = 0; i < image.rank(); ++i) image.shape[i] = std::min(load(i), 0x1p40);
    });
    for (const ArrayInfo& array : arrays_) {
      if (array.name != images + "_shape_labels") continue;
      if (array.type.is_text() && array.rows() == image.rank())
        image.axis_labels = container_.read_strings(array);
    }
    return infer_image_axes(image, container_.where(shapes.name), inference_);
  }

  Shard of_stack(const ArrayInfo& array) {
    if (array.rows() == 0 || array.rows() > kMaxImages) {
      refuse(container_.where(array.name),
             "is {}, and a data set has 1 to {} images. Check that it is the right array.",
             array.describe(), kMaxImages);
    }
    Shard shard{{.array = array.name, .stored = array.describe(), .count = array.rows()}};
    ShardSpec& spec = shard.spec;
    if (const ArrayInfo* names = names_of(array)) spec.names = names->name;
    if (is_encoded(array)) {
      spec.storage = Storage::kEncodedRows;
    } else if (const ArrayInfo* shapes = shapes_of(array, arrays_)) {
      spec.storage = Storage::kRaggedRows;
      spec.shapes = shapes->name;
      spec.axes = axes_of_ragged(array.name, *shapes);
    } else {
      const auto labels_rows = [&](const ArrayInfo& other) {
        return is_list_of(other, spec.count);
      };
      spec.axes = infer_stack_axes(
          container_, array, std::any_of(arrays_.begin(), arrays_.end(), labels_rows), inference_);
    }
    std::vector<std::string> splits;
    for (const RowRange& range : container_.row_splits(array)) {
      splits.push_back(range.split);
      if (is_chosen(range)) std::tie(spec.first, spec.count) = std::pair(range.first, range.count);
    }
    if (!splits.empty() && spec.count == array.rows()) note_splits(splits, "all are");
    add_labels(array.rows(), array.name, shard);
    if (std::vector<int64_t>& values = shard.labels.values;
        !values.empty() && spec.count < array.rows()) {
      shard.labels.elsewhere.insert(shard.labels.elsewhere.end(), values.begin(), values.end());
      values.erase(values.begin(), values.begin() + spec.first);
      values.resize(spec.count);
    }
    return shard;
  }

  Shard of_singles(const std::vector<Candidate>& singles) {
    const auto names = std::make_shared<NameList>();
    const ArrayInfo* deepest = singles.front().array;
    for (const Candidate& each : singles) {
      names->push_back(each.array->name);
      if (each.array->rank() > deepest->rank()) deepest = each.array;
    }
    Shard shard{{.storage = Storage::kImageArrays,
                 .axes = infer_image_axes(*deepest, container_.where(deepest->name), inference_),
                 .count = names->size(),
                 .items = names}};
    check_order(
        names->size(), [&](int64_t index) { return (*names)[index]; }, inference_);
    if (inference_.wants_own_labels() && inference_.options.labels.empty()) {
      shard.labels = find_group_labels(container_, arrays_, *names);
    }
    if (shard.labels.values.empty()) {
      // A list of labels is all that is still looked for.
      std::set<std::string> images;
      for (const Candidate& each : singles) images.insert(each.array->name);
      std::erase_if(arrays_, [&](const ArrayInfo& array) {
        return images.contains(array.name) ||
               (inference_.options.labels.empty() && array.rows() == 1 &&
                (shard.spec.count == 1 || !is_list_of(array, shard.spec.count)));
      });
      add_labels(shard.spec.count, std::string((*names)[0]), shard);
      if (!shard.labels.values.empty())
        warn_of_order(container_.where(shard.spec.label_part), inference_);
    }
    return shard;
  }

  const Container& container_;
  std::vector<ArrayInfo> arrays_;
  std::string part_;
  Inference& inference_;
  const ShardSpec* recorded_;
};

}  // namespace

bool could_be_one_image(const ArrayInfo& array) {
  const std::vector<int64_t>& shape = array.shape;
  if (array.type.variable) return array.type.is_number() && array.rows() == 1;
  if (!array.type.is_number()) return array.rank() == 0 && array.type.bytes >= kSmallestImageFile;
  if (array.rank() == 1) return array.type.bytes == 1 && shape[0] >= kSmallestImageFile;
  if (array.rank() == 2) return shape[0] > 4 && shape[1] > 4;
  return array.rank() == 3 && shape[1] > 4 && (shape[0] <= 4) != (shape[2] <= 4);
}

std::optional<ArrayInfo> main_array(const Container& container) {
  const std::vector<ArrayInfo> arrays = container.list();
  if (arrays.empty() || arrays.size() >= kManyArrays) return std::nullopt;
  return *std::max_element(arrays.begin(), arrays.end(), [](const auto& one, const auto& other) {
    return std::pair(one.type.variable && one.type.is_number(), one.bytes()) <
           std::pair(other.type.variable && other.type.is_number(), other.bytes());
  });
}

Arrays select_part(const std::vector<ArrayInfo>& arrays, std::string_view part) {
  while (part.starts_with('/')) part.remove_prefix(1);
  while (part.ends_with('/')) part.remove_suffix(1);
  const std::string group = std::string(part) + "/";
  const std::string_view split = split_named(part);
  const std::function<bool(const std::string&)> rules[] = {
      [&](const std::string& name) { return part.empty() || name == part; },
      [&](const std::string& name) { return name.starts_with(group); },
      [&](const std::string& name) { return !split.empty() && hints_of(name).split == split; },
      [&](const std::string& name) {
        return lower_case(name + "/").starts_with(lower_case(group));
      }};
  Arrays selected;
  for (const auto& rule : rules) {
    for (const ArrayInfo& array : arrays) {
      if (rule(array.name)) selected.push_back(&array);
    }
    if (!selected.empty()) break;
  }
  return selected;
}

Shard find_images(const Container& container, const std::string& part, Inference& inference) {
  return ImageSearch(container, part, inference).run();
}

}  // namespace simclr

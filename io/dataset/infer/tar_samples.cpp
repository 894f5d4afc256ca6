// The images and labels of a tar shard. In the WebDataset convention, a member's name up to the
// first dot of its last component is the key of a sample, and the rest names a field.
#include <set>
#include <unordered_map>

#include "io/dataset/formats/folder_tree.h"
#include "io/dataset/formats/tar_index.h"
#include "io/dataset/infer/inference.h"
#include "io/dataset/infer/text_labels.h"
#include "io/util/sorted.h"
#include "io/util/unicode.h"

namespace simclr {
namespace {

constexpr int64_t kLongestTarLabel = 1024;
constexpr size_t kMostFields = 1000;

struct TarField {
  std::string name;  // in lower case
  const TarMember* member;
};

using TarSample = std::vector<TarField>;
using FieldNames = std::set<std::string>;

bool is_in_system_folder(std::string_view path) {
  for (; !path.empty(); path = parent_of(path)) {
    if (last_component(path) != ".." && is_system_file(last_component(path))) return true;
  }
  return false;
}

// `tar -c` writes a folder in no order, so a sample's members need not be neighbours. A field that
// comes again starts another sample of that key.
std::vector<TarSample> group_by_key(const std::vector<TarMember>& members,
                                    const std::string& where) {
  std::vector<TarSample> samples;
  std::unordered_map<std::string_view, size_t> newest;
  for (const TarMember& member : members) {
    const std::string_view path = member.name;
    const size_t dot = path.find('.', path.size() - last_component(path).size());
    if (dot == path.npos || is_in_system_folder(path)) continue;
    TarField field{lower_case(path.substr(dot + 1)), &member};
    size_t& index = newest.try_emplace(path.substr(0, dot), samples.size()).first->second;
    if (index == samples.size() ||
        std::ranges::count(samples[index], field.name, &TarField::name) > 0) {
      index = samples.size();
      samples.emplace_back();
    }
    samples[index].push_back(std::move(field));
    if (samples[index].size() > kMostFields) {
      refuse(where,
             "has over {} members whose names are alike up to the first dot, so it is no "
             "WebDataset shard. Unpack it and give the folder.",
             kMostFields);
    }
  }
  return samples;
}

FileKind kind_of_field(const std::string& field) {
  return image_kind_of_extension(field.substr(field.rfind('.') + 1));
}

std::string listed(const FieldNames& names) {
  return simclr::listed(Paths(names.begin(), names.end()));
}

// Where samples have several images, `jpg` goes before `mask.png`.
FieldNames image_fields(const std::vector<TarSample>& samples, const std::string& path,
                        const std::string& wanted, Inference& inference) {
  FieldNames all;
  for (const TarSample& sample : samples) {
    for (const TarField& field : sample) all.insert(field.name);
  }
  if (!wanted.empty()) {
    if (all.contains(lower_case(wanted))) return {lower_case(wanted)};
    refuse(path, "has no field '{}'. Its fields are: {}.", wanted, listed(all));
  }
  const ImageKinds formats = inference.options.formats.value_or(ImageKinds::all());
  FieldNames images = all;
  std::erase_if(images, [&](const std::string& name) { return !formats.has(kind_of_field(name)); });
  if (images.empty() && all.contains("npy"))
    refuse(path,
           "holds NumPy arrays, which are not read from a tar. Store them as TIFF, or unpack it "
           "and give the folder.");
  if (images.empty()) {
    refuse(
        path,
        "has no member with the extension of {}. Choose one of its fields ({}) with :FIELD after "
        "the path, or unpack it and give the folder.",
        formats.names(), listed(all));
  }
  const auto one_a_sample = [&](const FieldNames& fields) {
    return std::ranges::all_of(samples, [&](const TarSample& sample) {
      return std::ranges::count_if(sample, [&](auto& each) { return fields.contains(each.name); }) <
             2;
    });
  };
  if (one_a_sample(images)) return images;
  FieldNames plain = images;
  std::erase_if(plain, [](const std::string& name) { return name.find('.') != name.npos; });
  if (plain.empty() || !one_a_sample(plain)) {
    refuse(path,
           "has several images under one key, in the fields {}. Choose one with :FIELD after the "
           "path. If the dots are part of the files' names, unpack it and give the folder.",
           listed(images));
  }
  std::erase_if(images, [&](const std::string& name) { return plain.contains(name); });
  inference.warn(
      fmt::format("{}: the images in its fields {} are left out. :FIELD after the path reads them.",
                  path, listed(images)));
  return plain;
}

Extent extent_of(const TarMember& member, const std::string& path) {
  if (member.extent) return *member.extent;
  refuse(path,
         "its member {} is a link or a sparse file. Make the archive again, with tar --dereference "
         "and without --sparse.",
         member.name);
}

std::string read_tar_label(const File& file, const std::string& path, const TarMember& member) {
  const auto [offset, size] = extent_of(member, path);
  std::string text(std::min(size, kLongestTarLabel), '\0');
  file.read(offset, std::as_writable_bytes(std::span(text)));
  text = trimmed(text);
  const auto is_control = [](unsigned char letter) { return letter < ' '; };
  if (size > kLongestTarLabel || std::ranges::any_of(text, is_control)) {
    refuse(path, "its member {} is not one line of text, so it is no label. Use --labels none.",
           member.name);
  }
  return composed(text);
}

// Each different text is a name, until number_tar_labels() has seen those of all shards.
StoredLabels as_written(const std::vector<std::string>& texts) {
  StoredLabels labels{.names = distinct(texts)};
  for (const std::string& text : texts) labels.values.push_back(position_in(labels.names, text));
  return labels;
}

std::vector<TarMember> members_of(const File& file, const std::string& path) {
  if constexpr (SIMCLR_WITH_TAR) return index_tar(file, path);
  refuse(path, "{}.", explain_missing_library(FileKind::kTar));
}

}  // namespace

Shard find_tar_samples(const std::string& path, const std::string& field, Inference& inference) {
  const File file(path);
  file.expect_shuffled_reads();
  const std::vector<TarMember> members = members_of(file, path);
  const std::vector<TarSample> samples = group_by_key(members, path);
  const FieldNames images = image_fields(samples, path, field, inference);
  const std::string& asked = inference.options.labels;
  const std::string label_field = !inference.wants_own_labels() ? ""
                                  : asked.empty()               ? "cls"
                                                                : lower_case(asked);

  const auto names = std::make_shared<NameList>();
  const auto extents = std::make_shared<std::vector<Extent>>();
  std::vector<std::string> labels;
  ImageKinds kinds;
  std::set<std::string_view> folders;
  std::vector<const TarMember*> without_image;
  for (const TarSample& sample : samples) {
    const auto image = std::ranges::find_if(
        sample, [&](const TarField& each) { return images.contains(each.name); });
    if (image == sample.end()) {
      without_image.push_back(sample[0].member);
      continue;
    }
    names->push_back(image->member->name);
    extents->push_back(extent_of(*image->member, path));
    kinds.add(kind_of_field(image->name));
    folders.insert(parent_of(image->member->name));
    const auto label = std::ranges::find(sample, label_field, &TarField::name);
    labels.push_back(label == sample.end() || label_field.empty()
                         ? ""
                         : read_tar_label(file, path, *label->member));
  }
  if (!without_image.empty()) {
    inference.warn(fmt::format("{}: {} of its keys have no image, such as that of {}.", path,
                               without_image.size(), without_image[0]->name));
  }

  Shard shard{{.storage = Storage::kTarMembers,
               .format = "tar",
               .stored = fmt::format("{} bytes", file.size()),
               .codecs = kinds.names(),
               .count = names->size(),
               .items = names,
               .extents = extents}};
  const int64_t unlabelled = std::ranges::count(labels, "");
  if (unlabelled < names->size()) {
    if (unlabelled > 0) {
      inference.warn(fmt::format("{}: {} of its {} images have no .{} label.", path, unlabelled,
                                 names->size(), label_field));
    }
    shard.labels = as_written(labels);
    shard.spec.label_part = label_field;
  } else if (!label_field.empty() && !asked.empty()) {
    refuse(path, "has no field '{}', and there is no such file. Check --labels.", asked);
  } else if (!label_field.empty()) {
    const auto other = std::ranges::find_if(members, [](const TarMember& member) {
      return extension_of(member.name) == "cls" && !is_in_system_folder(member.name);
    });
    if (other != members.end()) {
      inference.warn(fmt::format(
          "{}: {} is not read as a label. If it is one, give --labels with what follows the first "
          "dot of its name.",
          path, other->name));
    } else if (folders.size() > 1) {
      inference.warn(path +
                     ": the folders in it are not read as classes or splits. If they are either, "
                     "unpack it and give the folder.");
    }
  }
  return shard;
}

void number_tar_labels(const std::string& where, Inference& inference) {
  std::vector<Shard*> shards;
  std::vector<int64_t> starts;
  std::vector<std::string> texts;
  for (Shard& shard : inference.shards) {
    if (!shard.spec.extents || shard.spec.label_part.empty() || !shard.spec.label_file.empty())
      continue;
    shards.push_back(&shard);
    starts.push_back(std::ssize(texts));
    for (const int64_t value : shard.labels.values) texts.push_back(shard.labels.names[value]);
  }
  if (shards.empty()) return;
  const auto place = [&](int64_t index) {
    const int64_t i = std::ranges::upper_bound(starts, index) - starts.begin() - 1;
    const ShardSpec& shard = shards[i]->spec;
    return fmt::format("the label of {} in {}", (*shard.items)[index - starts[i]],
                       last_component(shard.path));
  };
  std::vector<std::string> warnings;
  const int64_t count = std::ssize(texts);
  StoredLabels all = infer_text_labels(std::move(texts), count, where, place, warnings,
                                       "with --labels FIELD, or none with --labels none");
  for (std::string& warning : warnings) inference.warn(std::move(warning));
  for (size_t i = 0; i < shards.size(); ++i) {
    const auto first = all.values.begin() + starts[i];
    shards[i]->labels = {.values = {first, first + shards[i]->spec.count}};
  }
  shards[0]->labels.names = std::move(all.names);  // which join_labels() takes for all
}

}  // namespace simclr

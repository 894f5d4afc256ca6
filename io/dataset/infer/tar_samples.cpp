// The images and labels of a tar shard. In the WebDataset convention, a member's name up to the
// first dot of its last component is the key of a sample, and the rest names a field.
#include <set>
#include <unordered_map>

#include "io/dataset/formats/folder_tree.h"
#include "io/dataset/formats/tar_index.h"
#include "io/dataset/infer/inference.h"
#include "io/dataset/infer/text_labels.h"
#include "io/util/unicode.h"

namespace simclr {
namespace {

constexpr int64_t kLongestTarLabel = 1024;

struct TarField {
  std::string name;  // in lower case
  const TarMember* member;
};

using TarSample = std::vector<TarField>;
using FieldNames = std::set<std::string>;

// `tar -c` writes a folder in no order, so a sample's members need not be neighbours. A field that
// comes again starts another sample of that key.
std::vector<TarSample> group_by_key(const std::vector<TarMember>& members) {
  std::vector<TarSample> samples;
  std::unordered_map<std::string_view, size_t> newest;
  for (const TarMember& member : members) {
    const std::string_view path = member.name;
    const size_t dot = path.find('.', path.size() - last_component(path).size());
    if (dot == path.npos || is_system_file(last_component(path))) continue;
    TarField field{lower_case(path.substr(dot + 1)), &member};
    size_t& index = newest.try_emplace(path.substr(0, dot), samples.size()).first->second;
    if (index == samples.size() ||
        std::ranges::count(samples[index], field.name, &TarField::name) > 0) {
      index = samples.size();
      samples.emplace_back();
    }
    samples[index].push_back(std::move(field));
    if (samples[index].size() > 1000) break;  // the dots are part of the names, which is refused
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

std::string read_tar_label(const File& file, const std::string& path, const TarMember& member) {
  std::string text(std::min(member.extent.size, kLongestTarLabel), '\0');
  file.read(member.extent.offset, std::as_writable_bytes(std::span(text)));
  text = composed(trimmed(text));
  if (member.extent.size > kLongestTarLabel || text.find_first_of({"\n\0", 2}) != text.npos) {
    refuse(path, "its member {} is not one line of text, so it is no label. Use --labels none.",
           member.name);
  }
  return text;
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
  const std::vector<TarSample> samples = group_by_key(members);
  if (std::ranges::any_of(samples, [](const TarSample& each) { return each.size() > 1000; })) {
    refuse(path,
           "has over 1,000 members whose names are alike up to the first dot, so it is no "
           "WebDataset shard. Unpack it and give the folder.");
  }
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
    extents->push_back(image->member->extent);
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
    std::vector<std::string> warnings;
    const auto place = [&](int64_t index) {
      return fmt::format("the label of {}", (*names)[index]);
    };
    shard.labels = infer_text_labels(std::move(labels), names->size(), path, place, warnings);
    shard.spec.label_part = label_field;
    for (std::string& warning : warnings) inference.warn(std::move(warning));
  } else if (!label_field.empty() && !asked.empty()) {
    refuse(path, "has no field '{}', and there is no such file. Check --labels.", asked);
  } else if (!label_field.empty() && folders.size() > 1) {
    inference.warn(path +
                   ": the folders in it are not read as classes or splits. If they are "
                   "either, unpack it and give the folder.");
  }
  return shard;
}

}  // namespace simclr

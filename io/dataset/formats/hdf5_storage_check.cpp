#include "io/dataset/formats/hdf5_storage_check.h"

#include <array>
#include <map>
#include <set>

#include "io/dataset/formats/hdf5_selection.h"
#include "io/hdf5/driver.h"
#include "io/util/file_system.h"
#include "io/util/limits.h"

namespace simclr {
namespace {

using hdf5::Handle;
using hdf5::Lock;
using RowGaps = std::vector<Interval>;  // of rows

constexpr int kMaxNesting = 16;
// How far past the end of a numbered series of sources a later one is looked for.
constexpr int64_t kSeriesLookahead = 100;
// Narrower rows, such as one-hot labels, are often zeros.
constexpr int64_t kSmallestImageElements = 16;

[[noreturn]] void refuse_unwritten(const Hdf5Array& array) {
  refuse(array.where(), "was created but never written. Write the file again, and close it.");
}

std::string_view rows_word(const ArrayInfo& info) {
  return info.rank() > 2 || (info.type.variable && info.type.is_number()) ? "images" : "rows";
}

// Each chunk is looked up by its corner: H5Dget_chunk_info() walks the whole index at each call.
RowGaps unwritten_chunks(const Hdf5Array& array, const Handle& creation) {
  const ArrayInfo& info = array.info();
  const hid_t dataset = array.dataset().get();
  std::array<hsize_t, H5S_MAX_RANK> chunk{};
  H5Pget_chunk(creation.get(), info.rank(), chunk.data());
  double all = 1;
  for (int axis = 0; axis < info.rank(); ++axis) {
    chunk[axis] = std::max<hsize_t>(chunk[axis], 1);
    const auto chunks = (info.shape[axis] + chunk[axis] - 1) / chunk[axis];
    all *= chunks;
  }
  RowGaps gaps;
  hdf5::run_retried(array.where(), [&] {
    gaps.clear();
    const Handle space(H5Dget_space(dataset));
    hsize_t unseen = 0;
    if (H5Dget_num_chunks(dataset, space.get(), &unseen) < 0) array.refuse_failed_read();
    if (unseen == 0) refuse_unwritten(array);
    if (static_cast<double>(unseen) >= all) return;
    std::array<hsize_t, H5S_MAX_RANK> corner{};
    const auto row = [&] { return std::min<int64_t>(corner[0], info.rows()); };
    while (unseen > 0 && row() < info.rows()) {
      hsize_t bytes = 0;
      if (H5Dget_chunk_storage_size(dataset, corner.data(), &bytes) >= 0 && bytes > 0) {
        --unseen;
      } else {
        if (gaps.empty() || gaps.back().end < row()) gaps.push_back({row(), row()});
        gaps.back().end = std::min<int64_t>(row() + chunk[0], info.rows());
      }
      for (int axis = info.rank() - 1; axis >= 0; --axis) {
        corner[axis] += chunk[axis];
        if (axis == 0 || static_cast<int64_t>(corner[axis]) < info.shape[axis]) break;
        corner[axis] = 0;
      }
    }
    gaps.push_back({row(), info.rows()});
  });
  return merged(std::move(gaps));
}

// By bisection, so rows after the one that it names may have values. Empty if all looks well.
std::string describe_blank_end(const Hdf5Array& array) {
  const ArrayInfo& info = array.info();
  if (!info.type.is_number() || info.rows() < 2 || info.row_bytes() > kMaxReadBytes ||
      (info.type.variable ? info.rank() != 1 : info.row_elements() < kSmallestImageElements)) {
    return {};
  }
  std::vector<std::byte> values;
  const auto is_blank = [&](int64_t row) {
    array.read_row(row, values);
    return std::ranges::all_of(values, [](std::byte byte) { return byte == std::byte{0}; });
  };
  int64_t blank = info.rows() - 2;
  if (!is_blank(blank + 1) || !is_blank(blank)) return {};
  for (int64_t filled = -1; blank - filled > 1;) {
    const int64_t middle = filled + (blank - filled) / 2;
    (is_blank(middle) ? blank : filled) = middle;
  }
  return fmt::format(
      "{}: the last {} of its {} {}, from number {}, appear to be {}, which is how HDF5 reads what "
      "was never written. Check that its writer finished.",
      array.where(), info.rows() - blank, info.rows(), rows_word(info), blank,
      info.type.variable ? "empty" : "all zeros");
}

struct Mapping {
  std::string file;  // as they are stored
  std::string array;
  Handle source;
  Selection target;
};

Mapping mapping_of(const Handle& creation, size_t index, const ArrayInfo& info) {
  const auto name = [&](auto get) {
    std::string text(std::max<ssize_t>(get(creation.get(), index, nullptr, 0), 0), '\0');
    get(creation.get(), index, text.data(), text.size() + 1);
    return text;
  };
  return {name(H5Pget_virtual_filename), name(H5Pget_virtual_dsetname),
          Handle(H5Pget_virtual_srcspace(creation.get(), index)),
          Selection(Handle(H5Pget_virtual_vspace(creation.get(), index)), info.shape)};
}

class StorageChecker {
 public:
  StorageChecker(const Hdf5Array& top, CheckDepth depth) : top_(top), depth_(depth) {}

  StorageReport run() {
    RowGaps gaps;
    keep_fault([&] { gaps = gaps_of(top_); });
    report_.files.assign(files_.begin(), files_.end());
    if (gaps.empty()) return report_;
    int64_t count = 0;
    for (const Interval& gap : gaps) count += gap.end - gap.first;
    report_.gaps = fmt::format(
        "{}: {} of its {} {}, the first being number {}, were never written in whole or in part{}. "
        "Write the file again, or cut the array to what was written.",
        top_.where(), count, top_.info().rows(), rows_word(top_.info()), gaps.front().first,
        gap_cause_);
    return report_;
  }

 private:
  struct Source {
    ArrayInfo info;
    std::string where;
    RowGaps gaps;
  };

  // What the mappings of one virtual dataset add up to.
  struct Coverage {
    std::vector<RowBand> mapped;
    RowGaps gaps;
  };

  // The check goes on after a fault, so that it lists every file.
  template <typename Work>
  void keep_fault(const Work& work) {
    try {
      work();
    } catch (const InputError& error) {
      if (!report_.fault.empty()) return;
      report_.fault = error.what();
      if (!report_.fault.starts_with(top_.where() + ": ")) {
        report_.fault.insert(0, top_.where() + ": has a source that cannot be used. ");
      }
    }
  }

  RowGaps gaps_of(const Hdf5Array& array) {
    const Handle creation = array.creation();
    const H5D_layout_t layout = H5Pget_layout(creation.get());
    if (layout == H5D_VIRTUAL) return gaps_of_virtual(array, creation);
    if (array.info().bytes() == 0) return {};
    if (H5Pget_external_count(creation.get()) > 0) {
      for (const RawSegment& segment : array.raw_segments())
        keep_fault([&] { check_raw(array, segment); });
      return {};
    }
    if (layout == H5D_CONTIGUOUS && H5Dget_storage_size(array.dataset().get()) == 0) {
      refuse_unwritten(array);
    }
    RowGaps gaps = layout == H5D_CHUNKED ? unwritten_chunks(array, creation) : RowGaps();
    // The rows of a source of lower rank are lines of an image.
    if (gaps.empty() && depth_ == CheckDepth::kLastRows && report_.doubt.empty() &&
        array.info().rank() == top_.info().rank()) {
      report_.doubt = describe_blank_end(array);
    }
    return gaps;
  }

  void check_raw(const Hdf5Array& array, const RawSegment& segment) {
    if (!is_file(segment.path)) {
      refuse(array.where(),
             "keeps its values in {}, which is missing. Copy it there, or set HDF5_EXTFILE_PREFIX "
             "to its folder.",
             segment.path);
    }
    files_.insert(segment.path);
    const int64_t stored = File(segment.path).size();
    if (segment.offset < 0 || stored - segment.offset < segment.bytes) {
      refuse(array.where(), "keeps its values in {}, which is cut short. Copy it again.",
             segment.path);
    }
  }

  RowGaps gaps_of_virtual(const Hdf5Array& array, const Handle& creation) {
    const ArrayInfo& info = array.info();
    size_t count = 0;
    H5Pget_virtual_count(creation.get(), &count);
    if (count == 0 && info.bytes() > 0) refuse_unwritten(array);
    Coverage coverage;
    for (size_t i = 0; i < count; ++i) {
      const Mapping mapping = mapping_of(creation, i, info);
      if (is_numbered(mapping.file) || is_numbered(mapping.array)) {
        keep_fault([&] { add_series(array, mapping, coverage); });
      } else {
        keep_fault([&] { add(array, mapping, 0, mapping.target, coverage); });
      }
    }
    RowGaps gaps = uncovered(coverage.mapped, info.rows(), info.row_elements());
    if (!gaps.empty() && gap_cause_.empty()) gap_cause_ = ": no source is mapped to them";
    for (const Interval& gap : coverage.gaps) {
      gaps.push_back({gap.first, std::min(gap.end, info.rows())});
    }
    return merged(std::move(gaps));
  }

  // HDF5 ends the array at the first source of a series that it cannot open.
  void add_series(const Hdf5Array& array, const Mapping& mapping, Coverage& coverage) {
    if (!mapping.target.is_unlimited()) return;
    const auto exists = [&](int64_t block) {
      const std::string path = find_file(array, source_name(mapping.file, block));
      return !path.empty() && (is_numbered(mapping.file) ||
                               has_object(hdf5::open_read_only(path), mapping.array, block, path));
    };
    for (int64_t next = 0, block = 0; block <= next + kSeriesLookahead; ++block) {
      if (block > 0 && !exists(block)) continue;
      for (; next <= block; ++next) {
        keep_fault([&] { add(array, mapping, next, mapping.target.block(next), coverage); });
      }
    }
  }

  void add(const Hdf5Array& array, const Mapping& mapping, int64_t block, Selection target,
           Coverage& coverage) {
    const Source& source = source_of(array, mapping, block);
    Selection taken(mapping.source, source.info.shape);
    if (taken.is_unlimited()) {
      const int64_t steps = taken.steps_within(source.info.shape);
      taken = taken.first_steps(steps);
      if (target.is_unlimited()) target = target.first_steps(steps);
    }
    if (target.is_unlimited()) return;
    const std::vector<RowBand> bands = target.bands();
    // A whole source may have gained rows since it was mapped, but not another shape of row.
    const bool reshaped = taken.is_everything() && taken.elements() > target.elements() &&
                          !bands.empty() && source.info.rank() > 1 &&
                          source.info.row_elements() != bands.front().elements_a_row;
    if (reshaped || !taken.fits(source.info.shape) || taken.elements() < target.elements()) {
      refuse(array.where(),
             "takes its values from {}, which is {}, {} than the mapping expects. Restore that "
             "file, or make the virtual dataset again.",
             source.where, source.info.describe(), reshaped ? "larger" : "smaller");
    }
    coverage.mapped.insert(coverage.mapped.end(), bands.begin(), bands.end());
    if (source.gaps.empty()) return;
    const RowGaps gaps = project(source.gaps, taken.bands(), bands);
    coverage.gaps.insert(coverage.gaps.end(), gaps.begin(), gaps.end());
    if (!gaps.empty() && gap_cause_.empty()) gap_cause_ = ", as in its source " + source.where;
  }

  // Each is checked once, however many mappings name it.
  const Source& source_of(const Hdf5Array& array, const Mapping& mapping, int64_t block) {
    const std::string file_name = source_name(mapping.file, block);
    const std::string name = source_name(mapping.array, block);
    const std::string path = find_file(array, file_name);
    if (path.empty()) {
      refuse(array.where(),
             "takes its values from {}, which is missing. Copy it beside this file, or set "
             "HDF5_VDS_PREFIX to its folder.",
             file_name);
    }
    if (file_name != ".") files_.insert(path);
    const std::string where = fmt::format("{}:{}", path, name);
    const auto [entry, is_new] = sources_.try_emplace(where);
    if (entry->second) return *entry->second;
    // An entry is empty while it is being checked, and after a fault, which is then kept already.
    if (!is_new || nesting_ == kMaxNesting) {
      refuse(where, "is among its own sources. Make the virtual dataset again.");
    }
    const Handle file = hdf5::open_read_only(path);
    if (!has_object(file, mapping.array, block, path)) {
      refuse(array.where(),
             "takes its values from {}, which has no array '{}'. Restore that file, or make the "
             "virtual dataset again.",
             path, name);
    }
    std::optional<Hdf5Array> source;
    const std::vector<std::string> linked =
        hdf5::files_opened_by([&] { source.emplace(file, name, where); });
    files_.insert(linked.begin(), linked.end());
    RowGaps gaps;
    ++nesting_;
    keep_fault([&] { gaps = gaps_of(*source); });
    --nesting_;
    return entry->second.emplace(Source{source->info(), where, std::move(gaps)});
  }

  static std::string find_file(const Hdf5Array& array, const std::string& name) {
    return name == "." ? array.file_name() : find_virtual_source(name, array.file_name());
  }

  static bool has_object(const Handle& file, const std::string& stored_name, int64_t block,
                         const std::string& path) {
    const std::string name = source_name(stored_name, block);
    bool found = false;
    hdf5::run_retried(
        path, [&] { found = H5Oexists_by_name(file.get(), name.c_str(), H5P_DEFAULT) > 0; });
    return found;
  }

  const Hdf5Array& top_;
  CheckDepth depth_;
  StorageReport report_;
  std::set<std::string> files_;
  std::map<std::string, std::optional<Source>> sources_;
  std::string gap_cause_;
  int nesting_ = 0;
};

}  // namespace

StorageReport check_storage(const Hdf5Array& array, CheckDepth depth) {
  const Lock lock;
  return StorageChecker(array, depth).run();
}

}  // namespace simclr

// Every text that comes from a file goes through html().
#include "app/compare/page.h"

#include <fmt/format.h>

#include <algorithm>

#include "app/compare/chart.h"
#include "app/compare/markup.h"
#include "app/compare/page_style.h"
#include "app/compare/tables.h"

namespace simclr {
namespace {

using Runs = std::span<const RecordedRun>;

constexpr std::string_view kPageFrame = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{0}</title>
<style>{1}{2}</style>
</head>
<body>
<h1>{0}</h1>
{3}
<main>
{4}</main>
</body>
</html>
)";

// The first ones can be told apart with the common kinds of colour blindness.
std::string colour_of(size_t run) {
  constexpr std::array kColours = {"#2a78d0", "#e8710a", "#12a07a", "#cc5fa6",
                                   "#7a5cd6", "#b8a000", "#45b5e0", "#d6403a"};
  constexpr double kGoldenAngle = 137.508;
  return run < kColours.size() ? kColours[run]
                               : fmt::format("hsl({:.0f},45%,50%)", run * kGoldenAngle);
}

// A run's check box hides its curves and its neighbours.
std::string run_styles(Runs runs) {
  std::string styles;
  for (size_t i = 0; i < runs.size(); ++i) {
    styles += fmt::format(
        ".r{0} {{ --run: {1} }}\n"
        "body:has(#r{0}:not(:checked)) :is(.curve, .row).r{0} {{ display: none }}\n",
        i, colour_of(i));
  }
  return styles;
}

std::string legend(Runs runs) {
  std::string labels;
  for (size_t i = 0; i < runs.size(); ++i) {
    labels += fmt::format(
        R"(<label class="r{0}" title="{1}"><input type="checkbox" id="r{0}" checked>{2}</label>)",
        i, html(runs[i].folder.path().string()), html(runs[i].name));
  }
  if (runs.size() > 1)
    labels += "<span>Clear a box to hide that run's curves and neighbours</span>";
  return "<nav><div>" + labels + "</div></nav>";
}

std::string run_label(Runs runs, size_t i, std::string_view element = "span") {
  return fmt::format(R"(<{0} class="run r{1}">{2}</{0}>)", element, i, html(runs[i].name));
}

std::string section(std::string_view id, std::string_view title, std::string_view content) {
  return fmt::format("<section id=\"{}\">\n<h2>{}</h2>\n{}</section>\n", id, title, content);
}

std::string folded_away(std::string_view title, std::string_view content) {
  return fmt::format("<details><summary>{}</summary>\n{}</details>\n", title, content);
}

std::string note_list(std::span<const std::string> notes) {
  std::string items;
  for (const std::string& note : notes) items += "<li>" + html(note) + "</li>";
  return notes.empty() ? "" : R"(<ul class="notes card">)" + items + "</ul>\n";
}

// Whether most of a row's cells have this value, so that the eye should pass over it.
bool is_usual(const TableRow& row, const std::string& cell) {
  return 2 * std::ranges::count(row.cells, cell) > std::ssize(row.cells);
}

// Without runs, it has one column and no head.
std::string table_html(const Table& table, Runs runs, bool marks_differences = false) {
  std::string text = R"(<div class="table card"><table>)";
  if (!runs.empty()) {
    text += "<thead><tr><th></th>";
    for (size_t i = 0; i < runs.size(); ++i) text += run_label(runs, i, "th");
    text += "</tr></thead>";
  }
  text += "<tbody>\n";
  for (const TableRow& row : table) {
    text += "<tr><th>" + html(row.title) + "</th>";
    for (const std::string& cell : row.cells) {
      const bool is_faint = cell.empty() || (marks_differences && is_usual(row, cell));
      text += fmt::format("<td{}>{}</td>", is_faint ? R"( class="usual")" : "",
                          cell.empty() ? "-" : html(cell));
    }
    text += "</tr>\n";
  }
  return text + "</tbody></table></div>\n";
}

std::string results_section(Runs runs) {
  std::vector<std::string> notes;
  Table data{{"Folder"}, {"Training images"}};
  for (const RecordedRun& run : runs) {
    for (const std::string& note : run.notes) notes.push_back(run.name + ": " + note);
    data[0].cells.push_back(run.folder.path());
    data[1].cells.push_back(run.checkpoint ? run.checkpoint->data_description : "");
  }
  const bool has_one_objective = std::ranges::all_of(runs, [&](const RecordedRun& run) {
    return run.options.text("objective") == runs[0].options.text("objective");
  });
  std::string content = fmt::format(
      "<p>Top-1 is how often a view of a batch is nearest to its positive or, in fine-tuning, is "
      "given its class.{}</p>\n",
      has_one_objective ? "" : " Neither it nor the loss can be compared between objectives.");
  content += table_html(result_table(runs), runs) + note_list(notes);
  if (const Table others = other_metric_table(runs); !others.empty())
    content += folded_away("The last value of every other metric", table_html(others, runs));
  return section("results", "Results",
                 content + folded_away("Folders and data", table_html(data, runs)));
}

std::string options_section(Runs runs) {
  const ComparedOptions options = compare_options(runs);
  if (options.shared.empty()) return "";
  Table same;
  for (const auto& [name, value] : options.shared) same.push_back({"--" + name, {to_text(value)}});
  const std::string shared = table_html(same, {});
  if (runs.size() == 1) return section("options", "Options", folded_away("All options", shared));
  const std::string differing =
      options.differing.empty()
          ? "<p>No recorded option differs.</p>\n"
          : "<p>A dash stands for an option that is not in use, and a question mark for one that "
            "the run does not record.</p>\n" +
                table_html(option_table(runs, options.differing), runs, true);
  return section("options", "Options that differ",
                 differing + folded_away("Options that are the same", shared));
}

struct TitledChart {
  std::string objective;  // empty if it has the runs of all
  Chart chart;
};

// A metric shares its chart with its validation. Each objective has its own chart of a loss.
std::vector<TitledChart> charts_of(Runs runs) {
  const bool by_epoch = std::ranges::all_of(runs, [](const RecordedRun& run) {
    return run.steps_per_epoch > 0 || run.log.series.empty();
  });
  std::vector<TitledChart> charts;
  for (int i = 0; i < std::ssize(runs); ++i) {
    const RecordedRun& run = runs[i];
    for (const Series& series : run.log.series) {
      const MetricStyle style = MetricStyle::of(series.name);
      const std::string objective = style.is_common ? "" : run.options.text("objective");
      auto found = std::ranges::find_if(charts, [&](const TitledChart& each) {
        return each.chart.style.title == style.title && each.objective == objective;
      });
      if (found == charts.end())
        found = charts.insert(found, {objective, {style, by_epoch ? "epoch" : "step"}});
      found->chart.curves.push_back({i, run.name, &series, by_epoch ? run.steps_per_epoch : 1});
    }
  }
  std::ranges::stable_sort(charts, {},
                           [](const TitledChart& each) { return each.chart.style.order; });
  return charts;
}

std::string curves_section(Runs runs) {
  std::string main;
  std::string others;
  for (const auto& [objective, chart] : charts_of(runs)) {
    (chart.style.is_main ? main : others) += fmt::format(
        "<figure class=\"chart card\"><figcaption>{} <small>{}</small></figcaption>{}</figure>\n",
        html(chart.style.title), html(objective), chart.svg());
  }
  if (main.empty() && others.empty())
    return section("curves", "Curves", "<p>No run has logged a step yet.</p>\n");
  const auto grid = [](const std::string& charts) {
    return "<div class=\"charts\">\n" + charts + "</div>\n";
  };
  std::string content =
      "<p>Dashed lines are on the validation images. A long curve is drawn faintly, with all its "
      "spikes, under its local mean. A cross above a chart marks a value that was not "
      "finite.</p>\n";
  if (std::ranges::none_of(runs, [](const RecordedRun& run) { return run.log.find("val_loss"); }))
    content += "<p>Runs log k-NN accuracy and effective rank only with --val-data.</p>\n";
  content += grid(main);
  if (!others.empty()) content += folded_away("Curves of every other metric", grid(others));
  return section("curves", "Curves", content);
}

// Two grids fit side by side, unless they are wide. A small one is magnified by a whole number.
int shown_width(const Picture& grid) {
  constexpr int kMostMagnification = 4;
  const int room = 2 * grid.width > 3 * grid.height ? 1240 : 600;
  return grid.width > room ? room : std::min(room / grid.width, kMostMagnification) * grid.width;
}

std::string views_section(Runs runs, const SampleViews& views) {
  std::string content;
  for (const auto& [image, owners] : views.grids) {
    std::string names;
    for (const int run : owners) names += run_label(runs, run);
    content += fmt::format(
        R"(<figure class="card{}"><figcaption>{}</figcaption><img alt="Augmented views" )"
        "width=\"{}\" src=\"{}\"></figure>\n",
        shown_width(image) > image.width ? " coarse" : "", names, shown_width(image),
        png_uri(image.png));
  }
  if (!content.empty()) {
    content =
        "<p>What the network saw in its first step, with the views of an image below one another. "
        "Channels that are not RGB stand side by side.</p>\n<div class=\"views\">\n" +
        content + "</div>\n";
  }
  return section("views", "Sample views", content + note_list(views.notes));
}

// `near` is null for the query itself.
std::string tile(const Neighbours& neighbours, int64_t index, const Neighbour* near, bool is_same) {
  const ShownImage& image = neighbours.images.at(index);
  const std::string name = html(image.name.empty() ? fmt::format("image {}", index) : image.name);
  const std::string label = html(image.label.value_or(""));
  return fmt::format(
      R"(<figure class="tile{}" data-image="{}" title="{}{}">{}<figcaption>{}<b>{}</b>)"
      "<span class=\"name\"><bdi>{}</bdi></span></figcaption></figure>\n",
      is_same ? " same" : "", index, name, label.empty() ? "" : ", class " + label,
      image.png.empty() ? R"(<div class="unreadable">unreadable</div>)"
                        : fmt::format(R"(<img alt="" src="{}">)", png_uri(image.png)),
      near != nullptr ? fmt::format("<i>{:.3f}</i>", near->similarity) : "", label, name);
}

std::string query_card(Runs runs, const Neighbours& neighbours, size_t query) {
  const int64_t index = neighbours.queries[query];
  const std::optional<std::string>& label = neighbours.images.at(index).label;
  std::string rows;
  for (size_t i = 0; i < runs.size(); ++i) {
    const RunNeighbours& run = neighbours.runs[i];
    if (run.rows.empty()) continue;
    std::string tiles;
    int same = 0;
    for (const Neighbour& near : run.rows[query]) {
      const bool is_same = label && neighbours.images.at(near.image).label == label;
      same += is_same ? 1 : 0;
      tiles += tile(neighbours, near.image, &near, is_same);
    }
    rows += fmt::format(
        "<div class=\"row r{}\"><header>{}<small>step {}</small>{}</header>"
        "<div class=\"tiles\">\n{}</div></div>\n",
        i, run_label(runs, i), run.step,
        label ? fmt::format("<small>{} of {} in its class</small>", same, run.rows[query].size())
              : "",
        tiles);
  }
  return fmt::format("<div class=\"query card\">{}<div class=\"rows\">\n{}</div></div>\n",
                     tile(neighbours, index, nullptr, false), rows);
}

std::string neighbours_section(Runs runs, const Neighbours& neighbours) {
  std::string content = note_list(neighbours.notes);
  if (std::ranges::any_of(neighbours.runs, [](const auto& run) { return !run.rows.empty(); })) {
    const Dataset& dataset = *neighbours.dataset;
    const ImageFormat& format = dataset.format();
    const bool is_coarse = !format.mixed_sizes() && std::max(format.height, format.width) <= 64;
    const bool has_mosaics = !dataset.spec().pixels.rgb && format.channels > 1;
    content = fmt::format(
        "<p>Beside each image are those whose features are nearest to its own, with their cosine "
        "similarity.{}{} They come from {} of {} ({}).</p>\n{}<div class=\"{}{}\">\n",
        dataset.labels().values.empty() ? "" : " A green frame marks an image of the same class.",
        has_mosaics ? " An image's channels are shown in grey, row by row." : "",
        std::ssize(neighbours.sample) == dataset.size()
            ? "all"
            : "a fixed random sample of " + counted(std::ssize(neighbours.sample), "image"),
        html(neighbours.source.origin), html(dataset.description()), content,
        has_mosaics ? "mosaics" : "tiled", is_coarse ? " coarse" : "");
    for (size_t query = 0; query < neighbours.queries.size(); ++query)
      content += query_card(runs, neighbours, query);
    content += "</div>\n";
  }
  return content.empty() ? "" : section("neighbours", "Nearest neighbours", content);
}

}  // namespace

std::string comparison_page(Runs runs, const SampleViews& views, const Neighbours& neighbours) {
  return fmt::format(kPageFrame,
                     runs.size() == 1 ? "Run " + html(runs[0].name)
                                      : fmt::format("Comparison of {} runs", runs.size()),
                     kPageStyle, run_styles(runs), legend(runs),
                     results_section(runs) + options_section(runs) + curves_section(runs) +
                         views_section(runs, views) + neighbours_section(runs, neighbours));
}

}  // namespace simclr

#include "tuner/report/page.h"

#include <cmath>
#include <fmt/format.h>
#include <regex>

namespace moejit::tuner {
namespace {

constexpr std::string_view kStyle = R"(
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 64em; margin: 2em auto; padding: 0 1em }
h1 { font-size: 1.4em }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .3em .6em; text-align: right; border-bottom: 1px solid #8884 }
.bars { width: 36%; text-align: left }
.bar { height: .6em; margin: 2px 0 }
.key { display: inline-block; width: .8em; height: .8em }
.default { background: #999 }
.tuned { background: #2374d9 }
dd { font: 13px/1.4 ui-monospace, monospace; margin-bottom: .6em }
)";

std::string escaped(const std::string &text) {
  return std::regex_replace(std::regex_replace(text, std::regex("&"), "&amp;"), std::regex("<"), "&lt;");
}

} // namespace

std::string toPage(const runtime::Layer &layer, const runtime::Gpu &gpu, std::span<const Result> results,
                   bool measured) {
  std::string rows, configs;
  for (const Result &result : results) {
    const Rates rates(layer, gpu, result);
    auto percent = [&](double time) { return std::min(100.0, 100 * rates.floorMicroseconds / time); };
    const double before = result.defaultMicroseconds;
    const bool ran = std::isfinite(before);
    rows += fmt::format("<tr><td>{}<td>{}<td>{:.1f}<td>{}<td>{:.2f}<td>{:.1f}<td>{:.0f}%<td class=bars>"
                        "<div class='bar default' style='width:{:.1f}%'></div>"
                        "<div class='bar tuned' style='width:{:.1f}%'></div>\n",
                        result.tokens, ran ? fmt::format("{:.1f}", before) : "unfit", result.microseconds,
                        ran ? fmt::format("{:.2f}&times;", before / result.microseconds) : "",
                        rates.terabytesPerSecond, rates.teraflopsPerSecond, 100 * rates.shareOfFloor,
                        percent(before), percent(result.microseconds));
    configs += fmt::format("<dt>Tokens: {}<dd>{}\n", result.tokens, escaped(result.config));
  }
  return fmt::format(R"(<!doctype html>
<html lang=en><meta charset=utf-8><meta name=viewport content="width=device-width">
<title>jit-tune: {0}</title><style>{1}</style>
<h1>{0}</h1>
<p>{2} The floor is the time that the weights take to read, or the products to run, at the GPU's peak.
<table><tr><th>Tokens<th>Default, &micro;s<th>Tuned, &micro;s<th>Gain<th>TB/s<th>TFLOP/s<th>Of floor
<th class=bars>Share of floor: <span class="key default"></span> default <span class="key tuned"></span> tuned
{3}</table>
<details><summary>Configs</summary><dl>{4}</dl></details>
</html>
)",
                     escaped(describe(layer) + " on " + gpu.name), kStyle,
                     measured ? "Times are of one call, replayed from a CUDA graph with cold weights."
                              : "<b>These times are the cost model's estimates, and were not measured.</b>",
                     rows, configs);
}

} // namespace moejit::tuner

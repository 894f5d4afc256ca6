// The page's style sheet. An element of run N has the class rN, which sets --run to its colour.
#pragma once

#include <string_view>

namespace simclr {

inline constexpr std::string_view kPageStyle = R"css(
:root { color-scheme: light dark; --ink: #1c2330; --soft: #5f6b7c; --line: #e1e5ec; --paper: #fff;
  --ground: #f5f6f9; --same: #1a8f4c; --warn: #b26a00 }
@media (prefers-color-scheme: dark) {
  :root { --ink: #e4e8ef; --soft: #9aa5b5; --line: #333b48; --paper: #1b2029; --ground: #12161d;
    --same: #4cc784; --warn: #f0b04a }
}
* { box-sizing: border-box }
body { margin: 0; background: var(--ground); color: var(--ink);
  font: 14px/1.45 system-ui, "Segoe UI", Helvetica, Arial, sans-serif }
h1, main, nav div { max-width: 1320px; margin: 0 auto; padding: 0 24px }
h1 { font-size: 24px; padding-top: 24px; padding-bottom: 6px; overflow-wrap: anywhere }
main { padding-bottom: 48px }
h2 { font-size: 18px; margin: 32px 0 6px }
p { margin: 0 0 12px; color: var(--soft); max-width: 110ch; overflow-wrap: anywhere }
nav { position: sticky; top: 0; z-index: 2; background: var(--ground);
  border-bottom: 1px solid var(--line) }
nav div { display: flex; flex-wrap: wrap; gap: 4px 20px; padding-block: 10px; max-height: 20vh;
  overflow-y: auto }
nav label { cursor: pointer; font-weight: 600; overflow-wrap: anywhere }
nav input { accent-color: var(--run); margin: 0 6px 0 0; vertical-align: -2px }
nav span { color: var(--soft); margin-left: auto }
summary { cursor: pointer; color: var(--soft); margin: 12px 0 }
figure { margin: 0 }
.card { background: var(--paper); border: 1px solid var(--line); border-radius: 8px }
.run::before { content: ""; display: inline-block; width: 10px; height: 10px; margin-right: 6px;
  border-radius: 50%; background: var(--run) }
.run { font-weight: 600; overflow-wrap: anywhere }
.notes { list-style: none; margin: 12px 0; padding: 8px 14px; border-left: 3px solid var(--warn);
  overflow-wrap: anywhere }

.table { overflow-x: auto; width: fit-content; max-width: 100% }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: 5px 16px; text-align: left; vertical-align: top }
td, thead .run { min-width: 150px; max-width: 340px; overflow-wrap: anywhere }
thead th { padding-block: 9px }
tbody tr { border-top: 1px solid var(--line) }
tr > :first-child { position: sticky; left: 0; min-width: 230px; background: var(--paper);
  color: var(--soft); font-weight: 400; overflow-wrap: anywhere }
tbody tr:hover > * { background: var(--ground) }
td.usual { color: var(--soft); opacity: .75 }

.charts { display: grid; gap: 12px; grid-template-columns: repeat(auto-fill, minmax(340px, 1fr)) }
.chart figcaption { padding: 10px 14px 0; font-weight: 600; overflow-wrap: anywhere }
.chart small { font-size: inherit; font-weight: 400; color: var(--soft) }
svg { display: block; width: 100% }
svg text { fill: var(--soft); font-size: 11px; text-anchor: middle }
svg .y { text-anchor: end; dominant-baseline: central }
svg .scale { text-anchor: start }
.grid { stroke: var(--line) }
.curve { fill: none; stroke: var(--run); stroke-width: 1.8; stroke-linejoin: round;
  stroke-linecap: round }
.curve circle { fill: var(--run); stroke-width: 1.2 }
.faint { opacity: .35; stroke-width: 1 }
.validation .values:not(.faint), .validation .means { stroke-dasharray: 4 4; stroke-width: 1.4 }
.validation circle { fill: var(--paper) }
svg:has(.curve:hover) .curve:not(:hover) { opacity: .2 }

.coarse img { image-rendering: pixelated }
.views { display: flex; flex-wrap: wrap; gap: 12px; margin-bottom: 12px }
.views figure { padding: 10px 14px 14px; max-width: 100% }
.views img { display: block; max-width: 100%; margin-top: 8px }
.views figcaption { width: 0; min-width: 100% }
.views .run { display: inline-block; margin-right: 16px }

.tiled { --tile: 104px }
.mosaics { --tile: 196px }
.query { display: flex; gap: 18px; padding: 14px; margin-bottom: 12px }
.query > .tile { --size: calc(var(--tile) + 24px) }
.query > .tile b { font-size: 14px; font-weight: 600 }
.query > .tile span, .query > .tile b { white-space: normal; overflow-wrap: anywhere }
.rows { flex: 1; min-width: 0; display: grid; gap: 10px; align-content: start; padding-left: 18px;
  border-left: 1px solid var(--line) }
.row { display: flex; gap: 8px }
.row header { flex: none; width: 160px }
.row small { display: block; padding-left: 16px; color: var(--soft); font-size: 12px }
.tiles { display: flex; flex-wrap: wrap; gap: 8px }
.tile { --size: var(--tile); flex: none; width: var(--size); font-size: 11px; line-height: 1.35;
  color: var(--soft) }
.tile img, .tile .unreadable { display: block; width: var(--size); height: var(--size);
  margin-bottom: 3px; object-fit: contain; border-radius: 4px; background: var(--ground) }
.tile b, .tile span { display: block; overflow: hidden; white-space: nowrap;
  text-overflow: ellipsis }
.tile b { color: var(--ink); font-weight: 400 }
.tile i { float: right; padding-left: 4px; font-style: normal; font-variant-numeric: tabular-nums }
.tiles .name { direction: rtl; text-align: left }
.same img { outline: 3px solid var(--same); outline-offset: -1px }
.same b { color: var(--same); font-weight: 600 }
@media (max-width: 760px) { .query, .row { flex-direction: column } .rows { border: 0; padding: 0 } }
@media print { nav { position: static } .card { break-inside: avoid } }
)css";

}  // namespace simclr

// Charts over time, and of a distribution. uPlot draws them.
/** @import { Bar, Common, Measure, Point } from "./types" */
import { h } from "./dom.js";
import { count, duration, moment, rate, share } from "./format.js";
import { addressOf } from "./place.js";
import uPlot from "./uplot/uplot.js";

const HEIGHT = 150;
const LABEL_WIDTH = 70;
const dark = matchMedia("(prefers-color-scheme: dark)");

/** @typedef {(value: number | null) => string} Spell */
/** @typedef {{plot: uPlot, kind: string, view?: Common}} Drawn */

/** @type {Map<Element, Drawn>} */
const drawn = new Map();
const sizes = new ResizeObserver((entries) => {
  for (const { target } of entries) drawn.get(target)?.plot.setSize({ width: target.clientWidth, height: HEIGHT });
});

/** @param {string} name */
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** @param {uPlot.Axis} more @returns {uPlot.Axis} */
const axis = (more) => ({
  stroke: colour("faint"),
  font: "11px system-ui, sans-serif",
  grid: { stroke: colour("grid"), width: 1 },
  ticks: { show: false },
  ...more,
});

/** @param {Spell} spell */
const upright = (spell) => axis({ size: 56, gap: 2, space: 34, values: (_, ticks) => ticks.map(spell) });

/** @param {HTMLElement} element @param {string} title @param {() => Omit<uPlot.Options, "width" | "height">} options */
function plotIn(element, title, options) {
  const kind = `${title} ${dark.matches}`;
  for (const [other, { plot, kind: its }] of drawn) {
    if (other.isConnected && (other !== element || its === kind)) continue;
    plot.destroy();
    sizes.unobserve(other);
    drawn.delete(other);
  }
  let found = drawn.get(element);
  if (!found) {
    found = { kind, plot: new uPlot({ width: element.clientWidth, height: HEIGHT, ...options() }, [[]], element) };
    drawn.set(element, found);
    sizes.observe(element);
  }
  return found;
}

/** @param {uPlot} plot @param {Common | undefined} view */
function markDeploys(plot, view) {
  const shown = view?.deploys.filter(({ at_ms: at }) => at >= view.since_ms && at <= view.until_ms) ?? [];
  for (const old of plot.over.querySelectorAll(".deploy")) old.remove();
  let labelledAt = Infinity;
  for (const { at_ms: at, version } of shown.reverse()) {
    const mark = plot.over.appendChild(document.createElement("a"));
    const left = plot.valToPos(at / 1000, "x");
    mark.className = left > plot.over.clientWidth - LABEL_WIDTH ? "deploy late" : "deploy";
    mark.style.left = `${left}px`;
    mark.href = addressOf({ view: "deploy", at: String(at) });
    mark.title = `Deployed at ${moment(at, { withDay: true })}`;
    mark.tabIndex = -1; // the Deploys tab leads there by keyboard
    if (labelledAt - left < 2 * LABEL_WIDTH) continue;
    mark.appendChild(document.createElement("bdi")).textContent = version || "start";
    labelledAt = left;
  }
}

/**
 * @param {string} title @param {Common & {points: Point[]}} view @param {Spell} spell
 * @param {[Measure, string, string][]} lines Each with its label and colour.
 * @param {number} [top] Of the upright axis, if that is fixed.
 */
function overTime(title, view, spell, lines, top) {
  /** @param {HTMLElement} element */
  function draw(element) {
    const isLong = () => Boolean(chart.view && chart.view.until_ms - chart.view.since_ms > 86_400_000);
    /** @type {Drawn} */
    const chart = plotIn(element, title, () => ({
      padding: [8, 26, 0, 0],
      cursor: { y: false, drag: { x: false }, sync: { key: "time" }, points: { size: 6 } },
      scales: {
        x: { range: () => [(drawn.get(element)?.view ?? view).since_ms / 1000, (drawn.get(element)?.view ?? view).until_ms / 1000] },
        y: { range: (_, __, highest) => [0, top ?? (highest ? 1.15 * highest : 1)] },
      },
      axes: [
        axis({
          size: 24,
          space: 72,
          grid: { show: false },
          values: (_, ticks, __, ___, step) => ticks.map((second) => {
            const text = moment(1000 * second, { withDay: step >= 86_400, withSeconds: step < 60 });
            return step >= 86_400 ? text.replace(/,.*/, "") : text;
          }),
        }),
        upright(spell),
      ],
      series: [
        { label: "", value: (_, second) => (second === null ? "" : moment(1000 * second, { withDay: isLong() })) },
        ...lines.map(([, label, shade], at) => /** @type {uPlot.Series} */ ({
          label,
          stroke: colour(shade),
          fill: at === 0 && lines[0]?.[0] !== "p99_ms" ? `${colour(shade)}1f` : undefined,
          width: 1.5,
          points: { size: 4, space: 40 },
          value: (_, value, __, index) => (index === null ? "" : spell(value)),
        })),
      ],
      hooks: { draw: [(plot) => markDeploys(plot, drawn.get(element)?.view)] },
    }));
    if (chart.view === view) return;
    chart.view = view;
    chart.plot.setData([
      view.points.map((point) => point.ms / 1000),
      ...lines.map(([measure]) => view.points.map((point) => point[measure] ?? null)),
    ]);
  }
  const isEmpty = !view.points.some((point) => lines.some(([measure]) => typeof point[measure] === "number"));
  return h("figure.card", { key: title },
    h("figcaption", {}, h("h2", {}, title), isEmpty && h("span.note", {}, "no figures")),
    h("div.chart", { draw, role: "img", "aria-label": `${title} over time` }));
}

/** @param {Common & {points: Point[]}} view */
export const trafficChart = (view) => overTime("Traffic", view, rate, [
  ["calls", "finished", "accent"], ["blocked", "refused", "warm"], ["errors", "errors", "bad"], ["abandoned", "abandoned", "lost"],
]);

/** @param {Common & {points: Point[]}} view */
export const latencyChart = (view) => overTime("Latency", view, duration, [
  ["p99_ms", "p99", "lost"], ["p95_ms", "p95", "accent"], ["p50_ms", "p50", "good"],
]);

/** @param {Common & {points: Point[]}} view */
export const utilisationChart = (view) => overTime("Utilisation", view, share, [["utilisation", "workers busy", "good"]], 1);

/** @param {Common & {points: Point[]}} view */
export const queueChart = (view) => overTime("Queue time", view, duration, [["queue_ms", "p95", "warm"]]);

/** @param {Bar[]} bars */
export function distributionChart(bars) {
  /** @param {HTMLElement} element */
  function draw(element) {
    const { plot } = plotIn(element, "distribution", () => ({
      padding: [8, 24, 0, 0],
      cursor: { y: false, drag: { x: false }, points: { show: false } },
      scales: {
        x: { time: false, range: (_, lowest, highest) => [lowest - 0.1, highest + 0.1] },
        y: { range: (_, __, highest) => [0, 1.1 * highest] },
      },
      axes: [
        axis({
          size: 24,
          grid: { show: false },
          splits: (_, __, lowest, highest) => roundDurations(lowest, highest),
          values: (_, ticks) => ticks.map((log) => duration(10 ** log)),
        }),
        { ...upright(count), incrs: [1, 2, 5].flatMap((each) => [0, 1, 2, 3, 4, 5, 6, 7, 8].map((power) => each * 10 ** power)).sort((a, b) => a - b) },
      ],
      series: [
        { label: "", value: (_, log) => (log === null ? "" : `about ${duration(10 ** log)}`) },
        {
          label: "calls",
          fill: colour("accent"),
          width: 0,
          points: { show: false },
          paths: uPlot.paths.bars?.({ size: [0.85, 40] }),
          value: (_, calls, __, index) => (index === null ? "" : count(calls)),
        },
      ],
    }));
    plot.setData([bars.map((bar) => Math.log10(bar.from_ms * bar.to_ms) / 2), bars.map((bar) => bar.calls)]);
  }
  return h("div.chart", { draw, role: "img", "aria-label": "How many calls took how long" });
}

/** The logarithms of a few round durations between two others. @param {number} lowest @param {number} highest */
function roundDurations(lowest, highest) {
  const leads = highest - lowest > 3 ? [1] : highest - lowest > 1.8 ? [1, 3] : highest - lowest > 0.7 ? [1, 2, 5] : [1, 1.5, 2, 3, 4, 5, 7];
  const powers = Array.from({ length: Math.ceil(highest) - Math.floor(lowest) + 1 }, (_, at) => Math.floor(lowest) + at);
  return powers.flatMap((power) => leads.map((lead) => power + Math.log10(lead))).filter((log) => log >= lowest && log <= highest);
}

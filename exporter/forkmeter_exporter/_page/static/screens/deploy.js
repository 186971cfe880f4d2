// What did a deploy change?
/** @import { Column } from "../parts.js" */
/** @import { Change, Deployed, Place, Summary } from "../types" */
import { latencyChart, trafficChart } from "../charts.js";
import { h } from "../dom.js";
import { count, duration, moment, rate, share, span } from "../format.js";
import { badge, card, linkTo, name, note, table } from "../parts.js";
import { addressOf } from "../place.js";

const MOST_LISTED = 12;

/**
 * @param {string} title @param {(summary: Summary) => string} spell @param {(row: Change) => unknown} [isWorse]
 * @returns {Column<Change>}
 */
const both = (title, spell, isWorse) => ({
  title,
  cell: (row) => [h("span.faint", {}, `${spell(row.before)} → `), h("span", { class: Boolean(isWorse?.(row)) && "bad" }, spell(row.after))],
});

/** @type {Column<Change & Partial<Place>>[]} */
const COLUMNS = [
  {
    title: "Before → after",
    cell: ({ resource, inbound = false, fails_more: failsMore, times_slower: figure }) => h("span.named", {},
      resource === undefined ? h("b", {}, "All requests") : linkTo({ resource, inbound }),
      failsMore && h("span.badge.failing", {}, "fails more"), figure > 0 && badge({ kind: "slower", figure })),
  },
  both("Traffic", (side) => (side.rate === null ? count(side.calls) : rate(side.rate))),
  both("Failed or abandoned", (side) => share(side.failed_share), (row) => row.fails_more),
  both("p50", (side) => duration(side.p50_ms), (row) => row.times_slower),
  both("p95", (side) => duration(side.p95_ms), (row) => row.times_slower),
  both("p99", (side) => duration(side.p99_ms)),
];

/** @param {Deployed} view */
export function deploy(view) {
  const { comparison } = view;
  const choices = h("nav.choices", { "aria-label": "Deploys" }, view.deploys.slice(-MOST_LISTED).reverse().map(({ at_ms: at, version }) =>
    h("a", { key: String(at), href: addressOf({ view: "deploy", at: String(at) }), "aria-current": at === comparison?.deploy.at_ms && "true" },
      version && name(version), ` ${moment(at, { withDay: view.now_ms - at > 43_200_000 })}`)));
  if (!comparison) {
    return [card("deploys", "Deploys", null, choices, note(view.deploys.length
      ? "The collector no longer knows that deploy."
      : "The collector has seen none. A deploy is a new start of the app's server, or a new FORKMETER_VERSION."))];
  }
  const [before, after] = comparison.sides.map(({ since_ms: since, until_ms: until }) => until - since);
  const isInRange = comparison.deploy.after_ms > view.since_ms;
  /** @type {(Change & Partial<Place>)[]} */
  const rows = [comparison.requests, ...comparison.rows];
  return [
    card("deploys", "Deploys", null, choices),
    h("div.charts", { key: "charts" }, trafficChart(view), latencyChart(view)),
    card("comparison", "What changed", isInRange && `${span(before)} before, against ${span(Math.max(after ?? 0, 0))} after`,
      !isInRange && note("This range has nothing from before that deploy. Choose a longer one, if the collector keeps history."),
      table(COLUMNS, { rows, hidden: comparison.hidden }, (row) => `${row.inbound} ${row.resource}`, ", which changed less")),
  ];
}

// The pieces that several screens have.
/** @import { Child, Described } from "./dom.js" */
/** @import { Common, Place, Summary, Table, Trouble } from "./types" */
import { h } from "./dom.js";
import { amount, count, duration, rate, share, span } from "./format.js";
import { addressOf, here } from "./place.js";

/** A user's name, kept apart so that its direction of writing turns nothing else round. @param {string} text */
export const name = (text) => h("bdi.name", { dir: "ltr" }, text);

/** @param {Place} place */
export const linkTo = ({ resource, inbound }) =>
  h("a", { href: addressOf({ view: inbound ? "endpoint" : "dependency", name: resource }) }, name(resource));

/** @param {...(Child | Child[])} children */
export const note = (...children) => h("p.note", {}, ...children);

/** @param {string} id @param {string} title @param {Child} aside @param {...(Child | Child[])} children */
export const card = (id, title, aside, ...children) =>
  h("section.card", { id, key: id, "aria-label": title },
    h("div.heading", {}, h("h2", {}, title), typeof aside === "string" ? h("span.note", {}, aside) : aside), ...children);

/** @param {Trouble} trouble */
export function badge({ kind, figure }) {
  const words = {
    stuck: `stuck ${span(1000 * figure)}`,
    failing: `${share(figure)} failing`,
    open: "breaker open",
    abandoned: `${count(figure)} abandoned`,
    slower: `${amount(Number(figure.toPrecision(2)))}× slower`,
    refusing: "refusing",
  };
  return h("span.badge", { class: kind }, words[kind]);
}

/** @param {number | null} part @param {string} [kind] */
export const meter = (part, kind) =>
  h("span.meter", { "aria-hidden": "true" }, h("span", { class: kind, style: { width: `${100 * Math.min(part ?? 0, 1)}%` } }));

/**
 * The first column is of names, and the others of figures unless they are `isText`.
 * @template Row
 * @typedef {{title: string, cell: (row: Row) => Child | Child[], tone?: (row: Row) => string | false, sort?: string,
 *   isText?: boolean}} Column
 */

/** @param {Column<any>} column */
function heading({ title, sort, isText }) {
  const order = { [`${sort}`]: "descending", [`-${sort}`]: "ascending" }[here().sort];
  const next = order === "descending" ? `-${sort}` : order ? "" : sort;
  const said = sort === "name" && order ? (order === "ascending" ? "descending" : "ascending") : order;
  return h("th", { scope: "col", class: isText && "text", "aria-sort": said },
    sort ? h("a", { href: addressOf({ sort: next }) }, title) : title);
}

/**
 * @template Row
 * @param {Column<Row>[]} columns @param {Table<Row>} table @param {(row: Row, at: number) => string} keyOf
 * @param {string} [advice] Where to find the rows that are left out.
 */
export function table(columns, { rows, hidden }, keyOf, advice = "") {
  /** @param {Row} row @param {number} at */
  const line = (row, at) => h("tr", { key: keyOf(row, at) }, columns.map(({ title, cell, tone, isText }, place) =>
    (place
      ? h("td", { class: [isText && "text", tone?.(row)].filter(Boolean).join(" "), "data-title": title }, cell(row))
      : h("th", { scope: "row" }, cell(row)))));
  return [
    h("div.scroll", {}, h("table", {}, h("thead", {}, h("tr", {}, columns.map(heading))), h("tbody", {}, rows.map(line)))),
    hidden > 0 && note(`and ${count(hidden)} more${advice}`),
  ];
}

/** @param {number | null} value @param {string} tone */
const toned = (value, tone) => (value ? tone : "faint");

/** @type {Column<Summary>[]} */
export const FIGURES = [
  { title: "Calls", sort: "calls", cell: (row) => count(row.calls) },
  { title: "Errors", sort: "errors", cell: (row) => count(row.errors), tone: (row) => toned(row.errors, "bad") },
  { title: "Abandoned", sort: "abandoned", cell: (row) => count(row.abandoned), tone: (row) => toned(row.abandoned, "bad") },
  { title: "Refused", sort: "blocked", cell: (row) => count(row.blocked), tone: (row) => toned(row.blocked, "warm") },
  { title: "p50", sort: "p50_ms", cell: (row) => duration(row.p50_ms) },
  { title: "p95", sort: "p95_ms", cell: (row) => duration(row.p95_ms) },
  { title: "p99", sort: "p99_ms", cell: (row) => duration(row.p99_ms) },
];

/** @param {string} title @param {string} value @param {string | false} [tone] @param {string} [hint] */
export const figure = (title, value, tone, hint) =>
  h("div", { title: hint }, h("dt", {}, title), h("dd", { class: tone || undefined }, value));

/** @param {Summary} summary @returns {Described[]} */
export const headlines = (summary) => [
  summary.rate === null ? figure("Calls", count(summary.calls)) : figure("Traffic", rate(summary.rate)),
  figure("Errors", count(summary.errors), Boolean(summary.errors) && "bad"),
  figure("Abandoned", count(summary.abandoned), Boolean(summary.abandoned) && "bad", "Calls that never ended, as when a worker is killed"),
  figure("Refused", count(summary.blocked), Boolean(summary.blocked) && "warm"),
  figure("p50", duration(summary.p50_ms)),
  figure("p95", duration(summary.p95_ms)),
  figure("p99", duration(summary.p99_ms)),
];

/** @param {Common} view */
export const covered = (view) =>
  `last ${span(view.until_ms - view.since_ms)}${view.is_short ? " (all there is)" : ""}`;

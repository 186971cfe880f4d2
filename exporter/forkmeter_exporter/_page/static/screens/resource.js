// Why is this endpoint, or this dependency, as it is?
/** @import { Column } from "../parts.js" */
/** @import { Breakdown, Resource, Summary, Table, Use } from "../types" */
import { distributionChart, latencyChart, trafficChart } from "../charts.js";
import { h } from "../dom.js";
import { amount, count, counted, duration, share, span } from "../format.js";
import { badge, card, covered, figure, FIGURES, headlines, linkTo, meter, name, note, table } from "../parts.js";
import { ruleList } from "./rules.js";

/** @type {Column<Use>[]} */
const USE = [
  { title: "Calls a request", cell: (row) => amount(row.calls_each) },
  { title: "Errors", cell: (row) => count(row.errors), tone: (row) => (row.errors ? "bad" : "faint") },
  { title: "Time a request", cell: (row) => duration(row.ms_each) },
  { title: "Share of its time", cell: (row) => [share(row.share), meter(row.share, "wide")] },
];

/** @param {Breakdown} breakdown */
function whereTimeGoes(breakdown) {
  const own = {
    resource: "", inbound: false, depth: 0, is_repeated: false, troubles: [], errors: 0, calls_each: null,
    ms_each: breakdown.own_ms_each, share: breakdown.own_share,
  };
  /** @type {Column<Breakdown["rows"][number]>} */
  const first = {
    title: "Inner call",
    cell: (row) => h("span.named", { class: row.depth ? "inner" : undefined, style: { marginLeft: `${Math.min(row.depth, 8)}em` } },
      row.resource ? linkTo(row) : "Its own code", row.troubles.map(badge),
      row.is_repeated && h("span.badge.slower", { title: "Many calls for each one above it" }, "N+1?")),
  };
  const top = breakdown.rows.filter((row) => !row.depth);
  return [
    ...table([first, ...USE], { ...breakdown, rows: [...breakdown.rows, own] }, (row) => `${row.depth} ${row.resource}`),
    top.reduce((sum, row) => sum + (row.share ?? 0), own.share ?? 0) > 1.05 && note("Some inner calls run side by side, so the shares add up to more than all."),
  ];
}

/** @param {Resource} view */
function users({ users: rows }) {
  /** @type {Column<Use>} */
  const first = {
    title: "Endpoint",
    cell: (row) => h("span.named", {}, row.resource ? linkTo({ resource: row.resource, inbound: true }) : "Outside any request", row.troubles.map(badge)),
  };
  return rows.rows.length ? table([first, ...USE], rows, (row) => row.resource) : note("It has not been called within another call.");
}

/** @param {Resource} view */
function codes(view) {
  const rows = [
    ...view.codes.map(({ code, calls }) => ({ code: code ? name(code) : "none", calls, tone: /^5\d\d$/.test(code) ? "bad" : /^4\d\d$/.test(code) ? "warm" : "" })),
    ...(view.abandoned ? [{ code: "abandoned", calls: view.abandoned, tone: "bad" }] : []),
  ];
  const all = rows.reduce((sum, row) => sum + row.calls, 0);
  /** @type {Column<typeof rows[number]>[]} */
  const columns = [
    { title: "Code", cell: (row) => row.code },
    { title: "Calls", cell: (row) => count(row.calls) },
    { title: "Share", cell: (row) => [share(row.calls / all), meter(row.calls / all, `wide ${row.tone}`)] },
  ];
  return all ? table(columns, { rows, hidden: 0 }, (_, at) => String(at)) : note("No call has finished.");
}

/** @param {string} title @param {Table<Summary & {name: string}>} rows @param {string} nameless */
function split(title, rows, nameless) {
  /** @type {Column<Summary & {name: string}>[]} */
  const columns = [{ title, cell: (row) => (row.name ? name(row.name) : nameless) }, ...FIGURES.map((column) => ({ ...column, sort: undefined }))];
  return rows.rows.length ? table(columns, rows, (row) => row.name) : note("It has had no calls.");
}

/** @param {Resource} view */
export function resource(view) {
  const { row, breakdown } = view;
  const lately = `last ${span(1000 * view.details_seconds)}`;
  const ofRows = view.rows_are_of_all_time ? "since counting began" : lately;
  return [
    h("section.card.app", { key: "title", id: "title" },
      h("div.who", {}, note(`${row.inbound ? "Endpoint" : "Dependency"}, ${covered(view)}`), h("h1", {}, name(row.resource)),
        h("p.states", {}, row.troubles.map(badge)), !view.is_known && note("This app's shared memory has no calls of that name.")),
      h("dl.figures", {}, headlines(row), figure("In flight", count(row.in_flight)))),
    h("div.charts", { key: "charts" }, trafficChart(view), latencyChart(view)),
    row.inbound && card("breakdown", "Where its time goes",
      breakdown && `${counted(breakdown.requests, "request")} of ${duration(breakdown.ms_each)} each, ${ofRows}`,
      breakdown ? whereTimeGoes(breakdown) : note("No request has finished.")),
    (!row.inbound || view.users.rows.length > 0) && card("users", "Endpoints that use it", ofRows, users(view)),
    h("div.pair", { key: "spread" },
      card("distribution", "How long calls take", lately, view.distribution.length ? distributionChart(view.distribution) : note("No call has finished.")),
      card("codes", row.inbound ? "Status codes" : "Response codes", lately, codes(view))),
    card("callers", "Callers", null, split("Caller", view.origins, "Unnamed")),
    view.methods.rows.length > 1 && card("methods", row.inbound ? "Methods" : "Operations", null, split("Code", view.methods, "None")),
    card("rules", "Rules that bind it", null, ruleList(view.rules, view.details_seconds, "None does.")),
  ];
}

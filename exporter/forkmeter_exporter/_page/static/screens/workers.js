// What is each worker doing?
/** @import { Column } from "../parts.js" */
/** @import { Worker, Workers } from "../types" */
import { queueChart, utilisationChart } from "../charts.js";
import { h } from "../dom.js";
import { count, duration } from "../format.js";
import { card, linkTo, name, note, table } from "../parts.js";

const LONG_SECONDS = 10;

/** @param {Worker} worker */
function running({ calls, in_flight: inFlight }) {
  const more = inFlight - calls.length;
  return [
    ...calls.map((call) => h("div", {},
      h("span.age", { class: call.age_seconds >= LONG_SECONDS && "bad" }, duration(1000 * call.age_seconds)), " ", linkTo(call),
      call.inbound && h("span.note", {}, " ", name(call.request_code), call.origin && " from ", call.origin && name(call.origin)))),
    (more > 0 || !calls.length) && h("div.faint", {}, more ? `and ${count(more)} more` : "idle"),
  ];
}

/** @type {Column<Worker>[]} */
const COLUMNS = [
  { title: "Worker", cell: (worker) => `PID ${worker.pid}, lane ${worker.lane}` },
  { title: "Running", isText: true, cell: running },
  { title: "Processor", cell: (worker) => duration(worker.cpu_seconds && 1000 * worker.cpu_seconds) },
  { title: "Memory", cell: ({ resident_bytes: bytes }) => (bytes === null ? count(null) : `${count(Math.round(bytes / 1e6))}\u00a0MB`) },
];

/** @param {Workers} view */
export function workers(view) {
  const remembered = { ...view, since_ms: view.is_from_history ? view.points[0]?.ms ?? view.since_ms : view.since_ms, until_ms: view.now_ms };
  return [
    card("workers", "Workers", "the oldest call first",
      view.workers.rows.length ? table(COLUMNS, view.workers, (worker) => String(worker.lane)) : note("No worker is alive."),
      note(h("code", {}, "forkmeter workers --stacks"), " shows the line that each is on.")),
    h("div.charts", { key: "charts" }, utilisationChart(remembered), queueChart(remembered)),
  ];
}

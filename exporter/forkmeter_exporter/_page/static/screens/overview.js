// Is anything wrong?
/** @import { Child } from "../dom.js" */
/** @import { Column } from "../parts.js" */
/** @import { App, Overview, Place, Row, State, Table, Trouble } from "../types" */
import { latencyChart, trafficChart, utilisationChart } from "../charts.js";
import { h } from "../dom.js";
import { amount, count, counted, duration, share, span } from "../format.js";
import { badge, card, covered, figure, FIGURES, headlines, linkTo, meter, name, note, table } from "../parts.js";
import { addressOf, go, here } from "../place.js";

const RECENT_DEPLOY_MS = 15 * 60_000;

/** @param {App} app @param {boolean} isChosen */
function appCard({ name: app, state, trouble }, isChosen) {
  const about = state && [counted(state.workers, "worker"), ...state.versions.flatMap((version) => [" · ", name(version)]), " · last minute"];
  return h("section.card.app", { key: app, class: `${state?.states[0] ?? "unknown"}${isChosen ? " chosen" : ""}` },
    h("div.who", {},
      h("h2", {}, h("a", { href: addressOf({ app, view: "overview" }), "aria-current": isChosen && "true" }, name(app))),
      h("p.states", {}, (state?.states ?? ["no figures"]).map((word) => h("span.state", { class: word }, word))),
      note(about ?? trouble)),
    state && h("dl.figures", { "aria-label": "In the last minute" }, headlines(state),
      figure("Utilisation", share(state.utilisation), state.states.includes("saturated") && "bad"),
      figure("Queue p95", duration(state.queue_ms), false, "Needs the proxy's X-Request-Start header")));
}

/** @param {App[]} apps @param {string} chosen */
export const appCards = (apps, chosen) => h("div.apps", { key: "apps", id: "apps" },
  apps.map((app) => appCard(app, apps.length > 1 && app.name === chosen)));

/** @param {Place & Trouble} found */
function explained(found) {
  const endings = {
    stuck: [` has a call that has run for ${span(1000 * found.figure)}. `, h("a", { href: addressOf({ view: "workers" }) }, "See the workers")],
    failing: [` fails ${share(found.figure)} of its calls.`],
    open: [" is cut off by its circuit breaker."],
    abandoned: [` has had ${counted(found.figure, "call")} that never ended, as when a worker is killed.`],
    slower: [` takes ${amount(Number(found.figure.toPrecision(2)))} times as long as it did.`],
    refusing: [],
  };
  return [linkTo(found), ...endings[found.kind]];
}

/** @param {Overview} view @param {State | undefined} state */
function findings(view, state) {
  const { places, hidden, rules, degraded, switched_on: isOn } = view.findings;
  /** @param {string} kind @param {string} key @param {...(Child | Child[])} words */
  const item = (kind, key, ...words) => h("li", { key: kind + key }, h("span.badge", { class: kind }, kind), h("span", {}, ...words));
  const deploy = view.deploys.at(-1);
  const isSuspect = deploy && places.length && deploy.after_ms < deploy.at_ms && view.now_ms - deploy.at_ms < RECENT_DEPLOY_MS;
  const items = [
    state?.states.includes("down") && item("down", "", "This app has no live worker."),
    state?.states.includes("saturated") && item("saturated", "",
      `Requests wait for a worker: utilisation is ${share(state.utilisation)}, and the backlog has ${counted(state.waiting, "connection")}. `,
      h("a", { href: addressOf({ view: "workers" }) }, "See the workers")),
    ...places.map((found) => item(found.kind, `${found.inbound}${found.resource}`, explained(found))),
    isSuspect && item("deploy", "", deploy.version ? name(deploy.version) : "A new server", ` came ${span(view.now_ms - deploy.at_ms)} ago. `,
      h("a", { href: addressOf({ view: "deploy", at: String(deploy.at_ms) }) }, "Compare before and after")),
    ...rules.map((rule) => item("refusing", rule.kind + rule.name, `The ${rule.kind} rule `, name(rule.name),
      ` refused ${counted(rule.count, "call")}. `, h("a", { href: addressOf({ view: "rules" }) }, "See whose"))),
    !isOn && item("degraded", "off", "Counting and rules are switched off."),
    ...degraded.map(({ fault, cure }) => item("degraded", fault, `Here ${fault}. To mend it, ${cure}.`)),
  ].filter(Boolean);
  return items.length > 0 && card("findings", "What needs a look", "last minute",
    h("ul.findings", {}, items.map((each) => each || null)), hidden > 0 && note(`and ${count(hidden)} more, first in the tables`));
}

/** @param {string} title @param {Table<Row>} rows @param {string} none */
function resources(title, rows, none) {
  const longest = Math.max(...rows.rows.map((row) => row.seconds ?? 0));
  /** @type {Column<Row>[]} */
  const columns = [
    {
      title,
      sort: "name",
      cell: (row) => h("span.named", { class: row.depth ? "inner" : undefined, style: { marginLeft: `${Math.min(row.depth, 8)}em` } },
        linkTo(row), row.troubles.map(badge)),
    },
    ...FIGURES,
    { title: "In flight", sort: "in_flight", cell: (row) => count(row.in_flight), tone: (row) => !row.in_flight && "faint" },
    { title: "Total time", sort: "seconds", cell: (row) => [duration(row.seconds && 1000 * row.seconds), meter(longest && (row.seconds ?? 0) / longest)] },
  ];
  /** @type {string[]} */
  const path = [];
  /** @param {Row} row */
  function keyOf(row) {
    path.splice(row.depth, Infinity, row.resource);
    return JSON.stringify(path);
  }
  if (!rows.rows.length) return note(here().filter.trim() ? "None matches." : none);
  return [
    ...table(columns, rows, keyOf, "; the filter finds them"),
    rows.rows.some((row) => row.depth) && note("An inner call has the figures of all its callers here. An endpoint's page has its own part."),
  ];
}

let typedAt = -Infinity;

/** @param {InputEvent & {currentTarget: HTMLInputElement}} event */
function filter(event) {
  // One spell of typing is one step for Back.
  go({ filter: event.currentTarget.value }, { isStep: event.timeStamp - typedAt > 3000 });
  typedAt = event.timeStamp;
}

/** @param {Overview} view @param {State | undefined} state */
export function overview(view, state) {
  const search = h("input", {
    id: "filter", type: "search", placeholder: "Filter by name", "aria-label": "Filter by name", oninput: filter,
    onblur: () => { typedAt = -Infinity; },
    draw: (input) => input instanceof HTMLInputElement && input.value !== here().filter && (input.value = here().filter),
  });
  const none = view.is_unavailable ? "No figures." : "None has had a call.";
  return [
    findings(view, state),
    h("div.charts", { key: "charts" }, trafficChart(view), latencyChart(view), !view.is_from_history && utilisationChart(view)),
    card("endpoints", "Endpoints", h("div.tools", {}, h("span.note", {}, covered(view)), search), resources("Endpoint", view.endpoints, none)),
    card("dependencies", "Dependencies", "and other inner calls", resources("Dependency", view.dependencies, none)),
  ];
}

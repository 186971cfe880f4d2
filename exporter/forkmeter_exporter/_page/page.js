// Names come from callers, so they reach the document only as text nodes, never as markup.
const REFRESH_MS = 2000;
const HISTORY_MS = 15000;
const STUCK_SECONDS = 5;

const $ = (id) => document.getElementById(id);
const place = () => new URLSearchParams(location.hash.slice(1));
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const count = (number) => (number < 100000 ? number.toLocaleString("en") : compact.format(number));

function span(seconds) {
  if (seconds === null) return "";
  const [unit, length] = [["h", 3600], ["min", 60]].find(([, each]) => seconds >= 2 * each)
    ?? (seconds >= 1 ? ["s", 1] : ["ms", 0.001]);
  return `${Number((seconds / length).toPrecision(3))} ${unit}`;
}

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

function link(text, changes) {
  const anchor = make("a", "", text);
  anchor.href = `#${new URLSearchParams({ ...Object.fromEntries(place()), ...changes })}`;
  return anchor;
}

// A heading that ends in a star takes the spare width, and one that ends in a space is set left.
function table(headings, { rows, hidden }, row, advice = "") {
  const head = headings.map((text) =>
    make("th", text.endsWith("*") ? "name" : text.endsWith(" ") ? "word" : "", text.replace("*", "")));
  const body = make("tbody", "", ...rows.map(row));
  const more = hidden ? [make("p", "faint", `and ${count(hidden)} more${advice}`)] : [];
  return [make("table", "", make("thead", "", make("tr", "", ...head)), body), ...more];
}

function bars({ finished, failed, blocked }, label) {
  const svg = (tag) => document.createElementNS("http://www.w3.org/2000/svg", tag);
  const peak = Math.max(...finished.map((calls, at) => calls + blocked[at]));
  const chart = svg("svg");
  chart.setAttribute("viewBox", `0 0 ${finished.length} 100`);
  chart.setAttribute("preserveAspectRatio", "none");
  chart.setAttribute("role", "img");
  chart.appendChild(svg("title")).textContent = `${label}; the peak is ${count(peak)}`;
  const totals = finished.map((calls, at) => calls + blocked[at]);
  for (const [kind, heights] of Object.entries({ refused: totals, good: finished, bad: failed })) {
    const path = chart.appendChild(svg("path"));
    path.setAttribute("class", kind);
    path.setAttribute("d", heights.map((height, at) =>
      (height ? `M${at} 100v${-Math.max(100 * height / peak, 5)}h1V100z` : "")).join(""));
  }
  return chart;
}

const FIGURES = ["calls", "errors", "blocked", "mean", "p50", "p95", "p99", "in flight", "oldest"];

const figures = (row) => [
  make("td", "", count(row.calls)),
  make("td", row.errors ? "bad" : "faint", count(row.errors)),
  make("td", row.blocked ? "refused" : "faint", count(row.blocked)),
  ...[row.average_ms, row.p50_ms, row.p95_ms, row.p99_ms].map((ms) => make("td", "", span(ms && ms / 1000))),
  make("td", row.in_flight ? "" : "faint", count(row.in_flight)),
  make("td", row.oldest_seconds >= STUCK_SECONDS ? "bad" : "", span(row.oldest_seconds)),
];

function treeRow(row) {
  const entrance = row.context === "sentinel_default_context" ? "(no context)" : row.context;
  const name = make("td", "name", row.resource === null ? entrance : link(row.resource, { resource: row.resource }));
  name.style.paddingLeft = `${6 + 14 * Math.min(row.depth, 12)}px`;
  const kind = row.resource === null ? "entrance" : row.resource === place().get("resource") ? "chosen" : "";
  return make("tr", kind, name, make("td", "", bars(row.seconds, "Calls in each second")), ...figures(row));
}

const splitRow = (row) =>
  make("tr", "", make("td", row.name ? "name" : "name faint", row.name || "(none)"), ...figures(row));

function workerRow(worker) {
  const calls = worker.calls.map((call) => make("div", "",
    make("span", call.age_seconds >= STUCK_SECONDS ? "bad" : "", span(call.age_seconds)), " ",
    link(call.resource, { resource: call.resource }), " ",
    make("span", "faint", call.inbound ? [call.request_code, call.origin && `from ${call.origin}`].join(" ") : "")));
  const more = worker.in_flight - calls.length;
  if (more || !calls.length) calls.push(make("div", "faint", more ? `and ${count(more)} more` : "idle"));
  const memory = worker.resident_bytes === null ? "" : `${Math.round(worker.resident_bytes / 1e6)} MB`;
  return make("tr", "", make("td", "", worker.lane), make("td", "", worker.pid), make("td", "name", ...calls),
    make("td", "", span(worker.cpu_seconds)), make("td", "", memory));
}

function limit(kind, rule) {
  const caller = rule.limitApp === "default" ? "" : ` from ${rule.limitApp}`;
  switch (kind) {
    case "flow": return `${rule.count} ${rule.grade ? "a second" : "at once"}${caller}`;
    case "param": return `${rule.count} ${rule.grade ? `in ${rule.durationInSec} s` : "at once"} for each value`;
    case "authority": return `${rule.strategy ? "not" : "only"} ${rule.limitApp}`;
    case "degrade":
      return [`calls over ${rule.count} ms`, `over ${+(100 * rule.count).toFixed(1)}% errors`, `over ${rule.count} errors`][rule.grade];
    default: return Object.entries(rule).filter(([, value]) => value !== null && value >= 0).map((pair) => pair.join(" ")).join(", ");
  }
}

function ruleRow({ kind, source, rule, breakers }) {
  const states = breakers.map(({ resource, state }) =>
    make("div", state === "closed" ? "faint" : "bad", rule.regex ? `${resource} ${state}` : state));
  const what = make("td", "name", rule.resource ?? "all inbound", " ", make("span", "faint", limit(kind, rule)));
  what.title = JSON.stringify(rule);
  return make("tr", "", make("td", "word", kind), what, make("td", "word faint", source), make("td", "word", ...states));
}

function show(data) {
  const resource = place().get("resource");
  const apps = [...new Set([...data.apps, data.app].filter(Boolean))];
  if (apps.join() !== [...$("app").options].map((option) => option.value).join()) {
    $("app").replaceChildren(...apps.map((name) => new Option(name)));
  }
  if (document.activeElement !== $("app")) $("app").value = data.app;
  $("app").hidden = !apps.length;
  document.title = data.app ? `${data.app} - forkmeter` : "forkmeter";
  $("example").textContent =
    `FORKMETER_APP=${data.apps.includes(data.app) ? data.app : "shop"} python -c 'import forkmeter; forkmeter.entry("hello").exit()'`;
  complain(data.trouble ?? [
    data.down && "Down: this app has no live worker.",
    data.switched_on === false && "Counting and rules are switched off.",
    data.degraded?.length && `Degraded: ${data.degraded.join("; ")}. Run forkmeter doctor for the cure.`,
  ].filter(Boolean).join(" "));
  $("empty").hidden = Boolean(data.series);
  $("main").hidden = !data.series;
  $("summary").replaceChildren();
  if (!data.series) return;

  const { calls, errors, blocked, in_flight: inFlight } = data.inbound;
  const figure = (number, kind = "") => make("b", number ? kind : "", count(number));
  $("summary").append(figure(calls), " requests in the last minute, ", figure(errors, "bad"), " failed, ",
    figure(blocked, "refused"), " blocked, ", figure(inFlight), " in flight");

  $("window").textContent = data.percentile_seconds
    ? `p50, p95 and p99 are of the last ${span(data.percentile_seconds)}.`
    : "p50, p95 and p99 are of the calls that finish from now on.";

  const focused = document.activeElement.closest("table") && document.activeElement.href;
  $("tree").replaceChildren(...table(["resource*", "", ...FIGURES], data.tree, treeRow, ", quieter ones; use the filter"));
  if (!data.tree.rows.length) $("tree").append(make("p", "faint", "No resource matches."));
  $("workers").replaceChildren(...table(["lane", "pid", "running*", "cpu", "memory"], data.workers, workerRow));
  $("rules").replaceChildren(...(data.rules.rows.length
    ? table(["kind ", "resource*", "set by ", "breaker "], data.rules, ruleRow)
    : [make("p", "faint", "None are in force.")]));
  $("detail").hidden = !resource;
  if (resource) {
    $("resource").textContent = resource;
    $("close").href = link("", { resource: "" }).href;
    $("origins").replaceChildren(...table(["origin*", ...FIGURES], data.origins, splitRow));
    $("codes").replaceChildren(...table(["request code*", ...FIGURES], data.codes, splitRow));
    showHistory(data, resource);
  }
  [...document.links].find((anchor) => anchor.href === focused)?.focus({ preventScroll: true });
}

function complain(text) {
  $("trouble").textContent = text;
  $("trouble").hidden = !text;
}

async function get(path, parameters) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(`${path}?${new URLSearchParams(parameters)}`, {
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(60000),
  });
  $("login").hidden = response.status !== 401;
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

let asked = { key: "", at: 0 };

async function showHistory({ app, host }, resource) {
  const key = JSON.stringify([app, resource, $("range").value]);
  if (key === asked.key && Date.now() < asked.at + HISTORY_MS) return;
  const say = (text) => make("p", "faint", text);
  if (key !== asked.key) $("history").replaceChildren(say("Loading"));
  const mine = asked = { key, at: Infinity };
  const [length, step, by] = $("range").value.split(" ");
  let content = [say("Start the collector with --history FILE to keep more than a minute.")];
  try {
    if (host) {
      const rows = await get("history", { app, host, resource, by, since: `${length}s` });
      const points = length / step;
      const last = Math.max(Math.floor(Date.now() / 1000 / step), ...rows.map((row) => Date.parse(row[by]) / 1000 / step));
      const columns = { finished: Array(points).fill(0), failed: Array(points).fill(0), blocked: Array(points).fill(0) };
      for (const row of rows) {
        const at = Math.max(points - 1 - (last - Date.parse(row[by]) / 1000 / step), 0);
        columns.finished[at] += row.calls;
        columns.failed[at] += row.errors;
        columns.blocked[at] += row.blocked;
      }
      const sum = (name) => count(rows.reduce((total, row) => total + row[name], 0));
      const since = new Date((last + 1 - points) * step * 1000).toLocaleString();
      content = [bars(columns, `Calls in each ${by}`),
        say(`${sum("calls")} calls, ${sum("errors")} failed and ${sum("blocked")} blocked since ${since}`)];
    }
  } catch (error) {
    content = [say(error.message)];
  }
  if (asked === mine) $("history").replaceChildren(...content);
  mine.at = Date.now();
}

let timer;
let latest = 0;
let isPressed = false; // a link that is replaced between press and release is never clicked

async function refresh() {
  clearTimeout(timer);
  const mine = ++latest;
  const began = performance.now();
  let data, failure;
  try {
    data = await get("page/data", { ...Object.fromEntries(place()), filter: $("filter").value });
  } catch (error) {
    failure = error;
  }
  if (mine !== latest) return;
  $("main").classList.toggle("stale", Boolean(failure));
  if (failure) {
    const refusal = sessionStorage.getItem("token") ? "That token was refused." : "";
    complain($("login").hidden ? `The collector does not answer, so these figures are old: ${failure.message}` : refusal);
  } else if (!isPressed) {
    show(data);
  }
  // An open page takes no more than about a tenth of the collector's time.
  timer = setTimeout(tick, Math.min(Math.max(REFRESH_MS, 10 * (performance.now() - began)), 10000));
}

function tick() {
  if ($("pause").checked || document.hidden || !getSelection().isCollapsed) timer = setTimeout(tick, 500);
  else refresh();
}

$("app").onchange = () => { location.hash = new URLSearchParams({ app: $("app").value }); };
$("range").onchange = refresh;
$("filter").oninput = () => { clearTimeout(timer); timer = setTimeout(refresh, 200); };
$("login").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("token").value.trim());
  refresh();
};
addEventListener("pointerdown", (event) => { isPressed = event.button === 0 && Boolean(event.target.closest("table a")); });
for (const kind of ["pointerup", "pointercancel"]) addEventListener(kind, () => { isPressed = false; });
addEventListener("hashchange", () => { if (place().get("resource")) scrollTo(0, 0); refresh(); });
refresh();

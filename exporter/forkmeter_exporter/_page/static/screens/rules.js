// Who is refused, and by what?
/** @import { Rule, Rules, Table } from "../types" */
import { h } from "../dom.js";
import { count, span } from "../format.js";
import { card, figure, linkTo, meter, name, note } from "../parts.js";

const SOURCES = { code: "in the app's code", operator: "by an operator", view: "on a view" };

/** @param {Rule["words"][number]} parts */
const sentence = (parts) => parts.map((part) => (typeof part === "string" ? part : name(part[0])));

/** @param {string} title @param {{who: import("../dom.js").Child, count: number}[]} rows */
function mostRefused(title, rows) {
  const most = Math.max(...rows.map((row) => row.count));
  return rows.length > 0 && h("div.refused", {}, h("h4", {}, title), h("ol", {}, rows.map((row) =>
    h("li", {}, h("span", {}, row.who), h("span.figure", {}, count(row.count), meter(row.count / most, "warm"))))));
}

/** @param {Rule} rule @param {number} seconds */
function described(rule, seconds) {
  const [first = [], ...rest] = rule.words;
  const verb = rule.is_dry ? "Would refuse" : "Refused";
  const open = rule.breakers.filter(({ state }) => state !== "closed");
  return h("li.rule", { key: `${rule.kind} ${rule.name} ${rule.is_dry}` },
    h("div", {},
      h("h3", {}, name(rule.name), h("span.badge", {}, rule.kind), rule.is_dry && h("span.badge.deploy", {}, "dry run"),
        open.length > 0 && h("span.badge.open", {}, "breaker open")),
      h("p", {}, sentence(first)),
      rest.map((parts) => note(sentence(parts))),
      note(`Set ${SOURCES[rule.source]}.`, rule.is_dry && " It refuses nothing, and only counts."),
      open.map(({ resource, state }) => h("p.bad", {}, linkTo({ resource, inbound: resource.startsWith("/") }), ` is ${state}.`)),
      rule.warnings.map((warning) => h("p.warm", {}, h("bdi", { dir: "ltr" }, warning)))),
    h("div", {},
      h("dl.figures", {}, figure(`${verb}, last ${span(1000 * seconds)}`, count(rule.refused), rule.refused > 0 && !rule.is_dry && "warm"),
        figure("In all", count(rule.refused_ever))),
      mostRefused("Keys refused most", rule.keys.map((key) => ({ who: key.digest ? name(key.digest) : "Calls with no key", count: key.count }))),
      rule.keys.length > 0 && note(h("code", {}, "forkmeter quota digest"), " gives a key's digest."),
      mostRefused("Callers refused at its resource", rule.callers.map((caller) => ({ who: name(caller.name), count: caller.count })))));
}

/** @param {Table<Rule>} rules @param {number} seconds @param {string} none */
export const ruleList = ({ rows, hidden }, seconds, none) => [
  rows.length ? h("ul.rules", {}, rows.map((rule) => described(rule, seconds))) : note(none),
  hidden > 0 && note(`and ${count(hidden)} more, which refused no more than these`),
];

/** @param {Rules} view */
export const rules = (view) =>
  [card("rules", "Rules", "those that refuse most first", ruleList(view.rules, view.details_seconds, "None is in force."))];

// What is around every screen: the tabs, the choice of app and range, and the links.
/** @import { Status } from "./types" */
import { followWithToken } from "./collector.js";
import { h } from "./dom.js";
import { addressOf, go, here, RANGES } from "./place.js";

const TABS = { overview: "Overview", rules: "Rules", deploy: "Deploys", workers: "Workers" };

/** @param {string} id @param {string} label @param {string} chosen @param {[string, string][]} options @param {(value: string) => void} choose */
function select(id, label, chosen, options, choose) {
  return h("select", { id, key: id, "aria-label": label, onchange: (event) => choose(event.currentTarget.value) },
    options.map(([value, text]) => h("option", { key: value, value, selected: value === chosen }, text)));
}

/** @param {Status | null} status */
export function header(status) {
  const { app, view, range } = here();
  const apps = [...new Set([...(status?.apps.map(({ name }) => name) ?? []), app].filter(Boolean))];
  const tab = view in TABS ? view : "overview";
  /** @param {string} value */
  const lacksHistory = (value) => !value.endsWith("m") && status?.has_history === false;
  return [
    h("a.brand", { href: addressOf({ view: "overview" }) }, "forkmeter"),
    h("nav", { "aria-label": "Views" }, Object.entries(TABS).map(([name, title]) =>
      h("a", { href: addressOf({ view: name }), "aria-current": name === tab && "page" }, title))),
    h("div.tools", {},
      apps.length > 1 && select("app", "App", app, apps.map((name) => [name, name]), (name) => go({ app: name, ...(view in TABS ? { at: "" } : { view: "overview" }) })),
      select("range", "Range", range,
        Object.entries(RANGES).map(([value, text]) => [value, `Last ${text}${lacksHistory(value) ? " (no history)" : ""}`]),
        (value) => go({ range: value }))),
  ];
}

export function footer() {
  const app = new URLSearchParams(here().app ? { app: here().app } : {});
  const links = { Metrics: "metrics", Commands: "api", "Call tree": `tree?type=root&${app}` };
  return Object.entries(links).map(([title, href]) => h("a", { href, onclick: followWithToken, onauxclick: followWithToken }, title));
}

// What is shown is all in the address, so a link shows the same to anybody, and Back undoes one step.

const USUAL = { app: "", view: "overview", name: "", at: "", range: "15m", filter: "", sort: "" };

/** @typedef {typeof USUAL} Place */

export const RANGES = {
  "1m": "1 minute", "5m": "5 minutes", "15m": "15 minutes",
  "1h": "1 hour", "6h": "6 hours", "24h": "24 hours", "7d": "7 days",
};
const VIEWS = ["overview", "endpoint", "dependency", "rules", "workers", "deploy"];

/** @returns {Place} */
export function here() {
  const given = new URLSearchParams(location.hash.slice(1));
  const place = { ...USUAL };
  for (const name of /** @type {(keyof Place)[]} */ (Object.keys(USUAL))) place[name] = given.get(name) ?? USUAL[name];
  if (!Object.hasOwn(RANGES, place.range)) place.range = USUAL.range;
  if (!VIEWS.includes(place.view)) place.view = USUAL.view;
  return place;
}

/** @param {Partial<Place>} changes */
export function addressOf(changes) {
  const leaving = "view" in changes ? { name: "", at: "", filter: "", sort: "" } : {};
  const unusual = Object.entries({ ...here(), ...leaving, ...changes })
    .filter(([name, value]) => value !== USUAL[/** @type {keyof Place} */ (name)]);
  return `#${new URLSearchParams(unusual)}`;
}

/** @param {Partial<Place>} changes @param {{isStep?: boolean}} how */
export function go(changes, { isStep = true } = {}) {
  if (isStep) location.assign(addressOf(changes));
  else location.replace(addressOf(changes));
}

// Ask the collector, with its read token if it wants one.

const LONGEST_WAIT_MS = 60_000;

export const access = {
  isNeeded: false,
  wasRefused: false,

  /** @param {string} token */
  give(token) {
    // No collector has any other, and a header cannot carry one.
    this.wasRefused = !/^[!-~]+$/.test(token.trim());
    if (!this.wasRefused) sessionStorage.setItem("token", token.trim());
  },
};

export class Refusal extends Error {}

/** @param {string} path @param {AbortSignal} [signal] */
export async function ask(path, signal) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, {
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.any([AbortSignal.timeout(LONGEST_WAIT_MS), ...(signal ? [signal] : [])]),
  });
  if (token === sessionStorage.getItem("token")) {
    access.isNeeded = response.status === 401;
    access.wasRefused = access.isNeeded && (access.wasRefused || token !== null);
    if (access.isNeeded) sessionStorage.removeItem("token");
  }
  if (!response.ok) throw new Refusal(await response.text());
  return response;
}

/**
 * A browser sends no token when it follows a link, so the page fetches the text and opens that.
 * @param {MouseEvent & {currentTarget: HTMLAnchorElement}} event
 */
export async function followWithToken(event) {
  if (!sessionStorage.getItem("token") || event.button > 1) return;
  event.preventDefault();
  const isApart = event.button === 1 || event.ctrlKey || event.metaKey || event.shiftKey;
  const text = await ask(event.currentTarget.href).then((response) => response.text(), String);
  const address = URL.createObjectURL(new Blob([text], { type: "text/plain;charset=utf-8" }));
  if (isApart) open(address);
  else location.assign(address);
}

// What shows before there are figures.
import { access } from "../collector.js";
import { h } from "../dom.js";
import { card, note } from "../parts.js";

/** @param {() => void} onToken */
export function login(onToken) {
  /** @param {SubmitEvent & {currentTarget: HTMLFormElement}} event */
  function submit(event) {
    event.preventDefault();
    access.give(String(new FormData(event.currentTarget).get("token")));
    event.currentTarget.reset();
    onToken();
  }
  return card("login", "This collector needs its read token", null,
    h("form", { onsubmit: submit },
      h("input", { id: "token", name: "token", type: "password", required: "", autocomplete: "current-password", "aria-label": "Read token" }),
      h("button", {}, "Open")),
    access.wasRefused && h("p.bad", { role: "alert" }, "That token was refused."));
}

/** @param {string} app */
export const noCalls = (app) => card("empty", "No calls yet", null,
  h("p", {}, "Start your app like this, and send it a request. This page will show it by itself."),
  h("pre", {}, `forkmeter run --app ${app} -- gunicorn shop:app`),
  h("p", {}, "Or record a call from a shell on this host:"),
  h("pre", { id: "example" }, `FORKMETER_APP=${app} python -c 'import forkmeter; forkmeter.entry("hello").exit()'`),
  note("If your app is recording already, ", h("code", {}, "forkmeter doctor"), " says why it does not show."));

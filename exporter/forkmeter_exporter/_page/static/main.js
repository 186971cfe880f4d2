// Ask for what the address names, show it, and say so whenever it is old.
/** @import { Status, View } from "./types" */
import { access } from "./collector.js";
import { h, show } from "./dom.js";
import { span } from "./format.js";
import { footer, header } from "./frame.js";
import { note } from "./parts.js";
import { go, here } from "./place.js";
import { Polled } from "./polling.js";
import { deploy } from "./screens/deploy.js";
import { appCards, overview } from "./screens/overview.js";
import { resource } from "./screens/resource.js";
import { rules } from "./screens/rules.js";
import { login, noCalls } from "./screens/welcome.js";
import { workers } from "./screens/workers.js";

const PAUSE_MS = 2000;
const HISTORY_PAUSE_MS = 15_000;
const OLD_MS = 10_000;

/** @type {Polled<Status>} */
const status = new Polled(onAnswer);
/** @type {Polled<View>} */
const view = new Polled(onAnswer);

let subject = ""; // the place, but for how its tables are filtered and sorted
let heldSince = 0; // when a selection first kept newer figures from being shown

/** @param {string} id */
const part = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {View} answer */
function screen(answer) {
  switch (answer.view) {
    case "overview": return overview(answer, status.answer?.apps.find(({ name }) => name === answer.app)?.state);
    case "rules": return rules(answer);
    case "workers": return workers(answer);
    case "deploy": return deploy(answer);
    default: return resource(answer);
  }
}

function content() {
  if (access.isNeeded) return [login(() => { status.refresh(); view.refresh(); render(); })];
  const apps = status.answer?.apps;
  const { answer } = view;
  if (!apps) return [status.failure ? h("p.notice", {}, `The collector does not answer: ${status.failure}`) : note("Loading")];
  const app = apps.find(({ name }) => name === here().app);
  const cards = here().view === "overview" && apps.length > 0 && appCards(apps, here().app);
  if (!apps.length || (app && !app.state && !answer) || (answer?.has_calls === false && answer.view === "overview" && !answer.is_from_history)) {
    return [cards, noCalls(app?.name ?? "shop")];
  }
  if (!answer) return [cards, view.failure ? h("p.notice", { key: "failure" }, view.failure) : note("Loading")];
  const notices = answer.notes.map((text) => h("p.notice", { key: "history" }, `History has a gap: ${text}`));
  return [cards, ...notices, ...screen(answer)];
}

function showAge() {
  const overdue = [status, view].filter((each) => each.isOverdue);
  const ageMs = Math.max(...overdue.map((each) => each.ageMs));
  const readingMs = 1000 * (view.answer?.age_seconds ?? 0);
  const cause = overdue.find((each) => each.failure && each.isRefusal)?.failure ?? "The collector does not answer";
  let words = "";
  if (overdue.length) words = `${cause}. These figures are ${span(ageMs)} old.`;
  else if (heldSince) words = `Paused while text is selected. These figures are ${span(performance.now() - heldSince + PAUSE_MS)} old.`;
  else if (readingMs > OLD_MS) words = `This app is large, and is read less often. These figures are ${span(readingMs)} old.`;
  show(part("age"), [!access.isNeeded && words && h("p", {}, words)]);
  part("main").classList.toggle("stale", overdue.length > 0 && !access.isNeeded);
}

function render() {
  heldSince = 0;
  const { app, name } = here();
  document.title = [name, app, "forkmeter"].filter(Boolean).join(" · ");
  show(part("header"), header(status.answer));
  show(part("main"), content());
  show(part("footer"), footer());
  showAge();
}

function hasSelection() {
  const selection = getSelection();
  return selection?.type === "Range" && !(document.activeElement instanceof HTMLInputElement) && selection.containsNode(part("main"), true);
}

function onAnswer() {
  const first = status.answer?.apps[0]?.name;
  if (first && !here().app) go({ app: first }, { isStep: false });
  if (!hasSelection()) return render();
  heldSince ||= performance.now();
  return showAge();
}

function follow() {
  const place = here();
  const before = subject;
  subject = JSON.stringify({ ...place, filter: "", sort: "" });
  if (subject !== before) scrollTo(0, 0);
  if (hasSelection()) getSelection()?.removeAllRanges();
  const pause = place.range.endsWith("m") ? PAUSE_MS : HISTORY_PAUSE_MS;
  view.follow(place.app && `page/view?${new URLSearchParams(place)}`, pause, { keepsAnswer: subject === before });
  onAnswer();
}

addEventListener("hashchange", follow);
document.addEventListener("selectionchange", () => heldSince && !hasSelection() && render());
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", render);
setInterval(showAge, 1000);
status.follow("page/status", PAUSE_MS);
follow();

// Keep one answer of the collector's fresh, and know how old it is by the browser's steady clock.
import { ask, Refusal } from "./collector.js";

const LONGEST_PAUSE_MS = 20_000;

/** @template Answer */
export class Polled {
  /** @type {Answer | null} */
  answer = null;
  failure = "";
  isRefusal = false;
  #path = "";
  #answeredAt = 0;
  #pauseMs = 0;
  #tookMs = 0;
  #timer = 0;
  #request = new AbortController();
  #onChange;

  /** @param {() => void} onChange */
  constructor(onChange) {
    this.#onChange = onChange;
    document.addEventListener("visibilitychange", () => this.#path && !document.hidden && this.refresh());
  }

  /** @param {string} path @param {number} leastPauseMs @param {{keepsAnswer?: boolean}} how */
  follow(path, leastPauseMs, { keepsAnswer = false } = {}) {
    if (path === this.#path) return;
    this.#path = path;
    this.#pauseMs = leastPauseMs;
    this.failure = "";
    if (!keepsAnswer) this.answer = null;
    this.refresh();
  }

  get ageMs() {
    return performance.now() - this.#answeredAt;
  }

  get #nextPauseMs() {
    return Math.min(Math.max(this.#pauseMs, 5 * this.#tookMs), LONGEST_PAUSE_MS);
  }

  /** Whether a newer answer should have come by now. */
  get isOverdue() {
    return this.answer !== null && (this.failure !== "" || this.ageMs > this.#nextPauseMs + 2 * this.#tookMs + 2500);
  }

  async refresh() {
    clearTimeout(this.#timer);
    this.#request.abort();
    if (!this.#path) return;
    const { signal } = (this.#request = new AbortController());
    const began = performance.now();
    try {
      const answer = await (await ask(this.#path, signal)).json();
      // One slow answer, as after a stall, says little about the next.
      this.#tookMs = Math.min(performance.now() - began, 2 * this.#tookMs + 500);
      [this.answer, this.failure, this.#answeredAt] = [answer, "", performance.now()];
    } catch (error) {
      if (signal.aborted) return;
      this.isRefusal = error instanceof Refusal;
      this.failure = error instanceof Error ? error.message : String(error);
    }
    this.#timer = setTimeout(() => document.hidden || this.refresh(), this.#nextPauseMs);
    this.#onChange();
  }
}

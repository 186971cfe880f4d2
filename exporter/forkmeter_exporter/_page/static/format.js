// Numbers and times as text. What is not known is a dash, never a zero.

const UNKNOWN = "–";
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const rounded = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @param {(value: number) => string} spell @returns {(value: number | null | undefined) => string} */
const ifKnown = (spell) => (value) => (value === null || value === undefined ? UNKNOWN : spell(value));

export const count = ifKnown((value) => (value < 100_000 ? value.toLocaleString("en") : compact.format(value)));
export const amount = ifKnown((value) => (value < 10_000 ? rounded : compact).format(value));
export const rate = ifKnown((value) => `${amount(value)}/s`);

export const share = ifKnown((value) => {
  if (value > 0 && value < 0.001) return "<0.1%";
  if (value > 0.99 && value < 1) return ">99%";
  return `${Number((100 * value).toFixed(value < 0.1 ? 1 : 0))}%`;
});

export const duration = ifKnown((ms) => {
  /** @type {[string, number, number][]} */
  const units = [["d", 86_400_000, 2], ["h", 3_600_000, 2], ["min", 60_000, 2], ["s", 1000, 0.9995], ["ms", 1, 0.1]];
  const [unit, size] = units.find(([, each, least]) => ms >= least * each) ?? (ms ? ["µs", 0.001] : ["ms", 1]);
  return `${rounded.format(ms / size)}\u00a0${unit}`;
});

/** A length of time in whole units. */
export const span = ifKnown((ms) => {
  const size = ms < 120_000 ? 1000 : ms < 7_200_000 ? 60_000 : ms < 172_800_000 ? 3_600_000 : 86_400_000;
  return duration(Math.max(Math.round(ms / size), 1) * size);
});

/** @param {number} ms @param {{withDay?: boolean, withSeconds?: boolean}} how */
export function moment(ms, { withDay = false, withSeconds = true } = {}) {
  return new Date(ms).toLocaleString("en-GB", {
    ...(withDay ? { day: "numeric", month: "short" } : {}),
    hour: "2-digit",
    minute: "2-digit",
    ...(withSeconds ? { second: "2-digit" } : {}),
  });
}

/** @param {number} number @param {string} noun */
export const counted = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

// Turns successive totals into rates and percentiles.

/** @import { Totals } from "./types.js" */

export const KEPT_SECONDS = 300;
/** One second alone would make a quiet route's lines jump about. */
const SMOOTHING_SECONDS = 3;

/**
 * @typedef {object} Point
 * @property {number} at The gateway's clock, in seconds.
 * @property {Record<string, number | null>} values By series; a gap has none.
 */

export class RouteHistory {
  /** @type {Point[]} */
  points = [];
  /** @type {{at: number, totals: Totals}[]} */
  #recent = [];

  /**
   * @param {number} at
   * @param {Totals} totals
   * @param {number[]} bounds Of the duration buckets, in seconds.
   */
  add(at, totals, bounds) {
    // Counts that fall are those of a restarted gateway, or of a route that was removed.
    const last = this.#recent.at(-1);
    if (last && (at <= last.at || totals.requests < last.totals.requests)) this.interrupt();
    this.points = this.points.filter((point) => point.at < at && point.at >= at - KEPT_SECONDS);

    this.#recent.push({ at, totals });
    while (this.#recent.length > 2 && this.#recent[1].at <= at - SMOOTHING_SECONDS) this.#recent.shift();
    const [first] = this.#recent;
    const values = first.at < at ? between(first.totals, totals, at - first.at, bounds) : {};
    this.points.push({ at, values });
  }

  /** Leaves a gap in the lines, where nothing is known. */
  interrupt() {
    this.#recent = [];
  }

  get latest() {
    return this.points.at(-1)?.values ?? {};
  }
}

/**
 * @param {Totals} before
 * @param {Totals} after
 * @param {number} seconds
 * @param {number[]} bounds
 * @returns {Point["values"]}
 */
function between(before, after, seconds, bounds) {
  /** @type {(from: number, to: number) => number} */
  const rate = (from, to) => Math.max(0, to - from) / seconds;
  const faults = Object.entries(after.injected).map(([fault, total]) => [fault, rate(before.injected[fault] ?? 0, total)]);
  const durations = after.durations.map((total, bucket) => rate(before.durations[bucket], total));
  return {
    ...Object.fromEntries(faults),
    injected: faults.reduce((sum, [, each]) => sum + Number(each), 0),
    requests: rate(before.requests, after.requests),
    server_errors: rate(before.server_errors, after.server_errors),
    upstream_errors: rate(before.upstream_errors, after.upstream_errors),
    p50: quantile(0.5, durations, bounds),
    p99: quantile(0.99, durations, bounds),
  };
}

/**
 * Interpolates within a bucket, as Prometheus does. Past the last bound it gives that bound.
 * @param {number} fraction
 * @param {number[]} buckets
 * @param {number[]} bounds
 */
function quantile(fraction, buckets, bounds) {
  let rank = fraction * buckets.reduce((sum, each) => sum + each, 0);
  if (rank === 0) return null;
  let lower = 0;
  for (const [bucket, upper] of bounds.entries()) {
    if (rank <= buckets[bucket]) return lower + ((upper - lower) * rank) / buckets[bucket];
    rank -= buckets[bucket];
    lower = upper;
  }
  return lower;
}

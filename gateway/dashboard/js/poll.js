// Asks the gateway again and again, one question at a time.

const INTERVAL_MS = 1000;
/** A slow answer is followed by this many times its length of rest, to spare a busy gateway. */
const REST_FACTOR = 4;
const LONGEST_REST_MS = 5000;

/**
 * Polls while the page is visible.
 * @template T
 * @param {() => Promise<T>} ask
 * @param {(answer: T) => void} show
 * @param {(error: unknown) => void} fail
 * @returns {() => Promise<void>} Asks at once, and drops any answer that is still on its way.
 */
export function poll(ask, show, fail) {
  let latest = 0;
  let timer = 0;

  async function refresh() {
    clearTimeout(timer);
    const turn = ++latest;
    const began = performance.now();
    const [outcome] = await Promise.allSettled([ask()]);
    if (turn !== latest) return;

    const rest = Math.min(LONGEST_REST_MS, REST_FACTOR * (performance.now() - began));
    if (!document.hidden) timer = setTimeout(refresh, Math.max(INTERVAL_MS, rest));
    if (outcome.status === "fulfilled") show(outcome.value);
    else fail(outcome.reason);
  }

  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  refresh();
  return refresh;
}

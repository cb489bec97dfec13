// The reports: faulted beside control.

/** @import { Group, Report } from "./types.js" */

import { call, explain } from "./api.js";
import { byId, html, keyedList, setText, whileBusy } from "./dom.js";
import { count, latency, percent, plural, span } from "./format.js";

const ENDED_SHOWN_AT_FIRST = 3;
/** @type {Record<string, string>} */
const TONES = { running: "good", tripped: "bad", halted: "warn" };

/** @type {[string, (group: Group) => string][]} */
const MEASURES = [
  ["Requests", ({ requests }) => count(requests)],
  ["Errors (5xx)", ({ requests, errors }) => (errors > 0 ? `${count(errors)} (${percent(errors / requests)})` : "0")],
  ["p50", (group) => latency(group.p50_seconds)],
  ["p99", (group) => latency(group.p99_seconds)],
];

/** @param {Report} report */
const isRunning = (report) => report.state === "running";

/**
 * Such as `delay (duration 500ms, percentage 10)`.
 * @param {Report["fault"]} fault
 */
function describeFault(fault) {
  /** @type {(entry: [string, unknown]) => string} */
  const setting = ([key, value]) => `${key} ${typeof value === "string" ? value : JSON.stringify(value)}`;
  return Object.entries(fault)
    .filter(([key]) => key !== "mark")
    .map(([key, value]) => (value instanceof Object ? `${key} (${Object.entries(value).map(setting).join(", ")})` : setting([key, value])))
    .join(", ");
}

/** @param {Report} report */
function describeProgress(report) {
  const { max_injected: budget, real_error_percent: errorLimit } = report.stop ?? {};
  const parts = [
    isRunning(report) ? `${span(report.remaining_seconds)} left` : `Started ${new Date(report.started_at).toLocaleString()}`,
    `${count(report.injected)}${typeof budget === "number" ? ` of ${count(budget)}` : ""} injected`,
    isRunning(report) && typeof errorLimit === "number" && `stops at ${errorLimit}% real errors`,
    report.reason,
  ];
  return parts.filter(Boolean).join(" · ");
}

/**
 * @param {Report} first
 * @param {() => Promise<void>} refresh
 */
function reportCard({ name, route, phase, fault }, refresh) {
  const title = html("h3", { tabindex: -1 }, name);
  const state = html("span");
  const stop = html("button", { type: "button", "aria-label": `Stop ${name}` }, "Stop");
  const failure = html("p", { class: "error", role: "alert" });
  const progress = html("p", { class: "hint" });
  const elapsed = html("progress", { "aria-label": "Time used" });
  const cells = MEASURES.map(() => ({ faulted: html("td", { class: "faulted" }), control: html("td", { class: "control" }) }));
  const head = html("tr", {}, html("td"), html("th", { scope: "col" }, "Faulted"), html("th", { scope: "col" }, "Control"));
  const rows = MEASURES.map(([label], row) => html("tr", {}, html("th", { scope: "row" }, label), cells[row].faulted, cells[row].control));
  const element = html(
    "article",
    { class: "report" },
    html("div", { class: "heading" }, title, state, stop),
    html("p", {}, `On ${route}, ${phase === "response" ? "after" : "before"} its policy: ${describeFault(fault)}`),
    elapsed,
    progress,
    failure,
    html("table", {}, html("thead", {}, head), html("tbody", {}, ...rows)),
  );

  async function requestStop() {
    setText(failure, "");
    await call("DELETE", `api/experiments/${encodeURIComponent(name)}`).catch((error) => setText(failure, `Not stopped. ${explain(error)}`));
    await refresh();
  }
  stop.addEventListener("click", () => whileBusy(stop, requestStop));

  /** @param {Report} report */
  function update(report) {
    setText(state, report.state);
    state.className = `badge ${TONES[report.state] ?? ""}`;
    if (!isRunning(report) && document.activeElement === stop) title.focus();
    stop.hidden = elapsed.hidden = !isRunning(report);
    elapsed.value = report.ttl_seconds > 0 ? 1 - report.remaining_seconds / report.ttl_seconds : 1;
    setText(progress, describeProgress(report));
    MEASURES.forEach(([, measure], row) => {
      setText(cells[row].faulted, measure(report.faulted));
      setText(cells[row].control, measure(report.control));
    });
  }
  return { element, update };
}

/**
 * @param {() => Promise<void>} refresh Called after an attempt to stop one.
 * @returns {(reports: Report[]) => void} Takes them newest first.
 */
export function wireExperiments(refresh) {
  const more = byId("more-experiments", HTMLButtonElement);
  const list = keyedList(
    byId("experiments", HTMLElement),
    (/** @type {Report} */ report) => `${report.started_at} ${report.name} ${report.route} ${JSON.stringify(report.fault)}`,
    (report) => reportCard(report, refresh),
  );
  let showsAll = false;
  more.addEventListener("click", () => {
    showsAll = !showsAll;
    refresh();
  });

  return (reports) => {
    const ended = reports.filter((report) => !isRunning(report));
    const older = ended.slice(ENDED_SHOWN_AT_FIRST);
    list(reports.filter((report) => showsAll || !older.includes(report)));
    byId("no-experiments", HTMLElement).hidden = reports.length > 0;
    setText(byId("experiments-summary", HTMLElement), reports.length > 0 ? `${reports.length - ended.length} running · ${ended.length} ended` : "");
    more.hidden = older.length === 0;
    setText(more, `${showsAll ? "Hide" : "Show"} ${plural(older.length, "older report")}`);
  };
}

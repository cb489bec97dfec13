// The route list, and which route and policy the charts and the graph show.

/** @import { State, Totals } from "./types.js" */

import { call } from "./api.js";
import { drawCharts } from "./charts.js";
import { byId, html, keyedList, optionList, setText } from "./dom.js";
import { count, plural, rate } from "./format.js";
import { drawGraph } from "./graph.js";
import { RouteHistory } from "./history.js";
import { poll } from "./poll.js";

/** Stands for all routes together: no route's name is blank. */
const ALL = "";
const TYPING_PAUSE_MS = 200;

const filter = byId("route-filter", HTMLInputElement);
const policyPicker = byId("policy", HTMLSelectElement);
const listPolicies = optionList(policyPicker);
const listRoutes = keyedList(byId("route-list", HTMLElement), String, routeRow);

/** @type {Map<string, RouteHistory>} */
let histories = new Map();

/** The choice lives in the address, so that a link or a reload shows the same. */
function chosen() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  return { route: parameters.get("route") ?? ALL, policy: parameters.get("policy") ?? "" };
}

/** @param {{route: string, policy?: string}} choice */
function choose(choice) {
  location.hash = String(new URLSearchParams(Object.entries(choice).filter(([, name]) => name)));
}

/** @param {string} name */
function routeRow(name) {
  const radio = html("input", { type: "radio", name: "shown-route", value: name });
  radio.addEventListener("change", () => choose({ route: name }));
  const faulty = html("span", { class: "badge warn" }, "faults");
  const requests = html("span", { class: "muted" });
  const label = html("span", { class: "name" }, name || "All routes");
  function update() {
    const latest = histories.get(name)?.latest ?? {};
    radio.checked = name === chosen().route;
    faulty.hidden = name === ALL || !latest.injected;
    setText(requests, rate(latest.requests ?? null));
  }
  return { element: html("label", { class: "route", title: name }, radio, label, faulty, requests), update };
}

/** @param {State} state */
function routeNote({ routes, matching_routes: matching, route_count: all }) {
  if (all === 0) return "The configuration has no route.";
  if (matching === 0) return "No route has that in its name.";
  return matching > routes.length ? `The ${routes.length} busiest of ${count(matching)}. Filter to find another.` : "";
}

/** @param {Totals | undefined} totals */
function summary(totals) {
  if (!totals) return "The configuration has no such route.";
  const injected = Object.values(totals.injected).reduce((sum, each) => sum + each, 0);
  return `${plural(totals.requests, "request")} · ${plural(injected, "fault")} injected · ${count(totals.active)} held now`;
}

/** @param {State} state */
function render(state) {
  const totals = new Map([[ALL, state.all]]);
  for (const route of state.routes) totals.set(route.name, route.totals);
  histories = new Map([...totals.keys()].map((name) => [name, histories.get(name) ?? new RouteHistory()]));
  for (const [name, each] of totals) histories.get(name)?.add(state.at_seconds, each, state.duration_bounds);

  const { route } = chosen();
  listRoutes([...totals.keys()]);
  setText(byId("route-note", HTMLElement), routeNote(state));
  setText(byId("traffic-title", HTMLElement), route || "All routes");
  setText(byId("traffic-summary", HTMLElement), summary(totals.get(route)));
  drawCharts(histories.get(route)?.points ?? []);

  const { policy } = state;
  listPolicies(state.policies);
  policyPicker.hidden = !policy;
  // Setting it anew would move the highlight of a list that is open.
  if (policy && policyPicker.value !== policy.name) policyPicker.value = policy.name;
  setText(byId("policy-summary", HTMLElement), policy ? `Requests by edge, ✕ for failures · used by ${plural(policy.routes, "route")}` : "");
  drawGraph(policy);
}

/**
 * @param {object} listeners
 * @param {(state: State) => void} listeners.onState
 * @param {(route: string) => void} listeners.onRoute Called when another route is shown; blank is all.
 * @param {(error: unknown) => void} listeners.onFailure
 */
export function watchTraffic({ onState, onRoute, onFailure }) {
  const refresh = poll(
    () => call("GET", `dashboard/state?${new URLSearchParams({ ...chosen(), filter: filter.value.trim() })}`),
    (/** @type {State} */ state) => {
      render(state);
      onState(state);
    },
    (error) => {
      for (const each of histories.values()) each.interrupt();
      onFailure(error);
    },
  );

  let typing = 0;
  filter.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(refresh, TYPING_PAUSE_MS);
  });
  policyPicker.addEventListener("change", () => choose({ ...chosen(), policy: policyPicker.value }));
  let { route } = chosen();
  onRoute(route);
  addEventListener("hashchange", () => {
    if (route !== chosen().route) onRoute(chosen().route);
    route = chosen().route;
    refresh();
  });
}

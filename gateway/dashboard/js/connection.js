// Says whether what the page shows is live.

import { explain } from "./api.js";
import { byId, setText } from "./dom.js";
import { clock } from "./format.js";

/** @type {Map<string, string>} Why each source's last poll failed. */
const failures = new Map();
/** @type {Date | null} */
let lastLive = null;

function render() {
  const [failure] = failures.values();
  if (!failure) lastLive = new Date();
  const [badge, banner] = [byId("connection", HTMLElement), byId("unreachable", HTMLElement)];
  setText(badge, failure ? "Offline" : "Live");
  badge.className = failure ? "badge bad" : "badge good";
  setText(banner, failure ? `${failure} ${lastLive ? `These numbers are from ${clock(lastLive)}. ` : ""}Trying again.` : "");
  banner.hidden = !failure;
  document.body.classList.toggle("stale", Boolean(failure));
}

/** @param {string} source */
export function answered(source) {
  failures.delete(source);
  render();
}

/**
 * @param {string} source
 * @param {unknown} error
 */
export function failed(source, error) {
  failures.set(source, explain(error));
  render();
}

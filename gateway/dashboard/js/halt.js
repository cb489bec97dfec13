// The halt switch. Halt and Resume are separate buttons, so a double click never undoes a halt.

/** @import { Halt } from "./types.js" */

import { call, explain } from "./api.js";
import { byId, setText } from "./dom.js";

/**
 * @param {() => Promise<void>} refresh Called after each attempt.
 * @returns {(halt: Halt) => void}
 */
export function wireHalt(refresh) {
  const haltButton = byId("halt", HTMLButtonElement);
  const resumeButton = byId("resume", HTMLButtonElement);
  const failure = byId("halt-failure", HTMLElement);
  /** @type {boolean | null} What a failed attempt wanted, until the gateway shows that state. */
  let unmet = null;

  /** @param {boolean} halted */
  async function set(halted) {
    try {
      await call(halted ? "POST" : "DELETE", "api/halt");
      unmet = null;
    } catch (error) {
      unmet = halted;
      setText(failure, `${halted ? "The halt is not confirmed" : "Not resumed"}. ${explain(error)}`);
    }
    failure.hidden = unmet === null;
    await refresh();
  }
  // Never disabled, and with no question asked: a halt is safe to repeat, and wanted at once.
  haltButton.addEventListener("click", () => set(true));
  resumeButton.addEventListener("click", () => set(false));

  return ({ halted, reason }) => {
    if (unmet === halted) failure.hidden = true;
    if (!halted && document.activeElement === resumeButton) haltButton.focus();
    byId("halted", HTMLElement).hidden = !halted;
    setText(byId("halt-detail", HTMLElement), `No fault is injected and no experiment can start${reason ? ` (${reason})` : ""}.`);
    document.title = halted ? "Halted · gateway" : "gateway";
  };
}

// Joins the parts of the page. Traffic is polled apart from the controls, so it cannot hold them up.

import { call } from "./api.js";
import { answered, failed } from "./connection.js";
import { byId, setText } from "./dom.js";
import { wireExperiments } from "./experiments.js";
import { presetRoute, suggestRoutes, wireForm } from "./form.js";
import { wireHalt } from "./halt.js";
import { poll } from "./poll.js";
import { watchTraffic } from "./traffic.js";

const refreshControls = poll(
  () => Promise.all([call("GET", "api/halt"), call("GET", "api/experiments")]),
  ([halt, reports]) => {
    showHalt(halt);
    showExperiments(reports);
    answered("controls");
  },
  (error) => failed("controls", error),
);
const showHalt = wireHalt(refreshControls);
const showExperiments = wireExperiments(refreshControls);
wireForm(refreshControls);

watchTraffic({
  onState({ version, routes }) {
    setText(byId("version", HTMLElement), version);
    suggestRoutes(routes.map((route) => route.name));
    answered("traffic");
  },
  onRoute: presetRoute,
  onFailure: (error) => failed("traffic", error),
});

// The header grows with its banners, and must not cover what has the keyboard's focus.
const header = byId("top", HTMLElement);
new ResizeObserver(() => document.documentElement.style.setProperty("--header-height", `${header.offsetHeight}px`)).observe(header);

// Draws a policy, with the count of requests on each edge.

/** @import { Edge, Policy, PolicyNode } from "./types.js" */
/** @import { Spot } from "./layout.js" */

import { byId, html, setText, svg } from "./dom.js";
import { count, plural, shortCount } from "./format.js";
import { NODE_HEIGHT, NODE_WIDTH, layOut } from "./layout.js";

const NARROWEST_SIDEWAYS = 560;
/** A graph shrinks to fit its card, but no further than this: then it scrolls. */
const SMALLEST_SCALE = 0.75;
const PORT_NAMES = { success: "success", error: "error", catch_all: "catch-all" };

const area = byId("graph", HTMLElement);
/** @type {{shape: string, update: (policy: Policy) => void}} What was last laid out, and how to put new counts on it. */
let drawn = { shape: "", update() {} };

/** @param {Policy | null} policy */
export function drawGraph(policy) {
  const shape = JSON.stringify([
    area.offsetWidth,
    policy?.nodes.map(({ id, type, faults }) => [id, type, faults]),
    policy?.edges.map(({ from, to, port }) => [from, to, port]),
  ]);
  if (shape !== drawn.shape) {
    drawn = { shape, update: policy ? build(policy) : () => {} };
    if (!policy) area.replaceChildren(html("p", { class: "empty" }, "The configuration has no policy."));
  }
  if (policy) drawn.update(policy);
}

/**
 * @param {Policy} policy
 * @returns {(policy: Policy) => void}
 */
function build(policy) {
  const { size, centres, lines } = layOut(policy, area.offsetWidth >= NARROWEST_SIDEWAYS);
  const nodes = policy.nodes.map((node, index) => drawNode(node, centres[index]));
  const edges = policy.edges.map((edge, index) => drawEdge(edge, policy.nodes, lines[index]));
  const scale = Math.max(SMALLEST_SCALE, Math.min(1, area.clientWidth / size[0]));
  const [width, height] = size.map((length) => Math.floor(length * scale));
  const parts = [...nodes, ...edges].map((part) => part.element);
  area.replaceChildren(svg("svg", { viewBox: `0 0 ${size.join(" ")}`, width, height }, ...parts));
  return (next) => {
    next.nodes.forEach((node, index) => nodes[index].update(node));
    next.edges.forEach((edge, index) => edges[index].update(edge));
  };
}

/**
 * @param {string} text
 * @param {number} length
 */
function clip(text, length) {
  const characters = [...text];
  return characters.length > length ? `${characters.slice(0, length - 1).join("")}…` : text;
}

/**
 * @param {PolicyNode} node
 * @param {Spot} centre
 */
function drawNode({ id, type, faults }, centre) {
  const kind = faults.length > 0 ? faults.join(", ") : type;
  const title = svg("title");
  const detail = svg("text", { y: 10 });
  const element = svg(
    "g",
    { class: faults.length > 0 ? "node warn" : "node", role: "img", transform: `translate(${centre})` },
    title,
    svg("rect", { x: -NODE_WIDTH / 2, y: -NODE_HEIGHT / 2, width: NODE_WIDTH, height: NODE_HEIGHT, rx: 8 }),
    svg("text", { class: "id", y: -8 }, clip(id, 15)),
    detail,
  );
  /** @param {PolicyNode} node */
  function update({ executions, unhandled }) {
    setText(title, `${id} (${kind}): ${plural(executions, "request")}, ${plural(unhandled, "unhandled error")}`);
    setText(detail, unhandled > 0 ? `${shortCount(unhandled)} unhandled` : clip(kind, 20));
    detail.setAttribute("class", unhandled > 0 ? "unhandled" : "detail");
  }
  return { element, update };
}

/**
 * @param {Edge} edge
 * @param {PolicyNode[]} nodes
 * @param {{corners: Spot[], label: Spot}} line
 */
function drawEdge({ from, to, port }, nodes, { corners, label: [x, y] }) {
  const [[lastX, lastY], tip] = corners.slice(-2);
  const degrees = (Math.atan2(tip[1] - lastY, tip[0] - lastX) * 180) / Math.PI;
  const title = svg("title");
  const label = svg("text", { x, y });
  const element = svg(
    "g",
    { class: port === "success" ? "edge" : `edge failing ${port}`, role: "img" },
    title,
    svg("path", { d: `M${corners.join("L")}` }),
    svg("polygon", { points: "0,0 -8,-4 -8,4", transform: `translate(${tip}) rotate(${degrees})` }),
    label,
  );
  /** @param {Edge} edge */
  function update(edge) {
    setText(title, `${nodes[from].id} to ${nodes[to].id}, by ${PORT_NAMES[port]}: ${count(edge.count)}`);
    setText(label, `${port === "success" ? "" : "✕ "}${shortCount(edge.count)}`);
    element.classList.toggle("unused", edge.count === 0);
  }
  return { element, update };
}

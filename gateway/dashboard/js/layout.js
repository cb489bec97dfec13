// Places a policy's nodes and edges.
//
// Nodes stand in ranks along the flow, and in lanes across it. The way of a request that never fails
// is a straight line, alone in the first lane. An edge to the next rank crosses the gap between
// them; any other goes round by a track beyond the last lane. So no edge meets a node on its way.

/** @import { Policy } from "./types.js" */
/** @typedef {[x: number, y: number]} Spot */

export const NODE_WIDTH = 136;
export const NODE_HEIGHT = 50;
const MARGIN = 6;

/** Lengths along and across the flow. Text is wider than it is tall, so the two directions differ. */
const SIDEWAYS = { along: NODE_WIDTH, across: NODE_HEIGHT, gap: 108, laneGap: 14, track: 26, turn: 14, errorPort: 14 };
const DOWNWARDS = { along: NODE_HEIGHT, across: NODE_WIDTH, gap: 76, laneGap: 4, track: 46, turn: 12, errorPort: 44 };

/**
 * @param {Policy} policy
 * @param {boolean} sideways
 * @returns {{size: Spot, centres: Spot[], lines: {corners: Spot[], label: Spot}[]}}
 */
export function layOut(policy, sideways) {
  const { along, across, gap, laneGap, track, turn, errorPort } = sideways ? SIDEWAYS : DOWNWARDS;
  /** @type {(flow: number, side: number) => Spot} */
  const spot = (flow, side) => (sideways ? [flow + MARGIN, side + MARGIN] : [side + MARGIN, flow + MARGIN]);
  const { ranks, lanes } = arrange(policy);
  const start = (/** @type {number} */ node) => ranks[node] * (along + gap);
  const middle = (/** @type {number} */ node) => lanes[node] * (across + laneGap) + across / 2;
  const lanesEnd = (Math.max(...lanes) + 1) * (across + laneGap) - laneGap;

  /** @type {[number, number][][]} The stretches of each track that are taken. */
  const tracks = [];
  const lines = policy.edges.map(({ from, to, port }) => {
    const [exit, entry] = [start(from) + along, start(to)];
    const fails = port !== "success";
    const isDirect = ranks[to] === ranks[from] + 1 || (lanes[from] === 0 && !fails);
    const exitSide = middle(from) + (fails ? errorPort : 0);
    const entrySide = middle(to) + (fails ? errorPort : 0);
    const [out, back] = [exit + (fails ? turn : turn * 1.6), entry - (fails ? turn : turn * 1.6)];
    if (isDirect) {
      const corners = [spot(exit, exitSide), spot(exit + turn, exitSide), spot(entry - turn, entrySide), spot(entry, entrySide)];
      return { corners, label: spot((exit + entry) / 2 - 3, (exitSide + entrySide) / 2) };
    }
    const side = lanesEnd + track * (1 + claim(tracks, Math.min(out, back), Math.max(out, back)));
    const corners = [spot(exit, exitSide), spot(out, exitSide), spot(out, side), spot(back, side), spot(back, entrySide), spot(entry, entrySide)];
    return { corners, label: spot(out + (Math.sign(back - out) * (along + gap)) / 2, side) };
  });

  const length = Math.max(...ranks) * (along + gap) + along;
  const reach = Math.max(length, ...tracks.flat().map(([, end]) => end));
  const breadth = lanesEnd + (tracks.length > 0 ? track * (tracks.length + (sideways ? 0.4 : 0.9)) : 0);
  return {
    size: spot(reach + MARGIN, breadth + MARGIN),
    centres: policy.nodes.map((_, node) => spot(start(node) + along / 2, middle(node))),
    lines,
  };
}

/**
 * Takes a stretch of the first track that has it free.
 * @param {[number, number][][]} tracks
 * @param {number} start
 * @param {number} end
 */
function claim(tracks, start, end) {
  const free = tracks.findIndex((taken) => taken.every(([from, to]) => to < start || from > end));
  const index = free < 0 ? tracks.push([]) - 1 : free;
  tracks[index].push([start, end]);
  return index;
}

/**
 * A node's rank is its longest distance from the listener. A node's success edge comes first among
 * its edges, so the search goes the usual way before any other.
 * @param {Policy} policy
 */
function arrange({ nodes, edges, listener }) {
  /** @type {number[][]} */
  const targets = nodes.map(() => []);
  for (const { from, to } of edges) targets[from].push(to);

  /** @type {Set<number>} */
  const found = new Set();
  /** @type {number[]} */
  const finished = [];
  /** @param {number} node */
  function visit(node) {
    if (found.has(node)) return;
    found.add(node);
    targets[node].forEach(visit);
    finished.push(node);
  }
  [listener, ...nodes.keys()].forEach(visit);

  // An edge to a catch-all may lead back to a node that is already placed; it moves nothing.
  const ranks = nodes.map((_, node) => Number(node !== listener));
  const placed = new Set();
  for (const node of finished.reverse()) {
    placed.add(node);
    for (const next of targets[node]) if (!placed.has(next)) ranks[next] = Math.max(ranks[next], ranks[node] + 1);
  }

  const usual = new Set([listener]);
  const onSuccess = new Map(edges.filter(({ port }) => port === "success").map(({ from, to }) => [from, to]));
  for (const node of usual) usual.add(onSuccess.get(node) ?? node);

  const lanes = nodes.map(() => 0);
  const filled = nodes.map(() => 0);
  for (const node of found) if (!usual.has(node)) lanes[node] = ++filled[ranks[node]];
  return { ranks, lanes };
}

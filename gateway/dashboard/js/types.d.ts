// What the admin API answers.

/** Counts since the gateway started, of one route or of all. */
export interface Totals {
  requests: number;
  server_errors: number;
  upstream_errors: number;
  active: number;
  injected: Record<string, number>;
  /** Requests by `State.duration_bounds`, not cumulative; the last has no bound. */
  durations: number[];
}

export interface Route {
  name: string;
  totals: Totals;
}

export interface PolicyNode {
  id: string;
  type: string;
  faults: string[];
  executions: number;
  /** Errors that no edge or catch-all takes. */
  unhandled: number;
}

export interface Edge {
  from: number;
  to: number;
  port: "success" | "error" | "catch_all";
  count: number;
}

export interface Policy {
  name: string;
  routes: number;
  listener: number;
  nodes: PolicyNode[];
  edges: Edge[];
}

export interface State {
  version: string;
  at_seconds: number;
  duration_bounds: number[];
  all: Totals;
  route_count: number;
  matching_routes: number;
  routes: Route[];
  policies: string[];
  policy: Policy | null;
}

export interface Group {
  requests: number;
  errors: number;
  p50_seconds: number | null;
  p99_seconds: number | null;
}

export interface Report {
  name: string;
  route: string;
  phase: string;
  fault: Record<string, unknown>;
  stop: { max_injected?: number | null; real_error_percent?: number | null } | null;
  state: string;
  reason: string | null;
  started_at: string;
  ttl_seconds: number;
  remaining_seconds: number;
  injected: number;
  faulted: Group;
  control: Group;
}

export interface Halt {
  halted: boolean;
  reason: string | null;
}

export interface FieldError {
  path: string;
  message: string;
  help?: string | null;
}

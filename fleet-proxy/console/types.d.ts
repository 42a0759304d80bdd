// What /fleet/watch, the tools routes and the topic gateway send.

export interface You {
  name: string;
  role: string;
  tools: string[];
  max_claim_seconds: number | null;
}

export interface Stop {
  tool: string;
  arguments: Record<string, unknown>;
}

export interface StopAnswer {
  outcome: string;
  text: string;
}

export interface Device {
  device: "online" | "offline" | "unknown";
  at_ms: number | null;
}

export interface Robot {
  name: string;
  state: string;
  host: string | null;
  role: string;
  last_exit: string | null;
  rests_on_exit: boolean;
  stops: Stop[];
  navigates_in: string | null;
  places_tool: string | null;
  uptime_seconds: number | null;
  restarts: number;
  estop: boolean;
  estop_count: number;
  estop_report: {
    result: "stopped" | "unconfirmed" | "no_stop_tool";
    detail: string;
    confirmed_by: "robot" | "rest_check" | null;
  } | null;
  claim: { holder: string; until: string } | null;
  moves: boolean;
  simulated: boolean;
  metadata: { name: string };
  tools: string[];
}

export interface Sample {
  at_ms: number;
  state: Record<string, unknown>;
}

export interface Block {
  type: string;
  text?: string;
  data?: string;
  mimeType?: string;
}

export interface Photo {
  at_ms: number;
  image: Block;
}

export interface Approval {
  id: string;
  robot: string;
  tool: string;
  caller: string;
  arguments_text: string;
  seconds_left: number;
}

export interface Call {
  mission?: string;
  step?: number;
  id: string;
  time: string;
  caller: string;
  robot: string;
  tool: string;
  arguments: unknown;
  outcome: string;
  detail?: string;
  duration_ms?: number;
  class: string;
  approver?: string;
  progress_token?: string;
  /** The page's own outcome for it, until the fleet gives one. */
  isGuess?: boolean;
}

export interface CallOptions {
  /** The progress token, by which the call's lines are told from others. */
  id?: string;
  /** The proxy's run. With it, the fleet refuses the call if the browser sends it a second time by itself. */
  onceIn?: string;
  /** The fleet then runs the call only if it is a stop. */
  isStop?: boolean;
  signal?: AbortSignal;
  onProgress?: (message: string) => void;
}

export interface Place {
  id: string;
  name: string;
  pose: { frame: string; x_m: number; y_m: number };
  bounds?: [number, number, number, number];
  zones: string[];
}

export interface Mission {
  id: string;
  name: string;
  caller: string;
  state: string;
  outcome?: string;
  detail?: string;
  started: string;
  ended?: string;
  step_count: number;
  steps_ok: number;
  running?: Record<string, string>;
}

export interface Step {
  step: number;
  robot?: string;
  tool?: string;
  arguments?: unknown;
  go_to?: string;
  wait?: string;
  outcome: string;
  detail?: string;
  started?: string;
  duration_ms?: number;
  photos?: number;
}

export interface Path {
  frame: string;
  poses: [time: number, x: number, y: number, yaw: number][];
}

export interface News {
  now: number;
  error?: string;
  you?: You;
  run?: string;
  robots?: Record<string, Robot | null>;
  devices?: Record<string, Device>;
  telemetry?: Record<string, Sample>;
  photos?: Record<string, Photo>;
  approvals?: Approval[];
  calls?: Call[];
  calls_skipped?: boolean;
  history?: Call[];
  missions?: Mission[];
  stops?: Record<string, StopAnswer | null>;
  log?: { robot: string; lines: string[] };
}

export interface Schema {
  type?: string | string[];
  title?: string;
  description?: string;
  default?: unknown;
  const?: unknown;
  enum?: unknown[];
  anyOf?: Schema[];
  oneOf?: Schema[];
  allOf?: Schema[];
  $ref?: string;
  minimum?: number;
  maximum?: number;
  exclusiveMinimum?: number | boolean;
  exclusiveMaximum?: number | boolean;
  multipleOf?: number;
  pattern?: string;
  items?: Schema;
  prefixItems?: Schema[];
  minItems?: number;
  maxItems?: number;
  uniqueItems?: boolean;
  nullable?: boolean;
  unit?: string;
  units?: string;
  "x-unit"?: string;
  minLength?: number;
  maxLength?: number;
  properties?: Record<string, Schema>;
  additionalProperties?: unknown;
  required?: string[];
}

export interface Tool {
  name: string;
  description?: string;
  inputSchema?: Schema;
  _meta?: Record<string, unknown>;
  annotations?: { readOnlyHint?: boolean };
}

export interface Answer {
  outcome: string;
  content: Block[];
  /** The result's `structuredContent`. */
  data?: unknown;
}

export interface Peer {
  id: string;
  kind: string;
}

export interface Envelope {
  id: string;
  ts: string;
  from: string;
  to?: string[];
  kind: "mcp" | "presence" | "system";
  correlation_id?: string;
  /** The gateway vouches for the envelope, but a peer may put anything in here. */
  payload: Record<string, any>;
}

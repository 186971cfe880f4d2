// What the collector answers. The Python modules beside this folder make it.

export interface Table<Row> { rows: Row[]; hidden: number }
export interface Place { resource: string; inbound: boolean }
export interface Trouble { kind: "stuck" | "failing" | "open" | "abandoned" | "slower" | "refusing"; figure: number }
export interface Deploy { after_ms: number; at_ms: number; version: string }

export interface Summary {
  calls: number | null;
  rate: number | null;
  errors: number | null;
  abandoned: number | null;
  failed_share: number | null;
  blocked: number | null;
  seconds: number | null;
  p50_ms: number | null;
  p95_ms: number | null;
  p99_ms: number | null;
}

export interface State extends Summary {
  states: string[];
  workers: number;
  versions: string[];
  waiting: number;
  utilisation: number | null;
  queue_ms: number | null;
}

export interface App { name: string; state?: State; trouble?: string }
export interface Status { apps: App[]; has_history: boolean }

export type Measure =
  "calls" | "errors" | "abandoned" | "blocked" | "p50_ms" | "p95_ms" | "p99_ms" | "utilisation" | "queue_ms";
export type Point = { ms: number } & Partial<Record<Measure, number | null>>;

export interface Row extends Place, Summary {
  depth: number;
  in_flight: number;
  oldest_seconds: number | null;
  troubles: Trouble[];
}

export interface Refuser { kind: string; name: string; is_dry: boolean }

export interface Rule extends Refuser {
  source: "code" | "operator" | "view";
  words: (string | [string])[][];
  warnings: string[];
  refused: number;
  refused_ever: number;
  breakers: { resource: string; state: string }[];
  keys: { digest: string | null; count: number }[];
  callers: { name: string; count: number }[];
}

export interface Common {
  app: string;
  has_calls: boolean;
  now_ms: number;
  age_seconds: number;
  since_ms: number;
  until_ms: number;
  is_short: boolean;
  is_from_history: boolean;
  is_unavailable: boolean;
  notes: string[];
  deploys: Deploy[];
}

export interface Overview extends Common {
  view: "overview";
  findings: {
    places: (Place & Trouble)[];
    hidden: number;
    rules: (Refuser & { count: number })[];
    degraded: { fault: string; cure: string }[];
    switched_on: boolean;
  };
  points: Point[];
  endpoints: Table<Row>;
  dependencies: Table<Row>;
}

export interface Use {
  resource: string;
  errors: number;
  calls_each: number | null;
  ms_each: number | null;
  share: number | null;
  troubles: Trouble[];
}

export interface Breakdown extends Table<Use & Place & { depth: number; is_repeated: boolean }> {
  requests: number;
  ms_each: number;
  own_ms_each: number;
  own_share: number | null;
}

export interface Bar { from_ms: number; to_ms: number; calls: number }

export interface Resource extends Common {
  view: "endpoint" | "dependency";
  is_known: boolean;
  row: Row;
  points: Point[];
  origins: Table<Summary & { name: string }>;
  methods: Table<Summary & { name: string }>;
  details_seconds: number;
  distribution: Bar[];
  codes: { code: string; calls: number }[];
  abandoned: number;
  breakdown: Breakdown | null;
  users: Table<Use & { calls: number }>;
  rows_are_of_all_time: boolean;
  rules: Table<Rule>;
}

export interface Rules extends Common { view: "rules"; rules: Table<Rule>; details_seconds: number }

export interface Worker {
  lane: number;
  pid: number;
  in_flight: number;
  cpu_seconds: number | null;
  resident_bytes: number | null;
  calls: (Place & { age_seconds: number; origin: string; request_code: string })[];
}

export interface Workers extends Common { view: "workers"; workers: Table<Worker>; points: Point[] }

export interface Change { before: Summary; after: Summary; fails_more: boolean; times_slower: number }

export interface Deployed extends Common {
  view: "deploy";
  points: Point[];
  comparison: (Table<Place & Change> & {
    deploy: Deploy;
    sides: [{ since_ms: number; until_ms: number }, { since_ms: number; until_ms: number }];
    requests: Change;
  }) | null;
}

export type View = Overview | Resource | Rules | Workers | Deployed;

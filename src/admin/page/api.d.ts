// The documents of /api/v1, as far as the page reads them.

export interface Load {
  players: number;
  entities: number;
  ghosts: number;
  rooms: number;
  busy_s_per_s: number;
  phase_s_per_s: Record<string, number>;
  shedding: boolean;
  rx_packets_per_s: number;
  tx_packets_per_s: number;
  rx_bytes_per_s: number;
  tx_bytes_per_s: number;
  handoffs_per_s: number;
  turns_per_s: number;
}

export interface History {
  step_s: number;
  most: number;
  players: number[];
  busy_s_per_s: number[];
  rx_packets_per_s: number[];
  tx_packets_per_s: number[];
  handoffs_per_s: number[];
  turns_per_s: number[];
  tick_p50_ms: number[];
  tick_max_ms: number[];
}

export interface Status {
  version: string;
  game: string;
  workload: string;
  mode: string;
  address: string;
  state: string;
  uptime_s: number;
  drain_left_s: number | null;
  drained: boolean;
  max_clients: number;
  tick: number;
  tick_hz: number;
  real_tick_hz: number;
  tick_p50_ms: number;
  tick_p99_ms: number;
  tick_max_ms: number;
  total: Load;
  workers: Load[];
  counters: { rebalances: number };
  drops: { reason: string; total: number; per_s: number }[];
  history: History;
  device?: { pmd: string | null };
  mesh?: Mesh;
}

export interface Mesh {
  epoch: number;
  nodes: {
    name: string;
    address: string;
    link: "self" | "up" | "down";
    players: number;
    area: number;
    ping_ms: number | null;
    ghosts: number | null;
  }[];
  restoring: string[];
  across: number;
  /** Row by row, each square's node by its place in `nodes`. */
  territory: number[];
}

export interface Ranges {
  edition: number;
  across: number;
  square_m: number;
  /** In pairs: twice the owner, plus one in a border band, or -1 for another node; then the length of the run. */
  runs: number[];
}

export interface WorldMap {
  side_m: number;
  view_radius_m: number;
  stride: number;
  ranges: Ranges;
  shards: {
    /** In fours: id, x, y, and 1 for a player. */
    dots: number[];
    handoffs: [number: number, x: number, y: number, to: number][];
  }[];
}

export interface Client {
  id: string;
  name: string;
  address: string;
  worker: number;
  ping_ms: number;
  jitter_ms: number;
  loss: number;
  choke: number;
  visible?: number;
  updaterate?: number;
  avatar?: { id: string; position: [x: number, y: number, z: number] | null };
  room?: string;
  seat?: number | null;
}

export interface Clients {
  total: number;
  matches: number;
  clients: Client[];
}

export interface Profile {
  seconds: number;
  bytes: { kind: string; field: string; bytes: number }[];
  device_bytes: number;
  time: { kind: string; callback: string; seconds: number }[];
  busy_s: number;
}

export interface Rooms {
  total: number;
  rooms: { id: string; worker: number; seats: number; turn: number; members: Client[] }[];
}

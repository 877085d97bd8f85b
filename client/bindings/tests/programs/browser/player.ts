// The TypeScript binding's test program. scripts/platforms/lib.sh says what each mode does.

import { type Bundle, connect, type GameClient, TickmeshError } from "tickmesh-zoo-2";

const BUNDLE: Bundle = {
  small: {},
  bytes: [-128, 127],
  wide: -9007199254740993n,
  group: 7,
  yaw: Math.PI / 2,
  place: { x: 1.25, y: -2.5, z: 10 },
  grid: [
    [1, 2, 3],
    [4, 5, 65535],
  ],
  none: [],
  feeds: [{ kind: "Hay", value: 9 }, null, { kind: "Default", type: "abc" }],
  tags: ["a", "é"],
  notes: ["", "<b>ü</b>"],
  last: true,
};

const show = (value: unknown): string =>
  JSON.stringify(value, (_, it) => (typeof it === "bigint" ? `${it}n` : it));

/** Makes frames until one is the last. A hidden tab gets none. */
async function play(client: GameClient, isDone: () => boolean): Promise<void> {
  for (
    const end = performance.now() + 80_000;
    performance.now() < end;
    await new Promise(requestAnimationFrame)
  ) {
    client.update();
    if (isDone()) return;
    if (!["Connecting", "Playing"].includes(client.status)) break;
  }
  throw new Error(client.statusText);
}

async function failure(action: () => unknown): Promise<string> {
  try {
    await action();
    return "none";
  } catch (error) {
    if (error instanceof TickmeshError) return `${error.code}: ${error.message}`;
    throw error;
  }
}

async function world(token: string): Promise<object> {
  const client = await connect({ token });
  let [moved, others, events, isEchoed, read] = [0, 0, 0, false, ""];
  const frame = (): boolean => {
    moved = (client.avatar()?.state.position.x ?? 10) - 10;
    others = Math.max(others, client.entities().length);
    for (let notice = client.pollNotice(); notice; notice = client.pollNotice()) {
      if (notice.kind === "Event") events += Number(notice.what === "roar");
      else if (notice.value.kind === "Read") read = notice.value.value;
      else isEchoed = show(notice.value) === show({ kind: "Bundle", ...BUNDLE });
    }
    return moved >= 1 && others > 0;
  };
  client.setInput({ speed: 1, panic: false });
  await play(client, frame);
  client.send({ kind: "Bundle", ...BUNDLE });
  await play(client, () => frame() && isEchoed && read !== "");
  const { mispredictions, stateMismatches } = client.stats();
  client.close();
  return {
    moved,
    others,
    events,
    mispredictions: Number(mispredictions),
    mismatches: Number(stateMismatches),
    read,
  };
}

async function mesh(token: string): Promise<object> {
  const client = await connect({ token });
  console.log("playing");
  await play(client, () => client.stats().crossings > 0);
  console.log("crossed");
  await play(client, () => client.stats().returns > 0 && client.status === "Playing");
  client.send({ kind: "Read", value: "back" });
  await play(client, () => client.pollNotice()?.kind === "Message");
  const { crossings, returns, stateMismatches } = client.stats();
  return { crossings: Number(crossings), returns: Number(returns), mismatches: Number(stateMismatches) };
}

async function room(token: string): Promise<object> {
  const client = await connect({ token, room: true });
  let [hash, messages, events, others] = ["", 0, 0, 0];
  await play(client, () => {
    client.setInput({ speed: performance.now() % 200 < 100 ? 1 : -1, panic: false });
    others = Math.max(others, client.entities().length);
    for (let notice = client.pollRoomNotice(); notice; notice = client.pollRoomNotice()) {
      messages += Number(notice.kind === "Message" && notice.what.kind === "Tick");
      events += Number(notice.kind === "Event");
      if (notice.kind === "Confirmed" && notice.tick === 240n)
        hash = notice.hash.toString(16).padStart(16, "0");
    }
    return hash !== "";
  });
  const rollbacks = Number(client.stats().rollbacks);
  client.close();
  return { hash, messages, events, others, rollbacks };
}

/** The driver hides the tab for longer than the token's timeout, while the game sends it a message every second. */
async function hidden(token: string): Promise<object> {
  const client = await connect({ token });
  client.setInput({ speed: 1, panic: false });
  await play(client, () => (client.avatar()?.state.position.x ?? 0) > 10.5);
  // The avatar must walk on through a second of slow frames, and stop while the tab is hidden.
  for (let frame = 0; frame < 4; frame++) {
    for (const end = performance.now() + 250; performance.now() < end; );
    await new Promise((wake) => setTimeout(wake, 20));
    client.update();
  }
  console.log("hide");
  let [last, gap, messages] = [performance.now(), 0, 0];
  await play(client, () => {
    [last, gap] = [performance.now(), performance.now() - last];
    return gap > 5_000;
  });
  for (let notice = client.pollNotice(); notice; notice = client.pollNotice())
    messages += Number(notice.kind === "Message");
  const moved = (client.predicted()?.state.position.x ?? 0) - 10;
  return { seconds: gap / 1_000, status: client.status, messages, moved };
}

async function misuse(token: string): Promise<object> {
  const library = await failure(() => connect({ token, wasm: "other.wasm" }));
  const client = await connect({ token });
  const send = (change: Partial<Bundle>): Promise<string> =>
    failure(() => client.send({ kind: "Bundle", ...BUNDLE, ...change }));
  const full = await send({ feeds: [null, null, null, null] });
  const text = await send({ tags: ["too long"] });
  const range = await send({ feeds: [{ kind: "Hay", value: 10 }] });
  client.setInterest({ shape: "Sphere", radius: 9, halfAngle: 0, halfExtent: [0, 0, 0], hiddenKinds: 0n });
  client.setInput({ speed: 0, panic: true });
  const panic = await failure(() => play(client, () => false));
  client.close();
  Reflect.deleteProperty(globalThis, "WebTransport");
  return { library, full, text, range, panic, unsupported: await failure(() => connect({ token })) };
}

const refused = async (token: string): Promise<object> => ({
  error: await failure(() => connect({ token })),
});
const modes: Record<string, (token: string) => Promise<object>> = {
  world,
  mesh,
  room,
  hidden,
  misuse,
  refused,
};
const query = new URLSearchParams(location.search);
console.log(JSON.stringify(await modes[query.get("mode") ?? ""]?.(query.get("token") ?? "")));

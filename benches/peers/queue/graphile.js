// graphile-worker's side of the `queue` benchmark. The workloads follow src/queue/workloads.rs.
import { setTimeout as sleep } from "node:timers/promises";
import { Logger, makeWorkerUtils, run } from "graphile-worker";

const [CALLERS, CALLER_CONNECTIONS, PLACES, BATCH] = [64, 32, 50, 10_000];
const [WARM_UP, WINDOW, RUN_TIME] = [700, 3000, 20];
const { DATABASE_URL, DIRECT_URL, BENCH_RTT_MS = 2, BENCH_PINNED_RUNS = 300_000 } = process.env;

const logger = new Logger(() => () => {});
const now = () => performance.now();
const median = (values) => values.sort((a, b) => a - b)[Math.ceil(values.length / 2) - 1];

const direct = await makeWorkerUtils({ connectionString: DIRECT_URL, logger });
await direct.migrate();
const query = (text) => direct.withPgClient((client) => client.query(text));
const caller = await makeWorkerUtils({ connectionString: DATABASE_URL, logger, maxPoolSize: CALLER_CONNECTIONS });
const enqueue = (n) => caller.addJob("job", { n });
const enqueueMany = (length) => caller.addJobs(Array.from({ length }, (_, n) => ({ identifier: "job", payload: { n } })));

let calls = 0;
let onCall;

// It fetches thousands ahead, and records endings in batches.
function start(concurrentJobs, work) {
  const job = () => {
    calls++;
    onCall?.();
    return work?.();
  };
  const batches = { localQueue: { size: 5000 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 };
  const worker = { concurrentJobs, maxPoolSize: concurrentJobs + 2, ...batches };
  return run({ connectionString: DATABASE_URL, logger, taskList: { job }, crontab: "", preset: { worker } });
}

// When the job had been called that many times in all, and every ending was committed.
async function finish(total) {
  while (calls < total) await sleep(1);
  for (;;) {
    const asked = now();
    // Backwards by the index, so that a run that is left is found before the deleted ones.
    const { rows } = await query("SELECT max(id) FROM graphile_worker._private_jobs");
    if (rows[0].max === null) return asked;
    await sleep(5);
  }
}

async function callFor(time) {
  const [began, before] = [now(), calls];
  let runs = 0;
  const call = async () => {
    while (now() - began < time) await enqueue(runs++);
  };
  await Promise.all(Array.from({ length: CALLERS }, call));
  return (runs / ((await finish(before + runs)) - began)) * 1000;
}

async function steady() {
  await start(24);
  await callFor(WARM_UP);
  return [await callFor(WINDOW)];
}

function probe(enqueue) {
  const began = now();
  const called = new Promise((resolve) => (onCall = () => resolve(now() - began)));
  return Promise.all([called.finally(() => (onCall = null)), enqueue().then(() => now() - began)]);
}

async function warmUp() {
  for (let n = 0; n < 40; n++) await probe(() => enqueue(n));
}

async function probeMedians() {
  const distance = DATABASE_URL === DIRECT_URL ? 0 : Number(BENCH_RTT_MS);
  const probes = [];
  for (let n = 0; n < 60; n++) {
    await sleep(20 + ((n * 7) % 17) + distance * 10);
    probes.push(await probe(() => enqueue(n)));
  }
  return [0, 1].map((column) => median(probes.map((times) => times[column])));
}

async function idle() {
  await start(24);
  await warmUp();
  return probeMedians();
}

async function busy() {
  const spans = [];
  await start(PLACES, async () => {
    const began = now();
    await sleep(RUN_TIME);
    spans.push([began, now()]);
  });
  await probe(() => enqueueMany(PLACES * Math.floor(((WARM_UP + WINDOW) / RUN_TIME) * 1.5)));
  await sleep(WARM_UP);
  const from = now();
  await sleep(WINDOW);
  const to = now();
  await sleep(RUN_TIME * 5);
  const spent = spans.reduce((sum, [began, ended]) => sum + Math.max(0, Math.min(ended, to) - Math.max(began, from)), 0);
  return [spent / (to - from) / PLACES];
}

async function pinned() {
  await start(24);
  await warmUp();
  const [unpinnedStart] = await probeMedians();
  return direct.withPgClient(async (client) => {
    await client.query("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    let rate;
    for (let passed = 0; passed < BENCH_PINNED_RUNS; passed += BATCH) {
      const [began, before] = [now(), calls];
      await enqueueMany(BATCH);
      rate = (BATCH / ((await finish(before + BATCH)) - began)) * 1000;
    }
    const [pinnedStart] = await probeMedians();
    return [rate, pinnedStart, unpinnedStart];
  });
}

console.log(JSON.stringify(await { steady, idle, busy, pinned }[process.argv[2]]()));
process.exit(0);

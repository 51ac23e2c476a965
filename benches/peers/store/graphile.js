// graphile-worker's side of the `store` benchmark. The workloads follow src/jobs.rs.
import { setTimeout as sleep } from "node:timers/promises";
import { Logger, makeWorkerUtils, run } from "graphile-worker";

const RUNS = 50_000;
const options = { connectionString: process.env.DATABASE_URL, logger: new Logger(() => () => {}) };
const utils = await makeWorkerUtils(options);
await utils.migrate();

const start = (noop, worker) => run({ ...options, taskList: { noop }, crontab: "", preset: { worker } });
const query = (text) => utils.withPgClient((client) => client.query(text));

async function perSecond(work) {
  const began = performance.now();
  await work();
  return (RUNS / (performance.now() - began)) * 1000;
}

async function throughput() {
  const jobs = Array.from({ length: RUNS }, (_, n) => ({ identifier: "noop", payload: { n } }));
  const enqueued = await perSecond(() => utils.addJobs(jobs));
  await query("ANALYZE");
  let calls = 0;
  const drained = await perSecond(async () => {
    const batches = { localQueue: { size: 5000 }, completeJobBatchDelay: 0, failJobBatchDelay: 0 };
    await start(() => void calls++, { concurrentJobs: 24, maxPoolSize: 25, ...batches });
    while (calls < RUNS) await sleep(1);
    while ((await query("SELECT 1 FROM graphile_worker._private_jobs LIMIT 1")).rowCount) await sleep(5);
  });
  return [drained, enqueued];
}

async function latency() {
  let called;
  await start(() => called(performance.now()), {});
  const latencies = [];
  for (let n = 0; n < 320; n++) {
    await sleep(10);
    const began = performance.now();
    const [at] = await Promise.all([new Promise((resolve) => (called = resolve)), utils.addJob("noop", { n })]);
    latencies.push(at - began);
  }
  return [latencies.slice(20).sort((a, b) => a - b)[296]];
}

console.log(JSON.stringify(await { throughput, latency }[process.argv[2]]()));
process.exit(0);

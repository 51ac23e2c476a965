// Prints one figure: node --expose-gc peers.js (bottleneck | p-queue) (contended | waiter-bytes)
import Bottleneck from "bottleneck";
import PQueue from "p-queue";

const limiters = {
  bottleneck(slots) {
    const limiter = new Bottleneck({ maxConcurrent: slots });
    return { run: (work) => limiter.schedule(work), waiting: () => limiter.counts().QUEUED };
  },
  "p-queue"(slots) {
    const queue = new PQueue({ concurrency: slots });
    return { run: (work) => queue.add(work), waiting: () => queue.size };
  },
};

const workloads = {
  // Millions of calls a second, over about a second.
  async contended(make) {
    const limiter = make(100);
    const began = performance.now();
    let calls = 0;
    const task = async () => {
      while (performance.now() - began < 1000) {
        await limiter.run(() => new Promise(setImmediate));
        calls += 1;
      }
    };
    await Promise.all(Array.from({ length: 1000 }, task));
    return calls / (performance.now() - began) / 1000;
  },

  // Live heap only, which flatters node: the Rust side counts resident memory.
  async "waiter-bytes"(make) {
    const heap = () => (gc(), process.memoryUsage().heapUsed);
    const waiters = 100_000;
    const limiter = make(1);
    const work = () => new Promise(() => {});
    limiter.run(work);
    const before = heap();
    const calls = Array.from({ length: waiters }, () => limiter.run(work));
    await new Promise((resolve) => setTimeout(resolve, 500));
    const bytes = (heap() - before) / calls.length;
    limiter.waiting(); // Keeps the limiter alive across the collection.
    return bytes;
  },
};

const [limiter, workload] = process.argv.slice(2);
console.log(await workloads[workload](limiters[limiter]));
process.exit();

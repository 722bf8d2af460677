import assert from 'node:assert/strict';
import { Queue, Worker } from 'bullmq';
import { waitUntil } from '../support/nodes.js';
import { HOST } from '../support/servers.js';
import type { JobQueue } from './queue.js';

const NAME = 'mail';
const BULK = 1000;
/** Half of the jobs wait in a list, and the others in two sorted sets. */
const OPTIONS = [{}, { priority: 3 }, {}, { delay: 1 }];
/** A job whose hand-over was lost with a proxy is given out again once its lock has run out. */
const RECOVERY = { lockDuration: 20_000, stalledInterval: 2000, maxStalledCount: 100 };

/** Has a worker on each proxy. */
export function bullmq(ports: number[]): JobQueue {
  // By default ioredis fails a command after 20 attempts to connect, and BullMQ then fails the job that it was completing.
  const connections = ports.map((port) => ({
    host: HOST,
    port,
    retryStrategy: () => 100,
    maxRetriesPerRequest: null,
  }));
  const queue = new Queue(NAME, { connection: connections[0] }).on('error', () => {});
  let workers: Worker[] = [];
  let total = 0;

  return {
    name: 'BullMQ',
    keys: ['wait', 'prioritized', 'delayed'].map((name) => `bull:${NAME}:${name}`),
    async fill(jobs) {
      for (; total < jobs; total = Math.min(total + BULK, jobs)) {
        const numbers = Array.from({ length: Math.min(BULK, jobs - total) }, (_, at) => total + at);
        await queue.addBulk(
          numbers.map((number) => ({
            name: 'send',
            data: { number, to: `user${number}@example.com` },
            opts: OPTIONS[number % OPTIONS.length],
          })),
        );
      }
    },
    async work(ran) {
      workers = connections.map((connection) =>
        new Worker(NAME, async (job) => ran(job.data.number), { connection, concurrency: 8, ...RECOVERY }).on(
          'error',
          () => {},
        ),
      );
    },
    whileSafe: (kill) => kill(),
    async finish() {
      const countLeft = () => queue.getJobCountByTypes('waiting', 'prioritized', 'delayed', 'active');
      await waitUntil('BullMQ has no job left', async () => (await countLeft()) === 0);
      // BullMQ fails a job that has run if the script that completes it gets an error.
      const reasons = (await queue.getFailed(0, 9)).map(({ id, failedReason }) => `${id}: ${failedReason}`);
      assert.deepEqual(reasons, [], 'failed jobs');
      assert.equal(await queue.getCompletedCount(), total, 'completed jobs');
      await Promise.all([...workers, queue].map((one) => one.close()));
    },
  };
}

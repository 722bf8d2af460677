import assert from 'node:assert/strict';
import { once } from 'node:events';
import { type AddressInfo, createServer, type Socket } from 'node:net';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { waitUntil } from '../support/nodes.js';
import { launch, type Process, run } from '../support/processes.js';
import { HOST } from '../support/servers.js';
import { connect } from '../support/wire.js';
import type { JobQueue } from './queue.js';

const JOBS_FILE = fileURLToPath(new URL('sidekiq_jobs.rb', import.meta.url));
const KEY = 'queue:default';
const THREADS = 25;

export function sidekiq(port: number): JobQueue {
  const env = { REDIS_URL: `redis://${HOST}:${port}` };
  const reports = createServer();
  let worker: Process;
  let left = 0;
  /** While this is set, it gathers the threads that wait inside a job. */
  let held: Socket[] | undefined;

  return {
    name: 'Sidekiq',
    keys: [KEY],
    async fill(jobs) {
      const { code, stderr } = await run('ruby', [JOBS_FILE, String(jobs)], { env });
      assert.equal(code, 0, stderr);
      left = jobs;
    },
    async work(ran) {
      reports.on('connection', (socket) =>
        createInterface(socket).on('line', (line) => {
          left--;
          ran(Number(line));
          if (held) held.push(socket);
          else socket.write('\n');
        }),
      );
      await once(reports.listen(0, HOST), 'listening');
      const REPORT_PORT = String((reports.address() as AddressInfo).port);
      worker = await launch('sidekiq', ['-r', JOBS_FILE, '-c', String(THREADS)], {
        env: { ...env, REPORT_PORT },
      });
      await once(reports, 'connection');
    },
    // Sidekiq takes a job with BRPOP, and loses it if the reply does not arrive. So its threads are kept inside jobs.
    async whileSafe(kill) {
      const threads: Socket[] = [];
      held = threads;
      await waitUntil(
        'no thread of Sidekiq is taking a job',
        async () => threads.length === THREADS || left <= 0,
      );
      await kill();
      held = undefined;
      for (const socket of threads) socket.write('\n');
    },
    async finish() {
      await worker.stop();
      reports.close();
      const client = await connect(port);
      assert.equal(await client.call('EXISTS', KEY, 'retry', 'dead'), 0, worker.logs());
      client.close();
    },
  };
}

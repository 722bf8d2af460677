// `npm run backlog`: BullMQ and Sidekiq work off a packed backlog while proxies are killed, and must run each job once.
import assert from 'node:assert/strict';
import { setTimeout as sleep } from 'node:timers/promises';
import { Command, Option } from 'commander';
import { infoField } from '../support/modes.js';
import { waitUntil } from '../support/nodes.js';
import { programOf, SERVER_NAMES } from '../support/programs.js';
import { freePort, HOST, runCli, startProxy, startRedis } from '../support/servers.js';
import { connect } from '../support/wire.js';
import { bullmq } from './bullmq.js';
import type { JobQueue } from './queue.js';
import { sidekiq } from './sidekiq.js';

const LIBRARIES = { bullmq, sidekiq: (ports: number[]) => sidekiq(ports[0]) };
/** A run fails once no job has been run for this long. */
const PATIENCE_MS = 120_000;

const options = new Command('npm run backlog --')
  .description('Work off a packed backlog of jobs while proxies are killed. Sidekiq must be installed.')
  .option('--jobs <number>', 'the size of each backlog', Number, 200_000)
  .option('--kills <number>', 'how often a proxy is killed for each', Number, 20)
  .addOption(new Option('--only <library>', 'run one library').choices(Object.keys(LIBRARIES)))
  .addOption(new Option('--server <name>', 'the server to run on').choices(SERVER_NAMES))
  .parse()
  .opts();
const { jobs, kills } = options;

async function workOff(open: (ports: number[]) => JobQueue): Promise<void> {
  const redis = await startRedis({ program: programOf(options.server) });
  const direct = await connect(redis.port);
  const ports = [await freePort(), await freePort()];
  const start = (port: number) =>
    startProxy({ upstream: redis.url, namespaces: ['bull:*', 'queue:*'], listen: `${HOST}:${port}` });
  const proxies = await Promise.all(ports.map(start));
  const queue = open(ports);

  async function runTool(name: string): Promise<void> {
    const { code, stdout, stderr } = await runCli([name, '--config', proxies[0].configFile]);
    assert.equal(code, 0, stdout + stderr);
  }
  async function countHeads(): Promise<number> {
    const types = await direct.callAll(queue.keys.map((key) => ['TYPE', key]));
    return types.filter((type) => type === 'stream').length;
  }

  await queue.fill(jobs);
  await waitUntil('the backlog is packed', async () => {
    await runTool('compact');
    return (await countHeads()) === queue.keys.length;
  });
  const memory = await infoField(direct, 'memory', 'used_memory_human');
  console.log(`${queue.name}: ${jobs} jobs are packed, and Redis uses ${memory}.`);

  const runs = new Uint32Array(jobs);
  let [done, lastRunAt, killsWhilePacked] = [0, Date.now(), 0];
  async function untilDone(count: number): Promise<void> {
    while (done < count) {
      assert.ok(Date.now() - lastRunAt < PATIENCE_MS, `${queue.name} has stopped after ${done} jobs`);
      await sleep(5);
    }
  }
  await queue.work((job) => {
    if (runs[job]++ === 0) done++;
    lastRunAt = Date.now();
  });
  for (let kill = 0; kill < kills; kill++) {
    await untilDone((jobs * (kill + 1)) / (kills + 1));
    if ((await countHeads()) > 0) killsWhilePacked++;
    console.log(`${queue.name}: ${done} jobs have run, and a proxy is killed.`);
    const at = kill % proxies.length;
    await queue.whileSafe(async () => {
      await proxies[at].kill();
      proxies[at] = await start(ports[at]);
    });
  }
  await untilDone(jobs);
  await queue.finish();

  const notOnce = Array.from(runs.entries()).filter(([, count]) => count !== 1);
  assert.deepEqual(notOnce.slice(0, 20), [], 'jobs, and how often each ran');
  assert.ok(2 * killsWhilePacked >= kills, `the backlog was packed at only ${killsWhilePacked} kills`);
  await runTool('verify');
  console.log(
    `${queue.name}: each job ran once. The backlog was packed at ${killsWhilePacked} of ${kills} kills.`,
  );
  direct.close();
  await Promise.all([...proxies, redis].map((server) => server.kill()));
}

for (const [name, open] of Object.entries(LIBRARIES))
  if ((options.only ?? name) === name) await workOff(open);

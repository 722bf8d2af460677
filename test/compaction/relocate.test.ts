import { expect, test } from 'vitest';
import { Pass } from '../../dist/compaction/pass.js';
import { PlannerThread } from '../../dist/compaction/planner-thread.js';
import { relocateShards } from '../../dist/compaction/relocate.js';
import { Schedule } from '../../dist/compaction/schedule.js';
import { unpaced } from '../../dist/maintenance/pace.js';
import { Skips } from '../../dist/maintenance/skips.js';
import { ownClient } from '../faults/fixtures.js';
import { passOf } from '../support/compaction.js';
import { asMember } from '../support/maintenance.js';
import { physicalKeys } from '../support/physical.js';
import { numbered } from '../support/samples.js';
import { started } from '../support/scenarios.js';
import { startRedis, TINY_SHARDS } from '../support/servers.js';

const FILLERS = 400_000;
const LEAST_BYTES = 2 ** 21;

/** What packing does to a large database: each shard is made in the place of a key, and all other keys go. */
const SCATTER = `
local each = math.floor(${FILLERS} / #KEYS)
for index, key in ipairs(KEYS) do
  local bytes, expiresAt = redis.call('DUMP', key), math.max(redis.call('PEXPIRETIME', key), 0)
  redis.call('DEL', key)
  local fillers = {}
  for at = 1, each do fillers[at] = 'filler:' .. (index - 1) * each + at - 1 end
  redis.call('DEL', unpack(fillers))
  redis.call('RESTORE', key, expiresAt, bytes, 'ABSTTL')
end`;

test('making shards anew frees the pages that they are scattered over, and changes no data', async () => {
  const redis = await started(startRedis({ args: TINY_SHARDS }));
  const direct = await ownClient(redis.port);
  async function slackNow(): Promise<number> {
    const info = await direct.call<string>('INFO', 'memory');
    const figure = (name: string) => Number(new RegExp(`allocator_${name}:(\\d+)`).exec(info)?.[1]);
    return figure('active') - figure('allocated');
  }
  await direct.pipeline(
    numbered('ns:', 2000).map((key, index) =>
      index % 2 ? ['HSET', key, 'id', index] : ['SET', key, index, 'EX', 3600],
    ),
  );
  await asMember(redis.url, ['ns:*'], async (member) => {
    await passOf(member);
    const keys = await physicalKeys(direct);
    const contents = () => direct.callAll([['DEBUG', 'DIGEST'], ...keys.map((key) => ['PEXPIRETIME', key])]);
    const [before, usual] = [await contents(), await slackNow()];
    await direct.call('DEBUG', 'POPULATE', FILLERS - (FILLERS % keys.length), 'filler');
    await direct.call('EVAL', SCATTER, keys.length, ...keys);
    await expect.poll(slackNow).toBeGreaterThan(usual + LEAST_BYTES);
    const added = (await slackNow()) - usual;

    const options = { background: false, pace: unpaced, onProgress() {} };
    const pass = new Pass(options, new PlannerThread(64), new Schedule(), new Skips());
    await relocateShards(pass, [{ engine: member.engines[0], ref: { db: 0 } }], LEAST_BYTES);
    expect(await contents()).toEqual(before);
    await expect.poll(slackNow).toBeLessThan(usual + added * 0.75);
  });
});

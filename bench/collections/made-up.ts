// A leaderboard and a queue of any size, made up from a seed, in a plain Redis and in a compacted one.
import { copyFileSync, existsSync, mkdirSync } from 'node:fs';
import { join, resolve } from 'node:path';
import { scratchDir } from '../../test/support/scratch.js';
import { ask, type Exchange, generate, stream } from '../support/connection.js';
import { assertPacked } from '../support/contenders.js';
import { random } from '../support/data.js';
import { figure, progress } from '../support/report.js';
import type { Settings } from '../support/section.js';
import { compact, type SingleUpstream, startSingle } from '../support/upstream.js';

const ENTRIES_A_WRITE = 1000;
/** Scores are this far apart on average at any size, so that an increment passes as many players. */
export const POINTS_A_RANK = 10;

export const player = (id: number): string => `player:${id}`;
export const task = (id: number): string => `{"task":"resize","image":${random(id, 2) % 1e7}}`;
export const scoreOf = (id: number, entries: number): string =>
  String(random(id, 3) % (POINTS_A_RANK * entries));

export type MadeUpKey = 'board' | 'queue';

function* fill(key: MadeUpKey, entries: number): Generator<Exchange> {
  for (let first = 0; first < entries; first += ENTRIES_A_WRITE) {
    const ids = [...generate(Math.min(ENTRIES_A_WRITE, entries - first), (at) => first + at)];
    if (key === 'queue') yield [['RPUSH', key, ...ids.map(task)]];
    else yield [['ZADD', key, ...ids.flatMap((id) => [scoreOf(id, entries), player(id)])]];
  }
}

export interface Pair {
  plain: SingleUpstream;
  packed: SingleUpstream;
}

/** Both servers start from snapshots, which are made only if `--snapshots` has none from an earlier run. */
export async function startPair(key: MadeUpKey, entries: number, { snapshots }: Settings): Promise<Pair> {
  const dir = resolve(snapshots ?? scratchDir());
  const [plainFile, packedFile] = ['plain', 'packed'].map((form) => `${key}-${entries}-${form}.rdb`);
  if (!existsSync(join(dir, packedFile))) {
    const workDir = scratchDir();
    const redis = await startSingle(['--dir', workDir]);
    const saveAs = async (file: string): Promise<void> => {
      await ask(redis.port, 'SAVE');
      copyFileSync(join(workDir, 'dump.rdb'), join(dir, file));
    };
    mkdirSync(dir, { recursive: true });
    await stream(redis.port, fill(key, entries));
    await saveAs(plainFile);
    progress(`filled a ${key} of ${figure(entries)}`);
    await compact(redis, [key]);
    await saveAs(packedFile);
    progress('compacted');
    await redis.stop();
  }
  const load = (file: string): Promise<SingleUpstream> => startSingle(['--dir', dir, '--dbfilename', file]);
  const [plain, packed] = await Promise.all([load(plainFile), load(packedFile)]);
  await assertPacked(packed, [key]);
  return { plain, packed };
}

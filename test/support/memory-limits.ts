// Sets a server's maxmemory by what it uses now.
import { createHash } from 'node:crypto';
import { expect } from 'vitest';
import { infoNumber } from '../../src/common/info.js';
import { ask } from '../faults/helpers.js';

export const KB = 1024;
/** The room that a proxy keeps free grows with `maxmemory`, so a few keys share that with a long script. */
const BALLAST = `-- ${'.'.repeat(8000 * KB)}`;
const BALLAST_DIGEST = createHash('sha1').update(BALLAST).digest('hex');

export async function statistic(port: number, name: string): Promise<number> {
  return infoNumber(String(await ask(port, [['INFO']])), name);
}

export async function setMaxmemory(port: number, bytes: number): Promise<void> {
  expect(await ask(port, [['CONFIG', 'SET', 'maxmemory', bytes]])).toEqual(['OK']);
}

export async function leaveRoom(port: number, bytes: number): Promise<number> {
  const limit = (await statistic(port, 'used_memory')) + bytes;
  await setMaxmemory(port, limit);
  return limit;
}

/** Sets `maxmemory` so that a proxy begins to evict after this many more bytes. Returns the memory used by then. */
export async function evictAfter(port: number, bytes: number): Promise<number> {
  const [info, [hasBallast]] = (await ask(port, [
    ['INFO', 'server'],
    ['SCRIPT', 'EXISTS', BALLAST_DIGEST],
    // It would take 24 KB for each command that is new.
    ['CONFIG', 'SET', 'latency-tracking', 'no'],
  ])) as [string, number[]];
  if (!hasBallast) await ask(port, [['SCRIPT', 'LOAD', BALLAST]]);
  const used = (await statistic(port, 'used_memory')) + bytes;
  const countsGarbage = /valkey/.test(info) || !/redis_version:7\.[02]\./.test(info);
  await setMaxmemory(port, used + (countsGarbage ? 2048 * KB : Math.round(used / 31)));
  return used;
}

/**
 * Returns a function that gives `used_memory` without the garbage of the libraries' Lua heap, which Redis counts from 7.4
 * on. Call this while Redis has room.
 */
export async function memoryGauge(port: number): Promise<() => Promise<number>> {
  const collect =
    "{ function_name = 'collect', callback = function() collectgarbage() end, flags = { 'no-writes' } }";
  await ask(port, [['FUNCTION', 'LOAD', `#!lua name=gauge\nredis.register_function${collect}`]]);
  return async () => {
    expect(await ask(port, [['FCALL', 'collect', 0]])).toEqual([null]);
    return statistic(port, 'used_memory');
  };
}

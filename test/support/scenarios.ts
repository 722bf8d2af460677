// What must hold on every kind of upstream.

import { setTimeout as delay } from 'node:timers/promises';
import { expect, onTestFinished } from 'vitest';
import { ownClient } from '../faults/fixtures.js';
import type { Node } from './nodes.js';
import { PHYSICAL_PREFIX } from './physical.js';
import { numbered } from './samples.js';
import { type ProxyServer, runCli } from './servers.js';
import type { Command, Value, WireClient } from './wire.js';

/** Stops the servers when the test ends. */
export async function started<T extends { stop(): Promise<unknown> }>(starting: Promise<T>): Promise<T> {
  const servers = await starting;
  onTestFinished(async () => void (await servers.stop()));
  return servers;
}

export async function expectTool(...args: string[]): Promise<string> {
  const { code, stdout, stderr } = await runCli(args);
  expect(code, `${args[0]}: ${stdout}${stderr}`).toBe(0);
  return stdout;
}

/** The keys that are really on the nodes. */
export async function keysOn(nodes: Pick<Node, 'admin'>[]): Promise<string[]> {
  const keys = await Promise.all(nodes.map(({ admin }) => admin.keysBuffer('*')));
  return keys.flat().map((key) => key.toString('latin1'));
}

export interface Sample {
  /** Strings, a hash and a set for each hash tag, all in the namespace `ns:*`. */
  keys: string[];
  write(client: WireClient): Promise<void>;
  expectIn(client: WireClient): Promise<void>;
}

/** Data that is packed under `TINY_SHARDS`. */
export function sampleOf(tags: string[]): Sample {
  const members = numbered('', 60);
  const strings = tags.flatMap((tag) => numbered(`ns:{${tag}}`, 100));
  const [hashes, sets] = ['hash', 'set'].map((name) => tags.map((tag) => `ns:{${tag}}${name}`));
  return {
    keys: [...strings, ...hashes, ...sets],
    async write(client) {
      const replies = await client.callAll([
        ...strings.map((key) => ['SET', key, `value of ${key}`]),
        ...hashes.map((key) => ['HSET', key, ...members.flatMap((field) => [field, `v${field}`])]),
        ...sets.map((key) => ['SADD', key, ...members]),
      ]);
      expect(new Set(replies)).toEqual(new Set(['OK', members.length]));
    },
    async expectIn(client) {
      const reads: [Command, Value][] = [
        ...strings.map((key): [Command, Value] => [['GET', key], `value of ${key}`]),
        ...hashes.map((key): [Command, Value] => [['HMGET', key, ...members], members.map((m) => `v${m}`)]),
        ...sets.map((key): [Command, Value] => [['SMISMEMBER', key, ...members], members.map(() => 1)]),
      ];
      expect(await client.callAll(reads.map(([command]) => command))).toEqual(
        reads.map(([, reply]) => reply),
      );
    },
  };
}

/** Runs every tool on a sample that was written through the proxy, and stops the proxy in order to eject. */
export async function expectToolsWork(
  { proxy, client, sample }: { proxy: ProxyServer; client: WireClient; sample: Sample },
  primaries: Pick<Node, 'admin'>[],
): Promise<void> {
  const config = ['--config', proxy.configFile];
  await expectTool('compact', ...config);
  expect((await keysOn(primaries)).filter((key) => sample.keys.includes(key)).length).toBeLessThan(
    sample.keys.length / 10,
  );
  await sample.expectIn(client);
  const [status] = await Promise.all([expectTool('status', ...config), expectTool('verify', ...config)]);
  expect(status).toContain('ns:*');

  await proxy.stop();
  await expectTool('eject', ...config, 'ns:*');
  const left = await keysOn(primaries);
  expect(left.filter((key) => key.startsWith('ns:'))).toEqual(expect.arrayContaining(sample.keys));
  expect(left.filter((key) => key.startsWith(PHYSICAL_PREFIX))).toEqual([]);
}

/**
 * Sends writes that each add 1 to a field of their own, kills a primary under them, and goes on until writes
 * succeed again. Replication is asynchronous, so the last writes before the kill may be lost, but none may count twice.
 */
export async function expectNoDoubleWrites(
  port: number,
  key: string,
  kill: () => Promise<unknown>,
): Promise<void> {
  let sent = 0;
  let killed = false;
  const acknowledged = { before: [] as number[], after: [] as number[] };
  const deadline = Date.now() + 60_000;

  async function write(): Promise<void> {
    let client = await ownClient(port);
    while (acknowledged.after.length < 100 && Date.now() < deadline) {
      const list = killed ? acknowledged.after : acknowledged.before;
      const fields = [sent++, sent++, sent++, sent++];
      const replies = await client
        .callAll(fields.map((field) => ['HINCRBY', key, field, 1]))
        .catch(() => null);
      // A worker would quit on an error of the proxy's own.
      expect(String(replies)).not.toContain('-ERR');
      list.push(...fields.filter((_, at) => typeof replies?.[at] === 'number'));
      if (!replies?.every((reply) => typeof reply === 'number')) await delay(50);
      if (!replies) client = await ownClient(port);
    }
  }

  async function interrupt(): Promise<void> {
    await expect.poll(() => acknowledged.before.length, { interval: 5 }).toBeGreaterThan(100);
    await kill();
    killed = true;
  }

  await Promise.all([write(), write(), write(), interrupt()]);
  expect(acknowledged.after.length).toBeGreaterThanOrEqual(100);
  const client = await ownClient(port);
  expect(new Set(await client.call<string[]>('HVALS', key))).toEqual(new Set(['1']));
  expect(await client.call('HMGET', key, ...acknowledged.after)).toEqual(acknowledged.after.map(() => '1'));
}

/** Waits until the replica has all that the primary has now. */
export async function replicated(primary: Node, replica: Node): Promise<void> {
  const offsetOf = async ({ admin }: Node) =>
    Number(/master_repl_offset:(\d+)/.exec(await admin.info())?.[1]);
  const offset = await offsetOf(primary);
  await expect.poll(() => offsetOf(replica)).toBeGreaterThanOrEqual(offset);
}

// Servers and clients that end with the test that made them.

import { pino } from 'pino';
import { expect, onTestFinished } from 'vitest';
import { knownClients } from '../../dist/config/values.js';
import { Member } from '../../dist/engine/member.js';
import { Topology } from '../../dist/upstream/topology.js';
import { figureOf } from '../support/figures.js';
import { type ProxyConfig, startProxy, startRedis } from '../support/servers.js';
import { type Command, connect, plain, type Reply, type WireClient } from '../support/wire.js';
import { Relay } from './relay.js';

export const quiet = pino({ level: 'silent' });
/** For a member in the test's own process. launch() gives the same setting to the others. */
export const EVERY_CLIENT = knownClients.parse(['*']);

export async function ownRedis(...args: string[]) {
  const redis = await startRedis({ args });
  onTestFinished(async () => void (await redis.kill()));
  return redis;
}

/** A proxy for `user:*`, unless the settings say otherwise. */
export async function ownProxy(upstream: string, settings: Partial<ProxyConfig> = {}) {
  const proxy = await startProxy({ upstream, namespaces: ['user:*'], ...settings });
  onTestFinished(async () => void (await proxy.kill()));
  return proxy;
}

/** A member that sends a heartbeat only when it is told to. */
export async function ownMember(url: string) {
  const topology = await Topology.discover({ upstream: url }, quiet);
  onTestFinished(() => topology.close());
  const member = new Member(topology, quiet);
  member.directClients.known = EVERY_CLIENT;
  return member;
}

export async function ownRelay(target: number): Promise<Relay> {
  const relay = await Relay.start(target);
  onTestFinished(() => relay.stop());
  return relay;
}

export async function ownClient(target: number | string, password?: string): Promise<WireClient> {
  const client = await connect(target);
  onTestFinished(() => client.close());
  if (password) expect(await client.call('AUTH', password)).toBe('OK');
  return client;
}

/** Drops what may differ between two servers: HELLO's details, and the digest in a script's error. */
function comparable(reply: Reply): Reply {
  const { type, value } = reply;
  if (typeof value === 'string') return { type, value: value.replace(/ script: [0-9a-f]{40}.*/, '') };
  if (value === null) return reply;
  return { type, value: value[0]?.value === 'server' ? 'HELLO' : value.map(comparable) };
}

/** A connection to the proxy and one to the oracle, which are sent the same commands. */
export async function ownTwins(proxyPort: number, oraclePort: number) {
  const [client, oracle] = await Promise.all([ownClient(proxyPort), ownClient(oraclePort)]);

  /** Sends commands one at a time and expects equal replies. Returns the last. */
  async function same(...commands: Command[]) {
    let last: unknown;
    for (const command of commands) {
      const [actual, expected] = await Promise.all([client.send(...command), oracle.send(...command)]);
      expect(comparable(actual), command.join(' ')).toEqual(comparable(expected));
      last = plain(actual);
    }
    return last;
  }

  return { client, oracle, same };
}

/** Commands written one a line, with arguments that hold no space. */
export function lines(text: string): Command[] {
  return text
    .trim()
    .split(/\s*[\n;]\s*/)
    .map((line) => line.split(' '));
}

/** A pause of writes also blocks Shardlet's own, so there may be more. */
export async function untilBlocked(direct: WireClient, count = 1) {
  await expect.poll(() => figureOf(direct, 'blocked_clients')).toBeGreaterThanOrEqual(count);
}

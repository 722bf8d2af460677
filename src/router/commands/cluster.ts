import { createHash, randomInt } from 'node:crypto';
import { needsSync } from '../../engine/errors.js';
import type { Frame } from '../../resp/frame.js';
import { elementsOf, isError, numberOf, textOf } from '../../resp/replies.js';
import { array, bulk, error, integer, map, nil, verbatim, type Word } from '../../resp/values.js';
import { callOfHandler } from '../../rewrite/handler-call.js';
import { countIn } from '../../rewrite/key-specs.js';
import { SLOT_COUNT } from '../../upstream/locator.js';
import { type Client, errorReply } from '../client/client.js';
import { Attempts } from '../retrying/attempts.js';
import { KEYS_A_CALL } from './keys.js';
import { withoutKeys } from './send.js';
import { ownAddress } from './server.js';
import type { Wait } from './special.js';

const LAST_SLOT = SLOT_COUNT - 1;

/** To a cluster-aware client, the proxy is a Cluster of one node. */
function nodeId(client: Client): string {
  return createHash('sha1')
    .update(JSON.stringify(ownAddress(client)))
    .digest('hex');
}

export function myId(client: Client): Wait {
  return client.reply(bulk(nodeId(client)));
}

export function slots(client: Client): Wait {
  const { host, port } = ownAddress(client);
  const node = array([bulk(host), integer(port), bulk(nodeId(client)), map({}, client.session.protocol)]);
  return client.reply(array([array([integer(0), integer(LAST_SLOT), node])]));
}

export function shards(client: Client): Wait {
  const { host, port } = ownAddress(client);
  const { protocol } = client.session;
  const node = {
    id: bulk(nodeId(client)),
    ['encrypted' in client.socket ? 'tls-port' : 'port']: integer(port),
    ip: bulk(host),
    endpoint: bulk(host),
    role: bulk('master'),
    'replication-offset': integer(0),
    health: bulk('online'),
  };
  return client.reply(
    array([
      map({ slots: array([integer(0), integer(LAST_SLOT)]), nodes: array([map(node, protocol)]) }, protocol),
    ]),
  );
}

export function nodes(client: Client): Wait {
  const { host, port } = ownAddress(client);
  return client.reply(
    verbatim(
      `${nodeId(client)} ${host}:${port}@0 myself,master - 0 0 1 connected 0-${LAST_SLOT}\n`,
      client.session.protocol,
    ),
  );
}

/** A reply that ends a walk over slots. */
class Stop extends Error {
  constructor(readonly reply: Buffer) {
    super();
  }
}

/** One step of the engine's SLOTS from `first`, once that slot is stable: the next slot, and what was found. */
async function step(client: Client, first: number, last: number, words: Word[]): Promise<[number, Buffer]> {
  const { hub, session } = client;
  const attempts = new Attempts(client);
  for (;;) {
    const node = hub.nodes.at(first);
    const permit = await node.gate
      .emptyPermit()
      .catch((cause) => Promise.reject(new Stop(errorReply(cause))));
    const call = callOfHandler(hub.member.id, 0, ['SLOTS', first, last, ...words]);
    const reply = await session
      .engineLink(node)
      .ask(permit, call)
      .finally(() => permit.release());
    const result = isError(reply) ? reply : elementsOf(reply)[0];
    if (isError(result) && !needsSync(textOf(result))) throw new Stop(result);
    const [next, found] = isError(result) ? [] : elementsOf(result);
    if (next && numberOf(next) > first) return [numberOf(next), found];
    const tooLate = await attempts.next(next ? 'TRYAGAIN ' : textOf(result));
    if (tooLate) throw new Stop(tooLate);
  }
}

async function allSteps(client: Client, first: number, last: number, words: Word[]): Promise<Buffer[]> {
  const parts: Buffer[] = [];
  for (let slot = first; slot <= last; ) {
    const [next, found] = await step(client, slot, last, words);
    parts.push(found);
    slot = next;
  }
  return parts;
}

/** Makes a command of a walk over slots. */
function walking(walk: (client: Client, frame: Frame) => Promise<Buffer>) {
  return async (client: Client, frame: Frame): Promise<void> => {
    const kept = frame.keep();
    await client.settle();
    client.reply(
      await walk(client, kept).catch((cause) =>
        cause instanceof Stop ? cause.reply : Promise.reject(cause),
      ),
    );
  };
}

async function keysIn(client: Client, first: number, last: number, pattern: Word): Promise<Buffer[]> {
  return (await allSteps(client, first, last, ['SCAN', 0, 'MATCH', pattern, 'COUNT', KEYS_A_CALL])).flatMap(
    elementsOf,
  );
}

async function sizeOf(client: Client, first: number, last: number): Promise<Buffer> {
  return integer(
    (await allSteps(client, first, last, ['DBSIZE'])).reduce((total, part) => total + numberOf(part), 0),
  );
}

/** The cursor is the next slot. A step takes whole slots, so neither migration nor packing can hide a key from it. */
export const scan = walking(async (client, frame) => {
  if (!/^\d{1,20}$/.test(frame.word(1))) return error('ERR invalid cursor');
  const [next, keys] = await step(client, Math.min(Number(frame.word(1)), LAST_SLOT), LAST_SLOT, [
    'SCAN',
    0,
    ...frame.slices(2),
  ]);
  return array([bulk(next % SLOT_COUNT), keys]);
});

/** Valkey's CLUSTERSCAN is that SCAN, which SLOT may confine to one slot. */
export const clusterScan = walking(async (client, frame) => {
  const cursor = countIn(frame.word(1)) ?? SLOT_COUNT;
  if (cursor > LAST_SLOT) return error('ERR Invalid cursor');
  const options: Word[] = [];
  let slot: number | undefined;
  for (let at = 2; at < frame.count; at += 2) {
    if (at + 1 === frame.count) return error('ERR syntax error');
    if (frame.option(at) !== 'slot') options.push(frame.slice(at), frame.slice(at + 1));
    else if (slot !== undefined) return error('ERR SLOT option can only be specified once');
    else slot = countIn(frame.word(at + 1)) ?? SLOT_COUNT;
    if (slot !== undefined && slot > LAST_SLOT) return error('ERR Invalid or out of range slot');
  }
  const [next, keys] = await step(client, slot ?? cursor, slot ?? LAST_SLOT, ['SCAN', 0, ...options]);
  return array([bulk(slot === undefined ? next % SLOT_COUNT : 0), keys]);
});

export const keys = walking(async (client, frame) =>
  array(await keysIn(client, 0, LAST_SLOT, frame.slice(1))),
);

export const dbSize = walking((client) => sizeOf(client, 0, LAST_SLOT));

export const randomKey = walking(async (client) => {
  const start = randomInt(SLOT_COUNT);
  for (let passed = 0; passed < SLOT_COUNT; ) {
    const slot = (start + passed) % SLOT_COUNT;
    const [next, found] = await step(client, slot, LAST_SLOT, ['SCAN', 0, 'COUNT', 1]);
    if (numberOf(found) > 0) return elementsOf(found)[randomInt(numberOf(found))];
    passed += next - slot;
  }
  return nil(client.session.protocol);
});

/** CLUSTER COUNTKEYSINSLOT and GETKEYSINSLOT. */
export const keysInSlot = walking(async (client, frame) => {
  const slot = countIn(frame.word(2)) ?? SLOT_COUNT;
  const most = frame.count === 3 ? 0 : countIn(frame.word(3));
  if (slot > LAST_SLOT || most === undefined)
    return client.session.link(client.hub.nodes.home).tell(withoutKeys(client, frame));
  return frame.count === 3
    ? sizeOf(client, slot, slot)
    : array((await keysIn(client, slot, slot, '*')).slice(0, most));
});

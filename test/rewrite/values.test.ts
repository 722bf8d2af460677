import { afterAll, beforeAll, expect, test } from 'vitest';
import type { CommandInfo } from '../../src/rewrite/command.js';
import { valueReaders } from '../../src/rewrite/readers/general.js';
import { rewrites } from '../../src/rewrite/rewrites.js';
import { Random } from '../support/differential/random.js';
import { Reads } from '../support/reads.js';
import { type Stack, withStack } from '../support/stack.js';
import { type Command, isError, type Reply, type WireClient } from '../support/wire.js';

const SEED = Number(process.env.SEED ?? 1);
const TRIES = Number(process.env.TRIES ?? 60);
const [PACKED, PLAIN] = ['ns:packed:', 'ns:plain:'];
const LARGE = ['ns:big:set', 'ns:big:hash', 'ns:big:bitmap', 'ns:large:zset', 'outside:set', 'ns:stream'];

const reads = new Reads(new Random(SEED));
const members = Array.from({ length: 600 }, (_, index) => `m${index}`);
let stack: Stack;
const clients = {} as Record<2 | 3, [ours: WireClient, oracle: WireClient]>;
const known = new Set<string>();

let finish = (): void => {};
let stopped: Promise<void>;

beforeAll(async () => {
  stack = await new Promise<Stack>((resolve, reject) => {
    stopped = withStack({ proxies: 1 }, (started) => {
      resolve(started);
      return new Promise((done) => {
        finish = done;
      });
    }).catch(reject);
  });
  const twin = await stack.twin();
  await twin.check(
    ...reads.data(PACKED),
    ['SADD', 'ns:big:set', ...members],
    ['HSET', 'ns:big:hash', ...members.flatMap((member) => [member, member])],
    ['SETBIT', 'ns:big:bitmap', 2 ** 20, 1],
    ['SETBIT', 'ns:big:bitmap', 9, 1],
    ['SADD', 'outside:set', ...members],
    ['XADD', 'ns:stream', '1-1', 'field', 'value'],
  );
  await stack.pack();
  await twin.check(...reads.data(PLAIN), [
    'ZADD',
    'ns:large:zset',
    ...members.flatMap((member, at) => [at / 3, member]),
  ]);
  await stack.dropPins();
  // A few values do not get smaller, and stay plain.
  expect(await stack.direct.call('EXISTS', ...Reads.keysOf(PACKED))).toBeLessThan(5);
  expect(await stack.direct.callAll(LARGE.slice(0, 3).map((key) => ['TYPE', key]))).toEqual(
    Array(3).fill('stream'),
  );
  for (const server of [stack.direct, stack.reference])
    await server.call('CONFIG', 'SET', 'min-replicas-to-write', 1);
  for (const protocol of [2, 3] as const) {
    const pair: WireClient[] = [];
    await stack.compare(async (open) => {
      pair.push(await open(0, protocol));
      // A tracking client's keys never count as hot, so they get no pins, and the plain ones too stay with the engine.
      return pair[pair.length - 1].call('CLIENT', 'TRACKING', 'ON', 'OPTIN');
    });
    clients[protocol] = [pair[0], pair[1]];
  }
  for (const [name] of await stack.reference.call<[string][]>('COMMAND')) known.add(name);
});

afterAll(() => {
  finish();
  return stopped;
});

function chunks(replies: Reply[], width: number): string[] {
  return replies
    .flatMap((_, at) => (at % width ? [] : [JSON.stringify(replies.slice(at, at + width))]))
    .sort();
}

/** A reply without what Redis leaves unspecified. */
function comparable([name, ...words]: Command, reply: Reply): unknown {
  const { type, value } = reply;
  if (isError(reply) || value === null) return reply;
  // A hash table's order is random, and so are the bytes of its dump, which another test restores.
  if (name === 'dump') return ['\x02', '\x04'].includes(value[0] as string) ? value[0] : reply;
  if (/rand/.test(String(name)))
    return JSON.stringify(reply, (key, one) => (key === 'value' && typeof one === 'string' ? '' : one));
  // Where scores differ, a range of names depends on the levels that a skip list has drawn.
  if (/lex/i.test([name, ...words].join()) && /(zset|places5)5?$/.test(String(words[0]))) return type;
  // Such a key's members are all in one place, and COUNT may choose any of them.
  if (/^geo[rs]/.test(String(name)) && !String(words[0]).includes('places')) return type;
  // A pattern with no star leaves a set in its own order.
  if (name === 'sort_ro' && words.includes('BY') && !String(words[words.indexOf('BY') + 1]).includes('*'))
    return type;
  if (!Array.isArray(value)) return reply;
  const isWholeScan = words[1] === 0 && !/big|outside|large/.test(String(words[0]));
  if (/scan$/.test(String(name))) return isWholeScan ? chunks(value[1].value as Reply[], 1) : type;
  return /^(s(members|inter|union|diff)|h(getall|keys|vals))$/.test(String(name))
    ? [type, chunks(value, 1)]
    : reply;
}

async function expectAlike(commands: Command[]): Promise<Reply[]> {
  let expected: Reply[] = [];
  for (const protocol of [2, 3] as const) {
    const [ours, theirs] = await Promise.all(clients[protocol].map((client) => client.pipeline(commands)));
    const differences = commands.flatMap((command, at) => {
      const [a, b] = [ours, theirs].map((replies) =>
        JSON.stringify(comparable(command, replies[at])).replace(/\\?"(type|value)\\?":/g, ''),
      );
      const from = Math.max([...a].findIndex((letter, index) => letter !== b[index]) - 60, 0);
      return a === b
        ? []
        : [`RESP${protocol} ${command.join(' ')}: ${a.substr(from, 160)} for ${b.substr(from, 160)}`];
    });
    expect(differences.slice(0, 2), `seed ${SEED}`).toEqual([]);
    expected = theirs;
  }
  return expected;
}

const NAMES = [...reads.forms(PACKED, LARGE).keys()];

test('each read of the server that takes keys has a way that needs no write, and is tried here', async () => {
  const infos = await stack.reference.call<CommandInfo[]>('COMMAND');
  const names = infos
    .flatMap((info) => [info, ...info[9]])
    .filter(
      ([, , flags, , , , , , keySpecs]) =>
        flags.includes('readonly') && keySpecs.some((spec) => !String(spec).includes('not_key')),
    )
    .filter(([name, , flags]) => !flags.includes('module') && !/^(eval|fcall)/.test(name))
    .map(([name]) => name);
  expect(names.length).toBeGreaterThan(70);
  expect(names.filter((name) => !valueReaders.has(name) && !rewrites.get(name)?.onPacked)).toEqual([]);
  expect([...valueReaders.keys()].filter((name) => !NAMES.includes(name))).toEqual([]);
});

// PFCOUNT comes last, since on the oracle it stores its count in the string.
test.each([...NAMES].sort((a, b) => Number(a === 'pfcount') - Number(b === 'pfcount')))(
  '%s answers as Redis does, while Redis refuses writes',
  async (name) => {
    const commands = [PACKED, PACKED, PLAIN].flatMap((prefix) => {
      const form = reads
        .forms(prefix, name.startsWith('x') ? ['ns:big:set'] : LARGE)
        .get(name) as () => Command;
      return Array.from({ length: TRIES / 3 }, (): Command => [...name.split('|'), ...form()]);
    });
    const replies = await expectAlike(commands);
    if (known.has(name) && !name.startsWith('x'))
      expect(replies.filter((reply) => !isError(reply)).length).toBeGreaterThan(TRIES / 10);
  },
);

// The encoder, the TypeScript decoder and the Lua decoder must agree on every value, and on what is damage.
import { readFileSync } from 'node:fs';
import { gzipSync } from 'node:zlib';
import CRC32 from 'crc-32';
import fc from 'fast-check';
import { beforeAll, describe, expect, test } from 'vitest';
import { bufferOf } from '../../src/common/bytes.js';
import { Failure } from '../../src/common/failure.js';
import { Coding } from '../../src/format/codings/coding.js';
import { trainCoding } from '../../src/format/codings/train.js';
import {
  Items,
  MAX_RECORD_BYTES,
  MAX_RECORD_ITEMS,
  VALUE_TYPES,
  type ValueType,
} from '../../src/format/items.js';
import { startRedis } from '../support/servers.js';
import { connect, type WireClient } from '../support/wire.js';

const SEED = Number(process.env.CODINGS_SEED ?? 1);
const DAMAGED = 'ERR Shardlet: a packed record is damaged';
const read = (path: string) => readFileSync(new URL(path, import.meta.url), 'latin1');
// On one line and without comments, as the bundler links it.
const CODEC = read('../../lua/codings/codec.lua')
  .replace(/^\s*--.*$/gm, '')
  .replace(/\s*\n\s*/g, ' ');
const SCRIPT = `local codec = (function() ${CODEC} end)()
  local function attempt(body)
    local coding = #ARGV[1] == 1 and codec.untrained(tonumber(ARGV[1])) or codec.open(ARGV[1])
    return codec.decode(coding, 'abc' .. body, 4)
  end
  local results = {}
  for at = 2, #ARGV do
    local _, result = pcall(attempt, ARGV[at])
    results[at - 1] = type(result) == 'table' and result.err or result
  end
  return results`;

let redis: WireClient;

beforeAll(async () => {
  const server = await startRedis();
  redis = await connect(server.port);
  return async () => {
    redis.close();
    await server.kill();
  };
});

const itemsOf = (words: string[]) => Items.of(words.map(bufferOf));
const sample = <T>(values: fc.Arbitrary<T>, numRuns: number, seed = SEED) =>
  fc.sample(values, { numRuns, seed });

function inLua(coding: Coding | Buffer, bodies: Buffer[]) {
  let stored = (coding instanceof Coding ? coding.bytes : coding).toString('latin1');
  if (coding instanceof Coding && coding === Coding.untrained(coding.type))
    stored = String(VALUE_TYPES.indexOf(coding.type));
  return redis.call<(string[] | string)[]>(
    'EVAL',
    SCRIPT,
    0,
    stored,
    ...bodies.map((body) => body.toString('latin1')),
  );
}

function inTypeScript(coding: Coding, body: Buffer) {
  try {
    const around = Buffer.concat([Buffer.of(255), body, Buffer.alloc(body.length % 5, 255)]);
    return coding.decode(around, 1, 1 + body.length).words;
  } catch (error) {
    if (!(error instanceof Failure)) throw error;
    return `ERR Shardlet: ${error.message}`;
  }
}

function expected(type: ValueType, words: string[]) {
  if (type !== 'set' || !words.every((word) => /^(0|-?[1-9]\d{0,19})$/.test(word))) return words;
  return words.toSorted((a, b) => Number(BigInt(a) - BigInt(b)));
}

async function expectRoundTrips(coding: Coding, values: string[][]) {
  const bodies = values.map((words) => coding.encode(itemsOf(words)));
  const wanted = values.map((words) => expected(coding.type, words));
  expect(bodies.map((body) => inTypeScript(coding, body))).toEqual(wanted);
  expect(await inLua(coding, bodies)).toEqual(wanted);
  const grown = values.filter((words, at) => {
    const stored = words.reduce((size, { length }) => size + length + (length < 2 ** 14 ? 2 : 3), 1);
    return bodies[at].length > (coding.type === 'string' ? words[0].length + 1 : stored);
  });
  expect(grown).toEqual([]);
  return bodies;
}

function noise(length: number, seed = 1) {
  let state = seed;
  const bytes = Buffer.alloc(length).map(() => {
    state = (state * 48_271) % 2_147_483_647;
    return state >> 8;
  });
  return Buffer.from(bytes).toString('latin1');
}

const word = fc.constantFrom(
  ...'red green blue amber violet caf\xc3\xa9 north south east west yes no'.split(' '),
);
const id = fc.integer({ min: 1, max: 5_000_000 }).map(String);
const price = fc.integer({ min: -99_999, max: 99_999 }).map((cents) => (cents / 100).toFixed(2));
const time = fc.integer({ min: 1_790_000_000, max: 1_800_000_000 }).map(String);
const document = fc
  .tuple(id, fc.array(word, { maxLength: 6 }), price)
  .map(([id, tags, price]) => JSON.stringify({ id, link: `https://example.com/items/${id}`, tags, price }));
const rows = (...columns: fc.Arbitrary<string>[]) =>
  fc.array(fc.tuple(...columns), { minLength: 1, maxLength: 20 }).map((all) => all.flat());
const hashOf = (fields: Record<string, fc.Arbitrary<string>>, requiredKeys = Object.keys(fields)) =>
  fc.record(fields, { requiredKeys }).map((hash) => Object.entries(hash).flat() as string[]);

const USUAL: Record<ValueType, fc.Arbitrary<string[]>> = {
  string: fc.oneof({ arbitrary: fc.tuple(document), weight: 5 }, fc.tuple(time)),
  hash: fc.oneof(
    { arbitrary: hashOf({ colour: word, price, created: time, '': id, about: document }), weight: 4 },
    { arbitrary: hashOf({ created: time, owner: id, side: word, price }, ['created']), weight: 4 },
    fc.tuple(id, price),
  ),
  set: fc.oneof(rows(id), rows(word)),
  zset: fc.oneof(rows(id, time), rows(word, price)),
  list: fc.oneof(rows(document), rows(time), rows(price)),
};

const EDGES = [0n, 2n ** 31n, 2n ** 32n, 10n ** 8n, 2n ** 52n, 2n ** 53n, 2n ** 63n];
const integer = fc
  .oneof(
    fc
      .tuple(fc.constantFrom(...EDGES), fc.bigInt(-2n, 2n), fc.constantFrom(1n, -1n))
      .map(([a, b, c]) => (a + b) * c),
    fc
      .tuple(fc.bigInt(-(2n ** 52n) + 1n, 2n ** 52n - 1n), fc.bigInt(0n, 52n))
      .map(([bits, shift]) => bits >> shift),
  )
  .map(String);
const bytes = fc.uint8Array({ maxLength: 40 }).map((array) => Buffer.from(array).toString('latin1'));
const ODD_NUMBERS =
  '-0 -0.0 0.0 007 -07 +1 1. .5 - 1.2.3 inf -inf 1e+20 0.10000000000000001 0.000000000000001 -0.50';
const awkward = fc.oneof(
  integer,
  bytes,
  word,
  document,
  fc.constantFrom('', 'colour', 'price', 'created', '\xff', '\xfe', ...ODD_NUMBERS.split(' ')),
  fc.double().map(String),
  fc.stringMatching(/^-?\d{1,9}\.\d{1,16}$/),
  fc.tuple(bytes, fc.nat(40)).map(([text, times]) => text.repeat(times)),
  fc.tuple(fc.nat(600), fc.nat()).map(([length, seed]) => noise(length, seed + 1)),
  fc
    .tuple(document, fc.nat(60), bytes)
    .map(([text, at, put]) => text.slice(0, at) + put + text.slice(at + 3)),
);

function unusual(type: ValueType) {
  if (type === 'string') return fc.array(awkward, { maxLength: 4 }).map((parts) => [parts.join('')]);
  const column = [awkward, integer, id];
  const shapes =
    type === 'set' || type === 'list'
      ? column.map((only) => rows(only))
      : column.flatMap((first) => column.map((second) => rows(first, second)));
  const changed = fc
    .tuple(USUAL[type], fc.nat(), awkward)
    .map(([words, at, other]) => words.with(at % words.length, other));
  return fc.oneof(fc.oneof(...shapes), changed);
}

function damage(sound: Buffer, [at, byte, kind]: number[]) {
  const place = at % sound.length;
  if (kind === 0) return sound.subarray(0, place);
  if (kind === 1) return Buffer.concat([sound.subarray(0, place), bufferOf(noise(byte, at + 1))]);
  return Buffer.from(sound).fill(kind === 2 ? byte : sound[place] ^ (1 << (byte % 8)), place, place + 1);
}
const damages = (count: number) => sample(fc.noBias(fc.tuple(fc.nat(), fc.nat(255), fc.nat(4))), count);

describe.each(VALUE_TYPES)('a %s', (type) => {
  const usual = sample(USUAL[type], 400, SEED + 1);
  const values = [...sample(USUAL[type], 60), ...sample(unusual(type), 200)];
  const codings: Record<string, Coding> = { untrained: Coding.untrained(type) };

  beforeAll(() => {
    codings.trained = trainCoding(type, usual.map(itemsOf), 100_000);
    codings.mistrained = trainCoding(type, sample(unusual(type), 60, SEED + 2).map(itemsOf), 100_000);
  });

  test.each(['untrained', 'trained', 'mistrained'])('comes back from both decoders, %s', async (name) => {
    await expectRoundTrips(codings[name], values);
  });

  test('is smaller once trained, by a coding that is repeatable and sized to its keys', () => {
    const sizeBy = (coding: Coding) =>
      values.slice(0, 60).reduce((size, words) => size + coding.encode(itemsOf(words)).length, 0);
    expect(sizeBy(codings.trained)).toBeLessThan(0.7 * sizeBy(codings.untrained));
    const small = trainCoding(type, usual.map(itemsOf), 400);
    expect(small.bytes.length).toBeLessThan(codings.trained.bytes.length);
    expect(trainCoding(type, usual.map(itemsOf), 400).bytes).toEqual(small.bytes);
    expect(Coding.parse(small.bytes)).toMatchObject({ type, bytes: small.bytes });
  });

  test.each(['untrained', 'trained'])(
    'with a damaged body reads the same in both decoders, %s',
    async (name) => {
      const coding = codings[name];
      const bodies = damages(600).map((how, at) =>
        damage(coding.encode(itemsOf(values[at % values.length])), how),
      );
      const results = bodies.map((body) => inTypeScript(coding, body));
      expect(await inLua(coding, bodies)).toEqual(results);
      expect(new Set(results.filter((result) => !Array.isArray(result)))).toEqual(new Set([DAMAGED]));
    },
  );

  test('with a damaged coding is refused, or bounded if the checksum fits', async () => {
    const coding = trainCoding(type, usual.slice(0, 100).map(itemsOf), 200);
    const bodies = values.slice(50, 70).map((words) => coding.encode(itemsOf(words)));
    for (const how of damages(60)) {
      const broken = damage(coding.bytes, how[1] < 50 ? [how[0] % 14, ...how.slice(1)] : how);
      if (broken.equals(coding.bytes)) continue;
      expect(() => Coding.parse(broken)).toThrow('a coding is damaged');
      const results = broken.length > 1 ? await inLua(broken, bodies) : [];
      const sealed = Buffer.concat([broken, Buffer.alloc(4)]);
      sealed.writeInt32BE(CRC32.buf(broken), broken.length);
      try {
        results.push(...bodies.map((body) => inTypeScript(Coding.parse(sealed), body)));
      } catch (error) {
        expect(error).toEqual(new Failure('a coding is damaged'));
      }
      const bounded = (words: string[]) =>
        words.length <= MAX_RECORD_ITEMS && words.join('').length <= MAX_RECORD_BYTES;
      expect(
        results.filter((result) => (Array.isArray(result) ? !bounded(result) : result !== DAMAGED)),
      ).toEqual([]);
    }
  });
});

// Stored records must stay readable, so the fixture is never written again.
test.each(VALUE_TYPES)('a %s that was stored earlier reads as it did', async (type) => {
  const { values, codings } = JSON.parse(read('../fixtures/codings.json'))[type];
  for (const { bytes, bodies } of codings) {
    const coding = bytes ? Coding.parse(Buffer.from(bytes, 'base64')) : Coding.untrained(type);
    const stored: Buffer[] = bodies.map((body: string) => Buffer.from(body, 'base64'));
    expect(stored.map((body) => inTypeScript(coding, body))).toEqual(values);
    expect(await inLua(coding, stored)).toEqual(values);
  }
});

describe('limits', () => {
  const documents = sample(document, 300);
  const strings = Coding.untrained('string');
  const lists = Coding.untrained('list');

  test('long strings come back, and random ones grow by one byte', async () => {
    const text = Array.from({ length: 3000 }, (_, at) => documents[(at * at) % 293] + at).join('');
    const hex = bufferOf(noise(40_000)).toString('hex');
    const random = [noise(MAX_RECORD_BYTES), gzipSync(text).toString('latin1')];
    const blocks = [2 ** 14 - 1, 2 ** 14, 2 ** 14 + 1, 2 ** 15].map((length) => text.slice(0, length));
    const values = [...random, 'a'.repeat(MAX_RECORD_BYTES), text, hex + text + hex, ...blocks].map((one) => [
      one,
    ]);
    const trained = trainCoding(
      'string',
      documents.map((one) => itemsOf([one])),
      100_000,
    );
    for (const coding of [strings, trained]) {
      const sizes = (await expectRoundTrips(coding, values)).map(({ length }) => length);
      expect(sizes.slice(0, 2)).toEqual(random.map(({ length }) => length + 1));
      expect(sizes[2]).toBeLessThan(2000);
      expect(sizes[3]).toBeLessThan(text.length / 4);
    }
  });

  test('collections come back when empty and when full', async () => {
    const full = (item: (at: number) => string) =>
      Array.from({ length: MAX_RECORD_ITEMS }, (_, at) => item(at));
    const values = [[], full((at) => `${3 * at}`), full(() => ''), full((at) => documents[at % 300])];
    for (const type of VALUE_TYPES.slice(1)) {
      const bodies = await expectRoundTrips(Coding.untrained(type), [...values, [noise(20_000), noise(9)]]);
      expect(bodies[1].length).toBeLessThan(MAX_RECORD_ITEMS * 0.6);
    }
  });

  test('the encoder refuses what no record holds', () => {
    expect(() => strings.encode(itemsOf(['a', 'b']))).toThrow('cannot hold a string of 2 items');
    expect(() => Coding.untrained('hash').encode(itemsOf(['a']))).toThrow('cannot hold a hash of 1 items');
    expect(() => lists.encode(itemsOf(Array(MAX_RECORD_ITEMS + 1).fill('')))).toThrow('cannot hold a list');
    expect(() => strings.encode(itemsOf(['a'.repeat(MAX_RECORD_BYTES + 1)]))).toThrow(
      'cannot hold 2097153 bytes',
    );
  });

  test('the decoders refuse a body that claims more than a record holds', async () => {
    const tooMany = Buffer.concat([Buffer.of(255), Buffer.alloc(MAX_RECORD_ITEMS + 1)]);
    // In the fixed code: the byte a, 20 copies of 114,692 bytes from a distance of 1, and the end.
    const bits = `01100001${`1011000001${'0'.repeat(14 + 8)}`.repeat(20)}1010000000`;
    const tooLong = Buffer.from(
      bits.match(/.{1,8}/g)?.map((byte) => Number.parseInt(byte.padEnd(8, '0'), 2)) ?? [],
    );
    expect([inTypeScript(lists, tooMany), ...(await inLua(lists, [tooMany]))]).toEqual([DAMAGED, DAMAGED]);
    expect([inTypeScript(strings, tooLong), ...(await inLua(strings, [tooLong]))]).toEqual([
      DAMAGED,
      DAMAGED,
    ]);
  });

  test('no coding is made for random values', () => {
    const samples = Array.from({ length: 1000 }, (_, at) => itemsOf([noise(40, 7919 * at + 1)]));
    expect(trainCoding('string', samples, 1_000_000)).toBe(strings);
  });

  test('training copes with no samples, one sample, and empty items', async () => {
    expect(trainCoding('hash', [], 10)).toBe(Coding.untrained('hash'));
    for (const samples of [[['a', 'b']], [[], []], Array(50).fill(['', ''])]) {
      await expectRoundTrips(trainCoding('hash', samples.map(itemsOf), 1000), [['', ''], ['a', 'b'], []]);
    }
  });
});

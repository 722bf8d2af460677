// What is written once in Lua and once in TypeScript must agree, or the two would look in different places.

import { readFileSync } from 'node:fs';
import { runInNewContext } from 'node:vm';
import CRC32 from 'crc-32';
import { beforeAll, describe, expect, test } from 'vitest';
import { bufferOf } from '../../src/common/bytes.js';
import { Glob } from '../../src/common/glob.js';
import { library } from '../../src/engine/bundle.js';
import { fieldOf, isInteger, isStoredAsIs, storedField } from '../../src/format/fields.js';
import { PHYSICAL_PREFIX, REGISTRY, STORAGE_FORMAT } from '../../src/format/names.js';
import { keyInSlot } from '../../src/format/slots.js';
import { frameOf } from '../../src/resp/requests.js';
import { rewrites } from '../../src/rewrite/rewrites.js';
import { Target } from '../../src/router/routing/target.js';
import { awkward } from '../support/compaction.js';
import { Random } from '../support/differential/random.js';
import { startRedis } from '../support/servers.js';
import { connect, type Value, type WireClient } from '../support/wire.js';

const ALL_BYTES = String.fromCharCode(...Array(256).keys());
const SLOTS = [...Array(16_384).keys()];

let redis: WireClient;

beforeAll(async () => {
  const server = await startRedis({ args: ['--cluster-enabled', 'yes'] });
  redis = await connect(server.port);
  return async () => {
    redis.close();
    await server.kill();
  };
});

/** Runs the body of a Lua function on each `word`, with the library's modules at hand. */
function inLua<T = Value>(body: string, words: (string | number)[]): Promise<T[]> {
  const modules = library.split('\n').find((line) => line.startsWith('local loaded'));
  const script = `${modules} local function run(word) ${body} end
    local results = {} for at, word in ipairs(ARGV) do results[at] = run(word) or false end return results`;
  return redis.call<T[]>('EVAL', script, 0, ...words);
}

function slotsByRedis(keys: string[]): Promise<Value[]> {
  return redis.callAll(keys.map((key) => ['CLUSTER', 'KEYSLOT', key]));
}

test.each([false, true])('CRC32 of every length, in a script: %s', async (inScript) => {
  const random = new Random(1);
  const texts = Array.from({ length: 1400 }, (_, index) => random.text(index % 140, ALL_BYTES));
  const body = `require('context').inScript = ${inScript} return require('storage.crc32')(word)`;
  expect(await inLua(body, texts)).toEqual(texts.map((text) => CRC32.buf(bufferOf(text)) >>> 0));
});

describe('awkward bytes', () => {
  const random = new Random(4);
  const limits = [
    '9223372036854775807',
    '9223372036854775808',
    '-9223372036854775809',
    '1234567890123456',
    '-',
  ];
  const texts = [...limits, ...Array.from({ length: 4000 }, () => awkward(random))];
  // In the middle of a frame, where the bytes around must not count.
  const inPlace = (text: string) => [bufferOf(`1-${text}f0`), 2, 2 + text.length] as const;

  test('as stored fields, and back', async () => {
    const stored = texts.map((text) => storedField(...inPlace(text)));
    expect(stored.map((field, at) => field?.toString('latin1') ?? texts[at])).toEqual(
      await inLua("return require('storage.coding').encodeField(word)", texts),
    );
    expect(stored.map((field, at) => (field ? fieldOf(field) : texts[at]))).toEqual(texts);
  });

  test('as integers', async () => {
    expect(texts.map((text) => Number(isInteger(...inPlace(text))))).toEqual(
      await inLua("return require('common.numbers').isInteger(word) and 1 or 0", texts),
    );
  });

  test('as values that the proxy vouches for', async () => {
    const vouched = texts.filter((text) => isStoredAsIs(...inPlace(text)));
    expect(vouched.length).toBeGreaterThan(1000);
    expect(
      await inLua("return require('storage.coding').encodeValue({ state = {} }, word)", vouched),
    ).toEqual(vouched);
  });
});

describe('the slot of a key, whatever its braces', () => {
  const random = new Random(2);
  const keys = Array.from({ length: 3000 }, () =>
    random.text(random.below(9), random.pick(['{}ab', ALL_BYTES])),
  );

  test('in Lua', async () => {
    expect(await inLua("return require('storage.names').slotOf(word)", keys)).toEqual(
      await slotsByRedis(keys),
    );
  });

  test('in the router', async () => {
    const expected = await slotsByRedis(keys);
    const [hub, command] = [{ clustered: true, namespaceOf() {} }, { keysOf: () => [1] }] as never[];
    const slotOf = (key: string) => new Target().read(hub, frameOf(['GET', key]), command).slot;
    expect(keys.filter((key, at) => slotOf(key) !== expected[at])).toEqual([]);
  });
});

test('the tag of every slot leads to that slot', async () => {
  const places = await inLua<string>("return require('storage.names').placeOfSlot(tonumber(word))", SLOTS);
  expect(await slotsByRedis(places.map((place) => `${place}n:{other}*`))).toEqual(SLOTS);
  expect(await slotsByRedis(SLOTS.map(keyInSlot))).toEqual(SLOTS);
});

test.each([
  ['classes and escapes', 'ab*?[[]]^-\\'],
  ['many stars', 'aab**?'],
  ['bytes that mean something to Lua', 'a%.$(+-\0\xff*?[]^\\'],
])('glob patterns with %s', async (_, alphabet) => {
  const random = new Random(3);
  const keys = Array.from({ length: 150 }, () => random.text(random.below(5), random.pick([alphabet, 'ab'])));
  const patterns = Array.from({ length: 600 }, () => random.text(random.below(8), alphabet));
  const listed = keys.map((key) => `'${[...bufferOf(key)].map((byte) => `\\${byte}`).join('')}'`);
  const body = `local matches, prefix = require('glob').compile(word) local marks = {}
    for at, key in ipairs({ ${listed} }) do marks[at] = matches(key) and 1 or 0 end
    return { word, prefix, table.concat(marks) }`;
  const expected = patterns.map((pattern) => {
    const glob = new Glob(pattern);
    return [pattern, glob.prefix, keys.map((key) => +glob.matches(bufferOf(key), 0, key.length)).join('')];
  });
  expect(await inLua(body, patterns)).toEqual(expected);
});

test("a key's namespace is the first that matches, among many with like prefixes", async () => {
  const random = new Random(5);
  const stem = () => 'ab'.repeat(8).slice(0, random.below(16));
  const keys = Array.from({ length: 200 }, () => stem() + random.text(random.below(3), 'abc'));
  const groups = Array.from({ length: 200 }, () => {
    const patterns = Array.from({ length: 12 }, () => stem() + random.text(random.below(3), 'abc**?'));
    return [...new Set(patterns)].sort().map((pattern) => new Glob(pattern));
  });
  const body = `local namespaces, patterns, found = require('namespaces'), cjson.decode(word), {}
    namespaces.set(patterns, {})
    for at, key in ipairs({ '${keys.join("', '")}' }) do found[at] = (namespaces.of(key) or {}).pattern or '' end
    return found`;
  const expected = groups.map((globs) =>
    keys.map((key) => globs.find((glob) => glob.matches(bufferOf(key), 0, key.length))?.pattern ?? ''),
  );
  const words = groups.map((globs) => JSON.stringify(globs.map((glob) => glob.pattern)));
  expect(await inLua(body, words)).toEqual(expected);
});

test('the prefix, the registry and the format number', async () => {
  const body = "local names = require('storage.names') return names[word] or require('storage.stores')[word]";
  expect(await inLua(body, ['PREFIX', 'REGISTRY', 'FORMAT'])).toEqual([
    PHYSICAL_PREFIX,
    REGISTRY.toString('latin1'),
    STORAGE_FORMAT,
  ]);
});

/** What a source file assigns to a constant. Most are private to their modules. */
function constantIn(place: string): number {
  const [file, name] = place.split(' ');
  const source = readFileSync(new URL(`../../${file}`, import.meta.url), 'utf8');
  for (const [, names, values] of source.matchAll(
    /((?:[A-Z_]+, )*[A-Z_]+) = ((?:[\dx_a-f *^]+(?:, (?=\d))?)+)/g,
  )) {
    const at = names.split(', ').indexOf(name);
    if (at >= 0) return runInNewContext(values.split(', ')[at].replaceAll('^', '**'));
  }
  throw new Error(`no constant at ${place}`);
}

test.for([
  ['lua/codings/codec.lua MAX_ITEMS', 'src/format/items.ts MAX_RECORD_ITEMS'],
  ['lua/storage/records.lua MAX_ITEMS', 'src/format/items.ts MAX_RECORD_ITEMS'],
  ['lua/codings/codec.lua MAX_BYTES', 'src/format/items.ts MAX_RECORD_BYTES'],
  ['lua/codings/codec.lua MAX_DIGITS', 'src/format/codings/decimals.ts MAX_DIGITS'],
  ['lua/storage/records.lua MAX_STRING_BYTES', 'src/analyze/forecast.ts MAX_STRING_BYTES'],
  ['lua/storage/records.lua MAX_COLLECTION_BYTES', 'src/analyze/forecast.ts MAX_COLLECTION_BYTES'],
  ['lua/storage/entries.lua MAX_VALUE_BYTES', 'src/format/fields.ts MAX_VALUE_BYTES'],
  ['lua/storage/entries.lua MAX_FIELD_BYTES', 'src/format/fields.ts LONGEST_PACKED_FIELD'],
  ['lua/storage/shards.lua MAX_CHUNKS', 'src/format/fields.ts MAX_CHUNKS'],
  ['lua/storage/coding.lua FIRST_TAG', 'src/format/fields.ts FIRST_VALUE_TAG'],
  ['lua/storage/keys.lua MIN_TTL_MS', 'src/format/names.ts MIN_TTL_MS'],
  ['lua/storage/pages.lua SIZE', 'src/format/names.ts PAGE_SIZE'],
  ['lua/storage/pages.lua MAX_PAGES', 'src/format/layout.ts MAX_PAGES'],
  ['lua/storage/pages.lua MAX_SHEETS', 'src/compaction/sample.ts SHARDS_PART'],
  ['lua/storage/pages.lua SLICES', 'src/compaction/sample.ts SLICES'],
  ['lua/storage/bitmaps.lua MIN_BYTES', 'src/format/sizes.ts MIN_BITMAP_BYTES'],
  ['lua/maintenance/recode.lua LEAST_STRING_BYTES', 'src/analyze/forecast.ts MIN_RECODED_BYTES'],
  ['lua/entry/hints.lua LONGEST_KEY', 'src/lookup/sources.ts LONGEST_KEY'],
  ['lua/common/calls.lua PART', 'src/router/routing/ways.ts MAX_WORDS'],
])('%s is %s', ([lua, typescript]) => {
  expect(constantIn(lua)).toBe(constantIn(typescript));
});

test('every rewritten command has a handler', async () => {
  const names = [...rewrites.keys()].map((name) => name.split('|')[0].toUpperCase());
  const kinds = await inLua("return type(require('commands.table').handlers[word])", [...names, 'XRANGE']);
  expect([...names, 'XRANGE'].filter((_, at) => kinds[at] !== 'function')).toEqual(['XRANGE']);
});

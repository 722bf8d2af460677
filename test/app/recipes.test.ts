import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { splitInline } from '../../src/resp/inline.js';
import { compactNow } from '../support/compaction.js';
import { packedAmong } from '../support/physical.js';
import { numbered } from '../support/samples.js';
import { useStack } from '../support/stack.js';

const stack = useStack({ proxies: 1, config: { namespaces: ['*'] } });

const page = readFileSync(new URL('../../docs/recipes.md', import.meta.url), 'latin1');
const recipes = Array.from(page.matchAll(/^## (.+?)\n.*?```redis\n([^`]*)\n```/gms), ([, name, lines]) => ({
  name,
  commands: lines.split('\n').map((line) => splitInline(line) ?? []),
}));

test('the page has its four recipes', () => {
  expect(recipes).toHaveLength(4);
});

test.for(recipes)('$name runs as on Redis, with its keys packed', async ({ commands }) => {
  const twin = await stack.twin();
  let packed = 0;
  for (const command of commands) {
    await twin.check(command);
    packed += await stack.pack();
  }
  expect(packed).toBeGreaterThan(0);
});

test.for([
  { events: '', afterExpire: ['sess:1'] },
  { events: 'Ex', afterExpire: [] },
])(
  'GET leaves a session packed, and EXPIRE does unless events are on: $events',
  async ({ events, afterExpire }) => {
    const client = await stack.client();
    const session = String(recipes[0].commands[0][2]);
    await client.call('CONFIG', 'SET', 'notify-keyspace-events', events);
    await client.call('SET', 'sess:1', session, 'EX', 86_400);
    await stack.pack();
    expect(await client.call('GET', 'sess:1')).toBe(session);
    expect(await packedAmong(stack.direct, ['sess:1'])).toEqual(['sess:1']);
    expect(await client.call('EXPIRE', 'sess:1', 86_400)).toBe(1);
    expect(await packedAmong(stack.direct, ['sess:1'])).toEqual(afterExpire);
    await client.call('CONFIG', 'SET', 'notify-keyspace-events', '');
  },
);

test('compaction packs pages and counters that live for an hour, and none that live for under a minute', async () => {
  const [html, lasting] = [
    recipes[1].commands[1][2],
    [...numbered('page:', 200), ...numbered('limit:', 200)],
  ];
  const brief = lasting.map((key) => `${key}:brief`);
  const write = (key: string, seconds: number) => [
    'SET',
    key,
    key.startsWith('page') ? html : 1,
    'EX',
    seconds,
  ];
  await stack.direct.pipeline([
    ...lasting.map((key) => write(key, 3600)),
    ...brief.map((key) => write(key, 59)),
  ]);
  await compactNow(stack);
  expect(await packedAmong(stack.direct, [...lasting, ...brief])).toEqual(lasting);
});

test('a long queue stays packed while a worker takes jobs from it', async () => {
  const client = await stack.client();
  const jobs = numbered('{"name":"resize","image":', 5000).map((start) => `${start}}`);
  await stack.direct.call('LPUSH', 'queue:waiting', ...jobs);
  await compactNow(stack);
  expect(await client.call('BLMOVE', 'queue:waiting', 'queue:active', 'RIGHT', 'LEFT', 1)).toBe(jobs[0]);
  expect(await client.call('LREM', 'queue:active', 1, jobs[0])).toBe(1);
  expect(await client.call('SHARDLET', 'EXPLAIN', 'queue:waiting')).toContain(
    'form: a big key, in segments\n',
  );
});

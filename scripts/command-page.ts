// The text of docs/commands.md, from the tables that the proxy itself runs on.
import { valueReaders } from '../src/rewrite/readers/general.js';
import { type Rewrite, rewrites } from '../src/rewrite/rewrites.js';
import type { Special } from '../src/router/client/client.js';
import { clusterSpecials, specials } from '../src/router/commands/table.js';
import { splittable } from '../src/router/routing/split.js';

export const COMMAND_PAGE = new URL('../docs/commands.md', import.meta.url);

/** Everyday commands that have no entry in any table. */
export const UNLISTED = 'getex getset geoadd copy'.split(' ');

function listed(names: Iterable<string>): string {
  return [...names].map((name) => `\`${name.replace('|', ' ').toUpperCase()}\``).join(', ');
}

/** A table with a row for each note, and the commands that share it. */
function grouped(notes: [name: string, note: string][]): string {
  const items = [...new Set(notes.map(([, note]) => note))].map((note) => {
    const names = notes.filter(([, other]) => other === note).map(([name]) => name);
    return `| ${listed(names)} | ${note[0].toUpperCase()}${note.slice(1)}. |`;
  });
  return ['| Commands | What happens |', '| --- | --- |', ...items].join('\n');
}

function rewritten(accepts: (rewrite: Rewrite, name: string) => unknown): string {
  return listed([...rewrites].flatMap(([name, rewrite]) => (accepts(rewrite, name) ? [name] : [])).sort());
}

function notesOf(entries: ReadonlyMap<string, Special | undefined>): [string, string][] {
  return [...entries].map(([name, special]) => [name, special?.note ?? 'passed on']);
}

function having(accepts: (special: Special) => unknown): string {
  return listed([...specials].filter(([, special]) => accepts(special)).map(([name]) => name));
}

/** A stream is never packed, so its readers only give errors. */
const answered = [...valueReaders].flatMap(([name, { types }]) => (types.length > 0 ? [name] : [])).sort();
const isRefused = ([, note]: [string, string]): boolean => note.startsWith('refused');
const handled = notesOf(specials).filter((entry) => !isRefused(entry));

export const commandPage = `# Commands

<!-- Written by \`npm run docs\`. Edit scripts/command-page.ts or the tables that it reads. -->

Does my command work through Shardlet, and does it leave the key packed? Almost every command works, and answers as it
would without the proxy. What varies is the cost. Here a read leaves a hash packed, and a write makes it plain for a while:

\`\`\`text
127.0.0.1:6380> HGET user:42 name
"Karine Considine"
127.0.0.1:6380> SHARDLET EXPLAIN user:42
namespace: user:*
type: hash
form: packed, in a shard of keys with no expiry
coding: trained
shard: 137 of 417
bytes: 17 stored, for a value of 94
entries: 6
127.0.0.1:6380> HINCRBY user:42 visits 1
(integer) 9
127.0.0.1:6380> SHARDLET EXPLAIN user:42
namespace: user:*
type: hash
form: plain
encoding: listpack
bytes: 184
plain because: it was used in the last few seconds, it keeps being written, or a client watches it or waits for it
\`\`\`

A command whose keys are in no namespace is passed on to Redis as it is. The rest of this page is about keys in a namespace.
[How it works](how-it-works.md#small-keys-and-big-keys) says which keys are small and which are big, and
[differences](differences.md) lists the few cases in which a reply is not Redis's.

## On a small key

**These reads leave the key packed.** The proxy fetches the packed value and works out the reply. Nothing is written, so they
work while Redis is full or refuses writes. A key that is read very often is made plain, if Redis has room.

${listed(answered)}

\`PFCOUNT\` of one key is an exception. It unpacks the key where it can, because Redis stores the count in the key.

**These commands work on the packed key too.** That holds for \`SET\` if it has no option or only an expiry, and for \`EXPIRE\`
and \`PEXPIRE\` if they have no option. While keyspace events or client tracking are on, the writes among them unpack the key,
so that Redis itself announces the change.

${rewritten((rewrite, name) => rewrite.onPacked && !rewrite.renames && !valueReaders.has(name))}

**Every other command unpacks the key first,** and is then run by Redis as it is. Examples are \`HSET\`, ${listed(UNLISTED)}.
The key stays plain while it is in use, and is [packed again](how-it-works.md#when-a-key-is-packed) once it is idle.
The proxy asks the server where a command's keys are, so this also covers new commands and those of modules.

## On a big hash, set or bitmap

The commands above that leave a small key packed leave a big one packed too. So do these:

${rewritten((rewrite, name) => !rewrite.reachesAll && !rewrite.segmented && (!rewrite.onPacked || rewrite.renames) && !answered.includes(name))}

Two more kinds of command need no unpacking:

- One that only replaces the key, unless the command is over 64 KiB or keyspace events are on.
- One that fails because the key has the wrong type. The exceptions are \`PFMERGE\`, and most writes to streams that are in a
  transaction or come from a tracking client.

Any other command has the whole key unpacked first. That happens in short steps, so only the client that sent it waits.
Most such commands go through all of the key, as \`BITOP\`, \`COPY\`, \`SORT\` and \`SUNIONSTORE\` do. On the packed form they would
keep Redis busy for seconds, or flood its replicas. \`SINTERSTORE\` also unpacks if all its sets are big, and \`SDIFFSTORE\` if
its first set is big.

## On a big list or sorted set

These leave the key [in segments](lists-and-sorted-sets.md), as do \`DEL\`, \`EXPIRE\`, \`RENAME\` and the other commands that take a
key of any type:

${rewritten((rewrite) => rewrite.segmented)}

Any other command has the whole key unpacked in short steps, and the key then
[stays plain](lists-and-sorted-sets.md#when-a-key-stays-plain) for a while.

## On keys that they do not name

${rewritten((rewrite) => rewrite.reachesAll && !rewrite.sorts)} cover packed and plain keys alike, and never show Shardlet's
internal keys. ${rewritten((rewrite) => rewrite.sorts)} find packed keys through the patterns of \`BY\` and \`GET\`.

## Connections, scripts and administration

Clients share the proxy's connections to Redis, so commands that change the state of a connection need special care.
In this table a command stands for each of its subcommands that is not listed by itself.

${grouped(handled)}

## Refused

${grouped(notesOf(specials).filter(isRefused))}

Inside \`MULTI\`, these are refused too:
${having((special) => special.run && !special.inTransaction)}.

## What differs on a Cluster

${grouped([
  ...[...splittable.keys()].map((name): [string, string] => [
    name,
    'works across slots outside a transaction, and is atomic only within each slot',
  ]),
  ...notesOf(clusterSpecials),
])}

The proxy sends these to every primary:
${having((special) => special.everywhere)}.
On a Cluster they are refused inside \`MULTI\`, and so are \`FLUSHALL\`, \`FLUSHDB\`, \`SCAN\` and \`RANDOMKEY\`.
`;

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

/** One item for each note, with the commands that share it. */
function grouped(notes: [name: string, note: string][]): string {
  const items = [...new Set(notes.map(([, note]) => note))].map((note) => {
    const names = notes.filter(([, other]) => other === note).map(([name]) => name);
    return `- ${listed(names)}: ${note}.`;
  });
  return items.join('\n');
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

A command answers as it would without the proxy, or is refused: see [differences](differences.md) and
[errors](limits.md). A command whose keys are in no namespace is passed on. Any other goes one of these ways.

## On a small key

**Answered by the proxy from the record.** These write nothing, so they work while Redis is full or refuses writes.
The key stays packed, unless it is read very often and Redis has room:
${listed(answered)}.

\`PFCOUNT\` of one key unpacks it where it can, because Redis stores the count in the key.

**Run by the engine,** with no unpacking. \`SET\` goes this way with no option but an expiry, and \`EXPIRE\` with none:
${rewritten((rewrite, name) => rewrite.onPacked && !rewrite.renames && !valueReaders.has(name))}.

**Pinned, then passed on.** Every other command, such as ${listed(UNLISTED)}.
The key is unpacked, stays plain while it is in use, and is packed again once it is idle.
The server tells where a command's keys are, so this holds for new commands and those of modules too.

## On a big hash, set or bitmap

The commands above leave it packed, and the engine runs these on its shards too:
${rewritten((rewrite, name) => !rewrite.reachesAll && !rewrite.segmented && (!rewrite.onPacked || rewrite.renames) && !answered.includes(name))}.

A command that only replaces the key leaves it packed, unless it has over 64 KiB or keyspace events are on. So does one that
fails on its type, but for \`PFMERGE\` and most writes to streams in a transaction or from a tracking client.

Any other command unpacks it, in slices. Most of these go through all of it,
as \`BITOP\`, \`COPY\`, \`SORT\` and \`SUNIONSTORE\` do: in Lua they would hold Redis for seconds, or flood its replicas.
The same goes for \`SINTERSTORE\` of big sets alone, and for \`SDIFFSTORE\` from one.

## On a big list or sorted set

The engine runs these on its [segments](lists-and-sorted-sets.md), as it does \`DEL\`, \`EXPIRE\`, \`RENAME\` and the other commands for any key:
${rewritten((rewrite) => rewrite.segmented)}.

Any other command unpacks it, in slices, and the key then [stays plain](lists-and-sorted-sets.md#when-a-key-stays-plain) for a while.

## On keys that they do not name

The engine runs ${rewritten((rewrite) => rewrite.reachesAll && !rewrite.sorts)} whenever there is a namespace, and
${rewritten((rewrite) => rewrite.sorts)} when \`BY\` or \`GET\` has a pattern.

## Followed or otherwise special

A command stands for each of its subcommands that is not listed by itself. "Followed" means that the proxy keeps
the state itself, because clients share connections to Redis.

${grouped(handled)}

## Refused

${grouped(notesOf(specials).filter(isRefused))}

Inside \`MULTI\`, these are refused too:
${having((special) => special.run && !special.inTransaction)}.

## What differs on a Cluster

${grouped([
  ...[...splittable.keys()].map((name): [string, string] => [
    name,
    'works across slots outside a transaction, and is atomic only within each',
  ]),
  ...notesOf(clusterSpecials),
])}

These go to every primary, and are refused inside \`MULTI\`, as are \`FLUSHALL\`, \`FLUSHDB\`, \`SCAN\` and \`RANDOMKEY\`:
${having((special) => special.everywhere)}.
`;

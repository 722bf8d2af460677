// Clients' function libraries, which proxies replace in Redis with a wrapped form that contains the original.
import type { Redis } from 'ioredis';
import { type Bytes, bufferOf } from '../common/bytes.js';
import { messageOf } from '../common/failure.js';
import { LIBRARY } from '../format/names.js';
import { fieldOf } from './pairs.js';

/** The second line of a wrapped library starts with this. The numbers are the lengths of what stands around its code. */
const MARK = /^(#![^\n]*\n)--\[\[wrapped by Shardlet (\d+) (\d+)\]\]/;

/** No library has this name, except inside the transaction of wouldLoad. */
const TRIAL = `${LIBRARY}_trial`;

export interface ListedLibrary {
  name: Bytes;
  functions: { name: Bytes; flags: string[] }[];
  /** As it is stored. Empty unless it was asked for. */
  code: Bytes;
}

export function markedAsWrapped(header: Bytes, before: Bytes, code: Bytes, after: Bytes): Bytes {
  return `${header}\n--[[wrapped by Shardlet ${before.length} ${after.length}]]${before}${code}${after}`;
}

/** A library's text as the client gave it. */
export function originalOf(stored: Bytes): Bytes {
  const [mark, header, before, after] = MARK.exec(stored) ?? [];
  return mark ? header + stored.slice(mark.length + Number(before), -Number(after)) : stored;
}

function librariesIn(reply: unknown): ListedLibrary[] {
  const text = (pairs: unknown[], name: string): Bytes =>
    fieldOf<Buffer | undefined>(pairs, name)?.toString('latin1') ?? '';
  const listed = (reply as unknown[][]).map((library) => ({
    name: text(library, 'library_name'),
    code: text(library, 'library_code'),
    functions: fieldOf<unknown[][]>(library, 'functions').map((one) => ({
      name: text(one, 'name'),
      flags: fieldOf<unknown[]>(one, 'flags').map(String),
    })),
  }));
  return listed.filter(({ name }) => name !== LIBRARY);
}

/** The libraries other than Shardlet's own. */
export async function listLibraries(redis: Redis, ...options: string[]): Promise<ListedLibrary[]> {
  return librariesIn(await redis.callBuffer('FUNCTION', 'LIST', ...options));
}

export async function readLibrary(redis: Redis, name: Bytes): Promise<ListedLibrary | undefined> {
  return (await listLibraries(redis, 'LIBRARYNAME', name, 'WITHCODE')).find((listed) => listed.name === name);
}

/** Whether Redis accepts a library's code, going by a trial under another name. Nothing stays loaded. */
export async function wouldLoad(redis: Redis, source: Bytes): Promise<boolean> {
  const trial = bufferOf(source.replace(/^[^\n]*/, `#!lua name=${TRIAL}`));
  const results = await redis
    .multi()
    .call('FUNCTION', 'LOAD', trial)
    .call('FUNCTION', 'DELETE', TRIAL)
    .exec();
  const failure = results?.[0][0];
  // Redis compares names with those of other libraries last, and an earlier version of this one may have them.
  return !failure || /^ERR Function \w+ already exists$/.test(failure.message);
}

/** Resolves once a pause of writes has ended, and clients' paused changes have run. */
export async function untilWritable(redis: Redis): Promise<void> {
  await redis.call('FUNCTION', 'DELETE', TRIAL).catch((cause) => {
    if (!messageOf(cause).includes('not found')) throw cause;
  });
}

/**
 * Replaces a library with another form of it, if it still has this code. Redis cannot make a load depend on what is
 * there, so this looks just before, and again in the transaction that loads. What a direct client has changed between
 * the two looks is put back.
 */
export async function replaceLibrary(
  redis: Redis,
  { name, code }: Pick<ListedLibrary, 'name' | 'code'>,
  form: Bytes,
): Promise<void> {
  if ((await readLibrary(redis, name))?.code !== code) return;
  let expected: Bytes | undefined = code;
  let wanted: Bytes | undefined = form;
  for (;;) {
    const change: (string | Buffer)[] = wanted ? ['LOAD', 'REPLACE', bufferOf(wanted)] : ['DELETE', name];
    const results = await redis
      .multi()
      .callBuffer('FUNCTION', 'LIST', 'LIBRARYNAME', name, 'WITHCODE')
      .call('FUNCTION', ...change)
      .exec();
    const [[unlisted, listed], [failure]] = results as [Error | null, unknown][];
    if (unlisted || failure) throw unlisted ?? failure;
    const found = librariesIn(listed).find((library) => library.name === name)?.code;
    if (found === expected) return;
    [expected, wanted] = [wanted, found];
  }
}

/** Gives each wrapped library its own text back. */
export async function unwrapLibraries(redis: Redis): Promise<void> {
  for (const library of await listLibraries(redis, 'WITHCODE'))
    if (MARK.test(library.code)) await replaceLibrary(redis, library, originalOf(library.code));
}

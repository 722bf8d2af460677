import type { Redis } from 'ioredis';
import { groupBy } from '../common/arrays.js';
import { type Bytes, bufferOf } from '../common/bytes.js';
import { replyError } from '../engine/errors.js';
import type { Frame } from '../resp/frame.js';
import { Command, type CommandInfo, type SpecialFor } from './command.js';

const LOWER_CASE = Uint8Array.from({ length: 256 }, (_, byte) =>
  byte >= 65 && byte <= 90 ? byte + 32 : byte,
);
export const MAX_NAME_BYTES = 1024;
const BUCKETS = 1024;

function bucketOf(buffer: Buffer, start: number, end: number): number {
  let hash = 0;
  for (let at = start; at < end; at++) hash = (hash * 33 + LOWER_CASE[buffer[at]]) | 0;
  return hash & (BUCKETS - 1);
}

/** The server's commands, found by the bytes of a frame. */
export class Catalog<Special = unknown> {
  /** How many commands the server has. */
  size = 0;
  /** How many of them rename-command has given a name that no client has used yet. */
  hidden = 0;
  isBuiltIn = false;
  private readonly buckets: Command<Special>[][] = Array.from({ length: BUCKETS }, () => []);

  constructor(private readonly specialFor: SpecialFor<Special>) {}

  /** `added` are commands that only the proxy knows. */
  static async read<Special>(
    redis: Redis,
    specialFor: SpecialFor<Special>,
    added: CommandInfo[],
  ): Promise<Catalog<Special>> {
    const catalog = new Catalog(specialFor);
    // COMMAND lists a renamed command under its old name, and COMMAND INFO finds it only under its new one.
    const names = ((await redis.call('COMMAND')) as CommandInfo[]).map(([name]) => name);
    catalog.size = catalog.hidden = names.length;
    await catalog.lookUp(redis, names);
    for (const info of added) catalog.add(info[0], info);
    return catalog;
  }

  /** For a server that blocks COMMAND. Any other word may be a module's command, whose keys cannot be found. */
  static of<Special>(specialFor: SpecialFor<Special>, infos: CommandInfo[]): Catalog<Special> {
    const catalog = new Catalog(specialFor);
    for (const info of infos) catalog.add(info[0], info);
    catalog.isBuiltIn = true;
    catalog.hidden = Number.POSITIVE_INFINITY;
    return catalog;
  }

  /**
   * The commands of several kinds of server, as in a Cluster that is half upgraded. Where they describe one differently,
   * the first counts. One that some of them lack is left to Redis, so that a key's own node runs it or rejects it.
   */
  static across<Special>(catalogs: Catalog<Special>[]): Catalog<Special> {
    const all = new Catalog(catalogs[0].specialFor);
    all.hidden = Math.max(...catalogs.map(({ hidden }) => hidden));
    all.isBuiltIn = catalogs.some(({ isBuiltIn }) => isBuiltIn);
    for (const [index, bucket] of all.buckets.entries()) {
      const found = catalogs.flatMap(({ buckets }) => buckets[index]);
      for (const forms of groupBy(found, ({ calledAs }) => calledAs).values())
        bucket.push(forms.length === catalogs.length ? forms[0] : forms[0].leftToRedis());
    }
    return all;
  }

  /** Asks the server which commands these words call. */
  async lookUp(redis: Redis, words: Bytes[]): Promise<void> {
    if (this.isBuiltIn)
      throw replyError("ERR unknown command: where COMMAND is blocked, only Redis's own are served");
    const infos = (await redis.call(
      'COMMAND',
      'INFO',
      ...words.map((word) => bufferOf(word)),
    )) as (CommandInfo | null)[];
    for (const [index, info] of infos.entries())
      if (info && !info[0].includes('|') && this.add(words[index], info)) this.hidden--;
  }

  get commands(): Command<Special>[] {
    return this.buckets.flat().flatMap((command) => [command, ...(command.subcommands?.values() ?? [])]);
  }

  /** The command that the first word names, whatever follows. */
  container(frame: Frame): Command<Special> | undefined {
    const { buffer, bounds } = frame;
    const start = bounds[0];
    const length = bounds[1] - start;
    if (length > MAX_NAME_BYTES) return undefined;
    const bucket = this.buckets[bucketOf(buffer, start, start + length)];
    for (let index = 0; index < bucket.length; index++) {
      const name = bucket[index].calledAs;
      if (name.length !== length) continue;
      let at = 0;
      while (at < length && LOWER_CASE[buffer[start + at]] === name.charCodeAt(at)) at++;
      if (at === length) return bucket[index];
    }
    return undefined;
  }

  /** The command or subcommand, whatever its number of words. */
  named(frame: Frame): Command<Special> | undefined {
    const command = this.container(frame);
    return command?.subcommands && frame.count > 1 ? command.subcommands.get(frame.option(1)) : command;
  }

  /** The command, or undefined if Redis will reject the frame for its name or its number of words. */
  find(frame: Frame): Command<Special> | undefined {
    const command = this.named(frame);
    return command?.accepts(frame.count) ? command : undefined;
  }

  /** Returns false if the word is known already. */
  private add(word: Bytes, info: CommandInfo): boolean {
    const bytes = Buffer.from(bufferOf(word).map((byte) => LOWER_CASE[byte]));
    const calledAs = bytes.toString('latin1');
    const bucket = this.buckets[bucketOf(bytes, 0, bytes.length)];
    if (bucket.some((command) => command.calledAs === calledAs)) return false;
    bucket.push(new Command(info, this.specialFor, calledAs));
    return true;
  }
}

import { VALUE_TYPES } from '../format/items.js';
import type { Effect } from '../format/names.js';
import type { Frame } from '../resp/frame.js';
import { findKeys, type KeySpec, optionsIn, parseKeySpec, sortClauses } from './key-specs.js';
import { valueReaders } from './readers/general.js';
import { type Reader, readers } from './readers/table.js';
import type { ValueReader } from './readers/value.js';
import { type Rewrite, rewrites } from './rewrites.js';

/** One entry of COMMAND's reply. */
export type CommandInfo = [
  name: string,
  arity: number,
  flags: string[],
  firstKey: number,
  lastKey: number,
  step: number,
  categories: string[],
  tips: string[],
  keySpecs: unknown[],
  subcommands: CommandInfo[],
];

/** How the router treats a command, if it cannot simply be passed on or rewritten. */
export type SpecialFor<Special> = (name: string, isRenamed: boolean) => Special | undefined;

const FIRST_WORD: readonly number[] = [1];
const NO_WORDS: readonly number[] = [];
/** COMMAND does not say that these take a key. */
const DEBUG_ON_KEY = /^(object|sdslen|listpack|quicklist|htstats-key|digest-value)$/;

/**
 * The types of big key that must be unpacked before Redis runs a command. A big key of any other type stays packed:
 * its head is a stream, so Redis answers WRONGTYPE, which is right.
 */
function typesUnpacked(name: string, categories: string[]): string[] {
  const isIn = (...names: string[]): boolean => names.some((name) => categories.includes(`@${name}`));
  // These only ask whether the key exists, or replace it.
  if (/^(m?setnx|restore)$/.test(name)) return [];
  if (name.startsWith('sort')) return ['set', 'list', 'zset'];
  if (isIn('set')) return ['set'];
  if (isIn('hash')) return ['hash'];
  if (isIn('string', 'bitmap', 'hyperloglog')) return ['string'];
  // ZUNION and its like take sets too.
  if (isIn('sortedset', 'geo')) return /^z(union|inter|diff)/.test(name) ? ['zset', 'set'] : ['zset'];
  return isIn('list') ? ['list'] : [...VALUE_TYPES];
}

/** What the server says of a command, and what the proxy does with it. `Special` is the router's. */
export class Command<Special = unknown> {
  /** In lower case; a subcommand is `container|name`. */
  readonly name: string;
  /** The first word that calls it, in lower case. rename-command makes it differ from the name. */
  readonly calledAs: string;
  readonly isRenamed: boolean;
  readonly flags: ReadonlySet<string>;
  readonly effect: Effect;
  readonly isBlocking: boolean;
  /** It only reads the keys that it names, and so counts among Redis's hits or misses. */
  readonly readsKeys: boolean;
  /** It is a read whose reply can be far shorter than its key's value. */
  readonly readsPart: boolean;
  readonly runsScript: boolean;
  /** Its ACL categories, such as `@read`. */
  readonly categories: readonly string[];
  /** In the ACL category that applications are often denied. */
  readonly isDangerous: boolean;
  readonly hasChannelKeys: boolean;
  readonly rewrite: Rewrite | undefined;
  /** How the proxy answers it from a record. */
  readonly reader: Reader | undefined;
  /** How the proxy answers it in any form, from what its keys hold: see values.ts. */
  readonly valueReader: ValueReader | undefined;
  /** The types of big collection that Redis can run it on only once they are unpacked. */
  readonly unpacksTypes: readonly string[];
  readonly special: Special | undefined;
  readonly subcommands: Map<string, Command<Special>> | undefined;
  /** The first word as the engine expects it. */
  readonly engineName: Buffer;
  /** The name by which the engine knows a run of such commands. */
  readonly runName: Buffer;
  readonly arity: number;
  readonly keySpecs: KeySpec[];
  private readonly fixedKeys: readonly number[] | undefined;
  private readonly copies: Record<string, Command<Special>> = {};

  constructor(info: CommandInfo, specialFor: SpecialFor<Special>, calledAs: string) {
    const [name, arity, flags, firstKey, lastKey, , categories, , keySpecs, subcommands] = info;
    this.name = name.toLowerCase();
    this.arity = arity;
    this.flags = new Set(flags);
    this.calledAs = calledAs;
    this.isRenamed = calledAs !== this.name.split('|')[0];
    // The engine calls commands by their own names.
    this.rewrite = this.isRenamed ? undefined : rewrites.get(this.name);
    this.reader = this.isRenamed ? undefined : readers.get(this.name);
    this.valueReader = valueReaders.get(this.name);
    this.special = specialFor(this.name, this.isRenamed);
    this.engineName = Buffer.from(calledAs.toUpperCase(), 'latin1');
    this.runName = Buffer.from(this.name);
    this.effect = flags.includes('denyoom') ? 'grow' : flags.includes('write') ? 'write' : 'read';
    this.isBlocking = flags.includes('blocking');
    this.readsKeys = flags.includes('readonly') && firstKey > 0;
    this.readsPart = this.effect === 'read' && !/^(get|mget|hgetall|smembers|dump)$/.test(this.name);
    this.runsScript = /^(eval|fcall)/.test(this.name);
    this.categories = categories;
    this.isDangerous = categories.includes('@dangerous');
    this.keySpecs = keySpecs.map(parseKeySpec);
    this.hasChannelKeys = this.keySpecs.some((spec) => spec.isChannel);
    const isFixed =
      !flags.includes('movablekeys') &&
      firstKey === lastKey &&
      firstKey <= 1 &&
      arity !== -1 &&
      this.name !== 'debug';
    this.fixedKeys = isFixed ? (firstKey === 1 ? FIRST_WORD : NO_WORDS) : undefined;
    this.unpacksTypes = typesUnpacked(this.name, categories);
    const named = subcommands.map((sub): [string, Command<Special>] => [
      sub[0].split('|')[1].toLowerCase(),
      new Command(sub, specialFor, calledAs),
    ]);
    // Redis lists them in an order that changes from call to call, and all proxies must build the same prelude from them.
    named.sort(([a], [b]) => (a < b ? -1 : 1));
    this.subcommands = named.length > 0 ? new Map(named) : undefined;
  }

  get hasOneKey(): boolean {
    return this.fixedKeys === FIRST_WORD && !this.hasChannelKeys;
  }

  /** Whether the proxy can answer it from a record, or the engine run it, while a small key stays packed. */
  runsOnPacked(frame: Frame): boolean {
    const { reader } = this;
    return reader ? (reader.accepts?.(frame) ?? true) : this.rewrite?.onPacked?.(frame) === true;
  }

  /** A copy that neither the proxy nor the engine answers, so that Redis always gets it, once its keys are plain. */
  leftToRedis(): Command<Special> {
    const unanswered = { rewrite: undefined, reader: undefined, valueReader: undefined, copies: {} };
    return Object.assign(Object.create(Command.prototype), this, unanswered);
  }

  /** A copy with a mark before its name for the engine: `?` for lua/commands/impatience.lua, and `+` for followers.lua. */
  marked(mark: '?' | '+'): Command<Special> {
    this.copies[mark] ??= Object.assign(Object.create(Command.prototype), this, {
      engineName: Buffer.from(`${mark}${this.engineName}`),
    }) as Command<Special>;
    return this.copies[mark];
  }

  accepts(wordCount: number): boolean {
    return this.arity > 0 ? wordCount === this.arity : wordCount >= -this.arity;
  }

  /** Whether a command that Redis flags as blocking can block with these words. XREAD has the flag even with no BLOCK. */
  mayBlockWith(frame: Frame): boolean {
    if (!this.name.startsWith('xread')) return true;
    // The first of these decides, since only keys and ids follow STREAMS.
    const [first] = optionsIn(frame, 1, ['block', 'streams']);
    return first !== undefined && frame.option(first) === 'block';
  }

  /** The indexes of the words that are keys. */
  keysOf(frame: Frame): readonly number[] {
    if (this.fixedKeys) return this.fixedKeys;
    if (this.name === 'debug') return frame.count > 2 && DEBUG_ON_KEY.test(frame.option(1)) ? [2] : NO_WORDS;
    if (this.name.startsWith('sort')) {
      return [
        1,
        ...sortClauses(frame)
          .filter((at) => frame.option(at) === 'store')
          .map((at) => at + 1),
      ];
    }
    // A module may find its keys by code of its own. Any word could be one.
    if (this.flags.has('module') && this.flags.has('movablekeys')) {
      return Array.from({ length: frame.count - 1 }, (_, index) => index + 1);
    }
    const keys = findKeys(this.keySpecs, frame);
    return this.name === 'migrate' && keys.length > 1 && frame.word(3) === '' ? keys.slice(1) : keys;
  }
}

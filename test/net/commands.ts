// Draws the commands of one step: those of the differential recipes, and the ways to wrap and combine them.
import { type Group, score } from '../support/differential/dataset.js';
import { Draft, FAR_FUTURE_SECONDS, type Recipe } from '../support/differential/draft.js';
import type { Random } from '../support/differential/random.js';
import { MENUS } from '../support/differential/recipes.js';
import { hasOneRightReply, nameOf } from '../support/differential/replies.js';
import type { Command } from '../support/wire.js';
import { SMALL_TYPES } from './keys.js';
import { digestOf, FUNCTIONS, SCRIPTS, TWO_CALLS, WRITES_FIRST } from './lua.js';
import { LOOKUPS, NAMING_TWICE, NEWER_COMMANDS, UNPACKING_READS } from './recipes.js';
import type { Trait } from './traits.js';

export const DATABASES = [0, 1, 2];

const EVERYDAY = Object.values(MENUS).flatMap((menu) => menu.everyday);
const RARE = Object.values(MENUS).flatMap((menu) => menu.rare);
const BIG_ENTRIES = 200;
/** Redis keeps this many integers in its compact encoding. */
const INTSET_ENTRIES = 512;
/** A list or a sorted set of this many entries is too long for a record, and is cut into segments of the usual size. */
const LONG_ENTRIES = { list: 4300, zset: 2200 };

export class Commands {
  constructor(
    private readonly random: Random,
    private readonly group: Group,
    private readonly has: (trait: Trait) => boolean,
    /** The recipes to draw from, in place of all. */
    private readonly only?: Recipe[],
  ) {}

  /** Writes each key anew with this chance. A third of them expire, so that `volatile-*` may evict them. */
  fill(share: number): Command[] {
    const { random, group } = this;
    const draft = new Draft(random, group, false);
    const writes: Command[] = [
      ...group.strings.flatMap((pool) => pool.members.map((key) => ['SET', key, pool.value(random)])),
      ...SMALL_TYPES.flatMap((type) => group.small[type].map((small) => draft.filling(type, small))),
      ...group.hashes.map(({ key, members, value }) => [
        'HSET',
        key,
        ...members.slice(0, INTSET_ENTRIES + BIG_ENTRIES).flatMap((field) => [field, value(random)]),
      ]),
      ...group.sets.map(({ key, members }) => [
        'SADD',
        key,
        ...members.slice(0, INTSET_ENTRIES + BIG_ENTRIES),
      ]),
      ...group.bitmaps.map((key) => ['SETBIT', key, 8 * random.between(70_000, 140_000), 1]),
    ];
    return writes
      .filter(() => random.chance(share))
      .flatMap((write) => [
        ...(write[0] === 'SET' ? [] : [['DEL', write[1]]]),
        write,
        ...(random.chance(0.3) ? [['EXPIREAT', write[1], FAR_FUTURE_SECONDS]] : []),
      ]);
  }

  /** Makes one of the lists and one of the sorted sets long, with the members that commands name scattered through them. */
  lengthen(): Command[] {
    const { random, group } = this;
    return (['list', 'zset'] as const).flatMap((type): Command[] => {
      const { key, members } = random.pick(group.small[type]);
      const entries = Array.from({ length: LONG_ENTRIES[type] }, (_, at) =>
        random.chance(0.01) ? random.pick(members) : `job:${at}:queued`,
      );
      return type === 'list'
        ? [
            ['LTRIM', key, 0, LONG_ENTRIES.list / 4],
            ['RPUSH', key, ...entries],
          ]
        : [['ZADD', key, ...entries.flatMap((member) => [score(random), member])]];
    });
  }

  /** Commands that leave the connection in no transaction. */
  any(): Command[] {
    const { random, has } = this;
    if (has('transactions') && random.chance(0.25)) return this.transaction();
    if (random.chance(0.04)) return this.wholeKeyspace();
    if (!this.only && random.chance(0.08))
      return random.several(30, () => this.draft(random.pick(LOOKUPS)).command);
    return random.several(3, () => this.one()).flat();
  }

  /** A transaction that changes its database on the way, and a command that finds out where it has ended. */
  crossing(): Command[] {
    const { random } = this;
    const before = random.chance(0.3) ? this.one() : [];
    const select = ['SELECT', random.pick(DATABASES)];
    // A write that depends on the old value shows at once whether it was there.
    const first = random.chance(0.5) ? [['INCR', random.pick(this.group.strings[0].members)]] : this.one();
    return [['MULTI'], ...before, select, ...first, ...this.one(), ['EXEC'], ...this.one()];
  }

  /** Moves or copies a key, mostly to its own name, so that one name is met in two databases. */
  acrossDatabases(): Command[] {
    return this.draft(acrossDatabases).commands;
  }

  private transaction(): Command[] {
    const { random } = this;
    if (this.has('databases') && random.chance(0.5)) return this.crossing();
    const watched = this.draft(random.pick(EVERYDAY));
    const watch = random.chance(0.25)
      ? [['WATCH', ...watched.draft.keys], ...random.maybe(...watched.commands)]
      : [];
    const queued = random.several(4, () => this.one()).flat();
    return [...watch, ['MULTI'], ...queued, [random.chance(0.05) ? 'DISCARD' : 'EXEC']];
  }

  /** One command, with those that must come before and after it. */
  private one(): Command[] {
    const { random, has } = this;
    const { draft, command, commands } = this.draft(this.recipe());
    const mayWrap = (has('scripts') || has('functions')) && hasOneRightReply(command);
    if (!mayWrap || random.chance(0.6)) return commands;
    return [...draft.before, this.wrapped(command, draft.keys), ...draft.after];
  }

  private recipe(): Recipe {
    const { random, has } = this;
    if (this.only) return random.pick(this.only);
    if (has('databases') && random.chance(0.1)) return acrossDatabases;
    if (has('newer commands') && random.chance(0.15)) return random.pick(NEWER_COMMANDS);
    if (random.chance(0.1)) return random.pick(NAMING_TWICE);
    if (random.chance(0.1)) return random.pick(UNPACKING_READS);
    return random.pick(random.chance(0.25) ? RARE : EVERYDAY);
  }

  private draft(recipe: Recipe): { draft: Draft; command: Command; commands: Command[] } {
    const draft = new Draft(this.random, this.group, false);
    const drawn = recipe(draft, this.random);
    // Redis drops the sign of a zero score when it loads a key, which only one side does in a migration or a resync.
    if (this.has('cluster') || this.has('replica'))
      for (const early of draft.before) if (early[0] === 'ZADD' && early[2] === '-0') early[2] = '0';
    // Two servers pop the same members only if they pop all.
    const command = nameOf(drawn) === 'SPOP' ? ['SPOP', drawn[1], 100_000] : drawn;
    return { draft, command, commands: [...draft.before, command, ...draft.after] };
  }

  private wrapped(command: Command, keys: string[]): Command {
    const { random, has, group } = this;
    // It also leads the call to the right node of a Cluster.
    const absent = group.key('out:', 'absent');
    const hides = has('undeclared keys') && random.chance(0.5);
    const some = keys.filter(() => random.chance(0.3));
    const declared = hides ? [...(has('cluster') ? [absent] : []), ...some] : keys;
    const call = (name: string, code: string, named: string[], words = command): Command => [
      name,
      code,
      named.length,
      ...named,
      ...words,
    ];
    if (has('functions') && (!has('scripts') || random.chance(0.4)))
      return call(random.chance(0.2) ? 'FCALL_RO' : 'FCALL', random.pick(FUNCTIONS), declared);
    if (random.chance(0.15)) return call('EVAL', WRITES_FIRST, [absent, ...declared]);
    const second = this.draft(random.pick(EVERYDAY));
    const standsAlone = second.commands.length === 1 && hasOneRightReply(second.command);
    // A script that is refused half way would have run its first command, so this one declares all its keys.
    if (standsAlone && !/^SORT/.test(nameOf(command)) && random.chance(0.15))
      return call(
        'EVAL',
        TWO_CALLS,
        [...keys, ...second.draft.keys],
        [command.length, ...command, ...second.command],
      );
    const name = random.pick(['EVAL', 'EVAL', 'EVAL', 'EVALSHA', 'EVALSHA', 'EVAL_RO', 'EVALSHA_RO']);
    const script = random.pick(SCRIPTS);
    return call(name, name.includes('SHA') ? digestOf(script) : script, declared);
  }

  private wholeKeyspace(): Command[] {
    const { random, has } = this;
    if (has('databases') && random.chance(0.4))
      return [['SWAPDB', random.pick(DATABASES), random.pick(DATABASES)]];
    return random.pick<Command[]>([
      [['DBSIZE']],
      [['RANDOMKEY'], ['KEYS', '*']],
      [['KEYS', random.pick(['*id:*', '*#*', '*\xe6\x9c\x80*', '*sl:*'])]],
      [['SCAN', 0, 'COUNT', 100_000, ...random.maybe('TYPE', random.pick(['string', 'hash', 'stream']))]],
    ]);
  }
}

const acrossDatabases: Recipe = (d, r) => {
  const [key, db] = [d.any(), r.pick(DATABASES)];
  if (r.chance(0.3)) return ['MOVE', key, db];
  return ['COPY', key, r.chance(0.7) ? key : d.any(), 'DB', db, ...(r.chance(0.3) ? ['REPLACE'] : [])];
};

import type { Argument, Command } from '../wire.js';
import { GROUPS, type Group, type KeyMaker, makeGroup, type Pool } from './dataset.js';
import { Draft, type Recipe } from './draft.js';
import type { Random } from './random.js';
import { MENUS } from './recipes.js';
import { hasOneRightReply, isOrdered } from './replies.js';
import { SEGMENT_MENUS, withoutNegativeOffset } from './segmented.js';
import { NEAR_INTEGERS } from './texts.js';

export type Family =
  | keyof typeof MENUS
  | 'sort'
  /** SORT with BY or GET. */
  | 'sortPatterns'
  | 'dump'
  /** Commands with a word too few, too many or malformed, which can make a key of a timeout. */
  | 'malformed'
  | 'script'
  /** Scripts that do not declare their keys. */
  | 'undeclared'
  | 'transaction'
  | 'watch'
  /** DBSIZE, KEYS, SCAN and RANDOMKEY. */
  | 'keyspace'
  /** SELECT, MOVE, COPY with DB, SWAPDB, FLUSHDB, and `keyspace` inside transactions. */
  | 'database';

export type Phase = 'grow' | 'churn' | 'shrink';

export const SCRIPTS = [
  'return redis.call(unpack(ARGV))',
  'return {redis.pcall(unpack(ARGV))}',
  'redis.setresp(3)\nreturn redis.call(unpack(ARGV))',
];

const BAD_ARGUMENTS = [...NEAR_INTEGERS, 'nonsense', '9223372036854775808', '-9223372036854775809'];
const BULK_SIZE = 100;

/** Makes steps: short runs of commands that leave a connection as they found it. */
export class Generator {
  readonly groups: Group[];
  private readonly menus;
  private readonly bulkPositions = new Map<Pool, number>();

  constructor(
    private readonly random: Random,
    makeKey: KeyMaker,
    private readonly without: Family[],
    private readonly scriptHashes: string[],
    /** Its commands are mostly those of lists and sorted sets, for proxies that run under TINY_SEGMENTS. */
    private readonly hasTinySegments = false,
  ) {
    this.groups = Array.from({ length: GROUPS }, (_, group) => makeGroup(group, makeKey));
    this.menus = hasTinySegments
      ? [MENUS.key, ...SEGMENT_MENUS]
      : Object.entries(MENUS).flatMap(([family, menu]) => (this.has(family as Family) ? [menu] : []));
  }

  has(family: Family): boolean {
    return !this.without.includes(family);
  }

  /** Only a step that runs `alone` may look beyond its group. */
  step(group: Group, phase: Phase, alone: boolean): Command[] {
    const { random, hasTinySegments } = this;
    if (phase !== 'churn' && !hasTinySegments && random.chance(0.4)) return this.bulk(group, phase);
    const isTransaction = this.has('transaction') && random.chance(0.06);
    const commands = isTransaction ? this.transaction(group, alone) : this.single(group, alone);
    return hasTinySegments ? commands.map(withoutNegativeOffset) : commands;
  }

  private single(group: Group, alone: boolean): Command[] {
    const { random } = this;
    if (alone && this.has('keyspace') && random.chance(0.02)) return this.keyspace(group);
    if (this.has('database') && random.chance(0.01)) return this.database(group, alone);
    if (this.has('script') && random.chance(this.hasTinySegments ? 0.2 : 0.08)) return this.script(group);
    if (alone && this.has('sort') && random.chance(0.03)) return this.sort(group);
    const rare = random.chance(this.hasTinySegments ? 0.3 : 0.1);
    return this.cook(group, rare, (draft) => {
      const [name, ...rest] = this.recipe(rare)(draft, random);
      const command = [random.chance(0.2) ? String(name).toLowerCase() : String(name), ...rest];
      const isSpoiled = random.chance(0.04) && !isOrdered(command) && this.has('malformed');
      return isSpoiled ? this.spoil(command, draft) : command;
    });
  }

  private recipe(rare: boolean): Recipe {
    return this.random.pick(this.menus.flatMap((menu) => (rare ? menu.rare : menu.everyday)));
  }

  private cook(group: Group, sparing: boolean, recipe: Recipe): Command[] {
    const draft = new Draft(this.random, group, sparing);
    const command = recipe(draft, this.random);
    return [...draft.before, command, ...draft.after];
  }

  /** One argument too few, too many or malformed. Keys stay within the group. */
  private spoil(command: Command, draft: Draft): Command {
    const { random } = this;
    if (random.chance(0.2)) return command.slice(0, -1);
    const at = random.between(1, command.length - 1);
    if (random.chance(0.1) || draft.keys.includes(String(command[at]))) return [...command, draft.spare()];
    const bad = random.pick(BAD_ARGUMENTS);
    // Redis keeps the sign of a zero score in some encodings only, so one recipe alone writes it.
    return bad === '-0' && /^z(add|incrby)$/i.test(String(command[0])) ? command : command.with(at, bad);
  }

  /** Fills or empties the next stretch of one pool, so that a phase goes over all of it. */
  private bulk(group: Group, phase: Phase): Command[] {
    const { random } = this;
    const [family, pools, add, remove] = random.pick([
      ['string', group.strings, 'MSET', 'DEL'],
      ['hash', group.hashes, 'HSET', 'HDEL'],
      ['set', group.sets, 'SADD', 'SREM'],
    ] as const);
    if (!this.has(family)) return [];
    const pool = random.pick<Pool & { key?: string }>(pools);
    const start = this.bulkPositions.get(pool) ?? 0;
    this.bulkPositions.set(pool, start + BULK_SIZE < pool.members.length ? start + BULK_SIZE : 0);
    const members = pool.members.slice(start, start + BULK_SIZE).filter(() => random.chance(0.98));
    const key = pool.key === undefined ? [] : [pool.key];
    if (phase === 'shrink') return [[remove, ...key, ...members]];
    const entries = family === 'set' ? members : members.flatMap((member) => [member, pool.value(random)]);
    return [[add, ...key, ...entries]];
  }

  private transaction(group: Group, alone: boolean): Command[] {
    const { random } = this;
    const watch: Command[] = [];
    if (this.has('watch') && random.chance(0.2)) {
      const draft = new Draft(random, group, true);
      const mayChange = this.recipe(false)(draft, random);
      watch.push(...draft.before, ['WATCH', ...draft.keys], mayChange, ...draft.after);
    }
    const queued = random.several(6, () => this.single(group, alone && this.has('database'))).flat();
    return [...watch, ['MULTI'], ...queued, [random.chance(0.05) ? 'DISCARD' : 'EXEC']];
  }

  private script(group: Group): Command[] {
    return this.cook(group, true, (draft, random) => {
      const command = this.recipe(random.chance(0.2))(draft, random);
      if (!hasOneRightReply(command)) return command;
      const keys = this.has('undeclared') && random.chance(0.5) ? [] : draft.keys;
      const name = random.pick(['EVAL', 'EVAL', 'EVAL', 'EVALSHA', 'EVALSHA', 'EVAL_RO', 'EVALSHA_RO']);
      const script = random.pick(name.includes('SHA') ? this.scriptHashes : SCRIPTS);
      return [name, script, keys.length, ...keys, ...command];
    });
  }

  /**
   * Redis's SORT fails if an earlier command of any client left errno at ERANGE. So it runs alone, after a
   * ZADD that only clears errno.
   */
  private sort(group: Group): Command[] {
    return this.cook(group, true, (draft, random) => {
      draft.before.push(['ZADD', group.key('out:', 'absent'), 'XX', '0.5', 'member']);
      const order = [...random.maybe('DESC'), ...random.maybe<Argument>('LIMIT', random.below(3), 10)];
      const sort = (source: string, ...options: string[]): Command =>
        random.chance(0.3)
          ? ['SORT', source, ...order, ...options, 'STORE', draft.any()]
          : [random.pick(['SORT', 'SORT_RO']), source, ...order, ...options];
      if (!this.has('sortPatterns') || random.chance(0.3))
        return sort(random.chance(0.7) ? draft.set() : draft.small('list'));
      const source = draft.use(group.key('ns:', `sorted#${group.ids[0]}`));
      const ids = random.several(20, () => random.pick(group.ids.slice(0, 30)));
      draft.before.push(['DEL', source], [random.pick(['RPUSH', 'SADD']), source, ...ids]);
      const patterns = [
        '#',
        group.key('id:', '*'),
        group.key('doc:', '*'),
        `${group.key('ns:', 'spare#*')}->3`,
      ];
      const gets = random.several(2, () => ['GET', random.pick(patterns)]).flat();
      return sort(source, ...random.maybe('BY', group.key('id:', '*')), ...gets);
    });
  }

  private keyspace(group: Group): Command[] {
    const { random } = this;
    return random.pick<Command[]>([
      [['DBSIZE']],
      [['RANDOMKEY'], ['KEYS', '*']],
      [['KEYS', random.pick(['id:*1', 'ns:*#*', '*:?', 'doc:[1-3]*', '*sl:*'])]],
      [['SCAN', 0, ...new Draft(random, group, false).scanOptions()]],
    ]);
  }

  private database(group: Group, alone: boolean): Command[] {
    const { random } = this;
    const inside = () => random.several(4, () => this.cook(group, false, this.recipe(false))).flat();
    const elsewhere = (commands: Command[]) => [['SELECT', 1], ...commands, ['SELECT', 0]];
    if (alone && random.chance(0.3)) return [['SWAPDB', 0, 1], ...inside(), ['SWAPDB', 1, 0]];
    if (alone && random.chance(0.2)) return elsewhere([['FLUSHDB', ...random.maybe('ASYNC')], ...inside()]);
    if (random.chance(0.3)) return elsewhere([...this.bulk(group, 'grow'), ...inside()]);
    if (random.chance(0.3)) return elsewhere(this.cook(group, true, (d) => ['MOVE', d.any(), 0]));
    return this.cook(group, true, (d) =>
      random.chance(0.5)
        ? ['MOVE', d.any(), random.pick([1, 1, 1, 0, 99])]
        : ['COPY', d.any(), d.any(), 'DB', 1, ...random.maybe('REPLACE')],
    );
  }
}

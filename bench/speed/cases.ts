import { type Command, type Exchange, generate } from '../support/connection.js';
import { ID, paddedId, withId } from '../support/load.js';

export type Kind = 'passed through' | 'rewritten read' | 'rewritten write';

export interface SpeedCase {
  name: string;
  kind: Exclude<Kind, 'passed through'>;
  command: Command;
  /** Draws from so many ids that nearly every command adds an entry. */
  inserts?: boolean;
  /** What the command answers for an id, and what must be read afterwards. */
  checks(id: number): Exchange[];
}

export const NAMESPACES = ['key:*', 'hash', 'set'];
export const IDS_FOR_INSERTS = 2_000_000_000;

/** Sixteen bytes. */
const VALUE = `val:${ID}`;
export const GET = ['GET', `key:${ID}`];
export const SET = ['SET', `key:${ID}`, VALUE];
export const HGET = ['HGET', 'hash', ID];
export const HSET = ['HSET', 'hash', ID, VALUE];
// The leading digit makes the member an integer.
export const SISMEMBER = ['SISMEMBER', 'set', `1${ID}`];
export const SADD = ['SADD', 'set', `1${ID}`];

export function valueFor(id: number): string {
  return VALUE.replace(ID, paddedId(id));
}

/** The same command on ids that the fill did not write. */
function elsewhere(command: Command, mark: string): Command {
  return command.map((argument) =>
    argument.includes(ID) && argument !== VALUE ? argument + mark : argument,
  );
}

function read(name: string, command: Command, reply: (id: number) => Exchange[1]): SpeedCase {
  return { name, kind: 'rewritten read', command, checks: (id) => [[withId(command, id), reply(id)]] };
}

function write(name: string, command: Command, reply: Exchange[1], readBack: SpeedCase): SpeedCase {
  const checks = (id: number): Exchange[] => [[withId(command, id), reply], ...readBack.checks(id)];
  return { name, kind: 'rewritten write', command, checks };
}

function insert(name: string, command: Command, reply: Exchange[1], hit: SpeedCase): SpeedCase {
  return { ...write(name, command, reply, hit), inserts: true };
}

const getHit = read('get-hit', GET, valueFor);
const hgetHit = read('hget-hit', HGET, valueFor);
const sismemberHit = read('sismember-hit', SISMEMBER, () => 1);

/** In the order in which they must run: writes change values, and inserts change the size of the data. */
export const COMMANDS: SpeedCase[] = [
  getHit,
  read('get-miss', elsewhere(GET, '0'), () => null),
  hgetHit,
  read('hget-miss', elsewhere(HGET, '0'), () => null),
  sismemberHit,
  read('sismember-miss', elsewhere(SISMEMBER, '0'), () => 0),
  write('set-hit', SET, 'OK', getHit),
  write('hset-hit', HSET, 0, hgetHit),
  write('sadd-hit', SADD, 0, sismemberHit),
  insert('set-miss', SET, 'OK', getHit),
  insert('hset-miss', HSET, 1, hgetHit),
  insert('sadd-miss', SADD, 1, sismemberHit),
];

/** Runs each command once for every id. */
export function* filling(commands: Command[], ids: number): Generator<Exchange> {
  for (const command of commands) yield* generate<Exchange>(ids, (id) => [withId(command, id)]);
}

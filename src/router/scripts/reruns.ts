// A script that has had no effect yet can give up at a packed key, as lua/scripts/unpacking.lua decides. The proxy then
// answers the read that it was making, or unpacks the key, and the call is sent again.
import { VALUE_TYPES } from '../../format/items.js';
import { slotOf } from '../../format/slots.js';
import type { Node } from '../../links/node.js';
import { Unstable } from '../../links/pins/calls.js';
import type { Permit } from '../../links/pins/permit.js';
import { readerOf } from '../../resp/requests.js';
import { error, type Protocol } from '../../resp/values.js';
import { RecordDecoder } from '../../rewrite/records.js';
import { digestOf } from '../../rewrite/scripts/program.js';
import type { Answer } from '../../rewrite/scripts/told.js';
import { ValuesRead } from '../../rewrite/values.js';
import type { Client } from '../client/client.js';
import { unpacksInTime } from '../pinning/refusals.js';
import { unpackingError } from '../retrying/again.js';
import { REDIRECTED } from '../retrying/redirects.js';

/** The database, the key's size, and in hex the key, the read if it is one, and what the read's keys hold. */
export const GAVE_UP = /^SHARDLET-UNPACK (\d+) (small|big) ([\da-f]*) ([\da-f]*) ([\da-f]*) /;
export const NOT_RERUN = error(
  'ERR Shardlet: the script reached a packed key that it did not declare, and it may not write to unpack it',
);
export const SLOT_MOVING = error('TRYAGAIN Shardlet: the slot is elsewhere or is migrating');

/** An error that a script has raised goes on to name the script. */
const MISSING = {
  script: /^NOSCRIPT No matching script(?!.* script: )/,
  function: /^ERR Function not found$/,
};
/** Each run repeats the work of all the reads before, so after some runs it is cheaper to unpack keys. */
const MAX_RUNS_FOR_ANSWERS = 16;
const MAX_RUNS = 1000;

function onEachTopology(...patterns: RegExp[]): RegExp[] {
  return [patterns, [...patterns, REDIRECTED]].map(
    (all) => new RegExp(all.map(({ source }) => source).join('|')),
  );
}

const REASONS = {
  nothing: onEachTopology(GAVE_UP),
  script: onEachTopology(GAVE_UP, MISSING.script),
  function: onEachTopology(GAVE_UP, MISSING.function),
};

/** The errors for which a call is sent again, given what Redis may turn out not to have. */
export function reasonsToRerun(mayLack: 'script' | 'function' | false, isClustered: boolean): RegExp {
  return REASONS[mayLack || 'nothing'][Number(isClustered)];
}

const underWay = new WeakMap<Client, Rerun>();

/** Set while the client's call is being sent again. */
export function rerunOf(client: Client): Rerun | undefined {
  return client.pipeline.isRetrying ? underWay.get(client) : undefined;
}

/** What the proxy has done for one call that has come back. The caller ends it. */
export class Rerun {
  /** The last run did not start, since Redis lacked the script's wrapped form or the function's twin. */
  wasMissing = false;
  answers: Record<string, Answer> | undefined;
  private readonly holds: Promise<Permit | undefined>[] = [];
  private runs = 0;

  constructor(private readonly client: Client) {
    underWay.set(client, this);
  }

  /** Call with the error of each run. Returns whether the script gave up, in which case prepare() comes next. */
  note(reason: string): boolean {
    this.wasMissing = MISSING.script.test(reason) || MISSING.function.test(reason);
    return GAVE_UP.test(reason);
  }

  /** Sees to what the script gave up at. Returns an error reply if that cannot be done. */
  async prepare(reason: string): Promise<Buffer | undefined> {
    const { hub, session } = this.client;
    const [, db, size, ...inHex] = GAVE_UP.exec(reason) ?? [];
    const [key, read, held] = inHex.map((hex) => Buffer.from(hex, 'hex'));
    const name = key.toString('latin1');
    const mayHelp = hub.member.namespaceOf(name) && session.user.reach !== 'restricted';
    if (!mayHelp || ++this.runs > MAX_RUNS) return NOT_RERUN;
    const node = hub.nodes.at(hub.clustered ? slotOf(key) : -1);
    const answer = (): boolean => this.answer(node, Number(db), read, held);
    const prefersAnswer = (held.length > 0 || size === 'small') && this.runs <= MAX_RUNS_FOR_ANSWERS;
    if (prefersAnswer && answer()) return undefined;
    const holding = node.gate.hold({ keys: [name], dbs: [Number(db)], unpacks: VALUE_TYPES });
    // During a pause of writes the hold may outlast the call.
    this.holds.push(holding.catch(() => undefined));
    try {
      if ((await unpacksInTime(node, () => holding)) || !answer()) await holding;
      return undefined;
    } catch (cause) {
      return cause instanceof Unstable ? SLOT_MOVING : unpackingError(cause);
    }
  }

  end(): void {
    underWay.delete(this.client);
    for (const holding of this.holds) void holding.then((permit) => permit?.release());
  }

  /** Takes the next step of lua/scripts/answers.lua. Returns false if the proxy cannot answer this command. */
  private answer({ engine }: Node, db: number, read: Buffer, held: Buffer): boolean {
    const { catalog, member } = this.client.hub;
    const reader = readerOf(read.subarray(1));
    const command = read[1] === '*'.charCodeAt(0) && reader.next() ? catalog.find(reader.frame) : undefined;
    if (!command?.valueReader) return false;
    const protocol = Number(read.toString('latin1', 0, 1)) as Protocol;
    const records = new RecordDecoder(db, engine, member.codings);
    const values = new ValuesRead(reader.frame, command, protocol, engine, records);
    const found = held.length > 0 ? { fingerprint: digestOf(held), reply: values.answer(held) } : {};
    this.answers = { ...this.answers, [digestOf(read)]: { request: values.request.word(1), ...found } };
    return true;
  }
}

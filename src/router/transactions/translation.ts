import { stats } from '../../common/stats.js';
import { needsSync } from '../../engine/errors.js';
import type { Effect } from '../../format/names.js';
import { keyInSlot } from '../../format/slots.js';
import type { Link } from '../../links/link.js';
import type { Node } from '../../links/node.js';
import { Unstable } from '../../links/pins/calls.js';
import type { HoldRequest } from '../../links/pins/gate.js';
import type { Permit } from '../../links/pins/permit.js';
import { elementsOf, isError, Marker, numberOf, textOf } from '../../resp/replies.js';
import { array, encodeCommand, error, QUEUED } from '../../resp/values.js';
import { Writer } from '../../resp/writer.js';
import { Answerer } from '../../rewrite/answers.js';
import { Batch } from '../../rewrite/batch.js';
import { exactReply, isRounded } from '../../rewrite/far-expiries.js';
import type { Shaper } from '../../rewrite/shapes.js';
import type { Client, Special } from '../client/client.js';
import { stopFollowingMoves } from '../commands/connection.js';
import { keysStep } from '../commands/keys.js';
import { agreed, verbatimStep } from '../commands/send.js';
import type { Step } from '../commands/special.js';
import { holdFor } from '../pinning/holds.js';
import { REDIRECTED } from '../retrying/redirects.js';
import { valuesRead } from '../routing/sending.js';
import { CROSS_SLOT, Target } from '../routing/target.js';
import { isEngineWay, MAX_SHARED_BYTES, mayUseEngine, wayOfScript } from '../routing/ways.js';
import { needsPrelude } from '../scripts/programs.js';
import { QueuedPrograms, toldFor } from '../scripts/queued.js';
import { carried, changesNothing, mayCarry, Standalone } from './carried.js';
import { type Planned, plan } from './plan.js';
import type { Queued } from './state.js';

const MULTI = encodeCommand(['MULTI']);
const EXEC = encodeCommand(['EXEC']);
/** Redis queues or refuses this just as it would any other read. */
const ANY_READ = encodeCommand(['DBSIZE']);
const RIGHTS_CHANGED = error(
  "EXECABORT Transaction discarded because of: Shardlet: this user's rights have just changed; send it again",
);
const UNSETTLED = error('SHARDLET-SYNC a proxy has yet to rejoin the roster');

/** Some of a transaction's commands: how many Redis gets, and how their replies become the client's. */
interface Part {
  sent: number;
  expand(replies: Buffer[]): Buffer[];
}

/** The call of the engine that is being filled. */
interface OpenBatch {
  batch: Batch;
  db: number;
  shapers: Shaper[];
  /** The commands that Redis runs itself after the call, by their place in it. */
  escorts: Map<number, Buffer>;
}

/** A client's transaction as the one that Redis runs. */
export class Translation {
  node: Node;
  link!: Link;
  /** The proxy has to see the result before the client's next command. */
  changesState = false;
  /** It changes nothing but by calls of the library, so it comes back unrun if that is lost. */
  mayComeBack = false;

  private readonly output = new Writer(256);
  private readonly parts: Part[] = [];
  private permit: Permit | undefined;
  private planned: Planned[] = [];
  private readonly toHold: HoldRequest[] = [];
  private readonly slots: Set<number>;
  private open: OpenBatch | undefined;
  /**
   * For each of the client's commands, where its QUEUED or refusal comes from: the index of its own part, or, for one
   * inside a call of the engine, its effect. Redis queues or refuses any part with that effect just as it would the command.
   */
  private readonly standIns: (number | Effect)[] = [];
  private readonly partWith: Partial<Record<Effect, number>> = {};
  /** The index of the guard's part, if there is one. */
  private guard: number | undefined;
  private isBare = false;
  private standalone: Standalone | undefined;
  private programs: QueuedPrograms | undefined;
  private hasCalled = false;
  private loss: Buffer | undefined;
  private results: Buffer[] = [];

  constructor(
    private readonly client: Client,
    private readonly queued: Queued<Special>[],
    /** No watch and no reply to a queued command depends on MULTI, so one call of the engine may go without it. */
    private readonly mayGoBare: boolean,
  ) {
    const { hub } = client;
    const targets = queued.map(({ frame, command }) => new Target().read(hub, frame, command));
    this.slots = new Set(targets.map(({ slot }) => slot).filter((slot) => slot >= 0));
    this.node =
      this.slots.size === 0 && client.watch ? client.watch.node : hub.nodes.at([...this.slots][0] ?? -1);
  }

  get bytes(): Buffer {
    return this.isBare ? this.output.bytes.subarray(MULTI.length, -EXEC.length) : this.output.bytes;
  }

  get replyCount(): number {
    return this.parts.reduce((count, part) => count + part.sent, this.isBare ? 0 : 2);
  }

  /** Translates the commands and unpacks the keys that need it. Returns an error if it cannot run. */
  async prepare(): Promise<Buffer | undefined> {
    const { client, node, queued } = this;
    const { hub, session } = client;
    if (this.slots.size > 1) return error(CROSS_SLOT);
    // SWAPDB must unpack the keys that any proxy has pinned, and only the loaded library knows of those.
    const swaps = hub.member.served.length > 0 && queued.some(({ command }) => command.rewrite?.mayComeBack);
    if (swaps) await node.gate.renewLease();
    if (swaps && !node.engine.view.isSettled) return UNSETTLED;
    const permit = await node.gate.emptyPermit();
    this.permit = permit;
    const planned = await plan(client, queued, node, permit);
    this.planned = planned;
    const ways = planned.map(({ way }) => way);
    const hasEngine = mayUseEngine(client, ways);
    const firstCall = planned.find(({ way }) => isEngineWay(way));
    if (firstCall && !hasEngine) {
      const name = firstCall.command.name.toUpperCase();
      return error(`ERR Shardlet: a restricted user cannot mix ${name} with commands that are not rewritten`);
    }
    const failsWithCalls = ({ frame, command, way }: Planned): boolean =>
      isEngineWay(way) ||
      changesNothing(command) ||
      (way === 'pass' && mayCarry(frame, command, session.protocol));
    this.mayComeBack = firstCall !== undefined && planned.every(failsWithCalls);
    if (!this.mayComeBack && !swaps) this.standalone = new Standalone();
    this.output.append(MULTI);
    if (hasEngine) this.addGuard(firstCall !== undefined && !this.mayComeBack);
    for (const one of planned) {
      if (one.command.name === 'keys' && isEngineWay(one.way)) await this.addKeys(one);
      else if (isEngineWay(one.way)) this.addRewritten(one);
      else if (this.mayComeBack && !changesNothing(one.command)) this.addCarried(one);
      else await this.addPlain(one);
    }
    // One call of reads is atomic by itself, and a full Redis 7.0 would refuse to queue it.
    this.isBare = this.mayGoBare && this.parts.length === 0 && this.open?.batch.effect === 'read';
    this.closeBatch();
    if (this.standIns.includes('read')) this.partWith.read ??= this.addUnseen(ANY_READ);
    this.output.append(EXEC);
    for (const request of this.toHold) {
      const held = await node.gate.hold(request);
      permit.include(held);
      held.release();
    }
    // A restricted user may be denied EXEC by now, which would leave a shared link inside the transaction.
    if (!hasEngine || this.output.length > MAX_SHARED_BYTES) session.needsOwn = true;
    const hasScript = queued.some(({ command }) => command.runsScript);
    // Redis 7.0 would put the engine's messages for this link in the middle of EXEC's reply.
    const mayPublish = hasScript || this.partWith.write !== undefined || this.partWith.grow !== undefined;
    if (mayPublish && session.broadcasts && (node.engine.dialect?.version ?? 0) < 702)
      await stopFollowingMoves(client);
    const isAllEngine = !client.watch && !session.isTracking && ways.every(isEngineWay);
    this.link =
      hasScript || !hasEngine
        ? session.scriptLink(node)
        : session.engineLink(node, mayPublish && isAllEngine);
    if (queued.some(({ command }) => command.rewrite?.unpacks)) session.noLoop?.prepare(true);
    return undefined;
  }

  /** The permit with which to send it. Throws Unstable if that has gone stale during a wait. */
  validPermit(): Permit {
    const hashSlot = this.planned.find(({ target }) => target.inNamespace)?.target.slot ?? -1;
    if (!this.permit?.isValid(hashSlot)) throw new Unstable();
    return this.permit;
  }

  /** The client's replies, from Redis's to MULTI, to each command and to EXEC. */
  finish(replies: Buffer[]): { queueReplies: Buffer[]; result: Buffer } {
    const executed = replies[replies.length - 1];
    if (this.isBare) {
      const result = array(this.parts[0].expand(replies));
      return this.loss ? { queueReplies: [], result: this.loss } : { queueReplies: replies, result };
    }
    const redirection = replies.find((reply) => isError(reply) && REDIRECTED.test(textOf(reply)));
    const verdicts = this.divide(replies.slice(1, -1), (_, own) => [redirection ? QUEUED : agreed(own)]);
    const queueReplies = this.standIns.map(
      (part) => verdicts[typeof part === 'number' ? part : (this.partWith[part] as number)],
    );
    const isGuardDenied = this.guard !== undefined && textOf(verdicts[this.guard]).startsWith('NOPERM');
    if (isGuardDenied && !queueReplies.some(isError)) return { queueReplies, result: RIGHTS_CHANGED };
    if (executed[0] !== Marker.array || numberOf(executed) < 0)
      return { queueReplies, result: redirection ?? executed };
    this.results = this.divide(elementsOf(executed), (part, own) => part.expand(own));
    return { queueReplies, result: this.loss ?? array(this.results) };
  }

  release(): void {
    this.permit?.release();
  }

  /** Follows what the transaction changed. */
  async conclude(): Promise<void> {
    const { session } = this.client;
    for (const [index, reply] of this.results.entries()) {
      const { frame, command } = this.queued[index];
      if (command.name === 'select' && !isError(reply)) session.select(Number(frame.word(1)));
      await command.special?.after?.(this.client).catch(() => {});
    }
  }

  private divide(replies: Buffer[], take: (part: Part, own: Buffer[]) => Buffer[]): Buffer[] {
    let at = 0;
    return this.parts.flatMap((part) => {
      at += part.sent;
      return take(part, replies.slice(at - part.sent, at));
    });
  }

  /**
   * Names a key of Shardlet's that is always missing. Redis then turns the whole transaction away while its slot
   * migrates, or if the user has just been confined to some keys. In that case the engine's calls would fail, and
   * `isMixed` says that other writes would run without them.
   */
  private addGuard(isMixed: boolean): void {
    const [slot] = this.slots;
    const needsShards = this.planned.some(({ command, target }) => target.inNamespace || command.runsScript);
    const isNeeded = this.client.hub.clustered ? slot !== undefined && needsShards : isMixed;
    if (isNeeded) this.guard = this.addUnseen(encodeCommand(['EXISTS', keyInSlot(slot ?? 0)]));
  }

  /** Adds a command whose result the client does not get. Returns its part's index. */
  private addUnseen(command: Buffer): number {
    this.output.append(command);
    return this.parts.push({ sent: 1, expand: () => [] }) - 1;
  }

  private async addPlain(planned: Planned): Promise<void> {
    const { client, node } = this;
    const { db, frame, command, cover, way } = planned;
    const { special } = command;
    const isScript = command.runsScript && needsPrelude(client, frame);
    const opensShards = isScript && wayOfScript(client, cover, false) === 'wrap';
    if (way === 'hold' && !opensShards) this.toHold.push(holdFor(client, planned, node, false));
    if (special?.own) client.session.needsOwn = true;
    this.changesState ||= command.name === 'select' || special?.after !== undefined;
    this.programs ??= new QueuedPrograms(client, node, this.queued);
    const step = isScript
      ? await this.programs.stepFor(frame, command, db, way !== 'pass' && opensShards)
      : ((await this.programs.follow(frame, command)) ?? (await special?.step?.(client, frame, node)));
    this.addStep(step ?? verbatimStep(frame));
    if (command.name === 'script|flush') this.standalone?.forget();
  }

  private addStep({ commands, merge }: Step): void {
    this.closeBatch();
    stats.passedCommands++;
    for (const command of commands) this.output.append(command);
    this.standIns.push(this.parts.length);
    this.parts.push({ sent: commands.length, expand: (replies) => [merge(replies)] });
  }

  private async addKeys(planned: Planned): Promise<void> {
    const isLater = this.hasCalled || this.open !== undefined;
    const step = await keysStep(planned.frame, this.node, planned.db, isLater);
    if (!step) return this.addRewritten(planned);
    this.addStep(step);
    this.hasCalled = true;
  }

  private addRewritten(planned: Planned): void {
    const { db, frame, command, target, way } = planned;
    const isBig = way === 'big';
    const { hub, session } = this.client;
    if (way === 'values') {
      const read = valuesRead(this.client, db, frame, command, this.node);
      read.addTo(this.batchFor(planned, 'read', read.answer), target.slot);
      return;
    }
    const answerer = new Answerer(command, session.protocol, db, this.node.engine, hub.member.codings, isBig);
    const batch = this.batchFor(planned, command.effect, (reply) => answerer.answerAll(frame.bytes, reply));
    hub.layouts.addToBatch(batch, db, frame, command, target, isBig);
    if (command.rewrite?.hasEscort) this.open?.escorts.set(this.open.shapers.length - 1, frame.bytes);
  }

  private addCarried(planned: Planned): void {
    const { frame, command, target } = planned;
    const [rewritten, shaper] = carried(frame, command);
    stats.passedCommands++;
    this.batchFor(planned, command.effect, shaper).add(frame, rewritten, undefined, undefined, target.slot);
  }

  /** The batch to which the next command is to be added. */
  private batchFor({ db, frame, command, target }: Planned, effect: Effect, shaper: Shaper): Batch {
    if (!this.open?.batch.admits(frame, command, target.keys) || !this.mayJoin(this.open.batch, effect)) {
      this.closeBatch();
      this.open = { batch: new Batch(effect), db, shapers: [], escorts: new Map() };
      if (this.client.session.isTracking) this.open.batch.declared = [];
    }
    if (this.open.batch.effect === 'read') this.open.batch.effect = effect;
    this.standIns.push(effect);
    this.open.shapers.push(shaper);
    return this.open.batch;
  }

  /**
   * Calls are costly, so commands of different effects share one. But a full Redis queues a `write` and refuses a `grow`,
   * so the transaction needs one call of each to learn both answers.
   */
  private mayJoin(batch: Batch, effect: Effect): boolean {
    if (batch.isFull) return false;
    if (batch.effect === 'grow' && effect === 'write') return this.partWith.write !== undefined;
    return batch.effect !== 'write' || effect !== 'grow';
  }

  private closeBatch(): void {
    if (!this.open) return;
    const { batch, db, shapers, escorts } = this.open;
    this.open = undefined;
    batch.lastWords = [this.hasCalled ? 'later' : 'first', ...(this.client.session.broadcasts?.tags ?? [])];
    this.hasCalled = true;
    this.partWith[batch.effect] ??= this.parts.length;
    const { client, node, standalone } = this;
    const call = standalone ? new Writer(256) : this.output;
    batch.writeTo(call, node.engine.memberId, db);
    if (standalone)
      this.output.append(
        standalone.scriptFor(call.bytes, batch.effect, toldFor(client, node, db), this.parts.length),
      );
    for (const escort of escorts.values()) this.output.append(escort);
    const expand = ([reply, ...ofEscorts]: Buffer[]): Buffer[] => {
      if (isError(reply)) {
        if (this.mayComeBack && needsSync(textOf(reply))) this.loss = reply;
        return shapers.map(() => reply);
      }
      const replies = elementsOf(reply).map((element, index) => shapers[index](element));
      for (const [at, place] of [...escorts.keys()].entries())
        if (isRounded(replies[place])) replies[place] = exactReply(ofEscorts[at]);
      return replies;
    };
    this.parts.push({ sent: 1 + escorts.size, expand });
  }
}

import type { Bytes } from '../common/bytes.js';
import { stats } from '../common/stats.js';
import { keyInSlot } from '../engine/slots.js';
import type { Frame } from '../resp/frame.js';
import { elementsOf, isError, Marker, numberOf, textOf } from '../resp/replies.js';
import { array, encodeCommand, error, QUEUED } from '../resp/values.js';
import { Writer } from '../resp/writer.js';
import { Batch } from '../rewrite/batch.js';
import type { Command } from '../rewrite/catalog.js';
import { countIn } from '../rewrite/key-specs.js';
import type { Shaper } from '../rewrite/shapes.js';
import type { Client } from './client.js';
import type { Link } from './link.js';
import type { Node } from './node.js';
import type { Ticket } from './pins.js';
import { addToBatch, databasesOf, REDIRECTED } from './route.js';
import { needsPrelude, scriptStep } from './scripting.js';
import { agreed, verbatimStep } from './send.js';
import type { Special, Step } from './special.js';
import { CROSS_SLOT, Target } from './target.js';

const MULTI = encodeCommand(['MULTI']);
const EXEC = encodeCommand(['EXEC']);

export interface Queued {
  frame: Frame;
  command: Command<Special>;
}

/** Some of a transaction's commands: how many Redis gets, and how their replies become the client's. */
interface Part {
  sent: number;
  logical: number;
  expand(replies: Buffer[]): Buffer[];
}

/** A client's transaction as the one that Redis runs. */
export class Plan {
  node: Node;
  link!: Link;
  readonly tickets: Ticket[] = [];
  /** The proxy has to see the result before the client's next command. */
  changesState = false;

  private readonly output = new Writer(1024);
  private readonly parts: Part[] = [];
  private readonly targets: Target[];
  private readonly slots: Set<number>;
  private open: { batch: Batch; shapers: (Shaper | undefined)[]; db: number } | undefined;
  private results: Buffer[] = [];

  constructor(
    private readonly client: Client,
    private readonly queued: Queued[],
  ) {
    const { hub } = client;
    this.targets = queued.map(({ frame, command }) => new Target().read(hub, frame, command));
    this.slots = new Set(this.targets.map(({ slot }) => slot).filter((slot) => slot >= 0));
    this.node =
      this.slots.size === 0 && client.watch ? client.watch.node : hub.nodeAt([...this.slots][0] ?? -1);
  }

  get bytes(): Buffer {
    return this.output.bytes;
  }

  get replyCount(): number {
    return this.parts.reduce((count, part) => count + part.sent, 2);
  }

  /** Translates the commands and unpacks the keys that need it. Returns an error if it cannot run. */
  async prepare(): Promise<Buffer | undefined> {
    const { client, node, queued } = this;
    const { hub, session } = client;
    if (this.slots.size > 1) return error(CROSS_SLOT);
    if (Date.now() > node.engine.leaseUntil) await node.engine.sync();
    const rewritten = queued.map(({ frame, command }, index) =>
      this.targets[index].read(hub, frame, command).isRewritten(hub, session, frame, command),
    );
    const isRestricted = session.user.reach === 'restricted';
    // One transaction runs as one user. Shardlet's own may run it only if all of it is the engine's.
    const usesEngine = !isRestricted || (!client.watch && queued.length > 0 && rewritten.every(Boolean));
    const toUnpack = new Map<number, Bytes[]>();
    let { db } = session;
    this.output.append(MULTI);
    for (const [index, { frame, command }] of queued.entries()) {
      const target = this.targets[index];
      if (rewritten[index] && usesEngine) {
        this.addRewritten(frame, command, target, db);
        continue;
      }
      if (rewritten[index] && command.rewrite?.reachesAll) {
        return error(
          `EXECABORT Shardlet: a restricted user's transaction cannot mix ${command.name.toUpperCase()} with commands that are not rewritten`,
        );
      }
      const isScript = command.name.startsWith('eval') && needsPrelude(client, frame);
      for (const each of target.inNamespace && (!isScript || isRestricted)
        ? databasesOf(db, frame, command)
        : []) {
        toUnpack.set(each, (toUnpack.get(each) ?? []).concat(target.namespaced(hub, frame)));
      }
      const { special } = command;
      if (special?.own) session.needsOwn = true;
      this.changesState ||= command.name === 'select' || special?.after !== undefined;
      this.addStep(
        isScript
          ? await scriptStep(client, frame, command, node, db)
          : special?.step
            ? await special.step(client, frame, node)
            : verbatimStep(frame),
      );
      if (command.name === 'select') db = await this.selected(frame, db);
    }
    this.closeBatch();
    this.output.append(EXEC);
    for (const [each, keys] of toUnpack) {
      const covering = node.pins.covering(keys, [each]);
      for (const ticket of covering ?? []) ticket.users++;
      this.tickets.push(...(covering ?? [await node.pins.acquire(keys, [each])]));
    }
    // A link that a restricted user may not be able to leave a transaction on is not for sharing.
    if (!usesEngine || this.output.length > 2 ** 20) session.needsOwn = true;
    this.link = usesEngine ? session.engineLink(node) : session.link(node);
    return undefined;
  }

  /** The client's replies, from Redis's to MULTI, to each command and to EXEC. */
  finish(replies: Buffer[]): { queueReplies: Buffer[]; result: Buffer } {
    const executed = replies[replies.length - 1];
    const redirection = replies.find((reply) => isError(reply) && REDIRECTED.test(textOf(reply)));
    const queueReplies = this.divide(replies.slice(1, -1), (part, own) =>
      Array(part.logical).fill(redirection ? QUEUED : agreed(own)),
    );
    if (executed[0] !== Marker.array || numberOf(executed) < 0)
      return { queueReplies, result: redirection ?? executed };
    this.results = this.divide(elementsOf(executed), (part, own) => part.expand(own));
    return { queueReplies, result: array(this.results) };
  }

  release(): void {
    for (const ticket of this.tickets) ticket.users--;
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

  /** The database that a queued SELECT leads to. */
  private async selected(frame: Frame, db: number): Promise<number> {
    const wanted = countIn(frame.word(1));
    if (wanted === undefined) return db;
    return (await this.node.sharedLink({ ...this.client.session.profile(), db: wanted }).opened)
      ? db
      : wanted;
  }

  private divide(replies: Buffer[], take: (part: Part, own: Buffer[]) => Buffer[]): Buffer[] {
    let at = 0;
    return this.parts.flatMap((part) => {
      at += part.sent;
      return take(part, replies.slice(at - part.sent, at));
    });
  }

  private addStep({ commands, merge }: Step): void {
    this.closeBatch();
    stats.passedCommands++;
    for (const command of commands) this.output.append(command);
    this.parts.push({ sent: commands.length, logical: 1, expand: (replies) => [merge(replies)] });
  }

  private addRewritten(frame: Frame, command: Command, target: Target, db: number): void {
    const { rewrite = {}, effect } = command;
    if (this.open?.batch.effect !== effect || this.open.batch.isFull) {
      this.closeBatch();
      this.open = { batch: new Batch(effect), shapers: [], db };
    }
    addToBatch(this.open.batch, this.client.hub, db, frame, command, rewrite, target);
    this.open.shapers.push(rewrite.shape?.(frame, this.client.session.protocol));
  }

  private closeBatch(): void {
    if (!this.open) return;
    const { batch, shapers, db } = this.open;
    const [slot] = this.slots;
    this.open = undefined;
    batch.writeTo(
      this.output,
      this.node.engine.memberId,
      db,
      slot === undefined ? undefined : keyInSlot(slot),
    );
    const expand = ([reply]: Buffer[]): Buffer[] =>
      isError(reply)
        ? shapers.map(() => reply)
        : elementsOf(reply).map((element, index) => shapers[index]?.(element) ?? element);
    this.parts.push({ sent: 1, logical: shapers.length, expand });
  }
}

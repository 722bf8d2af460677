// Puts a command whose way is decided on a link. Each function returns false, and has sent nothing, if the command
// has to wait for those that its client has in flight: it would overtake one, or is one partial read too many.

import { stats } from '../../common/stats.js';
import type { Link } from '../../links/link.js';
import type { Node } from '../../links/node.js';
import type { Permit } from '../../links/pins/permit.js';
import type { ReplySlot } from '../../links/reply-queue.js';
import type { Carrier, Segment } from '../../links/segment.js';
import { LARGE_BYTES } from '../../links/writing.js';
import type { Lookups } from '../../lookup/lookups.js';
import type { Source } from '../../lookup/sources.js';
import type { Frame } from '../../resp/frame.js';
import { Answerer } from '../../rewrite/answers.js';
import type { Batch } from '../../rewrite/batch.js';
import type { Command } from '../../rewrite/command.js';
import { exactReply, isRounded } from '../../rewrite/far-expiries.js';
import { RecordDecoder } from '../../rewrite/records.js';
import { ValuesRead } from '../../rewrite/values.js';
import type { Client } from '../client/client.js';
import { BLOCKING, ENGINE, type Kind, LOOKUPS } from '../client/order.js';
import type { Pipeline } from '../client/pipeline.js';
import { Pinning } from '../pinning/pinning.js';
import { DEMOTED, LOST_FCALL, LOST_RIGHTS, REDIRECTED } from '../retrying/redirects.js';
import { leadFor, noteLead } from './followers.js';
import { repeatable } from './repeat.js';
import type { Target } from './target.js';
import { attemptOf, isPartialRead, type Way } from './ways.js';

const NOT_RUN_BY_ENGINE = /^(SHARDLET-SYNC|ERR Function not found|TRYAGAIN Shardlet)/;
const anyOf = (...patterns: RegExp[]): RegExp => new RegExp(patterns.map(({ source }) => source).join('|'));
const retried = (...more: RegExp[]): { server: RegExp; cluster: RegExp } => ({
  server: anyOf(NOT_RUN_BY_ENGINE, ...more),
  cluster: anyOf(NOT_RUN_BY_ENGINE, DEMOTED, ...more),
});
const RETRIED_AS_SHARDLET = retried();
const RETRIED_AS_USER = retried(LOST_FCALL);
const RETRIED_RENAME = retried(LOST_FCALL, LOST_RIGHTS);

/** The errors after which a command for the engine is sent again. A rename that has failed has changed nothing. */
function retriedErrors({ hub, session }: Client, { rewrite }: Command): RegExp {
  const asUser = rewrite?.renames ? RETRIED_RENAME : RETRIED_AS_USER;
  const patterns = session.user.reach === 'restricted' ? RETRIED_AS_SHARDLET : asUser;
  return hub.clustered ? patterns.cluster : patterns.server;
}

/** Has Redis run the command as it is. With `isHeld`, the permit is that of a hold for this command alone. */
export function passOn(
  client: Client,
  frame: Frame,
  command: Command,
  target: Target,
  node: Node,
  permit: Permit,
  isHeld = false,
): boolean {
  const { hub, session, pipeline } = client;
  const mayBlock = command.isBlocking && command.mayBlockWith(frame);
  if (mayBlock) session.needsOwn = true;
  // Nobody waits for a link that may block, so no other command may be under way on it.
  if (mayBlock && pipeline.isInFlight) return false;
  const link = command.runsScript ? session.scriptLink(node) : session.link(node);
  // What follows a blocked command waits in the proxy, so that it is routed by what is known when its turn comes.
  const kind = mayBlock ? BLOCKING : hub.clustered ? kindByKey(frame, target) : undefined;
  if (!pipeline.admits(link, mayBlock ? -1 : target.slot, kind)) return false;
  if (target.inNamespace) stats.unpackedCommands++;
  else stats.passedCommands++;
  if (target.inNamespace && command.effect === 'grow' && !isHeld) node.gate.noteGrowth(frame, command);
  const segment = pipeline.segmentOn(link);
  const slot = pipeline.add(segment, permit, frame, command, !isHeld);
  if (mayBlock) {
    pipeline.mayBlock = link.mayBlock = true;
    node.blocked.byLink.set(link, { slot, keys: target.names(frame), db: session.db });
  }
  if (hub.clustered) slot.retryOn = REDIRECTED;
  else if (frame.end - frame.start >= LARGE_BYTES) link.hurry();
  else if (!isHeld) pipeline.streak.note(slot, frame, repeatable(client, command), segment, target.namespace);
  return true;
}

/** While a slot migrates, Redis redirects the commands on one key together, but not those on different keys. */
function kindByKey(frame: Frame, { keys }: Target): Kind {
  return keys.length <= 1 ? frame.word(keys[0] ?? frame.count) : undefined;
}

/** Adds the command to the link's next call of the engine. */
export function sendToEngine(
  client: Client,
  frame: Frame,
  command: Command,
  target: Target,
  node: Node,
  permit: Permit,
  way: Way,
): boolean {
  const { hub, session, pipeline } = client;
  const { rewrite, effect } = command;
  const isBig = way === 'big';
  // Redis would track every key that the engine looks at for a command such as SCAN.
  const namesNoKey = session.isTracking && effect === 'read' && target.keys.length === 0;
  const link = namesNoKey ? session.untrackedLink(node) : session.engineLink(node, effect !== 'read');
  const isPartial = isPartialRead(command, target, way);
  if (isPartial && !pipeline.admitsPartialRead(link.partialReads, node)) return false;
  if (rewrite?.unpacks) session.noLoop?.prepare(true);
  // On a primary that lacks a coding, one command comes back while the others of its slot run.
  const kindInCluster = hub.member.codings.mayBeLacking && !isBig ? undefined : ENGINE;
  const kind = hub.clustered ? kindInCluster : rewrite?.mayComeBack && command.name;
  const lead = leadFor(client, frame, command, link);
  if (!pipeline.admits(link, target.slot, lead?.kind ?? kind)) return false;
  // A read joins the call that has its client's last write. Reads and writes in turn would otherwise cost a call each.
  const joined = effect === 'read' && !node.engine.view.plainBecause && link.writesToJoin(pipeline.position);
  const segment =
    lead?.segment ??
    (joined ||
      (rewrite?.wakes
        ? segmentAlone(pipeline, link, effect)
        : sharedSegment(pipeline, link, frame, command, target)));
  if (!lead) noteLead(client, frame, command, segment);
  if (isPartial) segment.notePartialRead();
  if (way === 'values') {
    const slot = pipeline.add(segment, permit, frame, command, false);
    slot.hasJoinedWrites = segment === joined;
    slot.retryOn = retriedErrors(client, command);
    const read = valuesRead(client, session.db, frame, command, node);
    read.addTo(segment.batch as Batch, target.slot);
    slot.shaper = read.answer;
    return true;
  }
  if (segment.batch)
    hub.layouts.addToBatch(
      segment.batch,
      session.db,
      frame,
      lead ? command.marked('+') : command,
      target,
      isBig,
    );
  if (!isBig && rewrite?.onPacked) node.backlog.noteWrite(session.db, frame, command, client.now);
  const isAnswered = Answerer.isNeeded(command, isBig);
  const hasShaper = isAnswered || rewrite?.hasEscort;
  const mayShare = !lead && !hasShaper && !pipeline.streak.slot?.shaper && !segment.standby;
  const slot = pipeline.add(segment, permit, frame, command, mayShare);
  slot.hasJoinedWrites = segment === joined;
  slot.retryOn = retriedErrors(client, command);
  if (isAnswered) answerInProxy(client, command, target, node, slot, isBig);
  if (rewrite?.hasEscort) answerExactly(slot, segment.escort(frame, permit));
  else if (!hub.clustered)
    pipeline.streak.note(slot, frame, repeatable(client, command), segment, target.namespace, isBig);
  return true;
}

function answerExactly(slot: ReplySlot, escorts: Promise<Buffer>): void {
  slot.shaper = (reply) => (isRounded(reply) ? () => escorts.then(exactReply) : reply);
}

export function valuesRead(
  { hub, session }: Client,
  db: number,
  frame: Frame,
  command: Command,
  { engine }: Node,
): ValuesRead {
  stats.rewrittenCommands++;
  return new ValuesRead(
    frame,
    command,
    session.protocol,
    engine,
    new RecordDecoder(db, engine, hub.member.codings),
  );
}

/** The engine returns a record as it is stored, and the proxy makes the reply from it. */
function answerInProxy(
  client: Client,
  command: Command,
  { namespace }: Target,
  node: Node,
  slot: ReplySlot,
  isBig: boolean,
): void {
  const { protocol, db } = client.session;
  const observer = namespace && new Pinning(client, node, namespace);
  const answerer = new Answerer(
    command,
    protocol,
    db,
    node.engine,
    client.hub.member.codings,
    isBig,
    observer,
  );
  slot.shaper = (replies) => answerer.answerAll(slot.buffer.subarray(slot.start, slot.end), replies);
}

function sharedSegment(
  pipeline: Pipeline,
  link: Link,
  frame: Frame,
  command: Command,
  target: Target,
): Segment {
  const segment = pipeline.segmentOn(link, command.effect);
  if ((segment.batch as Batch).admits(frame, command, target.keys)) return segment;
  segment.isSealed = true;
  return sharedSegment(pipeline, link, frame, command, target);
}

function segmentAlone(pipeline: Pipeline, link: Link, carrier: Carrier): Segment {
  const segment = pipeline.segmentOn(link, carrier);
  segment.isSealed = true;
  return segment.requests.length === 0 ? segment : segmentAlone(pipeline, link, carrier);
}

/** Reads a key with plain commands, wherever it is. */
export function sendAsLookup(
  client: Client,
  frame: Frame,
  command: Command,
  target: Target,
  node: Node,
  permit: Permit,
  source: Source,
  way: Way,
): boolean {
  const { hub, session, pipeline } = client;
  const link = session.engineLink(node);
  const isPartial = source.kind === 'strings' && isPartialRead(command, target, way);
  if (isPartial && !pipeline.admitsPartialRead(link.partialReads, node)) return false;
  if (!pipeline.admits(link, target.slot, LOOKUPS)) return false;
  const segment = pipeline.segmentOn(link, 'lookups');
  if (isPartial) segment.notePartialRead();
  const lookups = segment.lookups as Lookups;
  lookups.protocol = session.protocol;
  lookups.decoder ??= new RecordDecoder(session.db, node.engine, hub.member.codings);
  const attempt = attemptOf(client, source, way);
  hub.layouts.addToLookups(lookups, frame, command, source, target.slot, attempt, client.now);
  const slot = pipeline.add(segment, permit, frame, command, true);
  if (hub.clustered) slot.retryOn = REDIRECTED;
  const repeated = hub.clustered ? undefined : repeatable(client, command);
  pipeline.streak.note(slot, frame, repeated, segment, target.namespace, way === 'big', source);
  return true;
}

import { bufferOf, bytesOfText } from '../../common/bytes.js';
import { messageOf, Unreachable } from '../../common/failure.js';
import { keyInSlot } from '../../format/slots.js';
import { vouchedKeyless } from '../../links/keyless.js';
import { type Link, LinkLost } from '../../links/link.js';
import type { Frame } from '../../resp/frame.js';
import { isError, Marker, splitReplies, textOf } from '../../resp/replies.js';
import { bulk, encodeCommand, error } from '../../resp/values.js';
import type { Command } from '../../rewrite/command.js';
import type { Client } from '../client/client.js';
import { Target } from '../routing/target.js';
import { isSortDenied, sortDenial } from './sorting.js';

const MAX_CHECKED_AHEAD = 512;

/** Whether one of these changes the database is known only once it has run. */
const MAY_CHANGE_DATABASE = /^(select|exec|discard)$/;

const UNCHECKED = "ERR Shardlet cannot check this user's permissions: ";
const NO_AUTH = error('NOAUTH Authentication required.');

/** Redis's answer to a client that has not logged in. Most servers judge the command's name and length first. */
export function unauthenticatedReply(client: Client, frame: Frame): Buffer {
  const { catalog, nodes } = client.hub;
  const hidesMistake =
    nodes.home.engine.dialect?.checksLoginFirst && !catalog.named(frame)?.flags.has('no_auth');
  return hidesMistake || catalog.find(frame) ? NO_AUTH : malformedReply(client, frame);
}

/** Redis's answer to an unknown command, or to one with the wrong number of words. */
export function malformedReply(client: Client, frame: Frame): Buffer {
  const { catalog } = client.hub;
  const command = catalog.named(frame);
  const shown = (index: number, most: number): string => frame.word(index).split('\0')[0].slice(0, most);
  if (command) return error(`ERR wrong number of arguments for '${command.name}' command`);
  if (catalog.container(frame))
    return error(`ERR unknown subcommand '${shown(1, 128)}'. Try ${frame.option(0).toUpperCase()} HELP.`);
  let words = '';
  for (let index = 1; index < frame.count && words.length < 128; index++)
    words += `'${shown(index, 128 - words.length)}' `;
  return error(`ERR unknown command '${shown(0, 128)}', with args beginning with: ${words}`);
}

/** Anyone may log in, which may change the user, and SHARDLET makes checks of its own. */
function isExempt(command: Command): boolean {
  return command.flags.has('no_auth') || command.name === 'shardlet';
}

/** Whether the proxy would act on the command before Redis could check it against the client's user. */
export function needsCheck(client: Client, frame: Frame, command: Command): boolean {
  const { hub, session } = client;
  if (session.user.reach === 'full' || isExempt(command)) return false;
  if (session.user.reach === 'broad' && !command.isDangerous) return false;
  if (command.special || command.rewrite?.reachesAll || client.transaction) return true;
  if (command.rewrite?.needsHandler?.(frame)) return true;
  const target = new Target().read(hub, frame, command);
  return target.inNamespace || target.isCrossSlot || target.isReserved;
}

/** The error that Redis gives for a denial that ACL DRYRUN has described. */
function denial(client: Client, description: string): Buffer {
  const isOld = (client.hub.nodes.home.engine.dialect?.version ?? 0) < 702;
  if (/ to access database \S*$/.test(description)) return error('NOPERM No permissions to access database');
  const [, subject] = /' (key|channel)$/.exec(description) ?? [];
  if (!subject) return error(`NOPERM ${isOld ? description.replace('This', 'this') : description}`);
  return error(
    isOld
      ? `NOPERM this user has no permissions to access one of the ${subject}s used as arguments`
      : `NOPERM No permissions to access a ${subject}`,
  );
}

/** Shardlet's own link in a database. ACL DRYRUN judges a command as if it ran in the caller's. */
function linkIn({ hub }: Client, db: number, node = hub.nodes.home): Link {
  return node.sharedLink({ identity: hub.users.own, db, protocol: 2, traffic: 'commands' });
}

function isSelect(frame: Frame): boolean {
  return frame.option(0) === 'select';
}

function unchecked(reason: string): Buffer {
  return error(UNCHECKED + reason);
}

/** Whether a denial only says that Redis could not be asked. */
export function isUnchecked(denial: Buffer): boolean {
  return textOf(denial).startsWith(UNCHECKED);
}

/** Redis's denial for each command as the client's user, or undefined where there is none. */
export function judge(client: Client, frames: Frame[]): Promise<(Buffer | undefined)[]> {
  if (!client.session.user.dependsOnDatabase) return judgeIn(client, frames, 0);
  return judgeByDatabase(client, frames).catch((cause) => {
    if (cause instanceof LinkLost) throw cause;
    if (cause instanceof Unreachable) throw new LinkLost();
    return frames.map(() => unchecked(bytesOfText(messageOf(cause))));
  });
}

/** Judges each command in the database that it will run in, after the SELECTs that are queued or allowed before it. */
async function judgeByDatabase(client: Client, frames: Frame[]): Promise<(Buffer | undefined)[]> {
  const { session, transaction } = client;
  const { databases } = client.hub.nodes.home;
  let { db } = session;
  for (const { frame } of transaction?.queued ?? [])
    if (isSelect(frame)) db = await databases.afterSelect(frame.word(1), db);
  const denials: (Buffer | undefined)[] = [];
  for (let start = 0, at = 0; at < frames.length; at++) {
    if (!isSelect(frames[at]) && at < frames.length - 1) continue;
    for (const verdict of await judgeIn(client, frames.slice(start, at + 1), db)) denials.push(verdict);
    if (isSelect(frames[at]) && !denials[at]) db = await databases.afterSelect(frames[at].word(1), db);
    start = at + 1;
  }
  return denials;
}

async function judgeIn(client: Client, frames: Frame[], db: number): Promise<(Buffer | undefined)[]> {
  const { session } = client;
  const start = Buffer.concat([bulk('ACL'), bulk('DRYRUN'), bulk(session.user.name)]);
  const questions = frames.flatMap((frame) => [bufferOf(`*${frame.count + 3}\r\n`), start, frame.body]);
  const link = linkIn(client, db);
  const replies = splitReplies(await link.tell(vouchedKeyless(Buffer.concat(questions)), frames.length));
  const denials: (Buffer | undefined)[] = [];
  for (const [index, reply] of replies.entries()) {
    const frame = frames[index];
    const command = client.hub.catalog.find(frame);
    if (isError(reply)) denials.push(unchecked(textOf(reply)));
    else if (reply[0] !== Marker.status) denials.push(denial(client, textOf(reply)));
    else if (command && isSortDenied(session.user, db, frame, command))
      denials.push(await denySort(client, frame, command));
    else denials.push(undefined);
  }
  return denials;
}

function denySort(client: Client, frame: Frame, command: Command): Promise<Buffer> {
  const { hub } = client;
  const { slot } = new Target().read(hub, frame, command);
  const link = linkIn(client, 0, hub.nodes.at(slot));
  return sortDenial(frame, command, (options) =>
    link.tell(vouchedKeyless(encodeCommand(['SORT_RO', keyInSlot(Math.max(slot, 0)), ...options]))),
  );
}

/** Judges a command again if it has waited past its verdict, or if the namespaces have changed meanwhile. */
export async function judgeAgain(
  client: Client,
  frame: Frame,
  command: Command,
  servedBefore: unknown,
): Promise<Buffer | undefined> {
  const stillStands = client.verdicts.areFresh(Date.now()) && servedBefore === client.hub.member.served;
  if (stillStands || !needsCheck(client, frame, command)) return undefined;
  const [denial] = await judge(client, [frame]);
  client.verdicts.replace([], Date.now());
  return denial;
}

/** Judges this command and those behind it in one round trip, up to one that may change the user or the database. */
export async function judgeAhead(client: Client, frame: Frame): Promise<void> {
  const frames = [frame.keep()];
  for (const next of client.reader.ahead()) {
    if (
      client.session.user.dependsOnDatabase &&
      MAY_CHANGE_DATABASE.test(frames[frames.length - 1].option(0))
    )
      break;
    const command = client.hub.catalog.find(next);
    if (!command || isExempt(command) || frames.length === MAX_CHECKED_AHEAD) break;
    frames.push(next.keep());
  }
  const denials = await judge(client, frames);
  client.now = Date.now();
  client.verdicts.replace(denials, client.now);
}

import { setTimeout as sleep } from 'node:timers/promises';
import type { Bytes } from '../../common/bytes.js';
import type { Engine } from '../../engine/engine.js';
import { markedName } from '../../engine/roll-call.js';
import { LEASE_MS } from '../../format/names.js';
import { type Keyless, type KeylessWords, keyless } from '../../links/keyless.js';
import { LinkLost } from '../../links/link.js';
import type { Frame } from '../../resp/frame.js';
import { isError } from '../../resp/replies.js';
import { encodeCommand, error, OK, type Protocol, status } from '../../resp/values.js';
import { countIn } from '../../rewrite/key-specs.js';
import { answerTo, type Client, errorReply } from '../client/client.js';
import { Broadcasts } from '../client/events.js';
import { NoLoop } from '../client/noloop.js';
import { Session } from '../client/session.js';
import { followEngine } from '../client/subscribing.js';
import { getNameStep, nameReply, setNameStep } from './names.js';
import { agreed, homeOf, sendAlone, withoutKeys } from './send.js';
import type { Step, Wait } from './special.js';

const POLL_MS = 25;
const BAD_NAME = error('ERR Client names cannot contain spaces, newlines or special characters.');

function helloNeedsAuth({ hub }: Client): Buffer {
  const command = (hub.nodes.home.engine.dialect?.version ?? 0) < 702 ? 'HELLO' : 'HELLO <proto>';
  return error(
    `NOAUTH HELLO must be called with the client already authenticated, otherwise the ${command} AUTH <user> <pass> ` +
      'option can be used to authenticate the client and select the RESP protocol version at the same time',
  );
}

function isPrintable(name: Bytes): boolean {
  return /^[!-~]*$/.test(name);
}

/** Gives a command to each link of the client's own, and returns the first reply. */
async function tellOwnLinks(client: Client, words: KeylessWords): Promise<Buffer | undefined> {
  const replies = await Promise.all(
    [...client.session.own.values()].map(({ link }) => link.tell(keyless(words))),
  );
  return replies.find(isError) ?? replies[0];
}

/** Returns Redis's error, or undefined once the client is the user. */
async function logIn(client: Client, words: Bytes[]): Promise<Buffer | undefined> {
  const refusal = await client.hub.passwords.check(keyless(['AUTH', ...words]));
  if (refusal) return refusal;
  try {
    const user = await client.hub.users.admit(
      words.length === 2 ? words[0] : 'default',
      words[words.length - 1],
    );
    const reply = await tellOwnLinks(client, ['AUTH', ...words]);
    if (reply && isError(reply)) throw new LinkLost();
    if (client.isClosed) return undefined;
    client.session.logIn(user);
    if (!user.isOpen) await client.hub.nodes.reserveLinks(user);
    return undefined;
  } catch (cause) {
    return errorReply(cause);
  }
}

export async function auth(client: Client, frame: Frame): Promise<void> {
  if (frame.count > 3) return client.reply(error('ERR syntax error'));
  const words = frame.slices(1).map((word) => word.toString('latin1'));
  await client.settle();
  client.reply((await logIn(client, words)) ?? OK);
}

export async function hello(client: Client, frame: Frame): Promise<void> {
  const { session } = client;
  const version = frame.count > 1 ? frame.word(1) : String(session.protocol);
  if (!/^(0|-?[1-9]\d{0,17})$/.test(version))
    return client.reply(error('ERR Protocol version is not an integer or out of range'));
  if (version !== '2' && version !== '3') return client.reply(error('NOPROTO unsupported protocol version'));
  let credentials: Bytes[] | undefined;
  let name: Bytes | undefined;
  for (let at = 2; at < frame.count; at++) {
    if (frame.option(at) === 'auth' && at + 2 < frame.count)
      credentials = [frame.word(++at), frame.word(++at)];
    else if (frame.option(at) === 'setname' && at + 1 < frame.count) name = frame.word(++at);
    else return client.reply(error(`ERR Syntax error in HELLO option '${frame.word(at).slice(0, 1024)}'`));
    if (!isPrintable(name ?? '')) return client.reply(BAD_NAME);
  }
  await client.settle();
  const refusal = credentials && (await logIn(client, credentials));
  if (refusal || !session.authenticated) return client.reply(refusal ?? helloNeedsAuth(client));
  const protocol = Number(version) as Protocol;
  if (protocol === 2 && session.broadcasts) await stopFollowingMoves(client);
  const reply =
    (await tellOwnLinks(client, [
      'HELLO',
      protocol,
      ...(name === undefined ? [] : ['SETNAME', markedName(client.hub.member.id, name)]),
    ])) ??
    (await client.hub.nodes.home
      .sharedLink({ ...session.profile(), protocol })
      .tell(keyless(['HELLO', protocol])));
  if (!isError(reply)) {
    session.name = name ?? session.name;
    session.speak(protocol);
  }
  client.reply(reply);
}

/** Redis's reply to SELECT, which a shared link sends as it opens. */
async function selectOnSharedLink({ hub, session }: Client, db: number): Promise<Buffer> {
  const { home } = hub.nodes;
  const problem = await home.sharedLink({ ...session.profile(), db }).opened;
  if (!problem) return OK;
  const refusal = answerTo(problem);
  if (!refusal.includes('max number of clients')) return refusal;
  // Redis would have taken the SELECT. To fail it would send the rest of a pipeline to the wrong database.
  return (await home.databases.has(db).catch(() => false)) ? OK : refusal;
}

export function select(client: Client, frame: Frame): Wait {
  const { session } = client;
  const db = countIn(frame.word(1));
  // Redis says what is wrong with it, and changes nothing.
  if (db === undefined) return sendAlone(client, session.link(homeOf(client)), withoutKeys(client, frame));
  return client.settle().then(async () => {
    const reply = (await tellOwnLinks(client, ['SELECT', db])) ?? (await selectOnSharedLink(client, db));
    if (!isError(reply)) session.select(db);
    client.reply(reply);
  });
}

export async function reset(client: Client): Promise<void> {
  await client.settle();
  client.forgetWatch();
  client.session.end();
  client.session = new Session(client.hub.users, client.hub.member, client);
  client.transaction = undefined;
  client.pipeline.silenced = 0;
  client.reply(status('RESET'));
}

export function quit(client: Client): Wait {
  client.reply(OK);
  return client.finish();
}

/** A client on shared links has its name and library kept here. One with a link of its own has them there too. */
function remember(client: Client, command: Keyless, change: () => void): Wait {
  const own = client.session.own.get(homeOf(client));
  change();
  return own ? sendAlone(client, own.link, command) : client.reply(OK);
}

export function setName(client: Client, frame: Frame): Wait {
  const name = frame.word(2);
  if (!isPrintable(name)) return client.reply(BAD_NAME);
  return remember(client, withoutKeys(client, frame, setNameStep(client, frame).commands[0]), () => {
    client.session.name = name;
  });
}

export function getName(client: Client, frame: Frame): Wait {
  const { session } = client;
  const own = session.own.get(homeOf(client));
  if (!own) return client.reply(nameReply(client, session.name));
  const { merge } = getNameStep(client, frame);
  return sendAlone(client, own.link, withoutKeys(client, frame), 1, (reply) => merge([reply]));
}

export function setInfo(client: Client, frame: Frame): Wait {
  const { session } = client;
  const attribute = frame.option(2);
  if (!/^lib-(name|ver)$/.test(attribute) || !isPrintable(frame.word(3)))
    return sendAlone(client, session.link(homeOf(client)), withoutKeys(client, frame));
  return remember(client, withoutKeys(client, frame), () => session.info.set(attribute, frame.word(3)));
}

/** A capability changes what Redis sends. With `redirect`, a replica would name its primary's address. */
export function capabilityStep(): Step {
  return { commands: [encodeCommand(['CLIENT', 'CAPA', 'none'])], merge: agreed };
}

export function setReplies(client: Client, frame: Frame): Wait {
  const mode = frame.option(2);
  if (mode === 'off') client.pipeline.silenced = Number.POSITIVE_INFINITY;
  // The count is lowered before each command, so 2 silences the next one.
  else if (mode === 'skip') client.pipeline.silenced = Math.max(client.pipeline.silenced, 2);
  else if (mode !== 'on') return client.reply(error('ERR syntax error'));
  else if (client.pipeline.silenced === Number.POSITIVE_INFINITY) client.pipeline.silenced = 0;
  return mode === 'on' ? client.reply(OK) : undefined;
}

export async function setCaching(client: Client, frame: Frame): Promise<void> {
  const { session } = client;
  const bytes = withoutKeys(client, frame);
  const optsOut = frame.option(2) === 'no';
  await client.settle();
  const reply = await session.ownLink(homeOf(client)).link.tell(bytes);
  session.hasOptedOut = false;
  client.reply(reply);
  session.hasOptedOut = optsOut;
}

/** From now on the client hears the invalidations that moves cause, and its link has no channel for their sake. */
export async function stopFollowingMoves(client: Client): Promise<void> {
  const node = homeOf(client);
  const own = client.session.ownLink(node);
  await client.settle();
  own.pushes.broadcasts = undefined;
  await followEngine(own, node);
}

/** The flags of CLIENT TRACKING, its prefixes, and its words but for NOLOOP. */
function trackingOptions(frame: Frame): { flags: Set<string>; prefixes: Bytes[]; looping: Bytes[] } {
  const flags = new Set<string>();
  const prefixes: Bytes[] = [];
  for (let at = 2; at < frame.count; at++) {
    flags.add(frame.option(at));
    if (frame.option(at) === 'prefix' && at + 1 < frame.count) prefixes.push(frame.word(++at));
  }
  const words = frame.slices(0).map((word) => word.toString('latin1'));
  return { flags, prefixes, looping: words.filter((word) => word.toLowerCase() !== 'noloop') };
}

/**
 * Has writes go to plain keys. Other proxies learn of that from their heartbeats, and their scripts would write to packed
 * keys until then. So the first client to track waits until each proxy has sent one.
 */
async function prepareForTracking(session: Session, engine: Engine): Promise<void> {
  const isFirst = !engine.view.plainBecause;
  await session.needPlainKeys('tracking');
  const askedAt = Date.now();
  let syncedAt = askedAt;
  const lags = ({ silentMs }: { silentMs: number }): boolean => silentMs >= syncedAt - askedAt;
  while (isFirst && engine.view.others.some(lags) && syncedAt < askedAt + LEASE_MS) {
    await sleep(POLL_MS);
    syncedAt = Date.now();
    await engine.sync();
  }
}

/** Redis reports changes to plain keys only, so writes go to those before it is asked to track any. */
export async function setTracking(client: Client, frame: Frame): Promise<void> {
  const { session } = client;
  const { flags, prefixes, looping } = trackingOptions(frame);
  const isOn = frame.option(2) === 'on';
  const wasOn = session.plainReasons.has('tracking');
  const bytes = withoutKeys(client, frame);
  await client.settle();
  const node = homeOf(client);
  const own = session.ownLink(node);
  const failure = isOn && (await prepareForTracking(session, node.engine).then(() => undefined, errorReply));
  const reply = failure || (await own.link.tell(bytes));
  if (!isError(reply)) {
    session.isTracking = isOn && !flags.has('bcast');
    session.optsIn = isOn && flags.has('optin');
    const tracksAllReads =
      (node.engine.dialect?.version ?? 0) >= 702 && !session.optsIn && !flags.has('optout');
    session.noLoop =
      session.isTracking && flags.has('noloop')
        ? new NoLoop(own.link, node.engine.memberId, looping, session.optsIn, tracksAllReads)
        : undefined;
    // Only a link that gets its own invalidations knows which keys they will name.
    const followsMoves = isOn && flags.has('bcast') && !flags.has('redirect') && session.protocol === 3;
    own.pushes.broadcasts = followsMoves ? (own.pushes.broadcasts ?? new Broadcasts()) : undefined;
    own.pushes.broadcasts?.track(prefixes, flags.has('noloop'));
    await followEngine(own, node);
  }
  if (!(isError(reply) ? wasOn : isOn)) session.stopNeedingPlainKeys('tracking');
  client.reply(reply);
}

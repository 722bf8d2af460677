import type { Bytes } from '../../common/bytes.js';
import { stats } from '../../common/stats.js';
import type { Frame } from '../../resp/frame.js';
import { elementsOf, isError, numberOf, textOf } from '../../resp/replies.js';
import { array, bulk, error, integer, nil } from '../../resp/values.js';
import type { Command } from '../../rewrite/command.js';
import type { Client } from '../client/client.js';
import { HIDDEN_CHANNELS, mayBringEvents, needsMarks } from '../client/events.js';
import { endingWith, subscriptionOf } from '../client/pushes.js';
import { confirm, eventTopics, followEngine, type OwnLink, type Topics } from '../client/subscribing.js';
import { bounce } from '../retrying/again.js';
import { REDIRECTED } from '../retrying/redirects.js';
import { CROSS_SLOT, Target } from '../routing/target.js';
import { homeOf, sendAlone, verbatimStep, withoutKeys } from './send.js';
import type { Step } from './special.js';

const RESERVED_CHANNEL = 'ERR Shardlet: this channel name is reserved';
const MARKS_DENIED =
  'NOPERM Shardlet: for keyspace events, this user needs the channels &__keyspace@0__:?sl:*';

/** Passes a command on, and its confirmations back, as if the link had no hidden channel. */
async function relay(
  client: Client,
  own: OwnLink,
  name: string,
  given: Bytes[],
): Promise<Buffer | undefined> {
  const { names, hidden } = own.pushes;
  const subscription = subscriptionOf(name);
  const surplus = subscription === 'ssubscribe' ? 0 : hidden.size;
  const sparesHidden = name === 'unsubscribe' && given.length === 0 && surplus > 0;
  const topics = sparesHidden ? [...names.subscribe] : given;
  if (sparesHidden && topics.length === 0) {
    const { protocol } = client.session;
    const confirmation = [bulk(name), nil(protocol), integer(names.psubscribe.size)];
    return void client.push(array(confirmation, protocol === 3 ? '>' : '*'));
  }
  return confirm(own, name, topics, topics.length || names[subscription].size || 1, (reply) =>
    client.push(surplus > 0 ? endingWith(reply, integer(numberOf(elementsOf(reply)[2]) - surplus)) : reply),
  );
}

/** Sets up what the client's subscriptions to keyspace events need, or will with these further topics. */
async function followEvents(client: Client, coming?: Partial<Topics>): Promise<Buffer | undefined> {
  const { hub, session } = client;
  const node = homeOf(client);
  const own = session.ownLink(node);
  const topics = eventTopics(own.pushes, coming);
  const refusal = await followEngine(own, node, topics);
  if (hub.clustered) await session.mirrorsOf(node, () => hub.nodes.all).follow(topics);
  return refusal;
}

/** SUBSCRIBE, UNSUBSCRIBE and their pattern forms. */
async function subscribeAtHome(client: Client, name: string, topics: Bytes[]): Promise<Buffer | undefined> {
  const { session } = client;
  const own = session.ownLink(homeOf(client));
  const isPattern = name.startsWith('p');
  if (!own.pushes.followsEvents && !topics.some((topic) => mayBringEvents(topic, isPattern)))
    return relay(client, own, name, topics);
  own.pushes.followsEvents = true;
  const forEvents = name.includes('unsub') ? [] : topics.filter((topic) => topic.startsWith('__key'));
  // Without CONFIG, a subscription is the only sign that notifications are in use.
  if (forEvents.length > 0) await session.needPlainKeys('events').catch(() => {});
  const problem = await followEvents(client, { [name]: topics });
  const isDenied = problem && textOf(problem).startsWith('NOPERM') && forEvents.some(needsMarks);
  const refusal = isDenied ? error(MARKS_DENIED) : await relay(client, own, name, topics);
  await followEvents(client);
  return refusal;
}

/** SUBSCRIBE, UNSUBSCRIBE and their pattern and shard forms. */
export async function subscribe(client: Client, request: Frame, command: Command): Promise<void> {
  const { hub, session } = client;
  const { name } = command;
  const frame = request.keep();
  const topics = frame.slices(1).map((topic) => topic.toString('latin1'));
  await client.settle();
  const target = new Target().read(hub, frame, command);
  if (target.isCrossSlot) return client.reply(error(CROSS_SLOT));
  if (topics.some((topic) => HIDDEN_CHANNELS.has(topic))) return client.refuse(RESERVED_CHANNEL);
  stats.passedCommands++;
  let refusal: Buffer | undefined;
  if (subscriptionOf(name) === 'ssubscribe') {
    const subscribed = [...session.own.values()].filter(({ pushes }) => pushes.names.ssubscribe.size > 0);
    const links =
      topics.length === 0 && subscribed.length > 0
        ? subscribed
        : [session.ownLink(target.slot < 0 ? homeOf(client) : hub.nodes.at(target.slot))];
    refusal = (await Promise.all(links.map((own) => relay(client, own, name, topics)))).find(Boolean);
  } else {
    refusal = await subscribeAtHome(client, name, topics);
  }
  if (refusal)
    return REDIRECTED.test(textOf(refusal)) ? bounce(client, frame, textOf(refusal)) : client.reply(refusal);
}

/** PUBSUB CHANNELS */
export function channelsStep(_: Client, frame: Frame): Step {
  return verbatimStep(frame, (reply) =>
    array(elementsOf(reply).filter((one) => !HIDDEN_CHANNELS.has(textOf(one)))),
  );
}

export async function monitor(client: Client, frame: Frame): Promise<void> {
  const bytes = withoutKeys(client, frame);
  await client.settle();
  const { link, pushes } = client.session.ownLink(homeOf(client));
  // Redis does not answer a second time.
  if (pushes.isMonitoring) return;
  pushes.isMonitoring = true;
  await sendAlone(client, link, bytes, 1, (reply) => {
    pushes.isMonitoring = !isError(reply);
    return reply;
  });
  await client.settle();
}

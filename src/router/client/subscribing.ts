// Subscribing commands on a link: the client's, and those that the proxy adds for the sake of keyspace events.

import type { Bytes } from '../../common/bytes.js';
import { type Link, LinkLost } from '../../links/link.js';
import type { Node } from '../../links/node.js';
import { NO_KEYS } from '../../links/pins/permit.js';
import { elementsOf, isError, textOf } from '../../resp/replies.js';
import { encodeCommand } from '../../resp/values.js';
import { EVENT_CHANNEL, MARKS, MOVES, mayBringEvents, needsMarks } from './events.js';
import { Pushes } from './pushes.js';

export interface OwnLink {
  link: Link;
  pushes: Pushes;
}

export type Topics = Record<'subscribe' | 'psubscribe', Bytes[]>;

const MIRROR_EVERY_MS = 500;

function lose(): never {
  throw new LinkLost();
}

/** Sends a subscribing command, and shows its confirmations as they come. Returns Redis's error, if any. */
export function confirm(
  { link, pushes }: OwnLink,
  name: string,
  topics: Bytes[],
  expected = topics.length,
  show?: (confirmation: Buffer) => void,
): Promise<Buffer | undefined> {
  if (expected === 0) return Promise.resolve(undefined);
  const buffer = encodeCommand([name, ...topics]);
  pushes.awaited = name;
  return new Promise((resolve, reject) => {
    link.send(NO_KEYS, {
      buffer,
      start: 0,
      end: buffer.length,
      expected,
      borrow() {},
      receive(reply) {
        if (isError(reply)) this.expected = 0;
        else show?.(reply);
        if (this.expected > 0) return;
        pushes.awaited = undefined;
        resolve(isError(reply) ? reply : undefined);
      },
      fail: (reply) => (reply ? resolve(reply) : reject(new LinkLost())),
    });
  });
}

/** Makes the channels or patterns in `present` those that are wanted. */
async function change(
  own: OwnLink,
  name: keyof Topics,
  present: Set<Bytes>,
  wanted: Bytes[],
): Promise<Buffer | undefined> {
  const kept = new Set(wanted);
  const stale = [...present].filter((topic) => !kept.has(topic));
  const lacking = wanted.filter((topic) => !present.has(topic));
  await confirm(own, name.replace('sub', 'unsub'), stale);
  return confirm(own, name, lacking);
}

/** A link's channels and patterns that can bring events, with some that it is about to have. */
export function eventTopics({ names }: Pushes, coming: Partial<Topics> = {}): Topics {
  const of = (name: keyof Topics): Bytes[] =>
    [...names[name], ...(coming[name] ?? [])].filter((topic) => mayBringEvents(topic, name === 'psubscribe'));
  return { subscribe: of('subscribe'), psubscribe: of('psubscribe') };
}

/** Gives a link the hidden channels that it needs, and no others. Returns Redis's error, if any. */
export async function followEngine(
  own: OwnLink,
  node: Node,
  topics = eventTopics(own.pushes),
): Promise<Buffer | undefined> {
  const { pushes } = own;
  const all = [...topics.subscribe, ...topics.psubscribe];
  if (all.length > 0 && node.engine.clustered)
    pushes.events.nodeId ??= (await node.engine.primary.control
      .call('CLUSTER', 'MYID')
      .catch(lose)) as string;
  const wanted = [...(all.some(needsMarks) ? MARKS : []), ...(pushes.broadcasts ? [MOVES] : [])];
  return change(own, 'subscribe', pushes.hidden, wanted);
}

/** On a Cluster each primary raises its own events, so a subscriber has a further link to each of the others. */
export class Mirrors {
  readonly links = new Map<Node, OwnLink>();
  private topics: Topics = { subscribe: [], psubscribe: [] };
  private running: Promise<unknown> = Promise.resolve();
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly home: Pushes,
    private readonly others: () => Node[],
    private readonly open: (node: Node, pushes: Pushes, links: Map<Node, OwnLink>) => OwnLink,
    private readonly push: (frame: Buffer) => void,
  ) {}

  /** Resolves when every primary that is up has these topics. One that comes later gets them soon. */
  async follow(topics = this.topics): Promise<void> {
    this.topics = topics;
    clearTimeout(this.timer);
    this.running = this.running.then(() =>
      Promise.allSettled(this.others().map((node) => this.mirror(node))),
    );
    await this.running;
    clearTimeout(this.timer);
    if (this.isWanted) this.timer = setTimeout(() => this.follow(), MIRROR_EVERY_MS);
  }

  end(): void {
    this.topics = { subscribe: [], psubscribe: [] };
    clearTimeout(this.timer);
    const links = [...this.links.values()];
    this.links.clear();
    for (const { link } of links) link.destroy();
  }

  private get isWanted(): boolean {
    return this.topics.subscribe.length + this.topics.psubscribe.length > 0;
  }

  private async mirror(node: Node): Promise<void> {
    const { links, topics } = this;
    if (!links.has(node) && !this.isWanted) return;
    const own = links.get(node) ?? this.open(node, new Pushes({ protocol: 3 }, this.relay), links);
    await followEngine(own, node, topics);
    for (const name of ['subscribe', 'psubscribe'] as const)
      await change(own, name, own.pushes.names[name], topics[name]);
  }

  /** What clients publish reaches the first link too, and nothing may come before the client's confirmation. */
  private readonly relay = (frame: Buffer): void => {
    const words = elementsOf(frame).map(textOf);
    const topics = this.home.names[words[0] === 'pmessage' ? 'psubscribe' : 'subscribe'];
    if (topics.has(words[1]) && EVENT_CHANNEL.test(words[words.length - 2])) this.push(frame);
  };
}

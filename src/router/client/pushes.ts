import { type Bytes, bufferOf } from '../../common/bytes.js';
import { isPhysical, PHYSICAL_PREFIX } from '../../format/names.js';
import { contentOf, elementsOf, Marker, textOf } from '../../resp/replies.js';
import { array, bulk, type Protocol } from '../../resp/values.js';
import { type Broadcasts, EventFilter, HIDDEN_CHANNELS, MOVES } from './events.js';

export type Subscription = 'subscribe' | 'psubscribe' | 'ssubscribe';

const PREFIX = bufferOf(PHYSICAL_PREFIX);

function kindOf(frame: Buffer): string {
  return /^[*>]\d\r\n\$\d+\r\n(\w+)\r/.exec(frame.toString('latin1', 0, 32))?.[1] ?? '';
}

export function subscriptionOf(commandName: string): Subscription {
  return commandName.replace('unsub', 'sub') as Subscription;
}

/** A push with another last element. */
export function endingWith(frame: Buffer, last: Buffer): Buffer {
  return array([...elementsOf(frame).slice(0, -1), last], String.fromCharCode(frame[0]));
}

/** Tells what Redis pushes on a client's own link from its replies, and keeps the engine's doings out of it. */
export class Pushes {
  /** The client's channels and patterns. */
  readonly names: Record<Subscription, Set<Bytes>> = {
    subscribe: new Set(),
    psubscribe: new Set(),
    ssubscribe: new Set(),
  };
  /** The channels that the proxy has added for itself. */
  readonly hidden = new Set<Bytes>();
  readonly events = new EventFilter();
  /** It has subscribed to something that can bring keyspace events. */
  followsEvents = false;
  broadcasts: Broadcasts | undefined;
  /** The subscribing command under way, whose confirmations are its replies. */
  awaited: string | undefined;
  isMonitoring = false;
  private deferred: Buffer[] | undefined;

  constructor(
    private readonly session: { protocol: Protocol },
    private readonly push: (frame: Buffer) => void,
  ) {}

  get isSubscribed(): boolean {
    return this.names.subscribe.size + this.names.psubscribe.size + this.names.ssubscribe.size > 0;
  }

  /** Keeps what Redis pushes from the client until a job is done. */
  async deferDuring(job: () => Promise<void>): Promise<void> {
    if (this.deferred) return job();
    const deferred: Buffer[] = [];
    this.deferred = deferred;
    try {
      await job();
    } finally {
      this.deferred = undefined;
      for (const frame of deferred) this.push(frame);
    }
  }

  take(frame: Buffer): boolean {
    if (
      this.isMonitoring &&
      frame[0] === Marker.status &&
      /^\+\d+\.\d+ \[/.test(frame.toString('latin1', 0, 32))
    ) {
      this.push(frame);
      return true;
    }
    const inSubscribedMode =
      this.session.protocol === 2 &&
      (this.isSubscribed || this.hidden.size > 0 || this.awaited !== undefined);
    if (frame[0] !== Marker.push && !(frame[0] === Marker.array && inSubscribedMode)) return false;
    const kind = kindOf(frame);
    if (kind.endsWith('subscribe')) this.follow(kind, elementsOf(frame)[1]);
    if (kind === this.awaited || (kind === 'pong' && frame[0] === Marker.array)) return false;
    const mayBeFalse = this.events.isMuted || this.broadcasts || frame.includes(PREFIX);
    const shown = mayBeFalse ? this.filtered(kind, frame) : frame;
    if (shown && this.deferred) this.deferred.push(shown);
    else if (shown) this.push(shown);
    return true;
  }

  private follow(kind: string, subject: Buffer): void {
    const [subscription, name] = [subscriptionOf(kind), textOf(subject)];
    const names =
      subscription === 'subscribe' && HIDDEN_CHANNELS.has(name) ? this.hidden : this.names[subscription];
    if (kind === subscription) names.add(name);
    else names.delete(name);
  }

  private filtered(kind: string, frame: Buffer): Buffer | undefined {
    const elements = elementsOf(frame);
    const last = elements[elements.length - 1];
    if (last[0] === Marker.array) {
      const keys = elementsOf(last).filter(
        (key) => !isPhysical(contentOf(key)) && !this.broadcasts?.isFalse(textOf(key)),
      );
      return keys.length > 0 ? endingWith(frame, array(keys)) : undefined;
    }
    if (kind !== 'message' && kind !== 'pmessage') return frame;
    const [channel, published] = elements.slice(-2).map(textOf);
    if (channel === MOVES) return void (kind === 'message' && this.broadcasts?.noteMove(published));
    const payload = this.events.payloadOf(channel, published);
    if (payload === undefined) return undefined;
    return payload === published ? frame : endingWith(frame, bulk(payload));
  }
}

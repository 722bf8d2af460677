import type { Primary } from '../upstream/topology.js';
import {
  CALLS,
  type CallName,
  decodeReply,
  encodeCall,
  type ReplyOf,
  type RequestOf,
} from './calls/table.js';
import { Meter } from './meter.js';
import { SpareConnection } from './spare-connection.js';

/** Sends one member's calls to the library on one primary. It never sends a call twice. */
export class Caller {
  readonly spare: SpareConnection;
  readonly meter = new Meter();

  constructor(
    readonly primary: Primary,
    readonly memberId: string,
  ) {
    this.spare = new SpareConnection(primary.control);
  }

  /** A write goes on the spare connection. Behind it, a heartbeat would have to wait out CLIENT PAUSE WRITE. */
  async send<Name extends CallName>(name: Name, request: RequestOf<Name>): Promise<ReplyOf<Name>> {
    const words = encodeCall(this.memberId, name, request);
    const redis = CALLS[name].effect === 'read' ? this.primary.control : await this.spare.open();
    const isMetered = name.startsWith('maintenance.');
    const reply = await (isMetered ? this.meter.call(redis, words) : redis.callBuffer('FCALL', words));
    return decodeReply(name, reply as Buffer);
  }
}

import { type Bytes, bufferOf } from '../../common/bytes.js';
import { stats } from '../../common/stats.js';
import { decodeReply, encodeCall } from '../../engine/calls/table.js';
import { keyless } from '../../links/keyless.js';
import type { Link } from '../../links/link.js';
import type { Permit } from '../../links/pins/permit.js';
import { contentOf, isError, splitReplies } from '../../resp/replies.js';
import { encodeCommand, type Word } from '../../resp/values.js';

/** Redis 7.0 goes through all of a call's declared keys for each read in it. */
const KEYS_A_CALL = 16;
const UNPACK = 'entry.tracking.unpack';

/**
 * A link's tracking with NOLOOP and without BCAST. Redis stops tracking a key as soon as it is unpacked, and tells the
 * client unless its own link did it. So that link unpacks the keys of its writes, and has them tracked again at once.
 */
export class NoLoop {
  private isSuspended = false;

  constructor(
    private readonly link: Link,
    private readonly memberId: string,
    /** The CLIENT TRACKING command, without NOLOOP. */
    private readonly command: Word[],
    private readonly optsIn: boolean,
    /** Redis tracks every key that a script reads, declared or not. */
    private readonly tracksAllReads: boolean,
  ) {}

  /** Unpacks keys on the client's link. If that fails for one, the client only gets an invalidation too many. */
  async unpack(permit: Permit, db: number, keys: Bytes[]): Promise<void> {
    // The client's own CLIENT CACHING must not apply to the call, and a YES must still apply after it.
    const caching = this.optsIn ? ['CLIENT', 'CACHING', 'YES'] : ['PING'];
    const calls: Promise<Buffer>[] = [];
    for (let at = 0; at < keys.length; at += KEYS_A_CALL) {
      const part = keys.slice(at, at + KEYS_A_CALL);
      const call = encodeCall(this.memberId, UNPACK, { db, keys: part }, part.map(bufferOf));
      const commands = [caching, ['FCALL', ...call], caching];
      calls.push(
        this.link.ask(permit, Buffer.concat(commands.map((words) => encodeCommand(words))), commands.length),
      );
    }
    for (const [, reply] of (await Promise.all(calls)).map(splitReplies))
      if (!isError(reply)) stats.unpackedKeys += decodeReply(UNPACK, contentOf(reply)).unpacked;
  }

  /**
   * Call before each command. A script may unpack keys that the client tracks, which ends their tracking. Where Redis
   * would not track them again, NOLOOP is switched off meanwhile, so that the client at least hears of it.
   */
  prepare(mayUnpack: boolean): void {
    if (this.tracksAllReads || mayUnpack === this.isSuspended) return;
    this.isSuspended = mayUnpack;
    const options = [...this.command.slice(1), ...(mayUnpack ? [] : ['NOLOOP'])];
    this.link.tell(keyless(['CLIENT', ...options])).catch(() => {});
  }
}

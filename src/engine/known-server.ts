// The gate of the rule that the proxy knows its server. Behind one address, Redis can restart as a newer version, with
// new commands and with data that the old rules would damage: a record, for one, has no room for a field's expiry.
// So all that is derived from a server is read in learn(), and each heartbeat names the run_id that it was read from.
// The roster refuses any other. Without a heartbeat a member has no lease and no session, and so can send no key.

import type { Bytes } from '../common/bytes.js';
import { DEFAULT_BULK_BYTES } from '../config/schema.js';
import { fixedSegmentEntries, maxSmallEntriesUnder } from '../format/names.js';
import { keyInSlot } from '../format/slots.js';
import type { Primary } from '../upstream/topology.js';
import type { Caller } from './caller.js';
import { isReplyError, needsSync } from './errors.js';
import type { HeartbeatRequest } from './heartbeat.js';
import { SearchIndexes } from './indexes.js';
import { install } from './install.js';
import { checkRequirements } from './requirements.js';
import {
  type Configured,
  type Dialect,
  type Limits,
  readConfigured,
  readDialect,
} from './server-settings.js';

const CONFIG_RETRY_MS = 60_000;
/** For a server that has no CONFIG and cannot be probed either, because it takes no writes or has no OBJECT. */
const CAUTIOUS_LIMITS: Limits = { entries: 128, value: 64, integers: 512 };

/** Reads what a higher layer derives from a server, such as its commands. No key is sent there until it has succeeded. */
export type ServerListener = (primary: Primary, dialect: Dialect) => Promise<void>;

/** What a member knows of the Redis process that runs at one primary's address. */
export class KnownServer {
  /** Both are unset until the server has first been reached. */
  private learned: { runId?: string; dialect?: Dialect } = {};
  /** Unset where CONFIG is disabled. CONFIG SET can change this and the limits, so each heartbeat reads them. */
  configured: Configured | undefined;
  limits: Limits = CAUTIOUS_LIMITS;

  private indexes = new SearchIndexes();
  private probed: Limits | undefined;
  private configRetryAt = 0;

  constructor(
    private readonly caller: Caller,
    private readonly clustered: boolean,
    private readonly onLearning?: ServerListener,
  ) {}

  /** The process that everything was last read from. */
  get runId(): string | undefined {
    return this.learned.runId;
  }

  get dialect(): Dialect | undefined {
    return this.learned.dialect;
  }

  get maxBulkBytes(): number {
    return this.configured?.bulk ?? DEFAULT_BULK_BYTES;
  }

  /** On a Cluster, a primary keeps the codings in its first slot and its last. One of them stays in use when a slot moves. */
  get codingsSlots(): number[] {
    const { slots } = this.caller.primary;
    return this.clustered && slots.length > 0 ? [slots[0][0], slots[slots.length - 1][1]] : [];
  }

  /** A key that no client can name, in a slot that this primary owns. */
  get scratchKey(): Bytes {
    return keyInSlot(this.caller.primary.slots[0]?.[0] ?? 0);
  }

  /** Loads the library if it is missing. If the server is another process than last time, reads everything again. */
  async learn(): Promise<void> {
    const { primary, memberId } = this.caller;
    await install(primary, memberId, async () => {
      await this.readConfig();
      return this.settingsWith(await readDialect(primary.control));
    });
    // The id is read first. If Redis restarts during what follows, the next heartbeat is refused and this runs again.
    const runId = await checkRequirements(this.caller, this.clustered);
    if (runId === this.runId) return;
    const dialect = await readDialect(primary.control);
    await this.onLearning?.(primary, dialect);
    this.indexes = new SearchIndexes();
    this.configRetryAt = 0;
    this.learned = { runId, dialect };
  }

  /** Reads what can change while a server runs. */
  async readSettings(): Promise<Pick<HeartbeatRequest, 'settings' | 'readAt'>> {
    const { control } = this.caller.primary;
    const [[seconds, microseconds]] = await Promise.all([
      control.time(),
      this.readLimits(),
      this.indexes.refresh(control),
    ]);
    const readAt = Number(seconds) * 1000 + Number(microseconds) / 1000;
    return { settings: this.settingsWith(this.dialect), readAt };
  }

  private settingsWith(dialect: Dialect | undefined): object {
    const [firstSlot, lastSlot] = this.codingsSlots;
    return {
      ...this.limits,
      ...dialect,
      maxSmallEntries: maxSmallEntriesUnder(this.limits),
      segmentEntries: fixedSegmentEntries(),
      bulk: this.maxBulkBytes,
      eventFlags: this.configured?.eventFlags,
      clustered: this.clustered,
      firstSlot,
      lastSlot,
      indexedPrefixes: this.indexes.prefixes,
    };
  }

  private async readConfig(): Promise<void> {
    this.configured = await readConfigured(this.caller.primary.control);
    this.probed = undefined;
    if (this.configured) this.limits = this.configured.limits;
    else this.configRetryAt = Date.now() + CONFIG_RETRY_MS;
  }

  /** Where CONFIG is disabled, the engine finds the limits by growing a key until Redis converts it. */
  private async readLimits(): Promise<void> {
    if (Date.now() >= this.configRetryAt) await this.readConfig();
    if (this.configured) return;
    try {
      this.probed ??= {
        ...CAUTIOUS_LIMITS,
        ...(await this.caller.send('entry.server.probe', { key: this.scratchKey })),
      };
    } catch (error) {
      if (!isReplyError(error) || needsSync(error.message)) throw error;
    }
    this.limits = this.probed ?? CAUTIOUS_LIMITS;
  }
}

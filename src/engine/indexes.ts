// A search module indexes only plain hashes, so the engine must not pack one that an index covers. This asks which those are.
import type { Redis } from 'ioredis';
import type { Bytes } from '../common/bytes.js';
import { isDenied, isReplyError } from './errors.js';
import { fieldOf } from './pairs.js';

/** A module can be loaded at any time, so the server is asked again this often. It must be less than `RESERVED_MS` in lua/storage/indexes.lua. */
const RECHECK_MS = 10_000;
const EVERY_KEY: Bytes[] = [''];

function prefixesOf(info: unknown): Bytes[] {
  const definition = fieldOf(info, 'index_definition');
  if (String(fieldOf(definition, 'key_type')) === 'JSON') return [];
  const prefixes = fieldOf(definition, 'prefixes');
  if (!Array.isArray(prefixes) || prefixes.length === 0) return EVERY_KEY;
  return prefixes.map((prefix: Buffer) => prefix.toString('latin1'));
}

export function readIndexNames(redis: Redis): Promise<Buffer[]> {
  return redis.callBuffer('FT._LIST') as Promise<Buffer[]>;
}

/** Follows one server's indexes on hashes. */
export class SearchIndexes {
  /** The prefixes of the keys that they cover. */
  prefixes: Bytes[] = [];
  private hasModule = false;
  private recheckAt = 0;

  async refresh(redis: Redis): Promise<void> {
    try {
      if (Date.now() >= this.recheckAt) {
        this.recheckAt = Date.now() + RECHECK_MS;
        this.hasModule = !!((await redis.call('COMMAND', 'INFO', 'ft._list')) as unknown[])[0];
      }
      const names = this.hasModule ? await readIndexNames(redis) : [];
      const infos = await Promise.all(names.map((name) => redis.callBuffer('FT.INFO', name)));
      this.prefixes = [...new Set(infos.flatMap(prefixesOf))];
    } catch (error) {
      // A server that denies COMMAND is taken to have no module. After any other failure, the next heartbeat asks again.
      if (isDenied(error) && !this.hasModule) return;
      if (!this.hasModule) this.recheckAt = 0;
      if (!this.hasModule || !isReplyError(error)) throw error;
      // If the module will not tell, any key may be indexed.
      this.prefixes = EVERY_KEY;
    }
  }
}

// Checksums of what many keys depend on, as lua/storage/checksums.lua makes them.
import { hash } from 'node:crypto';
import { type Bytes, bufferOf } from '../common/bytes.js';

const ID_DIGITS = 16;
const SEAL_BYTES = 7;
/** MessagePack's first byte for a string of six bytes. */
const SEAL_START = '\xa6';

/** Whether a symbol table or a vocabulary is the one that its id names. A shorter id, of an earlier release, says nothing. */
export function matchesId(bytes: Buffer, id: Bytes): boolean {
  return id.length !== ID_DIGITS || hash('sha1', bytes).startsWith(id);
}

/** Appends a checksum, which also covers the `name` of the value. */
export function seal(bytes: Buffer, name: Bytes = ''): Buffer {
  const digest = hash('sha1', Buffer.concat([bufferOf(name), bytes]));
  return Buffer.concat([bytes, bufferOf(SEAL_START + digest.slice(0, SEAL_BYTES - 1))]);
}

/** The bytes that were sealed, or undefined if they have no checksum that fits. */
export function unseal(sealed: Buffer, name: Bytes = ''): Buffer | undefined {
  const bytes = sealed.subarray(0, -SEAL_BYTES);
  return seal(bytes, name).equals(sealed) ? bytes : undefined;
}

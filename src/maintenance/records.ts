import { bufferOf } from '../common/bytes.js';
import { Failure } from '../common/failure.js';
import type { StoredRecord } from '../engine/calls/stores.js';
import type { Member } from '../engine/member.js';
import type { Coding } from '../format/codings/coding.js';
import type { Items } from '../format/items.js';
import { RECORD_HEADER_BYTES } from '../format/sizes.js';

export function unlessDamaged(error: unknown): undefined {
  if (!(error instanceof Failure)) throw error;
  return undefined;
}

/** Unset if the coding is missing or damaged. */
export function codingOf(member: Member, db: number, id: string): Promise<Coding | undefined> {
  return member.codings.fetch(db, id).catch(unlessDamaged);
}

/** Unset if the record is damaged. The items are valid until the next record is decoded. */
export function decodeRecord(coding: Coding, { stored }: StoredRecord): Items | undefined {
  try {
    return coding.decode(bufferOf(stored), RECORD_HEADER_BYTES, stored.length);
  } catch (error) {
    return unlessDamaged(error);
  }
}

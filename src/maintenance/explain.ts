import { type Bytes, bufferOf } from '../common/bytes.js';
import { Failure } from '../common/failure.js';
import { formatCount } from '../common/format.js';
import type { KeyFacts } from '../engine/calls/inspection.js';
import type { StoredRecord } from '../engine/calls/stores.js';
import type { Member } from '../engine/member.js';
import { VALUE_TYPES, type ValueType, widthOf } from '../format/items.js';
import { MIN_TTL_MS, PHYSICAL_PREFIX } from '../format/names.js';
import { slotOf } from '../format/slots.js';
import { printableNamespace } from './display.js';
import { codingOf, decodeRecord } from './records.js';
import { isSegmented } from './segments.js';
import { stateOf } from './status.js';
import { Tour } from './tour.js';

const PATIENCE_MS = 1000;

/** By the first byte of a stored value, as in lua/storage/coding.lua. */
const VALUE_CODINGS: Record<number, string> = {
  249: 'UUID as bytes',
  250: 'hex as bytes',
  251: 'UUID as bytes',
  252: 'hex as bytes',
  253: 'symbol table',
  254: 'symbol table',
};
const CELL_CODINGS = { bytes: 'fixed-width bytes', integer: 'binary integer', word: 'vocabulary' };

type Lines = Record<string, string | undefined>;

function whyPlain(member: Member, facts: KeyFacts): string {
  const { pattern, type } = facts;
  if (pattern === undefined) return 'it is in no namespace';
  if (!VALUE_TYPES.includes(type as ValueType)) return `a ${type} is never packed`;
  const state = stateOf(member, pattern);
  if (state === 'retired') return 'no running proxy lists the namespace';
  if (state === 'waiting')
    return 'the namespace is waiting for every proxy to know it, or for an eject to end';
  if (facts.unselected) return 'a config excludes it, or no running proxy lists a pattern that it matches';
  if (facts.tooLarge && facts.evictable) return 'it is a big key, and Redis may evict it';
  if (facts.tooLarge && isSegmented(type))
    return 'it is a big key, and either waits to be cut into segments, is too busy for them, was needed whole by a command, or would not shrink';
  if (facts.tooLarge && type === 'string')
    return 'it is too long; of such strings only a sparse bitmap is packed';
  if (facts.pinned)
    return 'it was used in the last few seconds, it keeps being written, or a client watches it or waits for it';
  if (facts.brief && !facts.tooLarge) return `it has under ${MIN_TTL_MS / 1000} seconds to live`;
  if (facts.storeless && !facts.tooLarge)
    return 'its slot has too few keys to gain from packing, or it waits to be packed';
  return `it waits to be packed, or packing it would save nothing${type === 'hash' ? ', or it has fields that expire or are indexed' : ''}`;
}

function expiryOf(expires: boolean | undefined): string {
  return expires ? 'that expire' : 'with no expiry';
}

function entryLines({ cell, shard, expires, size }: KeyFacts): Lines {
  return {
    form: `packed, ${cell ? 'in a page of numbered keys' : `in a shard of strings ${expiryOf(expires)}`}`,
    coding: cell ? CELL_CODINGS[cell.kind] : (VALUE_CODINGS[shard?.tag ?? 0] ?? 'none'),
    page: cell?.page,
    shard: shard && `${shard.index + 1} of ${formatCount(shard.of)}`,
    bytes: `${(cell ?? shard)?.bytes} stored, for a value of ${size}`,
  };
}

async function recordLines(
  member: Member,
  db: number,
  facts: KeyFacts,
  record: StoredRecord,
): Promise<Lines> {
  const coding = await codingOf(member, db, record.coding);
  const items = coding && decodeRecord(coding, record);
  const width = widthOf(facts.type as ValueType);
  return {
    form: `packed, in a shard of keys ${expiryOf(facts.expires)}`,
    coding: record.coding.length === 1 ? 'built-in' : 'trained',
    bytes: `${facts.shard?.bytes} stored, ${items ? `for a value of ${items.size}` : 'and damaged; run shardlet verify'}`,
    entries: items && facts.type !== 'string' ? formatCount(items.count / width) : undefined,
  };
}

function headLines({ type, size, packed, shards, pages, coded, draining, bytes }: KeyFacts): Lines {
  const isBitmap = type === 'string';
  return {
    form: `a big key, in ${isBitmap ? 'pages' : 'shards'}${draining ? ', partly unpacked' : ''}`,
    coding: coded ? 'symbol table' : undefined,
    length: isBitmap ? formatCount(size) : undefined,
    entries: isBitmap ? undefined : `${formatCount(packed)} packed, ${formatCount(size - packed)} plain`,
    shards: isBitmap ? undefined : formatCount(shards),
    pages: formatCount(pages),
    bytes: `about ${formatCount(bytes)}`,
  };
}

function segmentLines({ size, packed, segments = 0, coded, draining, bytes }: KeyFacts): Lines {
  return {
    form: `a big key, in segments${draining ? ', partly unpacked' : ''}`,
    coding: coded ? 'trained' : 'built-in',
    entries: `${formatCount(packed)} in segments, ${formatCount(size - packed)} plain`,
    segments: formatCount(segments),
    bytes: `about ${formatCount(bytes)}`,
  };
}

async function formLines(member: Member, db: number, facts: KeyFacts): Promise<Lines> {
  if (facts.record) return { ...entryLines(facts), ...(await recordLines(member, db, facts, facts.record)) };
  if (facts.form === 'packed') return entryLines(facts);
  if (facts.form === 'head') return isSegmented(facts.type) ? segmentLines(facts) : headLines(facts);
  if (facts.form === 'none') return { form: 'the key does not exist' };
  const { encoding, bytes } = facts;
  return { form: 'plain', encoding, bytes: formatCount(bytes), 'plain because': whyPlain(member, facts) };
}

/** Says how a key is kept, and shows neither its value nor the name of a physical key. */
export async function explainKey(member: Member, db: number, key: Bytes): Promise<string> {
  if (key.startsWith(PHYSICAL_PREFIX)) throw new Failure('this key name is reserved');
  const slot = member.topology.clustered ? slotOf(bufferOf(key)) : undefined;
  const facts = await new Tour(member, PATIENCE_MS).at(slot, (engine) =>
    engine.call('maintenance.inspect.explain', { db, key }),
  );
  const lines: Lines = {
    namespace: facts.pattern === undefined ? 'none' : printableNamespace(facts.pattern),
    type: facts.type,
    ...(await formLines(member, db, facts)),
  };
  return Object.entries(lines)
    .filter(([, text]) => text !== undefined)
    .map(([label, text]) => `${label}: ${text}`)
    .join('\n');
}

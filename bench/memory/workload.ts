import crc32 from 'crc-32';
import type { Bytes } from '../../src/common/bytes.js';
import type { Command, Exchange } from '../support/connection.js';

/** Data as an application writes and reads it. Entries are computed from their index, never held. */
export interface Workload {
  pattern: string;
  entries: number;
  write(index: number): Command;
  /** Reads an entry back. */
  read(index: number): Exchange;
  /** A second read, of what the first does not show. */
  readMore?(index: number): Exchange;
  /** Answers with the number of entries. */
  count: Command;
  /** How an application that shards by hand would write the entry. */
  byHand?(index: number): Command;
}

type Column = (index: number) => Bytes;

/** A way to shard by hand. Set members come as an id with an empty value. */
export type Recipe = (id: Bytes, value: Bytes, entries: number) => Command;

function shardByCrc(id: Bytes, entries: number, size: number): string {
  return `s:${(crc32.bstr(id) >>> 0) % Math.ceil(entries / size)}`;
}

export function hashesOfConsecutiveIds(size: number): Recipe {
  return (id, value) => ['HSET', `s:${Math.floor(Number(id) / size)}`, String(Number(id) % size), value];
}

export function hashesByCrc(size: number): Recipe {
  return (id, value, entries) => ['HSET', shardByCrc(id, entries, size), id, value];
}

export function intsetsByCrc(size: number): Recipe {
  return (id, _, entries) => ['SADD', shardByCrc(id, entries, size), id];
}

export function stringsOfRecords(size: number): Recipe {
  return (id, value) => {
    const offset = (Number(id) % size) * value.length;
    return ['SETRANGE', `s:${Math.floor(Number(id) / size)}`, String(offset), value];
  };
}

export function strings(
  prefix: string,
  entries: number,
  id: Column,
  value: Column,
  recipe?: Recipe,
): Workload {
  return {
    pattern: `${prefix}*`,
    entries,
    write: (index) => ['SET', prefix + id(index), value(index)],
    read: (index) => [['GET', prefix + id(index)], value(index)],
    count: ['DBSIZE'],
    byHand: recipe && ((index) => recipe(id(index), value(index), entries)),
  };
}

export function hash(key: string, entries: number, field: Column, value: Column, recipe?: Recipe): Workload {
  return {
    pattern: key,
    entries,
    write: (index) => ['HSET', key, field(index), value(index)],
    read: (index) => [['HGET', key, field(index)], value(index)],
    count: ['HLEN', key],
    byHand: recipe && ((index) => recipe(field(index), value(index), entries)),
  };
}

export function set(key: string, entries: number, member: Column, recipe?: Recipe): Workload {
  return {
    pattern: key,
    entries,
    write: (index) => ['SADD', key, member(index)],
    read: (index) => [['SISMEMBER', key, member(index)], 1],
    count: ['SCARD', key],
    byHand: recipe && ((index) => recipe(member(index), '', entries)),
  };
}

export function bitmap(key: string, entries: number, offset: Column): Workload {
  return {
    pattern: key,
    entries,
    write: (index) => ['SETBIT', key, offset(index), '1'],
    read: (index) => [['GETBIT', key, offset(index)], 1],
    count: ['BITCOUNT', key],
  };
}

/** Gives every string its own expiry, in Unix milliseconds. */
export function expiring(workload: Workload, expiry: (index: number) => number): Workload {
  return {
    ...workload,
    write: (index) => [...workload.write(index), 'PXAT', String(expiry(index))],
    readMore: (index) => [['PEXPIRETIME', workload.write(index)[1]], expiry(index)],
    byHand: undefined,
  };
}

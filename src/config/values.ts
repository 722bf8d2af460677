import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { createSecureContext } from 'node:tls';
import { z } from 'zod';
import { type Bytes, bytesOfText } from '../common/bytes.js';
import { messageOf } from '../common/failure.js';
import { selectionOf } from '../common/namespace.js';
import { parseUpstream } from './address.js';

// The kinds of value that settings have. Every one arrives as text, from YAML, a flag or a variable.
// No message quotes a value: a slip of the hand can put a password anywhere.

export type ListenAddress = { host: string; port: number } | { path: string };

const HOST_AND_PORT = /^(?:(?:\[([\da-f:.]+)\]|([\w.-]+)):)?(\d+)$/i;

/** Text that `parse` turns into a value, or rejects with undefined or an error that says why. */
function scalar<T>(expected: string, parse: (text: string) => T | undefined): z.ZodType<T, string> {
  return z.string(`expected ${expected}`).transform((text, context) => {
    try {
      const value = parse(text);
      if (value !== undefined) return value;
      context.addIssue(`expected ${expected}`);
    } catch (error) {
      context.addIssue(messageOf(error));
    }
    return z.NEVER;
  });
}

export function wholeNumber(min: number, max: number): z.ZodType<number, string> {
  return scalar(`a whole number from ${min} to ${max}`, (text) =>
    /^\d+$/.test(text) && Number(text) >= min && Number(text) <= max ? Number(text) : undefined,
  );
}

export function oneOf<const T extends string>(...choices: T[]): z.ZodType<T, string> {
  return scalar(`one of ${choices.join(', ')}`, (text) =>
    choices.find((choice) => choice === text.toLowerCase()),
  );
}

export const boolean = z.stringbool('expected true or false');

export const hostName = scalar('a host name', (text) => (/^[\w.-]+$/.test(text) ? text : undefined));

export function address(folder: string): z.ZodType<ListenAddress, string> {
  return scalar('host:port, a port from 1 to 65535, or a socket path such as ./shardlet.sock', (text) => {
    if (/^\.{0,2}\//.test(text)) return { path: resolve(folder, text) };
    const [, ipv6, name, digits] = HOST_AND_PORT.exec(text) ?? [];
    const port = Number(digits);
    return port >= 1 && port <= 65535 ? { host: ipv6 ?? name ?? '127.0.0.1', port } : undefined;
  });
}

export const upstreamUrl = scalar('the URL of Redis, such as redis://127.0.0.1:6379', (text) => {
  parseUpstream(text);
  return text;
});

const pattern = scalar('a key pattern in quotes, such as "user:*"', (text): Bytes | undefined => {
  // Taken as they are written, these would exclude nothing.
  if (/^!\s|^\s+!|\*\s+!/.test(text))
    throw new Error('write an exclusion as an entry of its own, with no space, such as "!lock:*"');
  return text === '' || text === '!' ? undefined : bytesOfText(text);
});

const patternList = z
  .array(pattern, 'expected a list of key patterns, such as ["user:*", "session:*"]')
  .superRefine((list, context) => {
    const repeated = list.findIndex((entry, index) => list.indexOf(entry) < index);
    if (repeated >= 0) {
      context.addIssue({ code: 'custom', path: [repeated], message: 'this pattern is listed twice' });
    }
    const { included, excluded } = selectionOf(list);
    const undone = included.find((glob) => excluded.some((exclusion) => exclusion.contains(glob)));
    if (undone) {
      const message = 'a "!" pattern excludes every key of this one, and an exclusion always wins';
      context.addIssue({ code: 'custom', path: [list.indexOf(undone.pattern)], message });
    }
  });

/** A list whose entries are all commented out arrives as empty text. */
function emptyAsList(value: unknown): unknown {
  return value === '' ? [] : value;
}

export const patterns = z.preprocess(emptyAsList, patternList);

/** Glob patterns by field of CLIENT LIST, which a client must all match. With none, every client is known. */
export type KnownClient = Record<string, Bytes>;

const knownClient = scalar(
  '"*", or fields of CLIENT LIST such as "name=billing-*": addr, name, user, lib-name or db',
  (text): KnownClient | undefined => {
    if (text === '*') return {};
    const terms = text
      .trim()
      .split(/ +/)
      .map((term) => /^(addr|name|user|lib-name|db)=(\S+)$/.exec(term) ?? []);
    const known = Object.fromEntries(
      terms.flatMap(([, field, value]) => (field ? [[field, bytesOfText(value)]] : [])),
    );
    if (known.addr && !/[:*]/.test(known.addr))
      throw new Error('addr has a port too: write it as "addr=10.0.0.7:*"');
    return Object.keys(known).length === terms.length ? known : undefined;
  },
);

export const knownClients = z.preprocess(
  emptyAsList,
  z.array(knownClient, 'expected a list of clients, such as ["name=billing-*", "addr=10.0.0.7:*"]'),
);

export function pemFile(folder: string): z.ZodType<Buffer, string> {
  return scalar('the path of a PEM file', (text) => {
    if (text.includes('-----BEGIN')) return undefined;
    const contents = readFileSync(resolve(folder, text));
    return contents.includes('-----BEGIN') ? contents : undefined;
  });
}

export function checkKeyPair({ cert, key }: { cert?: Buffer; key?: Buffer }, context: z.RefinementCtx): void {
  if (!cert !== !key) context.addIssue('expected both cert and key, or neither');
  try {
    createSecureContext({ cert, key });
  } catch (error) {
    context.addIssue(`expected a certificate and its unencrypted key (${messageOf(error)})`);
  }
}

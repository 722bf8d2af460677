import { type Bytes, bufferOf } from '../common/bytes.js';

export type Word = Buffer | Bytes | number;
export type Protocol = 2 | 3;

const CRLF = bufferOf('\r\n');

export const OK = status('OK');
export const QUEUED = status('QUEUED');

export function status(text: Bytes): Buffer {
  return bufferOf(`+${text}\r\n`);
}

/** Line breaks become spaces, as in Redis, so that a client's words cannot end the reply. */
export function error(text: Bytes): Buffer {
  return bufferOf(`-${text.replace(/[\r\n]/g, ' ')}\r\n`);
}

export function integer(value: number | string): Buffer {
  return bufferOf(`:${value}\r\n`);
}

export function bulk(word: Word): Buffer {
  if (typeof word === 'object') return Buffer.concat([bufferOf(`$${word.length}\r\n`), word, CRLF]);
  return bufferOf(bulkText(word));
}

export function bulkText(word: Bytes | number): Bytes {
  return `$${String(word).length}\r\n${word}\r\n`;
}

/** Text for people, which RESP3 marks as such. */
export function verbatim(text: Bytes, protocol: Protocol): Buffer {
  return protocol === 2 ? bulk(text) : bufferOf(`=${text.length + 4}\r\ntxt:${text}\r\n`);
}

export function nil(protocol: Protocol, marker: '$' | '*' = '$'): Buffer {
  return bufferOf(protocol === 2 ? `${marker}-1\r\n` : '_\r\n');
}

/** An aggregate of encoded elements. */
export function array(elements: readonly Buffer[], marker = '*'): Buffer {
  return Buffer.concat([bufferOf(`${marker}${elements.length / (marker === '%' ? 2 : 1)}\r\n`), ...elements]);
}

export function map(entries: Record<string, Buffer>, protocol: Protocol): Buffer {
  const elements = Object.entries(entries).flatMap(([name, value]) => [bulk(name), value]);
  return array(elements, protocol === 2 ? '*' : '%');
}

/** The start of a command of this many words. */
export function opening(name: string, words: number): Buffer {
  return bufferOf(`*${words}\r\n${bulkText(name)}`);
}

export function encodeCommand(words: readonly Word[]): Buffer {
  return array(words.map(bulk));
}

/** Keys, patterns and values are bytes. As strings they hold one byte a character (latin1). */
export type Bytes = string;

export const NO_BYTES: Buffer = Buffer.alloc(0);

export function bytesOfText(text: string): Bytes {
  return Buffer.from(text).toString('latin1');
}

export function textOfBytes(bytes: Bytes): string {
  return bufferOf(bytes).toString();
}

export function bufferOf(bytes: Bytes): Buffer {
  return Buffer.from(bytes, 'latin1');
}

/** Whether the bytes at `start` are those of `source` from `from` to `to`. For a few, this beats Buffer.compare. */
export function hasAt(buffer: Buffer, start: number, source: Buffer, from = 0, to = source.length): boolean {
  for (let at = from; at < to; at++) if (buffer[start++] !== source[at]) return false;
  return true;
}

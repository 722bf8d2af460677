/** Keys, patterns and values are bytes. As strings they hold one byte a character (latin1). */
export type Bytes = string;

export function bytesOfText(text: string): Bytes {
  return Buffer.from(text).toString('latin1');
}

export function textOfBytes(bytes: Bytes): string {
  return bufferOf(bytes).toString();
}

export function bufferOf(bytes: Bytes): Buffer {
  return Buffer.from(bytes, 'latin1');
}

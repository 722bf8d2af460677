const MAX_LITERALS = 32;
const MAX_DISTANCE = 8192;
const MAX_MATCH = 264;

/** Where each hash of three bytes was last seen. Position 0 is never matched, so it stands for none. */
const lastSeen = new Int32Array(65_536);

/**
 * Compresses in the LZF format, or returns undefined if that takes about `room` bytes or more. It makes the choices
 * that Redis's compressor makes, so that two dumps of one value are the same bytes.
 */
export function compress(input: Buffer, room: number): Buffer | undefined {
  // Memory that is never written is never allocated, so this is cheap for a huge, empty bitmap too.
  const output = Buffer.allocUnsafe(room + 2 * MAX_LITERALS);
  let size = 0;
  let literalsAt = 0;
  const flushLiterals = (end: number): void => {
    if (end === literalsAt) return;
    output[size++] = end - literalsAt - 1;
    while (literalsAt < end) output[size++] = input[literalsAt++];
  };
  const note = (at: number): number => {
    const three = input.readUIntBE(at, 3);
    const slot = ((three >> 8) - 5 * three) & 0xffff;
    const earlier = lastSeen[slot];
    lastSeen[slot] = at;
    return earlier > 0 && at - earlier <= MAX_DISTANCE && input.readUIntBE(earlier, 3) === three
      ? earlier
      : 0;
  };
  lastSeen.fill(0);
  let at = 0;
  while (at < input.length - 2) {
    const earlier = note(at);
    if (earlier === 0) {
      if (++at - literalsAt === MAX_LITERALS) flushLiterals(at);
      if (size >= room) return undefined;
      continue;
    }
    flushLiterals(at);
    if (size + 4 >= room) return undefined;
    // Redis compares the first 19 bytes in one go, even where that passes its limit.
    const limit = Math.min(input.length - at - 2, MAX_MATCH);
    const longest = limit > 16 ? Math.max(limit, 19) : limit;
    let length = 3;
    while (length < longest && input[earlier + length] === input[at + length]) length++;
    const back = at - earlier - 1;
    output[size++] = (Math.min(length - 2, 7) << 5) + (back >> 8);
    if (length >= 9) output[size++] = length - 9;
    output[size++] = back & 255;
    literalsAt = at += length;
    if (at < input.length - 2) for (const skipped of [at - 2, at - 1]) note(skipped);
  }
  if (size + 1 + at - literalsAt + 3 > room) return undefined;
  while (literalsAt < input.length) flushLiterals(Math.min(literalsAt + MAX_LITERALS, input.length));
  return output.subarray(0, size);
}

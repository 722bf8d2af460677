import { type Bytes, bufferOf, hasAt } from '../../common/bytes.js';

const MULTIPLIER = 0x01000193;
const FILTER_BITS = 14;

function hashOf(bytes: Buffer, start: number, end: number): number {
  let hash = 0;
  for (let at = start; at < end; at++) hash = (Math.imul(hash, MULTIPLIER) + bytes[at]) | 0;
  return hash;
}

function filterIndexOf(hash: number): number {
  return Math.imul(hash, 0x9e3779b1) >>> (32 - FILTER_BITS);
}

/** Pieces that are at least `width` bytes long, found by a rolling hash of their first `width` bytes. */
class Window {
  readonly byHash = new Map<number, Buffer[]>();
  /** Counts the entries of `byHash` by a few bits of their hash. It spares most positions a look into the map. */
  private readonly filter = new Uint32Array(2 ** FILTER_BITS);
  /** What the byte that leaves the window has been multiplied by. */
  private readonly leaving: number;

  constructor(private readonly width: number) {
    this.leaving = Array.from({ length: width }).reduce<number>((power) => Math.imul(power, MULTIPLIER), 1);
  }

  add(piece: Buffer): void {
    const hash = hashOf(piece, 0, this.width);
    if (this.byHash.get(hash)?.push(piece)) return;
    this.byHash.set(hash, [piece]);
    this.filter[filterIndexOf(hash)]++;
  }

  /** Removes the pieces that occur in the text, and tells of each. */
  search(text: Buffer, start: number, end: number, onFound: (piece: Buffer) => void): void {
    const { width, filter, byHash, leaving } = this;
    let hash = hashOf(text, start, Math.min(start + width, end));
    for (let at = start; at + width <= end; at++) {
      const candidates = filter[filterIndexOf(hash)] > 0 ? byHash.get(hash) : undefined;
      for (let index = (candidates?.length ?? 0) - 1; candidates && index >= 0; index--) {
        const piece = candidates[index];
        if (at + piece.length > end || !hasAt(text, at, piece)) continue;
        candidates.splice(index, 1);
        onFound(piece);
      }
      if (candidates?.length === 0) {
        byHash.delete(hash);
        filter[filterIndexOf(hash)]--;
      }
      if (at + width < end)
        hash = (Math.imul(hash, MULTIPLIER) + text[at + width] - Math.imul(text[at], leaving)) | 0;
    }
  }
}

/** Looks for many pieces of text at once, in one value after another, and keeps those that it has not met yet. */
export class PieceSearch {
  readonly unseen: Set<Bytes>;
  /** By the power of two that a piece's length rounds down to. */
  private readonly windows = new Map<number, Window>();

  constructor(pieces: Iterable<Bytes>) {
    this.unseen = new Set(pieces);
    this.unseen.delete('');
    for (const piece of this.unseen) {
      const width = 2 ** (31 - Math.clz32(piece.length));
      const window = this.windows.get(width) ?? new Window(width);
      this.windows.set(width, window);
      window.add(bufferOf(piece));
    }
  }

  search(text: Buffer, start = 0, end = text.length): void {
    for (const [width, window] of this.windows) {
      if (width <= end - start) window.search(text, start, end, this.strike);
      if (window.byHash.size === 0) this.windows.delete(width);
    }
  }

  private readonly strike = (piece: Buffer): void => {
    this.unseen.delete(piece.toString('latin1'));
  };
}

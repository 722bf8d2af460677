export interface Drawn<Item> {
  item: Item;
  /** How many of the items that were offered it stands for. */
  weight: number;
}

/**
 * A bounded sample in which an item's chance follows its size (priority sampling), so that one that is a
 * large part of the whole is always in it.
 */
export class Reservoir<Item> {
  private held: { item: Item; size: number; rank: number }[] = [];
  /** The lowest rank that was turned away. */
  private cutoff = Number.POSITIVE_INFINITY;

  constructor(private capacity: number) {}

  get length(): number {
    return this.held.length;
  }

  offer(item: Item, size: number): void {
    const rank = Math.random() / size;
    if (rank < this.cutoff && this.held.push({ item, size, rank }) >= 2 * this.capacity) this.trim();
  }

  absorb(other: Reservoir<Item>): void {
    this.cutoff = Math.min(this.cutoff, other.cutoff);
    for (const entry of other.held) this.held.push(entry);
    if (this.held.length >= 2 * this.capacity) this.trim();
  }

  limit(capacity: number): void {
    this.capacity = Math.min(this.capacity, capacity);
    this.trim();
  }

  draw(): Drawn<Item>[] {
    this.trim();
    return this.held.map(({ item, size }) => ({ item, weight: Math.max(1, 1 / (size * this.cutoff)) }));
  }

  private trim(): void {
    this.held = this.held.filter(({ rank }) => rank < this.cutoff).sort((a, b) => a.rank - b.rank);
    this.cutoff = this.held.splice(this.capacity)[0]?.rank ?? this.cutoff;
  }
}

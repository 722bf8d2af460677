/** Reading the ACLs can lag by half a second. With verdicts that last this long, a change applies within one. */
const LIFE_MS = 400;

/** What ACL DRYRUN has said of a client's next commands: Redis's denial for each, or undefined where there is none. */
export class Verdicts {
  /** The next command's is last. */
  private denials: (Buffer | undefined)[] = [];
  private givenAt = 0;

  get isEmpty(): boolean {
    return this.denials.length === 0;
  }

  areFresh(now: number): boolean {
    return now - this.givenAt < LIFE_MS;
  }

  /** Takes the verdicts on the next commands, in order, in place of any others. */
  replace(denials: (Buffer | undefined)[], now: number): void {
    this.denials = denials.toReversed();
    this.givenAt = now;
  }

  dropIfStale(now: number): void {
    if (!this.areFresh(now)) this.denials.length = 0;
  }

  /** The denial of the next command, if it has one. */
  take(): Buffer | undefined {
    return this.denials.pop();
  }
}

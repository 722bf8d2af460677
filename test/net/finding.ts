/** A way in which the proxy is not like Redis. */
export class Finding extends Error {
  constructor(
    /** A few words that stay the same while a plan shrinks, such as "reply to COPY". */
    readonly kind: string,
    detail: string,
    /** The keys that it is about. The shrinker first tries to do without all others. */
    readonly keys: string[] = [],
  ) {
    super(`${kind}\n${detail}`);
  }
}

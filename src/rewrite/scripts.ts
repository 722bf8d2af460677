import { createHash } from 'node:crypto';
import { bufferOf } from '../common/bytes.js';
import { preludeFor } from '../engine/bundle.js';
import type { Engine } from '../engine/engine.js';
import { isError } from '../resp/replies.js';
import type { Shaper } from './shapes.js';

const MOST_SCRIPTS = 10_000;

/** A client's script, which Redis knows by the digest of its wrapped form. */
export interface Script {
  digest: string;
  wrappedDigest: string;
  /** Redis has the wrapped form, as far as this proxy knows. */
  loaded: boolean;
  /** Errors name the script; the client should see its own digest. */
  shaper: Shaper;
}

export function digestOf(body: Buffer): string {
  return createHash('sha1').update(body).digest('hex');
}

/** The script with the prelude ahead of it, on its first line of code, so that line numbers hold. */
export function wrap(body: Buffer, engine: Engine): Buffer {
  const hasFlags = body.toString('latin1', 0, 2) === '#!';
  const codeAt = hasFlags ? body.indexOf(10) + 1 : 0;
  // Redis rejects flags with no line after them.
  if (hasFlags && codeAt === 0) return body;
  const alias = engine.dialect?.valkey ? ' local server = redis;' : '';
  const prelude = `local redis = ${preludeFor(body.toString('latin1'))};${alias} `;
  return Buffer.concat([body.subarray(0, codeAt), bufferOf(prelude), body.subarray(codeAt)]);
}

/** The scripts of one primary. The engine keeps the same pairs of digests for the other proxies. */
export class Scripts {
  private readonly byDigest = new Map<string, Script>();

  constructor(private readonly engine: Engine) {}

  cached(digest: string): Script | undefined {
    return this.byDigest.get(digest);
  }

  /** Records a script from its body, or asks the engine for one that is known only by its digest. */
  async resolve(digest: string, body?: Buffer): Promise<Script | undefined> {
    const known = this.byDigest.get(digest);
    const own = body && digestOf(wrap(body, this.engine));
    if (known && (!own || known.wrappedDigest === own)) return known;
    const { wrapped } = await this.engine.read<{ wrapped?: string }>('entry.requests.script', {
      digest,
      wrapped: own,
    });
    if (!wrapped) return undefined;
    const shaper: Shaper = (reply) =>
      isError(reply) ? bufferOf(reply.toString('latin1').replaceAll(wrapped, digest)) : reply;
    const script = { digest, wrappedDigest: wrapped, loaded: false, shaper };
    if (this.byDigest.size >= MOST_SCRIPTS) this.byDigest.clear();
    this.byDigest.set(digest, script);
    return script;
  }

  forget(): void {
    this.byDigest.clear();
  }
}

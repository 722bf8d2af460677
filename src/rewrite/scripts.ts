import { hash } from 'node:crypto';
import { type Bytes, bufferOf } from '../common/bytes.js';
import type { Engine } from '../engine/engine.js';
import type { Frame } from '../resp/frame.js';
import { isError, textOf } from '../resp/replies.js';
import { error } from '../resp/values.js';
import { bindingFor, guardedGlobals, type Prelude } from './script-binding.js';
import { type Traits, traitsOf } from './script-traits.js';

const MAX_SCRIPTS = 10_000;
/** A slice keeps its whole buffer. */
const MAX_KEPT_BYTES = 2 ** 20;
/** No script has this digest, so Redis gives its own answer for an unknown one. */
export const NO_DIGEST = '0'.repeat(40);

/**
 * The prelude is large, so only the first few scripts get a copy of their own. The others share this
 * runner, which compiles their code, an argument, on each call.
 */
const RUNNER =
  "local run, problem = loadstring(table.remove(ARGV), '@user_script') " +
  "if not run then return { err = 'ERR Error compiling script (new function): ' .. problem } end return run(redis, guard)";

export function digestOf(body: Buffer): string {
  return hash('sha1', body);
}

export function digestIn(frame: Frame, hasBody: boolean): string {
  return hasBody ? digestOf(frame.slice(1)) : frame.option(1);
}

/** What the engine keeps of a script, for all proxies. */
interface Described extends Traits {
  /** The digest of its wrapped form. */
  wrapped: string;
  /** The runner's argument, if the script has no wrapped form of its own. */
  code?: Bytes;
  /** It declares that it writes nothing. */
  isReadOnly?: true;
}

/** A client's script, which Redis knows by the digest of its wrapped form. */
export class Script {
  /** Redis has the wrapped form, as far as this proxy knows. */
  loaded = false;
  /** Redis has been told to keep the script as it is, for the calls that need no prelude. */
  isKept = false;
  /** How its last call by digest started, which the next is likely to share. */
  opening: { name: string; count: number; bytes: Buffer } | undefined;

  constructor(
    readonly digest: string,
    readonly is: Described,
  ) {}

  /** Errors name the script, and the client should see its own digest. */
  shape(reply: Buffer): Buffer {
    return isError(reply)
      ? bufferOf(reply.toString('latin1').replaceAll(this.is.wrapped, this.digest))
      : reply;
  }
}

/**
 * Redis has it, but gives nobody its source, and unwrapped it could take a packed key for missing. Clients load a
 * script again if the error starts as Redis's own does.
 */
class LoadedDirectly extends Script {
  override shape(reply: Buffer): Buffer {
    const cause = 'Shardlet: the script was loaded on Redis directly, so load it again through the proxy';
    return textOf(reply).startsWith('NOSCRIPT') ? error(`${textOf(reply)} ${cause}`) : reply;
  }
}

/** The scripts of one primary. The engine keeps the same records for the other proxies. */
export class Scripts {
  private readonly byDigest = new Map<string, Script>();

  /** Set before the first script is resolved. */
  prelude!: Prelude;
  /** The shared runners that Redis has been told to keep. */
  private readonly kept = new Set<string>();
  /** Most calls are of the same script as the one before. */
  private last: { word: Buffer; hasBody: boolean; script: Script } | undefined;

  constructor(private readonly engine: Engine) {}

  /** The script whose body or digest is a call's first argument, if it has been resolved. */
  cached(frame: Frame, hasBody: boolean): Script | undefined {
    if (this.last?.hasBody === hasBody && frame.hasWord(1, this.last.word)) return this.last.script;
    const script = this.byDigest.get(digestIn(frame, hasBody));
    if (script && frame.buffer.length <= MAX_KEPT_BYTES)
      this.last = { word: frame.slice(1), hasBody, script };
    return script;
  }

  /** Records a script from its body, or asks the engine for one that is known only by its digest, if it has one. */
  async resolve(digest: string, body?: Buffer): Promise<Script> {
    const known = this.byDigest.get(digest);
    if (known) return known;
    const { control } = this.engine.primary;
    const find = (source?: Buffer): Promise<Partial<Described>> =>
      this.engine.read('entry.scripts.find', { digest, ...(source && this.offerFor(source)) });
    let found = await find(body);
    // Valkey can show a script that was loaded past the proxies.
    const shown =
      !found.wrapped &&
      this.engine.dialect?.valkey &&
      (await control.callBuffer('SCRIPT', 'SHOW', digest).catch(() => {}));
    const source = shown instanceof Buffer ? shown : body;
    if (source && !found.wrapped) found = await find(source);
    const { wrapped, code } = found;
    if (!wrapped) {
      const [exists] = (await control.call('SCRIPT', 'EXISTS', digest).catch(() => [])) as number[];
      return new (exists ? LoadedDirectly : Script)(digest, { wrapped: NO_DIGEST });
    }
    const script = new Script(digest, { ...found, wrapped });
    // Newer servers evict a script that came with EVAL, and the runner stands for many that did not.
    if (source && (shown || (code !== undefined && !this.kept.has(wrapped)))) {
      await control.call('SCRIPT', 'LOAD', this.sourceOf(script, source)).catch(() => {});
      this.kept.add(wrapped);
    }
    if (this.byDigest.size >= MAX_SCRIPTS) this.forget();
    this.byDigest.set(digest, script);
    return script;
  }

  /** Call before EVAL goes wrapped: a later EVALSHA of the script may go as it is. */
  async keep(script: Script, body: Buffer): Promise<void> {
    if (script.is.keepsToKeys && !script.isKept)
      await this.engine.primary.control.call('SCRIPT', 'LOAD', body).catch(() => {});
    script.isKept = true;
  }

  /** What Redis is to compile for a script. */
  sourceOf(script: Script, body: Buffer): Buffer {
    return this.wrap(body, script.is.code !== undefined);
  }

  forget(): void {
    this.byDigest.clear();
    this.kept.clear();
    this.last = undefined;
  }

  /** The engine chooses: `own` while it has room for another copy of the prelude, and `shared` after. */
  private offerFor(body: Buffer): object {
    const flags = flagsOf(body) ?? '';
    const traits = {
      ...traitsOf(body.toString('latin1', flags.length), this.prelude.known),
      isReadOnly: flags.includes('no-writes') || undefined,
    };
    const shared = { ...traits, wrapped: digestOf(this.wrap(body, true)), code: this.rebind(body, '...') };
    return traits.keepsToKeys
      ? { shared }
      : { shared, own: { ...traits, wrapped: digestOf(this.wrap(body, false)) } };
  }

  private wrap(body: Buffer, shared: boolean): Buffer {
    const flags = flagsOf(body);
    // Redis rejects flags with no line after them.
    if (flags === undefined) return body;
    return bufferOf(
      flags +
        (shared
          ? `local redis, guard = (${this.prelude.source})(table.remove(ARGV)); ${RUNNER}`
          : this.rebind(body, bindingFor(body.toString('latin1'), this.prelude)).replace(flags && '\n', '')),
    );
  }

  /** The code with `redis` bound anew on its first line, so that line numbers hold. A line of flags is left empty. */
  private rebind(body: Buffer, expression: string): Bytes {
    const flags = flagsOf(body) ?? '';
    const alias = this.engine.dialect?.valkey ? ' local server = redis;' : '';
    const code = body.toString('latin1', flags.length);
    const guarded = guardedGlobals(code);
    // The first of the names holds the prelude's second result, and then what that gives, until it gets its own value.
    const [first] = guarded;
    const binding = first
      ? `local redis, ${first} = ${expression}; ${first} = ${first}(); local ${guarded} = ${guarded.map((name) => `${first}.${name}`)};`
      : `local redis = ${expression};`;
    return `${flags && '\n'}${binding}${alias} ${code}`;
  }
}

/** The line that declares a script's flags, with its end; empty if there is none. */
function flagsOf(body: Buffer): Bytes | undefined {
  if (body.toString('latin1', 0, 2) !== '#!') return '';
  return body.includes(10) ? body.toString('latin1', 0, body.indexOf(10) + 1) : undefined;
}

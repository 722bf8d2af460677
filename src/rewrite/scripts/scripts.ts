// The scripts that clients have given to one primary. The engine keeps their sources for the other proxies.
import { type Bytes, bufferOf } from '../../common/bytes.js';
import type { ScriptRecord } from '../../engine/calls/clients.js';
import type { Engine } from '../../engine/engine.js';
import type { Frame } from '../../resp/frame.js';
import type { Prelude } from './binding.js';
import { ScriptGarbage } from './garbage.js';
import { digestOf, type Form, Program, sharedForm } from './program.js';
import { type Traits, traitsOf } from './traits.js';
import { promotedFormOf, runnerArgumentFor, runnerFor, splitFlags } from './wrapping.js';

const MAX_SCRIPTS = 10_000;
/** A slice keeps its whole buffer. */
const MAX_KEPT_BYTES = 2 ** 20;
/** No script has this digest, so Redis gives its own answer for an unknown one. */
const NO_DIGEST = '0'.repeat(40);

/** A script that has run wrapped this often gets a prelude of its own, since the runner compiles it on each call. */
export const CALLS_TO_PROMOTE = 200;
/** Each such prelude takes over a megabyte, so there are few, and fewer in a small Redis. */
const [LEAST_PROMOTED, MOST_PROMOTED, MAX_MEMORY_FOR_EACH] = [2, 24, 32 * 2 ** 20];

/** For how long the engine expects the writes of a user who cannot publish, and when it is told again. */
const [UNMARKED_MS, TELL_UNMARKED_MS] = [60_000, 10_000];

export function digestIn(frame: Frame, hasBody: boolean): string {
  return hasBody ? digestOf(frame.slice(1)) : frame.option(1);
}

export class Script extends Program {
  /** How often the shared runner has run it. */
  sharedCalls = 0;
  /** Redis has the script as the client wrote it, as far as this proxy knows. */
  isLoadedAsItIs = false;

  constructor(
    digest: string,
    traits: Traits,
    readonly source: Bytes,
    readonly shared: Form,
  ) {
    super(digest, traits, shared);
  }
}

/** A digest whose source no proxy knows. */
export class UnknownScript extends Program {
  constructor(
    digest: string,
    /** Redis has it, but unwrapped it could take a packed key for missing. */
    private readonly wasLoadedDirectly: boolean,
  ) {
    super(digest, {}, { id: NO_DIGEST, text: () => '' });
  }

  /** Clients load a script again if the error starts as Redis's own does. */
  protected override reworded(error: Bytes): Bytes {
    const cause = 'Shardlet: the script was loaded on Redis directly, so load it again through the proxy';
    return this.wasLoadedDirectly && error.startsWith('-NOSCRIPT')
      ? `${error.trimEnd()} ${cause}\r\n`
      : error;
  }
}

export class Scripts {
  /** Set before the first script is resolved. */
  readPrelude!: () => Prelude;
  /** Until this time, the engine need not be told again of scripts whose user cannot publish. */
  expectsUnmarkedUntil = 0;

  private readonly byDigest = new Map<string, Script>();
  /** By the line of flags. Redis has been told to keep each, as newer servers evict a script that came with EVAL. */
  private readonly runners = new Map<Bytes, Promise<{ id: string; text: Bytes }>>();
  private era = 0;
  /** Most calls are of the same script as the one before. */
  private last: { word: Buffer; hasBody: boolean; script: Script } | undefined;
  private readonly garbage: ScriptGarbage;

  constructor(private readonly engine: Engine) {
    this.garbage = new ScriptGarbage(engine);
  }

  /** Ask again after any wait, which may have found that Redis has restarted as another version. */
  get prelude(): Prelude {
    return this.readPrelude();
  }

  /** The script whose body or digest is a call's first argument, if it has been resolved. */
  cached(frame: Frame, hasBody: boolean): Script | undefined {
    if (this.last?.hasBody === hasBody && frame.hasWord(1, this.last.word)) return this.last.script;
    const script = this.byDigest.get(digestIn(frame, hasBody));
    if (script && frame.buffer.length <= MAX_KEPT_BYTES)
      this.last = { word: frame.slice(1), hasBody, script };
    return script;
  }

  /** Records a script from its text. Unset if it does not compile, and so can only fail. */
  async add(body: Buffer, cameWith: 'EVAL' | 'SCRIPT LOAD'): Promise<Script | undefined> {
    const { dialect } = this.engine;
    const [digest, source] = [digestOf(body), body.toString('latin1')];
    const isEvictable = cameWith === 'EVAL' && (dialect?.valkey || (dialect?.version ?? 0) >= 704);
    const record = await this.engine.call('entry.scripts.add', { digest, source, isEvictable });
    return record.isKnown ? this.remember(digest, source, record) : undefined;
  }

  /** Asks the engine for a script that is known only by its digest. */
  async find(digest: string): Promise<Script | UnknownScript> {
    const { control } = this.engine.primary;
    const record = await this.engine.call('entry.scripts.find', { digest });
    if (record.source !== undefined) return this.remember(digest, record.source, record);
    this.byDigest.delete(digest);
    this.last = undefined;
    // Valkey can show a script that was loaded past the proxies.
    const shown =
      this.engine.dialect?.valkey && (await control.callBuffer('SCRIPT', 'SHOW', digest).catch(() => {}));
    const script = shown instanceof Buffer ? await this.add(shown, 'SCRIPT LOAD') : undefined;
    return script ?? new UnknownScript(digest, await this.exists(digest));
  }

  /** Call before EVALSHA goes as it is. Redis lacks the script if every EVAL of it has gone wrapped. */
  async loadAsItIs(script: Script): Promise<void> {
    const [isThere, hasRunner] = await Promise.all([this.exists(script.name), this.exists(script.shared.id)]);
    if (!isThere && hasRunner) await this.load(script.source);
    script.isLoadedAsItIs = true;
  }

  /** Call for each wrapped run. */
  noteCall(script: Script): void {
    this.garbage.noteCall();
    if (script.form !== script.shared || ++script.sharedCalls % CALLS_TO_PROMOTE !== 0) return;
    this.promote(script).catch(() => {});
  }

  /** The form in which the shared runner runs some code. */
  async sharedFormOf(flags: Bytes, argument: Bytes): Promise<Form> {
    if (!this.runners.has(flags)) {
      const text = runnerFor(flags, this.prelude, this.era);
      const loading = this.load(text).then((isLoaded) => {
        // Redis has rejected the flags, and will say why to the client. There is no end to such lines.
        if (!isLoaded) this.runners.delete(flags);
        return { id: digestOf(text), text };
      });
      this.runners.set(flags, loading);
    }
    return sharedForm(await (this.runners.get(flags) as Promise<{ id: string; text: Bytes }>), argument);
  }

  /** A BCAST tracker must not be told that a key has only moved, while such a script may have written it unseen. */
  async expectUnmarkedWrites(): Promise<void> {
    const now = Date.now();
    await this.engine.call('entry.scripts.expectUnmarkedWrites', { forMs: UNMARKED_MS });
    this.expectsUnmarkedUntil = now + TELL_UNMARKED_MS;
  }

  forget(): void {
    this.byDigest.clear();
    this.runners.clear();
    this.last = undefined;
    this.expectsUnmarkedUntil = 0;
  }

  private async remember(digest: string, source: Bytes, { era, isPromoted }: ScriptRecord): Promise<Script> {
    if (era !== this.era) this.forget();
    if (this.byDigest.size >= MAX_SCRIPTS) this.byDigest.clear();
    this.era = era;
    const script = this.byDigest.get(digest) ?? (await this.wrap(digest, source));
    // Another proxy may have promoted it, or a direct SCRIPT FLUSH may have taken that form away.
    const promoted = script.form === script.shared ? isPromoted && this.promotedFormOf(script) : script.form;
    if (promoted) script.form = (await this.exists(promoted.id)) ? promoted : script.shared;
    this.byDigest.set(digest, script);
    return script;
  }

  private async wrap(digest: string, source: Bytes): Promise<Script> {
    const [flags, code] = splitFlags(source);
    const traits = { ...traitsOf(code, this.prelude.known), isReadOnly: flags.includes('no-writes') };
    const shared = await this.sharedFormOf(flags, runnerArgumentFor(code, this.hasServerAlias));
    return new Script(digest, traits, source, shared);
  }

  private async promote(script: Script): Promise<void> {
    const affordable = Math.floor((this.engine.view.maxMemory || Infinity) / MAX_MEMORY_FOR_EACH);
    const most = Math.min(Math.max(affordable, LEAST_PROMOTED), MOST_PROMOTED);
    const { isPromoted } = await this.engine.call('entry.scripts.promote', { digest: script.name, most });
    const form = isPromoted && this.promotedFormOf(script);
    if (form && (await this.load(form.text()))) script.form = form;
  }

  private promotedFormOf({ source }: Script): Required<Omit<Form, 'argument'>> {
    const text = promotedFormOf(source, this.prelude, this.hasServerAlias);
    return { id: digestOf(text), text: () => text };
  }

  /** Valkey gives scripts `server` as a second name for `redis`. */
  private get hasServerAlias(): boolean {
    return this.engine.dialect?.valkey === true;
  }

  private async exists(digest: string): Promise<boolean> {
    const found = await this.engine.primary.control.call('SCRIPT', 'EXISTS', digest).catch(() => []);
    return (found as number[])[0] === 1;
  }

  private load(text: Bytes): Promise<boolean> {
    return this.engine.primary.control.call('SCRIPT', 'LOAD', bufferOf(text)).then(
      () => true,
      () => false,
    );
  }
}

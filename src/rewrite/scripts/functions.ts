// The functions that clients call on one primary. A call goes to the function's twin, which exists only while its
// library is wrapped. So what is remembered here may be stale, and decides only how a call is pipelined and prepared.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Bytes } from '../../common/bytes.js';
import {
  type ListedLibrary,
  listLibraries,
  originalOf,
  readLibrary,
  replaceLibrary,
} from '../../engine/client-libraries.js';
import type { Engine } from '../../engine/engine.js';
import type { Frame } from '../../resp/frame.js';
import { standInFor, TWIN_PREFIX, twinPrefixFor, wrappedLibrary } from './libraries.js';
import { type Form, Program } from './program.js';
import type { Scripts } from './scripts.js';
import { type Traits, traitsOf } from './traits.js';

/** A wrapped library takes about this much of Redis's memory. */
const WRAPPED_BYTES = 2 ** 20;
/** Wrapping is a write, and a call that only reads must not wait for a pause of writes to end. */
const PATIENCE_MS = 1000;
/** After Redis has refused a wrapped library, it is not offered another for this long. */
const RETRY_MS = 1000;

/** Redis finds a function whatever the case of its name. */
export function functionNameIn(frame: Frame): Bytes {
  return frame.word(1).toLowerCase();
}

/** A function that is called by its twin. */
export class Twin extends Program {
  constructor(
    name: Bytes,
    traits: Traits,
    prefix: string,
    /** Twins come and go with their library. Unset if Redis has no such function. */
    readonly library: Bytes | undefined,
  ) {
    super(name, traits, { id: prefix + name });
  }

  protected override reworded(error: Bytes): Bytes {
    return error.replace(new RegExp(TWIN_PREFIX, 'g'), '');
  }
}

/** A function that is run as a script, from the text that its library had a moment ago. */
class StandIn extends Program {
  protected override reworded(error: Bytes, form: Form): Bytes {
    return super.reworded(error, form).replaceAll('user_script:', 'user_function:');
  }
}

export class Functions {
  private readonly byName = new Map<Bytes, Twin>();
  private readonly wrapping = new Map<Bytes, Promise<void>>();
  private retryAt = 0;

  constructor(
    private readonly engine: Engine,
    private readonly scripts: Scripts,
  ) {}

  /** The function that a call names, if its library was wrapped when it was last seen. */
  cached(frame: Frame): Twin | undefined {
    return this.byName.get(functionNameIn(frame));
  }

  forget(): void {
    this.byName.clear();
  }

  /** Looks at a function's library as it is now, and wraps it if need be. The name is in lower case. */
  async find(name: Bytes): Promise<Program> {
    const { control } = this.engine.primary;
    const { prelude } = this.scripts;
    const prefix = twinPrefixFor(prelude);
    const functionIn = (library: ListedLibrary | undefined, wanted: Bytes) =>
      library?.functions.find((listed) => listed.name.toLowerCase() === wanted);
    this.byName.delete(name);
    const owner = (await listLibraries(control)).find((library) => functionIn(library, name));
    if (!owner) return this.twinOfAny(name);
    let library = await readLibrary(control, owner.name);
    if (library && !functionIn(library, prefix + name) && (await this.wrap(library)))
      library = await readLibrary(control, owner.name);
    const listed = functionIn(library, name);
    if (!library || !listed) return this.find(name);
    const source = originalOf(library.code);
    const traits = {
      ...traitsOf(source, prelude.known),
      // What a function is given has no fixed name, so its text does not show which keys it keeps to.
      keepsToKeys: undefined,
      isReadOnly: listed.flags.includes('no-writes'),
    };
    if (!functionIn(library, prefix + name)) {
      const flags = `#!lua flags=${listed.flags}`;
      return new StandIn(
        listed.name,
        traits,
        await this.scripts.sharedFormOf(flags, standInFor(source, name)),
      );
    }
    const twin = new Twin(listed.name, traits, prefix, library.name);
    this.byName.set(name, twin);
    return twin;
  }

  /** The twin that a function of this name would have, of which nothing is known. */
  twinOfAny(name: Bytes): Twin {
    return new Twin(name, {}, twinPrefixFor(this.scripts.prelude), undefined);
  }

  wrapped(source: Bytes): Bytes {
    return wrappedLibrary(source, this.scripts.prelude, this.engine.dialect?.valkey === true);
  }

  /** Returns whether it may have succeeded. */
  private async wrap({ name, code }: ListedLibrary): Promise<boolean> {
    const { isReplica, source, view } = this.engine;
    const original = originalOf(code);
    const lacksRoom =
      view.eviction === 'none' && view.maxMemory > 0 && view.usedMemory + WRAPPED_BYTES > view.maxMemory;
    // The primary's proxies have wrapped it for a server of another version, and would only wrap it back.
    const isPrimarys = isReplica && original !== code;
    if (lacksRoom || isPrimarys || Date.now() < this.retryAt) return false;
    if (!this.wrapping.has(name)) {
      const replaceOn = async ({ spare }: Engine): Promise<void> =>
        replaceLibrary(await spare.open(), name, this.wrapped(original));
      const replacing = isReplica && source ? source.run(replaceOn, true) : replaceOn(this.engine);
      const ending = replacing.catch(() => {
        this.retryAt = Date.now() + RETRY_MS;
      });
      const waiting = Promise.race([ending, sleep(PATIENCE_MS, undefined, { ref: false })]);
      this.wrapping.set(name, waiting);
      void ending.then(() => this.wrapping.delete(name));
    }
    await this.wrapping.get(name);
    return true;
  }
}

// The functions that clients call on one primary. A call goes to the function's twin, which exists only while its
// library is wrapped. So what is remembered here may be stale, and decides only how a call is pipelined and prepared.
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { type Bytes, bufferOf } from '../../common/bytes.js';
import {
  type ListedLibrary,
  listLibraries,
  originalOf,
  readLibrary,
  replaceLibrary,
  untilWritable,
  wouldLoad,
} from '../../engine/client-libraries.js';
import type { Engine } from '../../engine/engine.js';
import { replyError } from '../../engine/errors.js';
import type { Frame } from '../../resp/frame.js';
import { elementsOf, isError, Marker } from '../../resp/replies.js';
import { bulk, error, nil, type Protocol } from '../../resp/values.js';
import { standInFor, TWIN_PREFIX, twinPrefixFor, wrappedLibrary } from './libraries.js';
import { type Form, Program } from './program.js';
import type { Scripts } from './scripts.js';
import { keepsState } from './state.js';
import { type Traits, traitsOf } from './traits.js';
import { splitFlags } from './wrapping.js';

/** A wrapped library takes about this much of Redis's memory. */
const WRAPPED_BYTES = 2 ** 20;
/** Wrapping is a write, and a call that only reads must not wait for a pause of writes to end. */
const PATIENCE_MS = 1000;
/** After Redis has refused a wrapped library, it is not offered another for this long. */
const RETRY_MS = 1000;
/** A turn to change libraries ends by itself after this long. One who waits for it asks this often. */
const [TURN_MS, ASK_MS] = [3000, 10];
/** Another proxy may have replaced a library, so what is known of its functions is kept only for this long. */
const REMEMBER_MS = 10_000;

const CANNOT_WRAP =
  'ERR Shardlet: the function was not run, because its library keeps state and cannot be wrapped while Redis takes no writes';
const RAN_UNWRAPPED = error(
  'ERR Shardlet: the function has run without seeing packed keys, because its library was replaced on Redis directly just then',
);

/** Redis finds a function whatever the case of its name. */
export function functionNameIn(frame: Frame): Bytes {
  return frame.word(1).toLowerCase();
}

function withoutTwinPrefix(text: Bytes): Bytes {
  return text.replace(new RegExp(TWIN_PREFIX, 'g'), '');
}

/** Waits for a turn to change libraries, as lua/entry/scripts.lua gives them. Returns a function that ends it. */
async function takeTurn(engine: Engine, isWrapping: boolean): Promise<() => void> {
  const id = randomUUID();
  const request = { id, isWrapping, forMs: TURN_MS };
  while ((await engine.call('entry.scripts.beginLibraryChange', request)).mustWait) await sleep(ASK_MS);
  return () => void engine.call('entry.scripts.endLibraryChange', { id }).catch(() => {});
}

/** A function that is called by its twin. */
export class Twin extends Program {
  constructor(
    name: Bytes,
    traits: Traits,
    readonly prefix: string,
    /** Twins come and go with their library. Unset if Redis has no such function. */
    readonly library: Bytes | undefined,
  ) {
    super(name, traits, { id: prefix + name });
  }

  protected override reworded(problem: Bytes): Bytes {
    return withoutTwinPrefix(problem);
  }
}

/** A wrapped function that is called by its own name, as lua/scripts/library.lua describes. */
export class UnderOwnName extends Program {
  private readonly mark: Buffer;

  constructor({ name, traits, prefix }: Twin) {
    super(name, traits, { id: name, argument: bulk(prefix) });
    this.mark = bufferOf(`+${prefix}\r\n`);
  }

  /** The reply that the twin would have given. */
  unmarked(reply: Buffer, protocol: Protocol): Buffer {
    if (isError(reply)) return reply;
    const [first, own] = reply[0] === Marker.array ? elementsOf(reply) : [];
    return first?.equals(this.mark) ? (own ?? nil(protocol)) : RAN_UNWRAPPED;
  }

  protected override reworded(problem: Bytes): Bytes {
    return withoutTwinPrefix(problem);
  }
}

/** A function that is run as a script, from the text that its library had a moment ago. */
class StandIn extends Program {
  protected override reworded(problem: Bytes, form: Form): Bytes {
    return super.reworded(problem, form).replaceAll('user_script:', 'user_function:');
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
      keepsState: keepsState(splitFlags(source)[1]),
    };
    if (!functionIn(library, prefix + name)) {
      // A script would start with fresh variables on each call.
      if (traits.keepsState) throw replyError(CANNOT_WRAP);
      const flags = `#!lua flags=${listed.flags}`;
      return new StandIn(
        listed.name,
        traits,
        await this.scripts.sharedFormOf(flags, standInFor(source, name)),
      );
    }
    const twin = new Twin(listed.name, traits, prefix, library.name);
    this.byName.set(name, twin);
    setTimeout(() => this.byName.get(name) === twin && this.byName.delete(name), REMEMBER_MS).unref();
    return twin;
  }

  /** The twin that a function of this name would have, of which nothing is known. */
  twinOfAny(name: Bytes): Twin {
    return new Twin(name, {}, twinPrefixFor(this.scripts.prelude), undefined);
  }

  /** Call before a client's command that changes libraries is sent. Call the result once it has been answered. */
  async beginChange(): Promise<() => void> {
    const endTurn = await takeTurn(this.engine, false);
    return () => {
      this.forget();
      endTurn();
    };
  }

  /** The text to load for a client's library: wrapped, unless Redis would reject it or has no room for that. */
  async formToLoad(given: Bytes): Promise<Bytes> {
    if (!/^#!lua\s.*\n/i.test(given) || this.lacksRoom) return given;
    const source = originalOf(given);
    const redis = await this.engine.spare.open();
    const loads = (text: Bytes): Promise<boolean> => wouldLoad(redis, text).catch(() => false);
    // The wrapping would hide some mistakes, such as the use of `pcall` as the library loads.
    const form = (await loads(source)) && this.wrapped(source);
    return form && (await loads(form)) ? form : given;
  }

  private wrapped(source: Bytes): Bytes {
    return wrappedLibrary(source, this.scripts.prelude, this.engine.dialect?.valkey === true);
  }

  private get lacksRoom(): boolean {
    const { eviction, maxMemory, usedMemory } = this.engine.view;
    return eviction === 'none' && maxMemory > 0 && usedMemory + WRAPPED_BYTES > maxMemory;
  }

  /** Wraps a library that was loaded some other way. Returns whether that may have succeeded. */
  private async wrap(library: ListedLibrary): Promise<boolean> {
    const { name, code } = library;
    const { isReplica, source } = this.engine;
    const original = originalOf(code);
    // The primary's proxies have wrapped it for a server of another version, and would only wrap it back.
    const isPrimarys = isReplica && original !== code;
    if (this.lacksRoom || isPrimarys || Date.now() < this.retryAt) return false;
    if (!this.wrapping.has(name)) {
      const replaceOn = async (primary: Engine): Promise<void> => {
        const [redis, form] = [await primary.spare.open(), this.wrapped(original)];
        await untilWritable(redis);
        const endTurn = await takeTurn(primary, true);
        await replaceLibrary(redis, library, form).finally(endTurn);
      };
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

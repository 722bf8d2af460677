// Scripts and functions inside a transaction, where nothing can be sent again.
import type { Node } from '../../links/node.js';
import type { Frame } from '../../resp/frame.js';
import { isError, textOf } from '../../resp/replies.js';
import { error } from '../../resp/values.js';
import type { Command } from '../../rewrite/command.js';
import { functionNameIn, Twin } from '../../rewrite/scripts/functions.js';
import { digestOf, type Program } from '../../rewrite/scripts/program.js';
import { digestIn, Script, UnknownScript } from '../../rewrite/scripts/scripts.js';
import { type Run, toldOf, toldWord } from '../../rewrite/scripts/told.js';
import type { Client } from '../client/client.js';
import { flushStep, libraryNamesIn } from '../commands/functions.js';
import { verbatimStep } from '../commands/send.js';
import type { Step } from '../commands/special.js';
import {
  cachedProgram,
  callsFunction,
  findProgram,
  hasBody,
  mayWriteUnmarked,
  needsPrelude,
  onlyReads,
  replyOf,
} from './programs.js';
import { GAVE_UP, NOT_RERUN } from './reruns.js';
import { cannotMute, unpackAhead } from './unpacking.js';

const LIBRARY_REPLACED = error(
  'ERR Shardlet: the function was not run, because its library was replaced or restored since the proxy looked; call it again',
);

function runIn({ session }: Client, { backlog }: Node, db: number, declaredMayBePacked: boolean): Run {
  return {
    db,
    isRestricted: session.user.reach === 'restricted',
    mayGiveUp: false,
    declaredMayBePacked,
    namesWrittenKeys: backlog.isTight,
  };
}

/** What lua/entry/told.lua takes, for a script of the engine's own. */
export function toldFor(client: Client, node: Node, db: number): Buffer {
  return toldOf(node.engine.view.scriptContext, runIn(client, node, db, true));
}

/** Translates one transaction's calls, and follows the commands before them that change what they name. */
export class QueuedPrograms {
  /** After SCRIPT FLUSH, the digests of the scripts that have been loaded since. */
  private loadedSinceFlush: Set<string> | undefined;
  private readonly libraryChanges = new Set<string>();
  private readonly loadedLibraries: string[] = [];
  /** By name. A library may have changed since it was cached, so each function is looked at, but only once. */
  private readonly functions = new Map<string, Program | undefined>();

  constructor(
    private readonly client: Client,
    private readonly node: Node,
    private readonly queued: { frame: Frame; command: Command }[],
  ) {}

  /** Call with each command that is no call. Returns its step if it needs another than its usual one. */
  async follow(frame: Frame, { name }: Command): Promise<Step | undefined> {
    if (name === 'script|flush') this.loadedSinceFlush = new Set();
    if (name === 'script|load') this.loadedSinceFlush?.add(digestOf(frame.slice(2)));
    if (/^function\|(load|delete|flush|restore)$/.test(name)) await this.noteLibraryChange(name);
    if (name === 'function|load') this.loadedLibraries.push(...libraryNamesIn(frame));
    return name === 'function|flush'
      ? flushStep(this.client, frame, this.node, this.loadedLibraries)
      : undefined;
  }

  async stepFor(frame: Frame, command: Command, db: number, hasBigKeys: boolean): Promise<Step> {
    const { client, node } = this;
    const program = await (callsFunction(command)
      ? this.functionIn(frame, command)
      : this.scriptIn(frame, command));
    if (!program) return verbatimStep(frame);
    if (program instanceof Script && program.traits.keepsToKeys && !hasBigKeys) {
      if (!hasBody(command) && !program.isLoadedAsItIs) await node.scripts.loadAsItIs(program);
      return verbatimStep(frame);
    }
    if (mayWriteUnmarked(client, node)) await node.scripts.expectUnmarkedWrites();
    const needsAllPlain = cannotMute(client, node) && !onlyReads(command, program);
    if (hasBigKeys) await unpackAhead(frame, program, node, db, needsAllPlain);
    const { form } = program;
    const told = toldWord(node.engine.view.scriptContext, runIn(client, node, db, hasBigKeys));
    const sendsText = form.text !== undefined && !command.name.startsWith('evalsha');
    const shouldExist =
      program instanceof Twin &&
      (program.library !== undefined || this.libraryChanges.has('function|restore'));
    if (program instanceof Script) node.scripts.noteCall(program);
    const bytes = frame.end - frame.start;
    const merge = ([reply]: Buffer[]): Buffer => {
      const problem = isError(reply) ? textOf(reply) : '';
      if (GAVE_UP.test(problem)) return NOT_RERUN;
      if (shouldExist && problem === 'ERR Function not found') return LIBRARY_REPLACED;
      return replyOf(client, node, { program, form, bytes }, reply);
    };
    return { commands: [program.callFor(frame, command, told, sendsText)], merge };
  }

  /** Wrapping would wait for the transaction's own turn to change libraries, so its functions are looked at before. */
  private async noteLibraryChange(name: string): Promise<void> {
    for (const { frame, command } of this.queued)
      if (callsFunction(command) && needsPrelude(this.client, frame)) await this.functionIn(frame, command);
    this.libraryChanges.add(name);
  }

  private async scriptIn(frame: Frame, command: Command): Promise<Program | undefined> {
    const { client, node, loadedSinceFlush } = this;
    if (hasBody(command)) loadedSinceFlush?.add(digestIn(frame, true));
    else if (loadedSinceFlush?.has(frame.option(1)) === false) return new UnknownScript('', false);
    const script =
      cachedProgram(client, frame, command, node) ?? (await findProgram(client, frame, command, node));
    // The flush takes away the form with a prelude of its own, and SCRIPT LOAD brings back only the shared one.
    if (loadedSinceFlush && script instanceof Script) script.form = script.shared;
    return script;
  }

  private async functionIn(frame: Frame, command: Command): Promise<Program | undefined> {
    const { client, node, functions } = this;
    const name = functionNameIn(frame);
    if (this.libraryChanges.size > 0) return node.functions.twinOfAny(name);
    if (!functions.has(name)) functions.set(name, await findProgram(client, frame, command, node));
    return functions.get(name);
  }
}

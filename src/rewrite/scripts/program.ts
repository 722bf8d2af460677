import { hash } from 'node:crypto';
import { type Bytes, bufferOf } from '../../common/bytes.js';
import type { Frame } from '../../resp/frame.js';
import { isError } from '../../resp/replies.js';
import { bulk, bulkText } from '../../resp/values.js';
import { Writer } from '../../resp/writer.js';
import type { Command } from '../command.js';
import type { Traits } from './traits.js';

export function digestOf(text: Buffer | Bytes): string {
  return hash('sha1', typeof text === 'string' ? bufferOf(text) : text);
}

/** What Redis runs in place of a client's script or function. */
export interface Form {
  /** A script's digest, or a function's name. */
  id: Bytes;
  /** A script's text, for when Redis may not have it. A function has none. */
  text?: () => Bytes;
  /** A word that goes before the proxy's own argument: for the runner that scripts share, the code to run. */
  argument?: Buffer;
}

/** All calls are made in one slab. */
const calls = new Writer(128 * 1024);

/** A client's script or function, and how to call it so that it sees logical keys. */
export class Program {
  /** How its last call started, which the next is likely to share. */
  private opening: { form: Form; command: Command; count: number; bytes: Buffer } | undefined;

  constructor(
    /** As the client knows it: a script's digest, or a function's name. */
    readonly name: Bytes,
    readonly traits: Traits,
    public form: Form,
  ) {}

  /** The call in place of the client's. `told` is the word for the prelude. */
  callFor(frame: Frame, command: Command, told: Buffer, sendsText: boolean): Buffer {
    const { form } = this;
    const count = frame.count + (form.argument ? 2 : 1);
    let opening = sendsText ? undefined : this.opening;
    if (opening?.form !== form || opening.command !== command || opening.count !== count) {
      const suffix = command.name.endsWith('_ro') ? '_RO' : '';
      const verb = form.text ? `${sendsText ? 'EVAL' : 'EVALSHA'}${suffix}` : command.calledAs;
      const subject = sendsText && form.text ? form.text() : form.id;
      opening = {
        form,
        command,
        count,
        bytes: bufferOf(`*${count}\r\n${bulkText(verb)}${bulkText(subject)}`),
      };
      if (!sendsText) this.opening = opening;
    }
    calls.append(opening.bytes);
    calls.append(frame.buffer, frame.endOf(1) + 2, frame.end);
    if (form.argument) calls.append(form.argument);
    calls.append(told);
    return calls.take();
  }

  /** The reply to a call of a form as the client should see it. */
  shape(reply: Buffer, form: Form): Buffer {
    return isError(reply) ? bufferOf(this.reworded(reply.toString('latin1'), form)) : reply;
  }

  /** Redis's errors name what it ran. */
  protected reworded(error: Bytes, form: Form): Bytes {
    return error.replaceAll(form.id, this.name);
  }
}

/** A form that the runner with this text runs. */
export function sharedForm(runner: { id: string; text: Bytes }, argument: Bytes): Form {
  return { id: runner.id, text: () => runner.text, argument: bulk(argument) };
}

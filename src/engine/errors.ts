import { type Bytes, textOfBytes } from '../common/bytes.js';

/** Whether an error says that the call did not run, because the library, the roster or a coding was missing. */
export function needsSync(message: string): boolean {
  return message.startsWith('SHARDLET-SYNC') || message.startsWith('ERR Function not found');
}

/** Whether Redis itself gave the error. */
export function isReplyError(error: unknown): error is Error {
  return error instanceof Error && error.name === 'ReplyError';
}

/** Whether Redis has refused a command that is renamed, disabled or outside the user's ACL. */
export function isDenied(error: unknown): boolean {
  return isReplyError(error) && /^(ERR|NOPERM) /.test(error.message);
}

/** An error that a client gets as if from Redis. Redis's errors may repeat a client's words, so it keeps the bytes. */
export class ErrorReply extends Error {
  override readonly name = 'ReplyError';

  constructor(readonly bytes: Bytes) {
    super(textOfBytes(bytes));
  }
}

export function replyError(bytes: Bytes): Error {
  return new ErrorReply(bytes);
}

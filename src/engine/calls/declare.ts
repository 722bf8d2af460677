/**
 * What a call may do. Redis runs a `read` on a replica, during a pause of writes and when it is full. A `write` runs
 * on a full Redis too, since most of them free memory.
 */
export type CallEffect = 'read' | 'write';

/** A request or a reply with no fields. */
export type Nothing = Record<never, never>;

/** One function of lua/ that can be called by name. `request` and `reply` only carry their types. */
export interface Call<Request, Reply> {
  effect: CallEffect;
  request?: Request;
  reply?: Reply;
}

export function reads<Request extends object, Reply extends object = Nothing>(): Call<Request, Reply> {
  return { effect: 'read' };
}

export function writes<Request extends object, Reply extends object = Nothing>(): Call<Request, Reply> {
  return { effect: 'write' };
}

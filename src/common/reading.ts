import net from 'node:net';
import tls from 'node:tls';
import { noteBuffered } from './garbage.js';

export interface Receiver {
  /** Takes bytes that may be overwritten as soon as it returns. */
  take(chunk: Buffer): void;
  /** A place of its own for the next bytes, if it has one. */
  room(): Buffer | undefined;
}

/** All sockets read into one buffer. A stream's own, allocated for each read, costs more than a command does. */
const landing = Buffer.allocUnsafeSlow(256 * 1024);

function deliver(chunk: Buffer, receiver: Receiver): true {
  receiver.take(chunk);
  noteBuffered(chunk.length);
  return true;
}

export function readingInto(receiver: Receiver): net.OnReadOpts {
  return {
    buffer: () => receiver.room() ?? landing,
    callback: (length, buffer) => deliver((buffer as Buffer).subarray(0, length), receiver),
  };
}

/** Starts to read a connection that a server has accepted paused. Returns the socket to use from now on. */
export function readAccepted(accepted: net.Socket, receiver: Receiver): net.Socket {
  if (accepted instanceof tls.TLSSocket) return accepted.on('data', (chunk) => deliver(chunk, receiver));
  // Node takes `onread` only in a socket's constructor, so the connection moves to a new socket.
  const donor = accepted as net.Socket & { _handle: unknown };
  const options = { handle: donor._handle, allowHalfOpen: true, onread: readingInto(receiver) };
  donor._handle = null;
  donor.destroy();
  return new net.Socket(options).resume();
}

import net from 'node:net';
import tls from 'node:tls';
import { noteBuffered } from './garbage.js';

/** Takes bytes that are overwritten as soon as it returns. */
export type Receiver = (chunk: Buffer) => void;

/** All sockets read into one buffer. A stream's own, allocated for each read, costs more than a command does. */
const landing = Buffer.allocUnsafeSlow(256 * 1024);

function take(chunk: Buffer, receive: Receiver): true {
  receive(chunk);
  noteBuffered(chunk.length);
  return true;
}

export function readingInto(receive: Receiver): net.OnReadOpts {
  return { buffer: landing, callback: (length) => take(landing.subarray(0, length), receive) };
}

/** Starts to read a connection that a server has accepted paused. Returns the socket to use from now on. */
export function readAccepted(accepted: net.Socket, receive: Receiver): net.Socket {
  if (accepted instanceof tls.TLSSocket) return accepted.on('data', (chunk) => take(chunk, receive));
  // Node takes `onread` only in a socket's constructor, so the connection moves to a new socket.
  const donor = accepted as net.Socket & { _handle: unknown };
  const options = { handle: donor._handle, allowHalfOpen: true, onread: readingInto(receive) };
  donor._handle = null;
  donor.destroy();
  return new net.Socket(options).resume();
}

// Finding out what a server is like, and joining its roster. These alone may be called by one who is not on it.
import type { Bytes } from '../../common/bytes.js';
import type { HeartbeatReply, HeartbeatRequest } from '../heartbeat.js';
import type { Limits } from '../server-settings.js';
import { reads, writes } from './declare.js';

export const serverCalls = {
  'entry.server.identify': reads<
    { commands: { name: string; words: Bytes[] }[] },
    { runId: string; missing: string[] }
  >(),
  'entry.server.probe': writes<{ key: Bytes }, Partial<Limits>>(),
  'entry.heartbeat.sync': reads<HeartbeatRequest, HeartbeatReply>(),
};

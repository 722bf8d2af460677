// The program of a proxy's background thread. Like a tool, it is a member of the roster with connections of its own, so
// none of its work passes through the thread that serves clients.
import { parentPort, workerData } from 'node:worker_threads';
import { pino } from 'pino';
import { messageOf } from '../../common/failure.js';
import { statNames, stats } from '../../common/stats.js';
import { Member } from '../../engine/member.js';
import { Skips } from '../../maintenance/skips.js';
import { Topology } from '../../upstream/topology.js';
import type { Ending, Order, TaskReport, Upstream } from './messages.js';
import { paceWithinShare } from './share.js';
import { type TaskContext, tasks } from './tasks.js';

const PROGRESS_EVERY_MS = 100;
/** Heartbeats cost Redis time. So they are quick only for this long after a change, which others may wait to see confirmed. */
const CATCH_UP_MS = 1500;

interface Running {
  percent: number;
  interruption: AbortController;
}

/** The proxy logs all that there is to say of the same servers, and is told why a task has failed. */
const log = pino({ enabled: false });
const running = new Map<number, Running>();
let joining: Promise<Member> | undefined;
let joinedMember: Member | undefined;

function catchUp(): void {
  if (joinedMember) joinedMember.slowFrom = Date.now() + CATCH_UP_MS;
}

async function join(): Promise<Member> {
  const topology = await Topology.discover(workerData as Upstream, log);
  const member = new Member(topology, log);
  await member.join([]).catch(async (error) => {
    await topology.close();
    throw error;
  });
  joinedMember = member;
  catchUp();
  return member;
}

function joined(): Promise<Member> {
  joining ??= join().catch((error) => {
    joining = undefined;
    throw error;
  });
  return joining;
}

function report(message: Omit<TaskReport, 'counts'>): void {
  const counted = statNames.filter((name) => stats[name] > 0);
  const counts = Object.fromEntries(counted.map((name) => [name, stats[name]]));
  for (const name of counted) stats[name] = 0;
  parentPort?.postMessage({ ...message, memberId: joinedMember?.id, counts } satisfies TaskReport);
}

async function run({ id, task, request }: Order & { kind: 'start' }, state: Running): Promise<void> {
  const skips = new Skips();
  let [outcome, reportAt]: [Pick<Ending, 'result' | 'failure'>, number] = [{}, 0];
  const onProgress: TaskContext['onProgress'] = (phase, done, total) => {
    if (done > 0 && Date.now() < reportAt) return;
    reportAt = Date.now() + PROGRESS_EVERY_MS;
    report({ id, progress: { phase, done, total } });
  };
  try {
    const member = await joined();
    for (const { meter } of member.engines) meter.isSerial = true;
    const pace = paceWithinShare(
      () => member.engines,
      () => state.percent,
      state.interruption.signal,
    );
    outcome = { result: await tasks[task]({ member, pace, skips, onProgress }, request as never) };
    await pace();
  } catch (error) {
    outcome = { failure: messageOf(error) };
  }
  running.delete(id);
  report({ id, ending: { ...outcome, skipped: skips.count, problems: skips.problems } });
}

async function leave(): Promise<void> {
  // A member that cannot say goodbye is dropped from the roster a few seconds later.
  await joining?.then((member) => member.leave()).catch(() => {});
  process.exit(0);
}

parentPort?.on('message', (order: Order) => {
  if (order.kind === 'leave') return void leave();
  if (order.kind === 'catch up') return catchUp();
  const state = running.get(order.id) ?? { percent: 0, interruption: new AbortController() };
  if (order.kind === 'abort') return state.interruption.abort();
  state.percent = order.percent;
  if (order.kind !== 'start') return;
  running.set(order.id, state);
  void run(order, state);
});

import { bufferOf } from '../../common/bytes.js';
import { needsSync } from '../../engine/errors.js';
import { EMPTY_TRANSACTION } from '../../links/keyless.js';
import { LinkLost } from '../../links/link.js';
import { elementsOf, isError, Marker, numberOf, splitReplies, textOf } from '../../resp/replies.js';
import { array, error, nil, QUEUED } from '../../resp/values.js';
import { isUnchecked, judge } from '../access/access.js';
import type { Client } from '../client/client.js';
import { persist } from '../retrying/attempts.js';
import { REDIRECTED } from '../retrying/redirects.js';
import { CROSS_SLOT } from '../routing/target.js';
import { checkAfterwards, isCheckedAfterwards } from './packed-watch.js';
import { verdictFor } from './rehearsal.js';
import type { Queued } from './state.js';
import { abortedBy } from './transaction.js';
import { Translation } from './translation.js';
import { unwatch } from './watch.js';

const ABORTED = error('EXECABORT Transaction discarded because of previous errors.');
const CODE_LOST = abortedBy(error('Shardlet: Redis had just lost its code; send the transaction again'));
/** Stands for a result that is on its way to the client by itself. */
const SENT = bufferOf('+\r\n');

/** Redis may have a reason of its own to reject EXEC, such as a busy script, and gives that first. */
async function abortion({ hub, session }: Client): Promise<Buffer> {
  if (session.user.reach === 'restricted') return ABORTED;
  const [, executed] = splitReplies(
    await hub.nodes.home.sharedLink(session.profile()).tell(EMPTY_TRANSACTION, 2),
  );
  return isError(executed) ? executed : ABORTED;
}

/** Redis words a denial at EXEC otherwise than one as the command is queued. */
function lateReasonFor(denial: string): string {
  if (/access (a|one of the) key/.test(denial)) return 'no permission to touch the specified keys';
  if (/access (a|one of the) channel/.test(denial))
    return 'no permission to access one of the channels used as arguments';
  return denial.endsWith('access database')
    ? 'no permission'
    : 'no permission to execute the command or subcommand';
}

/** Redis checks each command again at EXEC, and runs those that are still allowed. */
async function lateDenials(client: Client, queued: Queued[]): Promise<(Buffer | undefined)[]> {
  const denials =
    queued.length === 0
      ? []
      : await judge(
          client,
          queued.map(({ frame }) => frame),
        );
  return denials.map((denial) => {
    if (!denial || !textOf(denial).startsWith('NOPERM')) return denial;
    return error(
      'NOPERM ACLs rules changed between the moment the transaction was accumulated and the EXEC call. ' +
        `This command is no longer allowed for the following reason: ${lateReasonFor(textOf(denial))}`,
    );
  });
}

function withDenials(result: Buffer, denials: (Buffer | undefined)[]): Buffer {
  if (!denials.some(Boolean) || result[0] !== Marker.array || numberOf(result) < 0) return result;
  const replies = elementsOf(result).reverse();
  return array(denials.map((denial) => denial ?? (replies.pop() as Buffer)));
}

/** The result of a transaction whose watches no longer guard it, or undefined if they do. */
function brokenWatch({ watch, session }: Client, translation: Translation): Buffer | undefined {
  if (!watch) return undefined;
  if (watch.isScattered) return error(CROSS_SLOT);
  const stillGuards = watch.node === translation.node && watch.permit?.isCurrent;
  return stillGuards ? undefined : nil(session.protocol, '*');
}

export async function exec(client: Client): Promise<void> {
  const { hub, session, pipeline, transaction, watch } = client;
  if (!transaction) return client.reply(error('ERR EXEC without MULTI'));
  client.transaction = undefined;
  if (!transaction.isWhole || watch || hub.clustered || pipeline.mayBlock) await client.settle();
  if (transaction.isDoomed) return unwatch(client, await abortion(client));
  if (watch && isCheckedAfterwards(client, watch, transaction.queued)) {
    return checkAfterwards(client, watch, () => {
      client.transaction = transaction;
      return exec(client);
    });
  }
  if (watch?.packed.length) return unwatch(client, nil(session.protocol, '*'));
  const denials = session.user.reach === 'full' ? [] : await lateDenials(client, transaction.queued);
  const unchecked = denials.find((denial) => denial && isUnchecked(denial));
  if (unchecked) return unwatch(client, abortedBy(unchecked));
  const allowed = transaction.queued.filter((_, index) => !denials[index]);
  let queueReplies = transaction.queued.map(() => QUEUED);
  const answer = (result: Buffer): Buffer =>
    Buffer.concat([...(transaction.isWhole ? queueReplies : []), withDenials(result, denials)]);

  const attempt = async (translation: Translation): Promise<Buffer> => {
    const refusal = (await translation.prepare()) ?? brokenWatch(client, translation);
    if (refusal) return refusal;
    if (pipeline.replies.lost) throw new LinkLost();
    const finish = (replies: Buffer): Buffer => {
      const outcome = translation.finish(splitReplies(replies));
      queueReplies = outcome.queueReplies;
      // What has changed since the commands were queued, Redis gives as EXEC's own reason.
      const objection = transaction.isWhole ? undefined : outcome.queueReplies.find(isError);
      return objection ? abortedBy(objection) : outcome.result;
    };
    const isLost = (result: Buffer): boolean => isError(result) && needsSync(textOf(result));
    const { link, bytes, replyCount } = translation;
    // It can be sent again only if nothing has followed it. Waiting for that would slow a client that pipelines.
    const isWorthAwaiting =
      translation.mayComeBack && !pipeline.isInFlight && client.reader.input.length === 0;
    const mustAwait = isWorthAwaiting || watch || hub.clustered || translation.changesState;
    if (!mustAwait && pipeline.admits(link, -1, undefined)) {
      pipeline.enqueue(link, translation.validPermit(), bytes, replyCount, (replies) => {
        const result = finish(replies);
        if (!isLost(result)) return answer(result);
        translation.node.gate.endLease();
        return answer(CODE_LOST);
      });
      return SENT;
    }
    await client.settle();
    const result = finish(await link.ask(translation.validPermit(), bytes, replyCount));
    client.forgetWatch();
    await translation.conclude();
    // Redis has dropped the watches, so a second attempt would not be guarded by them.
    const isUnrun = isLost(result) || (isError(result) && REDIRECTED.test(textOf(result)));
    return watch && isUnrun ? nil(session.protocol, '*') : result;
  };

  const result = await persist(client, () => {
    const translation = new Translation(client, allowed, !transaction.isWhole && !watch && !hub.clustered);
    return attempt(translation).finally(() => translation.release());
  });
  if (result === SENT) return;
  const wasPrevented =
    isError(result) && !/^(EXECABORT|CROSSSLOT|CLUSTERDOWN|TRYAGAIN) /.test(textOf(result));
  if (!wasPrevented) return unwatch(client, answer(result));
  // The commands never reached Redis, which may have refused one of them as it was queued.
  if (transaction.isWhole)
    queueReplies = await Promise.all(
      transaction.queued.map(({ frame, command }) => verdictFor(client, frame, command)),
    );
  await unwatch(
    client,
    answer(transaction.isWhole && queueReplies.some(isError) ? ABORTED : abortedBy(result)),
  );
}

// Faults that change the mode of Redis under load. Each is made on Redis itself, so that it finds the proxies unprepared.
import { setTimeout as sleep } from 'node:timers/promises';
import type { Random } from '../support/differential/random.js';
import { AT_EASE, EVENT_FLAGS, EVICTION_POLICIES, type Mode, setCrowded } from '../support/modes.js';
import { successorOf } from '../support/programs.js';
import type { Fault, Inject } from './faults.js';
import { reload } from './helpers.js';
import { NAMESPACES, type Rig, USER } from './rig.js';

/** About as long as a proxy takes to notice a setting, so that some changes end before it has and some after. */
const spell = (random: Random): Promise<void> => sleep(random.between(100, 500));

/** Each allows all that the load sends. They differ in whether the proxy runs the engine as that user. */
const RULES = [
  ['~*', '&*', '+@all'],
  ['~*', '+@all', '-@dangerous'],
  ['~*', '+@read', '+@write', '+@scripting', '+@transaction', '+@connection'],
  ['~outside:*', '+@all', '(~live:* ~moving:* ~outside:* +@all)'],
];

/** Under `allkeys-*` big collections stay plain, and other faults need them packed. */
const LASTING_POLICIES = [
  'noeviction',
  ...EVICTION_POLICIES.filter((policy) => policy.startsWith('volatile')),
];

export function drawLastingMode(random: Random): Partial<Mode> {
  return {
    policy: random.pick(LASTING_POLICIES),
    events: random.chance(0.6) ? '' : random.pick(EVENT_FLAGS),
  };
}

function forASpell(mode: Partial<Mode>): Inject {
  return async (rig, random) => {
    await rig.setMode(mode);
    await spell(random);
    await rig.setMode(AT_EASE);
  };
}

const changePolicy: Inject = async (rig, random) => {
  await rig.setMode({ policy: random.pick(EVICTION_POLICIES) });
  await spell(random);
  await rig.setMode(drawLastingMode(random));
};

/** The links of one proxy are cut, so that it needs new ones. */
const crowd: Inject = async (rig, random) => {
  await setCrowded(rig.redis.admins[0], true);
  if (random.chance(0.5)) random.pick(rig.sides).relay.cut();
  await spell(random);
  await setCrowded(rig.redis.admins[0], false);
};

const pause: Inject = async (rig, random) => {
  await rig.redis.everywhere(['CLIENT', 'PAUSE', random.between(100, 500), random.pick(['WRITE', 'ALL'])]);
};

const load: Inject = async (rig, random) => {
  const end = await rig.redis.beginLoading();
  await spell(random);
  await end();
};

const changeRules: Inject = (rig, random) =>
  rig.redis.everywhere(['ACL', 'SETUSER', USER[0], 'reset', ...USER.slice(1, 3), ...random.pick(RULES)]);

/** Each matches only keys of the load, since other faults need their own keys packed. */
const EXCLUSIONS = [
  '!live:small-*',
  '!live:list*',
  '!live:hash',
  '!live:set',
  '!live:leaderboard',
  '!live:document*',
];

/** The patterns stay until the proxy is next reloaded, so that later faults meet the unpacking. */
const exclude: Inject = async (rig, random) => {
  const patterns = EXCLUSIONS.filter(() => random.chance(0.4));
  reload(random.pick(rig.sides).proxy, { namespaces: [...NAMESPACES, ...patterns] });
};

function nextProgram({ redis }: Rig, random: Random): string {
  return random.chance(0.3) ? successorOf(redis.program, random.below(6)) : redis.program;
}

const restart: Inject = async (rig, random) => {
  await rig.redis.restart(nextProgram(rig, random));
  await rig.setMode();
};

const failOver: Inject = async (rig, random) => {
  await rig.redis.failOver(nextProgram(rig, random));
  await rig.setMode();
};

export const CHANGES: Fault[] = [
  { kind: 'Redis killed and restarted', share: 1, inject: restart },
  { kind: 'Redis failed over', share: 1, inject: failOver },
  { kind: 'Redis loading', share: 1, inject: load },
  { kind: 'Redis full', share: 1, inject: forASpell({ full: true }) },
  { kind: 'NOREPLICAS', share: 1, inject: forASpell({ refusal: 'NOREPLICAS' }) },
  { kind: 'MISCONF', share: 1, inject: forASpell({ refusal: 'MISCONF' }) },
  { kind: 'Redis paused', share: 1, inject: pause },
  { kind: 'Redis at maxclients', share: 1, inject: crowd },
  { kind: 'eviction policy and events changed', share: 2, inject: changePolicy },
  { kind: "user's rules changed", share: 2, inject: changeRules },
  { kind: 'keys excluded', share: 1, inject: exclude },
];

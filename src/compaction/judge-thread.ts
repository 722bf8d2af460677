// The thread in which a Judge's questions are answered.
import { parentPort, workerData } from 'node:worker_threads';
import { Costs } from './costs.js';
import { Judgement } from './judgement.js';

const judgement = new Judgement(new Costs(workerData));

parentPort?.on('message', ([name, args]: [keyof Judgement, unknown[]]) => {
  parentPort?.postMessage(Reflect.apply(judgement[name], judgement, args));
});

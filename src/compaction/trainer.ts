// A worker thread: training takes long enough to stall a proxy's clients.
import { parentPort, workerData } from 'node:worker_threads';
import { trainSymbolTable } from '../coding/train.js';
import { type Bytes, bufferOf } from '../common/bytes.js';

parentPort?.postMessage(trainSymbolTable((workerData as Bytes[]).map(bufferOf)).bytes);

// The 64-bit XXH3 hash with no seed, as its specification gives it. DIGEST answers with it.

const SECRET = Buffer.from(
  'b8fe6c3923a44bbe7c01812cf721ad1cded46de9839097db7240a4a4b7b3671fcb79e64eccc0e578825ad07dccff7221' +
    'b8084674f743248ee03590e6813a264c3c2852bb91c300cb88d0658b1b532ea371644897a20df94e3819ef46a9deacd8' +
    'a8fa763fe39c343ff9dcbbc7c70b4f1d8a51e04bcdb45931c89f7ec9d9787364eac5ac8334d3ebc3c581a0fffa1363eb' +
    '170ddd51b7f0da49d316552629d4689e2b16be587d47a1fc8ff8b8d17ad031ce45cb3a8f95160428afd7fbcabb4b407e',
  'hex',
);
const PRIMES_32 = [0x9e3779b1n, 0x85ebca77n, 0xc2b2ae3dn];
const PRIMES_64 = [
  0x9e3779b185ebca87n,
  0xc2b2ae3d27d4eb4fn,
  0x165667b19e3779f9n,
  0x85ebca77c2b2ae63n,
  0x27d4eb2f165667c5n,
];
const [STRIPE_BYTES, STRIPES_A_BLOCK] = [64, 16];

const low64 = (value: bigint): bigint => BigInt.asUintN(64, value);
const secret = (at: number): bigint => SECRET.readBigUInt64LE(at);
const xorShift = (value: bigint, bits: bigint): bigint => low64(value) ^ (low64(value) >> bits);
const rotate = (value: bigint, bits: bigint): bigint => low64((value << bits) | (value >> (64n - bits)));
const fold = (a: bigint, b: bigint): bigint => low64(a * b) ^ ((a * b) >> 64n);
const avalanche = (hash: bigint): bigint => xorShift(xorShift(hash, 37n) * 0x165667919e3779f9n, 32n);

function hashShort(input: Buffer): bigint {
  const { length } = input;
  if (length > 8) {
    const first = input.readBigUInt64LE(0) ^ secret(24) ^ secret(32);
    const last = input.readBigUInt64LE(length - 8) ^ secret(40) ^ secret(48);
    const swapped = Buffer.from(first.toString(16).padStart(16, '0'), 'hex').readBigUInt64LE();
    return avalanche(BigInt(length) + swapped + last + fold(first, last));
  }
  if (length > 3) {
    const joined = (BigInt(input.readUInt32LE(0)) << 32n) + BigInt(input.readUInt32LE(length - 4));
    const keyed = joined ^ secret(8) ^ secret(16);
    const mixed = low64((keyed ^ rotate(keyed, 49n) ^ rotate(keyed, 24n)) * 0x9fb21c651e98df25n);
    return xorShift((mixed ^ ((mixed >> 35n) + BigInt(length))) * 0x9fb21c651e98df25n, 28n);
  }
  const joined = input[length - 1] | (length << 8) | (input[0] << 16) | (input[length >> 1] << 24);
  const keyed =
    length === 0
      ? secret(56) ^ secret(64)
      : BigInt((joined ^ SECRET.readInt32LE(0) ^ SECRET.readInt32LE(4)) >>> 0);
  return xorShift(xorShift(xorShift(keyed, 33n) * PRIMES_64[1], 29n) * PRIMES_64[2], 32n);
}

function hashMedium(input: Buffer): bigint {
  const { length } = input;
  const mix = (at: number, key: number): bigint =>
    fold(input.readBigUInt64LE(at) ^ secret(key), input.readBigUInt64LE(at + 8) ^ secret(key + 8));
  let hash = BigInt(length) * PRIMES_64[0];
  if (length <= 128) {
    for (let at = 0; 2 * at < length; at += 16) hash += mix(at, 2 * at) + mix(length - 16 - at, 2 * at + 16);
    return avalanche(hash);
  }
  for (let at = 0; at < 128; at += 16) hash += mix(at, at);
  hash = avalanche(hash);
  for (let at = 128; at + 16 <= length; at += 16) hash += mix(at, at - 125);
  return avalanche(hash + mix(length - 16, 119));
}

function hashLong(input: Buffer): bigint {
  const { length } = input;
  const [a, b, c, d, e] = PRIMES_64;
  const lanes = BigUint64Array.of(PRIMES_32[2], a, b, c, d, PRIMES_32[1], e, PRIMES_32[0]);
  const [data, keys] = [input, SECRET].map((one) => new DataView(one.buffer, one.byteOffset, one.length));
  const addStripe = (at: number, key: number): void => {
    for (let lane = 0; lane < 8; lane++) {
      const word = data.getBigUint64(at + 8 * lane, true);
      const keyed = word ^ keys.getBigUint64(key + 8 * lane, true);
      lanes[lane ^ 1] += word;
      lanes[lane] += (keyed & 0xffffffffn) * (keyed >> 32n);
    }
  };
  for (let stripe = 0; (stripe + 1) * STRIPE_BYTES < length; stripe++) {
    addStripe(stripe * STRIPE_BYTES, 8 * (stripe % STRIPES_A_BLOCK));
    if ((stripe + 1) % STRIPES_A_BLOCK > 0) continue;
    for (let lane = 0; lane < 8; lane++)
      lanes[lane] = (xorShift(lanes[lane], 47n) ^ secret(128 + 8 * lane)) * PRIMES_32[0];
  }
  addStripe(length - STRIPE_BYTES, 121);
  let hash = BigInt(length) * PRIMES_64[0];
  for (let lane = 0; lane < 8; lane += 2)
    hash += fold(lanes[lane] ^ secret(11 + 8 * lane), lanes[lane + 1] ^ secret(19 + 8 * lane));
  return avalanche(hash);
}

export function xxh3(input: Buffer): bigint {
  return input.length <= 16 ? hashShort(input) : input.length <= 240 ? hashMedium(input) : hashLong(input);
}

// Loitsch's Grisu2, with which Redis prints doubles from 7.2 on. For a few numbers in a thousand its digits are not
// the shortest or the closest, so JavaScript's own printing would give other replies.

/** The powers of ten that Redis has a table of. Another choice of power can give other digits. */
const [FIRST_POWER, POWER_STEP] = [-348, 8];
/** A scaled number's binary exponent is brought into this range. */
const [LEAST_EXPONENT, MOST_EXPONENT] = [-60, -32];

const view = new DataView(new ArrayBuffer(8));
const powers = new Map<number, [fraction: bigint, exponent: number]>();

const bitsOf = (value: bigint): number => value.toString(2).length;

/** A power of ten, rounded to a fraction of 64 bits and a binary exponent. */
function powerOfTen(power: number): [fraction: bigint, exponent: number] {
  let known = powers.get(power);
  if (!known) {
    const scaled = power < 0 ? (1n << 1300n) / 10n ** BigInt(-power) : (10n ** BigInt(power)) << 1300n;
    const excess = bitsOf(scaled) - 64;
    known = [((scaled >> BigInt(excess - 1)) + 1n) >> 1n, excess - 1300];
    powers.set(power, known);
  }
  return known;
}

function powerFor(exponent: number): number {
  const guess = Math.trunc(-(exponent + 87) * 0.30102999566398114);
  let power = FIRST_POWER + POWER_STEP * Math.trunc((guess - FIRST_POWER) / POWER_STEP);
  while (exponent + powerOfTen(power)[1] + 64 < LEAST_EXPONENT) power += POWER_STEP;
  while (exponent + powerOfTen(power)[1] + 64 > MOST_EXPONENT) power -= POWER_STEP;
  return power;
}

/** A positive, finite number in the notation of toExponential. */
export function grisu(value: number): string {
  view.setFloat64(0, value);
  const biased = view.getUint16(0) >> 4;
  const hidden = 1n << 52n;
  const fraction = (view.getBigUint64(0) % hidden) + (biased ? hidden : 0n);
  // The number and the midpoints to its neighbours, in quarters of its last bit, and then widened to 64 bits.
  const quarters = [4n * fraction - (fraction === hidden ? 1n : 2n), 4n * fraction, 4n * fraction + 2n];
  const shift = 64 - bitsOf(quarters[2]);
  const exponent = Math.max(biased, 1) - 1077 - shift;
  const power = powerFor(exponent);
  const [factor, factorExponent] = powerOfTen(power);
  const [low, exact, high] = quarters.map((one) => ((one << BigInt(shift)) * factor + (1n << 63n)) >> 64n);

  // Takes as few digits of the upper bound as still lie above the lower one.
  let [upper, room, distance] = [high - 1n, high - low - 2n, high - 1n - exact];
  let place = 9;
  let unit = (10n ** 9n) << BigInt(-(exponent + factorExponent + 64));
  for (; place >= 0 ? upper % unit > room : upper % unit >= room; place--) {
    if (place > 0) unit /= 10n;
    else [upper, room, distance] = [upper * 10n, room * 10n, distance * 10n];
  }
  // Then lowers the last digit for as long as that brings it closer to the number.
  let digits = upper / unit;
  for (let rest = upper % unit; room - rest >= unit && 2n * (distance - rest) > unit; rest += unit) digits--;
  const text = String(digits);
  const decimalExponent = text.length - 1 + place - power;
  return `${text[0]}.${text.slice(1)}e${decimalExponent < 0 ? '' : '+'}${decimalExponent}`;
}

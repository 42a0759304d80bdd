// The fleet's clock. A browser's own may be wrong by any amount.

/** This clock less the fleet's, by the message that came fastest. */
let skew = 0;

/** The fleet's time, in Unix milliseconds. */
export const now = () => Date.now() - skew;

/** Dates a call. The fleet takes the end of the span, which is far in the future, for the call's arrival. */
export const askedAt = () => `${now() * 1000}-${Number.MAX_SAFE_INTEGER}`;

/** @type {(fleetTime: number, isFirst: boolean) => void} */
export function setClock(fleetTime, isFirst) {
  skew = Math.min(isFirst ? Infinity : skew, Date.now() - fleetTime);
}

// One buffer for all that is encoded, since making one costs more than most values do.

import type { Bytes } from "./utf8";

const USUAL = 256;

export const output = { bytes: new Uint8Array(USUAL), view: new DataView(new ArrayBuffer()), length: 0 };
output.view = new DataView(output.bytes.buffer);

/** Returns what `write` has added. A getter of the value may be encoding another meanwhile. */
export function collect<T>(write: (value: T, depth: number) => void, value: T): Bytes {
  const start = output.length;
  try {
    write(value, 0);
    return output.bytes.slice(start, output.length);
  } finally {
    output.length = start;
    if (start === 0 && output.bytes.length > 64 * USUAL) resize(USUAL);
  }
}

/** Makes room for this many bytes, and returns where they begin. */
export function extend(count: number): number {
  const start = output.length;
  if (start + count > output.bytes.length) resize(start + Math.max(count + USUAL, start));
  output.length = start + count;
  return start;
}

export function append(bytes: Uint8Array): void {
  const start = extend(bytes.length);
  output.bytes.set(bytes, start);
}

function resize(length: number): void {
  output.bytes = new Uint8Array(output.bytes.buffer.transferToFixedLength(length));
  output.view = new DataView(output.bytes.buffer);
}

// The engine lets go of an abandoned cursor only after the turn, and a turn may hold only so many.

const MANY = 128;

const open = new Map<Disposable, WeakRef<object>>();

/** It rises with each write and each turn, which outdate what a list has read ahead. */
export const lists = { version: 0 };

export function keepFor<T extends object>(reader: T, cursor: Disposable): T {
  if (open.size >= MANY) for (const [each, itsReader] of open) if (!itsReader.deref()) close(each);
  open.set(cursor, new WeakRef(reader));
  return reader;
}

export function close(cursor: Disposable): void {
  open.delete(cursor);
  cursor[Symbol.dispose]();
}

export function forgetCursors(): void {
  lists.version++;
  if (open.size) open.clear();
}

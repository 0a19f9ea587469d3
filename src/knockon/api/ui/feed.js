// A long list, newest first, that is fetched a page at a time and kept current where it is seen.

const PAGE = 100;
const MOST_PAGES_TO_REJOIN = 20;

export class Feed {
  /** Each is {row, version}, and the last of a page also has the cursor that follows it. */
  entries = [];
  isWhole = false;
  #version = 1;
  #headVersion = 0;
  #fetchPage;

  constructor(fetchPage) {
    this.#fetchPage = fetchPage;
  }

  get isLoaded() {
    return this.#headVersion > 0;
  }

  /** Any row may have changed. */
  expire() {
    this.#version += 1;
  }

  /** Fetches the head, the stale rows from `first` to `last`, or more. Says whether it had to. */
  async advance(first, last) {
    const version = this.#version;
    const isStale = (entry) => entry.version < this.#headVersion;
    const stale = this.entries.slice(first, last).findIndex(isStale);
    let start;
    if (stale >= 0) start = this.entries.slice(0, first + stale).findLastIndex((e) => e.next) + 1;
    else if (this.isLoaded && !this.isWhole && last + PAGE / 2 > this.entries.length) {
      start = this.entries.length;
    } else if (this.#headVersion < version) start = 0;
    else return false;
    await this.#fetchFrom(start, version);
    if (start === 0) this.#headVersion = version;
    return true;
  }

  /** Fetches until it meets rows that it has, so that those beyond them can stay. */
  async #fetchFrom(start, version) {
    const old = this.entries.slice(start);
    const places = new Map(old.map((entry, place) => [entry.row.global_id, place]));
    const placeOf = (entry) => places.get(entry?.row.global_id);
    const fresh = [];
    let after = this.entries[start - 1]?.next;
    const isApart = () =>
      old.length > 0 &&
      fresh.length < PAGE * MOST_PAGES_TO_REJOIN &&
      fresh.every((entry) => placeOf(entry) === undefined);
    do {
      const page = await this.#fetchPage({ order: "newest", limit: PAGE, after });
      fresh.push(...page.items.map((row) => ({ row, version })));
      after = page.next;
      if (fresh.length) fresh.at(-1).next = after;
    } while (after != null && (fresh.length === 0 || isApart()));
    const rest = after == null ? [] : old.slice((placeOf(fresh.at(-1)) ?? Infinity) + 1);
    if (rest.length === 0) this.isWhole = after == null;
    this.entries = [...this.entries.slice(0, start), ...fresh, ...rest];
  }
}

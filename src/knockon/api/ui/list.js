// Shows a feed. Only the rows in sight are in the document.

import { get } from "./api.js";
import { fill, h } from "./dom.js";
import { Feed } from "./feed.js";
import { count } from "./format.js";
import { icon } from "./icons.js";
import { serial } from "./panel.js";
import { failure, loading, prose } from "./parts.js";
import { go, href, route } from "./route.js";
import { nameOf } from "./session.js";

const ROW_PX = 54;
const HEADING_PX = 26;
const SPARE_ROWS = 8;

export class List {
  #options;
  #feed;
  #entries = [];
  /** Where each row begins, with its heading if it has one; then where the last one ends. */
  #tops = [0];
  #drawn = new Map();
  #cursor = null;
  #canvas = h("div.canvas", { role: "presentation" });
  #state = h("div.over");
  #tally = h("span");
  #toTop = h("button.quiet", { onclick: () => this.move(-Infinity) }, icon("up"), "Newest");
  #scroller;

  constructor(options) {
    const { noun, query, heads } = (this.#options = options);
    this.#feed = new Feed((paging) => get(`${noun}s`, { ...query, ...paging }));
    const box = { role: "listbox", tabindex: 0, "aria-label": `${noun}s`, "data-home": true };
    this.#scroller = h("div.scroller", { ...box, onscroll: () => this.#look() }, this.#canvas);
    this.#scroller.addEventListener("keydown", (event) => this.#onKey(event));
    this.element = h(
      `div.list.${noun}s`,
      h("div.row.heads", { "aria-hidden": "true" }, heads),
      h("div.body", this.#scroller, fill(this.#state, loading())),
      h("footer", this.#tally, this.#toTop),
    );
    new ResizeObserver(() => this.#look()).observe(this.#scroller);
  }

  refresh() {
    this.#feed.expire();
    this.#fetch();
  }

  /** Marks the row that the detail pane shows. */
  onOpen() {
    const { open } = route().query;
    if (this.#indexOf(open) >= 0) this.#cursor = open;
    this.#draw();
  }

  move(rows) {
    const now = this.#indexOf(this.#cursor);
    const wanted = now < 0 && Math.abs(rows) === 1 ? this.#inSight()[0] : now + rows;
    const index = Math.max(0, Math.min(wanted, this.#entries.length - 1));
    if (!this.#entries[index]) return;
    this.#cursor = nameOf(this.#entries[index].row);
    const { scrollTop, clientHeight } = this.#scroller;
    const least = this.#tops[index + 1] - clientHeight;
    this.#scroller.scrollTop = Math.min(Math.max(scrollTop, least), this.#tops[index]);
    if (route().query.open) go(href({ open: this.#cursor }), { replace: true });
    this.#scroller.focus();
    this.#look();
  }

  #onKey(event) {
    const page = Math.floor(this.#scroller.clientHeight / ROW_PX);
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: page, PageUp: -page };
    const rows = { ...steps, Home: -Infinity, End: Infinity }[event.key];
    if (rows) this.move(rows);
    else if (event.key === "Enter" && this.#cursor) go(href({ open: this.#cursor }));
    else return;
    event.preventDefault();
  }

  #indexOf(name) {
    return name ? this.#entries.findIndex(({ row }) => nameOf(row) === name) : -1;
  }

  #inSight() {
    const { scrollTop, clientHeight } = this.#scroller;
    return [Math.floor(this.#rowAt(scrollTop)), Math.ceil(this.#rowAt(scrollTop + clientHeight))];
  }

  /** How many rows lie above this height. Those not yet fetched count as having no heading. */
  #rowAt(px) {
    const tops = this.#tops;
    let [low, high] = [0, tops.length - 1];
    while (low < high) {
      const middle = Math.ceil((low + high) / 2);
      if (tops[middle] <= px) low = middle;
      else high = middle - 1;
    }
    return low + (px - tops[low]) / (tops[low + 1] - tops[low] || ROW_PX);
  }

  #heading(index) {
    return this.#options.heading?.(this.#entries[index].row, this.#entries[index - 1]?.row);
  }

  #look() {
    this.#draw();
    this.#fetch();
  }

  #fetch = serial(async () => {
    try {
      while (this.element.isConnected && (await this.#feed.advance(...this.#inSight()))) {
        this.#adopt();
      }
    } catch (error) {
      if (this.#entries.length) fill(this.#tally, prose(`Not current. ${error.message}`));
      else
        fill(
          this.#state,
          failure(error, () => this.refresh()),
        );
    }
  });

  /** Takes the feed's rows, and keeps those that a person has scrolled to where they are. */
  #adopt() {
    const { scrollTop } = this.#scroller;
    const [top] = this.#inSight();
    const anchor = scrollTop > 0 && this.#entries[top] && nameOf(this.#entries[top].row);
    const { entries, isWhole } = this.#feed;
    const anchorTop = this.#tops[top];
    this.#entries = entries;
    this.#tops = [0];
    entries.forEach((_, index) => {
      this.#tops.push(this.#tops[index] + ROW_PX + (this.#heading(index) ? HEADING_PX : 0));
    });
    this.#canvas.style.height = `${this.#tops.at(-1)}px`;
    const moved = this.#indexOf(anchor);
    const shift = moved >= 0 ? this.#tops[moved] - anchorTop : 0;
    if (shift) this.#scroller.scrollTop = scrollTop + shift;
    fill(this.#state, entries.length === 0 && this.#options.nothing());
    const tally = count(entries.length, this.#options.noun);
    const caveat = this.#options.caveat?.();
    fill(this.#tally, isWhole ? tally : `The newest ${tally}. Scroll for more.`, caveat);
    this.#cursor ??= route().query.open;
    this.#draw();
  }

  #draw() {
    const [first, last] = this.#inSight();
    const start = Math.max(0, first - SPARE_ROWS);
    const size = this.#feed.isWhole ? this.#entries.length : -1;
    const { open } = route().query;
    const drawn = new Map();
    this.#scroller.removeAttribute("aria-activedescendant");
    this.#entries.slice(start, last + SPARE_ROWS).forEach((entry, offset) => {
      const row = this.#options.complete?.(entry.row) ?? entry.row;
      const key = JSON.stringify(row);
      const heading = this.#heading(start + offset);
      if (heading) {
        const title =
          this.#drawn.get(`#${key}`) ?? h("div.heading", { role: "presentation" }, heading);
        title.style.top = `${this.#tops[start + offset]}px`;
        drawn.set(`#${key}`, title);
      }
      const element = this.#drawn.get(key) ?? this.#row(row);
      const isCursor = nameOf(row) === this.#cursor;
      element.style.top = `${this.#tops[start + offset + 1] - ROW_PX}px`;
      element.ariaPosInSet = start + offset + 1;
      element.ariaSetSize = size;
      element.ariaSelected = nameOf(row) === open;
      element.classList.toggle("cursor", isCursor);
      if (isCursor) this.#scroller.setAttribute("aria-activedescendant", element.id);
      drawn.set(key, element);
    });
    // Rows that stay are not moved, or a click that spans an update would be lost.
    for (const [key, element] of this.#drawn) if (!drawn.has(key)) element.remove();
    let next = this.#canvas.firstChild;
    for (const element of drawn.values()) {
      if (element === next) next = next.nextSibling;
      else this.#canvas.insertBefore(element, next);
    }
    this.#drawn = drawn;
    this.#toTop.hidden = first === 0;
  }

  #row(row) {
    const open = nameOf(row);
    const attributes = { role: "option", id: `row-${open}`, onclick: () => go(href({ open })) };
    return h("div.row", attributes, this.#options.cells(row));
  }
}

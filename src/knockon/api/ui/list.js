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
const SPARE_ROWS = 8;

export class List {
  #options;
  #feed;
  #entries = [];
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
    const least = (index + 1) * ROW_PX - clientHeight;
    this.#scroller.scrollTop = Math.min(Math.max(scrollTop, least), index * ROW_PX);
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
    return [Math.floor(scrollTop / ROW_PX), Math.ceil((scrollTop + clientHeight) / ROW_PX)];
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
    this.#entries = entries;
    this.#canvas.style.height = `${entries.length * ROW_PX}px`;
    const moved = this.#indexOf(anchor);
    if (moved >= 0 && moved !== top) this.#scroller.scrollTop = scrollTop + (moved - top) * ROW_PX;
    fill(this.#state, entries.length === 0 && this.#options.nothing);
    const tally = count(entries.length, this.#options.noun);
    fill(this.#tally, isWhole ? tally : `The newest ${tally}. Scroll for more.`);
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
    this.#entries.slice(start, last + SPARE_ROWS).forEach(({ row }, offset) => {
      const key = JSON.stringify(row);
      const element = this.#drawn.get(key) ?? this.#row(row);
      const isCursor = nameOf(row) === this.#cursor;
      element.style.top = `${(start + offset) * ROW_PX}px`;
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

// Modal dialogs, and the notice that follows one.

import { fill, h } from "./dom.js";

const NOTICE_MS = 6000;
let noticeTimer;

export function notify(...text) {
  const notice = document.getElementById("notice");
  fill(notice, h("div", text));
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => fill(notice), NOTICE_MS);
}

/** `show(content, ...buttons)` replaces what it holds, and focuses the button that only closes. */
export function openDialog(title, closeLabel = "Cancel") {
  const body = h("div.content");
  const buttons = h("span.buttons");
  const closer = h("button", { onclick: () => element.close() }, closeLabel);
  // The Enter that opened it must not, by being held, confirm it too.
  const onkeydown = (event) => event.repeat && event.key === "Enter" && event.preventDefault();
  const element = h(
    "dialog",
    { "aria-label": title, onclose: () => element.remove(), onkeydown },
    h("h2", title),
    body,
    h("footer", closer, buttons),
  );
  document.body.append(element);
  element.showModal();
  return {
    close: () => element.close(),
    isOpen: () => element.open,
    show(content, ...more) {
      fill(body, content);
      fill(buttons, more);
      closer.focus();
    },
  };
}

// A unified diff, file by file, with line numbers.

import { h } from "./dom.js";
import { count } from "./format.js";

const FIRST_LINES = 400;
const KINDS = { "+": "added", "-": "removed", " ": "same" };

/** The header is `diff --git a/NAME b/NAME`, and NAME may itself hold " b/". */
function nameIn(header) {
  const names = header.slice("diff --git ".length);
  return names.slice(2, (names.length - 1) / 2);
}

function parse(text) {
  const files = [];
  let at = null;
  for (const line of text.replace(/\n$/, "").split("\n")) {
    const isHeader = line.startsWith("diff --git ");
    if (isHeader || files.length === 0) {
      files.push({ name: isHeader ? nameIn(line) : "", lines: [] });
      at = null;
    }
    const { lines } = files.at(-1);
    const hunk = line.match(/^@@ -(\d+)\S* \+(\d+)/);
    const kind = at && KINDS[line[0]];
    if (hunk) at = { old: Number(hunk[1]), now: Number(hunk[2]) };
    if (kind) {
      const old = kind === "added" ? "" : at.old++;
      lines.push({ kind, old, now: kind === "removed" ? "" : at.now++, line });
    } else if (!isHeader && !/^(---|\+\+\+) /.test(line)) {
      lines.push({ kind: "remark", line });
    }
  }
  return files;
}

function lineRow({ kind, old, now, line }) {
  const number = (value) => h("span.number", { "aria-hidden": "true" }, value);
  return h(`div.${kind}`, number(old), number(now), h("span.code", line.replace(/\r$/, "")));
}

function fileBlock({ name, lines }, room) {
  const tally = (kind) => lines.filter((line) => line.kind === kind).length;
  const body = h("div.lines", lines.slice(0, room).map(lineRow));
  const more = h("button.quiet", `Show ${count(lines.length - room, "more line")}`);
  more.addEventListener("click", () => {
    for (const line of lines.slice(room)) body.append(lineRow(line));
    more.remove();
  });
  const counts = [h("span.plus", `+${tally("added")}`), h("span.minus", `−${tally("removed")}`)];
  return h(
    "div.diff",
    h("header", h("span.file", name), counts),
    body,
    lines.length > room && more,
  );
}

export function diff(text) {
  let left = FIRST_LINES;
  return parse(text).map((file) => {
    const room = Math.max(left, 0);
    left -= file.lines.length;
    return fileBlock(file, room);
  });
}

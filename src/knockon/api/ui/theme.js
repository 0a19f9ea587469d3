// Light or dark: the system's, until a person chooses the other.

const KEY = "knockon.theme";
const root = document.documentElement;

export function restoreTheme() {
  try {
    root.dataset.theme = localStorage.getItem(KEY) ?? "";
  } catch {}
}

/** Going back to the system's theme forgets the choice, so the page follows the system again. */
export function toggleTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = next === system ? "" : next;
  try {
    localStorage.setItem(KEY, root.dataset.theme);
  } catch {}
}

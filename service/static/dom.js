// Builds the page's elements. Text goes in as text nodes only, never as markup, because names come from users' files.

export const byId = (id) => document.getElementById(id);

/**
 * Makes an element from a tag and its classes, as in `element("span.badge.warn", "closed")`.
 * Children are strings, elements or arrays of them. `null`, `false` and empty strings are left out.
 */
export function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children.flat().filter((child) => child !== null && child !== false && child !== ""));
  return node;
}

export function button(onClick, ...children) {
  const node = element("button", ...children);
  node.onclick = onClick;
  return node;
}

export const note = (text) => element("p.note", text);

export const hint = (text) => element("p.hint", text);

/** Makes a large number with a small label under it. */
export const figure = (value, label) => element("div", element("b", value), element("small", label));

export function warningBadges(texts) {
  const badges = texts.map((text) => element("span.badge.warn", text));
  return element("div.badges", badges);
}

export function swatch(colour) {
  const node = element("i");
  node.style.background = colour;
  return node;
}

/** In a group of buttons, presses the one whose `data-<dataName>` attribute has this value, and releases the rest. */
export function pressButton(groupId, dataName, value) {
  for (const choice of byId(groupId).children) {
    choice.setAttribute("aria-pressed", choice.dataset[dataName] === value);
  }
}

/** Makes a bar chart from rows of `{ label, value, text }`. The largest absolute value gets the full width. */
export function bars(rows) {
  const largest = Math.max(...rows.map((row) => Math.abs(row.value)), 1e-9);
  const cells = rows.flatMap(({ label, value, text }) => {
    const bar = element(value < 0 ? "i.down" : "i");
    bar.style.width = `${(100 * Math.abs(value)) / largest}%`;
    return [element("span", label), element("span", bar), element("span", text)];
  });
  return element("div.bars", cells);
}

// Building the page. Text goes in as text nodes only, never as markup.

export const byId = (id) => document.getElementById(id);

export function element(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  made.append(...content.flat().filter((part) => part !== null && part !== false && part !== ""));
  return made;
}

export const styled = (made, style) => (Object.assign(made.style, style), made);

export const button = (onClick, ...content) => Object.assign(element("button", ...content), { onclick: onClick });

export const figure = (value, label) => element("div", element("b", value), element("small", label));

export function press(group, key, value) {
  for (const choice of byId(group).children) choice.setAttribute("aria-pressed", choice.dataset[key] === value);
}

// Rows of [label, value, text], with bars scaled to the largest.
export function bars(rows) {
  const largest = Math.max(...rows.map(([, value]) => Math.abs(value)), 1e-9);
  return element("div.bars", rows.flatMap(([label, value, text]) => [
    element("span", label),
    element("span", styled(element(value < 0 ? "i.down" : "i"), { width: `${(100 * Math.abs(value)) / largest}%` })),
    element("span", text),
  ]));
}

// Makes the rows that list segments in the search, the alerts and the what-if.
import { button, element } from "./dom.js";
import { update } from "./state.js";
import { detailOf, nameOf } from "./words.js";

/** Opens a segment's panel. With a `step`, it also moves the slider there. */
export function openSegment(id, step) {
  const changes = { selectedId: id, tab: "segment" };
  if (step !== undefined) changes.step = step;
  update(changes);
}

/** Makes a row that opens its segment. The `remark` goes under the name, and the `value` goes on the right. */
export function segmentRow(id, { remark = "", value = "", step } = {}) {
  const subtitle = [detailOf(id), remark].filter(Boolean).join(" · ");
  const title = element("span", nameOf(id), element("small", subtitle));
  return button(() => openSegment(id, step), title, element("span", value));
}
